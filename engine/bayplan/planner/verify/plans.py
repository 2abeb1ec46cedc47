"""A whole plan against a whole cloud."""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment, Group, Member
from bayplan.model.flavor import Demand, Flavor
from bayplan.model.fleet import Host
from bayplan.model.plan import Plan, Shortfall
from bayplan.model.rule import Rule, RuleType
from bayplan.model.server import GroupPolicy, ServerGroup
from bayplan.model.step import Action
from bayplan.planner.verify import hosts, order, rules
from bayplan.planner.verify.rules import Standing


class _Arrival(NamedTuple):
    member: Member
    group: Group
    flavor: Flavor
    host: Host

    @property
    def demand(self) -> Demand:
        return self.flavor.demand(self.group.boot_from_volume)


class _Meaningless(Exception):
    """The plan names something that is not there."""


def faults(cloud: Cloud, deployment: Deployment, plan: Plan) -> list[str]:
    """Say what is wrong with carrying the plan out on this cloud."""
    try:
        outcome = _Outcome(cloud, deployment, plan)
        return [
            *outcome.wrong_servers(),
            *outcome.wrong_hosts(),
            *outcome.over_quota(),
            *outcome.trespasses(),
            *outcome.clashes_with_moves(),
            *order.faults(deployment, plan),
            *(f"{name} is broken" for name, _ in outcome.unkept(soft=False)),
        ]
    except _Meaningless as error:
        return [str(error)]


def shortfalls(
    cloud: Cloud, deployment: Deployment, plan: Plan
) -> tuple[Shortfall, ...]:
    """Say how far a plan with no faults is from keeping the soft rules."""
    if not any(rule.soft for rule in deployment.rules) and not any(
        group.server_group for group in deployment.groups.values()
    ):
        return ()
    return tuple(
        Shortfall(
            name,
            count,
            f"{name} is not fully kept: {count} of its servers would have "
            "to be elsewhere.",
        )
        for name, count in _Outcome(cloud, deployment, plan).unkept(soft=True)
    )


def broken_now(cloud: Cloud, deployment: Deployment) -> list[Rule]:
    """Return the hard rules that the existing servers already break."""
    cloud = _without_hold(cloud, deployment)
    servers = _existing(cloud, deployment)
    return [
        rule
        for rule in _rules(deployment)
        if not rule.soft and rules.misplaced(cloud, deployment, rule, servers)
    ]


