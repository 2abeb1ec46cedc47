"""How many hosts each condition removes."""

from collections.abc import Sequence

import numpy as np

from bayplan.model.plan import Funnel
from bayplan.planner.placement.problem import Problem

_MOST_COUNTED = 100
_MOST_SHOWN = 5


def tightest(problem: Problem, groups: Sequence[int]) -> tuple[Funnel, ...]:
    found = [of_group(problem, group) for group in groups[:_MOST_COUNTED]]
    found.sort(key=lambda funnel: funnel.left)
    return tuple(found[:_MOST_SHOWN])


def of_group(problem: Problem, group: int) -> Funnel:
    need = problem.needs[group]
    conditions = [
        (host_filter.label, host_filter.passes)
        for host_filter in need.host_filters
    ]
    conditions += (
        (f"with less than {amount} {name} free", free >= amount)
        for name, free, amount in zip(
            problem.classes, problem.free, need.demand.tolist(), strict=True
        )
    )
    left, removed = np.ones(problem.hosts, np.bool_), []
    for label, passes in conditions:
        if count := int(np.count_nonzero(left & ~passes)):
            removed.append((label, count))
        left &= passes
    return Funnel(need.name, problem.hosts, tuple(removed))
