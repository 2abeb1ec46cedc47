"""Binds a Heat server to its planned host, or picks one if it has none."""

import dataclasses
import threading
import time
from typing import NamedTuple

from oslo_concurrency import lockutils

from bayplan.model.cloud import Cloud
from bayplan.model.stack import ANY
from bayplan.model.stack_record import PlannedHost, StackRecord
from bayplan.planner import hold_slots
from bayplan.service.planning.manager import PlanningManager
from bayplan.service.scheduler import turns
from bayplan.service.scheduler.alternates import Alternates
from bayplan.service.scheduler.late_placement import ORIGINAL, LatePlacement
from bayplan.service.scheduler.pending_claims import PendingClaims
from bayplan.service.scheduler.request_spec import SEARCH, RequestSpec
from bayplan.service.state.region import Outdated, Region
from bayplan.service.state.stack_cache import StackCache
from bayplan.service.state.transaction import Transaction

# As many as Nova keeps by default.
_ALTERNATES = 2
# In seconds.
_PATIENCE = 1.0


class _Binding(NamedTuple):
    before: StackRecord
    after: StackRecord
    # The planned host, then its alternates.
    hosts: tuple[str, ...]
    # The search that found the host, if one was needed.
    placement: LatePlacement | None


class _Start(NamedTuple):
    started: bool
    before: StackRecord | None = None
    after: StackRecord | None = None


class HostBinder:
    def __init__(
        self, region: Region, planner: PlanningManager, claims: PendingClaims
    ) -> None:
        self._region, self._planner, self._claims = region, planner, claims

    def hosts_for(
        self, spec: RequestSpec, stack_id: str, offered: set[str]
    ) -> tuple[str, ...]:
        """Return the planned host and then its alternates, or no host."""
        # One deadline for all searches, or Nova's filter would time out.
        deadline = time.monotonic() + SEARCH
        with self._lock_of(stack_id):
            return self._region.plan_and_commit(
                lambda _: self._bind(spec, stack_id, offered, deadline),
                _commit,
                urgent=True,
            )

    def start(self, stack_id: str, path: str, flavor: str | None) -> bool:
        """Say whether Heat may now create a server, or resize it to `flavor`.

        If so, unlike servers wait until it has made its claim on its host.
        """
        record = self._region.snapshot().stacks.by_id(stack_id)
        planned = record.planned_hosts.values() if record else ()
        slots = [each.slot for each in planned if each.slot.guest]
        if not slots:
            return True
        cloud = self._planner.cloud()
        if not any(hold_slots.is_ordered(cloud, slot) for slot in slots):
            return True
        self._planner.require_fresh()
        # Heat asks again, so it is not kept waiting behind a search.
        if not (lock := self._lock_of(stack_id)).acquire(timeout=_PATIENCE):
            return False
        try:
            return self._region.plan_and_commit(
                lambda _: self._start(stack_id, path, flavor),
                _commit_start,
                urgent=True,
            )
        finally:
            lock.release()

    def built(self, stack_id: str, path: str, server: str) -> None:
        """End the turn of a server that named its host, and met no filter."""
        with self._region.transaction() as tx:
            record = tx.state.stacks.by_id(stack_id)
            own = record.planned_hosts.get(path) if record else None
            if record and own and own.started_at and not own.server:
                bound = dataclasses.replace(own, server=server)
                tx.change.stacks[record.key] = dataclasses.replace(
                    record,
                    planned_hosts={**record.planned_hosts, path: bound},
                    servers={**record.servers, server: path},
                    fresh=record.fresh | {path},
                )

    def _lock_of(self, stack_id: str) -> threading.Semaphore:
        """A stack's servers boot together, and each changes its one record."""
        return lockutils.internal_lock(f"stack {id(self)} {stack_id}")

    def _start(self, stack_id: str, path: str, flavor: str | None) -> _Start:
        state, now = self._region.snapshot(), self._region.now()
        if (record := state.stacks.by_id(stack_id)) is None:
            return _Start(True)
        cloud = self._planner.cloud(record.key.project, state)
        hosts = _claiming(record, path, "")
        own = hosts.get(path)
        if not (
            own
            and turns.must_wait_for_its_turn(cloud, own, now)
            and not turns.has_waited_enough(own, now)
            and _is_for(cloud, own, flavor)
        ):
            return _Start(True)
        after = dataclasses.replace(record, planned_hosts=hosts)
        cloud = self._claims.expected_in(cloud)
        begun = turns.Turns(cloud, after, path, now).start()
        if begun is None:
            since = own.waiting_since or now
            hosts[path] = dataclasses.replace(own, waiting_since=since)
        hosts = hosts if begun is None else begun
        after = dataclasses.replace(record, planned_hosts=hosts)
        return _Start(begun is not None, record, after)

    def _bind(
        self,
        spec: RequestSpec,
        stack_id: str,
        offered: set[str],
        deadline: float,
    ) -> _Binding | None:
        state, server = self._region.snapshot(), spec.server
        if (record := state.stacks.by_id(stack_id)) is None:
            return None
        cloud = self._planner.cloud(spec.project, state)
        path = record.servers.get(server, spec.path)
        own = path + ORIGINAL * _is_replaced(record, server)
        new = server not in record.servers
        hosts = _rescheduling(cloud, record, path)
        hosts |= _claiming(record, path, server)
        after = dataclasses.replace(
            record,
            planned_hosts=hosts,
            servers={**record.servers, server: path},
            fresh=record.fresh | {path} if new else record.fresh,
        )
        offered = (
            offered - Alternates(cloud, state.stacks, after, path).taken()
        )
        found, placement, now = hosts.get(own), None, self._region.now()
        usable = (
            found
            and found.slot.host in offered
            and found.server in (None, server)
            and found.slot.flavor == spec.flavor.name
            and spec.is_as_planned(cloud, found.slot)
        )
        failing = (
            found and not found.server and found.slot.host in cloud.failing
        )
        early = False
        if (
            usable
            and found
            and turns.must_wait_for_its_turn(cloud, found, now)
        ):
            # Heat has not held it back, and Nova's scheduler must not wait.
            expecting = self._claims.expected_in(cloud, server)
            begun = turns.Turns(expecting, after, own, now).start() or {}
            early = own not in begun
            hosts = hosts if early else begun
        if failing or early or not usable:
            budget = self._planner.budget(deadline, spec.project, grace=True)
            placement = LatePlacement(
                self._planner, state, spec, budget, self._claims
            )
            renamed = dataclasses.replace(record, planned_hosts=hosts)
            placed = placement.place(renamed, own, offered, now)
            if usable and any(
                each.slot.guest and p not in placed
                for p, each in hosts.items()
            ):
                # Servers that lose their planned order may find no other.
                placed, placement = {}, None
            if not (placed or usable):
                return None
            hosts = placed or hosts
        planned = dataclasses.replace(hosts[own], server=server)
        if planned.slot.guest and not planned.started_at:
            planned = dataclasses.replace(planned, started_at=now)
        after = dataclasses.replace(
            after, planned_hosts=hosts | {own: planned}
        )
        if new:
            spare = self._alternates(cloud, state.stacks, after, spec, offered)
            planned = dataclasses.replace(planned, alternates=spare)
            after = dataclasses.replace(
                after, planned_hosts=hosts | {own: planned}
            )
        allowed = planned.slot.host, *planned.alternates
        return _Binding(record, after, allowed, placement)

    def _alternates(
        self,
        cloud: Cloud,
        stacks: StackCache,
        record: StackRecord,
        spec: RequestSpec,
        offered: set[str],
    ) -> tuple[str, ...]:
        if not turns.may_go_elsewhere(cloud, record.planned_hosts, spec.path):
            return ()
        # Servers that have no planned host will need the free domains.
        roam = (
            record.is_running(self._region.now())
            and not record.templates.wanted.unknowns
        )
        choice = Alternates(cloud, stacks, record, spec.path)
        names = choice.among(offered, roam)
        return self._claims.claim_some(cloud, spec, names, _ALTERNATES)


