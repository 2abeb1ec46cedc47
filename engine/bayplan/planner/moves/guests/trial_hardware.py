"""The hosts' cells and devices during a move search.

A moving server is fitted at once, as Nova would fit it. New servers are built
after every move, so each host only has to keep an order in which they fit.
"""

import functools
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from bayplan.model.hardware.claim import CellClaim, Claim
from bayplan.model.hardware.guest import Guest
from bayplan.model.hardware.state import HardwareState, Ordering
from bayplan.planner.fit.columns import Ints
from bayplan.planner.fit.host_usage import NOWHERE
from bayplan.planner.moves.guests.hardware_room import lack
from bayplan.planner.moves.task import Task

# How many arrivals are tried in the search for one host's order.
_EFFORT = 300


class _Host(NamedTuple):
    state: HardwareState
    # The new servers that are to be built on it.
    new: tuple[str, ...] = ()


class _Given(NamedTuple):
    claim: Claim | None
    # False if Nova might have chosen otherwise, so that what the server would
    # free by another move is not known.
    foretold: bool = True


class TrialHardware:
    """It is told only of the moves of servers that have a guest or a claim."""

    def __init__(self, task: Task) -> None:
        self._task, self._inputs = task, task.inputs
        self._hosts: dict[int, _Host] = {}
        self._given: dict[str, _Given] = {}
        self._history: list[tuple[str, _Given, dict[int, _Host | None]]] = []
        # Whether a move was ruled out that Nova might in fact accept.
        self.doubtful = False

    def state(self, host: int) -> HardwareState:
        return self._host(host).state

    def claim(self, key: str) -> Claim | None:
        """Return what an existing server has on its present host."""
        return self._given_to(key).claim

    def layout(self, keys: Iterable[str], threads: bool) -> Hashable:
        """Return what tells apart states with these servers on like hosts.

        Which CPUs of a cell are pinned matters only to a policy of `threads`.
        """
        found = []
        for claim, foretold in map(self._given_to, keys):
            if claim and not threads:
                cells = tuple(map(_without_pins, claim.cells))
                claim = claim._replace(cells=cells)
            found.append((claim, foretold))
        return tuple(found)

    def lacks(self, keys: Iterable[str]) -> Ints:
        """Return each host's Lack, for the server that it is furthest from."""
        most = np.zeros(len(self._task.in_service), np.int64)
        for guest in set(filter(None, map(self._inputs.guest, keys))):
            found = self._inputs.room.lacks(guest).copy()
            for at, (state, _) in self._hosts.items():
                found[at] = lack(state, guest)
            np.maximum(most, found, out=most)
        return most

    def move(self, key: str, source: int, host: int) -> None:
        ends = {at: self._hosts.get(at) for at in (source, host)}
        self._history.append((key, self._given_to(key), ends))
        if source != NOWHERE:
            self._hosts[source] = self._left_by([key], source)
        self._given[key] = _Given(None)
        if host == NOWHERE or not (guest := self._inputs.guest(key)):
            return
        state, new = self._host(host)
        if self._is_new(key):
            self._hosts[host] = _Host(state, (*new, key))
            return
        after, claim = _arrival(state, guest)
        assert after
        self._hosts[host] = _Host(after, new)
        foretold = len(after.possible) == 1 and not after.usage.tree.open
        self._given[key] = _Given(claim, foretold)

    def undo(self) -> None:
        key, self._given[key], ends = self._history.pop()
        for at, before in ends.items():
            if before:
                self._hosts[at] = before
            else:
                self._hosts.pop(at, None)

    def may_leave(self, key: str, source: int) -> bool:
        """Say whether a host's new servers are sure to fit once it left."""
        claim, foretold = self._given_to(key)
        if not foretold:
            self.doubtful = True
            return False
        if source != NOWHERE and not claim and self._task.in_service[source]:
            # It frees some provider's room, though none is on record.
            self.doubtful |= bool(self.state(source).tree)
        if source == NOWHERE or not self._host(source).new:
            return True
        return self._order(*self._left_by([key], source)) is not None

    def keeps_pages(self, key: str, host: int) -> bool:
        """Say whether a server that fits a host may go there live."""
        state, guest = self.state(host), self._inputs.guest(key)
        if guest is None or state.keeps_pages(guest, self.claim(key)):
            return True
        self.doubtful |= not _is_certain(state, [guest])
        return False

    def order(
        self, keys: Iterable[str], host: int, leaving: Collection[str] = ()
    ) -> list[str] | None:
        """Return an order in which servers fit a host, once others left."""
        state, new = self._left_by(leaving, host)
        guests = {key: self._inputs.guest(key) for key in keys}
        moving = [k for k in guests if guests[k] and not self._is_new(k)]
        rest = [key for key in guests if key not in moving]
        if (order := self._order(state, moving)) is None:
            return None
        if new := (*new, *filter(guests.get, rest)):
            for guest in filter(None, map(guests.get, order)):
                state = _arrival(state, guest)[0] or state
            if self._order(state, new) is None:
                return None
        return order + rest

    def in_the_way(
        self, keys: Sequence[str], host: int, others: Iterable[str]
    ) -> list[str] | None:
        """Return a few of a host's servers without which these would fit."""
        claims = {key: claim for key in others if (claim := self.claim(key))}
        smallest = sorted(claims, key=lambda key: _size(claims[key]))

        def enough(leaving: Collection[str]) -> bool:
            return self.order(keys, host, leaving) is not None

        for leaving in ([], *([key] for key in smallest)):
            if enough(leaving):
                return leaving
        by_cell: dict[int, list[str]] = {}
        for key in smallest:
            for part in claims[key].cells:
                by_cell.setdefault(part.cell, []).append(key)
        found = []
        for leaving in filter(enough, (*by_cell.values(), smallest)):
            for key in leaving:
                if enough(fewer := [each for each in leaving if each != key]):
                    leaving = fewer
            found.append(leaving)
        return min(found, key=len, default=None)

    def _host(self, host: int) -> _Host:
        if host in self._hosts:
            return self._hosts[host]
        return _Host(self._inputs.hardware(host))

    def _given_to(self, key: str) -> _Given:
        return self._given.get(key) or _Given(self._inputs.claim(key))

    def _is_new(self, key: str) -> bool:
        return self._inputs.home(key) == NOWHERE

    def _left_by(self, keys: Collection[str], host: int) -> _Host:
        state, new = self._host(host)
        for claim in filter(None, map(self.claim, keys)):
            state = state.without(claim)
        return _Host(state, tuple(key for key in new if key not in keys))

    def _order(
        self, state: HardwareState, keys: Sequence[str]
    ) -> list[str] | None:
        kinds: dict[tuple[Guest, str], list[str]] = {}
        for key in keys:
            guest, member = self._inputs.guest(key), None
            if self._is_new(key):
                member = self._task.cloud.servers[key].member
            assert guest
            group = member.group if member else ""
            kinds.setdefault((guest, group), []).append(key)
        guests, awaited = tuple(g for g, _ in kinds), self._task.awaited
        needs = tuple(
            tuple(
                at
                for at, (_, other) in enumerate(kinds)
                if other in awaited.get(group, ())
            )
            for _, group in kinds
        )
        lists = list(kinds.values())
        found = _ordering(state, guests, tuple(map(len, lists)), needs)
        if found.kinds is None:
            every = [guest for (guest, _), each in kinds.items() for _ in each]
            proved = found.impossible and _is_certain(state, every)
            self.doubtful |= not proved
            return None
        return [lists[kind].pop(0) for kind in found.kinds]


