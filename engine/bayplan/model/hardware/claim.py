"""What Nova gives a server on a host, and the sum of that over a host."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from bayplan.model.hardware.host import Cell, Hardware
from bayplan.model.hardware.tree import Share, totals
from bayplan.model.hardware.tree_usage import TreeUsage


class CellClaim(NamedTuple):
    # A Cell.id.
    cell: int
    ram_mb: int = 0
    # The number of its CPUs that are not pinned.
    shared: int = 0
    pinned: frozenset[int] = frozenset()
    emulator: frozenset[int] = frozenset()
    # The other threads of its cores, which the policy `isolate` keeps idle.
    idle: frozenset[int] = frozenset()
    # None if it asked for no size. It then counts against the smallest.
    page_kb: int | None = None

    @property
    def cpus(self) -> frozenset[int]:
        return self.pinned | self.emulator | self.idle


class Claim(NamedTuple):
    # In the order of the guest's cells.
    cells: tuple[CellClaim, ...] = ()
    # For each device, the position of its pool in Hardware.pci, ascending.
    pci: tuple[int, ...] = ()
    # What it has of the classes that child providers have, sorted.
    providers: tuple[Share, ...] = ()

    def merged(self, other: "Claim") -> "Claim":
        pci = tuple(sorted(self.pci + other.pci))
        providers = totals(self.providers + other.providers)
        return Claim(self.cells + other.cells, pci, providers)


class CellUsage(NamedTuple):
    # Ascending. Nova has been known to pin two servers to one CPU.
    pinned: tuple[int, ...]
    shared: int
    ram_mb: int
    # By size, in the order of Cell.pages.
    pages: tuple[int, ...]

    def plus(self, cell: Cell, claim: CellClaim, sign: int) -> "CellUsage":
        pinned: Iterable[int] = (*self.pinned, *claim.cpus)
        if sign < 0:
            pinned = (Counter(self.pinned) - Counter(claim.cpus)).elements()
        pages = list(self.pages)
        for at, (size_kb, *_) in enumerate(cell.pages):
            if claim.page_kb == size_kb or (claim.page_kb is None and not at):
                pages[at] += sign * (claim.ram_mb * 1024 // size_kb)
        return CellUsage(
            tuple(sorted(pinned)),
            self.shared + sign * claim.shared,
            self.ram_mb + sign * claim.ram_mb,
            tuple(pages),
        )

    def free_cpus(self, cell: Cell) -> frozenset[int]:
        return cell.dedicated.difference(self.pinned)

    def free_kb(self, cell: Cell) -> dict[int, int]:
        """Return the memory that is left in pages of each size."""
        return {
            size_kb: (total - reserved - used) * size_kb
            for (size_kb, total, reserved), used in zip(
                cell.pages, self.pages, strict=True
            )
        }


class Usage(NamedTuple):
    # In the orders of Hardware.cells and Hardware.pci.
    cells: tuple[CellUsage, ...]
    pci: tuple[int, ...]
    tree: TreeUsage = TreeUsage()

    @classmethod
    def of(cls, hardware: Hardware, claims: Iterable[Claim] = ()) -> "Usage":
        usage = cls(
            tuple(
                CellUsage((), 0, 0, (0,) * len(cell.pages))
                for cell in hardware.cells
            ),
            (0,) * len(hardware.pci),
        )
        for claim in claims:
            usage = usage.plus(hardware, claim)
        return usage

    def plus(self, hardware: Hardware, claim: Claim, sign: int = 1) -> "Usage":
        """Add a claim or, with a sign of -1, take it away."""
        cells, pci = list(self.cells), list(self.pci)
        for part in claim.cells:
            for at, cell in enumerate(hardware.cells):
                if cell.id == part.cell:
                    cells[at] = cells[at].plus(cell, part, sign)
        for pool in claim.pci:
            if pool < len(pci):
                pci[pool] += sign
        change = self.tree.plus if sign > 0 else self.tree.minus
        return Usage(tuple(cells), tuple(pci), change(claim.providers))

    def free_devices(self, hardware: Hardware) -> list[int]:
        """Return how many devices each pool can still give."""
        pools = list(zip(hardware.pci, self.pci, strict=True))
        free = [max(0, pool.count - used) for pool, used in pools]
        for at, (pool, used) in enumerate(pools):
            if pool.parent is not None:
                if used:
                    free[pool.parent] = 0
                if self.pci[pool.parent]:
                    free[at] = 0
        return free
