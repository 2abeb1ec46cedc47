"""A host's `numa` and `pci`, and a cloud's `pci_aliases`."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from bayplan.formats import Doc, fields, filled
from bayplan.formats.fields import FieldError
from bayplan.formats.hardware import values
from bayplan.model.hardware import cpu_sets
from bayplan.model.hardware.host import (
    Cell,
    Hardware,
    Pages,
    PciAlias,
    PciPolicy,
    PciPool,
)

# In place of a host's `numa`, or a cell's `socket`.
UNKNOWN = "unknown"
# Nova tries every order of a host's cells, and so does Bayplan.
MAX_CELLS = 64
MAX_POOLS = 4096

_SMALL_KB = 4


def parse(found: dict[str, Any]) -> Hardware | None:
    """Pop the keys of READERS from a host's record."""
    numa, pci = found.pop("numa", {}), tuple(found.pop("pci", ()))
    if numa == UNKNOWN:
        if pci:
            raise FieldError("is for a host whose numa is known", "pci")
        return None
    cells = _numbered(numa.get("cells", ()))
    ids = {cell.id for cell in cells}
    for at, pool in enumerate(pci):
        if cells and pool.cell not in (None, *ids):
            raise FieldError(f"no cell {pool.cell}", "pci", at, "cell")
        if pool.parent is not None and pool.parent >= len(pci):
            raise FieldError(f"no pool {pool.parent}", "pci", at, "parent")
        if pool.parent == at:
            raise FieldError("must be another pool", "pci", at, "parent")
    exact = not numa.get("inferred")
    return _shared(Hardware(cells, pci, numa.get("fill", False), exact))


def write(hardware: Hardware) -> Doc:
    numa = {
        "fill": "first" if hardware.pack is None else hardware.pack and "pack",
        "inferred": not hardware.exact,
    }
    cells = list(itertools.starmap(_write_cell, enumerate(hardware.cells)))
    pci = [
        values.write_tags(pool.tags)
        | _changed({"count": pool.count}, {"count": 1})
        | _changed({"cell": pool.cell, "parent": pool.parent}, {})
        | filled({"provider": pool.provider})
        for pool in hardware.pci
    ]
    return {"numa": filled(numa) | {"cells": cells}} | filled({"pci": pci})


def aliases(doc: object) -> tuple[PciAlias, ...]:
    found = fields.table(fields.name, _alias)(doc)
    return tuple(alias._replace(name=name) for name, alias in found.items())


def write_aliases(given: Sequence[PciAlias]) -> Doc:
    doc: Doc = {}
    for name, specs, policy, resource_class, traits, *_ in given:
        placed = {"resource_class": resource_class, "traits": sorted(traits)}
        more = {"numa_policy": str(policy)} | filled(placed)
        each = [values.write_tags(spec) | more for spec in specs]
        doc[name] = each if each[1:] else each[0]
    return doc


@functools.lru_cache(maxsize=1024)
def _shared(hardware: Hardware) -> Hardware:
    return hardware


def _changed(doc: Doc, defaults: Doc) -> Doc:
    return {key: doc[key] for key in doc if doc[key] != defaults.get(key)}


def _numa(value: object) -> Doc | str:
    return UNKNOWN if value == UNKNOWN else fields.record(value, _NUMA)


def _numbered(records: Sequence[Doc]) -> tuple[Cell, ...]:
    cells: list[Cell] = []
    for at, found in enumerate(records):
        number = found.get("id", at)
        cell = Cell(**{"id": number, "socket": number} | found)
        own = cell.shared | cell.dedicated
        for other in cells:
            if other.id == cell.id:
                raise FieldError(f"two cells have the id {number}", "numa")
            if both := own & (other.shared | other.dedicated):
                problem = f"two cells have the CPUs {cpu_sets.write(both)}"
                raise FieldError(problem, "numa")
        cells.append(cell)
    return tuple(cells)


def _cell(doc: object) -> Doc:
    found = fields.record(doc, _CELL, "ram_mb")
    shared = found.setdefault("shared", frozenset())
    dedicated = found.setdefault("dedicated", frozenset())
    if shared != dedicated and (both := shared & dedicated):
        raise FieldError(
            f"the CPUs {cpu_sets.write(both)} are both shared and dedicated"
        )
    if "siblings" in found and "threads" in found:
        raise FieldError("give either threads or siblings")
    cpus = sorted(shared | dedicated)
    cores = found.get("siblings") or _cores(cpus, found.pop("threads", 1))
    if sorted(itertools.chain(*cores)) != cpus:
        raise FieldError("must have each of the cell's CPUs once", "siblings")
    pages = _pages(found.get("pages", {}), found["ram_mb"])
    return found | {"siblings": tuple(cores), "pages": pages}


def _cores(cpus: Sequence[int], threads: int) -> list[frozenset[int]]:
    starts = range(0, len(cpus), threads)
    return [frozenset(cpus[at : at + threads]) for at in starts]