@functools.lru_cache(maxsize=8192)
def _arrival(
    state: HardwareState, guest: Guest
) -> tuple[HardwareState | None, Claim]:
    return state.after(guest), state.claim_for(guest) or Claim()


@functools.lru_cache(maxsize=8192)
def _ordering(
    state: HardwareState,
    guests: tuple[Guest, ...],
    counts: tuple[int, ...],
    needs: tuple[tuple[int, ...], ...],
) -> Ordering:
    return state.order(guests, counts, needs, _EFFORT + sum(counts))


def _is_certain(state: HardwareState, guests: Sequence[Guest]) -> bool:
    """Say whether Nova would surely refuse what does not fit this state."""
    # Placement chooses providers for all but the last of those with groups.
    grouped = sum(bool(guest.groups) for guest in guests)
    return (
        (state.hardware is None or state.hardware.exact)
        and len(state.possible) == 1
        and not state.held
        and not (grouped and (grouped > 1 or state.usage.tree.open))
        and all(map(state.judges, guests))
    )


def _without_pins(cell: CellClaim) -> CellClaim:
    return CellClaim(cell.cell, cell.ram_mb, page_kb=cell.page_kb)


def _size(claim: Claim) -> tuple[int, ...]:
    cpus = sum(len(cell.cpus) for cell in claim.cells)
    return (
        len(claim.pci) + len(claim.providers),
        cpus,
        sum(cell.ram_mb for cell in claim.cells),
    )
