"""Every order and every host, for when the usual order gets stuck.

An update gets stuck only where little room is free, so there are few hosts to
try for each arrival. Running out of them proves that there is no order.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bayplan.planner.budget import Budget
from bayplan.planner.placement.partial_layout import PartialLayout
from bayplan.planner.placement.problem import Problem
from bayplan.planner.update.diff.pair import Pair
from bayplan.planner.update.order.search_state import Arrival, SearchState
from bayplan.planner.update.order.target_state import TargetState

# How often to ask where a server could go, beyond once for each.
_WORK = 20_000


class OrderResult(NamedTuple):
    arrivals: list[Arrival] | None = None
    impossible: bool = False


def search(
    target: TargetState, state: SearchState, problem: Problem, budget: Budget
) -> OrderResult:
    fleet, end_state = target.now.cloud.fleet, PartialLayout(problem)
    pairs = [pair for name in target.order for pair in target.arrivals[name]]
    waiting, work = set(pairs), _WORK + len(pairs)

    kinds = _kinds(pairs)

    def status(pair: Pair) -> tuple[int, bool]:
        return kinds[pair], pair in state.deleted[pair.member.group]

    def options() -> Iterator[Arrival]:
        nonlocal work
        tried = set()
        for pair in pairs:
            if pair not in waiting or status(pair) in tried:
                continue
            tried.add(status(pair))
            if not state.may_begin(pair):
                continue
            budget.check()
            work -= 1
            if not state.must_delete_first(pair):
                group = target.number[pair.member.group]
                able = state.hosts_for(pair) & end_state.hosts_for(group)
                for host in np.flatnonzero(able).tolist():
                    yield Arrival(pair, fleet.hosts[host].name)
            if state.may_delete_first(pair):
                yield Arrival(pair, None)

    def count(arrival: Arrival, sign: int) -> None:
        if arrival.host is not None:
            group = target.number[arrival.pair.member.group]
            end_state.put(group, fleet.position[arrival.host], sign)
            (waiting.remove if sign > 0 else waiting.add)(arrival.pair)

    seen: set[frozenset[object]] = set()
    taken: list[object] = []
    path = [options()]
    while path and work > 0:
        if (arrival := next(path[-1], None)) is None:
            path.pop()
            if state.sequence:
                count(state.sequence[-1], -1)
                state.undo()
                taken.pop()
            continue
        work -= 1 + len(state.sequence) // 20
        allocation = state.allocation(arrival).items()
        move = status(arrival.pair), arrival.host, *allocation
        if (layout := frozenset(Counter([*taken, move]).items())) in seen:
            continue
        seen.add(layout)
        taken.append(move)
        state.take(arrival)
        count(arrival, 1)
        if not waiting and end_state.holds():
            return OrderResult(state.sequence)
        path.append(options())
    return OrderResult(impossible=not path)


def _kinds(pairs: Sequence[Pair]) -> dict[Pair, int]:
    """Give one number to servers that are interchangeable in an order."""
    numbers: dict[object, int] = {}
    kinds = {}
    for pair in pairs:
        own = pair.server.demand if pair.server else None
        facts = pair.ways, pair.zone, pair.serving, pair.wanted_up, pair.down
        stops = pair.interrupted, pair.deletes_first, pair.migration
        signature = (
            pair.member.group,
            repr((pair.old, own)),
            pair.built_from,
            facts,
            stops,
        )
        kinds[pair] = numbers.setdefault(signature, len(numbers))
    return kinds
