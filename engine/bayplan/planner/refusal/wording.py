"""A proof as a sentence. None of these names a host or a domain."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from bayplan.model.plan import Funnel
from bayplan.planner.placement.bounds import Shortage
from bayplan.planner.placement.problem import Band, Problem, Together

_MOST_NAMES = 4
_MOST_FUNNELS = 5


def listed(names: Iterable[str], joint: str = "and") -> str:
    words = list(dict.fromkeys(names))
    if len(words) > _MOST_NAMES + 1:
        words[_MOST_NAMES:] = [f"{len(words) - _MOST_NAMES} more"]
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} {joint} {words[-1]}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "s")


def sentence(
    problem: Problem, causes: Sequence[str], shortage: Shortage | None
) -> str:
    """Word a shortage of the problem that has only these causes."""
    classes = [cause for cause in causes if cause in problem.classes]
    others = [cause for cause in causes if cause not in classes]
    if shortage is None:
        return _without_figures(problem, classes, others)
    constraint = shortage.constraint
    if constraint:
        others = [cause for cause in others if cause != constraint.cause]
    if isinstance(constraint, Band):
        text = _of_band(problem, shortage, constraint, bool(classes))
    elif isinstance(constraint, Together):
        text = (
            f"{constraint.cause} needs one {constraint.level.name} that can "
            f"take all {shortage.needed} of its new servers; none can"
        )
    elif name := shortage.resource_class:
        classes = [other for other in classes if other != name]
        text = (
            f"The request needs {shortage.needed} {name}; the hosts that "
            f"could take its servers have {shortage.available} free"
        )
    else:
        text = _of_seats(problem, shortage)
    notes = [f"for lack of {listed(classes)}"] if classes else []
    notes += [f"given {listed(others)}"] if others else []
    return ", ".join([text, *notes]) + "."


def funnels(problem: Problem, groups: Collection[int]) -> tuple[Funnel, ...]:
    """Count the hosts that each condition removes, tightest groups first."""
    found = [_funnel(problem, group) for group in list(groups)[:100]]
    found.sort(key=lambda funnel: funnel.left)
    return tuple(found[:_MOST_FUNNELS])


def _funnel(problem: Problem, group: int) -> Funnel:
    need = problem.needs[group]
    conditions = [(screen.label, screen.passes) for screen in need.screens]
    conditions += (
        (f"with less than {amount} {name} free", free >= amount)
        for name, free, amount in zip(
            problem.classes, problem.free, need.demand.tolist(), strict=True
        )
    )
    left, removed = np.ones(problem.hosts, np.bool_), []
    for label, passes in conditions:
        if count := int(np.count_nonzero(left & ~passes)):
            removed.append((label, count))
        left &= passes
    return Funnel(need.name, problem.hosts, tuple(removed))


def _flavors(problem: Problem, groups: Iterable[int]) -> str:
    return listed((f"`{problem.needs[g].flavor}`" for g in groups), "or")


def _of_seats(problem: Problem, shortage: Shortage) -> str:
    groups = shortage.groups
    names = listed(problem.needs[group].name for group in groups)
    flavors = _flavors(problem, groups)
    if not shortage.available:
        return f"No host can take a {flavors} server of {names}"
    return (
        f"{names} {'needs' if len(groups) == 1 else 'need'} room for "
        f"{shortage.needed} {flavors} servers; the hosts have room for "
        f"{shortage.available}"
    )


def _of_band(
    problem: Problem, shortage: Shortage, band: Band, for_room: bool
) -> str:
    level, needed, fit = band.level.name, shortage.needed, shortage.available
    flavors = _flavors(problem, shortage.groups)
    if band.floored is not None:
        return (
            f"{band.cause} lets one {level} have at most {band.width} more "
            f"than another, which leaves room for {fit} of "
            f"{counted(needed, f'new {flavors} server')}"
        )
    if band.width > 1:
        return (
            f"{band.cause} allows {band.width} per {level}, which leaves "
            f"room for {fit} of {counted(needed, f'new {flavors} server')}"
        )
    domains = counted(needed, f"more {level}" if band.present else level)
    if for_room:
        have = f"{fit or 'none'} {'have' if fit > 1 else 'has'} it"
        return f"{band.cause} needs {domains} with room for {flavors}; {have}"
    usable = f"{fit or 'none'} can take {flavors}"
    return f"{band.cause} needs {domains}; {usable}"


def _without_figures(
    problem: Problem, classes: list[str], others: list[str]
) -> str:
    servers = counted(problem.servers, "new server")
    room = f"the {listed(classes)} that each host has free"
    if classes and others:
        return f"No layout of {servers} keeps {listed(others)} within {room}."
    if classes:
        return f"No layout of {servers} fits {room}."
    if others:
        return f"No layout of {servers} keeps {listed(others)} on these hosts."
    return f"The hosts that are open to this request cannot take {servers}."
