"""A host's NUMA cells and PCI devices, without their usage."""

import enum
from typing import NamedTuple

# Properties of a device in lower case, named as in Nova's device_spec:
# vendor_id, product_id, dev_type, physical_network, live_migratable and so on.
Tags = frozenset[tuple[str, str]]
PHYSNET_TAG = "physical_network"
# In KiB.
PAGE_UNITS = {"G": 1024**2, "M": 1024, "K": 1}


def page_name(size_kb: int) -> str:
    unit = next(name for name, kb in PAGE_UNITS.items() if not size_kb % kb)
    return f"{size_kb // PAGE_UNITS[unit]}{unit}"


class PciPolicy(enum.StrEnum):
    """Where a device may be, given the cells that its server is in."""

    REQUIRED = "required"
    # In them, or in no cell.
    LEGACY = "legacy"
    SOCKET = "socket"
    PREFERRED = "preferred"


class Pages(NamedTuple):
    size_kb: int
    total: int
    reserved: int = 0


class Cell(NamedTuple):
    # Nova's id for it. Ids need not be consecutive.
    id: int
    ram_mb: int
    # The two are equal on a host that configures neither set.
    shared: frozenset[int]
    dedicated: frozenset[int]
    # The threads of each core, in Nova's order.
    siblings: tuple[frozenset[int], ...]
    # The smallest first.
    pages: tuple[Pages, ...]
    socket: int | None = None
    # The networks that the operator has tied to this cell.
    physnets: frozenset[str] = frozenset()
    tunneled: bool = False

    @property
    def threads(self) -> int:
        return max(map(len, self.siblings), default=1)


class PciPool(NamedTuple):
    """Devices that Nova does not tell apart."""

    tags: Tags
    count: int = 1  # type: ignore[assignment]
    # A Cell.id.
    cell: int | None = None
    # For virtual functions: the position of their physical function's pool,
    # if that can be passed through too. Using either rules out the other.
    parent: int | None = None
    # With PCI in Placement: the Provider.name that counts its devices.
    provider: str | None = None


class PciAlias(NamedTuple):
    name: str
    # A device matches if it has all the tags of any one of these.
    specs: tuple[Tags, ...]
    policy: PciPolicy = PciPolicy.LEGACY
    # As nova.conf has them. They count only with PCI in Placement.
    resource_class: str | None = None
    traits: frozenset[str] = frozenset()


class Hardware(NamedTuple):
    cells: tuple[Cell, ...] = ()
    # In Nova's order.
    pci: tuple[PciPool, ...] = ()
    # Nova's packing_host_numa_cells_allocation_strategy. None for the
    # releases before it, which try cells in the order of their ids.
    pack: bool | None = False
    # False if its usage was inferred, so that no refusal can rest on it.
    exact: bool = True
