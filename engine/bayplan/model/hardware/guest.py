"""What a server asks of a host, beyond amounts that add up."""

import enum
from typing import NamedTuple

from bayplan.model.hardware.host import PciPolicy, Tags


class ThreadPolicy(enum.StrEnum):
    PREFER = "prefer"
    ISOLATE = "isolate"
    REQUIRE = "require"


class PageSize(enum.StrEnum):
    SMALL = "small"
    LARGE = "large"
    ANY = "any"


class GuestCell(NamedTuple):
    # Numbers of CPUs.
    shared: int
    pinned: int
    ram_mb: int


class PciRequest(NamedTuple):
    # What messages call it, such as an alias.
    name: str
    count: int  # type: ignore[assignment]
    # As in PciAlias.
    specs: tuple[Tags, ...]
    policy: PciPolicy = PciPolicy.LEGACY


class Guest(NamedTuple):
    # Each takes a host cell of its own. With none, no cell is charged.
    cells: tuple[GuestCell, ...] = ()
    threads: ThreadPolicy = ThreadPolicy.PREFER
    # Whether its first cell pins one more CPU, for the emulator.
    emulator: bool = False
    # In KiB, if it is a number.
    page: int | PageSize | None = None
    pci: tuple[PciRequest, ...] = ()
    # The networks of its ports, which a host may tie to cells.
    physnets: frozenset[str] = frozenset()
    tunneled: bool = False
    # False if it asks for more than is here, such as an alias not known.
    known: bool = True

    @property
    def pinned(self) -> int:
        """How many CPUs it pins, the emulator's too."""
        return sum(cell.pinned for cell in self.cells) + self.emulator
