"""The order of a plan's steps, and what can happen in any such order."""

import graphlib
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from bayplan.model.deployment import Deployment, Member
from bayplan.model.hardware.claim import Claim
from bayplan.model.hardware.guest import Guest
from bayplan.model.plan import Plan
from bayplan.model.resources import Amounts
from bayplan.model.server import Server
from bayplan.model.step import ON_MEMBER_RESOURCES, Action, Step

# These bring a server towards its manifest; the others clear things away.
_BUILDING = {Action.CREATE, Action.MIGRATE, Action.RESIZE, Action.REBUILD}
_BUILDING |= {Action.RESTART, Action.START, Action.CHECK}
_NOT_ON_SERVER = {Action.PURGE, *ON_MEMBER_RESOURCES}
# Steps, servers or rules that are looked at between two checks.
_WORK_PER_CHECK = 1000


class InvalidPlan(Exception):
    """The plan names something that does not exist, and cannot be checked."""


class Change(NamedTuple):
    """A server arrives on a host as a step starts, or leaves as it ends."""

    step: Step
    server: Server
    host: str
    resources: Amounts
    # 1 for an arrival, and -1 for a departure.
    sign: int
    # What an arrival asks of cells and devices, and what a departure frees.
    # One that frees what an earlier step gave it has a guest and no claim.
    guest: Guest | None = None
    claim: Claim | None = None


class Order:
    """Which steps wait for which. A set of steps is the bits of an integer.

    `check` is called as work goes on, and may raise to abandon it.
    """

    def __init__(
        self, plan: Plan, check: Callable[[], None] = lambda: None
    ) -> None:
        self._steps, self._check, self._work = plan.steps, check, 0
        self._place: dict[int, int] = {}
        # For each `after` list: its steps, and all that they wait for.
        self._awaited: dict[tuple[int, ...], int] = {}
        for at, step in enumerate(plan.steps):
            self.worked(1)
            if step.id in self._place:
                raise InvalidPlan(f"two steps have the id {step.id}")
            if step.after not in self._awaited:
                if not self._place.keys() >= set(step.after):
                    raise InvalidPlan(
                        f"step {step.id} waits for one that does not "
                        "precede it"
                    )
                done = 0
                for place in map(self._place.__getitem__, step.after):
                    done |= self._awaited[plan.steps[place].after] | 1 << place
                self._awaited[step.after] = done
            self._place[step.id] = at

    def worked(self, amount: int) -> None:
        """Note that so many steps, servers or rules have been looked at."""
        self._work += amount
        if self._work >= _WORK_PER_CHECK:
            self._work = 0
            self._check()

    def only(self, step: Step) -> int:
        return 1 << self._place[step.id]

    def before(self, step: Step) -> int:
        """Return the steps that have always ended before one starts."""
        return self._awaited[step.after]

    def precedes(self, first: Step, second: Step) -> bool:
        """Say whether one step has always ended before another starts."""
        return bool(self._awaited[second.after] >> self._place[first.id] & 1)

    def runs_out(self, unused: int, uses: Iterable[tuple[Step, int]]) -> bool:
        """Say whether the steps could take more of something than there is.

        A step takes an amount as it starts, or frees one (below 0) as it
        ends. There are too many orders to try, so each amount taken is traced
        to one that was unused, or freed by a step that precedes it. If
        `unused` is below 0, what is freed first makes up that deficit.
        """
        deficit, unused = max(0, -unused), max(0, unused)
        uses = sorted(uses, key=lambda u: (u[0].id, -u[1]))
        self.worked(len(uses))
        to_take = sum(amount for _, amount in uses if amount > 0)
        freed: list[tuple[Step, int]] = []
        for step, amount in uses:
            if to_take <= unused:
                break
            if amount < 0:
                freed.append((step, -amount))
                continue
            at, owed, to_take = 0, deficit, to_take - amount
            while amount and at < len(freed):
                giver, left = freed[at]
                if self.precedes(giver, step):
                    used = min(max(0, left - owed), amount)
                    amount, owed = amount - used, max(0, owed - left)
                    if used == left:
                        del freed[at]
                        continue
                    freed[at] = giver, left - used
                at += 1
            self.worked(at)
            if (unused := unused - amount) < 0:
                return True
        return False

    def faults(self, deployment: Deployment) -> Iterator[str]:
        """Find steps that do not wait for all that they must."""
        building: dict[str, int] = {}
        waits: dict[tuple[str, tuple[int, ...]], int] = {}
        latest: dict[tuple[str | None, str | None], Step] = {}
        ordinary = 0
        for at, step in enumerate(self._steps):
            self.worked(1)
            member = Member.parse(step.server or "")
            touched = not step.key or (step.server, step.key) in latest
            if not touched and step.action is Action.CHECK:
                # It only checks a server that the plan leaves alone.
                member = None
            if member and step.action in _BUILDING:
                earlier = building.get(member.group, 0)
                building[member.group] = earlier | 1 << at
                waits[member.group, step.after] = step.id
            if not step.final:
                ordinary |= 1 << at
            if member and step.action not in _NOT_ON_SERVER:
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
    """Return the steps of each group's direct and indirect needs."""
    needs = {name: g.needs for name, g in deployment.groups.items()}
    needed: dict[str, int] = {}
    for name in graphlib.TopologicalSorter(needs).static_order():
        needed[name] = 0
        for other in needs[name]:
            needed[name] |= needed[other] | building.get(other, 0)
    return needed
