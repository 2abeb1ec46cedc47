"""Adds what a server's ports need to what its flavor and image do."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from bayplan.model import networking, request_groups
from bayplan.model.flavor import Demand, Flavor
from bayplan.model.fleet import Fleet
from bayplan.model.hardware.guest import Guest, PciRequest, RequestGroup
from bayplan.model.hardware.host import PHYSNET_TAG, PciPolicy
from bayplan.model.image import Image
from bayplan.model.networking import SRIOV_TYPES, Networking, PortNeeds
from bayplan.model.resources import Amounts
from bayplan.model.server import Device, Server

REMOTE_PORTS = "COMPUTE_REMOTE_MANAGED_PORTS"
# The starts of the traits that only ports ask for.
TRAITS = (
    REMOTE_PORTS,
    "CUSTOM_NETWORK_TUNNEL_",
    "CUSTOM_PHYSNET_",
    "CUSTOM_VNIC_TYPE_",
)
# Subjects of warnings.
ROUTED = "the segments of routed networks"
PORT_DEVICES = "the PCI devices that its ports need"
# For a server whose ports are known only by their kinds.
_OF_DEVICES = {
    Device.REMOTE_MANAGED_PORT: networking.REMOTE_MANAGED,
    Device.SRIOV_PORT: "direct",
    Device.VDPA_PORT: "vdpa",
}
_UNREAD = (PortNeeds(unread=True),)


def of_server(known: Networking, server: Server) -> tuple[PortNeeds, ...]:
    """Return what an existing server's ports need of its next host."""
    if (ports := known.servers.get(server.key)) is not None:
        # In a move, Nova takes any server with a port to use a tunnel.
        return tuple(replace(port, tunneled=True) for port in ports)
    kinds = filter(None, map(_OF_DEVICES.get, sorted(server.devices)))
    found = tuple(PortNeeds(kind, unread=True) for kind in kinds)
    return found or (_UNREAD if known.limits_hosts else ())


def numa_policy(flavor: Flavor, image: Image | None) -> str | None:
    """Return the policy for the device of a port that has none of its own."""
    of_image = (image or Image()).properties.get("hw_pci_numa_affinity_policy")
    return flavor.extra_specs.get("hw:pci_numa_affinity_policy") or of_image


def added(
    demand: Demand,
    ports: Sequence[PortNeeds],
    policy: str | None,
    known: Networking,
    fleet: Fleet,
) -> Demand:
    """`policy` is from `numa_policy`."""
    tied = bool(demand.guest and demand.guest.cells) and fleet.ties_cells
    unjudged = list(_unjudged(ports, known, tied))
    if not (tied or unjudged or any(map(_limits_hosts, ports))):
        return demand
    routed = segments(ports, fleet)
    unjudged += [ROUTED] * (frozenset() in routed)
    remote = any(p.vnic_type == networking.REMOTE_MANAGED for p in ports)
    demand = replace(
        demand,
        guest=_guest(demand.guest, ports, policy, tied),
        required_traits=demand.required_traits.union([REMOTE_PORTS] * remote),
        segments=routed - {frozenset()},
        unjudged=tuple(dict.fromkeys([*demand.unjudged, *unjudged])),
    )
    if not (groups := list(_groups(ports))):
        return demand
    traits = (names for group in groups for names in group.required)
    demand = request_groups.with_groups(demand, groups, fleet.nested)
    return replace(
        demand, required_traits=demand.required_traits.union(*traits)
    )


def guaranteed(known: Networking, server: Server) -> Amounts:
    """Return the part of a server's allocation that is its ports'."""
    return request_groups.total(_groups(known.servers.get(server.key, ())))


def _groups(ports: Sequence[PortNeeds]) -> Iterator[RequestGroup]:
    """One agent's providers serve all the groups of a port."""
    for number, port in enumerate(ports, 1):
        subtree = number if len(port.guarantees) > 1 else 0
        yield from (each._replace(subtree=subtree) for each in port.guarantees)


def segments(
    ports: Sequence[PortNeeds], fleet: Fleet
) -> frozenset[frozenset[str]]:
    """Return Demand.segments, with an empty set if a port's are not known."""
    names = fleet.aggregate_names
    return frozenset(
        frozenset(names[word] for word in port.segments if word in names)
        for port in ports
        if port.segments is not None
    )


def _limits_hosts(port: PortNeeds) -> bool:
    return bool(port.guarantees) or port.segments is not None


def _guest(
    guest: Guest | None,
    ports: Sequence[PortNeeds],
    policy: str | None,
    tied: bool,
) -> Guest | None:
    if guest and tied:
        guest = guest._replace(
            physnets=frozenset(p.physnet for p in ports if p.physnet),
            tunneled=any(port.tunneled for port in ports),
        )
    if sriov := [port for port in ports if port.vnic_type in SRIOV_TYPES]:
        guest, read = guest or Guest(), list(filter(_is_placed, sriov))
        guest = guest._replace(
            pci=(*guest.pci, *(_device(port, policy) for port in read)),
            known=guest.known and read == sriov,
        )
    return guest


def _device(port: PortNeeds, policy: str | None) -> PciRequest:
    tags = {
        PHYSNET_TAG: (port.physnet or "").lower(),
        "dev_type": networking.DEVICE_TYPES.get(port.vnic_type, "type-vf"),
    }
    if port.vnic_type == networking.REMOTE_MANAGED:
        tags["remote_managed"] = "true"
    if port.trusted is not None:
        tags["trusted"] = str(port.trusted).lower()
    policy = port.numa_policy or policy
    return PciRequest(
        # Tenants see this name, so it leaves out the physical network.
        f"{port.vnic_type} port",
        1,
        (frozenset(tags.items()),),
        PciPolicy(policy if policy in list(PciPolicy) else "legacy"),
    )


def _is_placed(port: PortNeeds) -> bool:
    """Say whether it is known what carries its network."""
    return bool(port.physnet or port.tunneled) and not port.unread


def _unjudged(
    ports: Sequence[PortNeeds], known: Networking, tied: bool
) -> Iterator[str]:
    for port in ports:
        if port.vnic_type in networking.ACCELERATOR_TYPES:
            yield "the accelerators that its ports need"
        elif port.vnic_type in SRIOV_TYPES:
            yield PORT_DEVICES
        elif port.unread and known.limits_hosts:
            yield "what its ports need of a host"
        elif tied and not _is_placed(port):
            yield "the NUMA cells that its networks are tied to"
