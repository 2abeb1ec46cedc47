"""Keeps new servers off some hosts, if it is free.

Those are the hosts that have just failed a build, and then those that a
campaign has yet to empty.
"""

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
    used, brief, failing = _used(plan), budget.part(_SECONDS), cloud.failing
    # If some are needed, those that failed longest ago are given a chance.
    while used.intersection(failing) and brief.left > 0:
        avoid = options.avoid.union(failing)
        other = search(brief, dataclasses.replace(options, avoid=avoid))
        if other.fits and _no_worse(other, plan):
            plan = other
            break
        failing = failing[: len(failing) // 2]
    used = _used(plan)
    if used.isdisjoint(cloud.unfinished) or brief.left <= 0:
        return plan
    avoid = options.avoid.union(set(cloud.failing) - used)
    other = search(
        brief,
        dataclasses.replace(
            options, avoid=avoid, last_choice=cloud.unfinished
        ),
    )
    same = other.fits and _work(cloud, other) == _work(cloud, plan)
    return other if same and _no_worse(other, plan) else plan


def _used(plan: Plan) -> set[str]:
    steps = (step for step in plan.steps if step.action in _BUILDS)
    return {step.takes.host for step in steps if step.takes}


def _work(cloud: Cloud, plan: Plan) -> Counter[object]:
    """Return all that a plan does, apart from which new hosts it takes."""
    found: Counter[object] = Counter()
    for step in plan.steps:
        server = cloud.servers.get(step.key or "")
        moves = bool(server and step.takes and step.host != server.host)
        if step.action is not Action.WAIT:
            found[step.action, step.server, moves] += 1
    return found


def _no_worse(one: Plan, other: Plan) -> bool:
    def costs(plan: Plan) -> Counter[object]:
        found: Counter[object] = Counter(
            step.action for step in plan.steps if step.action in _DISRUPTIVE
        )
        found.update({each.rule: each.servers for each in plan.shortfalls})
        return found

    return costs(one) <= costs(other)
