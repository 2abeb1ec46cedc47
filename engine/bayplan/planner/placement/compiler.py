"""Compiles a request into a placement problem."""

import graphlib

import numpy as np

from bayplan.model.policy import Fill
from bayplan.model.resources import DISK_GB, MEMORY_MB, VCPU
from bayplan.planner.budget import Budget
from bayplan.planner.fit.columns import Columns
from bayplan.planner.fit.host_filters import effective, for_group, for_project
from bayplan.planner.fit.host_usage import HostUsage
from bayplan.planner.placement.problem import Need, Problem
from bayplan.planner.placement.stranding import FreeDevices
from bayplan.planner.request import Request
from bayplan.planner.rules.constraint_compiler import RuleCompiler

# The order in which a refusal blames resource classes.
_FIRST = {VCPU: 0, MEMORY_MB: 1, DISK_GB: 2}


def compile_request(request: Request, budget: Budget) -> Problem:
    """Groups keep the request's order, and hosts the fleet's."""
    cloud, columns = request.cloud, Columns(request.cloud.fleet)
    demands = [w.demand for w in request.groups.values() if w.missing]
    asked = {name for demand in demands for name in demand.resources}
    classes = sorted(asked, key=lambda c: (_FIRST.get(c, len(_FIRST)), c))
    usable = np.zeros((len(classes), len(cloud.fleet)), np.int64)
    for row, name in enumerate(classes):
        usable[row] = columns.usable(name, cloud.policy)

    rules = RuleCompiler(request, columns)
    rules.compile(budget)
    policy, project = cloud.policy, request.deployment.project
    common = effective(for_project(columns, policy, project))
    needs, after = [], _awaited(request)
    for number, (name, wanted) in enumerate(request.groups.items()):
        budget.check()
        own = for_group(columns, cloud, wanted)
        resources = wanted.demand.resources
        demand = np.array([resources.get(c, 0) for c in classes], np.int64)
        shared = common
        if (special := policy.for_choice(wanted.group.hosts)) is not policy:
            shared = effective(for_project(columns, special, project))
        filters = *shared, *effective(own), *rules.host_filters.get(number, ())
        count, flavor = len(wanted.missing), wanted.flavor.name
        guest, earlier = wanted.demand.guest, after.get(name, frozenset())
        needs.append(
            Need(name, flavor, count, demand, filters, guest, earlier)
        )
    pack = cloud.policy.fill is Fill.PACK
    every = (wanted.demand for wanted in request.groups.values())
    usage = HostUsage.of(cloud).select(classes)
    return Problem(
        tuple(classes),
        usage.in_whole_servers([demand.resources for demand in demands]),
        usable,
        tuple(needs),
        tuple(rules.constraints),
        pack=pack,
        devices=FreeDevices.of(cloud, classes, every) if pack else None,
    )


def _awaited(request: Request) -> dict[str, frozenset[int]]:
    """Follow the groups' `needs`, which matter only to the order of guests."""
    groups, found = request.groups, dict[str, frozenset[int]]()
    if any(wanted.demand.guest for wanted in groups.values()):
        number = {name: at for at, name in enumerate(groups)}
        needs = {n: groups.keys() & w.group.needs for n, w in groups.items()}
        for name in graphlib.TopologicalSorter(needs).static_order():
            direct = frozenset(number[other] for other in needs[name])
            found[name] = direct.union(*(found[n] for n in needs[name]))
    return found
