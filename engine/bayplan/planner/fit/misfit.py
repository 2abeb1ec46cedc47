"""Says why a server does not fit a host's NUMA cells or PCI devices.

The words describe hosts, so they are never for a tenant.
"""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bayplan.model.hardware import candidates, devices, fit
from bayplan.model.hardware.guest import (
    Guest,
    PageSize,
    PciRequest,
    ThreadPolicy,
)
from bayplan.model.hardware.host import Hardware, page_name
from bayplan.model.hardware.state import HardwareState
from bayplan.model.hardware.tree import TooMany
from bayplan.planner.fit.columns import Mask
from bayplan.planner.fit.host_filters import HostFilter
from bayplan.planner.formatting import counted, listed

# As a conflict names them.
NUMA = "numa"
PCI = "pci"
PROVIDERS = "providers"
CAUSES = NUMA, PCI, PROVIDERS


class Misfit(NamedTuple):
    cause: str
    # Follows a number of hosts: "with too few pinned CPUs free in a cell".
    label: str
    # Follows a host's name: "has 6 pinned CPUs free, 3 in each cell".
    detail: str


def of(state: HardwareState, guest: Guest) -> Misfit | None:
    """Return what keeps a server off a host now, or None if it fits."""
    if state.after(guest):
        return None
    room = Room(state)
    for lack in room.lacks(guest) if state.hardware else ():
        return lack
    cause = NUMA if guest.cells else PCI if guest.pci else PROVIDERS
    if not room.takes(only_groups := guest._replace(cells=(), pci=())):
        label = "with no providers that are sure to have room for it"
        return Misfit(PROVIDERS, label, room.free(only_groups))
    if room.takes(guest):
        label = "whose cells or devices are held for other servers"
        return Misfit(cause, label, f"{room.free(guest)}, but some are held")
    for simpler, blamed, what in (
        (guest._replace(pci=()), PCI, "its devices"),
        (
            guest._replace(physnets=frozenset(), tunneled=False),
            NUMA,
            "its networks",
        ),
    ):
        if room.takes(simpler):
            label = f"with too little free in the cells near {what}"
            return Misfit(blamed, label, room.free(guest))
    label = "with no cell that has all that it needs"
    if room.takes(guest._replace(threads=ThreadPolicy.PREFER)):
        label = (
            f"whose free cores do not suit the thread policy {guest.threads}"
        )
    elif Room(state._replace(ratios=None)).takes(guest):
        label = "whose cells are at their limit of overcommit"
        return Misfit(cause, label, "has cells at their limit of overcommit")
    return Misfit(cause, label, room.free(guest))


def filters(
    state_of: Callable[[int], HardwareState], hosts: Mask, guest: Guest
) -> list[HostFilter]:
    """Return a filter for each reason that rules out some of these hosts."""
    why = functools.cache(functools.partial(of, guest=guest))
    passes: dict[tuple[str, str], Mask] = {}
    for host in np.flatnonzero(hosts).tolist():
        if found := why(state_of(host)):
            if (key := (found.label, found.cause)) not in passes:
                passes[key] = np.ones(len(hosts), np.bool_)
            passes[key][host] = False
    return [HostFilter(k[0], passes[k], k[1]) for k in sorted(passes)]


