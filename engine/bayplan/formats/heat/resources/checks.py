"""What Heat or Nova rejects in a resource, beyond each property's schema."""

from collections.abc import Iterator

from bayplan.formats.heat.faults import Fault
from bayplan.formats.heat.language import pending
from bayplan.formats.heat.resources import block_devices
from bayplan.formats.heat.resources.resource import (
    NOVA_SERVER,
    Resource,
    items,
)

_NETWORK_SOURCES = "allocate_network", "network", "port", "subnet", "uuid"
# With any of these, Heat knows the port of a server's interface.
_OWN_PORT = "port", "port_extra_properties", "subnet"
# The fixed limits of Nova's API. User data takes 65,535 bytes in base64.
_TEXT, _TAG, _TAGS, _USER_DATA = 255, 60, 50, 49_149


def _of_server(of: Resource) -> Iterator[Fault]:
    yield from block_devices.faults(of)
    yield from _too_long(of)
    networks = of.properties["networks"]
    groups = of.properties["security_groups"]
    listed = [each for each in items(networks) if isinstance(each, dict)]
    for each in listed:
        keys = {
            key
            for key, value in each.items()
            if value not in (None, "") and not pending.is_unknown(value)
        }
        if each.keys().isdisjoint(_NETWORK_SOURCES):
            problem = "each needs a network, port, subnet or allocate_network"
            yield Fault(problem, networks.place)
        if "allocate_network" in keys and len(keys) + len(listed) > 2:
            problem = "allocate_network cannot go with anything else"
            yield Fault(problem, networks.place)
        if keys >= {"port", "fixed_ip"}:
            yield Fault("fixed_ip cannot go with a port", networks.place)
        if keys >= {"floating_ip", "network"} and each.keys().isdisjoint(
            _OWN_PORT
        ):
            problem = "floating_ip needs a port or a subnet"
            yield Fault(problem, networks.place)
        if "port" in keys and items(groups):
            yield Fault("cannot go with a port in networks", groups.place)
    if (files := of.properties["personality"]).value():
        yield Fault("Nova has dropped it; use user_data", files.place)
    metadata = of.definition.part("metadata")
    configured = of.properties["user_data_format"].value() == "SOFTWARE_CONFIG"
    if configured and "deployments" in metadata.entries():
        yield Fault(
            "SOFTWARE_CONFIG keeps the key deployments for itself",
            metadata.place,
        )


def _too_long(of: Resource) -> Iterator[Fault]:
    def known(*values: object) -> list[str]:
        return [
            v for v in values if isinstance(v, str) and pending.is_settled(v)
        ]

    name, tags, metadata, data = (
        of.properties[key] for key in ("name", "tags", "metadata", "user_data")
    )
    pairs = metadata.value() if isinstance(metadata.value(), dict) else {}
    listed = tags.value() if isinstance(tags.value(), list) else []
    for written, texts, most in (
        (name, known(name.value()), _TEXT),
        (metadata, known(*pairs, *pairs.values()), _TEXT),
        (tags, known(*listed), _TAG),
    ):
        if any(len(text) > most for text in texts):
            yield Fault(f"Nova takes at most {most} characters", written.place)
    if len(listed) > _TAGS or any({"/", ","} & set(t) for t in known(*listed)):
        problem = f"Nova takes at most {_TAGS} tags, with no comma or slash"
        yield Fault(problem, tags.place)
    sent = of.properties["user_data_update_policy"].value() != "IGNORE"
    if sent and any(len(text) > _USER_DATA for text in known(data.value())):
        yield Fault(f"Nova takes at most {_USER_DATA:,} bytes", data.place)


def _of_resource_group(of: Resource) -> Iterator[Fault]:
    variable = of.properties["index_var"]
    if isinstance(text := variable.value(), str) and len(text) < 3:
        yield Fault("needs 3 characters or more", variable.place)


def _of_aws_group(of: Resource) -> Iterator[Fault]:
    properties = of.properties
    if len(items(subnets := properties["VPCZoneIdentifier"])) > 1:
        yield Fault("Heat takes just one subnet", subnets.place)
    sources = properties["InstanceId"], properties["LaunchConfigurationName"]
    if all(e.value() and not pending.is_unknown(e.value()) for e in sources):
        yield Fault("cannot go with InstanceId", sources[1].place)


BY_TYPE = {
    NOVA_SERVER: _of_server,
    "OS::Heat::ResourceGroup": _of_resource_group,
    "AWS::AutoScaling::AutoScalingGroup": _of_aws_group,
}
