"""Which hosts the fill policies, pack and spread, prefer."""

import numpy as np

from bayplan.planner.fit.columns import Floats
from bayplan.planner.fit.host_usage import HostUsage
from bayplan.planner.placement.problem import Problem

# How much a host's fullness counts when packing, beside what it would strand.
_FULLNESS = 0.02


class HostRanking:
    """Ranks run from 0, the best, to 1."""

    def __init__(self, problem: Problem, usage: HostUsage) -> None:
        self._needs, self._usable = problem.needs, problem.usable
        # These rows change as capacity is claimed from `usage`.
        self._free = [usage.free(name) for name in problem.classes]
        self._unused = (problem.free == self._usable).all(axis=0)
        # Each class weighs alike over the fleet, and the largest host is 1.
        worth = 1 / np.maximum(self._usable.sum(axis=1), 1)
        worth /= (worth * self._usable.max(axis=1, initial=0)).sum() or 1
        self._left: Floats = (problem.free * worth[:, None]).sum(axis=0)
        self.sizes = [float((n.demand * worth).sum()) for n in self._needs]

    def update(self, group: int, host: int, count: int) -> None:
        """Note servers that have been claimed on a host, or released."""
        self._left[host] -= self.sizes[group] * count
        self._unused[host] = count < 0 and np.array_equal(
            [row[host] for row in self._free], self._usable[:, host]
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
        fits = [
            row / n for row, n in zip(self._free, demand, strict=True) if n
        ]
        stranded = self._left * (1 + _FULLNESS)
        if fits:
            stranded -= np.minimum.reduce(fits) * self.sizes[group]
        rank: Floats = (stranded / (1 + _FULLNESS) + self._unused) / 2
        return rank
