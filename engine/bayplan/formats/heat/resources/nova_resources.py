"""The flavors, aggregates and quotas that a stack makes for itself."""

from bayplan.formats.heat.faults import Fault
from bayplan.formats.heat.language import pending
from bayplan.formats.heat.language.lazy import Lazy, given
from bayplan.formats.heat.resources.resource import (
    Resource,
    items,
    known_name,
    whole_number,
)
from bayplan.model import resources
from bayplan.model.flavor import Flavor
from bayplan.model.stack import StackAggregate, StackFlavor, StackQuota

FLAVOR = "OS::Nova::Flavor"
AGGREGATE = "OS::Nova::HostAggregate"
QUOTA = "OS::Nova::Quota"
TYPES = FLAVOR, AGGREGATE, QUOTA

_LIMITS = {
    "cores": resources.VCPU,
    "instances": resources.INSTANCES,
    "ram": resources.MEMORY_MB,
    "server_group_members": resources.GROUP_MEMBERS,
}


def flavor(of: Resource) -> StackFlavor:
    properties = of.properties
    name, flavor_id = (_name(properties[key]) for key in ("name", "flavorid"))
    vcpus, ram = (_amount(properties[key], 1) for key in ("vcpus", "ram"))
    public = str(properties["is_public"].value()).lower() != "false"
    tenants = [] if public else items(properties["tenants"])
    # With no tenants it is open to the stack's project, as it may be with
    # any that are not known.
    closed = tenants and pending.is_settled(tenants)
    found = Flavor(
        name or f"{of.family} (in the stack)",
        vcpus,
        ram,
        disk_gb=_amount(properties["disk"], 0),
        ephemeral_gb=_amount(properties["ephemeral"], 0),
        swap_mb=_amount(properties["swap"], 0),
        extra_specs=_texts(properties["extra_specs"]),
        id=None if flavor_id == "auto" else flavor_id,
        projects=frozenset(map(str, tenants)) if closed else None,
    )
    return StackFlavor(of.path, found, named=name is not None)


def aggregate(of: Resource) -> StackAggregate:
    properties, hosts = of.properties, of.properties["hosts"]
    metadata = _texts(properties["metadata"])
    if zone := known_name(properties["availability_zone"]):
        if ":" in zone:
            place = properties["availability_zone"].place
            raise Fault("a zone's name cannot contain ':'", place)
        metadata["availability_zone"] = zone
    names = (known_name(given(each, hosts.place)) for each in items(hosts))
    name = _name(properties["name"]) or f"{of.path} (in the stack)"
    return StackAggregate(of.path, name, tuple(filter(None, names)), metadata)


def quota(of: Resource) -> StackQuota:
    limits = {}
    for key, name in _LIMITS.items():
        if (value := of.properties[key].value()) is not None:
            unlimited = str(value) == "-1"
            limits[name] = -1 if unlimited else _amount(of.properties[key], 0)
    project = of.properties["project"]
    own = of.definition.written_in.parameter("OS::project_id")
    if own and project.value() == own.value():
        return StackQuota(None, limits)
    if made := of.referent(project.value()):
        # A project that the stack makes is not the one that it is in.
        return StackQuota(made.path, {})
    if (named := known_name(project)) is None:
        raise Fault("is required", project.place)
    return StackQuota(named, limits)


def _name(of: Lazy) -> str | None:
    """Read a name, which need not be known."""
    return known_name(of) if pending.is_settled(of.value()) else None


def _amount(of: Lazy, least: int) -> int:
    number = whole_number(of, default=None if least else 0)
    if not least <= number <= resources.MAX_AMOUNT:
        wanted = f"from {least} to {resources.MAX_AMOUNT:,}"
        raise Fault(f"expected a whole number, {wanted}", of.place)
    return number


def _texts(of: Lazy) -> dict[str, str]:
    found = {key: each.value() for key, each in of.entries().items()}
    if not pending.is_settled(found):
        raise pending.NotYet
    return {key: str(v) for key, v in found.items() if v is not None}
