"""What a refusal tells an operator of cells, pages and devices."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from bayplan.model.cloud import Cloud
from bayplan.model.fleet import Fleet
from bayplan.model.plan import Refusal
from bayplan.planner.budget import Budget, OutOfTime
from bayplan.planner.fit import measures, misfit
from bayplan.planner.fit.host_usage import HostUsage
from bayplan.planner.formatting import counted, plural
from bayplan.planner.placement import host_reduction
from bayplan.planner.placement.problem import Problem

_MOST_HOSTS = 2
# Limits of the search for a packing that no order reaches.
_MOST_CHOICES = 4000
_EFFORT = 0.3


def of_search(problem: Problem, budget: Budget) -> str | None:
    """Describe a conflict that is only one of order, if this is one."""
    with contextlib.suppress(OutOfTime):
        if not budget.quick and budget.run(_packs, problem):
            return (
                "By count, the hosts' cells and devices have room for the "
                f"{counted(problem.servers, 'server')}. But Nova chooses "
                "among them, and in no order of arrival is it sure to fit "
                "them all."
            )
    return None


def _packs(problem: Problem, budget: Budget) -> bool:
    from bayplan.planner.placement import exact

    hosts, choices = host_reduction.essential(problem, budget)
    if choices > _MOST_CHOICES:
        return False
    return exact.Model(problem.on(hosts), budget).packs(_EFFORT)


def details(
    fleet: Fleet, problem: Problem, groups: Sequence[int]
) -> list[str]:
    """Name the devices that are too few, or else what some hosts have."""
    asking = [g for g in groups if g in problem.guests] or [*problem.guests]
    devices = list(_of_devices(problem))
    return devices or list(_of_hosts(fleet, problem, asking))


def of_order(refusal: Refusal, cloud: Cloud, problem: Problem) -> Refusal:
    """Add what hosts have now, if that keeps an update from starting."""
    if not (refusal.private and problem.guests):
        return refusal
    now = dataclasses.replace(problem, usage=HostUsage.of(cloud))
    hosts = _of_hosts(cloud.fleet, now, list(problem.guests))
    message = " ".join([refusal.message, *hosts])
    return dataclasses.replace(refusal, message=message)


def _of_devices(problem: Problem) -> Iterator[str]:
    for measure in problem.measures:
        if not measure.request:
            continue
        asked = {
            group: count
            for group, guest in problem.guests.items()
            if (count := measures.asked(guest, measure).total)
        }
        servers = problem.count_of(asked)
        needed = sum(n * problem.needs[g].count for g, n in asked.items())
        hosts = np.any(list(map(problem.allowed, asked)), axis=0)
        if (
            free := int(problem.usage.table(measure)[0, hosts].sum())
        ) < needed:
            name = f"`{measure.request.name}`"
            what = f"a {name}" if needed == servers else f"{needed} of {name}"
            yield (
                f"{counted(servers, 'server')} "
                f"{plural(servers, 'needs', 'need')} {what}, and "
                f"{free or 'none'} {'are' if free > 1 else 'is'} free."
            )


def _of_hosts(
    fleet: Fleet, problem: Problem, groups: Sequence[int]
) -> Iterator[str]:
    """Describe the hosts whose sums promise the most beyond their cells."""
    usage, lost = problem.usage, np.zeros(problem.hosts, np.int64)
    open_ = np.zeros(problem.hosts, np.bool_)
    for group in groups:
        most = problem.allowed(group) * np.int64(problem.needs[group].count)
        by_sums = usage.places(problem.amounts[group], most)
        lost += by_sums - problem.places(group)
        open_ |= by_sums > 0
    hosts = np.flatnonzero(open_)
    guests = list(dict.fromkeys(problem.guests[group] for group in groups))
    ranked = hosts[np.argsort(-lost[hosts], kind="stable")]
    known = (at for at in ranked if fleet.hosts[at].has_claims)
    for at in itertools.islice(known, _MOST_HOSTS):
        state = usage.hardware(at)
        why = misfit.of(state, guests[0]) if len(guests) == 1 else None
        has = why.detail if why else misfit.Room(state).free(*guests)
        yield f"{fleet.hosts[at].name} {has}."
