"""Turns one safe order of moves into a graph in which every order is safe."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence

from bayplan.model.guards import Operation
from bayplan.model.hardware.claim import Claim
from bayplan.model.ledger import Slot
from bayplan.model.moves import Move
from bayplan.model.resources import Amounts
from bayplan.model.step import Action, Step
from bayplan.planner.fit.columns import Level
from bayplan.planner.fit.pools import CumulativePool, HostPools, Pool
from bayplan.planner.moves.search_state import SearchState, TrialMove
from bayplan.planner.moves.task import Task
from bayplan.planner.rules.instances import RuleInstance
from bayplan.planner.rules.rule_types import Kind


def steps(
    task: Task, moves: Sequence[TrialMove], reason: Callable[[TrialMove], str]
) -> tuple[list[Move], list[RuleInstance]]:
    """Return the steps, and the Nova groups that they shelve."""
    graph, shelved = _Graph(task, reason), []

    def nova_affinity(move: TrialMove) -> RuleInstance | None:
        instances = task.inputs.rules.of(move.key)
        return next((each for each in instances if each.nova_affinity), None)

    for instance, run in itertools.groupby(moves, nova_affinity):
        batch = list(run)
        if instance and batch[0].host not in task.homes(instance):
            shelved.append(instance)
            graph.shelve(batch)
        else:
            for move in batch:
                graph.add_move(move, graph.awaited(move))
    return graph.steps, shelved


def within_limit(steps: Sequence[Step], at_once: int) -> tuple[Step, ...]:
    """Queue each host's moves again, after steps have changed places."""
    queues: dict[str | None, list[int]] = {}
    found = []
    for step in steps:
        after = set(step.after)
        if isinstance(step, Move) and not step.in_place:
            evacuates = step.action is Action.EVACUATE
            for host in {step.host, step.host if evacuates else step.source}:
                queue = queues.setdefault(host, [])
                if len(queue) >= at_once:
                    after.add(queue[-at_once])
                queue.append(step.id)
        found.append(dataclasses.replace(step, after=tuple(sorted(after))))
    return tuple(found)


