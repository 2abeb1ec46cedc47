"""Which hosts could take a server of a group, rules and room aside."""

from collections.abc import Collection, Iterator

import numpy as np

from bayplan.model import extra_specs
from bayplan.model.fleet import ZONE, HostState
from bayplan.planner.placement.columns import Columns
from bayplan.planner.placement.problem import HostFilter, Mask
from bayplan.planner.request import Request, Wanted


def for_all(request: Request, columns: Columns) -> Iterator[HostFilter]:
    for state in (HostState.DOWN, HostState.DISABLED):
        yield HostFilter(str(state), ~columns.in_state(state))
    if request.cloud.policy.tenant_isolation:
        project = request.deployment.project
        yield HostFilter("kept for other projects", columns.open_to(project))


def for_group(
    request: Request, columns: Columns, wanted: Wanted
) -> Iterator[HostFilter]:
    group, demand, policy = wanted.group, wanted.demand, request.cloud.policy
    if group.zones:
        inside = in_zones(columns, group.zones)
        yield HostFilter("outside its zones", inside, f"{group.name}.zones")

    cause = f"{group.name}.flavor"
    for trait in sorted(demand.required_traits):
        having = columns.with_trait(trait, nested=True)
        yield HostFilter(f"without {trait}", having, cause)
    for trait in sorted(demand.forbidden_traits):
        having = columns.with_trait(trait, nested=False)
        yield HostFilter(f"with {trait}", ~having, cause)
    if policy.aggregate_extra_specs:
        for key, requirement in extra_specs.for_aggregates(
            wanted.flavor.extra_specs, columns.fleet.aggregate_keys
        ):
            offering = columns.offering(key, requirement)
            label = f"in no aggregate with {key}={requirement}"
            yield HostFilter(label, offering, cause)
    if policy.isolated_aggregates:
        isolated = columns.isolated_from(demand.admitting_traits)
        yield HostFilter("in an isolated aggregate", ~isolated, cause)

    for name, amount in demand.resources.items():
        if (able := columns.allocating(name, amount)) is not None:
            label = f"unable to give one server {amount} {name}"
            yield HostFilter(label, able, name)


def in_zones(columns: Columns, zones: Collection[str]) -> Mask:
    level, numbers = columns.level(ZONE), columns.domain_numbers(ZONE)
    chosen = np.zeros(level.size, np.bool_)
    chosen[[numbers[zone] for zone in zones if zone in numbers]] = True
    return chosen[level.codes]
