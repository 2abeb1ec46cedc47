"""Whether the steps wait for all that they must."""

import graphlib
from collections.abc import Iterator

from bayplan.model.deployment import Deployment, Member
from bayplan.model.plan import Plan
from bayplan.model.step import ON_MEMBER_RESOURCES, Action, Step
from bayplan.planner.verify.story import Meaningless

# These bring a server towards its manifest; the others clear things away.
_BUILDING = (
    Action.CREATE,
    Action.MIGRATE,
    Action.RESIZE,
    Action.REBUILD,
    Action.RESTART,
    Action.START,
    Action.CHECK,
)


class Order:
    """Sets of steps are bits of an integer, as there may be thousands."""

    def __init__(self, plan: Plan) -> None:
        self._steps = plan.steps
        self._place: dict[int, int] = {}
        # All that is done before a list of steps ends. Steps share lists.
        self._awaited: dict[tuple[int, ...], int] = {}
        for at, step in enumerate(plan.steps):
            if step.id in self._place:
                raise Meaningless(f"two steps have the id {step.id}")
            if step.after not in self._awaited:
                if not self._place.keys() >= set(step.after):
                    raise Meaningless(
                        f"step {step.id} waits for one that does not "
                        "precede it"
                    )
                done = 0
                for place in map(self._place.__getitem__, step.after):
                    done |= self._awaited[plan.steps[place].after] | 1 << place
                self._awaited[step.after] = done
            self._place[step.id] = at

    def precedes(self, first: Step, second: Step) -> bool:
        """Say whether one step has always ended before another starts."""
        return bool(self._awaited[second.after] >> self._place[first.id] & 1)

    def faults(self, deployment: Deployment) -> Iterator[str]:
        building: dict[str, int] = {}
        waits: dict[tuple[str, tuple[int, ...]], int] = {}
        latest: dict[tuple[str | None, str | None], Step] = {}
        ordinary = 0
        for at, step in enumerate(self._steps):
            member = Member.parse(step.server or "")
            touched = not step.key or (step.server, step.key) in latest
            if step.action is Action.CHECK and not touched:
                # It only looks at a server that the plan leaves alone.
                member = None
            if member and step.action in _BUILDING:
                building[member.group] = (
                    building.get(member.group, 0) | 1 << at
                )
                waits[member.group, step.after] = step.id
            if not step.final:
                ordinary |= 1 << at
            if member and step.action not in (
                Action.PURGE,
                *ON_MEMBER_RESOURCES,
            ):
                before = latest.get((step.server, step.key))
                if before and not self.precedes(before, step):
                    yield f"steps {before.id} and {step.id} could overlap"
                latest[step.server, step.key] = step
        needed = _needed(deployment, building)
        for (group, after), step_id in waits.items():
            if needed.get(group, 0) & ~self._awaited[after]:
                yield (
                    f"step {step_id} does not wait for all that {group} needs"
                )
        for step in self._steps:
            if step.final and ordinary & ~self._awaited[step.after]:
                yield f"step {step.id} is final, yet may come before others"
                return


def _needed(
    deployment: Deployment, building: dict[str, int]
) -> dict[str, int]:
    """Return the steps of all that each group depends on, however remotely."""
    needs = {name: g.needs for name, g in deployment.groups.items()}
    needed: dict[str, int] = {}
    for name in graphlib.TopologicalSorter(needs).static_order():
        needed[name] = 0
        for other in needs[name]:
            needed[name] |= needed[other] | building.get(other, 0)
    return needed
