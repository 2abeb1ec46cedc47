"""What each host has free, and which host each fill policy prefers."""

import numpy as np

from bayplan.planner.placement.problem import Floats, Problem

# How much a host's fullness counts when packing, beside what it would strand.
_FULLNESS = 0.02


class FreeCapacity:
    """Ranks run from 0, the best, to 1."""

    def __init__(self, problem: Problem) -> None:
        self._needs = problem.needs
        self.free = problem.free.copy()
        self._usable = problem.usable
        self._unused = (self.free == self._usable).all(axis=0)
        # Each class weighs alike over the fleet, and the largest host is 1.
        worth = 1 / np.maximum(self._usable.sum(axis=1), 1)
        worth /= (worth * self._usable.max(axis=1, initial=0)).sum() or 1
        self._left: Floats = (self.free * worth[:, None]).sum(axis=0)
        self.sizes = [float((n.demand * worth).sum()) for n in self._needs]

    def take(self, group: int, host: int, count: int) -> None:
        self.free[:, host] -= self._needs[group].demand * count
        self._left[host] -= self.sizes[group] * count
        self._unused[host] = (
            count < 0 and (self.free[:, host] == self._usable[:, host]).all()
        )

    def spreading(self) -> Floats:
        return 1 - self._left

    def packing(self, group: int) -> Floats:
        """Prefer hosts in use, and of those the ones shaped like the server.

        Plain best fit gives a host's last cores to a server that leaves its
        memory unusable. This asks what would be stranded if servers of this
        shape filled the host.
        """
        demand = self._needs[group].demand.tolist()
        fits = [row / n for row, n in zip(self.free, demand, strict=True) if n]
        stranded = self._left * (1 + _FULLNESS)
        if fits:
            stranded -= np.minimum.reduce(fits) * self.sizes[group]
        rank: Floats = (stranded / (1 + _FULLNESS) + self._unused) / 2
        return rank