class _Graph:
    def __init__(self, task: Task, reason: Callable[[TrialMove], str]) -> None:
        self.steps: list[Move] = []
        self._task, self._inputs, self._reason = task, task.inputs, reason
        self._start = SearchState(task)
        at_once = task.inputs.move_options.per_host
        self._room = HostPools(task.inputs.usage, CumulativePool, at_once)
        self._caps: dict[tuple[RuleInstance, int], Pool] = {}
        self._latest: dict[str, int] = {}
        # By host: the last step by which a guest arrives or a claim leaves.
        self._latest_fit: dict[int, int] = {}
        # The last cold migration in each deployment and server group.
        self._latest_cold: dict[object, int] = {}
        # The servers that have left each domain, each with its step.
        self._left: dict[tuple[Level, int], list[tuple[str, int]]] = {}

    def shelve(self, moves: Sequence[TrialMove]) -> None:
        """Stop no member until there is room for all, and then stop all."""
        ready = {step for move in moves for step in self.awaited(move)}
        stops = {
            self._add(Action.STOP, move, ready, [move.source], shelved=True)
            for move in moves
        }
        for move in moves:
            self.add_move(move, stops, shelved=True)

    def awaited(self, move: TrialMove) -> set[int]:
        """Take what a move needs, and return the steps that free it."""
        key = move.key
        after = {self._latest[key]} if key in self._latest else set()
        after.update(self._room.take(self._task.demand(key), move.host))
        for pool in self._caps_on(move, move.host):
            after.update(pool.take(1))
        for level in self._crossed(move):
            left = self._left.get((level, int(level.codes[move.host])), ())
            after.update(
                step for other, step in left if self._clash(level, key, other)
            )
        return after

    def add_move(
        self, move: TrialMove, after: set[int], shelved: bool = False
    ) -> None:
        down = self._task.down[move.source]
        action = Action.EVACUATE if down else Action.MIGRATE
        busy_hosts = [move.host] if down else [move.source, move.host]
        step = self._add(action, move, after, busy_hosts, shelved)
        self._room.give(move.frees, move.source, step)
        for pool in self._caps_on(move, move.source):
            pool.give(1, step)
        for level in self._crossed(move):
            domain = int(level.codes[move.source])
            self._left.setdefault((level, domain), []).append((move.key, step))

    def _add(
        self,
        action: Action,
        move: TrialMove,
        after: set[int],
        busy_hosts: Sequence[int],
        shelved: bool,
    ) -> int:
        task, key, number = self._task, move.key, len(self.steps) + 1
        server = task.cloud.servers[key]
        links = {*after, *self._room.enqueue(number, busy_hosts)}
        groups = self._inputs.rules.groups_of(key)
        joins = groups[0].id if groups else None
        cold = (
            not shelved
            and server.state != "stopped"
            and task.operation(key, move.source, move.host, move.keeps_pages)
            is Operation.COLD_MIGRATION
        )
        # Servers that may stand in for each other are stopped one at a time.
        for peers in filter(None, (server.deployment, joins) if cold else ()):
            if peers in self._latest_cold:
                links.add(self._latest_cold[peers])
            self._latest_cold[peers] = number

        stops, guest = action is Action.STOP, self._inputs.guest(key)
        # A host that is down keeps the claim until it restarts.
        had = None if action is Action.EVACUATE else move.had
        # Nova's choice of cells depends on who has come and gone.
        for host, matters in (
            (move.source, had),
            (move.host, not stops and guest),
        ):
            if matters:
                if host in self._latest_fit:
                    links.add(self._latest_fit[host])
                self._latest_fit[host] = number

        def slot(host: int, room: Amounts, claim: Claim | None) -> Slot:
            group = server.member.group if server.member else ""
            name = self._inputs.name(host)
            # A move is charged to no quota.
            flavor = server.flavor.name
            return Slot(group, name, flavor, room, {}, joins, guest, claim)

        applied = task.cloud.applied(server)
        self.steps.append(
            Move(
                number,
                action,
                server.label,
                self._inputs.name(move.source if stops else move.host),
                tuple(sorted(links)),
                self._reason(move),
                reversible=action is not Action.EVACUATE,
                key=key,
                source=self._inputs.name(move.source),
                was=applied,
                spec=applied,
                takes=None
                if stops
                else slot(move.host, move.takes, move.claim),
                frees=None if stops else slot(move.source, move.frees, had),
                project=server.project,
                name=server.name,
                state=server.state,
                shelved=shelved,
                cold=cold,
            )
        )
        self._latest[key] = number
        return number

    def _caps_on(self, move: TrialMove, host: int) -> Iterator[Pool]:
        """Yield the caps that a move enters or leaves at one of its ends."""
        for instance in self._inputs.rules.of(move.key):
            if instance.hard and instance.kind is Kind.CAP:
                counts = self._start.counts(instance)
                codes = counts.level.codes
                if codes[move.source] != codes[move.host]:
                    domain = int(codes[host])
                    inside = counts.by_domain.get(domain, 0)
                    new = CumulativePool(instance.limit - inside)
                    yield self._caps.setdefault((instance, domain), new)

    def _crossed(self, move: TrialMove) -> list[Level]:
        """Return the levels at which it changes domain, if that matters."""
        levels = [*self._inputs.exclusive_counts]
        separating = self._separating(move.key)
        levels += (self._start.counts(each).level for each in separating)
        return [
            level
            for level in dict.fromkeys(levels)
            if level.codes[move.source] != level.codes[move.host]
        ]

    def _separating(self, key: str) -> list[RuleInstance]:
        instances = self._inputs.rules.of(key)
        return [each for each in instances if each.hard and each.separates]

    def _clash(self, level: Level, one: str, other: str) -> bool:
        return any(
            instance.rule.level == level.name and instance.competes(one, other)
            for instance in self._separating(one) + self._separating(other)
        )
