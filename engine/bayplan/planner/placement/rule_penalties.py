"""What the hard constraints add to the price of a move, in local search."""

import numpy as np
import numpy.typing as npt

from bayplan.planner.budget import Budget
from bayplan.planner.fit.columns import Ints, Level
from bayplan.planner.placement.problem import Problem
from bayplan.planner.rules.constraint_costs import tally_for
from bayplan.planner.rules.constraints import Constraint, Separate

_Costs = npt.NDArray[np.float32]


class _Side:
    """Groups that one constraint treats alike, and its prices for them."""

    def __init__(
        self, groups: list[int], level: Level, group_of: Ints
    ) -> None:
        self.groups = groups
        self.rows = np.array(groups)[:, None]
        # Servers are numbered group by group.
        bounds = np.searchsorted(group_of, self.rows + np.array([0, 1]))
        self.servers = np.concatenate([np.arange(*span) for span in bounds])
        self.joining: _Costs = np.zeros(level.size, np.float32)
        self.leaving: _Costs = np.zeros(level.size, np.float32)


class WeightedRule:
    def __init__(self, constraint: Constraint, group_of: Ints) -> None:
        self.tally, self.level = tally_for(constraint), constraint.level
        self.weight = 1
        sides: dict[int, list[int]] = {}
        side_of = constraint.side if isinstance(constraint, Separate) else {}
        for group in constraint.groups:
            sides.setdefault(side_of.get(group, 0), []).append(group)
        self.sides = [_Side(g, self.level, group_of) for g in sides.values()]


class RulePenalties:
    """Weighted prices of joining and leaving each domain, for each group.

    They are summed over the rules of a level, so that one lookup prices a
    swap with any server. Call `refresh` between a change and a read.
    """

    def __init__(self, problem: Problem, group_of: Ints) -> None:
        self.broken: dict[WeightedRule, None] = {}
        self._group_of, self._hosts = group_of, problem.hosts
        rows = len(problem.needs) + 1
        self._prices = {
            level: np.zeros((2, rows, level.size), np.float32)
            for level in dict.fromkeys(c.level for c in problem.hard)
        }
        self._rules_of: list[list[tuple[WeightedRule, _Side]]] = [
            [] for _ in range(rows)
        ]
        self._changed = {WeightedRule(c, group_of): None for c in problem.hard}
        for rule in self._changed:
            for side in rule.sides:
                for group in side.groups:
                    self._rules_of[group].append((rule, side))

    def put(self, group: int, host: int, count: int) -> None:
        for rule, _ in self._rules_of[group]:
            rule.tally.put(group, int(rule.level.codes[host]), count)
            self._changed[rule] = None

    def raise_weight(self, rule: WeightedRule) -> None:
        rule.weight += 1
        self._changed[rule] = None

    def refresh(self, budget: Budget) -> None:
        for rule in self._changed:
            if rule.tally.cost():
                self.broken[rule] = None
            else:
                self.broken.pop(rule, None)
            joining, leaving = self._prices[rule.level]
            for side in rule.sides:
                budget.check()
                for total, share, cost in (
                    (joining, side.joining, rule.tally.joining),
                    (leaving, side.leaving, rule.tally.leaving),
                ):
                    change = cost(side.groups[0]) * rule.weight - share
                    changed = np.flatnonzero(change)
                    total[side.rows, changed] += change[changed]
                    share += change
        self._changed.clear()

    def entry(self, group: int) -> _Costs:
        """Price each host for a server that has none yet."""
        price = np.zeros(self._hosts, np.float32)
        for level, (joining, _) in self._prices.items():
            price += joining[group][level.codes]
        return price

    def violators(self, rule: WeightedRule, host_of: Ints) -> Ints:
        """Return the servers whose leaving would help, or else all."""
        everyone = np.concatenate([side.servers for side in rule.sides])
        codes = rule.level.codes
        gains = np.concatenate(
            [s.leaving[codes[host_of[s.servers]]] for s in rule.sides]
        )
        return everyone[gains > 0] if (gains > 0).any() else everyone

    def add_changes(
        self, change: _Costs, host: int, servers: Ints, host_of: Ints
    ) -> None:
        """Add the price of swapping each of a host's servers with any."""
        groups = self._group_of[servers]
        for level, (joining, leaving) in self._prices.items():
            here, there = level.codes[host], level.codes[host_of]
            price = joining[groups][:, there] - leaving[groups, here][:, None]
            price += joining[:, here][self._group_of]
            price -= leaving[self._group_of, there]
            for row, group in zip(price, groups.tolist(), strict=True):
                # A rule does not notice two of one side changing places.
                for rule, side in self._rules_of[group]:
                    if rule.level is level:
                        net = side.joining - side.leaving
                        same = side.servers
                        row[same] -= net[there[same]] + net[here]
            price[:, there == here] = 0
            change += price
