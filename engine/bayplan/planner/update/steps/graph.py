"""A plan's step graph, in which every order is safe."""

import dataclasses
import functools
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from bayplan.model.deployment import Group
from bayplan.model.hardware.claim import Claim
from bayplan.model.ledger import Slot
from bayplan.model.step import Action, Step
from bayplan.planner.fit.pools import HostPools, Pool
from bayplan.planner.update.diff.pair import Pair
from bayplan.planner.update.order.limits import Limit, Limits
from bayplan.planner.update.steps.host_chains import HostChains

# Above this many edges between two sets of steps, a WAIT step joins them.
_MAX_EDGES = 400

After = tuple[int, ...]
# Adds the steps that remove something, unless they were already added.
Removal = Callable[[], object]


class Graph:
    """`limits` is None where no arrival needs what a step frees."""

    def __init__(self, limits: Limits | None, chains: HostChains) -> None:
        self.steps: list[Step] = []
        self._limits, self._chains = limits, chains
        self._position = limits.position if limits else {}
        self._room = HostPools(limits.usage, Pool) if limits else None
        self._pool = functools.cache(
            lambda limit, code: Pool(int(limit.initial[code]))
        )
        # By what they free: a limit and a domain, or a class and a host.
        self._removals: dict[object, deque[Removal]] = defaultdict(deque)
        self._changed: dict[object, tuple[Group, Group]] = {}

    def changed(self, spec: Group, changes: dict[str, Any]) -> Group:
        """Return a changed specification, which a group's servers share."""
        key = id(spec), *changes.items()
        if key not in self._changed:
            # The original is kept, so that its id is not used again.
            self._changed[key] = spec, dataclasses.replace(spec, **changes)
        return self._changed[key][1]

    def add(
        self,
        action: Action,
        pair: Pair,
        host: str | None,
        after: Iterable[int],
        reason: str,
        **more: Any,
    ) -> After:
        number, at = len(self.steps) + 1, self._position
        if self._room:
            slots = filter(None, map(more.get, ("takes", "frees")))
            hosts = [at[slot.host] for slot in slots if slot.host in at]
            after = *after, *self._room.enqueue(number, hosts)
        if takes := more.get("takes"):
            after = *after, *self._chains.last(takes)
            more["takes"] = self._chains.arrive(takes, pair.live_claim, number)
        # No arrival follows a final step, and no rollback undoes it.
        if (frees := more.get("frees")) and not more.get("final"):
            after = *after, *self._chains.last(frees)
            self._chains.leave(frees, number)
        edges = tuple(sorted(set(after)))
        step = Step(
            number, action, str(pair.member), host, edges, reason, **more
        )
        self.steps.append(step)
        return (number,)

    def join(
        self,
        after: Iterable[int],
        dependents: int,
        reason: str,
        final: bool = False,
    ) -> After:
        edges = tuple(sorted(set(after)))
        if len(edges) < 2 or len(edges) * max(1, dependents) <= _MAX_EDGES:
            return edges
        number = len(self.steps) + 1
        step = Step(number, Action.WAIT, None, None, edges, reason)
        self.steps.append(dataclasses.replace(step, final=final))
        return (number,)

    def leaves(self) -> After:
        """Return the steps that no other waits for."""
        awaited = {number for step in self.steps for number in step.after}
        return tuple(s.id for s in self.steps if s.id not in awaited)

    def offer(
        self, slot: Slot | None, beside: str | None, removal: Removal
    ) -> None:
        """Register a deferred removal, to run early if its room is needed."""
        self._chains.offer(slot, removal)
        for limit, code, _ in self._freed_amounts(slot, beside):
            self._removals[limit, code].append(removal)
        if self._room and slot and slot.host in self._position:
            for name in slot.resources:
                at = self._room.freed_at(name, self._position[slot.host])
                self._removals[name, at].append(removal)

    def free(self, slot: Slot | None, beside: str | None, by: After) -> None:
        for limit, code, amount in self._freed_amounts(slot, beside):
            self._pool(limit, code).give(amount, by[0])
        if self._room and slot and slot.host in self._position:
            self._room.give(slot.resources, self._position[slot.host], by[0])

    def make_room(
        self,
        slot: Slot,
        beside: str | None,
        live: Claim | None,
        kept: Sequence[Slot],
    ) -> list[int]:
        """Take what an arrival needs, and return the steps that free it."""
        if not (limits := self._limits) or not (room := self._room):
            return []
        # Cells come first, since only some originals free the right ones.
        self._chains.make_room(slot, live, kept)
        host = self._position[slot.host]
        for name, amount in slot.resources.items():
            removals = self._removals[name, room.freed_at(name, host)]
            while removals and room.needs_freeing(name, amount, host):
                removals.popleft()()
        takes = list(limits.on_host(limits.takes(slot), slot, beside))
        for limit, code, amount in takes:
            while self._pool(limit, code).left < amount:
                self._removals[limit, code].popleft()()
        givers = list(room.take(slot.resources, host))
        for limit, code, amount in takes:
            givers += self._pool(limit, code).take(amount)
        return [*givers, *self._chains.last(slot)]

    def _freed_amounts(
        self, slot: Slot | None, beside: str | None
    ) -> Iterable[tuple[Limit, int, int]]:
        if not (limits := self._limits) or not slot:
            return ()
        return limits.on_host(limits.frees(slot), slot, beside)
