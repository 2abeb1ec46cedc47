"""Which hosts the fill policies, pack and spread, prefer."""

import numpy as np

from bayplan.model.hardware.state import HardwareState
from bayplan.planner.fit import measures
from bayplan.planner.fit.columns import Floats, Ints
from bayplan.planner.fit.host_usage import HostUsage
from bayplan.planner.placement.problem import Problem
from bayplan.planner.placement.stranding import Stranding

# How much a host's fullness counts when packing, beside what it would strand.
_FULLNESS = 0.02
# What outweighs the fill policy, whose ranks are from 0 to 1.
_BESIDE_FREE_DEVICES, _STRANDING, _UNKNOWN_HARDWARE = 1.5, 3, 9
_WORST = 18
# Ranks are kept for so many demands.
_MOST_KEPT = 64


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
        # A claim on a sharing provider changes other hosts' ranks too.
        self._most_kept = 0 if usage.shared else _MOST_KEPT
        self._changed: list[int] = []
        # By demand: its ranks, and how many of those changes they reflect.
        self._packing: dict[bytes, tuple[Floats, int]] = {}

    def update(self, group: int, host: int, count: int) -> None:
        """Note servers that have been claimed on a host, or released."""
        self._changed.append(host)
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
        shape filled the host. The result holds until the next call.
        """
        key = self._needs[group].demand.tobytes()
        if key in self._packing:
            rank, seen = self._packing[key]
            stale = np.array(self._changed[seen:], np.int64)
            rank[stale] = self._packed(group, stale)
        else:
            rank = self._packed(group, slice(None))
        if key in self._packing or len(self._packing) < self._most_kept:
            self._packing[key] = rank, len(self._changed)
        return rank

    def _packed(self, group: int, at: Ints | slice) -> Floats:
        asked = zip(
            self._free, self._needs[group].demand.tolist(), strict=True
        )
        fits = [row[at] / n for row, n in asked if n]
        stranded = self._left[at] * (1 + _FULLNESS)
        if fits:
            stranded -= np.minimum.reduce(fits) * self.sizes[group]
        rank: Floats = (stranded / (1 + _FULLNESS) + self._unused[at]) / 2
        return rank


class HardwarePenalties:
    """Adds to a rank what cells and devices say against each host."""

    def __init__(self, problem: Problem, usage: HostUsage) -> None:
        self._problem, self._stranding = problem, None
        self._devices = problem.devices if problem.pack else None
        if self._devices:
            self._stranding = Stranding(self._devices, problem.classes, usage)
        # It keeps a rank with all its penalties from 0 to 1.
        self.scale = 1 / _WORST if self._devices or problem.guests else 1
        # Of the latest group to be ranked, on each host.
        self._lost: Ints = np.zeros(0, np.int64)
        self._places: list[int] = []

    def added(self, group: int, rank: Floats) -> Floats:
        problem = self._problem
        if not (self._devices or problem.guests):
            return rank
        if (guest := problem.guests.get(group)) and guest.needs_hardware:
            cells = problem.usage.table(measures.KNOWN)[0]
            rank = rank + (cells == measures.UNLIMITED) * _UNKNOWN_HARDWARE
        if self._devices and self._stranding:
            self._lost = self._stranding.estimate(
                group, problem.amounts[group]
            )
            rank = rank + _for_stranding(self._lost)
            if not self._devices.takes[group]:
                rank += self._devices.hosts * _BESIDE_FREE_DEVICES
        return rank * self.scale

    def correction(
        self, group: int, host: int, state: HardwareState | None
    ) -> float:
        """Return how much worse a host is than its rank, on a closer look."""
        if not self._stranding:
            return 0
        amounts, before = self._problem.amounts[group], int(self._lost[host])
        lost, self._places = self._stranding.on_host(
            group, amounts, host, state
        )
        if lost <= before:
            return 0
        self._lost[host] = lost
        return (
            float(_for_stranding(lost) - _for_stranding(before)) * self.scale
        )

    def take(self, host: int) -> None:
        """Note that a server is put on the host of the last `correction`."""
        if self._stranding:
            self._stranding.update(host, self._places)


def _for_stranding(lost: Ints | int) -> Floats:
    """From _STRANDING for one device, towards twice that for many."""
    return np.where(lost, _STRANDING * (2 - 1 / np.maximum(lost, 1)), 0.0)
