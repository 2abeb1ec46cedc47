"""One graph of steps, from an order in which the arrivals are safe.

New things come in dependency order. What can be kept to the end is kept, so
that a rollback finds it, and is then removed in reverse.
"""

import functools
import graphlib
from collections.abc import Callable, Iterable, Mapping, Sequence

from bayplan.model.fleet import ZONE
from bayplan.model.plan import Way
from bayplan.model.plan_options import PlanOptions
from bayplan.model.step import Step
from bayplan.planner.update.diff.pair import Pair
from bayplan.planner.update.order import search_state
from bayplan.planner.update.order.accounts import Accounts
from bayplan.planner.update.order.search_state import Arrival
from bayplan.planner.update.order.target_state import TargetState
from bayplan.planner.update.steps.graph import After, Graph
from bayplan.planner.update.steps.pools import Pool
from bayplan.planner.update.steps.server_steps import Leftover, ServerSteps


def steps(
    target: TargetState,
    accounts: Accounts | None,
    turns: Sequence[Arrival],
    options: PlanOptions,
) -> tuple[Step, ...]:
    writer = _Writer(target, Graph(accounts), options)
    for turn in turns:
        writer.take(turn)
    return writer.finish()


class _Lanes:
    """Paces one group: canaries, `max_in_flight`, zones and availability."""

    def __init__(
        self, graph: Graph, gate: After, pairs: Sequence[Pair], slack: int
    ) -> None:
        self._graph, self._gate = graph, gate
        # A group that only grows, or changes only in place, goes all at once.
        self._paced = any(pair.rolls for pair in pairs)
        self._size = len(pairs)
        self._flight = Pool(search_state.in_flight(pairs[0]) if pairs else 0)
        self._down = Pool(slack)
        self._begun = 0
        self._zone: str | None = None
        self._ends: list[int] = []

    def begin(self, pair: Pair, zone: str | None, stops: bool) -> list[int]:
        if not self._takes_a_queue(pair):
            return list(self._gate)
        past_canaries = self._begun == pair.group.update.canaries
        if self._ends and (past_canaries or zone != self._zone):
            what = "canaries" if past_canaries else "servers of another zone"
            reason = f"{pair.member.group} waits for its {what}"
            self._gate = self._graph.join(self._ends, self._size, reason)
            self._ends = []
        self._begun, self._zone = self._begun + 1, zone
        queue = self._flight.take(1)
        return [*self._gate, *queue, *(self._down.take(1) if stops else ())]

    def end(self, pair: Pair, last: After, stopped: bool) -> None:
        self._ends += last
        if self._takes_a_queue(pair):
            self._flight.give(1, last[0])
        if stopped or pair.mends:
            self._down.give(1, last[0])

    def done(self) -> After:
        """Return the steps after which the group and its needs are ready."""
        if self._paced and len(self._ends) > 1:
            steps = self._graph.steps
            inside = {n for at in self._ends for n in steps[at - 1].after}
            return tuple(at for at in self._ends if at not in inside)
        return tuple(self._ends) or self._gate

    def _takes_a_queue(self, pair: Pair) -> bool:
        return self._paced and (pair.rolls or pair.arrival is not None)


