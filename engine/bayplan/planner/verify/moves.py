"""Check a plan of moves, in every order that its steps allow."""

import dataclasses
import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping

from bayplan.model import guards
from bayplan.model.awkward import Way
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import DeploymentKey
from bayplan.model.fleet import HostState
from bayplan.model.move_request import NO_PROJECT
from bayplan.model.moves import Move, MovePlan, Purpose
from bayplan.model.plan import Outcome
from bayplan.model.rule import AT_THE_END
from bayplan.model.server import Server
from bayplan.model.step import Action, Step
from bayplan.planner.verify import fit, hardware, in_place, operations, rules
from bayplan.planner.verify.fit import Requirements
from bayplan.planner.verify.order import Change, InvalidPlan, Order
from bayplan.planner.verify.rules import Occupants, RuleInstance


def faults(
    cloud: Cloud, plan: MovePlan, check: Callable[[], None] = lambda: None
) -> list[str]:
    """Say what is wrong with making the plan's moves on this cloud.

    If it makes room for a deployment, that deployment's own steps are only
    checked for coming after the moves. `check` is called as work goes on, and
    may raise to abandon it.
    """
    try:
        return list(dict.fromkeys(_MoveChecker(cloud, plan, check).faults()))
    except InvalidPlan as error:
        return [str(error)]


def source_faults(cloud: Cloud, move: Move, server: Server) -> Iterator[str]:
    """Say why a server may not leave its host by this kind of move."""
    fleet, source = cloud.fleet, move.source or ""
    down = source in fleet and fleet[source].state is HostState.DOWN
    if down and move.action is not Action.EVACUATE:
        yield f"{source} is down, and its servers are evacuated, not migrated"
    elif move.action is Action.EVACUATE and not down:
        yield f"{source} is not down, so nothing is evacuated from it"
    hold = server.deployment and cloud.ledger.holds.get(server.deployment)
    if hold and hold.running:
        yield "another plan is changing it"
    move = _as_things_are(move, server)
    yield from operations.server_faults(cloud, move, server)
    yield from operations.host_faults(cloud, move, source, move.host or "")


def _as_things_are(move: Move, server: Server) -> Move:
    """The executor migrates a server in the way that its state calls for."""
    if move.state == server.state:
        return move
    return dataclasses.replace(move, state=server.state)


