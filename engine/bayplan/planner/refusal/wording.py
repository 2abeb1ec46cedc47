"""Refusal messages. They never name a host, a rack or a project."""

from collections.abc import Iterable, Sequence

import numpy as np

from bayplan.model.errors import suggestion
from bayplan.model.fleet import ZONE
from bayplan.model.plan import HARDWARE
from bayplan.model.resources import INSTANCES
from bayplan.planner.fit.columns import Mask
from bayplan.planner.formatting import counted, limits, listed, plural
from bayplan.planner.placement.bounds import Shortage
from bayplan.planner.placement.problem import Problem
from bayplan.planner.quota import Usage
from bayplan.planner.request import Request
from bayplan.planner.rules.constraint_costs import tally_for
from bayplan.planner.rules.constraints import Band, Separate, Together


def of_quota(overrun: Usage) -> str:
    name = overrun.name
    if name == INSTANCES:
        name = plural(overrun.needed, "instance", name)
    elif overrun.group:
        members = plural(overrun.needed, "member", "members")
        name = f"more {members} of server group `{overrun.group.name}`"
    held = f", with {overrun.held} held for other requests"
    return (
        f"The request needs {overrun.needed} {name}; the project's quota of "
        f"{overrun.limit} has {overrun.left or 'none'} left"
        f"{held if overrun.held else ''}."
    )


def of_absence(
    request: Request, problem: Problem, causes: Sequence[str]
) -> str | None:
    """Describe a conflict caused by something that no host has, if any."""
    fleet = request.cloud.fleet
    if not problem.hosts:
        return "The cloud has no hosts."
    for rule in request.deployment.rules:
        if rule.level not in fleet.levels and list(causes) == [rule.name]:
            hint = suggestion(rule.level, fleet.levels) or "."
            return (
                f"{rule.name} needs hosts with a {rule.level!r} label, and no "
                f"host has one{hint}"
            )
    known = fleet.domains(ZONE)
    for name, wanted in request.groups.items():
        zones = wanted.group.zones
        if list(causes) == [f"{name}.zones"] and not known.keys() & zones:
            hint = suggestion(zones[0], known) or "."
            where = listed(map(repr, zones), "or")
            return f"{name} must be in zone {where}, and no host is{hint}"
    for row, name in enumerate(problem.classes):
        if list(causes) == [name] != [INSTANCES] and not any(
            name in host.inventories and host.inventories[name].capacity > 0
            for host in fleet.hosts
        ):
            asking = (
                g for g in problem.wanting if problem.needs[g].demand[row]
            )
            flavor = _flavors(problem, list(asking)[:1])
            return f"{flavor} needs {name}, and no host has any."
    return None


def of_shortage(
    problem: Problem, causes: Sequence[str], shortage: Shortage
) -> str:
    """Describe a shortage, using the figures of the full `problem`.

    The shortage omits the classes and zones that its proof does not need, so
    its own figures may show room where there is none.
    """
    constraint, name = shortage.constraint, shortage.resource_class
    if constraint:
        room = {HARDWARE, *problem.classes}
        for_room = not room.isdisjoint(causes)
        if isinstance(constraint, Band):
            text = _of_band(problem, shortage, constraint, for_room)
        elif isinstance(constraint, Together):
            text = _of_together(problem, shortage, constraint)
        else:
            domains = counted(shortage.needed, constraint.level.name)
            text = (
                f"{constraint.cause} needs {domains}, one for each group with "
                f"servers to place; at most {shortage.available} can take any."
            )
        named = {constraint.cause, *room}
        if others := [cause for cause in causes if cause not in named]:
            return f"{text} It is also bound by {listed(others)}."
        return text
    if name:
        others = [cause for cause in causes if cause != name]
        return (
            f"The request needs {shortage.needed} {name}; the hosts that "
            f"could take its servers have at most {shortage.available} free."
            + (limits(causes) if others else "")
        )
    return _of_server_room(problem, shortage) + limits(causes)


def of_hardware(
    problem: Problem, causes: Sequence[str], shortage: Shortage | None
) -> str:
    """Describe a conflict of cells or devices, without their figures."""
    if shortage and shortage.resource_class is None:
        return of_shortage(problem, causes, shortage)
    servers = counted(problem.servers, f"{_new(problem)}server")
    return (
        f"The hosts that are open to this request cannot take its {servers}."
        + limits(causes)
    )


