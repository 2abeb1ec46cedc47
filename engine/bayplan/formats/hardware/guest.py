"""What a held or planned server asks of cells and devices, as it is stored."""

from bayplan.formats import Doc, fields, filled
from bayplan.formats.hardware import values
from bayplan.model.hardware.guest import (
    Guest,
    GuestCell,
    PageSize,
    PciRequest,
    RequestGroup,
    ThreadPolicy,
)
from bayplan.model.hardware.host import PciPolicy, Tags


def write(guest: Guest) -> Doc:
    page = guest.page
    doc = {
        "cells": [cell._asdict() for cell in guest.cells],
        "threads": guest.threads is not ThreadPolicy.PREFER
        and str(guest.threads),
        "emulator": guest.emulator,
        "page": str(page) if isinstance(page, PageSize) else page,
        "pci": list(map(_write_request, guest.pci)),
        "physnets": sorted(guest.physnets),
        "tunneled": guest.tunneled,
        "groups": list(map(_write_group, guest.groups)),
        "isolate": guest.isolate,
    }
    return filled(doc) | ({} if guest.known else {"known": False})


def parse(doc: object) -> Guest:
    found = fields.record(doc, _GUEST)
    for key in found.keys() & {"cells", "pci", "groups"}:
        found[key] = tuple(found[key])
    return Guest(**found)


def _write_request(request: PciRequest) -> Doc:
    return {
        "name": request.name,
        "count": request.count,
        "specs": list(map(values.write_tags, request.specs)),
        "policy": str(request.policy),
    }


def _write_group(group: RequestGroup) -> Doc:
    doc = {
        "required": sorted(map(sorted, group.required)),
        "forbidden": sorted(group.forbidden),
        "unnumbered": not group.numbered,
        "subtree": group.subtree,
    }
    device = {} if group.pci is None else {"pci": group.pci}
    return {"resources": dict(group.resources)} | filled(doc) | device


def _group(doc: object) -> RequestGroup:
    found = fields.record(doc, _GROUP, "resources")
    return RequestGroup(
        tuple(sorted(found.pop("resources").items())),
        frozenset(found.pop("required", ())),
        numbered=not found.pop("unnumbered", False),
        **found,
    )


def _cell(doc: object) -> GuestCell:
    return GuestCell(**fields.record(doc, _CELL, *_CELL))


def _page(value: object) -> int | PageSize:
    if isinstance(value, int):
        return fields.whole(1, 2**64)(value)
    return fields.member_of(PageSize)(value)


def _spec(doc: object) -> Tags:
    return values.tags(fields.record(doc, values.DEVICE))


def _request(doc: object) -> PciRequest:
    found = fields.record(doc, _REQUEST, *_REQUEST)
    return PciRequest(specs=tuple(found.pop("specs")), **found)


_CELL: fields.Readers = dict.fromkeys(GuestCell._fields, fields.whole())
_REQUEST: fields.Readers = {
    "name": fields.text,
    "count": fields.whole(),
    "specs": fields.list_of(_spec),
    "policy": fields.member_of(PciPolicy),
}
_GROUP: fields.Readers = {
    "resources": fields.table(fields.text, fields.whole(1, 2**64)),
    "required": fields.list_of(fields.word_set()),
    "forbidden": fields.word_set(),
    "unnumbered": fields.flag,
    "subtree": fields.whole(),
    "pci": fields.whole(),
}
_GUEST: fields.Readers = {
    "groups": fields.list_of(_group),
    "isolate": fields.flag,
    "cells": fields.list_of(_cell),
    "threads": fields.member_of(ThreadPolicy),
    "emulator": fields.flag,
    "page": _page,
    "pci": fields.list_of(_request),
    "physnets": fields.word_set(),
    "tunneled": fields.flag,
    "known": fields.flag,
}
