"""Amounts that guests use up in a cell or a host, whichever cells they get.

Guests that fit a host, in any order, are within each of these. So they can
prove a refusal, and a guest that is left out never makes another exceed them.
"""

import enum
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bayplan.model.hardware import devices, fit, tree
from bayplan.model.hardware.claim import CellUsage, Claim, Usage
from bayplan.model.hardware.guest import (
    Guest,
    PageSize,
    PciRequest,
    RequestGroup,
    ThreadPolicy,
)
from bayplan.model.hardware.host import (
    PHYSNET_TAG,
    Cell,
    Hardware,
    PciPolicy,
    page_name,
)
from bayplan.model.hardware.state import HardwareState
from bayplan.model.resources import OF_ROOTS

# More than any request needs. Sums over a fleet still fit in 64 bits.
UNLIMITED = 2**40
_SMALLEST_KB, _HUGE_KB = 4, 2048


class Kind(enum.Enum):
    # No guest uses these up: they say which cells exist.
    CELLS = "NUMA cells"
    PINNED = "pinned CPUs"
    CORES = "whole cores"
    # These two are limited only by a cell's allocation ratios.
    SHARED = "shared CPUs in NUMA cells"
    RAM = "MB of memory in NUMA cells"
    PAGES = "MB of pages"
    DEVICES = "PCI devices"
    PROVIDERS = "places on child providers"


class Measure(NamedTuple):
    kind: Kind
    page: int | PageSize = PageSize.ANY
    # With none, all devices count but those of networks.
    request: PciRequest | None = None
    # Of one class: each place is that amount, on one provider with the traits.
    group: RequestGroup | None = None

    @property
    def is_of_cells(self) -> bool:
        """Whether each unit of it is in one cell, and taken only there."""
        return self.kind not in (Kind.DEVICES, Kind.PROVIDERS)

    def __str__(self) -> str:
        if self.group:
            ((name, amount),) = self.group.resources
            return f"places for {amount} {name} on one provider"
        if self.request:
            return f"{self.request.name} devices"
        if self.kind is not Kind.PAGES:
            return str(self.kind.value)
        if isinstance(self.page, PageSize):
            return f"MB in pages of {self.page} size"
        return f"MB in {page_name(self.page)} pages"


KNOWN = Measure(Kind.CELLS)


class Room(NamedTuple):
    total: int
    # A device that several cells can use counts in each of them.
    cells: tuple[int, ...]


@functools.lru_cache(maxsize=4096)
def of(guest: Guest) -> tuple[Measure, ...]:
    """Return the measures that limit a guest."""
    found = [Measure(Kind.PAGES, page)] if (page := _page(guest)) else []
    found += map(Measure, (Kind.PINNED, Kind.CORES, Kind.SHARED, Kind.RAM))
    found += (
        Measure(Kind.DEVICES, request=request._replace(count=1))
        for request in guest.pci
    )
    found += (
        Measure(Kind.PROVIDERS, group=each)
        for each in _places(guest)
        # The sums say as much of single units on any provider.
        if each.required or each.forbidden or each.resources[0][1] > 1
    )
    return tuple(m for m in dict.fromkeys(found) if asked(guest, m).total)


@functools.lru_cache(maxsize=16384)
def asked(guest: Guest, measure: Measure) -> Room:
    """Return the least that a guest takes, in all and in each cell."""
    cells, counts = guest.cells, True
    amounts = [cell.ram_mb for cell in cells]
    match measure.kind:
        case Kind.DEVICES:
            return _devices_asked(guest, measure.request)
        case Kind.PROVIDERS:
            assert measure.group
            total = _places_asked(guest, measure.group)
            return Room(min(total, UNLIMITED), (0,) * len(cells))
        case Kind.PINNED:
            amounts = [
                cell.pinned + (guest.emulator and not at)
                for at, cell in enumerate(cells)
            ]
        case Kind.CORES:
            amounts = [cell.pinned for cell in cells]
            counts = guest.threads is ThreadPolicy.ISOLATE
        case Kind.SHARED:
            amounts = [cell.shared for cell in cells]
        case Kind.RAM:
            counts = any(cell.shared for cell in cells)
        case Kind.PAGES:
            counts = _is_among(_page(guest), measure.page)
    amounts = [min(n, UNLIMITED) * counts for n in amounts]
    return Room(sum(amounts), tuple(amounts))


def parts(guest: Guest, measures: Sequence[Measure]) -> list[tuple[int, ...]]:
    """Return what each of a guest's cells takes of each measure."""
    rooms = [asked(guest, measure) for measure in measures]
    cells = range(len(guest.cells))
    return [tuple(room.cells[at] for room in rooms) for at in cells]


