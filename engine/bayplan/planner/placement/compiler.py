"""From a request to a problem."""

from collections.abc import Sequence

import numpy as np

from bayplan.model.cloud import Cloud
from bayplan.model.policy import Fill
from bayplan.model.resources import DISK_GB, MEMORY_MB, VCPU
from bayplan.planner.budget import Budget
from bayplan.planner.placement import host_filters
from bayplan.planner.placement.columns import Columns
from bayplan.planner.placement.problem import Ints, Need, Problem
from bayplan.planner.placement.rules import RuleCompiler
from bayplan.planner.request import Request

# The order in which a refusal blames resource classes.
_FIRST = {VCPU: 0, MEMORY_MB: 1, DISK_GB: 2}


def compile_request(request: Request, budget: Budget) -> Problem:
    """Groups keep the request's order, and hosts the fleet's."""
    cloud, columns = request.cloud, Columns(request.cloud.fleet)
    classes = sorted(
        {
            name
            for wanted in request.groups.values()
            if wanted.missing
            for name in wanted.demand.resources
        },
        key=lambda name: (_FIRST.get(name, len(_FIRST)), name),
    )
    usable = np.zeros((len(classes), len(cloud.fleet)), np.int64)
    for row, name in enumerate(classes):
        usable[row] = columns.usable(name, cloud.policy)

    rules = RuleCompiler(request, columns)
    rules.compile(budget)
    common = [
        s for s in host_filters.for_all(request, columns) if not s.passes.all()
    ]
    needs = []
    for number, (name, wanted) in enumerate(request.groups.items()):
        budget.check()
        own = host_filters.for_group(request, columns, wanted)
        resources = wanted.demand.resources
        needs.append(
            Need(
                name,
                wanted.flavor.name,
                len(wanted.missing),
                np.array([resources.get(c, 0) for c in classes], np.int64),
                (
                    *common,
                    *(
                        host_filter
                        for host_filter in own
                        if not host_filter.passes.all()
                    ),
                    *rules.host_filters.get(number, ()),
                ),
            )
        )
    return Problem(
        tuple(classes),
        # Usage can exceed capacity, which harms no server that asks for none.
        np.maximum(unused(cloud, classes, usable), 0),
        usable,
        tuple(needs),
        tuple(rules.constraints),
        pack=cloud.policy.fill is Fill.PACK,
    )


def unused(cloud: Cloud, classes: Sequence[str], usable: Ints) -> Ints:
    """Take what is used and held from each host's room. It may go below 0."""
    position = cloud.fleet.position
    free = usable.copy()
    for row, name in zip(free, classes, strict=True):
        row -= cloud.used.get(name, 0)
        held = cloud.ledger.held.get(name, {})
        known = [host for host in held if host in position]
        if known:
            row[[position[h] for h in known]] -= [held[h] for h in known]
    return free
