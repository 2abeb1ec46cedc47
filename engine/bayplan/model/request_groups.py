"""The request groups that Nova sends to Placement for one server."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from bayplan.model import features
from bayplan.model.flavor import Demand, Flavor
from bayplan.model.hardware import constraints
from bayplan.model.hardware.guest import Guest, RequestGroup
from bayplan.model.hardware.host import PciAlias
from bayplan.model.image import Image
from bayplan.model.policy import PlacementPolicy
from bayplan.model.resources import Amounts, added, in_placement

# Those of Placement's that a PCI device may have.
_STANDARD_CLASSES = ("FPGA", "PCI_DEVICE", "PGPU", "SRIOV_NET_VF", "VGPU")
# No host has as many, so a larger count need not be spelt out.
_MOST_DEVICES = 10_000


def with_groups(
    demand: Demand, more: Sequence[RequestGroup], nested: Collection[str]
) -> Demand:
    """Add numbered groups, such as a port's, with their resources.

    `nested` is `Fleet.nested`. A demand that has nothing to do with providers
    other than a host's root is returned as it is.
    """
    groups = (*demand.groups, *more)
    resources = added(demand.resources, total(more))
    barred = (f"!{trait}" for trait in demand.forbidden_traits)
    asked = (*resources, *demand.unnumbered_traits, *barred)
    if not (groups or any(name in nested for name in asked)):
        return demand
    # The root gives what no other provider has, so host filters judge that.
    rest = added(in_placement(resources), total(groups), -1)
    unnumbered = RequestGroup.of(
        rest,
        (trait for trait in demand.unnumbered_traits if trait in nested),
        demand.forbidden_traits,
    )._replace(numbered=False)
    guest = (demand.guest or Guest())._replace(
        groups=(*groups, unnumbered), isolate=demand.isolate
    )
    return replace(demand, resources=resources, groups=groups, guest=guest)


def total(groups: Iterable[RequestGroup]) -> Amounts:
    amounts: Amounts = {}
    for group in groups:
        amounts = added(amounts, dict(group.resources))
    return amounts


def of_devices(policy: PlacementPolicy, flavor: Flavor) -> list[RequestGroup]:
    """With PCI in Placement, each device of an alias is a group of its own."""
    if not (
        policy.pci_in_placement and constraints.ALIAS in flavor.extra_specs
    ):
        return []
    by_name = {alias.name: alias for alias in policy.pci_aliases or ()}
    try:
        guest = constraints.guest_of(flavor, Image(), policy.pci_aliases)
    except constraints.Conflict:
        return []
    groups = []
    for at, request in enumerate(guest.pci if guest else ()):
        alias = by_name[request.name]
        # Nova takes a name for a custom trait's unless a standard one has it.
        traits = frozenset(frozenset([t, _custom(t)]) for t in alias.traits)
        group = RequestGroup(((_class_of(alias), 1),), traits, pci=at)
        groups += [group] * min(request.count, _MOST_DEVICES)
    return groups


def _class_of(alias: PciAlias) -> str:
    if name := (alias.resource_class or "").upper():
        return name if name in _STANDARD_CLASSES else _custom(name)
    tags = dict(alias.specs[0])
    return _custom(f"PCI_{tags.get('vendor_id')}_{tags.get('product_id')}")


def _custom(name: str) -> str:
    if name.upper().startswith("CUSTOM_"):
        return name.upper()
    return features.trait_name("CUSTOM", name)


def unnumbered(amounts: Amounts, guest: Guest | None) -> Amounts:
    """Return the part of a server's amounts that is in no numbered group."""
    numbered = (each for each in (guest or Guest()).groups if each.numbered)
    return added(amounts, total(numbered), -1)
