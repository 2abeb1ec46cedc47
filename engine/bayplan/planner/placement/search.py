"""The tiers of the search, cheapest first."""

from dataclasses import dataclass

from bayplan.planner.budget import Budget
from bayplan.planner.placement import bounds, greedy
from bayplan.planner.placement.problem import Layout, Problem


@dataclass(frozen=True)
class Verdict:
    """A layout, a proof that there is none, or neither."""

    layout: Layout | None = None
    impossible: bool = False


def solve(problem: Problem, budget: Budget, brief: bool = False) -> Verdict:
    layout = greedy.place(problem, budget)
    if not problem.unplaced(layout):
        return Verdict(layout)
    return Verdict(impossible=bool(bounds.shortage(problem, budget)))