class _Writer:
    def __init__(
        self, target: TargetState, graph: Graph, options: PlanOptions
    ) -> None:
        self._target, self._graph = target, graph
        self._groups = target.now.deployment.groups
        self._slack = search_state.slack(target)
        self._leftovers: dict[str, list[Leftover]] = {}
        self._retiring: dict[str, list[Leftover]] = {}
        self._queues: dict[str, _Lanes] = {}
        self._ready: dict[str, After] = {}
        self._cleared: set[Pair] = set()
        self._chains = {
            pair: ServerSteps(graph, target, options, pair, self._keep)
            for pair in target.pairs
            if pair.way is not Way.NOTHING
        }
        self._changing: dict[str, list[Pair]] = {}
        self._stopping: dict[str, list[Pair]] = {}
        for pair, chain in self._chains.items():
            name = pair.member.group
            if pair.spec is None or pair.way is Way.DETACH:
                before = functools.partial(self._retire_users, name)
                self._retiring.setdefault(name, []).append(
                    chain.retire(before)
                )
            elif pair.way is Way.IN_PLACE and not pair.wanted_up:
                self._stopping.setdefault(name, []).append(pair)
            elif chain.busy:
                self._changing.setdefault(name, []).append(pair)
        self._users = _users(target)
        # First of all, lest Neutron hand a listed address to a new server.
        listed = [n for c in self._chains.values() for n in c.reserve_listed()]
        self._reserved = graph.join(
            listed, len(self._chains), "listed addresses are reserved first"
        )

    def take(self, turn: Arrival) -> None:
        pair, host = turn
        queues, chain = self._open(pair.member.group), self._chains[pair]
        cleared = host is None or pair in self._cleared
        stops = pair.interrupted or (
            cleared and pair.serving and pair.wanted_up
        )
        after: list[int] = []
        if pair not in self._cleared:
            zone = self._target.zone_of(pair)
            if host and pair.old is None:
                zone = self._target.now.cloud.fleet[host].domain(ZONE)
            after = queues.begin(pair, zone, stops)
        if host is None:
            self._cleared.add(pair)
            chain.clear(after)
        else:
            chain.change(after, host)
            queues.end(pair, chain.last, stops)

    def finish(self) -> tuple[Step, ...]:
        for name in _in_order({n: self._needs(n) for n in self._changing}):
            self._close(name)
        order = _in_order(self._users)
        self._in_reverse(order, self._stop, self._reserved)
        if self._leftovers:
            count = sum(map(len, self._leftovers.values()))
            reason = "what follows cannot be undone"
            ends = self._graph.loose_ends()
            gate = self._graph.join(ends, count, reason, final=True)
            self._in_reverse(order, self._remove, gate)
        return tuple(self._graph.steps)

    def _open(self, name: str) -> _Lanes:
        """Begin a group, with those of its servers that need only a start."""
        if name not in self._queues:
            for other in self._unready(name):
                self._close(other)
            pairs, needs = self._changing.get(name, []), self._needs(name)
            gate = self._graph.join(
                [step for other in needs for step in self._ready[other]]
                or self._reserved,
                len(pairs),
                f"{name} needs {', '.join(needs)}",
            )
            self._queues[name] = _Lanes(
                self._graph, gate, pairs, self._slack[name]
            )
            self._in_place(name, (pair for pair in pairs if pair.down))
        return self._queues[name]

    def _unready(self, name: str) -> list[str]:
        """List what a group needs that is not yet written, needs first."""
        needs, todo = {}, list(self._needs(name))
        while todo:
            if (other := todo.pop()) not in needs and other not in self._ready:
                needs[other] = self._needs(other)
                todo += needs[other]
        return [each for each in _in_order(needs) if each in needs]

    def _close(self, name: str) -> None:
        if name not in self._ready:
            queues, pairs = self._open(name), self._changing.get(name, [])
            self._in_place(name, (pair for pair in pairs if not pair.down))
            self._ready[name] = queues.done()

    def _in_place(self, name: str, pairs: Iterable[Pair]) -> None:
        queues, zone_of = self._queues[name], self._target.zone_of
        for pair in sorted(pairs, key=lambda pair: zone_of(pair) or ""):
            if not pair.arrival:
                chain, stops = self._chains[pair], pair.interrupted
                chain.change(queues.begin(pair, zone_of(pair), stops), None)
                queues.end(pair, chain.last, stops)

    def _needs(self, name: str) -> Sequence[str]:
        return self._groups[name].needs

    def _keep(self, pair: Pair, write: Leftover) -> Leftover:
        """Have some steps written at the end, unless they are called for."""
        written: list[After] = []

        def once(after: After, final: bool) -> After:
            if not written:
                written.append(write(after, final))
            return written[0]

        self._leftovers.setdefault(pair.member.group, []).append(once)
        return once

    def _retire_users(self, name: str) -> After:
        """Before a server goes early, so do the obsolete ones that use it."""
        users: dict[str, Sequence[str]] = {}
        todo = list(self._users.get(name, ()))
        while todo:
            if (user := todo.pop()) not in users:
                users[user] = self._users.get(user, ())
                todo += users[user]
        return tuple(
            step
            for user in _in_order(users)
            for removal in self._retiring.get(user, ())
            for step in removal((), False)
        )

    def _in_reverse(
        self,
        order: Sequence[str],
        write: Callable[[str, After], Iterable[int]],
        gate: After,
    ) -> None:
        """Do something to each group, after those that depend on it."""
        done: dict[str, After] = {}
        for name in order:
            users = self._users.get(name, ())
            after = self._graph.join(
                (*gate, *(step for user in users for step in done[user])),
                len(self._leftovers.get(name, ())),
                f"{name} is needed by {', '.join(users)}",
                final=write == self._remove,
            )
            done[name] = tuple(write(name, after)) or after

    def _stop(self, name: str, after: After) -> Iterable[int]:
        for pair in self._stopping.get(name, ()):
            self._chains[pair].change(after, None)
            yield from self._chains[pair].last

    def _remove(self, name: str, after: After) -> Iterable[int]:
        first = len(self._graph.steps)
        for leftover in self._leftovers.get(name, ()):
            yield from (step for step in leftover(after, True) if step > first)


def _users(target: TargetState) -> dict[str, list[str]]:
    """Return who depended on each group, in the manifest that is replaced."""
    deployment, ledger = target.now.deployment, target.now.cloud.ledger
    recorded = ledger.deployments.get(deployment.key)
    groups = (
        recorded.groups if recorded and recorded.groups else deployment.groups
    )
    users: dict[str, list[str]] = {p.member.group: [] for p in target.pairs}
    for name, group in groups.items():
        for needed in group.needs:
            users.setdefault(needed, []).append(name)
    return users


def _in_order(needs: Mapping[str, Sequence[str]]) -> list[str]:
    return list(graphlib.TopologicalSorter(needs).static_order())
