"""Says which hosts to add, so that a wanted number of copies would fit."""

import dataclasses

from bayplan.model.deployment import MAX_SERVERS
from bayplan.model.errors import InvalidInput
from bayplan.model.plan import Capacity
from bayplan.planner import quota
from bayplan.planner.budget import Budget, OutOfTime
from bayplan.planner.placement.compiler import compile_request
from bayplan.planner.refusal.fixes import more_hosts, new_hosts
from bayplan.planner.request import Request

# Each copy has groups of its own, and each group slows the search.
_MAX_GROUPS = 1_000


def check(want: int, servers: int, groups: int) -> None:
    """Raise InvalidInput unless so many copies make one request."""
    most = min(
        MAX_SERVERS // servers, _MAX_GROUPS // groups if groups else want
    )
    if not 1 <= want <= most:
        raise InvalidInput(
            f"want: must be from 1 to {max(1, most):,} here, since all are "
            f"planned together: up to {MAX_SERVERS:,} servers in "
            f"{_MAX_GROUPS:,} groups"
        )


def advised(
    found: Capacity,
    want: int,
    one: Request,
    together: Request,
    budget: Budget,
) -> Capacity:
    """Add the advice. `together` is the request for all that is wanted."""
    fix, allowed = None, quota.copies(one)
    if want <= found.at_least:
        verdict = f"No more hosts are needed for {want}."
    elif allowed is not None and allowed < want:
        verdict = (
            f"No hosts would make {want} fit: the quota allows {allowed}."
        )
    else:
        try:
            problem = compile_request(together, budget)
            hosts = more_hosts.fewest(together, problem, budget)
        except OutOfTime:
            verdict = f"The time ran out before hosts were found for {want}."
        else:
            if hosts:
                fix = new_hosts.remedy(hosts).fix
                verdict = f"More hosts would make {want} fit."
            elif hosts is None:
                verdict = f"No hosts were found that would make {want} fit."
            else:
                verdict = f"As far as is known, {want} fit with no more hosts."
    return dataclasses.replace(found, wanted=want, advice=verdict, fix=fix)
