"""Keeps a server group's rules above the host, for whatever Nova schedules."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from bayplan.model.cloud import Cloud
from bayplan.model.server import ServerGroup
from bayplan.planner.rules import instances
from bayplan.planner.rules.instances import RuleInstance
from bayplan.service.planning.manager import PlanningManager
from bayplan.service.scheduler.domain_choice import DomainChoice
from bayplan.service.scheduler.pending_choices import Choice, PendingChoices
from bayplan.service.scheduler.request_spec import RequestSpec
from bayplan.service.state.region import Region
from bayplan.tracker.server_allocations import BUILDING

# The most servers of one request that are steered for soft rules alone.
_MOST_STEERED = 100


class Allowed(NamedTuple):
    # In the order in which Nova is to have them, if that matters.
    hosts: Collection[str]
    # Those of them that are best for the soft rules, if it is safe to insist.
    best: Collection[str] = ()
    # Whether the hosts suit only this server of its request.
    alone: bool = False


class _Problem(NamedTuple):
    refused: bool
    reason: str


# Says which of some hosts all else allows. A list has a planned host first.
Others = Callable[[Cloud, set[str]], Collection[str]]


class GroupRules:
    def __init__(self, region: Region, planner: PlanningManager) -> None:
        self._region, self._planner = region, planner
        self._pending = PendingChoices()

    def allowed(
        self,
        cloud: Cloud,
        spec: RequestSpec,
        offered: set[str],
        others: Others,
        planned: bool = False,
    ) -> Allowed:
        """Commit a server to a domain. Soft rules leave a `planned` one be."""
        if spec.group is None:
            return Allowed(others(cloud, offered))
        planned = planned or _fills_a_slot(cloud, spec, offered)
        group, problem = spec.group.group, None
        rules = cloud.group_rules(group)[1:]
        if any(not (planned and rule.soft) for rule in rules):
            with self._pending.locked(group.id) as choices:
                cloud = self._planner.cloud(spec.project)
                self._update(choices, cloud, spec)
                coming = self._pending.recent() | choices
                found, problem = _commit(
                    cloud, spec, offered, others, planned, choices, coming
                )
        else:
            found = Allowed(others(cloud, offered))
        if problem:
            with self._region.transaction() as tx:
                tx.events.group_rule_failed(
                    group, spec.project, spec.server, spec.request_id, *problem
                )
        return found

    def _update(
        self, choices: dict[str, Choice], cloud: Cloud, spec: RequestSpec
    ) -> None:
        assert spec.group
        choices.pop(spec.server, None)
        for key, host in spec.group.earlier.items():
            choices[key] = Choice.of(cloud, key, [host])
        for key, choice in list(choices.items()):
            deleted = self._planner.saw_deletion_of(key)
            if deleted or not choice.is_pending(cloud, key):
                del choices[key]


def _commit(
    cloud: Cloud,
    spec: RequestSpec,
    offered: set[str],
    others: Others,
    planned: bool,
    choices: dict[str, Choice],
    coming: Mapping[str, Choice],
) -> tuple[Allowed, _Problem | None]:
    assert spec.group
    group, count = spec.group.group, _count(cloud, spec)
    rules = _instances(cloud, group, planned)
    hard = any(each.hard and not each.nova for each in rules)
    choice = DomainChoice(cloud, rules, spec.server, choices, spec.group.hosts)
    able = choice.open_among(offered) if hard else offered
    hosts = others(cloud, able) if able else ()
    # If the rules left out no host, they are not why there is none.
    if (able == offered and not hosts) or (not hard and count > _MOST_STEERED):
        return Allowed(hosts), None
    among = list(hosts)[:1] if planned else hosts
    chosen = choice.choose(among, count, spec.demand(cloud).resources, coming)
    if chosen is None:
        refusal = _Problem(True, _refusal(group, count))
        return (Allowed(()), refusal) if hard else (Allowed(hosts), None)
    choices[spec.server] = Choice.of(cloud, spec.server, chosen.hosts)
    if hard:
        inside = choice.beside(chosen.hosts, hard_only=True)
        hosts = [host for host in hosts if host in inside]
    best: set[str] = set()
    if chosen.sure and any(not (r.hard or r.nova) for r in rules):
        best = choice.beside(chosen.hosts, hard_only=False) & set(hosts)
    problem = None
    if any(each.rule.level == group.suffix for each in chosen.broken):
        reason = (
            f"No {group.suffix} that keeps the policy can take the server."
        )
        problem = _Problem(False, reason)
    return Allowed(hosts, best, hard), problem


def _instances(
    cloud: Cloud, group: ServerGroup, planned: bool
) -> Sequence[RuleInstance]:
    """The tracker may lack the group, or some of its members."""
    known = cloud.server_groups.get(group.id, group)
    group = dataclasses.replace(group, members=group.members | known.members)
    sides = dict.fromkeys(group.members, 0)
    # A plan has counted the slots, and one of them is the server's own.
    held = [] if planned else [(0, host) for host in _slots(cloud, group)]
    found = instances.of_server_group(cloud, group, sides=sides, held=held)
    return [each for each in found if each.hard or not planned]


def _slots(cloud: Cloud, group: ServerGroup) -> list[str]:
    return [
        slot.host
        for hold in cloud.ledger.holds.values()
        for slot in hold.slots
        if slot.server_group == group.id
    ]


def _fills_a_slot(cloud: Cloud, spec: RequestSpec, offered: set[str]) -> bool:
    assert spec.group
    server = cloud.servers.get(spec.server)
    return (
        spec.named
        and not (server and server.host)
        and offered <= set(_slots(cloud, spec.group.group))
    )


def _count(cloud: Cloud, spec: RequestSpec) -> int:
    """Nova keeps the size of a multi-create for its servers' later moves."""
    assert spec.group
    server = cloud.servers.get(spec.server)
    if server and server.state != BUILDING:
        return 1
    return max(1, spec.group.size - len(spec.group.earlier))


def _refusal(group: ServerGroup, count: int) -> str:
    level, most = group.suffix, group.max_per_host
    limit = f"The group allows {most} of its servers in each {level}"
    if count == 1:
        return (
            f"{limit}, and no {level} with a suitable host can take another."
        )
    return f"{limit}, and those with suitable hosts cannot take {count} more."
