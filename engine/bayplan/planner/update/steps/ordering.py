"""Builds the step graph from a safe order of server changes.

Groups are changed in dependency order. Removals are deferred to the end where
possible, so that a rollback can still use them, and run in reverse order.
"""

import functools
import graphlib
from collections.abc import Callable, Iterable, Mapping, Sequence

from bayplan.model.fleet import ZONE
from bayplan.model.plan import Way
from bayplan.model.plan_options import PlanOptions
from bayplan.model.step import Step
from bayplan.planner.fit.pools import Pool
from bayplan.planner.update.diff.pair import Pair
from bayplan.planner.update.order import search_state
from bayplan.planner.update.order.limits import Limits
from bayplan.planner.update.order.search_state import Arrival
from bayplan.planner.update.order.target_state import TargetState
from bayplan.planner.update.steps.graph import After, Graph
from bayplan.planner.update.steps.host_chains import HostChains
from bayplan.planner.update.steps.server_steps import Deferred, ServerSteps


def steps(
    target: TargetState,
    limits: Limits | None,
    arrivals: Sequence[Arrival],
    options: PlanOptions,
) -> tuple[Step, ...] | None:
    """Return None if the order counts on an original that has to go."""
    strict: set[str] = set()
    while True:
        chains = HostChains(target.now.cloud, strict)
        builder = _GraphBuilder(target, Graph(limits, chains), options)
        for arrival in arrivals:
            builder.add_arrival(arrival)
        if not chains.failed:
            return builder.finish()
        if chains.failed <= strict:
            return None
        strict |= chains.failed


class _GroupPacer:
    """Paces one group: canaries, `max_in_flight`, zones and availability."""

    def __init__(
        self, graph: Graph, barrier: After, pairs: Sequence[Pair], slack: int
    ) -> None:
        self._graph, self._barrier = graph, barrier
        # A group that only grows, or changes only in place, goes all at once.
        self._paced = any(pair.is_rolling for pair in pairs)
        self._size = len(pairs)
        at_once = search_state.in_flight(pairs[0]) if pairs else 0
        self._flight = Pool(at_once, freed_first=False)
        self._down = Pool(slack, freed_first=False)
        self._begun = 0
        self._zone: str | None = None
        self._ends: list[int] = []

    def begin(self, pair: Pair, zone: str | None, stops: bool) -> list[int]:
        if not self._is_paced(pair):
            return list(self._barrier)
        past_canaries = self._begun == pair.group.update.canaries
        if self._ends and (past_canaries or zone != self._zone):
            what = "canaries" if past_canaries else "servers of another zone"
            reason = f"{pair.member.group} waits for its {what}"
            self._barrier = self._graph.join(self._ends, self._size, reason)
            self._ends = []
        self._begun, self._zone = self._begun + 1, zone
        after = [*self._barrier, *self._flight.take(1)]
        return [*after, *(self._down.take(1) if stops else ())]

    def end(self, pair: Pair, last: After, stopped: bool) -> None:
        self._ends += last
        if self._is_paced(pair):
            self._flight.give(1, last[0])
        if stopped or pair.recovers:
            self._down.give(1, last[0])

    def done(self) -> After:
        """Return the steps after which the group and its needs are ready."""
        if self._paced and len(self._ends) > 1:
            steps = self._graph.steps
            inside = {n for at in self._ends for n in steps[at - 1].after}
            return tuple(at for at in self._ends if at not in inside)
        return tuple(self._ends) or self._barrier

    def _is_paced(self, pair: Pair) -> bool:
        return self._paced and (pair.is_rolling or pair.arrival is not None)


