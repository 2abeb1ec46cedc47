"""Binds a Heat server to its planned host, or picks one if it has none."""

import dataclasses
import datetime
import time
from typing import NamedTuple

from oslo_concurrency import lockutils

from bayplan.model.stack import ANY
from bayplan.model.stack_record import PlannedHost, StackRecord
from bayplan.service.planning.manager import PlanningManager
from bayplan.service.scheduler.late_placement import ORIGINAL, LatePlacement
from bayplan.service.scheduler.request_spec import CLAIM, SEARCH, RequestSpec
from bayplan.service.state.region import Outdated, Region
from bayplan.service.state.transaction import Transaction


class _Binding(NamedTuple):
    before: StackRecord
    after: StackRecord
    host: str
    # The search that found the host, if one was needed.
    placement: LatePlacement | None


class HostBinder:
    def __init__(self, region: Region, planner: PlanningManager) -> None:
        self._region, self._planner = region, planner

    def host_for(
        self, spec: RequestSpec, stack_id: str, offered: set[str]
    ) -> str | None:
        # One deadline for all searches, or Nova's filter would time out.
        deadline = time.monotonic() + SEARCH
        # A stack's servers boot together, and each changes its one record.
        with lockutils.internal_lock(f"stack {id(self)} {stack_id}"):
            return self._region.plan_and_commit(
                lambda _: self._bind(spec, stack_id, offered, deadline),
                _commit,
                urgent=True,
            )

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
        path = record.servers.get(server, spec.path)
        hosts = _claiming(record, path, server)
        own = path + ORIGINAL * _is_replaced(record, server)
        found, placement = hosts.get(own), None
        if not (
            found
            and found.slot.host in offered
            and found.server in (None, server)
            and found.slot.flavor == spec.flavor.name
        ):
            budget = self._planner.budget(deadline, spec.project, grace=True)
            placement = LatePlacement(self._planner, state, spec, budget)
            until = self._region.now() + datetime.timedelta(seconds=CLAIM)
            renamed = dataclasses.replace(record, planned_hosts=hosts)
            if not (hosts := placement.place(renamed, own, offered, until)):
                return None
        hosts[own] = dataclasses.replace(hosts[own], server=server)
        new = server not in record.servers
        after = dataclasses.replace(
            record,
            planned_hosts=hosts,
            servers={**record.servers, server: path},
            fresh=record.fresh | {path} if new else record.fresh,
        )
        return _Binding(record, after, hosts[own].slot.host, placement)


def _commit(tx: Transaction, binding: _Binding | None) -> str | None:
    if binding is None:
        return None
    before, after, host, placement = binding
    if tx.state.stacks.get(before.key) is not before or (
        placement and not placement.still_holds(tx.state)
    ):
        raise Outdated
    # Nova asks once more, for alternates.
    if after != before:
        tx.change.stacks[before.key] = after
    return host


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
