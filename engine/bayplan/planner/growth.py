"""Checks whether each group could grow to its `max` now."""

import itertools
from collections.abc import Callable, Iterator

from bayplan.model.deployment import MAX_SERVERS, Deployment
from bayplan.model.errors import InvalidInput, UnsafePlan
from bayplan.model.plan import INFERRED, UNCHECKED, Growth, Outcome, Plan

# Each group costs a search, so any beyond this many are left undecided.
_MAX_GROUPS = 20


def of(
    deployment: Deployment, plan: Callable[[Deployment], Plan]
) -> Iterator[Growth]:
    """Plan each group at its max, with the other groups unchanged."""
    searches = itertools.count(1)
    total = sum(group.count for group in deployment.groups.values())
    for name, group in () if deployment.absent else deployment.groups.items():
        if not group.scaling or (most := group.scaling.max) is None:
            continue
        reachable, why = None, ""
        if group.count == most:
            message = f"{name} is at its max of {most:,}."
            yield Growth(name, most, True, message)
            continue
        if total - group.count + most > MAX_SERVERS:
            reachable = False
            why = f"A deployment has at most {MAX_SERVERS:,} servers."
        elif next(searches) <= _MAX_GROUPS:
            reachable, why = _fits(deployment.with_count(name, most), plan)
        could = {True: "could", False: "could not", None: "might not"}
        message = f"{name} {could[reachable]} reach its max of {most:,} today."
        yield Growth(name, most, reachable, f"{message} {why}".strip())


def _fits(
    grown: Deployment, plan: Callable[[Deployment], Plan]
) -> tuple[bool | None, str]:
    try:
        answer = plan(grown)
    except InvalidInput as error:
        return False, f"{error}."
    except UnsafePlan:
        return None, ""
    if answer.refusal:
        return False, answer.refusal.tenant_message
    if answer.undecided and answer.undecided.code in (INFERRED, UNCHECKED):
        return None, answer.undecided.message
    if answer.outcome is Outcome.UNDECIDED:
        return None, "A brief search did not decide it."
    if answer.unchecked:
        return None, "Its fit in the hosts' hardware cannot be checked."
    return True, ""
