"""A host's child and sharing providers, in a snapshot."""

import contextlib
import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from bayplan.formats import Doc, fields, filled
from bayplan.formats.fields import FieldError
from bayplan.formats.snapshot import parts
from bayplan.model.cloud import Cloud
from bayplan.model.fleet import Fleet, Host
from bayplan.model.hardware import candidates, tree
from bayplan.model.hardware.claim import Claim, Usage
from bayplan.model.hardware.guest import Guest
from bayplan.model.hardware.host import Hardware
from bayplan.model.hardware.state import HardwareState
from bayplan.model.hardware.tree import Share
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
    for at, pool in enumerate(host.hardware.pci if host.hardware else ()):
        if pool.provider and pool.provider not in children:
            problem = f"no provider {fields.shown(pool.provider)}"
            raise FieldError(problem, "hosts", name, "pci", at, "provider")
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


def check(cloud: Cloud, host: str, shares: Iterable[Share]) -> None:
    """Check what a consumer is said to have of a host's providers."""
    own = cloud.fleet[host].providers if host in cloud.fleet else ()
    has = {p.name: p.inventories for p in own if not p.sharing}
    for provider, resource, _ in shares:
        if resource not in has.get(provider, ()):
            raise FieldError(
                f"its host has no {fields.shown(provider)} with {resource}",
                "providers",
            )


def likeliest(
    state: HardwareState, usage: Usage, guest: Guest
) -> Claim | None:
    """Return what a server would be given, if it fits."""
    with contextlib.suppress(tree.TooMany):
        for claim, _ in candidates.arrivals(
            state.hardware, state.tree, state.ratios, usage, guest
        ):
            return claim
    return None


def completed(
    state: HardwareState, usage: Usage, guest: Guest, claim: Claim
) -> Claim:
    """Add the providers that go with a server's cells and devices."""
    assert state.tree
    pools = (state.hardware or Hardware()).pci
    names = {pools[at].provider for at in claim.pci}
    own = {at for name, at in state.tree.position.items() if name in names}
    request = tree.request_of(state.tree, guest)
    parts = list(request.parts)
    for at, group in enumerate(g for g in guest.groups if g.numbered):
        if own and group.pci is not None:
            able = tuple(p for p in parts[at].providers if p in own)
            parts[at] = parts[at]._replace(providers=able)
    request = request._replace(parts=tuple(parts))
    free = state.tree.free(usage.tree.settled)
    with contextlib.suppress(tree.TooMany):
        if (chosen := tree.first(state.tree, request, free)) is not None:
            return claim._replace(providers=state.tree.shares(request, chosen))
    raise FieldError(
        "it does not fit the providers that its host has left; give each "
        "server there its providers"
    )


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
