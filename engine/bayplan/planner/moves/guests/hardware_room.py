"""What every host's cells and devices offer before any move, as arrays."""

import enum
import functools
from collections.abc import Collection

import numpy as np

from bayplan.model.cloud import Cloud
from bayplan.model.hardware.guest import Guest
from bayplan.model.hardware.host import Hardware
from bayplan.model.hardware.state import HardwareState
from bayplan.planner.fit import measures, misfit
from bayplan.planner.fit.columns import Ints, Mask
from bayplan.planner.fit.host_filters import HostFilter
from bayplan.planner.fit.measures import Measure


class Lack(enum.IntEnum):
    """How far a host is from taking a server."""

    NONE = 0
    # It has enough of each thing, but Nova might not put them together.
    LAYOUT = 1
    # These two last until some server leaves.
    CELLS = 2
    DEVICES = 3


# By Lack, in shares of a host. Whoever gives up a device needs one elsewhere.
LACK_COSTS = np.array([0, 0.01, 0.02, 2])


class HardwareRoom:
    """Each array is made when it is first needed, and is shared."""

    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._filters: dict[Guest, list[HostFilter]] = {}
        self._lacks: dict[Guest, Ints] = {}
        self._rooms: dict[tuple[Measure, int], Ints] = {}

    @functools.cached_property
    def inferred(self) -> Mask:
        """The hosts whose usage may be wrong."""
        known = (host.hardware for host in self._cloud.fleet.hosts)
        return np.array([bool(h and not h.exact) for h in known], np.bool_)

    def host_filters(self, guest: Guest) -> list[HostFilter]:
        """Bar the hosts that would not take a server if all others left."""
        if guest not in self._filters:
            layouts, codes = self._layouts
            why = [_if_empty(hardware, guest) for hardware in layouts]
            self._filters[guest] = [
                HostFilter(
                    f"{label} (even if empty)",
                    np.array([each != (label, cause) for each in why])[codes],
                    cause,
                )
                for label, cause in sorted(set(filter(None, why)))
            ]
        return self._filters[guest]

    def lacks(self, guest: Guest) -> Ints:
        """Return each host's Lack."""
        if guest not in self._lacks:
            cloud = self._cloud
            states = map(cloud.hardware_state, cloud.fleet.position)
            found = [lack(state, guest) for state in states]
            self._lacks[guest] = np.array(found, np.int64)
        return self._lacks[guest]

    def beyond(
        self, guests: Collection[Guest], hosts: Mask, others_move: bool
    ) -> int:
        """Count the servers that some hosts together lack room for."""
        most = 0
        units = {
            (measure, unit)
            for guest in set(guests)
            for measure in measures.of(guest)
            for unit in (0, *measures.asked(guest, measure).cells)
        }
        for measure, unit in units:
            room = self._room_of(measure, unit)[int(others_move), hosts].sum()
            sizes = sorted(_asked(guest, measure, unit) for guest in guests)
            most = max(most, int(np.count_nonzero(np.cumsum(sizes) > room)))
        return most

    @functools.cached_property
    def _layouts(self) -> tuple[list[Hardware | None], Ints]:
        numbers: dict[Hardware | None, int] = {}
        codes = [
            numbers.setdefault(host.hardware, len(numbers))
            for host in self._cloud.fleet.hosts
        ]
        return list(numbers), np.array(codes, np.int64)

    def _room_of(self, measure: Measure, unit: int) -> Ints:
        if (measure, unit) not in self._rooms:
            names = self._cloud.fleet.position
            rooms = [self._room_on(name, measure, unit) for name in names]
            self._rooms[measure, unit] = np.array(rooms, np.int64).T
        return self._rooms[measure, unit]

    def _room_on(
        self, name: str, measure: Measure, unit: int
    ) -> tuple[int, int]:
        """Return what is free, and the most that moving others could free."""
        cloud, state = self._cloud, self._cloud.hardware_state(name)
        if not state.hardware:
            return measures.UNLIMITED, measures.UNLIMITED
        empty = HardwareState.of(state.hardware, state.ratios)
        spare = _count(measures.free(empty, measure), unit)
        for key in cloud.hardware_claims.get(name, ()):
            server = cloud.servers.get(key)
            if server and (guest := cloud.demand_of(server).guest):
                spare -= _asked(guest, measure, unit)
        free = _count(measures.free(state, measure), unit)
        # A server may have less than its flavor would be given now.
        spare = max(spare, free)
        return free if state.hardware.exact else spare, spare


@functools.lru_cache(maxsize=8192)
def lack(state: HardwareState, guest: Guest) -> Lack:
    if state.after(guest):
        return Lack.NONE
    causes = {each.cause for each in misfit.Room(state).lacks(guest)}
    if not (causes and state.hardware):
        return Lack.LAYOUT
    return Lack.DEVICES if misfit.PCI in causes else Lack.CELLS


def _if_empty(
    hardware: Hardware | None, guest: Guest
) -> tuple[str, str] | None:
    lacks = misfit.Room(HardwareState.of(hardware)).lacks(guest)
    found = next(lacks, None) if hardware else None
    return (found.label, found.cause) if found else None


def _asked(guest: Guest, measure: Measure, unit: int) -> int:
    return _count(measures.asked(guest, measure), unit)


def _count(room: measures.Room, unit: int) -> int:
    """Count pieces of a size that lie in one cell or, for 0, all of it."""
    pieces = sum(n // unit for n in room.cells) if unit else room.total
    return min(pieces, measures.UNLIMITED)
