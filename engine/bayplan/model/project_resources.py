"""Addresses and disks: what belongs to a member, and outlives its server."""

import ipaddress
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from bayplan.model.addresses import Address, Span
from bayplan.model.deployment import Member


@dataclass(frozen=True, slots=True)
class Port:
    """A port is known by its owner, network and addresses, not by a UUID.

    So one that has been deleted can be made again.
    """

    # Network.id, or the manifest's word where networks are not known.
    network: str
    # Empty until Neutron has chosen them.
    addresses: tuple[Address, ...] = ()
    # For whom it is reserved. None for a dynamic one.
    owner: Member | None = None
    # The Server.key that has it now.
    server: str | None = None
    dns_name: str | None = field(default=None, compare=False)

    def overlaps(self, other: "Port") -> bool:
        return self.network == other.network and not set(
            self.addresses
        ).isdisjoint(other.addresses)


@dataclass(frozen=True, slots=True)
class Volume:
    """A persistent disk."""

    owner: Member
    size_gb: int
    # None until it is made.
    id: str | None = None
    type: str | None = None
    zone: str | None = None
    # The Server.key that has it now.
    server: str | None = None
    # Whether its owner is no longer wanted, or no longer wants it.
    orphan: bool = False
    # Whether it may only have another volume's marks, as a restored backup
    # has. It is out of the repr, on which the digests of saved plans rest.
    copy: bool = field(default=False, repr=False, compare=False)


@dataclass(frozen=True, slots=True)
class MemberResources:
    ports: tuple[Port, ...] = ()
    volume: Volume | None = None

    def __bool__(self) -> bool:
        return bool(self.ports or self.volume)

    def __iter__(self) -> Iterator[Port | Volume]:
        yield from self.ports
        if self.volume:
            yield self.volume

    def __sub__(self, other: "MemberResources") -> "MemberResources":
        return MemberResources(
            tuple(port for port in self.ports if port not in other.ports),
            None if self.volume == other.volume else self.volume,
        )

    def __and__(self, other: "MemberResources") -> "MemberResources":
        return self - (self - other)


NOTHING = MemberResources()


@dataclass(frozen=True, slots=True)
class Subnet:
    cidr: ipaddress.IPv4Network | ipaddress.IPv6Network
    # What Neutron hands out by itself.
    pools: tuple[Span, ...]
    gateway: Address | None = None
    # SLAAC: a port's address follows from its MAC, and cannot be chosen.
    automatic: bool = False


@dataclass(frozen=True, slots=True)
class Network:
    id: str
    name: str
    subnets: tuple[Subnet, ...] = ()
    # By any port of any project.
    taken: frozenset[Address] = frozenset()
    # Whether another project owns it, and shares it.
    foreign: bool = False


@dataclass(frozen=True, slots=True)
class AttachedPort:
    id: str
    # Network.id.
    network: str
    addresses: tuple[Address, ...] = ()
    # Ids, and their names in the same order.
    security_groups: tuple[str, ...] = ()
    security_group_names: tuple[str, ...] = ()
    # Without it, a port can have no security groups.
    port_security: bool = True
    floating_ips: tuple[str, ...] = ()
    reserved: bool = False
    floating_ip_ids: tuple[str, ...] = ()
    network_name: str | None = None
    # Whether somebody made it, and then gave it to Nova.
    preexisting: bool = False
    # False if it is known to have been made after the server's launch.
    from_boot: bool = True
    # Why it could not be given to another server.
    obstacle: str | None = None
    # Whether port security is off, though its network has it. It is out of
    # the repr, on which the digests of saved plans rest.
    exposed: bool = field(default=False, repr=False)


@dataclass(frozen=True, slots=True)
class AttachedVolume:
    id: str
    delete_on_termination: bool = False
    root: bool = False
    zone: str | None = None
    # Whether it is a member's persistent disk.
    persistent: bool = False
    # Why it could not be given to another server.
    obstacle: str | None = None
    # Whether Bayplan's boot made it, as the image asked.
    from_image: bool = False


@dataclass(frozen=True, slots=True)
class ServerDetails:
    """What a server has now, whoever gave it that."""

    # An id: its own image's, or that which its root volume was made from.
    image: str | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    tags: tuple[str, ...] = ()
    # In the order of the server's interfaces.
    ports: tuple[AttachedPort, ...] = ()
    volumes: tuple[AttachedVolume, ...] = ()
    # None if the image is gone.
    image_name: str | None = None
    # As Host.silent, which the tracker may take a while to learn.
    host_silent: bool = False
    # Nova's time, in ISO 8601. Out of the repr, as AttachedPort.exposed is.
    created: str | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class ProjectResources:
    """What the cloud reports for one project. None is not known."""

    networks: tuple[Network, ...] | None = None
    ports: tuple[Port, ...] | None = None
    volumes: tuple[Volume, ...] | None = None
    # By Server.key. One that is gone, or in a cell that is down, is left out.
    servers: Mapping[str, ServerDetails] | None = None
    # By UUID: the image in the root volume of each detached member.
    root_volumes: Mapping[str, ServerDetails] = field(default_factory=dict)
