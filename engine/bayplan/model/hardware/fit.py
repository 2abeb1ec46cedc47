"""The cells, pins, pages and devices that Nova chooses for one server."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from bayplan.model.hardware import devices, pinning
from bayplan.model.hardware.claim import CellClaim, CellUsage, Claim, Usage
from bayplan.model.hardware.guest import (
    Guest,
    GuestCell,
    PageSize,
    ThreadPolicy,
)
from bayplan.model.hardware.host import Cell, Hardware

_HostCell = tuple[Cell, CellUsage]
# Stands for a page size that Nova has left open, and so counts against none.
NO_SIZE = 0


class Ratios(NamedTuple):
    """How far NUMATopologyFilter lets a cell be overcommitted."""

    cpu: float
    ram: float


def outcomes(
    hardware: Hardware,
    ratios: Ratios | None,
    usage: Usage,
    guest: Guest,
    fixed: Sequence[Sequence[int]] = (),
) -> tuple[Claim, ...]:
    """Return each claim that Nova might make, the likeliest first.

    There are none if the server does not fit. `fixed` is as in
    `devices.choose`; for all that Placement decides, see `candidates`.
    """
    pci = devices.choose(hardware, usage, guest.pci, (), fixed)
    if pci is None or not guest.cells:
        return () if pci is None else (Claim(pci=pci),)
    search = _CellSearch(guest, ratios)
    ranked = _ranked(hardware, usage, guest)
    for chosen in itertools.permutations(ranked, len(guest.cells)):
        if not search.fits(chosen):
            continue
        cells = [cell for cell, _ in chosen]
        ids = [cell.id for cell in cells]
        pci = devices.choose(hardware, usage, guest.pci, ids, fixed)
        if pci is not None and _reach_networks(hardware, cells, guest):
            claims = search.claims(chosen)
            return (Claim(claims, pci),) if claims else ()
    return ()


def _ranked(hardware: Hardware, usage: Usage, guest: Guest) -> list[_HostCell]:
    cells = list(zip(hardware.cells, usage.cells, strict=True))
    if len(cells) <= len(guest.cells) or hardware.pack is None:
        return cells
    free = Counter[int | None]()
    pools = zip(hardware.pci, usage.free_devices(hardware), strict=True)
    for pool, count in pools:
        free[pool.cell] += count
    pinned, sign = guest.pinned, 1 if hardware.pack else -1

    def rank(host_cell: _HostCell) -> tuple[int, ...]:
        cell, used = host_cell
        return (
            -free[cell.id] if guest.pci else free[cell.id],
            sign * (len(used.free_cpus(cell)) if pinned else -used.shared),
            sign * (cell.ram_mb - used.ram_mb),
        )

    return sorted(cells, key=rank)


class _CellSearch:
    """Tries host cells for a guest, with the two side effects that Nova has.

    A guest cell keeps the first page size that it is offered, even by a host
    cell that then fails. And results are remembered under the id of the host
    cell that the guest cell last fitted, so one guest cell can be handed the
    result of another.
    """

    def __init__(self, guest: Guest, ratios: Ratios | None) -> None:
        self._guest, self._ratios = guest, ratios
        self._pins_any = bool(guest.pinned)
        self._ids = list(range(len(guest.cells)))
        self._pages = [guest.page] * len(guest.cells)
        self._pins = [pinning.Pins()] * len(guest.cells)
        self._results: dict[tuple[int, int], bool] = {}

    def fits(self, chosen: Sequence[_HostCell]) -> bool:
        for at, (cell, used) in enumerate(chosen):
            if (key := (cell.id, self._ids[at])) not in self._results:
                self._results[key] = self._try(at, cell, used)
            if not self._results[key]:
                return False
            self._ids[at] = cell.id
        return True

    def claims(self, chosen: Sequence[_HostCell]) -> tuple[CellClaim, ...]:
        """Return none if the host would then reject the pins."""
        found = []
        for at, (cell, used) in enumerate(chosen):
            wanted, page = self._guest.cells[at], self._pages[at]
            pinned, emulator = self._pins[at]
            idle: frozenset[int] = frozenset()
            if self._guest.threads is ThreadPolicy.ISOLATE:
                idle = pinning.siblings(cell, pinned | emulator)
            claim = CellClaim(
                cell.id,
                wanted.ram_mb,
                wanted.shared,
                pinned,
                emulator,
                idle,
                NO_SIZE if isinstance(page, PageSize) else page,
            )
            if not claim.cpus <= used.free_cpus(cell):
                return ()
            found.append(claim)
        return tuple(found)

    def _try(self, at: int, cell: Cell, used: CellUsage) -> bool:
        guest, wanted = self._guest, self._guest.cells[at]
        if not self._has_memory(at, cell, used):
            return False
        if wanted.shared > len(cell.shared):
            return False
        if self._pins_any:
            emulator = guest.emulator and not at
            pins = pinning.choose(
                cell,
                used.free_cpus(cell),
                wanted.pinned,
                guest.threads,
                emulator,
            )
            if pins is None:
                return False
            self._pins[at], self._ids[at] = pins, cell.id
        return self._within_ratios(wanted, cell, used)

    def _has_memory(self, at: int, cell: Cell, used: CellUsage) -> bool:
        ram_mb, page = self._guest.cells[at].ram_mb, self._pages[at]
        free = used.free_kb(cell)
        if page is None and not cell.pages:
            return ram_mb <= cell.ram_mb - used.ram_mb * self._pins_any
        if page is None and not self._pins_any:
            # Only unpinned servers with no page size may overcommit memory.
            free = {
                each.size_kb: each.size_kb * each.total for each in cell.pages
            }
        for size_kb in page_sizes(cell, page or PageSize.SMALL):
            if ram_mb * 1024 <= free[size_kb] and not ram_mb * 1024 % size_kb:
                self._pages[at] = page and size_kb
                return True
        return False

    def _within_ratios(
        self, wanted: GuestCell, cell: Cell, used: CellUsage
    ) -> bool:
        ratios = self._ratios
        if not (ratios and any(each.shared for each in self._guest.cells)):
            return True
        return (
            used.shared + wanted.shared <= len(cell.shared) * ratios.cpu
            and used.ram_mb + wanted.ram_mb <= cell.ram_mb * ratios.ram
        )


def page_sizes(cell: Cell, page: int | PageSize) -> list[int]:
    """Return the sizes of a cell's that Nova tries, in its order."""
    sizes = [each.size_kb for each in reversed(cell.pages)]
    match page:
        case PageSize.SMALL:
            return sizes[-1:]
        case PageSize.LARGE:
            return sizes[:-1]
        case PageSize.ANY:
            return sizes
    return [size for size in sizes if size == page]


def _reach_networks(
    hardware: Hardware, chosen: Sequence[Cell], guest: Guest
) -> bool:
    """A network that is tied to any cell must be tied to a chosen one."""

    def reached(cells: Sequence[Cell]) -> tuple[frozenset[str], bool]:
        physnets = frozenset().union(*(cell.physnets for cell in cells))
        tunneled = guest.tunneled and any(cell.tunneled for cell in cells)
        return physnets & guest.physnets, tunneled

    return reached(chosen) == reached(hardware.cells)
