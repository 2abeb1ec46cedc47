"""Every order and every host, for when the usual order gets stuck.

An update gets stuck only where little room is free, so there are few hosts to
try at each turn. Running out of them proves that there is no order.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bayplan.planner.budget import Budget
from bayplan.planner.placement.problem import Problem
from bayplan.planner.update.diff.pair import Pair
from bayplan.planner.update.order.search_state import Arrival, SearchState
from bayplan.planner.update.order.target_hosts import Seating
from bayplan.planner.update.order.target_state import TargetState

# How often to ask where a server could go, beyond once for each.
_WORK = 20_000


class OrderResult(NamedTuple):
    turns: list[Arrival] | None = None
    impossible: bool = False


def search(
    target: TargetState, state: SearchState, problem: Problem, budget: Budget
) -> OrderResult:
    fleet, seating = target.now.cloud.fleet, Seating(problem)
    pairs = [pair for name in target.order for pair in target.arrivals[name]]
    waiting, work = set(pairs), _WORK + len(pairs)

    kinds = _kinds(pairs)

    def standing(pair: Pair) -> tuple[int, bool]:
        return kinds[pair], pair in state.cleared[pair.member.group]

    def options() -> Iterator[Arrival]:
        nonlocal work
        tried = set()
        for pair in pairs:
            if pair not in waiting or standing(pair) in tried:
                continue
            tried.add(standing(pair))
            if not state.may_begin(pair):
                continue
            budget.check()
            work -= 1
            if not state.must_clear(pair):
                group = target.number[pair.member.group]
                able = state.hosts_for(pair) & seating.hosts_for(group)
                for host in np.flatnonzero(able).tolist():
                    yield Arrival(pair, fleet.hosts[host].name)
            if state.may_clear(pair):
                yield Arrival(pair, None)

    def count(turn: Arrival, sign: int) -> None:
        if turn.host is not None:
            group = target.number[turn.pair.member.group]
            seating.put(group, fleet.position[turn.host], sign)
            (waiting.remove if sign > 0 else waiting.add)(turn.pair)

    seen: set[frozenset[object]] = set()
    taken: list[object] = []
    path = [options()]
    while path and work > 0:
        if (turn := next(path[-1], None)) is None:
            path.pop()
            if state.turns:
                count(state.turns[-1], -1)
                state.undo()
                taken.pop()
            continue
        work -= 1 + len(state.turns) // 20
        move = standing(turn.pair), turn.host
        if (layout := frozenset(Counter([*taken, move]).items())) in seen:
            continue
        seen.add(layout)
        taken.append(move)
        state.take(turn)
        count(turn, 1)
        if not waiting and seating.holds():
            return OrderResult(state.turns)
        path.append(options())
    return OrderResult(impossible=not path)


def _kinds(pairs: Sequence[Pair]) -> dict[Pair, int]:
    """Give one number to servers that could take each other's turns."""
    numbers: dict[object, int] = {}
    kinds = {}
    for pair in pairs:
        own = pair.server.demand if pair.server else None
        facts = pair.ways, pair.zone, pair.serving, pair.wanted_up, pair.down
        stops = pair.interrupted, pair.deletes_first
        likeness = pair.member.group, repr((pair.old, own)), facts, stops
        kinds[pair] = numbers.setdefault(likeness, len(numbers))
    return kinds
