"""Tight packings of large servers, by linear programming over patterns.

Where a host takes three or four servers and next to nothing may be wasted,
single moves and swaps lead nowhere. The programme chooses among whole ways
to fill a host. Fixing the most used a few at a time, and solving again,
places all or nearly all. It knows nothing of rules, which are left to the
local search. Like `exact`, this imports OR-Tools.
"""

from collections import Counter

import numpy as np
from ortools.linear_solver import pywraplp

from bayplan.planner.budget import Budget
from bayplan.planner.fit.columns import Floats, Ints
from bayplan.planner.placement import patterns
from bayplan.planner.placement.problem import Layout, Problem

# The programme has a row for each group, and then one for each kind of host.
# A column is a kind's row followed by a pattern's groups.
_Column = tuple[int, ...]
_Pool = list[tuple[int, Ints]]

_MOST_PATTERNS = 400_000
_TOLERANCE = 1e-5
# What share of the hosts to fill on a guess, and how often to retry.
_GUESSED_SHARE = 0.08
_MOST_RETRIES = 24
# Beside 1 for each host that is used.
_COST_OF_EXTRA_HOST = 1.0
_COST_OF_LEFT_OUT = 10.0


def pack(problem: Problem, kinds: Ints, budget: Budget) -> Layout:
    """Place as much as can be. `kinds` numbers the interchangeable hosts."""
    groups = len(problem.needs)
    hosts = {
        groups + kind: np.flatnonzero(kinds == kind).tolist()
        for kind in range(kinds.max() + 1)
    }
    slack = problem.free.sum(axis=1) - problem.demand_of(problem.wanting)
    pool: _Pool = [
        (row, found.astype(np.int64))
        for row, alike in hosts.items()
        for found in patterns.fillings(
            problem, alike[0], slack, _MOST_PATTERNS // len(hosts), budget
        )
    ]
    counts = [need.count for need in problem.needs]
    left = np.array(counts + [len(alike) for alike in hosts.values()])
    programme = _Programme(groups, len(left), budget)

    layout: Layout = [[] for _ in counts]
    shares = programme.solve(left, pool)
    retries = careful = 0
    while shares and left[:groups].any() and retries < _MOST_RETRIES:
        unused = left[groups:].sum()
        guesses = 1 if careful else int(unused * _GUESSED_SHARE) + 1
        chosen, rest = _most_used(shares, left, guesses)
        smaller = [(r, p[:, (rest[p] > 0).all(axis=0)]) for r, p in pool]
        tried = programme.solve(rest, smaller)
        if tried is None:
            if guesses == 1:
                del shares[chosen[-1]]
            retries, careful = retries + 1, 3
            continue
        left, pool, shares, careful = rest, smaller, tried, max(0, careful - 1)
        for row, *members in chosen:
            host = hosts[row].pop()
            for group in members:
                if len(layout[group]) < counts[group]:
                    layout[group].append(host)
    return layout


def _most_used(
    shares: dict[_Column, float], left: Ints, guesses: int
) -> tuple[list[_Column], Ints]:
    """Take the columns that are used whole, and the likeliest few others."""
    chosen: list[_Column] = []
    left = left.copy()
    for column in sorted(shares, key=shares.__getitem__, reverse=True):
        whole = int(shares[column] + _TOLERANCE)
        if not whole and guesses and left[list(column)].all():
            whole, guesses = 1, guesses - 1
        chosen += [column] * whole
        np.subtract.at(left, list(column), whole)
        np.maximum(left, 0, out=left)
    return chosen, left


class _Programme:
    """Covers each group with the fewest hosts, adding columns as needed."""

    def __init__(self, groups: int, rows: int, budget: Budget) -> None:
        self._groups, self._budget = groups, budget
        self._lp = pywraplp.Solver.CreateSolver("GLOP")
        self._lp.Objective().SetMinimization()
        self._rows = [self._lp.Constraint() for _ in range(rows)]
        self._faults = [
            self._variable(_COST_OF_LEFT_OUT, {row: 1})
            if row < groups
            else self._variable(_COST_OF_EXTRA_HOST, {row: -1})
            for row in range(rows)
        ]
        self._columns: dict[_Column, pywraplp.Variable] = {}
        self._open: dict[_Column, pywraplp.Variable] = {}

    def solve(self, left: Ints, pool: _Pool) -> dict[_Column, float] | None:
        """Return how much of each column to use, or None if they run short."""
        self._restrict(left.tolist())
        # New bounds keep the basis dual feasible; new columns, primal.
        dual = "true"
        while True:
            self._budget.check()
            self._lp.SetSolverSpecificParametersAsString(
                f"use_preprocessing:false use_dual_simplex:{dual}"
            )
            self._lp.SetTimeLimit(int(self._budget.left * 1000) + 1)
            if self._lp.Solve() != pywraplp.Solver.OPTIMAL:
                self._budget.check()
                return None
            prices = np.array([row.dual_value() for row in self._rows])
            new = self._improving_columns(prices, pool)
            if not new:
                break
            for column in new:
                variable = self._variable(1, Counter(column))
                self._columns[column] = self._open[column] = variable
            dual = "false"
        if any(fault.solution_value() > _TOLERANCE for fault in self._faults):
            return None
        return {
            column: share
            for column, variable in self._open.items()
            if (share := variable.solution_value()) > _TOLERANCE
        }

    def _restrict(self, left: list[int]) -> None:
        endless = self._lp.infinity()
        for at, (row, count) in enumerate(zip(self._rows, left, strict=True)):
            if at < self._groups:
                row.SetBounds(count, endless)
            else:
                row.SetBounds(-endless, count)
        for column, variable in self._columns.items():
            if not all(left[group] for group in column[1:]):
                if self._open.pop(column, None) is not None:
                    variable.SetUb(0)
            elif column not in self._open:
                self._open[column] = variable
                variable.SetUb(endless)

    def _improving_columns(self, prices: Floats, pool: _Pool) -> list[_Column]:
        """Find each group's best patterns that are worth more than a host."""
        columns: list[_Column] = []
        for row, found in pool:
            gain = prices[found].sum(axis=0) + (prices[row] - 1)
            good = np.flatnonzero(gain > 10 * _TOLERANCE)
            gain, found = gain[good], found[:, good]
            best = np.zeros(self._groups)
            for place in found:
                np.maximum.at(best, place, gain)
            chosen = np.full(self._groups, -1)
            for place in found:
                hits = np.flatnonzero(best[place] == gain)
                chosen[place[hits]] = hits
            distinct = found[:, np.unique(chosen[chosen >= 0])]
            columns += ((row, *members) for members in distinct.T.tolist())
        return [column for column in columns if column not in self._columns]

    def _variable(
        self, cost: float, entries: dict[int, int]
    ) -> pywraplp.Variable:
        variable = self._lp.NumVar(0, self._lp.infinity(), "")
        self._lp.Objective().SetCoefficient(variable, cost)
        for row, amount in entries.items():
            self._rows[row].SetCoefficient(variable, amount)
        return variable
