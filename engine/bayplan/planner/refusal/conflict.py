"""The few limits that together leave no layout."""

from bayplan.planner.budget import Budget, OutOfTime
from bayplan.planner.placement import search
from bayplan.planner.placement.problem import Problem


def minimal(problem: Problem, budget: Budget) -> tuple[list[str], bool]:
    """Return causes that are proved to conflict, and whether all are needed.

    Causes are dropped in runs that halve, so a few among thousands are found
    in a few dozen searches. A cause stays unless the rest are proved to
    conflict without it, so the answer is true whenever the search stops.
    """
    causes, certain = list(problem.causes), True
    run = len(causes)
    try:
        while run:
            certain, at = True, 0
            while at < len(causes):
                rest = causes[:at] + causes[at + run :]
                verdict = search.solve(problem.caused_by(rest), budget)
                if verdict.impossible:
                    causes = rest
                else:
                    certain &= verdict.layout is not None
                    at += run
            run = min(run // 2, (len(causes) + 1) // 2)
    except OutOfTime:
        certain = False
    return causes, certain
