"""What every aim shares: the moves so far, and which of them to keep."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from bayplan.model.resources import MEMORY_MB, PCPU, VCPU
from bayplan.planner.budget import Budget
from bayplan.planner.fit.columns import Floats, Mask
from bayplan.planner.moves import spreading
from bayplan.planner.moves.greedy import Greedy
from bayplan.planner.moves.search_state import SearchState, TrialMove

_LOADS = (VCPU, PCPU, MEMORY_MB)
# With so many hosts, a placement takes twice as long as with a few.
_SMALL = 4000
# The most work that goes into looking for needless moves in one plan.
_PRUNING = 5000


class Balancer:
    def __init__(self, state: SearchState, moves: int, budget: Budget) -> None:
        self.state, self.inputs, self.task = state, state.inputs, state.task
        self.max_moves, self.budget = moves, budget
        self.freed: list[int] = []
        # How many of the state's moves are known to be worth making.
        self.kept = 0
        # About how many placements have been tried, in a small cloud's time.
        self.work = 0.0
        self._placement = 1 + len(self.task.in_service) / _SMALL
        self._best: list[TrialMove] = []
        self._may_move: dict[str, bool] = {}

    def may_move(self, key: str) -> bool:
        if key not in self._may_move:
            self._may_move[key] = self.task.immovable(key) is None
        return self._may_move[key]

    def uncrowded(self, key: str, within: Mask) -> Mask:
        """No move is needed, so none may gather a stack's servers."""
        state, cloud = self.state, self.task.cloud
        if spreading.applies(cloud, server := cloud.servers[key]):
            crowding = state.stacks.crowding(server, home := state.where(key))
            within = within & (crowding <= crowding[home])
        return within

    def admits(self, key: str, host: int) -> bool:
        apart = self.uncrowded(key, self.inputs.everywhere)[host]
        return bool(apart) and self.state.admits(key, host)

    def relocate(self, greedy: Greedy, key: str, within: Mask) -> bool:
        self.work += self._placement
        return greedy.relocate(key, self.uncrowded(key, within))

    @contextlib.contextmanager
    def afresh(self, keeping: bool = False) -> Iterator[None]:
        """Try other moves, and go back unless they are adopted.

        They start from none, or with `keeping` from those that are kept.
        """
        self._best = self.state.moves[: self.kept]
        self.state.undo(self.kept * keeping)
        try:
            yield
        finally:
            self.work += (len(self._best) + len(self.state.moves)) / 8
            self.state.replay(self._best)

    def adopt(self) -> None:
        self._best, self.kept = self.state.moves[:], len(self.state.moves)

    def prune(
        self,
        as_good: Callable[[], bool],
        needed: Callable[[TrialMove], bool],
        since: int = 0,
    ) -> None:
        """Drop each move without which the rest are safe and `as_good`."""
        state, limit = self.state, self.work + _PRUNING
        for move in state.moves[since:][::-1]:
            if self.work > limit:
                return
            if move.key not in state.moved or needed(move):
                continue
            if not state.usage.fits_on(move.frees, move.source):
                continue
            bound = (each.sides for each in state.affinities(move.key))
            if not self.drops({move.key}, as_good):
                keys = {move.key}.union(*bound)
                together = [m for m in state.moves[since:] if m.key in keys]
                if together[1:] and not any(map(needed, together)):
                    self.drops({m.key for m in together}, as_good)

    def drops(self, keys: set[str], as_good: Callable[[], bool]) -> bool:
        """Drop some servers' moves, if the rest are safe and `as_good`."""
        self.budget.check()
        state = self.state
        at = next(n for n, move in enumerate(state.moves) if move.key in keys)
        later = state.moves[at:]
        self.work += len(later) / 4
        state.undo(at)
        rest = [move for move in later if move.key not in keys]
        if self._makes(rest) and not state.worsened() and as_good():
            return True
        state.undo(at)
        for move in later:
            state.move(move.key, move.host)
        return False

    def _makes(self, moves: Sequence[TrialMove]) -> bool:
        for key, _, host, *_ in moves:
            if not self.admits(key, host):
                return False
            self.state.move(key, host)
        return True

    def keep(self, good: bool) -> bool:
        good = good and len(self.state.moves) <= self.max_moves
        if good:
            self.kept = len(self.state.moves)
        self.state.undo(self.kept)
        return good

    def load(self, more: Sequence[str] = (), sign: int = 1) -> Floats:
        """Return the share that each host uses of its fullest class."""
        load = np.zeros(len(self.task.in_service))
        for name in _LOADS:
            usable = self.inputs.usable(name)
            used = usable - self.state.usage.free(name)
            used += sign * sum(self.task.demand(k).get(name, 0) for k in more)
            load = np.maximum(load, used / np.maximum(usable, 1))
        return load
