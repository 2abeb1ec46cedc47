"""A server's `cells` and `pci`: the cells and devices that it has."""

from bayplan.formats import Doc, fields, filled
from bayplan.formats.hardware import values
from bayplan.model.hardware import cpu_sets
from bayplan.model.hardware.claim import CellClaim, Claim
from bayplan.model.hardware.fit import NO_SIZE
from bayplan.model.hardware.tree import Share, totals
from bayplan.model.provider import ROOT


def summary(claim: Claim | None) -> Doc:
    """Write only what Nova chose. The rest follows from flavor and image."""
    if claim is None:
        return {}
    cells, pci, *_ = claim
    return filled({"cells": list(map(_chosen, cells)), "pci": list(pci)})


def write(claim: Claim) -> Doc:
    cells = [
        _chosen(cell)
        | filled(
            {
                "ram_mb": cell.ram_mb,
                "shared": cell.shared,
                "idle": cpu_sets.write(cell.idle),
                "page_left_open": cell.page_kb == NO_SIZE,
            }
        )
        for cell in claim.cells
    ]
    return filled({"cells": cells, "pci": list(claim.pci)}) | providers(claim)


def providers(claim: Claim) -> Doc:
    doc: dict[str, dict[str, int]] = {}
    for provider, resource, amount in claim.providers:
        doc.setdefault(provider or _ROOT, {})[resource] = amount
    return filled({"providers": doc})


def parse(doc: object) -> Claim:
    return Claim(**fields.record(doc, READERS))


def _chosen(cell: CellClaim) -> Doc:
    return {"cell": cell.cell} | filled(
        {
            "pinned": cpu_sets.write(cell.pinned),
            "emulator": cpu_sets.write(cell.emulator),
            "page": cell.page_kb and values.page_name(cell.page_kb),
        }
    )


def _cell(doc: object) -> CellClaim:
    found = fields.record(doc, _CELL, "cell")
    left_open = found.pop("page_left_open", False)
    page_kb = found.pop("page", NO_SIZE if left_open else None)
    return CellClaim(page_kb=page_kb, **found)


def _cells(doc: object) -> tuple[CellClaim, ...]:
    return tuple(fields.list_of(_cell)(doc))


def _pci(doc: object) -> tuple[int, ...]:
    return tuple(sorted(fields.list_of(fields.whole())(doc)))


def _providers(doc: object) -> tuple[Share, ...]:
    amounts = fields.table(fields.text, fields.whole())
    return totals(
        Share(ROOT if provider == _ROOT else provider, resource, amount)
        for provider, own in fields.table(fields.text, amounts)(doc).items()
        for resource, amount in own.items()
    )


# Stands for the host's own provider.
_ROOT = "."
_CELL: fields.Readers = {
    "cell": fields.whole(),
    "pinned": values.cpus,
    "emulator": values.cpus,
    "page": values.page_kb,
    "ram_mb": fields.whole(),
    "shared": fields.whole(),
    "idle": values.cpus,
    "page_left_open": fields.flag,
}
READERS: fields.Readers = {
    "cells": _cells,
    "pci": _pci,
    "providers": _providers,
}