class Room:
    """What a host's cells and devices have free, if no held server comes."""

    def __init__(self, state: HardwareState) -> None:
        self._hardware = state.hardware or Hardware()
        self._usage, self._ratios = state.usage, state.ratios
        self._known, self._tree = state.hardware, state.tree
        self._cells = list(
            zip(self._hardware.cells, self._usage.cells, strict=True)
        )

    def takes(self, guest: Guest) -> bool:
        state = self._known, self._tree, self._ratios, self._usage
        with contextlib.suppress(TooMany):
            return bool(candidates.arrivals(*state, guest))
        return False

    def cpus(self) -> list[int]:
        return [len(used.free_cpus(cell)) for cell, used in self._cells]

    def memory_mb(self, page: int | PageSize | None) -> list[int]:
        """Return the most that each cell has free in pages of one size."""
        found = []
        for cell, used in self._cells:
            free = used.free_kb(cell)
            sizes = fit.page_sizes(cell, page or PageSize.SMALL)
            most = max((free[size] // 1024 for size in sizes), default=0)
            rest = cell.ram_mb - used.ram_mb
            found.append(max(0, most if page or cell.pages else rest))
        return found

    def devices(self, request: PciRequest) -> Counter[int | None]:
        """Count the free devices that a request could be given, by cell."""
        found = Counter[int | None]()
        free = self._usage.free_devices(self._hardware)
        for pool, count in zip(self._hardware.pci, free, strict=True):
            if count and devices.serves(pool, request):
                found[pool.cell] += count
        return found

    def lacks(self, guest: Guest) -> Iterator[Misfit]:
        """Yield each thing that is short, whatever else there is."""
        if (have := len(self._cells)) < (needed := len(guest.cells)):
            label = (
                f"fewer than {needed} NUMA cells" if have else "no NUMA cells"
            )
            has = counted(have, "NUMA cell") if have else "no NUMA cells"
            yield Misfit(NUMA, f"with {label}", f"has {has}")
        for request in guest.pci:
            if self.devices(request).total() < request.count:
                some = (
                    f"fewer than {request.count}"
                    if request.count > 1
                    else "no"
                )
                label = f"with {some} `{request.name}` free"
                yield Misfit(PCI, label, f"has {self._of_devices(request)}")
        pinned = [cell.pinned for cell in guest.cells]
        pinned[:1] = [count + guest.emulator for count in pinned[:1]]
        if not _covers(self.cpus(), pinned):
            label = "with too few pinned CPUs free in a cell"
            yield Misfit(NUMA, label, f"has {self._of_cpus()}")
        shared = [len(cell.shared) for cell, _ in self._cells]
        if not _covers(shared, (cell.shared for cell in guest.cells)):
            has = self._by_cell(counted(sum(shared), "shared CPU"), shared)
            label = "with too few shared CPUs in a cell"
            yield Misfit(NUMA, label, f"has {has}")
        ram_mb = (cell.ram_mb for cell in guest.cells)
        # Other servers may overcommit memory.
        if (guest.page or guest.pinned) and not _covers(
            self.memory_mb(guest.page), ram_mb
        ):
            label = f"with too little {_memory(guest.page)} free in a cell"
            yield Misfit(NUMA, label, f"has {self._of_memory(guest.page)}")

    def free(self, *guests: Guest) -> str:
        """Describe what is free, of all that these servers ask for."""
        parts = [self._of_cpus() for guest in guests if guest.pinned]
        parts += (self._of_memory(g.page) for g in guests if self._tight(g))
        parts += (self._of_devices(r) for g in guests for r in g.pci)
        parts += (p for g in guests for p in self._of_providers(g))
        return f"has {'; '.join(dict.fromkeys(parts))}"

    def _of_providers(self, guest: Guest) -> Iterator[str]:
        if not (tree := self._tree):
            return
        ties = range(len(guest.pci))
        groups = (group for group in guest.groups if group.pci not in ties)
        asked = {name for group in groups for name, _ in group.resources}
        free = tree.free(self._usage.tree.likeliest)
        for at, name in enumerate(tree.classes):
            rooms = [row[at] for row in free if row[at] > 0]
            if name in asked:
                most = (
                    f", at most {max(rooms)} on one provider"
                    if rooms[1:]
                    else ""
                )
                yield f"{sum(rooms) or 'no'} {name} free{most}"

    def _tight(self, guest: Guest) -> bool:
        """Say whether a cell's memory could run out before its CPUs."""
        if guest.page or not guest.pinned:
            return bool(guest.cells)
        ram_mb = sum(cell.ram_mb for cell in guest.cells)
        pairs = zip(self.memory_mb(None), self.cpus(), strict=True)
        return any(mb * guest.pinned < ram_mb * cpus for mb, cpus in pairs)

    def _of_cpus(self) -> str:
        free = self.cpus()
        return self._by_cell(f"{counted(sum(free), 'pinned CPU')} free", free)

    def _of_memory(self, page: int | PageSize | None) -> str:
        free = self.memory_mb(page)
        return self._by_cell(f"{sum(free)} MB of {_memory(page)} free", free)

    def _of_devices(self, request: PciRequest) -> str:
        free = self.devices(request)
        total = f"{free.total() or 'no'} `{request.name}` free"
        if None in free:
            return total
        return self._by_cell(total, [free[c.id] for c, _ in self._cells])

    def _by_cell(self, total: str, amounts: Sequence[int]) -> str:
        if len(amounts) < 2 or not any(amounts):
            return total
        if len(set(amounts)) == 1:
            return f"{total}, {amounts[0]} in each cell"
        ids = (cell.id for cell, _ in self._cells)
        some = [(n, at) for n, at in zip(amounts, ids, strict=True) if n]
        if len(some) == 1:
            return f"{total}, in cell {some[0][1]}"
        return f"{total}, {listed(f'{n} in cell {at}' for n, at in some)}"


def _covers(free: Iterable[int], wanted: Iterable[int]) -> bool:
    """Say whether each amount can have a cell of its own."""
    have, need = sorted(free, reverse=True), sorted(wanted, reverse=True)
    return all(a >= b for a, b in zip(have, need, strict=False))


def _memory(page: int | PageSize | None) -> str:
    if page is None or page is PageSize.ANY:
        return "memory"
    size = page if isinstance(page, PageSize) else page_name(page)
    return f"memory in {size} pages"
