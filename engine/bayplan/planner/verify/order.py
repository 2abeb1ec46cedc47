"""Whether the steps wait for all that they must."""

import graphlib
from collections.abc import Iterator

from bayplan.model.deployment import Deployment, Member
from bayplan.model.plan import Plan


def faults(deployment: Deployment, plan: Plan) -> Iterator[str]:
    """Sets of steps are bits of an integer, as there may be thousands."""
    # Each step, and all that is done before it.
    through: dict[int, int] = {}
    # The same for a list of steps, which the servers of a group share.
    awaited: dict[tuple[int, ...], int] = {}
    creating: dict[str, int] = {}
    waits: dict[tuple[str, tuple[int, ...]], int] = {}
    for at, step in enumerate(plan.steps):
        if step.id in through:
            yield f"two steps have the id {step.id}"
            return
        if step.after not in awaited:
            if not through.keys() >= set(step.after):
                yield f"step {step.id} waits for one that does not precede it"
                return
            awaited[step.after] = 0
            for earlier in step.after:
                awaited[step.after] |= through[earlier]
        through[step.id] = awaited[step.after] | 1 << at
        if member := Member.parse(step.server or ""):
            creating[member.group] = creating.get(member.group, 0) | 1 << at
            waits[member.group, step.after] = step.id

    needed = _needed(deployment, creating)
    for (group, after), step_id in waits.items():
        if needed.get(group, 0) & ~awaited[after]:
            yield f"step {step_id} does not wait for all that {group} needs"


def _needed(
    deployment: Deployment, creating: dict[str, int]
) -> dict[str, int]:
    """Return the steps of all that each group depends on, however remotely."""
    needs = {name: g.depends_on for name, g in deployment.groups.items()}
    needed: dict[str, int] = {}
    for name in graphlib.TopologicalSorter(needs).static_order():
        needed[name] = 0
        for other in needs[name]:
            needed[name] |= needed[other] | creating.get(other, 0)
    return needed
