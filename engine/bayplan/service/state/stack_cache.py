"""The stacks on record, grouped as deployments for the ledger and tracker."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment, DeploymentKey, Member
from bayplan.model.ledger import Hold, Ledger, Slot
from bayplan.model.rule import Rule
from bayplan.model.stack import StackServer
from bayplan.model.stack_record import PlannedHost, StackPolicy, StackRecord
from bayplan.planner import hold_slots
from bayplan.planner.stacks.grouping import Grouping, StackSettings
from bayplan.planner.stacks.stack_state import ServerPosition


class _Grouped(NamedTuple):
    record: StackRecord
    paths: frozenset[str]
    deployment: Deployment
    members: Mapping[str, Member]


class StackCache:
    """Part of the region's state, and as immutable."""

    def __init__(self, policy: StackPolicy) -> None:
        self.policy = policy
        self._grouped: dict[DeploymentKey, _Grouped] = {}
        self._keys: dict[str, DeploymentKey] = {}
        self._running: list[StackRecord] | None = None

    def __iter__(self) -> Iterator[StackRecord]:
        return (grouped.record for grouped in self._grouped.values())

    def get(self, key: DeploymentKey) -> StackRecord | None:
        grouped = self._grouped.get(key)
        return grouped.record if grouped else None

    def by_id(self, stack_id: str) -> StackRecord | None:
        key = self._keys.get(stack_id)
        return self.get(key) if key else None

    def running(self) -> list[StackRecord]:
        """Return the stacks whose latest operation has not been ended."""
        if self._running is None:
            self._running = [record for record in self if record.began_at]
        return self._running

    def setting(self, project: str) -> StackSettings:
        return StackSettings.of(self.policy, project)

    def sharers(self, deployment: Deployment, rule: Rule) -> set[str]:
        """Return the other projects that may be under a named rule."""
        named = self.policy.named.get(rule.name)
        if named is None or self.get(deployment.key) is None:
            return set()
        if rule.name not in self.setting(deployment.project).named:
            return set()
        known = (record.key.project for record in self)
        return set(named.projects or known) - {deployment.project}

    def members(self, key: DeploymentKey) -> dict[str, Member]:
        """Return each server's place in the stack's deployment, by UUID."""
        if (grouped := self._grouped.get(key)) is None:
            return {}
        servers = grouped.record.servers
        return {uuid: grouped.members[path] for uuid, path in servers.items()}

    def other_stacks(
        self, key: DeploymentKey, names: set[str]
    ) -> Iterator[ServerPosition]:
        """Yield other stacks' servers that are under any of these rules."""
        for owner, grouped in self._grouped.items() if names else ():
            allowed = names.intersection(self.setting(owner.project).named)
            for place in places(grouped.record) if owner != key else ():
                if joined := allowed.intersection(place.spec.rules):
                    spec = dataclasses.replace(place.spec, rules=tuple(joined))
                    group = grouped.members[spec.path].group
                    slot = place.slot and dataclasses.replace(
                        place.slot, group=group
                    )
                    yield place._replace(spec=spec, slot=slot, owner=owner)

    def after(
        self,
        records: Mapping[DeploymentKey, StackRecord | None],
        ledger: Ledger,
    ) -> tuple["StackCache", Ledger]:
        """Return a cache and a ledger that have these committed records."""
        if not records:
            return self, ledger
        new = StackCache(self.policy)
        new._grouped, new._keys = dict(self._grouped), dict(self._keys)
        for key, record in records.items():
            ledger = new._put(ledger, key, record)
        return new, ledger

    def _put(
        self, ledger: Ledger, key: DeploymentKey, record: StackRecord | None
    ) -> Ledger:
        before = self._grouped.get(key)
        if before and (not record or record.id != before.record.id):
            del self._keys[before.record.id]
        if record is None:
            self._grouped.pop(key, None)
            return ledger.without_hold(key).without_deployment(key)
        grouped = self._grouped[key] = self._group(record, before)
        self._keys[record.id] = key
        if ledger.deployments.get(key) is not grouped.deployment:
            ledger = ledger.with_deployments(grouped.deployment)
        if not record.planned_hosts:
            return ledger.without_hold(key)
        return ledger.with_hold(_hold(grouped))

    def grouping(
        self, record: StackRecord
    ) -> tuple[Deployment, Mapping[str, Member]]:
        """Return a record as a deployment, and its members by path."""
        grouped = self._group(record, self._grouped.get(record.key))
        return grouped.deployment, grouped.members

    def hold_of(self, record: StackRecord) -> Hold:
        return _hold(self._group(record, self._grouped.get(record.key)))

    def _group(self, record: StackRecord, before: _Grouped | None) -> _Grouped:
        paths = frozenset([*record.servers.values(), *record.planned_hosts])
        templates = record.templates
        if (
            before
            and before.paths == paths
            and before.record.templates is templates
        ):
            return before._replace(record=record)
        specs = [spec_at(record, path) for path in sorted(paths)]
        setting = self.setting(record.key.project)
        grouping = Grouping(
            record.key, templates.wanted, specs, setting, templates.groups, {}
        )
        return _Grouped(record, paths, grouping.deployment, grouping.members)