def _commit(tx: Transaction, binding: _Binding | None) -> tuple[str, ...]:
    if binding is None:
        return ()
    before, after, hosts, placement = binding
    if tx.state.stacks.get(before.key) is not before or (
        placement and not placement.still_holds(tx.state)
    ):
        raise Outdated
    # Nova may ask once more.
    if after != before:
        tx.change.stacks[before.key] = after
    return hosts


def _commit_start(tx: Transaction, start: _Start) -> bool:
    if start.before and start.after:
        _commit(tx, _Binding(start.before, start.after, (), None))
    return start.started


def _is_for(cloud: Cloud, planned: PlannedHost, flavor: str | None) -> bool:
    """Say whether a host was planned for what Heat is about to do."""
    if flavor is None:
        return planned.source is None
    wanted = cloud.flavor(flavor)
    same = wanted is not None and wanted.name == planned.slot.flavor
    return same and planned.source is not None


def _rescheduling(
    cloud: Cloud, record: StackRecord, own: str
) -> dict[str, PlannedHost]:
    """Return planned hosts for the other servers that are between hosts."""
    return {
        path: each
        for path, each in record.building.items()
        if path != own
        and (server := cloud.servers.get(each.server or ""))
        and server.state == "building"
        and not server.host
    }


def _is_replaced(record: StackRecord, server: str) -> bool:
    """Say whether another server has this one's path, or is about to."""
    if (path := record.servers.get(server)) is None:
        return False
    coming = record.planned_hosts.get(path)
    return (coming.server if coming else record.current[path]) != server


def _claiming(
    record: StackRecord, path: str, server: str
) -> dict[str, PlannedHost]:
    """Return the planned hosts, giving this path a scaling group's next one.

    Its members were planned as *0, *1 and so on. Once Heat has named one, all
    that member's planned hosts take the name.
    """
    planned = dict(record.planned_hosts)
    if path in planned or server in record.servers:
        return planned
    parts = path.split("/")
    for at in range(len(parts)):
        above = "/".join(parts[:at])
        member = "/".join(parts[: at + 1])
        known = (*planned, *record.servers.values())
        if any(f"{each}/".startswith(f"{member}/") for each in known):
            continue
        unnamed = (
            p.split("/")[at] for p in planned if p.startswith(f"{above}/{ANY}")
        )
        if (standing_in := next(unnamed, None)) is None:
            break
        old = f"{above}/{standing_in}"
        planned = {
            member + p[len(old) :]
            if f"{p}/".startswith(f"{old}/")
            else p: each
            for p, each in planned.items()
        }
    return planned
