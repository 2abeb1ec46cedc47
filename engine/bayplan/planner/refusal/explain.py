"""A proved failure, as a refusal."""

import contextlib

from bayplan.model.plan import Refusal
from bayplan.planner.budget import Budget, OutOfTime
from bayplan.planner.placement import bounds
from bayplan.planner.placement.problem import Problem
from bayplan.planner.quota import Overrun
from bayplan.planner.refusal import conflict, wording
from bayplan.planner.request import Request, misspellings


def over_quota(
    request: Request, overruns: list[Overrun], budget: Budget
) -> Refusal:
    message = " ".join(
        f"The request needs {o.needed} {o.name}, and the project's quota of "
        f"{o.limit} has {o.left} left"
        + (f" ({o.held} is held for its other requests)." if o.held else ".")
        for o in overruns
    )
    return Refusal("quota", message, message, ("quota",))


def no_layout(request: Request, problem: Problem, budget: Budget) -> Refusal:
    """The proof is in hand, so running out of time only makes this vaguer."""
    causes, _ = conflict.minimal(problem, budget)
    core, shortage = problem.caused_by(causes), None
    with contextlib.suppress(OutOfTime):
        shortage = bounds.shortage(core, budget)
    groups = shortage.groups if shortage else problem.wanting
    message = " ".join(
        [wording.sentence(core, causes, shortage), *misspellings(request)]
    )
    funnels = wording.funnels(problem, groups)
    if any(constraint.cause in causes for constraint in problem.hard):
        code = "rule"
    else:
        code = "capacity" if set(causes) & set(problem.classes) else "no-host"
    return Refusal(code, message, message, tuple(causes), funnels=funnels)
