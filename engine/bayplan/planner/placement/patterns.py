"""Ways to fill one host, for hosts that take only a few servers each."""

from collections.abc import Iterator

import numpy as np
import numpy.typing as npt

from bayplan.planner.budget import Budget
from bayplan.planner.fit.columns import Ints
from bayplan.planner.placement.problem import Problem

# By place in the pattern, then pattern: a group.
Patterns = npt.NDArray[np.int16]

_LONGEST = 8


def fillings(
    problem: Problem, host: int, slack: Ints, most: int, budget: Budget
) -> Iterator[Patterns]:
    """Yield the patterns of one server, then of two, and so on.

    A pattern that leaves more unused than the fleet's whole `slack` is in no
    layout. Of the others, the `most` tightest of each length are kept.
    """
    free = problem.free[:, host]
    scale = 1 / np.maximum(slack + free / problem.hosts, 1)
    groups = [g for g in problem.wanting if problem.places(g)[host]]
    # Largest first, so that most patterns are full before the long tail.
    groups.sort(key=lambda group: -problem.needs[group].demand @ scale)
    dtype = np.min_scalar_type(-int(free.max(initial=0)) - 1)
    if not groups:
        return
    demands = np.array([problem.needs[g].demand for g in groups], dtype)
    least_after = np.minimum.accumulate(demands[::-1])[::-1]
    waste_limit = np.clip(slack, -1, free).astype(dtype)[:, None]

    # Patterns that may grow, in the order of their last group.
    members = np.zeros((0, 1), np.int16)
    room = free.astype(dtype)[:, None]
    ends = np.ones(len(groups), np.int64)
    for length in range(1, _LONGEST + 1):
        tight, growing = _Tightest(most, scale), _Sample(most * 3)
        for at, group in enumerate(groups):
            budget.check()
            demand, end = demands[at, :, None], ends[at]
            fits = (room[:, :end] >= demand).all(axis=0)
            if (count := problem.needs[group].count) < length:
                fits &= members[-count, :end] != group
            chosen = np.flatnonzero(fits)
            left = room.take(chosen, axis=1) - demand
            for heap, keep in (
                (tight, (left <= waste_limit).all(axis=0)),
                (growing, (left >= least_after[at, :, None]).all(axis=0)),
            ):
                kept = np.flatnonzero(keep)[:: heap.stride]
                longer = np.full((length, len(kept)), group, np.int16)
                longer[:-1] = members.take(chosen[kept], axis=1)
                heap.add(longer, left.take(kept, axis=1))
        yield tight.gathered()[0]
        members, room = growing.gathered()
        if not members.size:
            return
        sizes = np.bincount(members[-1], minlength=len(problem.needs))
        ends = np.cumsum(sizes[groups])


class _Sample:
    """Patterns and the room that they leave, thinned evenly to fit."""

    def __init__(self, most: int) -> None:
        self.stride = 1
        self._most, self._count = most, 0
        self._members: list[Patterns] = []
        self._rooms: list[Ints] = []

    def add(self, members: Patterns, room: Ints) -> None:
        self._members.append(members)
        self._rooms.append(room)
        self._count += members.shape[1]
        while self._count > self._most:
            members, room = self.gathered()
            kept = self._half(room)
            self._members, self._rooms = [members[:, kept]], [room[:, kept]]
            self._count = len(kept)

    def gathered(self) -> tuple[Patterns, Ints]:
        return np.hstack(self._members), np.hstack(self._rooms)

    def _half(self, room: Ints) -> Ints:
        self.stride *= 2
        return np.arange(0, room.shape[1], 2)


class _Tightest(_Sample):
    def __init__(self, most: int, scale: npt.NDArray[np.float64]) -> None:
        super().__init__(most)
        self._scale = scale[:, None]

    def _half(self, room: Ints) -> Ints:
        waste = (room * self._scale).sum(axis=0)
        half = len(waste) // 2
        # Not argpartition, whose order varies with the processor.
        tighter = np.flatnonzero(waste <= np.partition(waste, half)[half])
        return tighter[: half * 3 // 2]
