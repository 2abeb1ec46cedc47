"""Resources attached to a server by hand, which its replacement inherits."""

import enum
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from bayplan.model.deployment import Group
from bayplan.model.project_resources import AttachedPort, ServerDetails

# What Neutron gives a port that is created without security groups.
DEFAULT_GROUPS = ("default",)


class Kind(enum.StrEnum):
    VOLUME = "volume"
    PORT = "port"
    FLOATING_IP = "floating-ip"
    SECURITY_GROUP = "security-group"
    # A root volume set to outlive its server, as the replacement's will be.
    ROOT_VOLUME = "root-volume"


@dataclass(frozen=True, slots=True)
class Attachment:
    kind: Kind
    id: str
    # An address, or a security group's name.
    name: str | None = None
    # Network.id of this port, or of the port that this is on. None for a
    # security group that is on all of the server's ports.
    network: str | None = None
    # The port with which a floating IP was associated.
    port: str | None = None
    zone: str | None = None
    delete_on_termination: bool = False
    # Whether a port is the interface for one of the manifest's networks.
    primary: bool = False
    # Whether Nova may have made a port, and would delete it on a detach.
    made_by_nova: bool = False
    # Whether it stands for the default security group's removal by hand.
    removed: bool = False

    def __str__(self) -> str:
        what = self.kind.replace("-", " ").replace(" ip", " IP")
        return f"{'removal of ' * self.removed}{what} {self.name or self.id}"

    @property
    def key(self) -> str:
        """A unique key. A security group may be on several ports."""
        many = self.kind is Kind.SECURITY_GROUP
        return f"{self.id} {self.network}" if many else self.id

    @property
    def needs_stop(self) -> bool:
        """Whether it is detached before the replacement boots."""
        return self.kind is Kind.VOLUME or (
            self.kind is Kind.PORT and not self.made_by_nova
        )

    @property
    def exclusive(self) -> bool:
        """Whether it is unsafe for two guests to have it at once."""
        return self.kind is not Kind.SECURITY_GROUP


Attachments = tuple[Attachment, ...]


@dataclass(frozen=True, slots=True)
class Handover:
    """The state of a member's attachments and servers as a step begins."""

    # Taken from an earlier server, and not yet given to any.
    awaiting: Attachments = ()
    # The member's other server, and its specification. For a create it is the
    # original; for other steps, one that the plan does not delete.
    peer: str | None = None
    peer_spec: Group | None = None
    # Whether the plan has yet to create a server for the member.
    successor_due: bool = False
    # The groups that the new or the previous manifest names for the member.
    security_groups: frozenset[str] = frozenset()


def of_kind(attachments: Iterable[Attachment], *kinds: Kind) -> Attachments:
    return tuple(each for each in attachments if each.kind in kinds)


def merged(*lists: Iterable[Attachment]) -> Attachments:
    """Merge lists by key. The first entry wins: it has the owner's setup."""
    found: dict[str, Attachment] = {}
    for each in (each for attachments in lists for each in attachments):
        found.setdefault(each.key, each)
    return tuple(found.values())


def primary_ports(
    server: ServerDetails, was: Group | None
) -> list[AttachedPort]:
    """Return a server's interfaces on its manifest's dynamic networks.

    If one network has several, pick the one that Bayplan had Nova create.
    Without a manifest, all that the server was booted with count.
    """
    free = [port for port in server.ports if not port.reserved]
    if was is None:
        return [port for port in free if port.from_boot]
    free.sort(key=lambda port: (port.preexisting, not port.from_boot))
    if not was.networks:
        return [port for port in free if port.from_boot][:1]
    found = []
    for word in was.dynamic_networks:
        for port in free:
            if word in (port.network, port.network_name):
                free.remove(port)
                found.append(port)
                break
    return found


def own_ports(server: ServerDetails, was: Group | None) -> list[AttachedPort]:
    """Return those of a server's ports that its manifest accounts for."""
    primary = primary_ports(server, was)
    return [port for port in server.ports if port.reserved or port in primary]


def by_hand(
    server: ServerDetails, was: Group | None, disk: str | None = None
) -> Attachments:
    """Return the attachments that a server's specification did not give it.

    `disk` is its persistent disk's id; a copy would have the same metadata.
    """
    own = own_ports(server, was)
    return merged(
        _volumes(server, disk),
        _ports(server, own),
        _on_ports([p for p in own if p.reserved or not p.preexisting], was),
    )


def _volumes(server: ServerDetails, disk: str | None) -> Iterator[Attachment]:
    for volume in server.volumes:
        persistent = volume.id == disk if disk else volume.persistent
        if volume.root and not volume.delete_on_termination:
            yield Attachment(Kind.ROOT_VOLUME, volume.id)
        elif not (volume.root or persistent or volume.from_image):
            yield Attachment(
                Kind.VOLUME,
                volume.id,
                zone=volume.zone,
                delete_on_termination=volume.delete_on_termination,
            )


def _ports(
    server: ServerDetails, own: list[AttachedPort]
) -> Iterator[Attachment]:
    """Yield the ports added by hand. Floating IPs and groups follow them."""
    for port in server.ports:
        if not port.reserved and (port.preexisting or port not in own):
            yield Attachment(
                Kind.PORT,
                port.id,
                " ".join(map(str, port.addresses)) or None,
                port.network,
                primary=port in own,
                made_by_nova=not port.preexisting,
            )


def _on_ports(
    ports: list[AttachedPort], was: Group | None
) -> Iterator[Attachment]:
    named = set((was and was.security_groups) or DEFAULT_GROUPS)
    secured = [port for port in ports if port.port_security]
    for port in ports:
        addresses = zip(port.floating_ip_ids, port.floating_ips, strict=False)
        for uuid, address in addresses:
            yield Attachment(
                Kind.FLOATING_IP, uuid, address, port.network, port.id
            )
        names = port.security_group_names
        for uuid, name in zip(port.security_groups, names, strict=False):
            if named.isdisjoint([uuid, name]):
                on_all = all(uuid in each.security_groups for each in secured)
                network = None if on_all else port.network
                yield Attachment(Kind.SECURITY_GROUP, uuid, name, network)
    if was and not was.security_groups:
        yield from _removals(secured)


def _removals(ports: list[AttachedPort]) -> Iterator[Attachment]:
    """Yield the lack of `default`, which a new port would be given."""
    (name,) = DEFAULT_GROUPS
    outside = [port for port in ports if name not in port.security_group_names]
    for port in outside:
        network = None if outside == ports else port.network
        yield Attachment(
            Kind.SECURITY_GROUP, name, name, network, removed=True
        )
