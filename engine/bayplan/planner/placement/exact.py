"""The third tier: CP-SAT, which can prove that no layout exists.

Importing OR-Tools takes half a second and a hundred megabytes, so this
module is imported only when a search gets this far.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
from ortools.sat.python import cp_model

from bayplan.planner.budget import Budget
from bayplan.planner.fit.cp_sat import add_capacity, add_cells, add_pools
from bayplan.planner.fit.measures import Measure
from bayplan.planner.placement.guests.order_cuts import OrderCuts
from bayplan.planner.placement.problem import Layout, Problem, Verdict
from bayplan.planner.rules.constraints import (
    HARD,
    Band,
    Constraint,
    Separate,
    Together,
)

_Sum = cp_model.LinearExpr.sum
_Count = cp_model.LinearExpr | int
# The least effort that a run counts for, if its layout has no order.
_LEAST_EFFORT = 0.001


def new_solver(effort: float, budget: Budget) -> cp_model.CpSolver:
    """Effort is CP-SAT's deterministic time.

    With one worker, that makes the result the same on every machine.
    """
    budget.check()
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    solver.parameters.catch_sigint_signal = False
    solver.parameters.max_deterministic_time = effort
    solver.parameters.max_time_in_seconds = max(budget.left, 1e-3)
    return solver


class Model:
    """One variable for each group and host: how many servers go there."""

    def __init__(
        self, problem: Problem, budget: Budget, complete: bool = True
    ) -> None:
        self._problem, self._budget = problem, budget
        self._model = cp_model.CpModel()
        self._on: list[dict[int, cp_model.IntVar]] = [
            {} for _ in problem.needs
        ]
        self._costs: list[_Count] = []
        self._places = {g: problem.places(g) for g in problem.guests}
        self._cuts = OrderCuts(problem, self._model, self._on)
        # Whether it has no layout left to try, though that may be no proof.
        self.exhausted = False
        for group in problem.wanting:
            budget.check()
            places = problem.places(group)
            self._on[group] = {
                host: self._model.new_int_var(0, int(places[host]), "")
                for host in np.flatnonzero(places).tolist()
            }
            count = problem.needs[group].count
            least = count if complete else 0
            placed = self._placed(group)
            self._model.add_linear_constraint(placed, least, count)
        self._add_capacity(problem.spare if complete else {})
        for constraint in problem.constraints:
            budget.check()
            self._add(constraint)

    def solve(self, effort: float) -> Verdict:
        solver, impossible = self._run(effort)
        if solver is None:
            return Verdict(impossible=impossible)
        return Verdict(self._layout(solver))

    def packs(self, effort: float) -> bool:
        """Say whether a layout is found, given a free choice of cells."""
        status = new_solver(effort, self._budget).solve(self._model)
        return status in (cp_model.OPTIMAL, cp_model.FEASIBLE)

    @property
    def proved(self) -> bool:
        """Whether every layout that works is still a solution."""
        return self._cuts.proved

    def minimize_soft_cost(self, start: Layout, least: int) -> None:
        cost = _Sum(self._costs)
        self._model.add(cost >= least)
        self._model.minimize(cost)
        for on, hosts in zip(self._on, start, strict=True):
            counts = np.bincount(hosts, minlength=self._problem.hosts)
            for host, variable in on.items():
                self._model.add_hint(variable, int(counts[host]))

    def _run(self, effort: float) -> tuple[cp_model.CpSolver | None, bool]:
        """Return a solver that has a solution, and whether none can exist."""
        while effort > 0:
            solver = new_solver(effort, self._budget)
            status = solver.solve(self._model)
            if status not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
                if status == cp_model.UNKNOWN:
                    self._budget.check()
                self.exhausted = status == cp_model.INFEASIBLE
                break
            if not self._problem.guests or not self._cuts.forbid(
                self._layout(solver), self._budget
            ):
                return solver, False
            effort -= max(solver.deterministic_time, _LEAST_EFFORT)
        return None, self.exhausted and self.proved

    def _layout(self, solver: cp_model.CpSolver) -> Layout:
        return [
            [host for host, n in on.items() for _ in range(solver.value(n))]
            for on in self._on
        ]

    def _placed(self, group: int) -> cp_model.LinearExpr:
        return _Sum(list(self._on[group].values()))

    def _add_capacity(self, spare: Mapping[Measure, int]) -> None:
        problem = self._problem
        for host in range(problem.hosts):
            self._budget.check()
            groups = [g for g in problem.wanting if host in self._on[g]]
            # One group alone is held by its variable's bound.
            if len(groups) > 1:
                demands = [problem.amounts[group] for group in groups]
                counts = [self._on[group][host] for group in groups]
                add_capacity(self._model, problem.usage, host, demands, counts)
            if guests := [
                (guest, self._on[g][host], int(self._places[g][host]))
                for g, guest in problem.guests.items()
                if host in self._on[g]
            ]:
                state = problem.usage.hardware(host)
                add_cells(self._model, state, guests, spare)
        for name, room in problem.usage.shared.items():
            loads = (
                (host, problem.amounts[group][name] * count)
                for group, on in enumerate(self._on)
                for host, count in on.items()
            )
            add_pools(self._model, room, loads)

    def _add(self, constraint: Constraint) -> None:
        match constraint:
            case Band():
                breaches = self._band(constraint)
            case Together():
                breaches = self._together(constraint)
            case Separate():
                breaches = self._separate(constraint)
            case _:
                inside = self._inside(constraint, constraint.groups)
                breaches = inside.get(1, [])
        self._costs += (constraint.weight * breach for breach in breaches)

    def _band(self, band: Band) -> Sequence[_Count]:
        counts = self._counts(band)
        floor = self._model.new_int_var(band.floors[0], band.floors[-1], "")
        most = self._problem.count_of(band.groups)
        breaches: list[_Count] = []
        for domain, count in counts.items():
            reach = most + band.present.get(domain, 0) - band.width
            breaches += self._excess(band, count - floor - band.width, reach)
        if band.floored is not None and band.floors[-1]:
            for domain in np.flatnonzero(band.floored).tolist():
                lack = floor - counts.get(domain, 0)
                breaches += self._excess(band, lack, band.floors[-1])
        return breaches

    def _excess(self, band: Band, amount: _Count, reach: int) -> list[_Count]:
        """Forbid a positive amount, or charge 1 + 2 + ... for it."""
        if band.weight == HARD:
            self._model.add(amount <= 0)
            return []
        cost = self._model.new_int_var(0, max(0, reach) ** 2, "")
        n = 1
        while n <= reach:
            self._model.add(cost >= n * amount - n * (n - 1) // 2)
            # Exact for small amounts, and within a fraction for large ones.
            n += 1 + n // 16
        self._budget.check()
        return [cost]

    def _together(self, together: Together) -> Sequence[_Count]:
        present = together.present
        counts = self._counts(together)
        total = self._problem.count_of(together.groups) + sum(present.values())
        unlabelled = counts.pop(together.level.unlabelled, 0)
        breaches = self._all_but_one(together, counts.values(), total)
        return [unlabelled, *breaches]

    def _separate(self, separate: Separate) -> Sequence[_Count]:
        sides: dict[int, list[int]] = {}
        for group, side in separate.side.items():
            sides.setdefault(side, []).append(group)
        by_domain: dict[int, dict[int, _Count]] = {}
        for (domain, side), count in separate.present.items():
            by_domain.setdefault(domain, {})[side] = count
        for side, groups in sides.items():
            for domain, new in self._inside(separate, groups).items():
                there = by_domain.setdefault(domain, {})
                there[side] = there.get(side, 0) + _Sum(new)
        by_domain.pop(separate.level.unlabelled, None)
        total = self._problem.count_of(separate.groups)
        total += sum(separate.present.values())
        return [
            breach
            for there in by_domain.values()
            for breach in self._all_but_one(separate, there.values(), total)
        ]

    def _all_but_one(
        self, constraint: Constraint, counts: Collection[_Count], most: int
    ) -> list[_Count]:
        """Let one count be positive; forbid the others, or charge for them."""
        if len(counts) < 2:
            return []
        self._budget.check()
        chosen = [self._model.new_bool_var("") for _ in counts]
        self._model.add_exactly_one(chosen)
        breaches: list[_Count] = []
        for count, choice in zip(counts, chosen, strict=True):
            if constraint.weight == HARD:
                self._model.add(count <= most * choice)
            else:
                breach = self._model.new_int_var(0, most, "")
                self._model.add(count <= most * choice + breach)
                breaches.append(breach)
        return breaches

    def _counts(self, constraint: Band | Together) -> dict[int, _Count]:
        counts: dict[int, _Count] = dict(constraint.present)
        for domain, new in self._inside(constraint, constraint.groups).items():
            counts[domain] = counts.get(domain, 0) + _Sum(new)
        return counts

    def _inside(
        self, constraint: Constraint, groups: Iterable[int]
    ) -> dict[int, list[_Count]]:
        codes = constraint.level.codes.tolist()
        inside: dict[int, list[_Count]] = {}
        for group in groups:
            for host, variable in self._on[group].items():
                inside.setdefault(codes[host], []).append(variable)
        return inside