class _GraphBuilder:
    def __init__(
        self, target: TargetState, graph: Graph, options: PlanOptions
    ) -> None:
        self._target, self._graph = target, graph
        self._groups = target.now.deployment.groups
        self._slack = search_state.slack(target)
        self._deferred: dict[str, list[Deferred]] = {}
        self._retiring: dict[str, list[Deferred]] = {}
        self._pacers: dict[str, _GroupPacer] = {}
        self._ready: dict[str, After] = {}
        self._deleted_first: set[Pair] = set()
        self._chains = {
            pair: ServerSteps(graph, target, options, pair, self._defer)
            for pair in target.pairs
            if pair.way is not Way.NOTHING
        }
        self._changing: dict[str, list[Pair]] = {}
        self._stopping: dict[str, list[Pair]] = {}
        for pair, chain in self._chains.items():
            name = pair.member.group
            if pair.spec is None or pair.way is Way.DETACH:
                before = functools.partial(self._retire_dependents, name)
                removal = chain.retire(before)
                self._retiring.setdefault(name, []).append(removal)
            elif pair.way is Way.IN_PLACE and not pair.wanted_up:
                self._stopping.setdefault(name, []).append(pair)
            elif chain.has_steps:
                self._changing.setdefault(name, []).append(pair)
        self._dependents = _dependents(target)
        # Reserve static addresses first, or Neutron may give them to others.
        listed = [n for c in self._chains.values() for n in c.reserve_listed()]
        self._reserved = graph.join(
            listed, len(self._chains), "listed addresses are reserved first"
        )

    def add_arrival(self, arrival: Arrival) -> None:
        pair, host, kept = arrival
        pacer, chain = self._start_group(pair.member.group), self._chains[pair]
        deleted_first = host is None or pair in self._deleted_first
        stops = pair.interrupted or (
            deleted_first and pair.serving and pair.wanted_up
        )
        after: list[int] = []
        if pair not in self._deleted_first:
            zone = self._target.zone_of(pair)
            if host and pair.old is None:
                zone = self._target.now.cloud.fleet[host].domain(ZONE)
            after = pacer.begin(pair, zone, stops)
        if host is None:
            self._deleted_first.add(pair)
            chain.delete_first(after)
        else:
            chain.change(after, host, kept)
            pacer.end(pair, chain.last, stops)

    def finish(self) -> tuple[Step, ...]:
        for name in _in_order({n: self._needs(n) for n in self._changing}):
            self._finish_group(name)
        order = _in_order(self._dependents)
        self._in_reverse(order, self._stop, self._reserved)
        if self._deferred:
            count = sum(map(len, self._deferred.values()))
            reason = "what follows cannot be undone"
            ends = self._graph.leaves()
            barrier = self._graph.join(ends, count, reason, final=True)
            self._in_reverse(order, self._remove, barrier)
        return tuple(self._graph.steps)

    def _start_group(self, name: str) -> _GroupPacer:
        """Start a group, first repairing in place its down servers."""
        if name not in self._pacers:
            for other in self._unready(name):
                self._finish_group(other)
            pairs, needs = self._changing.get(name, []), self._needs(name)
            barrier = self._graph.join(
                [step for other in needs for step in self._ready[other]]
                or self._reserved,
                len(pairs),
                f"{name} needs {', '.join(needs)}",
            )
            self._pacers[name] = _GroupPacer(
                self._graph, barrier, pairs, self._slack[name]
            )
            self._in_place(name, (pair for pair in pairs if pair.down))
        return self._pacers[name]

    def _unready(self, name: str) -> list[str]:
        """List a group's unfinished dependencies, in dependency order."""
        needs, todo = {}, list(self._needs(name))
        while todo:
            if (other := todo.pop()) not in needs and other not in self._ready:
                needs[other] = self._needs(other)
                todo += needs[other]
        return [each for each in _in_order(needs) if each in needs]

    def _finish_group(self, name: str) -> None:
        if name not in self._ready:
            pacer = self._start_group(name)
            pairs = self._changing.get(name, [])
            self._in_place(name, (pair for pair in pairs if not pair.down))
            self._ready[name] = pacer.done()

    def _in_place(self, name: str, pairs: Iterable[Pair]) -> None:
        pacer, zone_of = self._pacers[name], self._target.zone_of
        for pair in sorted(pairs, key=lambda pair: zone_of(pair) or ""):
            if not pair.arrival:
                chain, stops = self._chains[pair], pair.interrupted
                chain.change(pacer.begin(pair, zone_of(pair), stops), None)
                pacer.end(pair, chain.last, stops)

    def _needs(self, name: str) -> Sequence[str]:
        return self._groups[name].needs

    def _defer(self, pair: Pair, write: Deferred) -> Deferred:
        """Defer steps to the end of the plan, unless needed sooner."""
        written: list[After] = []

        def once(after: After, final: bool) -> After:
            if not written:
                written.append(write(after, final))
            return written[0]

        self._deferred.setdefault(pair.member.group, []).append(once)
        return once

    def _retire_dependents(self, name: str) -> After:
        """Before an early delete, delete the obsolete servers that need it."""
        dependents: dict[str, Sequence[str]] = {}
        todo = list(self._dependents.get(name, ()))
        while todo:
            if (dependent := todo.pop()) not in dependents:
                dependents[dependent] = self._dependents.get(dependent, ())
                todo += dependents[dependent]
        return tuple(
            step
            for dependent in _in_order(dependents)
            for removal in self._retiring.get(dependent, ())
            for step in removal((), False)
        )

    def _in_reverse(
        self,
        order: Sequence[str],
        write: Callable[[str, After], Iterable[int]],
        barrier: After,
    ) -> None:
        """Add each group's steps after those of the groups that need it."""
        done: dict[str, After] = {}
        for name in order:
            dependents = self._dependents.get(name, ())
            after = self._graph.join(
                (*barrier, *(s for each in dependents for s in done[each])),
                len(self._deferred.get(name, ())),
                f"{name} is needed by {', '.join(dependents)}",
                final=write == self._remove,
            )
            done[name] = tuple(write(name, after)) or after

    def _stop(self, name: str, after: After) -> Iterable[int]:
        for pair in self._stopping.get(name, ()):
            self._chains[pair].change(after, None)
            yield from self._chains[pair].last

    def _remove(self, name: str, after: After) -> Iterable[int]:
        first = len(self._graph.steps)
        for deferred in self._deferred.get(name, ()):
            yield from (step for step in deferred(after, True) if step > first)


def _dependents(target: TargetState) -> dict[str, list[str]]:
    """Map each group to those that need it in the previous manifest."""
    deployment, ledger = target.now.deployment, target.now.cloud.ledger
    recorded = ledger.deployments.get(deployment.key)
    groups = (recorded.groups if recorded else None) or deployment.groups
    found: dict[str, list[str]] = {p.member.group: [] for p in target.pairs}
    for name, group in groups.items():
        for needed in group.needs:
            found.setdefault(needed, []).append(name)
    return found


def _in_order(needs: Mapping[str, Sequence[str]]) -> list[str]:
    return list(graphlib.TopologicalSorter(needs).static_order())
