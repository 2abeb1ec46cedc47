"""Loosens one safe order of hops into a graph of which every order is safe.

An arrival waits for as many earlier departures as it takes to cover all that
has arrived so far: of a host's room, and of a cap's places in a domain.
"""

import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence

from bayplan.model.ledger import Slot
from bayplan.model.moves import Move
from bayplan.model.resources import Amounts
from bayplan.model.rule import RuleType
from bayplan.model.step import Action
from bayplan.planner.moves.rule_instances import CAPS, RuleInstance
from bayplan.planner.moves.search_state import Hop, SearchState
from bayplan.planner.moves.task import Task
from bayplan.planner.placement.problem import Level


def steps(
    task: Task, moves: Sequence[Hop], reason: Callable[[Hop], str]
) -> tuple[list[Move], list[RuleInstance]]:
    """Return the steps, and the Nova groups that they shelve."""
    graph, shelved = _Graph(task, reason), []

    def cohort(hop: Hop) -> RuleInstance | None:
        return next(
            (t for t in task.inputs.book.of(hop.key) if t.cohort), None
        )

    for instance, batch in itertools.groupby(moves, cohort):
        hops = list(batch)
        if instance and hops[0].host not in map(
            task.inputs.home, instance.sides
        ):
            shelved.append(instance)
            graph.shelve(hops)
        else:
            for hop in hops:
                graph.move(hop, graph.awaited(hop))
    return graph.steps, shelved


class _Account:
    def __init__(self, opening: int) -> None:
        self._balance = opening
        self._offered: deque[tuple[int, int]] = deque()
        self._drawn: list[int] = []

    def give(self, amount: int, step: int) -> None:
        self._offered.append((amount, step))

    def take(self, amount: int) -> list[int]:
        """Return the steps to wait for."""
        self._balance -= amount
        while self._balance < 0:
            given, step = self._offered.popleft()
            self._balance += given
            self._drawn.append(step)
        return self._drawn


class _Graph:
    def __init__(self, task: Task, reason: Callable[[Hop], str]) -> None:
        self.steps: list[Move] = []
        self._task, self._inputs, self._reason = task, task.inputs, reason
        self._start = SearchState(task)
        self._accounts: dict[Hashable, _Account] = {}
        self._latest: dict[str, int] = {}
        self._traffic: dict[int, list[int]] = defaultdict(list)
        # Who has left each domain, by which step.
        self._left: dict[tuple[Level, int], list[tuple[str, int]]] = (
            defaultdict(list)
        )

    def shelve(self, hops: Sequence[Hop]) -> None:
        """Stop no member until there is room for all, and then stop all."""
        ready = {step for hop in hops for step in self.awaited(hop)}
        stops = {
            self._add(Action.STOP, hop, ready, [hop.source], shelved=True)
            for hop in hops
        }
        for hop in hops:
            self.move(hop, stops, shelved=True)

    def awaited(self, hop: Hop) -> set[int]:
        """Take what a hop needs, and return the steps that free it."""
        key = hop.key
        after = {self._latest[key]} if key in self._latest else set()
        demand = self._task.demand(key)
        for account, amount in self._dues(hop, hop.host, demand):
            after.update(account.take(amount))
        for level in self._crossed(hop):
            left = self._left.get((level, int(level.codes[hop.host])), ())
            after.update(
                step for other, step in left if self._clash(level, key, other)
            )
        return after

    def move(self, hop: Hop, after: set[int], shelved: bool = False) -> None:
        down = self._task.down[hop.source]
        step = self._add(
            Action.EVACUATE if down else Action.MIGRATE,
            hop,
            after,
            [hop.host] if down else [hop.source, hop.host],
            shelved,
        )
        room = self._task.room(hop.key, hop.source)
        for account, amount in self._dues(hop, hop.source, room):
            account.give(amount, step)
        for level in self._crossed(hop):
            domain = int(level.codes[hop.source])
            self._left[level, domain].append((hop.key, step))

    def _add(
        self,
        action: Action,
        hop: Hop,
        after: set[int],
        busies: Sequence[int],
        shelved: bool,
    ) -> int:
        task, key, number = self._task, hop.key, len(self.steps) + 1
        server, links = task.cloud.servers[key], set(after)
        for host in busies:
            traffic, queues = self._traffic[host], self._inputs.terms.per_host
            if len(traffic) >= queues:
                links.add(traffic[-queues])
            traffic.append(number)
        stops = action is Action.STOP
        applied = task.cloud.applied(server)
        self.steps.append(
            Move(
                number,
                action,
                server.label,
                self._inputs.name(hop.source if stops else hop.host),
                tuple(sorted(links)),
                self._reason(hop),
                reversible=action is not Action.EVACUATE,
                key=key,
                source=self._inputs.name(hop.source),
                was=applied,
                spec=applied,
                takes=None if stops else self._slot(key, hop.host, True),
                frees=None if stops else self._slot(key, hop.source, False),
                project=server.project,
                state=server.state,
                shelved=shelved,
            )
        )
        self._latest[key] = number
        return number

    def _slot(self, key: str, host: int, taken: bool) -> Slot:
        task, server = self._task, self._task.cloud.servers[key]
        groups = self._inputs.book.groups_of(key)
        return Slot(
            server.member.group if server.member else "",
            self._inputs.name(host),
            server.flavor.name,
            task.demand(key) if taken else task.room(key, host),
            # A move is charged to no quota.
            {},
            groups[0].id if groups else None,
        )

    def _dues(
        self, hop: Hop, host: int, room: Amounts
    ) -> Iterator[tuple[_Account, int]]:
        """Yield what a hop takes or gives at one of its ends."""
        for name, amount in room.items():
            opening = int(self._inputs.free(name)[host])
            yield self._account((name, host), opening), amount
        for instance in self._inputs.book.of(hop.key):
            if instance.hard and instance.rule.type in CAPS:
                domain_counts = self._start.domain_counts(instance)
                codes = domain_counts.level.codes
                if codes[hop.source] != codes[hop.host]:
                    domain = int(codes[host])
                    opening = instance.limit - domain_counts.counts.get(
                        domain, 0
                    )
                    yield self._account((instance, domain), opening), 1

    def _account(self, name: Hashable, opening: int) -> _Account:
        if name not in self._accounts:
            self._accounts[name] = _Account(opening)
        return self._accounts[name]

    def _crossed(self, hop: Hop) -> list[Level]:
        """Return the levels at which it changes domain, if that matters."""
        levels = [*self._inputs.claims]
        levels += (
            self._start.domain_counts(t).level for t in self._parting(hop.key)
        )
        return [
            level
            for level in dict.fromkeys(levels)
            if level.codes[hop.source] != level.codes[hop.host]
        ]

    def _parting(self, key: str) -> list[RuleInstance]:
        kinds = RuleType.APART, RuleType.EXCLUSIVE
        instances = self._inputs.book.of(key)
        return [
            instance
            for instance in instances
            if instance.hard and instance.rule.type in kinds
        ]

    def _clash(self, level: Level, one: str, other: str) -> bool:
        return any(
            instance.sides.get(one) != instance.sides.get(other)
            for instance in self._parting(one) + self._parting(other)
            if instance.rule.level == level.name
            if instance.rule.type is RuleType.EXCLUSIVE
            or (one in instance.sides and other in instance.sides)
        )