def _pages(given: dict[str, Doc], ram_mb: int) -> tuple[Pages, ...]:
    by_size = {values.page_kb(name): each for name, each in given.items()}
    small = by_size.pop(_SMALL_KB, {})
    pages = []
    for size_kb, each in sorted(by_size.items()):
        if "total" not in each:
            name = values.page_name(size_kb)
            raise FieldError("is required", "pages", name, "total")
        pages.append(Pages(size_kb, **each))
    if (rest := _rest(ram_mb, pages)) < 0 and "total" not in small:
        raise FieldError("come to more than the cell's ram_mb", "pages")
    # A host whose base pages are larger has none of these.
    if total := small.get("total", rest):
        pages.insert(0, Pages(_SMALL_KB, total, small.get("reserved", 0)))
    elif "total" not in small:
        pages.insert(0, Pages(_SMALL_KB, 0))
    return tuple(pages)


def _rest(ram_mb: int, pages: Sequence[Pages]) -> int:
    """Return how many small pages the larger ones leave."""
    huge_kb = sum(p.size_kb * p.total for p in pages if p.size_kb > _SMALL_KB)
    return (ram_mb * 1024 - huge_kb) // _SMALL_KB


def _write_cell(at: int, cell: Cell) -> Doc:
    doc = _changed(
        {
            "id": cell.id,
            "socket": UNKNOWN if cell.socket is None else cell.socket,
            "ram_mb": cell.ram_mb,
        },
        {"id": at, "socket": cell.id},
    )
    cpus = sorted(cell.shared | cell.dedicated)
    regular = list(cell.siblings) == _cores(cpus, cell.threads)
    return doc | filled(
        {
            "shared": cpu_sets.write(cell.shared),
            "dedicated": cpu_sets.write(cell.dedicated),
            "threads": regular and cell.threads > 1 and cell.threads,
            "siblings": not regular
            and list(map(cpu_sets.write, cell.siblings)),
            "pages": _write_pages(cell),
            "physnets": sorted(cell.physnets),
            "tunneled": cell.tunneled,
        }
    )


def _write_pages(cell: Cell) -> Doc:
    small = values.page_name(_SMALL_KB)
    doc: Doc = {small: 0} | {
        values.page_name(size_kb): (
            {"total": total, "reserved": reserved} if reserved else total
        )
        for size_kb, total, reserved in cell.pages
    }
    if Pages(_SMALL_KB, _rest(cell.ram_mb, cell.pages)) in cell.pages:
        del doc[small]
    return doc


def _page_counts(value: object) -> Doc:
    if not isinstance(value, dict):
        return {"total": _count(value)}
    return fields.record(value, {"total": _count, "reserved": _count})


def _page_key(value: object) -> str:
    return values.page_name(values.page_kb(value))


def _socket(value: object) -> int | None:
    return None if value == UNKNOWN else _count(value)


def _pool(doc: object) -> PciPool:
    found = fields.record(doc, _POOL)
    # Otherwise nothing that names a device or a network could ask for it.
    if not any(map(found.get, ("device", "tags", "provider"))):
        raise FieldError('is required, such as "10de:20b5"', "device")
    return PciPool(values.tags(found), **found)


def _alias(doc: object) -> PciAlias:
    if isinstance(doc, list) and doc:
        found = fields.list_of(_alias)(doc)
        if len({each.policy for each in found}) > 1:
            raise FieldError("its entries differ in numa_policy")
        specs = tuple(spec for each in found for spec in each.specs)
        return found[0]._replace(specs=specs)
    one = fields.record(doc, _ALIAS)
    policy = one.get("numa_policy", PciPolicy.LEGACY)
    placed = one.get("resource_class"), one.get("traits", frozenset())
    return PciAlias("", (values.tags(one),), policy, *placed)


_count = fields.whole(0, 2**40)
_CELL: fields.Readers = {
    "id": _count,
    "socket": _socket,
    "ram_mb": fields.whole(),
    "shared": values.cpus,
    "dedicated": values.cpus,
    "threads": fields.whole(1),
    "siblings": fields.list_of(values.cpus),
    "pages": fields.table(_page_key, _page_counts),
    "physnets": fields.word_set(),
    "tunneled": fields.flag,
}
_NUMA: fields.Readers = {
    "fill": fields.choice({"spread": False, "pack": True, "first": None}),
    "inferred": fields.flag,
    "cells": fields.list_of(_cell, MAX_CELLS),
}
_POOL: fields.Readers = {
    **values.DEVICE,
    "count": fields.whole(0, MAX_POOLS),
    "cell": _count,
    "parent": _count,
    "provider": fields.text,
}
_ALIAS: fields.Readers = {
    **values.DEVICE,
    "numa_policy": fields.member_of(PciPolicy),
    "resource_class": fields.text,
    "traits": fields.word_set(),
}
READERS: fields.Readers = {
    "numa": _numa,
    "pci": fields.list_of(_pool, MAX_POOLS),
}
