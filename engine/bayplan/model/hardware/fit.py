"""The cells, pins, pages and devices that Nova chooses for one server."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from bayplan.model.hardware import devices, pinning
from bayplan.model.hardware.claim import CellClaim, CellUsage, Claim, Usage
from bayplan.model.hardware.guest import (
    Guest,
    GuestCell,
    PageSize,
    ThreadPolicy,
)
from bayplan.model.hardware.host import Cell, Hardware, PciPolicy
from bayplan.model.hardware.tree import TooMany

_HostCell = tuple[Cell, CellUsage]
# Stands for a page size that Nova has left open, and so counts against none.
NO_SIZE = 0
# How many choices of cells are tried before asking whether any could work,
# and before giving up. Nova tries them all, which may take it hours.
_FEW_CHOICES, _MOST_CHOICES = 24, 20_000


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
    Raises TooMany.
    """
    pci = devices.choose(hardware, usage, guest.pci, (), fixed)
    if pci is None or not guest.cells:
        return () if pci is None else (Claim(pci=pci),)
    if len(hardware.cells) < len(guest.cells):
        return ()

    def devices_for(cells: frozenset[int]) -> tuple[int, ...] | None:
        if not _reach_networks(hardware, cells, guest):
            return None
        return devices.choose(hardware, usage, guest.pci, cells, fixed)

    served: dict[frozenset[int], tuple[int, ...] | None] = {}
    search, ranked = (
        _CellSearch(guest, ratios),
        _ranked(hardware, usage, guest),
    )
    for tried, chosen in enumerate(search.choices(ranked)):
        if chosen:
            if (ids := frozenset(c.id for c, _ in chosen)) not in served:
                served[ids] = devices_for(ids)
            if (pci := served[ids]) is not None:
                claims = search.claims(chosen)
                return (Claim(claims, pci),) if claims else ()
        if tried == _MOST_CHOICES:
            raise TooMany
        if tried == _FEW_CHOICES:
            able = [cell for cell, used in ranked if search.suits(cell, used)]
            sets = _unlike_sets(hardware, usage, guest, able)
            if not _may_serve(sets, devices_for):
                break
    return ()


def likeliest(
    hardware: Hardware, ratios: Ratios | None, usage: Usage, guest: Guest
) -> Claim | None:
    """Return the claim that Nova would make, if one is found."""
    try:
        return next(iter(outcomes(hardware, ratios, usage, guest)), None)
    except TooMany:
        return None


def _unlike_sets(
    hardware: Hardware, usage: Usage, guest: Guest, able: Sequence[Cell]
) -> Iterator[frozenset[int]]:
    """Yield sets of enough cells, one for each choice of those that matter."""
    free = zip(hardware.pci, usage.free_devices(hardware), strict=True)
    near = {pool.cell for pool, count in free if count and guest.pci}
    by_socket = any(each.policy is PciPolicy.SOCKET for each in guest.pci)
    tied = [
        cell.id
        for cell in able
        if by_socket or cell.id in near or cell.physnets or cell.tunneled
    ]
    rest = [cell.id for cell in able if cell.id not in tied]
    size = len(guest.cells)
    for others in range(min(size, len(rest)) + 1):
        for some in itertools.combinations(tied, size - others):
            yield frozenset((*some, *rest[:others]))


def _may_serve(
    sets: Iterator[frozenset[int]],
    devices_for: Callable[[frozenset[int]], object],
) -> bool:
    for tried, cells in enumerate(sets):
        if tried == _MOST_CHOICES:
            raise TooMany
        if devices_for(cells) is not None:
            return True
    return False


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
        # Where the last permutation failed, if it changed none of the above.
        self._hopeless: int | None = None

    def choices(
        self, cells: Sequence[_HostCell], begun: tuple[_HostCell, ...] = ()
    ) -> Iterator[tuple[_HostCell, ...] | None]:
        """Yield Nova's permutations in turn, with None for one that fails.

        A failure that has no side effects would only be repeated by those
        that begin in the same way, so they are left out.
        """
        for at, cell in enumerate(cells):
            chosen = (*begun, cell)
            if len(chosen) < len(self._ids):
                yield from self.choices(
                    [*cells[:at], *cells[at + 1 :]], chosen
                )
            else:
                yield chosen if self._fits(chosen) else None
            if self._hopeless is not None and self._hopeless < len(begun):
                return

    def suits(self, cell: Cell, used: CellUsage) -> bool:
        """Say whether any of the guest's cells could ever be given this."""
        return any(
            _CellSearch(self._guest, self._ratios)._try(at, cell, used)
            for at in range(len(self._ids))
        )

    def _fits(self, chosen: Sequence[_HostCell]) -> bool:
        before, self._hopeless = (len(self._results), self._ids.copy()), None
        for at, (cell, used) in enumerate(chosen):
            if (key := (cell.id, self._ids[at])) not in self._results:
                self._results[key] = self._try(at, cell, used)
            if not self._results[key]:
                if before == (len(self._results), self._ids):
                    self._hopeless = at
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
    hardware: Hardware, chosen: frozenset[int], guest: Guest
) -> bool:
    """A network that is tied to any cell must be tied to a chosen one."""
    if not (guest.physnets or guest.tunneled):
        return True

    def reached(cells: Sequence[Cell]) -> tuple[frozenset[str], bool]:
        physnets = frozenset().union(*(cell.physnets for cell in cells))
        tunneled = guest.tunneled and any(cell.tunneled for cell in cells)
        return physnets & guest.physnets, tunneled

    own = [cell for cell in hardware.cells if cell.id in chosen]
    return reached(own) == reached(hardware.cells)
