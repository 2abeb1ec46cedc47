"""Check an update's room, quota, rules and availability while it runs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from bayplan.model.deployment import Member, RunState
from bayplan.model.fleet import HostState
from bayplan.model.plan import Status
from bayplan.model.policy import QuotaDriver
from bayplan.model.resources import GROUP_MEMBERS, Amounts, added
from bayplan.model.rule import AT_THE_END
from bayplan.model.server import Server
from bayplan.model.step import Action, Step
from bayplan.planner.verify import fit, hardware
from bayplan.planner.verify.effects import Arrival, Effects
from bayplan.planner.verify.members import Index, Members, group_name
from bayplan.planner.verify.order import Change, Order
from bayplan.planner.verify.rules import RuleInstance

_STOPS = (
    Action.DELETE,
    Action.STOP,
    Action.RESIZE,
    Action.REBUILD,
    Action.RESTART,
)
_RUNNING = ("active", "resized", "building")


class Transitions:
    def __init__(self, effects: Effects, order: Order) -> None:
        self._effects, self._cloud, self._order = effects, effects.cloud, order
        self._project = effects.deployment.project
        self._arrivals = {a.step.server: a for a in effects.arrivals}
        others = effects.others
        self._deletes = [s for s in others if s.action is Action.DELETE]
        self._deletes_by_key = Index(self._deletes, lambda step: step.key)

    def faults(self) -> Iterator[str]:
        changes = [*self._effects.entries, *self._effects.departures]
        yield from fit.shortages(self._cloud, self._order, changes)
        yield from hardware.faults(self._cloud, self._order, changes)
        yield from self._quota()
        yield from self._server_group_sizes()
        # If nothing leaves, the check of the end state covers every moment.
        if self._effects.departures:
            yield from self._server_groups()
            yield from self._rules(changes)
        yield from self._availability()

    def _quota(self) -> Iterator[str]:
        cloud, project = self._cloud, self._project
        if not cloud.quotas.get(project):
            return
        uses: dict[str, list[tuple[Step, int]]] = defaultdict(list)
        for arrival in self._effects.arrivals:
            for name, amount in self._charges(arrival)[0].items():
                uses[name].append((arrival.step, amount))
        # A resize to a smaller flavor frees quota once it is confirmed.
        for step, server, host, *_ in self._effects.departures:
            move = self._arrivals.get(step.server)
            if move and move.server is server and host == server.hosts[0]:
                for name, amount in self._charges(move)[1].items():
                    uses[name].append((step, -amount))
        for step in self._deletes:
            charge = cloud.charge_of(self._effects.server(step))
            for name, amount in charge.items():
                uses[name].append((step, -amount))
        for name, limit in cloud.quotas[project].items():
            used = cloud.charged.get(project, {}).get(name, 0)
            held = cloud.ledger.charged.get(project, {}).get(name, 0)
            if self._order.runs_out(limit - used - held, uses[name]):
                yield f"the quota of {name} would be exceeded"

    def _charges(self, arrival: Arrival) -> tuple[Amounts, Amounts]:
        """Return the quota that it takes, and that its end gives back."""
        cloud, server, new = self._cloud, arrival.server, arrival.demand.charge
        old = cloud.charge_of(server) if server else {}
        unified = cloud.policy.quota_driver is QuotaDriver.UNIFIED
        if unified and arrival.step.action is Action.RESIZE:
            return new, old
        growth = added(new, old, -1)
        return (
            {name: n for name, n in growth.items() if n > 0},
            {name: -n for name, n in growth.items() if n < 0},
        )

    def _server_group_sizes(self) -> Iterator[str]:
        cloud = self._cloud
        limit = cloud.quotas.get(self._project, {}).get(GROUP_MEMBERS)
        if limit is None:
            return
        for group, arrivals in self._effects.by_server_group().items():
            size = cloud.group_size(group)
            for hold in cloud.ledger.holds.values():
                size += min(
                    sum(slot.server_group == group.id for slot in hold.slots),
                    sum(slot.members for slot in hold.slots),
                )
            uses = [(each.step, 1) for each in arrivals if not each.server]
            uses += ((s, -1) for s in self._deletes_by_key.of(group.members))
            if self._order.runs_out(limit - size, uses):
                yield f"{group.cause} would have too many members"

    def _server_groups(self) -> Iterator[str]:
        """Nova counts an original and its replacement as two members."""
        leaving = Index(self._effects.departures, lambda c: c.server.key)
        for group, arrivals in self._effects.by_server_group().items():
            cause, departures = group.cause, leaving.of(group.members)
            for instance in RuleInstance.of_server_group(self._cloud, group):
                if instance.rule.soft:
                    continue
                if not instance.caps:
                    if self._leaves_members_behind(instance, arrivals):
                        yield f"{cause} still has members on another host"
                elif self._overfills(instance, arrivals, departures):
                    yield f"{cause} is broken on the way"

    def _overfills(
        self,
        instance: RuleInstance,
        arrivals: list[Arrival],
        departures: Iterable[Change],
    ) -> bool:
        def at_home(server: Server, host: str) -> bool:
            return instance.domain(server.host) == instance.domain(host)

        # One that is resized or moved inside its domain stays one member.
        staying = {
            each.member
            for each in arrivals
            if each.server and at_home(each.server, each.host.name)
        }
        changes = [
            each.as_change(self._project)
            for each in arrivals
            if each.member not in staying
        ]
        changes += (
            each
            for each in departures
            if not at_home(each.server, each.host)
            or (
                each.host == each.server.host
                and each.server.member not in staying
            )
        )
        there = instance.occupants(instance.members())
        return instance.breaks_during(self._order, there, changes)

    def _leaves_members_behind(
        self, instance: RuleInstance, arrivals: list[Arrival]
    ) -> bool:
        """An affinity group takes a new host only once it has no members."""
        members = [server for server in instance.members() if server.hosts]
        hosts = {host for server in members for host in server.hosts}
        keys = (server.key for server in members)
        deletes = {step.key: step for step in self._deletes_by_key.of(keys)}
        return any(
            server.key not in deletes
            or not self._order.precedes(deletes[server.key], arrival.step)
            for arrival in arrivals
            if arrival.host.name not in hosts
            for server in members
        )

    def _rules(self, changes: list[Change]) -> Iterator[str]:
        deployment, members = self._effects.deployment, Members(self._cloud)
        by_group = Index(changes, lambda each: group_name(each.server))
        by_member = Index(changes, lambda each: each.server.member)
        by_level: dict[str, Index[Change]] = {}
        for rule in deployment.rules:
            if rule.soft or rule.type in AT_THE_END:
                continue
            instance = RuleInstance.of(self._cloud, deployment, rule, members)
            bound = by_group.of(rule.members)
            if instance.exclusive:
                # Others matter only where a member arrives or leaves.
                if rule.level not in by_level:
                    by_level[rule.level] = _by_domain(instance, changes)
                domains = (instance.domain(each.host) for each in bound)
                near = by_level[rule.level].of(domains)
                bound = by_member.of(each.server.member for each in near)
            self._order.worked(1 + len(bound))
            bound = self._between_domains(instance, bound)
            if instance.caps:
                there = instance.occupants(instance.members())
            else:
                # A clash with a server that stays shows in the end state.
                there = defaultdict(list)
                for each in (each for each in bound if each.sign < 0):
                    group = instance.group_of(each.server)
                    there[instance.domain(each.host)].append(group)
            if instance.breaks_during(self._order, there, bound):
                yield f"{rule.name} is broken on the way"

    def _between_domains(
        self, instance: RuleInstance, changes: list[Change]
    ) -> list[Change]:
        """Leave out the changes of a member that stays in its domain."""
        arriving = {c.server.member: c for c in changes if c.sign > 0}
        leaving = []
        for each in (each for each in changes if each.sign < 0):
            domain, own = instance.domain(each.host), each.server.hosts[0]
            new = arriving.get(each.server.member)
            if each.host != own:
                # The confirmation of an earlier resize frees its old host.
                leaving += [each] if instance.domain(own) != domain else []
            elif (
                new
                and instance.domain(new.host) == domain
                and not self._order.precedes(each.step, new.step)
            ):
                del arriving[each.server.member]
            else:
                leaving.append(each)
        return [*arriving.values(), *leaving]

    def _availability(self) -> Iterator[str]:
        """A server is down from its first stop until its health check."""
        effects = self._effects
        servers: dict[Member, list[Server]] = {}
        # A duplicate may be deleted at any time, so it does not count as up.
        duplicates = {
            c.key for c in effects.plan.changes if c.status is Status.OBSOLETE
        }
        for server in self._cloud.servers_of(effects.deployment.key):
            assert server.member
            copies = servers.setdefault(server.member, [])
            if server.key not in duplicates:
                copies.append(server)
        steps: dict[str | None, list[Step]] = {}
        for step in effects.plan.steps if servers else ():
            steps.setdefault(step.server, []).append(step)
        ends = {server.id for server in effects.plan.servers}
        down: Counter[str] = Counter()
        uses: dict[str, list[tuple[Step, int]]] = {}
        for member, copies in servers.items():
            if str(member) not in ends:
                continue
            group = effects.manifest.groups[member.group]
            if group.state_of(member.number) is not RunState.STARTED:
                continue
            serving = {server.key for server in copies if self._serves(server)}
            down[member.group] += not serving
            found = self._outage(steps.get(str(member), []), serving)
            uses.setdefault(member.group, []).extend(found)
        for name, used in uses.items():
            limit = effects.manifest.groups[name].update.max_unavailable
            if self._order.runs_out(limit - down[name], used):
                yield f"too many of {name} would be down"

    def _outage(
        self, steps: list[Step], serving: set[str]
    ) -> Iterator[tuple[Step, int]]:
        """Yield the steps at which a member goes down (1) and is up (-1)."""
        checks = [step for step in steps if step.action is Action.CHECK]
        up = set(serving)
        for step in steps if serving else ():
            if (step.action in _STOPS or step.cold) and step.key in up:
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


def _by_domain(instance: RuleInstance, changes: list[Change]) -> Index[Change]:
    return Index(changes, lambda each: instance.domain(each.host))