def free(state: HardwareState, measure: Measure) -> Room:
    """Return what a host has left, once the held servers have arrived."""
    if measure.group:
        total = _places_free(state, measure.group)
        cells = state.hardware.cells if state.hardware else ()
        return Room(total, (total,) * len(cells))
    if (hardware := state.hardware) is None:
        return Room(UNLIMITED, ())
    if measure.kind is Kind.CELLS:
        return Room(len(hardware.cells), (UNLIMITED,) * len(hardware.cells))
    if state.held:
        state = state.without(Claim())
    usage = state.possible[-1].usage
    if measure.kind is Kind.DEVICES:
        return _devices_free(hardware, usage, measure.request)
    amounts = tuple(
        max(0, _cell_free(cell, used, state.ratios, measure))
        for cell, used in zip(hardware.cells, usage.cells, strict=True)
    )
    return Room(min(sum(amounts), UNLIMITED), amounts)


def _page(guest: Guest) -> int | PageSize | None:
    """Without a page size, only pinned guests cannot overcommit memory."""
    return guest.page or (PageSize.SMALL if guest.pinned else None)


def _is_among(page: int | PageSize | None, wider: int | PageSize) -> bool:
    if page is None or page == wider or wider is PageSize.ANY:
        return page is not None
    if wider is PageSize.LARGE:
        return isinstance(page, int) and page >= _HUGE_KB
    return wider is PageSize.SMALL and page == _SMALLEST_KB


def _cell_free(
    cell: Cell, used: CellUsage, ratios: fit.Ratios | None, measure: Measure
) -> int:
    match measure.kind:
        case Kind.PINNED:
            return len(used.free_cpus(cell))
        case Kind.CORES:
            cpus, threads = used.free_cpus(cell), cell.threads
            return sum(len(core & cpus) == threads for core in cell.siblings)
        case Kind.PAGES if not cell.pages:
            return cell.ram_mb - used.ram_mb
        case Kind.PAGES:
            sizes = fit.page_sizes(cell, measure.page)
            left = (
                max(0, kb)
                for size, kb in used.free_kb(cell).items()
                if size in sizes or _is_among(size, measure.page)
            )
            return sum(left) // 1024
        case Kind.SHARED if ratios:
            most = int(len(cell.shared) * ratios.cpu) - used.shared
            return min(most, UNLIMITED)
        case Kind.RAM if ratios:
            return min(int(cell.ram_mb * ratios.ram) - used.ram_mb, UNLIMITED)
    return UNLIMITED


def _devices_asked(guest: Guest, like: PciRequest | None) -> Room:
    own = [r for r in guest.pci if like is None or r.specs == like.specs]
    near = 0
    # A guest of several cells may have its devices beside any of them.
    if like and len(guest.cells) == 1:
        policies = like.policy, PciPolicy.REQUIRED
        near = sum(r.count for r in own if r.policy in policies)
    total = min(sum(request.count for request in own), UNLIMITED)
    return Room(total, (min(near, total),) * len(guest.cells))


def _devices_free(
    hardware: Hardware, usage: Usage, request: PciRequest | None
) -> Room:
    by_cell: dict[int | None, int] = {}
    pools = zip(hardware.pci, usage.free_devices(hardware), strict=True)
    for pool, count in pools:
        if count and (
            devices.serves(pool, request)
            if request
            else not dict(pool.tags).get(PHYSNET_TAG)
        ):
            by_cell[pool.cell] = by_cell.get(pool.cell, 0) + count
    total = sum(by_cell.values())

    def reached(cell: Cell) -> int:
        match request.policy if request else PciPolicy.PREFERRED:
            case PciPolicy.REQUIRED:
                return by_cell.get(cell.id, 0)
            case PciPolicy.LEGACY:
                return by_cell.get(cell.id, 0) + by_cell.get(None, 0)
            case PciPolicy.SOCKET:
                beside = (c for c in hardware.cells if c.socket == cell.socket)
                return sum(by_cell.get(each.id, 0) for each in beside)
        return total

    return Room(total, tuple(map(reached, hardware.cells)))


def _places(guest: Guest) -> Iterator[RequestGroup]:
    for group in guest.groups:
        for one in group.resources:
            if one[0] not in OF_ROOTS:
                yield group._replace(resources=(one,), subtree=0, pci=None)


def _places_asked(guest: Guest, place: RequestGroup) -> int:
    """Count the places that only providers of that kind can give a guest."""
    ((name, unit),) = place.resources
    return sum(
        dict(own.resources).get(name, 0) // unit
        for own in _places(guest)
        if (own.numbered or not (place.numbered and place.required))
        and own.required >= place.required
        and own.forbidden >= place.forbidden
    )


def _places_free(state: HardwareState, place: RequestGroup) -> int:
    ((name, unit),), own = place.resources, state.tree
    if not own or name not in own.classes:
        return UNLIMITED
    if any(p.sharing and p.capacity(name) for p in own.providers):
        return UNLIMITED
    if state.held:
        state = state.without(Claim())
    free = own.free(state.possible[-1].usage.tree.likeliest)
    # An unnumbered group may have a trait from the provider of another class.
    others = (p for p in own.providers if p.inventories.keys() - {name})
    lent = frozenset().union(*(p.traits for p in others if not place.numbered))
    required = frozenset(each for each in place.required if not each & lent)
    traits = place._replace(resources=(), required=required)
    return sum(
        max(0, room[own.classes.index(name)]) // unit
        for provider, room in zip(own.providers, free, strict=True)
        if tree.serves(provider, traits)
    )
