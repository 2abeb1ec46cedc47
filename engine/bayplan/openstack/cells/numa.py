"""A host's NUMA cells and its servers' claims on them, from Nova's rows."""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from bayplan.model.cloud import UNREAD
from bayplan.model.hardware import pinning
from bayplan.model.hardware.claim import CellClaim, CellUsage, Claim
from bayplan.model.hardware.fit import NO_SIZE
from bayplan.model.hardware.host import Cell, Pages
from bayplan.openstack.cells import objects

_Claims = tuple[CellClaim, ...]


class ServerRow(NamedTuple):
    key: str
    # False for the other end of a move.
    is_here: bool
    numa_topology: str | None
    migration_context: str | None


class HostCells(NamedTuple):
    cells: tuple[Cell, ...]
    usage: tuple[CellUsage, ...]
    # Releases whose cells have no socket also try them in a fixed order.
    ranked: bool


@functools.lru_cache(maxsize=1024)
def of_host(numa_topology: str | None) -> HostCells:
    topology = objects.load(numa_topology)
    listed = objects.fields(topology)["cells"] if topology else ()
    found = list(map(objects.fields, listed))
    return HostCells(
        tuple(map(_cell, found)),
        tuple(map(_usage, found)),
        all("socket" in each for each in found),
    )


def claims(host: HostCells, servers: Iterable[ServerRow]) -> dict[str, Claim]:
    """Share the usage in the host's row out, and give UNREAD what is left."""
    cells = {cell.id: cell for cell in host.cells}
    left = dict(zip(cells, host.usage, strict=True))
    found = {}
    for row in sorted(servers, key=lambda row: bool(row.migration_context)):
        own = _of_server(objects.load(row.numa_topology), cells)
        # A server's row changes its host and its pins at different times, so
        # only the host's row tells which end of a move this is.
        if row.migration_context or not row.is_here:
            ends = [own, *_ends(row.migration_context, cells)]
            ends.sort(key=lambda end: (end == own) != row.is_here)
            own = next((e for e in ends if e and _within(e, cells, left)), ())
        for part in own:
            left[part.cell] = left[part.cell].plus(cells[part.cell], part, -1)
        if own:
            found[row.key] = Claim(own)
    rest = tuple(p for at in cells for p in _as_claims(cells[at], left[at]))
    return found | {UNREAD: Claim(rest)} if rest else found


def page_size(size_kb: int | None) -> int | None:
    """Nova writes `small`, `large` and `any` as negative numbers."""
    return size_kb and max(size_kb, NO_SIZE)


def _pages(cell: dict[str, Any]) -> list[dict[str, Any]]:
    found = map(objects.fields, cell["mempages"])
    return sorted(found, key=lambda each: each["size_kb"])


def _cell(found: dict[str, Any]) -> Cell:
    tied = found.get("network_metadata")
    networks = objects.fields(tied) if tied else {}
    return _shared(
        Cell(
            int(found["id"]),
            int(found["memory"]),
            frozenset(found["cpuset"]),
            frozenset(found["pcpuset"]),
            tuple(map(frozenset, found["siblings"])),
            tuple(
                Pages(each["size_kb"], each["total"], each.get("reserved", 0))
                for each in _pages(found)
            ),
            found.get("socket"),
            frozenset(networks.get("physnets", ())),
            networks.get("tunneled", False),
        )
    )


@functools.lru_cache(maxsize=1024)
def _shared(cell: Cell) -> Cell:
    return cell


def _usage(found: dict[str, Any]) -> CellUsage:
    return CellUsage(
        tuple(sorted(found["pinned_cpus"])),
        int(found["cpu_usage"]),
        int(found["memory_usage"]),
        tuple(int(each["used"]) for each in _pages(found)),
    )


def _ends(context: str | None, cells: dict[int, Cell]) -> list[_Claims]:
    if not (move := objects.load(context)):
        return []
    move = objects.fields(move)
    ends = move.get("new_numa_topology"), move.get("old_numa_topology")
    return [_of_server(end, cells) for end in ends]


def _of_server(topology: Any, cells: dict[int, Cell]) -> _Claims:
    listed = objects.fields(topology)["cells"] if topology else ()
    found = map(objects.fields, listed)
    return tuple(_claim(f, cells[f["id"]]) for f in found if f["id"] in cells)


def _claim(found: dict[str, Any], cell: Cell) -> CellClaim:
    pins = frozenset((found.get("cpu_pinning_raw") or {}).values())
    emulator = frozenset(found.get("cpuset_reserved") or ())
    isolates = found.get("cpu_thread_policy") == "isolate"
    # Before Victoria, `cpuset` had the pinned CPUs too.
    dedicated = found.get("cpu_policy") == "dedicated"
    return CellClaim(
        cell.id,
        int(found["memory"]),
        0 if dedicated else len(found["cpuset"]),
        pins,
        emulator,
        pinning.siblings(cell, pins | emulator) if isolates else frozenset(),
        page_size(found.get("pagesize")),
    )


def _within(
    claim: Sequence[CellClaim],
    cells: dict[int, Cell],
    usage: dict[int, CellUsage],
) -> bool:
    for part in claim:
        used = usage[part.cell]
        after = used.plus(cells[part.cell], part, -1)
        if Counter(part.cpus) - Counter(used.pinned):
            return False
        if min(after.shared, after.ram_mb, *after.pages) < 0:
            return False
    return True


def _as_claims(cell: Cell, used: CellUsage) -> Iterator[CellClaim]:
    ram_mb = used.ram_mb
    for pages, count in zip(cell.pages, used.pages, strict=True):
        if (size_mb := count * pages.size_kb // 1024) > 0:
            yield CellClaim(cell.id, size_mb, page_kb=pages.size_kb)
            ram_mb -= size_mb
    if used.pinned or used.shared > 0 or ram_mb > 0:
        yield CellClaim(
            cell.id,
            max(ram_mb, 0),
            max(used.shared, 0),
            frozenset(used.pinned),
            page_kb=NO_SIZE if ram_mb > 0 else None,
        )
