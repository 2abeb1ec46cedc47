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
    result = _search(target, state, problem, budget, steering=False)
    if result.impossible and target.has_other_orders:
        # An original that stays a little longer can change Nova's choice.
        return _search(target, state, problem, budget, steering=True)
    return result


def _search(
    target: TargetState,
    state: SearchState,
    problem: Problem,
    budget: Budget,
    steering: bool,
) -> OrderResult:
    fleet, end_state = target.now.cloud.fleet, PartialLayout(problem)
    pairs = [pair for name in target.order for pair in target.arrivals[name]]
    waiting, work = set(pairs), _WORK + len(pairs)

    kinds = _kinds(target, pairs)

    def status(pair: Pair) -> tuple[int, bool]:
        return kinds[pair], pair in state.deleted[pair.member.group]

    def onto(pair: Pair, host: int) -> Iterator[Arrival]:
        name = fleet.hosts[host].name
        if not steering:
            if state.fits(pair, host):
                yield Arrival(pair, name)
            return
        for kept in state.ways_to_fit(pair, host):
            budget.check()
            if kept is not None:
                yield Arrival(pair, name, kept)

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
                    yield from onto(pair, host)
            if state.may_delete_first(pair):
                yield Arrival(pair, None)

    def count(arrival: Arrival, sign: int) -> None:
        if arrival.host is not None:
            group = target.number[arrival.pair.member.group]
            end_state.put(group, fleet.position[arrival.host], sign)
            (waiting.remove if sign > 0 else waiting.add)(arrival.pair)

    seen: set[object] = set()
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
        layout = frozenset(Counter([*taken, move]).items())
        if layout in seen:
            continue
        state.take(arrival)
        # With cells and devices, the same steps in another order may differ.
        key = (layout, cells) if (cells := state.hardware()) else layout
        if key in seen:
            state.undo()
            continue
        seen.add(key)
        taken.append(move)
        count(arrival, 1)
        if not waiting and end_state.holds():
            return OrderResult(state.sequence)
        path.append(options())
    return OrderResult(impossible=not path and state.certain)


def _kinds(target: TargetState, pairs: Sequence[Pair]) -> dict[Pair, int]:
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
            target.guest(pair),
            facts,
            stops,
        )
        kinds[pair] = numbers.setdefault(signature, len(numbers))
    return kinds
