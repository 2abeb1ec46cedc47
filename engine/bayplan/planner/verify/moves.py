"""A plan of moves against a whole cloud, in every order that it allows.

At any moment, take the last of the arrivals in some place that have begun.
No more has been taken there than by it and those before it, and all that it
waits for has been freed. So it is enough that this sum fits, for each arrival.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import DeploymentKey, Group
from bayplan.model.fleet import ZONE, HostState
from bayplan.model.move_request import NO_PROJECT
from bayplan.model.moves import Move, MovePlan, Purpose
from bayplan.model.plan import Outcome
from bayplan.model.resources import Amounts
from bayplan.model.rule import RuleType
from bayplan.model.server import Server
from bayplan.model.step import Action
from bayplan.planner.verify import charter, hosts
from bayplan.planner.verify.charter import Clause
from bayplan.planner.verify.order import Order
from bayplan.planner.verify.story import Meaningless

_ABLE = {
    Action.MIGRATE: ("active", "paused", "stopped"),
    Action.EVACUATE: ("active", "error", "stopped"),
}


def faults(cloud: Cloud, plan: MovePlan) -> list[str]:
    """Say what is wrong with making the plan's moves on this cloud.

    Of a deployment's own steps, judge only that they follow the moves.
    """
    try:
        return list(dict.fromkeys(_Judge(cloud, plan).faults()))
    except Meaningless as error:
        return [str(error)]


class _Judge:
    def __init__(self, cloud: Cloud, plan: MovePlan) -> None:
        self._asking = DeploymentKey(plan.project, plan.deployment)
        if plan.manifest:
            ledger = cloud.ledger.without_hold(self._asking)
            ledger = ledger.with_deployments(plan.manifest)
            cloud = dataclasses.replace(cloud, ledger=ledger)
        self._cloud, self._plan, self._order = cloud, plan, Order(plan)
        self._moves = plan.moves
        self._vacated, self._to_mend = set(plan.vacated), set(plan.mended)
        self._end: dict[str, str] = {}
        self._by_key: dict[str, list[Move]] = defaultdict(list)
        for move in self._moves:
            key, host = move.key or "", move.host or ""
            if key not in cloud.servers or host not in cloud.fleet:
                raise Meaningless(f"{move.server} or {host} is gone")
            source = self._end.get(key, cloud.servers[key].host)
            if move.source != source or source not in cloud.fleet:
                raise Meaningless(f"{move.server} is not on {move.source}")
            self._end[key] = host
            self._by_key[key].append(move)

    def faults(self) -> Iterator[str]:
        plan = self._plan
        for move in self._moves:
            server = self._cloud.servers[move.key or ""]
            for why in (
                *self._unfit(move, server),
                *self._unsuited(move, server),
            ):
                yield f"step {move.id}, {move.server}: {why}"
        yield from self._overlaps()
        yield from self._overfilled()
        yield from self._untrue()
        whole = plan.outcome in (Outcome.PLANNED, Outcome.UNCHANGED)
        if whole and plan.purpose is Purpose.DRAIN:
            yield from self._still_needed()
        keys = set(self._end)
        for clause in charter.clauses(self._cloud, keys, plan.mended):
            yield from self._breaches(clause)

    def _group(self, server: Server) -> Group | None:
        if not (server.deployment and server.member):
            return None
        manifest = self._cloud.ledger.deployments.get(server.deployment)
        group = manifest and manifest.groups.get(server.member.group)
        return group or self._cloud.applied(server)

    def _unfit(self, move: Move, server: Server) -> Iterator[str]:
        """Say why this server may not make this kind of move."""
        cloud, terms = self._cloud, self._plan.terms
        down = cloud.fleet[move.source or ""].state is HostState.DOWN
        if down != (move.action is Action.EVACUATE):
            yield "only a down host's servers are evacuated, and all of those"
        if down and (
            cloud.fleet[move.source or ""].silent
            if terms.fenced is None
            else move.source not in terms.fenced
        ):
            yield "its host is not fenced"
        if server.state not in _ABLE.get(move.action, ()):
            yield f"it is {server.state}"
        if len(charter.places(cloud, server.key)) > 1:
            yield "it is moving already"
        hold = server.deployment and cloud.ledger.holds.get(server.deployment)
        if hold and hold.running:
            yield "another plan is changing it"
        if cloud.is_protected(server) and not terms.move_protected:
            asked = self._plan.purpose in (Purpose.DRAIN, Purpose.REPAIR)
            if not asked or server.host not in self._vacated:
                yield "it is protected"
            elif down and not server.boot_from_volume:
                yield "it is protected, and would be rebuilt"
        if move.shelved and not terms.allow_downtime:
            yield "downtime is not allowed"
        assert move.takes
        if (move.takes.host, move.takes.resources, move.project) != (
            move.host,
            server.demand.resources,
            server.project,
        ):
            yield "its room or its project is misstated"

    def _unsuited(self, move: Move, server: Server) -> Iterator[str]:
        host, group = self._cloud.fleet[move.host or ""], self._group(server)
        wanted = Group(
            "",
            server.flavor.name,
            zones=group.zones if group else (),
            boot_from_volume=server.boot_from_volume,
        )
        for why in hosts.objections(
            self._cloud, server.project or "", wanted, server.flavor, host
        ):
            yield f"{host.name} {why}"
        if server.pinned_zone not in (None, host.domain(ZONE)):
            yield "it is pinned to another zone"
        if self._cloud.disk_zone(server) not in (None, host.domain(ZONE)):
            yield "its disk is in another zone"
        if host.name == move.source or host.name in self._vacated:
            yield f"{host.name} is a host to leave"

    def _overlaps(self) -> Iterator[str]:
        precedes, queues = self._order.precedes, self._plan.terms.per_host
        own: dict[str | None, list[Move]] = defaultdict(list)
        traffic: dict[str | None, list[Move]] = defaultdict(list)
        for step in self._plan.steps:
            if not isinstance(step, Move):
                if not all(precedes(move, step) for move in self._moves):
                    yield f"step {step.id} does not wait for every move"
                continue
            own[step.key].append(step)
            dead = step.action is Action.EVACUATE
            for host in {step.host, step.host if dead else step.source}:
                traffic[host].append(step)
        for steps in own.values():
            if not all(map(precedes, steps, steps[1:])):
                yield f"the steps of {steps[0].server} could overlap"
        for host, steps in traffic.items():
            if not all(map(precedes, steps, steps[queues:])):
                yield f"{host} could have over {queues} moves in flight"

    def _freed(self, move: Move) -> Amounts:
        key = move.key or ""
        if move is not self._by_key[key][0]:
            return self._cloud.servers[key].demand.resources
        return self._cloud.allocations.get(move.source or "", {}).get(key, {})

    def _overfilled(self) -> Iterator[str]:
        cloud = self._cloud
        leaving: dict[str | None, list[Move]] = defaultdict(list)
        for move in self._moves:
            leaving[move.source].append(move)
        left: dict[tuple[str, str], int] = {}
        for move in self._moves:
            host = cloud.fleet[move.host or ""]
            gone = self._before(move, leaving.get(host.name, ()))
            demand = cloud.servers[move.key or ""].demand.resources
            for name, amount in demand.items():
                if (host.name, name) not in left:
                    left[host.name, name] = hosts.unused(cloud, host, name)
                left[host.name, name] -= amount
                freed = sum(self._freed(each).get(name, 0) for each in gone)
                if left[host.name, name] + freed < 0:
                    yield f"{host.name} could run out of {name}"

    def _before(self, move: Move, others: Sequence[Move]) -> list[Move]:
        return [each for each in others if self._order.precedes(each, move)]

    def _untrue(self) -> Iterator[str]:
        cloud, plan = self._cloud, self._plan
        staying = {
            key
            for host in plan.vacated
            for key in cloud.residents.get(host, ())
            if cloud.servers[key].host == host and key not in self._end
        }
        if staying != {server.key for server in plan.stranded}:
            yield "other servers stay behind than those that the plan lists"
        listed = {(server.id, server.host) for server in plan.servers}
        for key, moves in self._by_key.items():
            ours = cloud.servers[key].deployment == self._asking
            if not ours and (moves[-1].server, moves[-1].host) not in listed:
                yield f"{moves[-1].server} does not end where it is listed"
        told = {key for each in plan.downtime for key in each.servers}
        if told != {move.key for move in self._moves if move.shelved}:
            yield "the downtime is not as the plan states it"

    def _still_needed(self) -> Iterator[str]:
        cloud = self._cloud
        for host in self._plan.vacated:
            for key in cloud.residents.get(host, ()):
                server = cloud.servers[key]
                if server.host != host and (
                    server.state == "resized"
                    or host in charter.places(cloud, key)
                ):
                    yield f"{server.label} still depends on {host}"
        for owner, hold in cloud.ledger.holds.items():
            if hold.running and owner.project != NO_PROJECT:
                for slot in hold.slots:
                    if slot.host in self._vacated:
                        yield f"a plan for {owner.name} needs {slot.host}"

    def _breaches(self, clause: Clause) -> Iterator[str]:
        cloud, plan, kind = self._cloud, self._plan, clause.rule.type
        keys = clause.members.keys() & self._end.keys()
        moves = [move for key in keys for move in self._by_key[key]]
        moves.sort(key=lambda move: move.id)
        if any(self._domain(clause, move.host) is None for move in moves):
            yield f"{clause.key}: a member would be on a host with no label"
        # A host that a rebalance frees is still in service.
        closed = () if plan.purpose is Purpose.REBALANCE else self._vacated
        # Of two rules with one name, the first is applied and the other held.
        if clause.key in self._to_mend:
            self._to_mend.remove(clause.key)
            if charter.misplaced(cloud, clause, self._end, closed):
                yield f"{clause.key} would not be mended"
        if kind not in (RuleType.AFFINITY, RuleType.SPREAD):
            if self._intrudes(clause, self._crossings(clause, moves)):
                yield f"{clause.key} could be broken on the way"
        # A new manifest's are judged with its own steps, once they are done.
        elif moves and clause.key[:2] != self._asking:
            worse = charter.misplaced(cloud, clause, self._end, closed)
            if worse and worse > charter.misplaced(cloud, clause, {}, closed):
                yield f"{clause.key} would be broken"
            if clause.nova and not all(
                self._admitted(clause, m) for m in moves
            ):
                yield f"Nova would not move {clause.key} in this way"

    def _domain(self, clause: Clause, host: str | None) -> str | None:
        return self._cloud.fleet[host or ""].domain(clause.rule.level)

    def _crossings(self, clause: Clause, own: Sequence[Move]) -> list[Move]:
        """Return the moves between domains that bear on a rule."""
        fleet, level = self._cloud.fleet, clause.rule.level
        if clause.rule.type is RuleType.EXCLUSIVE:
            domains = {self._domain(clause, move.host) for move in own}
            domains.update(charter.seats(self._cloud, clause, {}))
            near = {
                host.name
                for domain in filter(None, domains)
                for host in fleet.domains(level)[domain]
            }
            own = [
                m for m in self._moves if m.host in near or m.source in near
            ]
        return [
            move
            for move in own
            if self._domain(clause, move.source)
            != self._domain(clause, move.host)
        ]

    def _intrudes(self, clause: Clause, moves: Sequence[Move]) -> bool:
        """Whether an arrival could meet too many members, or another side."""
        cloud, kind = self._cloud, clause.rule.type
        seats = charter.seats(cloud, clause, {}) if moves else {}
        # By domain: the group of each that has been there, if it is a member.
        came: dict[str, list[str | None]] = {}
        left: dict[str | None, list[Move]] = defaultdict(list)
        for move in moves:
            left[self._domain(clause, move.source)].append(move)
            if (domain := self._domain(clause, move.host)) is None:
                continue
            if domain not in came:
                came[domain] = [seat.group for seat in seats.get(domain, ())]
                if kind is RuleType.EXCLUSIVE:
                    others = charter.strangers(cloud, clause, domain)
                    came[domain] += (None for _ in others)
            came[domain].append(clause.members.get(move.key or ""))
            there = list(came[domain])
            for gone in self._before(move, left[domain]):
                there.remove(clause.members.get(gone.key or ""))
            if kind is RuleType.EXCLUSIVE:
                clash = len({group is None for group in there}) > 1
            elif kind is RuleType.APART:
                clash = len(set(there)) > 1
            else:
                clash = len(there) > clause.limit
            if clash:
                return True
        return False

    def _admitted(self, clause: Clause, move: Move) -> bool:
        """Nova lets a member in beside another, or when none has a host."""
        cloud = self._cloud
        placed = {key for key in clause.members if cloud.servers[key].host}
        if not move.shelved:
            return any(
                cloud.servers[key].host == move.host and key not in self._end
                for key in placed
            )
        stopped = {
            step.key
            for step in self._plan.steps
            if step.action is Action.STOP
            and isinstance(step, Move)
            and step.shelved
            and self._order.precedes(step, move)
        }
        return placed <= stopped and all(
            self._end.get(key) == move.host for key in placed
        )
