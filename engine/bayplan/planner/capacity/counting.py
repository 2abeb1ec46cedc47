"""Answers capacity queries for a flavor or a deployment."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment, Group
from bayplan.model.errors import InvalidInput
from bayplan.model.fleet import Fleet
from bayplan.model.plan import HARDWARE, Capacity
from bayplan.model.resources import MAX_AMOUNT
from bayplan.planner import inferred, quota
from bayplan.planner.budget import Budget
from bayplan.planner.capacity import deployment_count, guests, wanted
from bayplan.planner.fit import misfit, unjudged
from bayplan.planner.formatting import limits, listed, plural
from bayplan.planner.placement.compiler import compile_request
from bayplan.planner.placement.problem import Problem
from bayplan.planner.refusal import funnels
from bayplan.planner.refusal.fixes.remedy import with_deployment
from bayplan.planner.request import Request, misspellings, resolve

# An invalid deployment name, so that no existing server or hold matches it.
_NEW = "/"
_UNKNOWN = "not all is known of the hosts' hardware"


def of_flavor(
    cloud: Cloud,
    project: str,
    flavor: str,
    zones: Sequence[str] = (),
    boot_from_volume: bool = False,
    image: str | None = None,
    want: tuple[int, Budget] | None = None,
) -> Capacity:
    """Count exactly, as far as the hosts' cells and devices are known.

    `want` is a number to find hosts for, with the time to do so.
    Raises InvalidInput for a flavor or an image that cannot be used.
    """
    request, problem = flavor_problem(
        cloud, project, flavor, zones, boot_from_volume, image
    )
    sure, room, causes = _servers_that_fit(request.cloud.fleet, problem)
    count, name = room, problem.needs[0].flavor
    allowed = quota.copies(request)
    if allowed is not None and allowed < room:
        count, causes = allowed, [quota.QUOTA]
    sure = min(sure, count)
    servers = plural(sure, "server fits", "servers fit")
    message = f"{sure or 'No'} more `{name}` {servers}.{limits(causes)}"
    if sure < count:
        start = f"At least {sure} more `{name}` {servers}, and at most"
        rest = "" if sure else f" more of `{name}` may fit"
        message = f"{start if sure else 'At most'} {count}{rest}; {_UNKNOWN}."
    elif count < room:
        message += f" The hosts have room for {room}."
    found = Capacity(
        project,
        name,
        None,
        sure,
        count,
        message,
        tuple(causes),
        funnels.tightest(problem, problem.wanting),
        tuple(_warnings(request)),
    )
    if want is None:
        return found
    number, budget = want
    wanted.check(number, servers=1, groups=0)
    ((key, group),) = request.deployment.groups.items()
    groups = {key: dataclasses.replace(group, count=number)}
    together = with_deployment(request, groups=groups)
    return wanted.advised(found, number, request, together, budget)


def flavor_problem(
    cloud: Cloud,
    project: str,
    flavor: str,
    zones: Sequence[str] = (),
    boot_from_volume: bool = False,
    image: str | None = None,
) -> tuple[Request, Problem]:
    """Return the request for one new server, and where it may go."""
    group = Group(
        flavor,
        flavor,
        image=image,
        zones=tuple(zones),
        boot_from_volume=boot_from_volume,
        ports=(),
    )
    try:
        request = resolve(cloud, Deployment(_NEW, project, {flavor: group}))
    except InvalidInput as error:
        cause = str(error).removeprefix(f"groups.{flavor}").lstrip(".: ")
        raise InvalidInput(cause) from None
    return request, _compiled(request)


def of_deployment(
    cloud: Cloud,
    deployment: Deployment,
    budget: Budget,
    want: int | None = None,
) -> Capacity:
    """Count copies, each a new deployment with the same manifest.

    With `want`, half of the time is kept to find hosts for so many.
    Raises InvalidInput if it names something that its project cannot use.
    """
    hard = tuple(rule for rule in deployment.rules if not rule.soft)
    request = resolve(
        cloud, dataclasses.replace(deployment, name=_NEW, rules=hard)
    )
    problem = _compiled(request)
    share = budget
    if want is not None:
        wanted.check(want, problem.servers, len(problem.needs))
        share = budget.part(budget.left / 2)
    low, high, causes = deployment_count.between(request, problem, share)
    fit = plural(low, "copy of {} fits", "copies of {} fit")
    fit = f"{low or 'No'} more {fit.format(deployment.name)}"
    if low == high:
        message = f"{fit}.{limits(causes)}"
    else:
        start = f"At least {fit}, and at most" if low else "At most"
        rest = "" if low else f" more of {deployment.name} may fit"
        message = f"{start} {high}{rest}; the exact number was not found."
        message += _more(causes)
    found = Capacity(
        deployment.project,
        None,
        deployment.name,
        low,
        high,
        message,
        tuple(causes),
        () if high else funnels.tightest(problem, problem.wanting),
        tuple(_warnings(request)),
    )
    if want is None:
        return found
    together, _ = deployment_count.merged(request, want)
    return wanted.advised(found, want, request, together, budget)


def for_tenant(found: Capacity) -> Capacity:
    """Leave out funnels, hosts to add, and which hardware is the limit."""
    hidden = (HARDWARE if c in misfit.CAUSES else c for c in found.limits)
    shown = tuple(dict.fromkeys(hidden))
    message = found.message.replace(limits(found.limits), limits(shown))
    message = message.replace(_more(found.limits), _more(shown))
    return dataclasses.replace(
        found, message=message, limits=shown, funnels=(), advice=None, fix=None
    )


def _more(causes: Sequence[str]) -> str:
    return f" More are ruled out by {listed(causes)}." if causes else ""


def _compiled(request: Request) -> Problem:
    """Compile without a time limit, since every answer needs the problem."""
    problem = compile_request(request, Budget(1, lambda: 0))
    if not problem.classes:
        raise InvalidInput(
            "nothing that takes room is asked for, so there is no limit"
        )
    return problem


def _servers_that_fit(
    fleet: Fleet, problem: Problem
) -> tuple[int, int, list[str]]:
    """Count the servers that surely fit, and that may; name what runs out."""
    usage, demand = problem.usage, problem.amounts[0]
    left, causes = problem.allowed(0), list[str]()
    sure = places = usage.places(demand, left * np.int64(MAX_AMOUNT))
    if guest := problem.needs[0].guest:
        by_sums, places = places, guests.places(usage, guest, places.copy())
        sure = places * guests.judged(usage, guest, problem.hosts)
        if guest.needs_hardware and (doubtful := inferred.hosts(fleet)):
            most = inferred.emptied(fleet, problem).usage.guest_places(guest)
            places[doubtful] = np.minimum(by_sums, most)[doubtful]
        causes += guests.limits(usage, guest, places, places < by_sums)
    room = int(places.sum())
    alone = [usage.places({c: n}, places + 1) for c, n in demand.items()]
    exhausted = np.array(alone) == places
    # Greedily pick few classes that together explain why every host is full.
    while (hosts := (exhausted & left).sum(axis=1)).any():
        row = int(np.argmax(hosts))
        causes.append(problem.classes[row])
        left &= ~exhausted[row]
    for name, count in usage.servers(demand, places).items():
        if count < room:
            room, causes = count, [name]
    least = min([int(sure.sum()), *usage.servers(demand, sure).values()])
    return least, room, causes


def _warnings(request: Request) -> list[str]:
    cloud, project = request.cloud, request.deployment.project
    hosts = dict.fromkeys(cloud.fleet.position, 0)
    subjects = {
        subject
        for each in request.groups.values()
        if each.missing
        for subject in unjudged.of_group(cloud, project, each, hosts)
    }
    warnings = list(misspellings(request))
    if subjects:
        warnings.append(
            f"Nova also checks {listed(sorted(subjects))}, which Bayplan "
            "cannot judge; fewer may fit."
        )
    return warnings
