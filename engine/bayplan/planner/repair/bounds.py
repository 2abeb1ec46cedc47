"""Counting arguments: a score that no plan gets under."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np

from bayplan.model.rule import RuleType
from bayplan.planner.budget import Budget
from bayplan.planner.repair.board import Board, Score
from bayplan.planner.repair.ground import NOWHERE
from bayplan.planner.repair.task import Task
from bayplan.planner.repair.ties import CAPS, Tie

# So many of these servers are sure to be stranded, or to move.
_Claim = tuple[int, Collection[str]]


def least(task: Task, found: Score, budget: Budget) -> Score:
    """Take no trouble over a part of the score that `found` has at 0."""
    board, stranded = Board(task), 0
    if found.stranded:
        able = []
        for key in task.leavers:
            budget.check()
            if not hopeless(board, key):
                able.append(key)
        stranded = len(task.leavers) - len(able)
        capped = _disjoint(_beyond_caps(board, able, budget))
        stranded += max(capped, _beyond_room(board, able))
    lasting = {
        tie: _lasting(task, tie, budget) if found.excess else 0
        for tie in task.mending
    }
    homed = sum(task.ground.home(key) != NOWHERE for key in task.leavers)
    moves = max(0, homed - stranded) + _disjoint(_mending(board, lasting))
    return Score(stranded, sum(lasting.values()), moves)


def with_evictions(task: Task, budget: Budget) -> int:
    """Count the leavers' moves, and those that the hardest needs for room."""
    board, ground, most = Board(task), task.ground, 0
    for key in task.leavers:
        budget.check()
        able, lacks = task.allowed(key), {}
        for name, amount in task.demand(key).items():
            lacks[name] = amount - board.free(name)
        if (able & np.all([lack <= 0 for lack in lacks.values()], 0)).any():
            continue
        counts = [
            (ground.freeable(name) < lack[:, None]).sum(axis=1)
            for name, lack in lacks.items()
        ]
        if able.any():
            most = max(most, int(np.max(counts, axis=0)[able].min()))
    return most + sum(ground.home(key) != NOWHERE for key in task.leavers)


def hopeless(board: Board, key: str) -> bool:
    """Say whether no host would take it, even if all others left."""
    task, unit = board.task, board.unit(key)[0]
    if len({board.ground.home(member) for member in unit}) > 1:
        unit = [key]
    able = np.logical_and.reduce([task.allowed(member) for member in unit])
    for name in task.demand(key):
        needed = sum(task.demand(member).get(name, 0) for member in unit)
        able &= task.ground.usable(name) >= needed
    return not able.any()


def _disjoint(claims: Iterable[_Claim]) -> int:
    total, counted = 0, set[str]()
    for count, keys in sorted(claims, key=lambda claim: -claim[0]):
        if count > 0 and counted.isdisjoint(keys):
            total += count
            counted.update(keys)
    return total


def _beyond_room(board: Board, keys: Collection[str]) -> int:
    """Count those that the whole cloud lacks room for, the largest first."""
    task, most = board.task, 0
    for name in {name for key in keys for name in task.demand(key)}:
        room = np.maximum(board.free(name), 0)[task.in_service].sum()
        sizes = sorted(task.demand(key).get(name, 0) for key in keys)
        most = max(most, int(np.count_nonzero(np.cumsum(sizes) > room)))
    return most


def _beyond_caps(
    board: Board, keys: Collection[str], budget: Budget
) -> Iterator[_Claim]:
    task = board.task
    going: dict[Tie, list[str]] = {}
    for key in keys:
        for tie in board.book.of(key):
            if tie.hard and tie.rule.type in CAPS:
                going.setdefault(tie, []).append(key)
    for tie, members in going.items():
        budget.check()
        census = board.census(tie)
        hosts = np.logical_or.reduce([task.allowed(k) for k in tie.sides])
        domains = census.level.total(hosts) > 0
        seats = np.maximum(tie.limit - census.as_array(), 0)[domains].sum()
        # Those that are in such a domain already have a seat there.
        homes = (board.domain(census.level, key) for key in members)
        outside = sum(home is None or not domains[home] for home in homes)
        yield outside - int(seats), members


def _lasting(task: Task, tie: Tie, budget: Budget) -> int:
    """Return an excess that a tie has wherever its members go."""
    if tie.rule.type is RuleType.SPREAD:
        return 0
    board = Board(task)
    census, crammed = board.census(tie), 0
    if tie.rule.type in CAPS:
        hosts = np.logical_or.reduce([task.allowed(k) for k in tie.sides])
        domains = census.level.total(hosts) + census.as_array() > 0
        crammed = census.total - tie.limit * int(domains[:-1].sum())
    for key in dict.fromkeys([*board.suspects(tie), *tie.sides]):
        budget.check()
        if task.allowed(key).any():
            board.lift(key)
    return max(crammed, census.excess())


def _mending(board: Board, lasting: dict[Tie, int]) -> Iterator[_Claim]:
    """Count the moves that mending needs, beside those of the leavers."""
    leavers = board.task.leavers
    for key in leavers if lasting else ():
        board.lift(key)
    for tie, left in lasting.items():
        excess = board.census(tie).excess()
        if tie.rule.type is RuleType.SPREAD:
            excess = board.ceiling(tie) - len(leavers.keys() & tie.sides)
        yield excess - left, {*tie.sides, *board.suspects(tie)}
