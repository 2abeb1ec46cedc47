"""Keeps new servers off hosts that have just failed a build, if it is free."""

import dataclasses
from collections import Counter
from collections.abc import Callable

from bayplan.model.cloud import Cloud
from bayplan.model.plan import Plan
from bayplan.model.plan_options import PlanOptions
from bayplan.model.step import Action
from bayplan.planner.budget import Budget

# The time limit of all the further searches together.
_SECONDS = 2.0
_BUILDS = Action.CREATE, Action.RESIZE
_DISRUPTIVE = Action.MIGRATE, Action.DELETE, Action.STOP


def avoided(
    cloud: Cloud,
    plan: Plan,
    budget: Budget,
    options: PlanOptions,
    search: Callable[[Budget, PlanOptions], Plan],
) -> Plan:
    """Return a plan that is no worse, and builds on fewer such hosts."""
    used = {s.host for s in plan.steps if s.action in _BUILDS and s.takes}
    brief, failing = budget.part(_SECONDS), cloud.failing
    # If some are needed, those that failed longest ago are given a chance.
    while used.intersection(failing) and brief.left > 0:
        avoid = options.avoid.union(failing)
        other = search(brief, dataclasses.replace(options, avoid=avoid))
        if other.fits and _no_worse(other, plan):
            return other
        failing = failing[: len(failing) // 2]
    return plan


def _no_worse(one: Plan, other: Plan) -> bool:
    def costs(plan: Plan) -> Counter[object]:
        found: Counter[object] = Counter(
            step.action for step in plan.steps if step.action in _DISRUPTIVE
        )
        found.update({each.rule: each.servers for each in plan.shortfalls})
        return found

    return costs(one) <= costs(other)