class _MoveChecker:
    def __init__(
        self, cloud: Cloud, plan: MovePlan, check: Callable[[], None]
    ) -> None:
        self._requester = DeploymentKey(plan.project, plan.deployment)
        if plan.manifest:
            ledger = cloud.ledger.without_hold(self._requester)
            ledger = ledger.with_deployments(plan.manifest)
            cloud = dataclasses.replace(cloud, ledger=ledger)
        self._cloud, self._plan = cloud, plan
        self._order = Order(plan, check)
        self._moves = plan.moves
        self._vacated, self._to_repair = set(plan.vacated), set(plan.repaired)
        self._end: dict[str, str] = {}
        self._changes: list[Change] = []
        self._by_key: dict[str, list[Change]] = defaultdict(list)
        for move in self._moves:
            self._order.worked(1)
            key, host = move.key or "", move.host or ""
            if key not in cloud.servers or host not in cloud.fleet:
                raise InvalidPlan(f"{move.server} or {host} is gone")
            source = self._end.get(key, cloud.servers[key].host)
            if move.source != source or source not in cloud.fleet:
                raise InvalidPlan(f"{move.server} is not on {move.source}")
            server = cloud.servers[key]
            demand, source = cloud.demand_of(server), source or ""
            takes, guest = demand.resources, demand.guest
            if key in self._end:
                leaves = Change(move, server, source, takes, -1, guest)
            else:
                frees = cloud.allocations.get(source, {}).get(key, {})
                had = cloud.hardware_claim(source, key)
                leaves = Change(move, server, source, frees, -1, claim=had)
            self._end[key] = host
            changes = leaves, Change(move, server, host, takes, 1, guest)
            self._changes += changes
            self._by_key[key] += changes

    def faults(self) -> Iterator[str]:
        plan = self._plan
        for move in self._moves:
            self._order.worked(1)
            server = self._cloud.servers[move.key or ""]
            for why in (
                *source_faults(self._cloud, move, server),
                *self._forbidden(move, server),
                *self._target_faults(move, server),
            ):
                yield f"step {move.id}, {move.server}: {why}"
        yield from self._overlaps()
        yield from fit.shortages(self._cloud, self._order, self._changes)
        yield from hardware.faults(self._cloud, self._order, self._changes)
        yield from self._misstated()
        yield from in_place.faults(self._cloud, plan)
        whole = plan.outcome in (Outcome.PLANNED, Outcome.UNCHANGED)
        if whole and plan.purpose is Purpose.DRAIN:
            yield from self._still_needed()
        moved, bent = set(self._end), plan.options.bend - set(plan.repaired)
        for instance in rules.binding(self._cloud, moved, plan.repaired):
            # Nova would refuse to break its own groups.
            if instance.nova or instance.key not in bent:
                yield from self._rule_faults(instance)

    def _forbidden(self, move: Move, server: Server) -> Iterator[str]:
        """Say why the server's state or the move options forbid a move."""
        cloud, options = self._cloud, self._plan.options
        down = cloud.fleet[move.source or ""].state is HostState.DOWN
        if down and (
            cloud.fleet[move.source or ""].silent
            if options.fenced is None
            else move.source not in options.fenced
        ):
            yield "its host is not fenced"
        operation = operations.of(_as_things_are(move, server))
        resumed = (
            server.state == move.state == "suspended"
            and operation is guards.Operation.LIVE_MIGRATION
            and options.allows(server.key, Way.RESUME)
        )
        if operation is None:
            yield f"a {move.action} moves nothing"
        elif why := guards.of_server(
            cloud, operation, server, any_state=resumed
        ):
            yield why.message
        if len(self._hosts(server, {})) > 1:
            yield "it is moving already"
        if cloud.is_protected(server) and not options.move_protected:
            asked = self._plan.purpose in (Purpose.DRAIN, Purpose.REPAIR)
            if not asked or server.host not in self._vacated:
                yield "it is protected"
            elif down and not server.boot_from_volume:
                yield "it is protected, and would be rebuilt"
        if (move.shelved or move.cold) and not options.allows(
            server.key, Way.COLD
        ):
            yield "downtime is not allowed"
        assert move.takes
        stated = move.takes.host, move.takes.resources, move.project
        needs = cloud.demand_of(server).resources
        if stated != (move.host, needs, server.project):
            yield "its room or its project is misstated"

    def _target_faults(self, move: Move, server: Server) -> Iterator[str]:
        cloud, host = self._cloud, self._cloud.fleet[move.host or ""]
        yield from Requirements.of_server(cloud, server).unmet_by(cloud, host)
        if host.name == move.source or host.name in self._vacated:
            yield f"{host.name} is its source, or is being emptied"

    def _overlaps(self) -> Iterator[str]:
        precedes, limit = self._order.precedes, self._plan.options.per_host
        own: dict[str | None, list[Move]] = defaultdict(list)
        traffic: dict[str | None, list[Move]] = defaultdict(list)
        every_move = sum(map(self._order.only, self._moves))
        for step in self._plan.steps:
            self._order.worked(1)
            if not isinstance(step, Move):
                if self._order.before(step) & every_move != every_move:
                    yield f"step {step.id} does not wait for every move"
                continue
            own[step.key].append(step)
            if step.in_place:
                continue
            evacuates = step.action is Action.EVACUATE
            for host in {step.host, step.host if evacuates else step.source}:
                traffic[host].append(step)
        for steps in own.values():
            if not all(map(precedes, steps, steps[1:])):
                yield f"the steps of {steps[0].server} could overlap"
        for host, steps in traffic.items():
            if not all(map(precedes, steps, steps[limit:])):
                yield f"{host} could have over {limit} moves in flight"

    def _misstated(self) -> Iterator[str]:
        """Compare what the plan says of itself with what its moves do."""
        cloud, plan = self._cloud, self._plan
        staying = {
            key
            for host in plan.vacated
            for key in cloud.residents.get(host, ())
            if cloud.servers[key].host == host and key not in self._end
        }
        if staying != {s.key for s in plan.stranded}.union(plan.in_place):
            yield "other servers stay behind than those that the plan lists"
        listed = {(server.id, server.host) for server in plan.servers}
        for *_, last in self._by_key.values():
            ours = last.server.deployment == self._requester
            if not ours and (last.step.server, last.host) not in listed:
                yield f"{last.step.server} does not end where it is listed"
        announced = {key for each in plan.downtime for key in each.servers}
        off = {m.key for m in self._moves if m.shelved or m.cold}
        off |= {
            s.key
            for s in plan.steps
            if isinstance(s, Move) and s.action is Action.STOP
        }
        if announced != off:
            yield "the downtime is not as the plan states it"

    def _still_needed(self) -> Iterator[str]:
        """Find what would still depend on a drained host."""
        cloud = self._cloud
        for host in self._plan.vacated:
            for key in cloud.residents.get(host, ()):
                server = cloud.servers[key]
                if server.host != host and (
                    server.state == "resized"
                    or host in self._hosts(server, {})
                ):
                    yield f"{server.label} still depends on {host}"
        for owner, hold in cloud.ledger.holds.items():
            if hold.running and owner.project != NO_PROJECT:
                for slot in hold.slots:
                    if slot.host in self._vacated:
                        yield f"a plan for {owner.name} needs {slot.host}"

    def _rule_faults(self, instance: RuleInstance) -> Iterator[str]:
        key, end = instance.key, self._end
        members = {server.key for server in instance.members()}
        self._order.worked(1 + len(members))
        changes = [c for k in members & end.keys() for c in self._by_key[k]]
        arrivals = [each for each in changes if each.sign > 0]
        if any(instance.domain(each.host) is None for each in arrivals):
            yield f"{key}: a member would be on a host with no label"
        # A host that a rebalance frees is still in service.
        rebalance = self._plan.purpose is Purpose.REBALANCE
        closed = () if rebalance else self._vacated
        # Of two rules with one name, the first is applied and the other held.
        if key in self._to_repair:
            self._to_repair.remove(key)
            there = self._occupants(instance, end)
            for domain in filter(None, there) if instance.exclusive else ():
                there[domain] += self._non_members(instance, domain, end)
            if instance.misplaced(there, closed):
                yield f"{key} would not be repaired"
        if instance.rule.type not in AT_THE_END:
            if self._breaks(instance, changes):
                yield f"{key} could be broken on the way"
        # A new manifest's rules are checked with its own steps, which follow.
        elif changes and key[:2] != self._requester:
            for ending in self._endings(instance):
                there = self._occupants(instance, ending | end)
                after = instance.misplaced(there, closed)
                if after and after > instance.misplaced(
                    self._occupants(instance, ending), closed
                ):
                    yield f"{key} would be broken"
            if instance.nova and not all(
                self._nova_allows(members, each.step) for each in arrivals
            ):
                yield f"Nova would not move {key} in this way"

    def _endings(self, instance: RuleInstance) -> Iterator[dict[str, str]]:
        """Nova's own moves may be under way still, or end at either host."""
        yield {}
        ends = {
            server.key: hosts
            for server in instance.members()
            if server.also_on and server.host in self._cloud.fleet
            if len(hosts := self._hosts(server, {})) > 1
        }
        for at in (0, -1) if ends else ():
            yield {key: hosts[at] for key, hosts in ends.items()}

    def _hosts(self, server: Server, moved: Mapping[str, str]) -> list[str]:
        """Return a server's host, and any live one that it is moving to."""
        fleet = self._cloud.fleet
        if server.key in moved:
            return [moved[server.key]]
        return [
            name
            for name in server.hosts
            if name in fleet
            if name == server.host or fleet[name].state is not HostState.DOWN
        ]

    def _occupants(
        self, instance: RuleInstance, moved: Mapping[str, str]
    ) -> Occupants:
        """Return the members and their slots, once some have moved."""
        return instance.occupants(
            instance.members(),
            lambda s: self._hosts(s, moved),
            instance.slots(),
        )

    def _non_members(
        self,
        instance: RuleInstance,
        domain: str | None,
        moved: Mapping[str, str],
    ) -> list[None]:
        cloud, hosts = self._cloud, instance.hosts_in(domain)
        keys = set(moved).union(*(cloud.residents.get(h, ()) for h in hosts))
        self._order.worked(len(keys))
        return [
            None
            for server in map(cloud.servers.__getitem__, keys)
            if instance.group_of(server) is None
            and not hosts.isdisjoint(self._hosts(server, moved))
        ]

    def _breaks(self, instance: RuleInstance, changes: list[Change]) -> bool:
        """Say whether a rule could break on the way, given its own changes."""
        if not (changes or instance.exclusive):
            return False
        there, domain_of = self._occupants(instance, {}), instance.domain
        if instance.exclusive:
            domains = {*there, *(domain_of(each.host) for each in changes)}
            near = set().union(*map(instance.hosts_in, domains))
            self._order.worked(len(self._changes))
            changes = [each for each in self._changes if each.host in near]
        # Other servers, and other plans' slots, close a domain to members.
        if instance.exclusive and changes:
            holds = self._cloud.ledger.holds.values()
            held = Counter(domain_of(s.host) for h in holds for s in h.slots)
            held.subtract(domain_of(slot.host) for slot in instance.slots())
            for domain in {domain_of(each.host) for each in changes}:
                there[domain] += self._non_members(instance, domain, {})
                there[domain] += [None] * held[domain]
        crossing = (
            each
            for each in changes
            if domain_of(each.step.host) != domain_of(each.step.source)
        )
        return instance.breaks_during(self._order, there, crossing)

    def _nova_allows(self, members: set[str], move: Step) -> bool:
        """Nova's affinity needs a member on the host, or none on any."""
        cloud = self._cloud
        self._order.worked(len(members))
        placed = {key for key in members if cloud.servers[key].host}
        if not (isinstance(move, Move) and move.shelved):
            return any(
                cloud.servers[key].host == move.host and key not in self._end
                for key in placed
            )
        before = self._order.before(move)
        return all(
            self._shelvings.get(key, 0) & before
            and self._end.get(key) == move.host
            for key in placed
        )

    @functools.cached_property
    def _shelvings(self) -> Mapping[str | None, int]:
        """By server: the steps that shelve it."""
        found: dict[str | None, int] = defaultdict(int)
        for step in self._plan.steps:
            stops = step.action is Action.STOP
            if stops and isinstance(step, Move) and step.shelved:
                found[step.key] |= self._order.only(step)
        return found
