"""The last tier: every state that single moves can reach, if there are few.

CP-SAT proves that no better layout exists. This proves that one which does
exist cannot be reached, as when two servers would have to change places.
"""

from collections import deque
from collections.abc import Sequence

from bayplan.planner.budget import Budget
from bayplan.planner.repair.board import Board, Hop
from bayplan.planner.repair.ground import NOWHERE
from bayplan.planner.repair.reach import Choices
from bayplan.planner.repair.task import Task

_MOST_TRIES = 20_000


def best(task: Task, choices: Choices, budget: Budget) -> Board | None:
    """Return the best plan of all, or None if there are too many to see."""
    board, tries = Board(task), 0
    if any(tie.cohort for key in choices for tie in board.book.of(key)):
        return None
    queue: deque[Sequence[Hop]] = deque([()])
    seen: set[frozenset[tuple[str, int]]] = {frozenset()}
    least, path = board.score(), queue[0]
    while queue:
        budget.check()
        board.replay(hops := queue.popleft())
        if board.score() < least and not board.worsened():
            least, path = board.score(), hops
        for key, hosts in choices.items():
            if key in board.moved and task.ground.home(key) == NOWHERE:
                continue
            if (tries := tries + len(hosts)) > _MOST_TRIES:
                return None
            for host in hosts:
                if host != board.where(key) and board.admits(key, host):
                    board.move(key, host)
                    if (state := frozenset(board.moved.items())) not in seen:
                        seen.add(state)
                        queue.append(tuple(board.hops))
                    board.undo(len(hops))
    return board.replay(path)