def _hold(grouped: _Grouped) -> Hold:
    planned = _in_order(grouped.record.planned_hosts)
    slots = tuple(
        dataclasses.replace(each.slot, group=grouped.members[path].group)
        for path, each in planned.items()
    )
    ends = (each.expires_at for each in planned.values() if each.expires_at)
    return Hold(
        grouped.record.id, grouped.deployment, slots, max(ends, default=None)
    )


def _in_order(hosts: Mapping[str, PlannedHost]) -> dict[str, PlannedHost]:
    def place(path: str) -> tuple[float, int]:
        began = hosts[path].started_at
        return began.timestamp() if began else math.inf, hosts[path].turn

    return {path: hosts[path] for path in sorted(hosts, key=place)}


def coming(
    cloud: Cloud, hosts: Mapping[str, PlannedHost]
) -> dict[str, PlannedHost]:
    """Return those whose guests have yet to make their claims, in order."""
    return {
        path: each
        for path, each in _in_order(hosts).items()
        if each.slot.guest and not taken(cloud, each)
    }


def expected(
    cloud: Cloud, hosts: Mapping[str, PlannedHost]
) -> tuple[Sequence[Slot], ...]:
    """Return `coming` for Ledger.expected. Those begun may come any time."""
    # The tracker infers a claim as soon as a host has heard of its server.
    found = [
        each
        for each in coming(cloud, hosts).values()
        if each.source
        or not cloud.hardware_claim(each.slot.host, each.server or "")
    ]
    begun = ([each.slot] for each in found if each.started_at)
    return *begun, [each.slot for each in found if not each.started_at]


def taken(cloud: Cloud, planned: PlannedHost) -> bool:
    """Say whether a server has used its planned host, or never will."""
    server, slot = cloud.servers.get(planned.server or ""), planned.slot
    if server is None or hold_slots.claim_is_unread(cloud, server, slot):
        return False
    if slot.guest and planned.source == slot.host == server.host:
        return server.flavor.name == slot.flavor
    return (
        server.state == "error" and planned.source is None
    ) or server.host not in (None, planned.source)


def spec_at(record: StackRecord, path: str) -> StackServer:
    """Return a server's spec, or a blank one if no template has it."""
    return record.templates.spec(path) or StackServer(path, path, "", None)


def places(record: StackRecord) -> Iterator[ServerPosition]:
    """Yield each server with its current or planned host."""
    current = record.current
    for path in sorted({*current, *record.planned_hosts}):
        planned = record.planned_hosts.get(path)
        slot = planned.slot if planned else None
        yield ServerPosition(
            spec_at(record, path), current.get(path), None, slot
        )
