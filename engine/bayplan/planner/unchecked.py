"""Keeps a plan from resting on cells and devices that are not known.

Nova may turn down an arrival that could not be checked, so nothing is
destroyed until every such arrival has succeeded.
"""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TypeVar

from bayplan.model.cloud import Cloud
from bayplan.model.plan import (
    UNCHECKED,
    Outcome,
    Plan,
    UndecidedReason,
)
from bayplan.model.step import Action, Step
from bayplan.planner.formatting import listed

_Plan = TypeVar("_Plan", bound=Plan)

_DESTROYING = (Action.DELETE, Action.REBUILD, Action.PURGE)


def arrivals(cloud: Cloud, steps: Iterable[Step]) -> list[Step]:
    """Return the steps whose fit in cells and devices cannot be judged."""
    return [
        step
        for step in steps
        if (slot := step.takes)
        and slot.guest
        and not cloud.hardware_state(slot.host).judges(slot.guest)
    ]


def _destroys(step: Step) -> bool:
    # Final steps come after all the others already.
    return step.action in _DESTROYING and not step.final


def too_soon(
    cloud: Cloud,
    steps: Sequence[Step],
    destroys: Callable[[Step], bool] = _destroys,
) -> list[Step]:
    """Return the destructive steps that an unchecked arrival waits for."""
    awaited = _awaited(steps, arrivals(cloud, steps))
    return [step for step in steps if step.id in awaited and destroys(step)]


def guarded(
    cloud: Cloud, plan: _Plan, destroys: Callable[[Step], bool] = _destroys
) -> _Plan:
    """Name a plan's unchecked servers, and have them arrive before any loss.

    If they cannot, the plan is undecided.
    """
    doubtful = arrivals(cloud, plan.steps)
    names = tuple(dict.fromkeys(step.server or "" for step in doubtful))
    plan = dataclasses.replace(plan, unchecked=names)
    losses = list(filter(destroys, plan.steps)) if doubtful else []
    if not losses:
        return plan
    early = _awaited(plan.steps, doubtful)
    first = early.union(step.id for step in doubtful)
    if lost := [step.server or "" for step in losses if step.id in first]:
        return withheld(plan, needs_facts(names, lost))
    gate = {step.id for step in doubtful} - early
    # A step comes after those with lower ids only.
    steps = sorted(plan.steps, key=lambda step: step.id not in first)
    ids = {step.id: number for number, step in enumerate(steps, 1)}

    def renumbered(step: Step) -> Step:
        after = {*step.after, *(gate if destroys(step) else ())}
        edges = tuple(sorted(ids[each] for each in after))
        return dataclasses.replace(step, id=ids[step.id], after=edges)

    return dataclasses.replace(plan, steps=tuple(map(renumbered, steps)))


def withheld(plan: _Plan, reason: UndecidedReason) -> _Plan:
    """Return an undecided answer in place of a plan or a refusal."""
    return dataclasses.replace(
        plan,
        outcome=Outcome.UNDECIDED,
        undecided=reason,
        refusal=None,
        servers=(),
        steps=(),
        changes=(),
        reservations=(),
        volumes=(),
        shortfalls=(),
        growth=(),
    )


def needs_facts(
    servers: Collection[str], lost: Collection[str]
) -> UndecidedReason:
    return UndecidedReason(
        UNCHECKED,
        f"The plan would put {listed(lost)} at risk before Nova has accepted "
        f"{listed(servers)}, whose fit in NUMA cells and PCI devices cannot "
        "be checked. An operator can give Bayplan a read-only account on "
        "Nova's cell databases, or a file of the hosts' cells and devices.",
    )


def _awaited(steps: Sequence[Step], by: Iterable[Step]) -> set[int]:
    """Return the ids of all that some steps wait for, however indirectly."""
    found = {number for step in by for number in step.after}
    for step in reversed(steps) if found else ():
        if step.id in found:
            found.update(step.after)
    return found
