"""Counts the new servers of a flavor that fit, as a search moves others."""

import functools
from collections.abc import Collection

import numpy as np

from bayplan.model.hardware.guest import Guest
from bayplan.model.hardware.state import HardwareState
from bayplan.model.moves import RoomFor
from bayplan.model.resources import MAX_AMOUNT, Amounts
from bayplan.planner.capacity import counting, guests
from bayplan.planner.fit.columns import Ints
from bayplan.planner.moves.search_state import SearchState, TrialMove


class FlavorPlaces:
    def __init__(self, state: SearchState, wanted: RoomFor) -> None:
        self._state, inputs = state, state.inputs
        _, problem = counting.flavor_problem(
            inputs.cloud, wanted.project, wanted.flavor
        )
        self.demand: Amounts = {
            name: amount
            for name, amount in problem.amounts[0].items()
            if amount
        }
        # How many each host would take if it were empty.
        self.most: Ints = problem.allowed(0) * np.int64(MAX_AMOUNT)
        for name, amount in self.demand.items():
            self.most = np.minimum(self.most, inputs.usable(name) // amount)
        self.guest, self._by_cells = problem.needs[0].guest, self.most
        if guest := self.guest:
            self.most *= guests.judged(problem.usage, guest, problem.hosts)
            most = self.most.copy()
            self._by_cells = guests.places(problem.usage, guest, most)
            if not problem.usage.knows_hardware:
                self.guest = None

    def by_host(self) -> Ints:
        state, found = self._state, self._by_cells.copy()
        for move in state.moves if self.guest else ():
            if move.had or move.claim:
                for host in (move.source, move.host):
                    found[host] = self.by_cells(host)
        return np.maximum(state.usage.places(self.demand, found), 0)

    def total(self) -> int:
        places = self.by_host()
        pooled = self._state.usage.servers(self.demand, places)
        return min([int(places.sum()), *pooled.values()])

    def on(self, host: int, leaving: Collection[str] = ()) -> int:
        """Count on one host, as if some of its servers had left."""
        state, count = self._state, self.by_cells(host, leaving)
        for name, amount in self.demand.items():
            free = int(state.usage.free(name)[host])
            free += sum(state.task.allocation(k).get(name, 0) for k in leaving)
            count = min(count, free // amount)
        return max(count, 0)

    def rely_on(self, move: TrialMove) -> bool:
        """Say whether fewer would plainly fit if a server had not moved."""
        ends, state = (move.source, move.host), self._state
        now = sum(map(self.on, ends))
        back = min(
            (
                int(state.usage.free(name)[move.source])
                - move.frees.get(name, 0)
            )
            // amount
            for name, amount in self.demand.items()
        )
        most = int(self.most[move.source])
        return max(0, min(back, most)) + self.on(move.host, [move.key]) < now

    def by_cells(self, host: int, leaving: Collection[str] = ()) -> int:
        if self.guest is None:
            return int(self.most[host])
        hardware = self._state.hardware
        state = hardware.state(host)
        for claim in filter(None, map(hardware.claim, leaving)):
            state = state.without(claim)
        return _replayed(state, self.guest, int(self.most[host]))


@functools.lru_cache(maxsize=8192)
def _replayed(state: HardwareState, guest: Guest, most: int) -> int:
    return guests.replayed(state, guest, most)
