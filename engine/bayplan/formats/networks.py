"""A group's networks, and the addresses that its servers have on them."""

import ipaddress
import itertools
from typing import Any

from bayplan.formats import fields
from bayplan.formats.fields import FieldError
from bayplan.model.addresses import Address, Span
from bayplan.model.deployment import Group, Reserving

MAX_NETWORKS = 64
# Every step that is stored has its group's list, so it must be short.
MAX_LISTED = 256

DYNAMIC = "dynamic"
RESERVED = "reserved"


def settings(doc: object, usual: str = DYNAMIC) -> dict[str, Any]:
    """Read `networks`. One that is named twice means two interfaces."""
    listed = [doc] if isinstance(doc, str | int | dict) else doc
    entries = fields.list_of(_entry, MAX_NETWORKS)(listed)
    names = tuple(entry["name"] for entry in entries)
    reserving = []
    for at, entry in enumerate(entries):
        if (addresses := entry.get("addresses", usual)) == DYNAMIC:
            continue
        if names.count(entry["name"]) > 1:
            problem = "a network with reserved addresses can be named once"
            raise FieldError(problem, at)
        static = () if addresses == RESERVED else addresses
        reserving.append(Reserving(entry["name"], static))
    return {"networks": names, "reserving": tuple(reserving)}


def write(group: Group, usual: str = DYNAMIC) -> list[object]:
    said: dict[str, object] = {
        each.network: list(map(str, each.static)) or RESERVED
        for each in group.reserving
    }
    return [
        name
        if said.get(name, DYNAMIC) == usual
        else {"name": name, "addresses": said.get(name, DYNAMIC)}
        for name in group.networks
    ]


def address(value: object) -> Address:
    # YAML 1.1 reads 1:2:3:4:5:6:7:8 as a number, and Python would take it.
    if not isinstance(value, str):
        raise FieldError(
            f"expected an IP address, found {fields.shown(value)}; use quotes"
        )
    try:
        if "%" not in (word := fields.text(value).strip()):
            return ipaddress.ip_address(word)
    except ValueError:
        pass
    raise FieldError(f"{fields.shown(value)} is not an IP address")


def cidr(value: object) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
    try:
        return ipaddress.ip_network(fields.text(value).strip())
    except ValueError:
        raise FieldError(
            f"{fields.shown(value)} is not a network such as 192.0.2.0/24"
        ) from None


def span(value: object) -> Span:
    """Read an address, a range such as FIRST-LAST, or a CIDR block."""
    if isinstance(value, str) and "/" in value:
        block = cidr(value)
        return Span(block[0], block[-1])
    ends = value.split("-", 1) if isinstance(value, str) else [value]
    if len(ends) > 1 and not set(str(ends[1])) & set(".:"):
        raise FieldError(
            f"{fields.shown(value)} is not a range; give both ends in full, "
            "as in 192.0.2.10-192.0.2.12"
        )
    first, last = address(ends[0]), address(ends[-1])
    if first.version != last.version or int(first) > int(last):
        raise FieldError(
            f"{fields.shown(value)} does not run up from one address to "
            "another of its family"
        )
    return Span(first, last)


def _addresses(value: object) -> str | tuple[Span, ...]:
    if isinstance(value, str) and not set(value) & set(".:"):
        return _mode(value)
    listed = value if isinstance(value, list | tuple) else [value]
    if len(listed) > MAX_LISTED:
        raise FieldError(
            f"{len(listed):,} entries, where the limit is {MAX_LISTED}; a "
            "range such as 192.0.2.10-192.0.2.99 counts as one"
        )
    if not (spans := tuple(fields.list_of(span)(listed))):
        raise FieldError("list an address, or say reserved or dynamic")
    rising = sorted(spans, key=lambda each: (each.version, int(each.first)))
    for earlier, later in itertools.pairwise(rising):
        if later.first in earlier:
            raise FieldError(f"{later.first} is listed twice")
    return spans


def _entry(doc: object) -> dict[str, Any]:
    if not isinstance(doc, dict):
        return {"name": fields.name(doc)}
    readers = {"name": fields.name, "addresses": _addresses}
    return fields.record(doc, readers, "name")


_mode = fields.choice({DYNAMIC: DYNAMIC, RESERVED: RESERVED})
