"""What a server asks of a host, beyond amounts that add up."""

import enum
from collections.abc import Iterable, Mapping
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


class RequestGroup(NamedTuple):
    """One of the groups in Nova's query to Placement."""

    # Sorted by class.
    resources: tuple[tuple[str, int], ...]
    # Of each set of traits, any one is enough.
    required: frozenset[frozenset[str]] = frozenset()
    forbidden: frozenset[str] = frozenset()
    # One provider serves all of a numbered group, and has all its traits.
    numbered: bool = True
    # Groups with the same number, other than 0, are in one `same_subtree`.
    subtree: int = 0
    # With PCI in Placement: the position in Guest.pci that it is a device of.
    pci: int | None = None

    @classmethod
    def of(
        cls,
        resources: Mapping[str, int],
        required: Iterable[str] = (),
        forbidden: Iterable[str] = (),
    ) -> "RequestGroup":
        return cls(
            tuple(sorted((name, n) for name, n in resources.items() if n)),
            frozenset(frozenset([trait]) for trait in required),
            frozenset(forbidden),
        )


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
    # Set by `request_groups.with_groups`, if child providers may serve it.
    groups: tuple[RequestGroup, ...] = ()
    # Whether group_policy gives each numbered group a provider of its own.
    isolate: bool = False

    @property
    def needs_hardware(self) -> bool:
        """Whether its fit rests on more than Placement knows."""
        counted = {group.pci for group in self.groups}
        return bool(self.cells) or not counted.issuperset(range(len(self.pci)))

    @property
    def pinned(self) -> int:
        """How many CPUs it pins, the emulator's too."""
        return sum(cell.pinned for cell in self.cells) + self.emulator
