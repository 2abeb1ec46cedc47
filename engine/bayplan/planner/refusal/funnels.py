"""Counts the hosts that each filter and resource class rejects."""

from collections.abc import Sequence

import numpy as np

from bayplan.model.plan import Funnel
from bayplan.planner.fit import misfit
from bayplan.planner.formatting import amount_of
from bayplan.planner.placement.problem import Problem

_MAX_COUNTED = 100
_MAX_SHOWN = 5


def tightest(problem: Problem, groups: Sequence[int]) -> tuple[Funnel, ...]:
    found = [of_group(problem, group) for group in groups[:_MAX_COUNTED]]
    found.sort(key=lambda funnel: funnel.left)
    return tuple(found[:_MAX_SHOWN])


def of_group(problem: Problem, group: int) -> Funnel:
    need = problem.needs[group]
    conditions = [(each.label, each.passes) for each in need.host_filters]
    conditions += (
        (
            f"with less than {amount_of(n, name)} free",
            problem.usage.fits({name: n}),
        )
        for name, n in problem.amounts[group].items()
    )
    left, removed = np.ones(problem.hosts, np.bool_), []
    for label, passes in conditions:
        if count := int(np.count_nonzero(left & ~passes)):
            removed.append((label, count))
        left &= passes
    if guest := problem.guests.get(group):
        filters = misfit.filters(problem.usage.hardware, left, guest)
        removed += ((f.label, int((~f.passes).sum())) for f in filters)
    return Funnel(need.name, problem.hosts, tuple(removed))