def of_search(problem: Problem, causes: Sequence[str]) -> str:
    """Describe a conflict that a search proved but no simple count shows."""
    classes = [cause for cause in causes if cause in problem.classes]
    others = [cause for cause in causes if cause not in classes]
    servers = counted(problem.servers, f"{_new(problem)}server")
    rules = [c for c in problem.hard if c.cause in causes]
    if len(rules) == 1 and isinstance(rule := rules[0], Separate):
        level = rule.level.name
        rest = [cause for cause in causes if cause != rule.cause]
        return (
            f"{rule.cause} keeps groups from sharing a {level}, and too few "
            f"{level}s can take them." + (limits(causes) if rest else "")
        )
    if classes and not rules and (totals := _totals(problem, classes)):
        return (
            f"The request needs {totals}, but in pieces that its {servers} "
            "cannot be packed into." + (limits(causes) if others else "")
        )
    text = f"No layout of {servers}"
    room = f"the {listed(classes)} that each host has free"
    if classes and others:
        return f"{text} keeps {listed(others)} within {room}."
    if classes:
        return f"{text} fits {room}."
    if others:
        together = " together" if len(others) > 1 else ""
        return f"{text} keeps {listed(others)}{together} on these hosts."
    return f"The hosts that are open to this request cannot take {servers}."


def _totals(problem: Problem, classes: Sequence[str]) -> str | None:
    """Describe the totals needed and free, or None if too little is free."""
    open_ = np.zeros(problem.hosts, np.bool_)
    for group in problem.wanting:
        open_ |= problem.allowed(group)
    rows = [problem.classes.index(name) for name in classes]
    needed = problem.demand_of(problem.wanting)[rows]
    free = np.array([problem.usage.total(name, open_) for name in classes])
    if (needed > free).any():
        return None
    wants, has = (
        listed(f"{n} {name}" for n, name in zip(row, classes, strict=True))
        for row in (needed, free)
    )
    return f"{wants}; the hosts open to it have {has} free"


def _new(problem: Problem) -> str:
    return "new " if problem.all_new else ""


def _flavors(problem: Problem, groups: Iterable[int]) -> str:
    return listed((f"`{problem.needs[g].flavor}`" for g in groups), "or")


def _of_server_room(problem: Problem, shortage: Shortage) -> str:
    groups = shortage.groups
    names = listed(problem.needs[group].name for group in groups)
    flavors = _flavors(problem, groups)
    places = sum(int(problem.places(group).sum()) for group in groups)
    fit = min(shortage.available, places)
    if not fit:
        return f"No host can take a server of {names} ({flavors})."
    needs = f"room for {shortage.needed} {flavors} servers"
    if len(groups) == 1:
        return (
            f"{names} needs {needs}; the hosts open to it have room for {fit}."
        )
    return (
        f"{names} need {needs}; the hosts open to them have room for at most "
        f"{fit}."
    )


def _of_together(
    problem: Problem, shortage: Shortage, together: Together
) -> str:
    needed, fit, new = shortage.needed, shortage.available, _new(problem)
    servers = plural(
        needed, f"its {new}server", f"its {needed} {new}servers together"
    )
    return (
        f"{together.cause} needs one {together.level.name} that can take "
        f"{servers}; none can{f' take more than {fit}' if fit > 0 else ''}."
    )


def _of_tightest(problem: Problem, band: Band, floored: Mask) -> str:
    """Describe the full domains that limit a spread rule, if any."""
    reach = tally_for(band).counts
    for group in band.groups:
        reach += band.level.total(problem.places(group))
    least = int(reach[floored].min(initial=band.floors[-1]))
    if least == band.floors[-1]:
        return ""
    domains = counted(int((reach[floored] == least).sum()), band.level.name)
    return f" {domains} can have {f'at most {least}' if least else 'none'}."


def _of_band(
    problem: Problem, shortage: Shortage, band: Band, for_room: bool
) -> str:
    level, groups, needed = band.level.name, shortage.groups, shortage.needed
    flavors = _flavors(problem, groups)
    fit = f"at most {shortage.available}" if shortage.available else "none"
    servers = counted(needed, f"{_new(problem)}{flavors} server")
    outcome = (
        f"which leaves room for {fit} of {servers}."
        if shortage.available
        else f"which leaves no room for {servers}."
    )
    if band.floored is not None:
        outcome += _of_tightest(problem, band, band.floored)
        if not band.width:
            return f"{band.cause} needs as many in every {level}, {outcome}"
        return (
            f"{band.cause} lets one {level} have only {band.width} more than "
            f"another, {outcome}"
        )
    hosts = np.zeros(problem.hosts, np.bool_)
    for group in groups:
        usable = problem.places(group) if for_room else problem.allowed(group)
        hosts |= usable > 0
    open_ = band.level.total(hosts) > 0
    open_[[domain for domain, n in band.present.items() if n]] = False
    have = int(open_.sum())
    if band.width > 1 or have >= needed:
        return f"{band.cause} allows {band.width} per {level}, {outcome}"
    domains = counted(needed, f"more {level}" if band.present else level)
    if not for_room:
        verb = "are" if have > 1 else "is"
        return (
            f"{band.cause} needs {domains}; {have or 'none'} {verb} open to "
            "it."
        )
    zoned = any(
        host_filter.cause == f"{problem.needs[group].name}.zones"
        for group in groups
        for host_filter in problem.needs[group].host_filters
    )
    return (
        f"{band.cause} needs {domains} with room for {flavors}"
        f"{' in its zones' if zoned else ''}; {have or 'none'} "
        f"{'have' if have > 1 else 'has'} it."
    )
