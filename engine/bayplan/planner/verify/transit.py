"""Whether room, quota, rules and availability hold in every order of steps.

Trying the orders would take for ever. Instead, all that a step takes must be
traced to something that was unused, or that was freed by a step which always
ends before it starts, and nothing may be counted twice.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from bayplan.model.deployment import Member, RunState
from bayplan.model.fleet import HostState
from bayplan.model.plan import Status
from bayplan.model.resources import GROUP_MEMBERS, INSTANCES, Amounts, added
from bayplan.model.rule import Rule, RuleType
from bayplan.model.server import GroupPolicy, Server
from bayplan.model.step import Action, Step
from bayplan.planner.verify import hosts
from bayplan.planner.verify.order import Order
from bayplan.planner.verify.story import Arrival, Departure, Story

_STOPS = (
    Action.DELETE,
    Action.STOP,
    Action.RESIZE,
    Action.REBUILD,
    Action.RESTART,
)
_RUNNING = ("active", "resized", "building")


class _Scarce(NamedTuple):
    """Something that can run out, and how to say that it has."""

    unused: int
    fault: str
    # Each step with what it takes or, below 0, frees.
    uses: list[tuple[Step, int]]


class Transit:
    def __init__(self, story: Story, order: Order) -> None:
        self._story, self._cloud, self._order = story, story.cloud, order
        self._scarce: dict[Hashable, _Scarce] = {}
        self._arrivals = {str(a.member): a for a in story.arrivals}

    def faults(self) -> Iterator[str]:
        self._add_room()
        self._add_quota()
        self._add_group_sizes()
        if self._story.departures:
            self._add_server_groups()
            for rule in self._story.deployment.rules:
                if not rule.soft:
                    yield from self._of_rule(rule)
        self._add_availability()
        yield from (
            s.fault for s in self._scarce.values() if self._runs_out(s)
        )

    def _runs_out(self, scarce: _Scarce) -> bool:
        unused = scarce.unused
        freed: list[tuple[Step, int]] = []
        debt, creditors = max(0, -unused), []
        for step, amount in sorted(
            scarce.uses, key=lambda u: (u[0].id, -u[1])
        ):
            if amount < 0:
                if paid := min(debt, -amount):
                    debt, unused = debt - paid, unused + paid
                    creditors.append(step)
                if -amount > paid:
                    freed.append((step, -amount - paid))
                continue
            if debt or not all(
                self._order.precedes(c, step) for c in creditors
            ):
                return True
            at = 0
            while amount and at < len(freed):
                giver, there = freed[at]
                if not self._order.precedes(giver, step):
                    at += 1
                    continue
                used = min(there, amount)
                amount -= used
                freed[at : at + 1] = [(giver, there - used)] * (there > used)
            if (unused := unused - amount) < 0:
                return True
        return False

    def _use(self, key: Hashable, step: Step, amount: int) -> None:
        if amount and key in self._scarce:
            self._scarce[key].uses.append((step, amount))

    def _add_room(self) -> None:
        for arrival in self._story.arrivals:
            host = arrival.host
            for name, amount in arrival.demand.resources.items():
                if (key := ("room", host.name, name)) not in self._scarce:
                    unused = hosts.unused(self._cloud, host, name)
                    fault = f"{host.name} would be short of {name}"
                    self._scarce[key] = _Scarce(unused, fault, [])
                self._use(key, arrival.step, amount)
        for step, _, source, consumer in self._story.departures:
            amounts = self._cloud.allocations.get(source, {}).get(consumer, {})
            for name, amount in amounts.items():
                self._use(("room", source, name), step, -amount)

    def _add_quota(self) -> None:
        cloud, project = self._cloud, self._story.deployment.project
        for name, limit in cloud.quotas.get(project, {}).items():
            used = cloud.charged.get(project, {}).get(name, 0)
            held = cloud.ledger.charged.get(project, {}).get(name, 0)
            fault = f"the quota of {name} would be exceeded"
            self._scarce["quota", name] = _Scarce(
                limit - used - held, fault, []
            )
        if not cloud.quotas.get(project):
            return
        for arrival in self._story.arrivals:
            for name, amount in _growth(arrival).items():
                self._use(("quota", name), arrival.step, max(amount, 0))
        for departure in self._story.departures:
            if move := self._move_of(departure):
                for name, amount in _growth(move).items():
                    self._use(("quota", name), departure.step, min(amount, 0))
        for step in self._story.plan.steps:
            if step.action is Action.DELETE:
                charge = self._story.server(step).demand.charge
                for name, amount in charge.items():
                    self._use(("quota", name), step, -amount)

    def _add_group_sizes(self) -> None:
        cloud, project = self._cloud, self._story.deployment.project
        limit = cloud.quotas.get(project, {}).get(GROUP_MEMBERS)
        if limit is None:
            return
        joining: dict[str, list[tuple[Step, int]]] = {}
        for arrival in self._story.arrivals:
            if (name := arrival.group.server_group) and not arrival.server:
                joining.setdefault(name, []).append((arrival.step, 1))
        for name, uses in joining.items():
            for group in cloud.server_groups_called(name, project):
                if (key := ("members", group.id)) not in self._scarce:
                    size = sum(each in cloud.servers for each in group.members)
                    for hold in cloud.ledger.holds.values():
                        size += min(
                            sum(
                                s.server_group == group.id for s in hold.slots
                            ),
                            sum(
                                s.charge.get(INSTANCES, 0) for s in hold.slots
                            ),
                        )
                    left = [
                        (step, -1)
                        for step in self._story.plan.steps
                        if step.action is Action.DELETE
                        and step.key in group.members
                    ]
                    fault = f"{group.cause} would have too many members"
                    self._scarce[key] = _Scarce(limit - size, fault, left)
                self._scarce[key].uses.extend(uses)

    def _add_server_groups(self) -> None:
        cloud, project = self._cloud, self._story.deployment.project
        for arrival in self._story.arrivals:
            name, host = arrival.group.server_group, arrival.host.name
            for group in (
                cloud.server_groups_called(name, project) if name else ()
            ):
                if group.policy is not GroupPolicy.ANTI_AFFINITY:
                    continue
                if (key := ("nova", group.id, host)) not in self._scarce:
                    there = group.members & cloud.residents.get(
                        host, frozenset()
                    )
                    fault = f"server-group:{group.name} is broken on the way"
                    left = [
                        (each.step, -1)
                        for each in self._story.departures
                        if each.host == host and each.server.key in there
                    ]
                    unused = group.max_per_host - len(there)
                    self._scarce[key] = _Scarce(unused, fault, left)
                self._use(key, arrival.step, 1)

    def _of_rule(self, rule: Rule) -> Iterator[str]:
        if rule.type is RuleType.ANTI_AFFINITY:
            self._add_cap(rule, rule.max)
        elif rule.type is RuleType.QUORUM:
            groups = self._story.deployment.groups
            voters = sum(groups[name].count for name in rule.members)
            self._add_cap(rule, max(1, math.ceil(voters / 2) - 1))
        elif rule.type in (RuleType.APART, RuleType.EXCLUSIVE):
            yield from self._of_sides(rule)

    def _add_cap(self, rule: Rule, limit: int) -> None:
        there = Counter(
            domain
            for server in self._cloud.servers_of(self._story.deployment.key)
            if _group(server) in rule.members
            for domain in {self._domain(h, rule) for h in server.hosts}
        )
        fault = f"{rule.name} is broken on the way"
        # A server and its other side in one domain count as one member.
        successors = set()
        left = []
        for each in self._story.departures:
            if _group(each.server) not in rule.members:
                continue
            domain = self._domain(each.host, rule)
            new = self._arrivals.get(each.step.server or "")
            own = each.server.hosts[0]
            if each.host != own and self._domain(own, rule) == domain:
                continue
            if (
                new
                and each.host == own
                and new.step.id not in successors
                and new.host.domain(rule.level) == domain
                and not self._order.precedes(each.step, new.step)
            ):
                successors.add(new.step.id)
            else:
                left.append((domain, each.step))
        for arrival in self._story.arrivals:
            step, domain = arrival.step, arrival.host.domain(rule.level)
            if (
                arrival.member.group in rule.members
                and step.id not in successors
            ):
                scarce = _Scarce(limit - there[domain], fault, [])
                self._scarce.setdefault((rule, domain), scarce)
                self._use((rule, domain), step, 1)
        for domain, step in left:
            self._use((rule, domain), step, -1)

    def _of_sides(self, rule: Rule) -> Iterator[str]:
        def side(group: str) -> object:
            if rule.type is RuleType.EXCLUSIVE:
                return group in rule.members
            return group if group in rule.members else None

        leaving: dict[str | None, list[Departure]] = {}
        for each in self._story.departures:
            if domain := self._domain(each.host, rule):
                leaving.setdefault(domain, []).append(each)
        for arrival in self._story.arrivals:
            own = side(arrival.member.group)
            if own is not None and any(
                side(_group(each.server)) not in (own, None)
                and not self._order.precedes(each.step, arrival.step)
                for each in leaving.get(arrival.host.domain(rule.level), ())
            ):
                yield f"{rule.name} is broken on the way"
                return

    def _add_availability(self) -> None:
        """A server is down from its first stop until its health check."""
        story = self._story
        servers: dict[Member, list[Server]] = {}
        # A twin that is dropped may go at any time, so it counts for nothing.
        twins = {
            c.key for c in story.plan.changes if c.status is Status.OBSOLETE
        }
        for server in self._cloud.servers_of(story.deployment.key):
            assert server.member
            copies = servers.setdefault(server.member, [])
            if server.key not in twins:
                copies.append(server)
        steps: dict[str | None, list[Step]] = {}
        for step in story.plan.steps if servers else ():
            steps.setdefault(step.server, []).append(step)
        ends = {server.id for server in story.plan.servers}
        down: Counter[str] = Counter()
        uses: dict[str, list[tuple[Step, int]]] = {}
        for member, copies in servers.items():
            if str(member) not in ends:
                continue
            group = story.manifest.groups[member.group]
            if group.state_of(member.number) is not RunState.STARTED:
                continue
            serving = {server.key for server in copies if self._serves(server)}
            down[member.group] += not serving
            found = self._outage(steps.get(str(member), []), serving)
            uses.setdefault(member.group, []).extend(found)
        for name, used in uses.items():
            limit = story.manifest.groups[name].update.max_unavailable
            fault = f"too many of {name} would be down"
            self._scarce["up", name] = _Scarce(limit - down[name], fault, used)

    def _outage(
        self, steps: list[Step], serving: set[str]
    ) -> Iterator[tuple[Step, int]]:
        checks = [step for step in steps if step.action is Action.CHECK]
        up = set(serving)
        for step in steps if serving else ():
            if step.action in _STOPS and step.key in up:
                up.discard(step.key)
                replaced = any(
                    not check.key and self._order.precedes(check, step)
                    for check in checks
                )
                if not up and not replaced:
                    yield step, 1
                    break
        else:
            if serving:
                return
        if checks:
            yield checks[-1], -1

    def _serves(self, server: Server) -> bool:
        fleet = self._cloud.fleet
        return server.state in _RUNNING and any(
            host in fleet and fleet[host].state is not HostState.DOWN
            for host in server.hosts[:1]
        )

    def _move_of(self, departure: Departure) -> Arrival | None:
        arrival = self._arrivals.get(departure.step.server or "")
        own = departure.host == departure.server.hosts[0]
        moves = arrival and arrival.server is departure.server
        return arrival if own and moves else None

    def _domain(self, host: str, rule: Rule) -> str | None:
        fleet = self._cloud.fleet
        return fleet[host].domain(rule.level) if host in fleet else None


def _growth(arrival: Arrival) -> Amounts:
    before = arrival.server.demand.charge if arrival.server else {}
    return added(arrival.demand.charge, before, -1)


def _group(server: Server) -> str:
    return server.member.group if server.member else ""
