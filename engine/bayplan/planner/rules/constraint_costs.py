"""Running counts of how far a layout is from keeping each constraint."""

import abc
from collections import Counter
from collections.abc import Sequence

import numpy as np

from bayplan.planner.fit.columns import Ints
from bayplan.planner.rules.constraints import (
    Band,
    Constraint,
    Separate,
    Together,
)


class Tally(abc.ABC):
    def __init__(self, constraint: Constraint) -> None:
        self.constraint, self.level = constraint, constraint.level
        self.counts: Ints = np.zeros(self.level.size, np.int64)

    def put(self, group: int, domain: int, count: int = 1) -> None:
        """Add servers to a domain or, with a negative count, take them."""
        self.counts[domain] += count

    @abc.abstractmethod
    def cost(self) -> int:
        """Return 0 if the constraint holds, and more the worse it is."""

    @abc.abstractmethod
    def joining(self, group: int) -> Ints:
        """Return what one more server would add to the cost, by domain."""

    @abc.abstractmethod
    def leaving(self, group: int) -> Ints:
        """Return what one less would take off it, where there is one."""

    def joining_at(self, group: int, domain: int) -> int:
        return int(self.joining(group)[domain])

    def reprices_all(self, domain: int) -> bool:
        """Whether one more server here changes the cost of joining others."""
        return False


class BandTally(Tally):
    """Each server outside the band costs more than the last, for evenness."""

    def __init__(self, band: Band) -> None:
        super().__init__(band)
        self._band = band
        # Until all have arrived, aim for the most even spread.
        self._floor = band.floors[-1]
        for domain, count in band.present.items():
            self.counts[domain] = count

    def cost(self) -> int:
        floors = self._band.floors
        # The cost is convex in the floor, so walk downhill.
        best = self._cost_at(self._floor)
        for step in (-1, 1):
            while best and self._floor + step in floors:
                if (cost := self._cost_at(self._floor + step)) >= best:
                    break
                best, self._floor = cost, self._floor + step
        return best

    def joining(self, group: int) -> Ints:
        return self._marginal(self.counts + 1)

    def leaving(self, group: int) -> Ints:
        return self._marginal(self.counts)

    def joining_at(self, group: int, domain: int) -> int:
        count, floored = int(self.counts[domain]), self._band.floored
        if count < self._floor and floored is not None and floored[domain]:
            return count - self._floor
        return max(0, count + 1 - self._floor - self._band.width)

    def _marginal(self, nth: Ints) -> Ints:
        cost = np.maximum(nth - (self._floor + self._band.width), 0)
        if self._floor:
            cost -= np.maximum(self._floor + 1 - nth, 0) * self._band.floored
        return cost

    def _cost_at(self, floor: int) -> int:
        outside = np.maximum(self.counts - (floor + self._band.width), 0)
        if floor:
            outside += np.maximum(floor - self.counts, 0) * self._band.floored
        return int(outside @ (outside + 1)) // 2


class TogetherTally(Tally):
    """Counts the members outside the labelled domain that has most."""

    def __init__(self, together: Together) -> None:
        super().__init__(together)
        for domain, count in together.present.items():
            self.counts[domain] = count
        self._labelled = self.counts[:-1]

    def cost(self) -> int:
        return int(self.counts.sum()) - self._most

    def joining(self, group: int) -> Ints:
        cost = np.ones(self.level.size, np.int64)
        cost[:-1] = self._labelled < self._most
        return cost

    def joining_at(self, group: int, domain: int) -> int:
        return not self._leads(domain)

    def reprices_all(self, domain: int) -> bool:
        return self._leads(domain) and self._tied

    def leaving(self, group: int) -> Ints:
        return self.joining(group) | self._tied

    @property
    def _most(self) -> int:
        return int(self._labelled.max(initial=0))

    @property
    def _tied(self) -> bool:
        return bool(np.count_nonzero(self._labelled == self._most) > 1)

    def _leads(self, domain: int) -> bool:
        labelled = domain < len(self._labelled)
        return labelled and bool(self.counts[domain] == self._most)


class SeparateTally(Tally):
    """Counts, in each domain, the members not of its largest side."""

    def __init__(self, separate: Separate) -> None:
        super().__init__(separate)
        self._side = separate.side
        self._inside: dict[int, Counter[int]] = {}
        for (domain, side), count in separate.present.items():
            self._inside.setdefault(domain, Counter())[side] = count

    def put(self, group: int, domain: int, count: int = 1) -> None:
        # Hosts without the label are no domain: any others may share them.
        if domain != self.level.unlabelled:
            sides = self._inside.setdefault(domain, Counter())
            sides[self._side[group]] += count
            if not sides.total():
                del self._inside[domain]

    def cost(self) -> int:
        return sum(s.total() - max(s.values()) for s in self._inside.values())

    def joining(self, group: int) -> Ints:
        cost = np.zeros(self.level.size, np.int64)
        for domain in self._inside:
            cost[domain] = self.joining_at(group, domain)
        return cost

    def joining_at(self, group: int, domain: int) -> int:
        sides = self._inside.get(domain)
        return bool(sides and sides[self._side[group]] < max(sides.values()))

    def leaving(self, group: int) -> Ints:
        gain, own = np.zeros(self.level.size, np.int64), self._side[group]
        for domain, sides in self._inside.items():
            gain[domain] = any(
                count >= sides[own] > 0
                for side, count in sides.items()
                if side != own
            )
        return gain


class AvoidTally(Tally):
    def cost(self) -> int:
        return int(self.counts[1])

    def joining(self, group: int) -> Ints:
        return np.array([0, 1], np.int64)

    leaving = joining


def tally_for(
    constraint: Constraint, layout: Sequence[list[int]] = ()
) -> Tally:
    """Count a constraint's existing members, and those of a layout."""
    tally: Tally
    match constraint:
        case Band():
            tally = BandTally(constraint)
        case Together():
            tally = TogetherTally(constraint)
        case Separate():
            tally = SeparateTally(constraint)
        case _:
            tally = AvoidTally(constraint)
    if layout:
        for group in constraint.groups:
            for domain in constraint.level.codes[layout[group]].tolist():
                tally.put(group, domain)
    return tally