class _Outcome:
    """The cloud as the plan's steps would leave it."""

    def __init__(
        self, cloud: Cloud, deployment: Deployment, plan: Plan
    ) -> None:
        self.cloud = _without_hold(cloud, deployment)
        self.deployment, self.plan = deployment, plan
        self.arrivals = [
            self._arrival(step.server or "", step.host or "")
            for step in plan.steps
            if step.action is Action.CREATE
        ]
        self.servers = _existing(cloud, deployment)
        for arrival in self.arrivals:
            self.servers.setdefault(arrival.group.name, []).append(
                Standing(arrival.group.name, arrival.host)
            )

    def _arrival(self, server: str, host: str) -> _Arrival:
        member, deployment = Member.parse(server), self.deployment
        if (
            member is None
            or member.deployment != deployment.name
            or member.group not in deployment.groups
        ):
            raise _Meaningless(f"{server} is not of this deployment")
        group = deployment.groups[member.group]
        flavor = self.cloud.flavor(group.flavor)
        if (
            not flavor
            or flavor.disabled
            or not flavor.open_to(deployment.project)
        ):
            raise _Meaningless(f"there is no flavor {group.flavor}")
        if host not in self.cloud.fleet:
            raise _Meaningless(f"there is no host {host}")
        return _Arrival(member, group, flavor, self.cloud.fleet[host])

    def wrong_servers(self) -> Iterator[str]:
        deployment = self.deployment
        end = [(str(a.member), a.host.name) for a in self.arrivals]
        end += (
            (str(server.member), server.hosts[0] if server.hosts else "")
            for server in self.cloud.servers_of(deployment.key)
        )
        if len(dict(end)) != len(end):
            yield "a server would exist twice"
        if dict(end) != {s.id: s.host for s in self.plan.servers}:
            yield "the steps do not lead to the servers that the plan lists"
        flavors = {server.id: server.flavor for server in self.plan.servers}
        for a in self.arrivals:
            if flavors.get(str(a.member), a.flavor.name) != a.flavor.name:
                yield f"{a.member} is listed with another flavor"
        wanted = {} if deployment.absent else deployment.groups
        for name in sorted(wanted.keys() | self.servers.keys()):
            count = len(self.servers.get(name, ()))
            if count != (wanted[name].count if name in wanted else 0):
                yield f"{name} would have {count} servers"

    def wrong_hosts(self) -> Iterator[str]:
        cloud, project = self.cloud, self.deployment.project
        by_host: dict[str, list[_Arrival]] = {}
        for arrival in self.arrivals:
            by_host.setdefault(arrival.host.name, []).append(arrival)
        for name, arrivals in by_host.items():
            host = cloud.fleet[name]
            for a in {a.group.name: a for a in arrivals}.values():
                for why in hosts.objections(
                    cloud, project, a.group, a.flavor, host
                ):
                    yield f"{a.member}: {name} {why}"
            demands = (arrival.demand for arrival in arrivals)
            for resource in hosts.overruns(cloud, host, demands):
                yield f"{name} would be short of {resource}"

    def over_quota(self) -> Iterator[str]:
        cloud, project = self.cloud, self.deployment.project
        for name, limit in cloud.quotas.get(project, {}).items():
            new = sum(a.demand.charge.get(name, 0) for a in self.arrivals)
            used = cloud.charged.get(project, {}).get(name, 0)
            held = cloud.ledger.charged.get(project, {}).get(name, 0)
            if new and used + held + new > limit:
                yield f"the quota of {name} would be exceeded"

    def trespasses(self) -> Iterator[str]:
        """Find new servers in another deployment's exclusive domains."""
        cloud = self.cloud
        entered = {
            level: {a.host.domain(level) for a in self.arrivals} - {None}
            for level in cloud.fleet.levels
        }
        for other in cloud.ledger.with_exclusive_rules:
            if other.key == self.deployment.key:
                continue
            places = [
                (server.member.group, host)
                for server in cloud.servers_of(other.key)
                for host in server.hosts
                if server.member
            ]
            if hold := cloud.ledger.holds.get(other.key):
                places += ((slot.group, slot.host) for slot in hold.slots)
            for rule in other.rules:
                if rule.type is not RuleType.EXCLUSIVE or rule.soft:
                    continue
                if any(
                    cloud.fleet[host].domain(rule.level)
                    in entered.get(rule.level, ())
                    for group, host in places
                    if group in rule.members and host in cloud.fleet
                ):
                    yield f"{rule.name} of {other.name} would be broken"

    def clashes_with_moves(self) -> Iterator[str]:
        """A move may be completed or undone; new servers allow for both."""
        cloud, deployment = self.cloud, self.deployment
        far_ends = [
            Standing(server.member.group, cloud.fleet[host], server.key)
            for server in cloud.servers_of(deployment.key)
            for host in server.hosts[1:]
            if server.member and host in cloud.fleet
        ]
        for rule in _rules(deployment) if far_ends else ():
            if not rule.soft and rules.spoiled(
                cloud, deployment, rule, self.servers, far_ends
            ):
                yield f"{rule.name} may be broken by a server that is moving"

    def unkept(self, soft: bool) -> Iterator[tuple[str, int]]:
        """Yield the rules and server groups that do not hold, and by what."""
        for rule in _rules(self.deployment):
            if rule.soft == soft and (
                count := rules.misplaced(
                    self.cloud, self.deployment, rule, self.servers
                )
            ):
                yield rule.name, count
        for group, new in self._joining().items():
            if group.policy.startswith("soft-") == soft and (
                count := self._out_of_place(group, new)
            ):
                yield f"server-group:{group.name}", count

    def _joining(self) -> dict[ServerGroup, Counter[str]]:
        """Return the hosts of the new members of each Nova server group."""
        by_name: dict[str, Counter[str]] = {}
        for arrival in self.arrivals:
            if name := arrival.group.server_group:
                by_name.setdefault(name, Counter())[arrival.host.name] += 1
        joining: dict[ServerGroup, Counter[str]] = {}
        project = self.deployment.project
        for name, new in by_name.items():
            found = self.cloud.server_groups_called(name, project)
            if len(found) != 1:
                raise _Meaningless(f"there is no one server group {name}")
            joining.setdefault(found[0], Counter()).update(new)
        return joining

    def _out_of_place(self, group: ServerGroup, new: Counter[str]) -> int:
        """Count the new members that Nova's own filter would turn away."""
        cloud = self.cloud
        there = Counter(
            host
            for key in group.members
            if key in cloud.servers
            for host in cloud.servers[key].hosts
        )
        there.update(
            slot.host
            for hold in cloud.ledger.holds.values()
            for slot in hold.slots
            if slot.server_group == group.id
        )
        if group.policy in (GroupPolicy.AFFINITY, GroupPolicy.SOFT_AFFINITY):
            if there:
                return sum(n for host, n in new.items() if host not in there)
            return new.total() - max(new.values())
        return sum(
            min(n, max(0, there[host] + n - group.max_per_host))
            for host, n in new.items()
        )


def _rules(deployment: Deployment) -> tuple[Rule, ...]:
    return () if deployment.absent else deployment.rules


def _without_hold(cloud: Cloud, deployment: Deployment) -> Cloud:
    ledger = cloud.ledger.without_hold(deployment.key)
    return dataclasses.replace(cloud, ledger=ledger)


def _existing(
    cloud: Cloud, deployment: Deployment
) -> dict[str, list[Standing]]:
    found: dict[str, list[Standing]] = {}
    for server in cloud.servers_of(deployment.key):
        if server.member and server.hosts and server.hosts[0] in cloud.fleet:
            group, host = server.member.group, cloud.fleet[server.hosts[0]]
            found.setdefault(group, []).append(
                Standing(group, host, server.key)
            )
    return found
