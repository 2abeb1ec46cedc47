"""Those that need a host as a placement problem, with nobody else moving.

Where they only just fit, the placement search packs far better than CP-SAT
over moves. It is told of caps and affinities, and its answer is only a lead.
"""

from collections.abc import Hashable

import numpy as np

from bayplan.model.rule import RuleType
from bayplan.planner.budget import Budget
from bayplan.planner.placement import search
from bayplan.planner.placement.problem import (
    Band,
    Constraint,
    Need,
    Problem,
    Screen,
    Together,
)
from bayplan.planner.repair import bounds
from bayplan.planner.repair.board import Board
from bayplan.planner.repair.task import Task
from bayplan.planner.repair.ties import CAPS, Tie


def hosts_for(task: Task, budget: Budget) -> dict[str, int]:
    """Return a host for each leaver that is not hopeless, or for none."""
    board = Board(task)
    alike: dict[Hashable, list[str]] = {}
    for key in task.leavers:
        budget.check()
        if not bounds.hopeless(board, key):
            sides = tuple((t, t.sides[key]) for t in board.book.of(key))
            demand = frozenset(task.demand(key).items())
            kind = demand, sides, task.allowed(key).tobytes()
            alike.setdefault(kind, []).append(key)
            board.lift(key)
    groups = list(alike.values())
    layout = search.solve(_problem(board, groups), budget, brief=True).layout
    return {
        key: host
        for keys, hosts in zip(groups, layout or (), strict=False)
        for key, host in zip(keys, hosts, strict=True)
    }


def _problem(board: Board, groups: list[list[str]]) -> Problem:
    task = board.task
    classes = sorted(
        {name for keys in groups for name in task.demand(keys[0])}
    )
    needs, joining = [], dict[Tie, list[int]]()
    for number, (key, *others) in enumerate(groups):
        demand = [task.demand(key).get(name, 0) for name in classes]
        screens = Screen("", task.allowed(key)), *board.gates(key)
        needs.append(Need(key, "", 1 + len(others), np.array(demand), screens))
        for tie in board.book.of(key):
            joining.setdefault(tie, []).append(number)
    shape = len(classes), len(task.in_service)
    return Problem(
        tuple(classes),
        np.array([board.free(n).clip(0) for n in classes]).reshape(shape),
        np.array([board.ground.usable(n) for n in classes]).reshape(shape),
        tuple(needs),
        tuple(
            _constraint(board, tie, tuple(numbers))
            for tie, numbers in joining.items()
            if tie.hard and tie.rule.type in (*CAPS, RuleType.AFFINITY)
        ),
    )


def _constraint(board: Board, tie: Tie, groups: tuple[int, ...]) -> Constraint:
    census, cause = board.census(tie), str(tie.key)
    level, present = census.level, dict(census.counts)
    if census.type is RuleType.AFFINITY:
        return Together(
            cause=cause, level=level, groups=groups, present=present
        )
    return Band(
        cause=cause,
        level=level,
        groups=groups,
        width=tie.limit,
        present={domain: min(n, tie.limit) for domain, n in present.items()},
    )
