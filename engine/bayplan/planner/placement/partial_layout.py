"""A problem's free capacity and rule counts, as servers are added to it."""

import numpy as np

from bayplan.planner.fit.columns import Ints, Mask
from bayplan.planner.placement.problem import Problem
from bayplan.planner.rules.constraint_costs import Tally, tally_for
from bayplan.planner.rules.constraints import HARD, Band


class PartialLayout:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self.usage = problem.usage.fork()
        self.tallies = [tally_for(each) for each in problem.constraints]
        self.tallies_of: list[list[Tally]] = [[] for _ in problem.needs]
        for tally in self.tallies:
            for group in tally.constraint.groups:
                self.tallies_of[group].append(tally)

    def put(self, group: int, host: int, count: int = 1) -> None:
        """Add servers to a host or, with a negative count, remove them."""
        self.usage.claim(self._problem.amounts[group], host, count)
        for tally in self.tallies_of[group]:
            tally.put(group, int(tally.level.codes[host]), count)

    def hosts_for(self, group: int) -> Mask:
        """Return the hosts with room where no hard limit is exceeded."""
        passes = self.usage.fits(self._problem.amounts[group])
        for tally in self.tallies_of[group]:
            constraint = tally.constraint
            if constraint.weight != HARD:
                continue
            if isinstance(constraint, Band):
                able = tally.counts < constraint.ceiling
            else:
                able = tally.joining(group) <= 0
            passes &= able[tally.level.codes]
        return passes

    def prices(self, group: int) -> Ints:
        """Rank the hosts for one more server: hard floors, then soft rules."""
        prices = np.zeros(self._problem.hosts, np.int64)
        for tally in self.tallies_of[group]:
            weight = tally.constraint.weight or 10**9
            prices += tally.joining(group)[tally.level.codes] * weight
        return prices

    def holds(self, group: int | None = None) -> bool:
        """Say whether the hard rules hold: all of them, or one group's."""
        tallies = self.tallies if group is None else self.tallies_of[group]
        return not any(t.cost() for t in tallies if not t.constraint.weight)
