"""A project's networks, ports and volumes, and which member has each."""

import ipaddress
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from bayplan.model.addresses import Address, Span
from bayplan.model.deployment import Member
from bayplan.model.image import Image


@dataclass(frozen=True, slots=True)
class Port:
    """A port. A reserved one that is deleted is made again from this."""

    # Network.id, or the name in the manifest if networks were not read.
    network: str
    # Empty until Neutron has chosen them.
    addresses: tuple[Address, ...] = ()
    # The member that it is reserved for. None for a dynamic port.
    owner: Member | None = None
    # The Server.key that has it now.
    server: str | None = None
    dns_name: str | None = field(default=None, compare=False)
    # None until it is made and on record, and in records of older releases.
    # Left out of the repr, which feeds the digests of saved plans.
    id: str | None = field(default=None, repr=False)

    def overlaps(self, other: "Port") -> bool:
        shared = (address in other.addresses for address in self.addresses)
        return self.network == other.network and any(shared)

    def is_same(self, other: "Port") -> bool:
        """Compare UUIDs if known, since all else can be copied or edited."""
        if self.id and other.id:
            return self.id == other.id
        return self.overlaps(other)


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
    # Whether it may be a copy with another volume's metadata, as a restored
    # backup is. Left out of the repr, which feeds the digests of saved plans.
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
        if not (other.ports or other.volume):
            return self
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
    # Neutron's allocation pools.
    pools: tuple[Span, ...]
    gateway: Address | None = None
    # SLAAC: a port's address follows from its MAC, and cannot be chosen.
    automatic: bool = False


@dataclass(frozen=True, slots=True)
class Network:
    id: str
    name: str
    subnets: tuple[Subnet, ...] = ()
    # The addresses in use by any port of any project.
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
    # Whether the port was created first and then passed to Nova.
    preexisting: bool = False
    # False if it is known to have been made after the server's launch.
    from_boot: bool = True
    # Why it could not be given to another server.
    obstacle: str | None = None
    # Whether port security is off, though its network has it. Left out of
    # the repr, which feeds the digests of saved plans.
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
    # Whether it was created at boot, from the image's block device mapping.
    from_image: bool = False


@dataclass(frozen=True, slots=True)
class ServerDetails:
    """A server's current image, metadata, ports and volumes."""

    # The id of its image, or of the image that its root volume came from.
    image: str | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    tags: tuple[str, ...] = ()
    # In the order of the server's interfaces.
    ports: tuple[AttachedPort, ...] = ()
    volumes: tuple[AttachedVolume, ...] = ()
    # None if the image is gone.
    image_name: str | None = None
    # The same as Host.silent, which the tracker may take a while to learn.
    host_silent: bool = False
    # Nova's time, in ISO 8601. Left out of the repr, which feeds plan digests.
    created: str | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class ProjectResources:
    """What the cloud reports for one project. None means not known."""

    networks: tuple[Network, ...] | None = None
    ports: tuple[Port, ...] | None = None
    volumes: tuple[Volume, ...] | None = None
    # By Server.key. One that is gone, or in a cell that is down, is left out.
    servers: Mapping[str, ServerDetails] | None = None
    # By UUID: the image in the root volume of each detached member.
    root_volumes: Mapping[str, ServerDetails] = field(default_factory=dict)
    # The images that have been read, by the name or id that was asked for.
    images: Mapping[str, Image] = field(default_factory=dict)
