"""Finds a small set of constraints that together allow no layout."""

import contextlib
import dataclasses
from collections.abc import Collection, Sequence
from typing import NamedTuple

from bayplan.planner.budget import Budget, OutOfTime
from bayplan.planner.placement import bounds
from bayplan.planner.placement.problem import Problem
from bayplan.planner.refusal.trials import Trials
from bayplan.planner.rules.constraints import Band

# The conflict matters more than any one fix, so it gets a larger allowance.
_SHARES = 5


class Conflict(NamedTuple):
    causes: Sequence[str]
    # Whether removing any one of the causes was shown to allow a layout.
    minimal: bool


def find(problem: Problem, budget: Budget) -> Conflict:
    """Narrow down the causes of a problem that is known to have no layout."""
    if no_eligible_host(problem):
        return Conflict((), minimal=True)
    causes: Sequence[str] = problem.causes
    with contextlib.suppress(OutOfTime):
        # It is far cheaper to search only the groups that lack room.
        shortage = bounds.shortage(problem, budget)
        if shortage and len(shortage.groups) < len(problem.wanting):
            part = problem.only(shortage.groups)
            if bounds.shortage(part, budget):
                causes = part.causes
                if not budget.quick:
                    causes = _narrowed(part, causes, budget).causes
    if budget.quick:
        return Conflict(causes, minimal=False)
    return _narrowed(problem, causes, budget)


def no_eligible_host(problem: Problem) -> bool:
    """Say whether no host is eligible, whatever the manifest asks for."""
    return not problem.caused_by(()).allowed(problem.wanting[0]).any()


def core(problem: Problem, causes: Collection[str]) -> Problem:
    """Keep only these causes, and the filters that no manifest can lift."""
    kept = problem.caused_by(causes)
    if all(
        len(before.host_filters) == len(after.host_filters)
        for before, after in zip(problem.needs, kept.needs, strict=True)
    ):
        return kept
    # A spread's minimum per domain assumed the zone filters, so reset it.
    return dataclasses.replace(
        kept,
        constraints=tuple(
            dataclasses.replace(c, floors=range(c.floors.stop))
            if isinstance(c, Band)
            else c
            for c in kept.constraints
        ),
    )


def _narrowed(
    problem: Problem, causes: Sequence[str], budget: Budget
) -> Conflict:
    trials = Trials(problem, budget, _SHARES)

    def conflicting(rest: list[str]) -> bool | None:
        verdict = trials.solve(core(problem, rest))
        return False if verdict.layout else verdict.impossible or None

    return Conflict(*trials.fewest(causes, conflicting))
