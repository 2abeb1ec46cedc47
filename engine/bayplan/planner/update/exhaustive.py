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
from bayplan.planner.update.aim import Seating
from bayplan.planner.update.ending import Ending
from bayplan.planner.update.pair import Pair
from bayplan.planner.update.stage import Stage, Turn

# How often to ask where a server could go, beyond once for each.
_WORK = 20_000


class Verdict(NamedTuple):
    turns: list[Turn] | None = None
    impossible: bool = False


def search(
    ending: Ending, stage: Stage, problem: Problem, budget: Budget
) -> Verdict:
    fleet, seating = ending.now.cloud.fleet, Seating(problem)
    pairs = [pair for name in ending.order for pair in ending.arrivals[name]]
    waiting, work = set(pairs), _WORK + len(pairs)

    kinds = _kinds(pairs)

    def standing(pair: Pair) -> tuple[int, bool]:
        return kinds[pair], pair in stage.cleared[pair.member.group]

    def options() -> Iterator[Turn]:
        nonlocal work
        tried = set()
        for pair in pairs:
            if pair not in waiting or standing(pair) in tried:
                continue
            tried.add(standing(pair))
            if not stage.may_begin(pair):
                continue
            budget.check()
            work -= 1
            if not stage.must_clear(pair):
                group = ending.number[pair.member.group]
                able = stage.hosts_for(pair) & seating.hosts_for(group)
                for host in np.flatnonzero(able).tolist():
                    yield Turn(pair, fleet.hosts[host].name)
            if stage.may_clear(pair):
                yield Turn(pair, None)

    def count(turn: Turn, sign: int) -> None:
        if turn.host is not None:
            group = ending.number[turn.pair.member.group]
            seating.put(group, fleet.position[turn.host], sign)
            (waiting.remove if sign > 0 else waiting.add)(turn.pair)

    seen: set[frozenset[object]] = set()
    taken: list[object] = []
    path = [options()]
    while path and work > 0:
        if (turn := next(path[-1], None)) is None:
            path.pop()
            if stage.turns:
                count(stage.turns[-1], -1)
                stage.undo()
                taken.pop()
            continue
        work -= 1 + len(stage.turns) // 20
        move = standing(turn.pair), turn.host
        if (state := frozenset(Counter([*taken, move]).items())) in seen:
            continue
        seen.add(state)
        taken.append(move)
        stage.take(turn)
        count(turn, 1)
        if not waiting and seating.holds():
            return Verdict(stage.turns)
        path.append(options())
    return Verdict(impossible=not path)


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
