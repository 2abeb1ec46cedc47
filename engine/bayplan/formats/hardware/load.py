"""How full each of a host's cells is, for listings and pages."""

from collections import Counter
from collections.abc import Iterable, Iterator

from bayplan.formats import Doc
from bayplan.formats.hardware import values
from bayplan.model.cloud import Cloud
from bayplan.model.hardware import fit
from bayplan.model.hardware.claim import Claim, Usage
from bayplan.model.hardware.host import Hardware, PciPool, page_name
from bayplan.model.resources import MEMORY_MB, PCPU

# By a cell's id, or None for devices in no cell, and a resource's name.
Load = Counter[tuple[int | None, str]]


def write(cloud: Cloud, host: str) -> list[Doc]:
    """Return each cell's `capacity`, and what is `used` and `held` of it."""
    if not (hardware := cloud.fleet[host].hardware):
        return []
    loads = {
        "used": of(hardware, cloud.hardware_claims.get(host, {}).values()),
        "held": of(hardware, _held(cloud, host, hardware)),
    }
    cells: dict[int | None, dict[str, int]] = {}
    for (cell, name), amount in _capacity(hardware).items():
        if amount > 0:
            cells.setdefault(cell, {})[name] = amount
    return [
        {"cell": cell, "capacity": capacity}
        | {
            key: {name: load[cell, name] for name in capacity}
            for key, load in loads.items()
        }
        for cell, capacity in cells.items()
    ]


def of(hardware: Hardware, claims: Iterable[Claim]) -> Load:
    load, usage = Load(), Usage.of(hardware, claims)
    for cell, used in zip(hardware.cells, usage.cells, strict=True):
        load[cell.id, PCPU] = len(used.pinned)
        load[cell.id, MEMORY_MB] = used.ram_mb
        for pages, count in zip(cell.pages, used.pages, strict=True):
            load[cell.id, _pages(pages.size_kb)] = count
    for pool, count in zip(hardware.pci, usage.pci, strict=True):
        load[pool.cell, _device(pool)] += count
    return load


def _capacity(hardware: Hardware) -> Load:
    load = Load()
    for cell in hardware.cells:
        load[cell.id, PCPU] = len(cell.dedicated)
        load[cell.id, MEMORY_MB] = cell.ram_mb
        # The smallest pages are only the rest of the memory.
        for size_kb, total, reserved in cell.pages[1:]:
            load[cell.id, _pages(size_kb)] = total - reserved
    for pool in hardware.pci:
        load[pool.cell, _device(pool)] += pool.count
    return load


def _held(cloud: Cloud, host: str, hardware: Hardware) -> Iterator[Claim]:
    """Yield what the held servers would get, if each hold came in turn."""
    state = cloud.hardware_state(host)
    usage = state.usage
    for guest in (guest for hold in state.held for guest in hold):
        if claim := fit.likeliest(hardware, state.ratios, usage, guest):
            usage = usage.plus(hardware, claim)
            yield claim


def _pages(size_kb: int) -> str:
    return f"pages:{page_name(size_kb)}"


def _device(pool: PciPool) -> str:
    return f"pci:{values.write_tags(pool.tags).get('device', '*:*')}"
