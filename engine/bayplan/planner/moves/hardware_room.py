"""What every host's cells and devices offer before any move, as arrays."""

import enum
import functools
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from bayplan.model.cloud import Cloud
from bayplan.model.hardware import devices, fit
from bayplan.model.hardware.claim import Claim
from bayplan.model.hardware.guest import Guest, PageSize, PciRequest
from bayplan.model.hardware.host import Hardware
from bayplan.model.hardware.state import HardwareState
from bayplan.model.resources import MAX_AMOUNT
from bayplan.planner.fit import misfit
from bayplan.planner.fit.columns import Ints, Mask
from bayplan.planner.fit.host_filters import HostFilter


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


class _Pins(NamedTuple):
    """So many dedicated CPUs in one cell."""

    cpus: int


class _Pages(NamedTuple):
    size: int | PageSize
    unit: str = "MB"


# What a server needs as much of on any host, so that no move adds to it.
_Unit = _Pins | _Pages | PciRequest


class HardwareRoom:
    """Each array is made when it is first needed, and is shared."""

    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._filters: dict[Guest, list[HostFilter]] = {}
        self._lacks: dict[Guest, Ints] = {}
        self._spare: dict[_Unit, Ints] = {}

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

    def beyond(self, guests: Collection[Guest], hosts: Mask) -> int:
        """Count those that some hosts lack room for, however others move."""
        most = 0
        for unit in {unit for guest in set(guests) for unit in _units(guest)}:
            room = self._spare_of(unit)[hosts].sum()
            sizes = sorted(_wanted(guest, unit) for guest in guests)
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

    def _spare_of(self, unit: _Unit) -> Ints:
        if unit not in self._spare:
            cloud, (layouts, codes) = self._cloud, self._layouts
            spare = np.array([_capacity(each, unit) for each in layouts])[
                codes
            ]
            for at, host in enumerate(cloud.fleet.hosts):
                for key, claim in cloud.hardware_claims.get(
                    host.name, {}
                ).items():
                    server = cloud.servers.get(key)
                    guest = server and cloud.demand_of(server).guest
                    if guest and host.hardware:
                        had = _had(host.hardware, claim, unit)
                        spare[at] -= min(had, _wanted(guest, unit))
            self._spare[unit] = np.maximum(spare, 0)
        return self._spare[unit]


@functools.lru_cache(maxsize=8192)
def lack(state: HardwareState, guest: Guest) -> Lack:
    if state.after(guest):
        return Lack.NONE
    causes = {each.cause for each in misfit.Room(state).lacks(guest)}
    if not causes:
        return Lack.LAYOUT
    return Lack.DEVICES if misfit.PCI in causes else Lack.CELLS


def _if_empty(
    hardware: Hardware | None, guest: Guest
) -> tuple[str, str] | None:
    lacks = misfit.Room(HardwareState.of(hardware)).lacks(guest)
    found = next(lacks, None) if hardware else None
    return (found.label, found.cause) if found else None


def _units(guest: Guest) -> Iterator[_Unit]:
    yield from (_Pins(cell.pinned) for cell in guest.cells if cell.pinned)
    yield from [_Pages(guest.page)] if guest.page else ()
    yield from guest.pci


def _wanted(guest: Guest, unit: _Unit) -> int:
    match unit:
        case _Pins(cpus):
            return sum(cell.pinned // cpus for cell in guest.cells)
        case _Pages(size):
            return sum(c.ram_mb for c in guest.cells) * (guest.page == size)
    return sum(each.count for each in guest.pci if each.specs == unit.specs)


def _had(hardware: Hardware, claim: Claim, unit: _Unit) -> int:
    match unit:
        case _Pins(cpus):
            return sum(len(cell.pinned) // cpus for cell in claim.cells)
        case _Pages():
            return sum(cell.ram_mb for cell in claim.cells if cell.page_kb)
    return sum(
        claim.pci.count(at)
        for at, pool in enumerate(hardware.pci)
        if devices.serves(pool, unit)
    )


def _capacity(hardware: Hardware | None, unit: _Unit) -> int:
    if hardware is None:
        return MAX_AMOUNT
    match unit:
        case _Pins(cpus):
            return sum(len(cell.dedicated) // cpus for cell in hardware.cells)
        case _Pages(size):
            return sum(
                (pages.total - pages.reserved) * pages.size_kb // 1024
                for cell in hardware.cells
                for pages in cell.pages
                if pages.size_kb in fit.page_sizes(cell, size)
            )
    return sum(p.count for p in hardware.pci if devices.serves(p, unit))
