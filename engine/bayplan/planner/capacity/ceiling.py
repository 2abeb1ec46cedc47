"""Upper bounds on how many copies of a deployment fit."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from bayplan.model.deployment import Deployment
from bayplan.model.fleet import HOST
from bayplan.model.rule import RuleType
from bayplan.planner.budget import Budget
from bayplan.planner.placement import bounds
from bayplan.planner.placement.problem import Problem
from bayplan.planner.rules.constraints import (
    Band,
    Constraint,
    Separate,
    Together,
)


def by_totals(problem: Problem) -> tuple[int, str]:
    """Bound the copies by total free room, and name the scarcest class."""
    most = problem.free.sum(axis=1) // problem.demand_of(problem.wanting)
    return int(most.min()), problem.classes[int(most.argmin())]


def rules_out(
    deployment: Deployment, problem: Problem, copies: int, budget: Budget
) -> bool:
    """Say whether `copies` of a one-copy `problem` provably cannot fit."""
    types = {rule.name: rule.type for rule in deployment.rules}
    # The rest are Nova's server groups, which all the copies join.
    own = [c for c in problem.hard if c.cause in types]
    shared = [c for c in problem.hard if c.cause not in types]
    pooled = dataclasses.replace(
        problem,
        needs=tuple(
            dataclasses.replace(need, count=need.count * copies)
            for need in problem.needs
        ),
        constraints=(*shared, *_scaled(own, copies)),
    )
    if bounds.shortage(pooled, budget):
        return True
    for constraint in own:
        budget.check()
        if isinstance(constraint, Together):
            most = _affinity_bound(problem, pooled, constraint)
        elif types[constraint.cause] is RuleType.EXCLUSIVE:
            assert isinstance(constraint, Separate)
            most = min(_exclusive_bounds(problem, constraint), default=copies)
        else:
            continue
        if most < copies:
            return True
    return False


def _scaled(constraints: list[Constraint], copies: int) -> Iterator[Band]:
    """Scale each per-domain limit so that it covers all the copies."""
    for band in constraints:
        if isinstance(band, Band):
            yield dataclasses.replace(
                band,
                width=band.width * copies,
                floors=range(
                    band.floors[0] * copies, band.floors[-1] * copies + 1
                ),
            )


def _affinity_bound(one: Problem, pooled: Problem, together: Together) -> int:
    """Bound the copies by an affinity rule: each must fit in one domain."""
    level, groups = together.level, together.groups
    fits = [level.total(pooled.seats(g)) // one.needs[g].count for g in groups]
    fits += (
        level.total(free) // needed
        for free, needed in zip(one.free, one.demand_of(groups), strict=True)
        if needed
    )
    return int(np.min(fits, axis=0).sum())


def _exclusive_bounds(one: Problem, exclusive: Separate) -> Iterator[int]:
    """Bound the copies by an exclusive rule: no two may share a domain."""
    level = exclusive.level
    for group in (g for g, side in exclusive.side.items() if not side):
        seats = level.total(one.seats(group))
        caps = [
            band.ceiling
            for band in one.bands_of[group]
            if level.name in (HOST, band.level.name)
        ]
        most_in_one = max(1, min([int(seats.max()), *caps]))
        each = math.ceil(one.needs[group].count / most_in_one)
        yield int(np.count_nonzero(seats)) // each
