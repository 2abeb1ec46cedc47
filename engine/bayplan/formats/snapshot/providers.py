"""A host's child and sharing providers, in a snapshot."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from bayplan.formats import Doc, fields, filled
from bayplan.formats.fields import FieldError
from bayplan.formats.snapshot import parts
from bayplan.model.fleet import Fleet, Host
from bayplan.model.provider import ROOT, Provider, summed


def read_host(
    name: str, found: Mapping[str, Any], sharing: Mapping[str, Any]
) -> Host:
    """`sharing` has the snapshot's sharing providers, by name."""
    settings = dict(found)
    children, shares = (
        settings.pop("providers", {}),
        settings.pop("shares", ()),
    )
    host = Host(name, **settings)
    if not (children or shares):
        return host
    try:
        others = [_child(each, children) for each in children]
        for each in sorted(shares):
            fields.known(each, sharing, "sharing provider", "shares")
            if each in children:
                raise FieldError(f"{each!r} is also a child's name", "shares")
            others.append(Provider(each, **sharing[each], sharing=True))
    except FieldError as error:
        raise error.under("hosts", name) from None
    if host.nested_traits:
        raise FieldError(
            "is only for a host without providers",
            "hosts",
            name,
            "nested_traits",
        )
    # The capacity of a nested class is a sum already.
    own = dict(host.inventories)
    sums = {n: own.pop(n) for n in host.nested_classes & own.keys()}
    root = Provider(ROOT, own, host.traits)
    host = host.with_providers(parts.interned((root, *others)), {})
    return dataclasses.replace(host, inventories={**host.inventories, **sums})


def _child(name: str, children: Mapping[str, Any]) -> Provider:
    seen, at = {name}, name
    while at := children[at].get("parent", ROOT):
        if at in seen or at not in children:
            why = "leads round in a circle" if at in seen else "is not listed"
            raise FieldError(f"{at!r} {why}", "providers", name, "parent")
        seen.add(at)
    return Provider(name, **children[name])


def write_host(host: Host) -> Doc:
    """Return the host's capacity, and what its providers add to that."""
    if not host.providers:
        return {"capacity": parts.write_capacity(host.inventories)} | filled(
            {
                "nested_classes": sorted(host.nested_classes),
                "nested_traits": sorted(host.nested_traits),
            }
        )
    root, *others = host.providers
    plain = summed(host.providers, {})
    # These count the overuse of a child as capacity.
    sums = {
        name: inventory
        for name, inventory in host.inventories.items()
        if inventory != plain[name] and name not in root.inventories
    }
    capacity = parts.write_capacity({**root.inventories, **sums})
    return {"capacity": capacity} | filled(
        {
            "nested_classes": sorted(sums),
            "providers": {p.name: _write(p) for p in others if not p.sharing},
            "shares": [p.name for p in others if p.sharing],
        }
    )


def write_sharing(fleet: Fleet) -> Doc:
    return {n: _write(p) for n, p in sorted(fleet.sharing_providers.items())}


def _write(provider: Provider) -> Doc:
    return filled(
        {
            "capacity": parts.write_capacity(provider.inventories),
            "traits": sorted(provider.traits),
            "parent": provider.parent,
        }
    )
