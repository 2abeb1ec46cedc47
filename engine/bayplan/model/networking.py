"""What a server's Neutron ports need of its host.

A `PortRequest` is what a manifest or a template says of a port. `Networking`
has the facts that turn it into `PortNeeds`, which `port_demands` adds to the
server's demand.
"""

import functools
import ipaddress
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from bayplan.model.hardware.guest import RequestGroup

NORMAL = "normal"
REMOTE_MANAGED = "remote-managed"
# For the vNIC types whose device is not a virtual function.
DEVICE_TYPES = {"direct-physical": "type-pf", "vdpa": "vdpa"}
# Nova gives each port of these vNIC types a PCI device.
SRIOV_TYPES = (
    "direct",
    "direct-physical",
    "macvtap",
    REMOTE_MANAGED,
    "vdpa",
    "virtio-forwarder",
)
# Cyborg serves these.
ACCELERATOR_TYPES = ("accelerator-direct", "accelerator-direct-physical")
TUNNEL_TYPES = ("geneve", "gre", "vxlan")
# The resource class of each of QoS's minimum rules, by type and direction.
MINIMUM_CLASSES = {
    ("minimum_bandwidth", "egress"): "NET_BW_EGR_KILOBIT_PER_SEC",
    ("minimum_bandwidth", "ingress"): "NET_BW_IGR_KILOBIT_PER_SEC",
    ("minimum_packet_rate", "any"): "NET_PACKET_RATE_KILOPACKET_PER_SEC",
    ("minimum_packet_rate", "egress"): (
        "NET_PACKET_RATE_EGR_KILOPACKET_PER_SEC"
    ),
    ("minimum_packet_rate", "ingress"): (
        "NET_PACKET_RATE_IGR_KILOPACKET_PER_SEC"
    ),
}
_BANDWIDTH = "NET_BW_"
_TUNNEL_TRAIT = "CUSTOM_NETWORK_TUNNEL_PROVIDER"

# Amounts by resource class, sorted.
Minimums = tuple[tuple[str, int], ...]


@dataclass(frozen=True, slots=True)
class PortNeeds:
    vnic_type: str = NORMAL
    physnet: str | None = None
    tunneled: bool = False
    # For its PCI device. None leaves it to the flavor and the image.
    numa_policy: str | None = None
    trusted: bool | None = None
    # The groups of its `resource_request`.
    guarantees: tuple[RequestGroup, ...] = ()
    # The names or UUIDs of aggregates, one of which its host must be in. None
    # if its network is not routed, and empty if its segments have none.
    segments: frozenset[str] | None = None
    # Whether its network or QoS policy is not known, so it may need more.
    unread: bool = False
    # Of a port that exists: its network's id.
    network: str | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class PortRequest:
    """Names may be ids. With no port, network or subnet, Nova chooses."""

    # One that exists, or may.
    port: str | None = None
    network: str | None = None
    subnet: str | None = None
    address: str | None = None
    # None takes `port` as it is. Otherwise only its address counts.
    vnic_type: str | None = None
    numa_policy: str | None = None
    qos_policy: str | None = None
    # Whether Nova makes it, which it does only once it has chosen the host.
    by_nova: bool = False
    # The next three describe a network that a template makes.
    new_network: bool = False
    physnet: str | None = None
    tunneled: bool = False
    # Those of a QoS policy that a template makes.
    minimums: Minimums | None = None
    # Whether a part of it cannot be known yet.
    unread: bool = False


ANY_NETWORK = PortRequest(by_nova=True)


@dataclass(frozen=True, slots=True)
class KnownSubnet:
    cidr: ipaddress.IPv4Network | ipaddress.IPv6Network
    id: str | None = None
    name: str | None = None
    # As in PortNeeds.
    segments: frozenset[str] | None = None


@dataclass(frozen=True, slots=True)
class KnownNetwork:
    id: str
    name: str
    physnet: str | None = None
    tunneled: bool = False
    qos_policy: str | None = None
    subnets: tuple[KnownSubnet, ...] = ()

    def segments(
        self, subnet: str | None = None, address: str | None = None
    ) -> frozenset[str] | None:
        """A subnet or an address ties a port to one segment."""
        chosen = [
            each
            for each in self.subnets
            if (subnet and subnet in (each.id, each.name))
            or (address and _has(each, address))
        ]
        found = [s.segments for s in chosen or self.subnets]
        routed = [each for each in found if each is not None]
        return frozenset().union(*routed) if routed else None


@dataclass(frozen=True)
class Networking:
    """What has been read of Neutron. Only `servers` spans projects."""

    # All that the project may use.
    networks: tuple[KnownNetwork, ...] | None = None
    # By the name or id that was asked for.
    ports: Mapping[str, PortNeeds] = field(default_factory=dict)
    qos_policies: Mapping[str, Minimums] = field(default_factory=dict)
    # By Server.key.
    servers: Mapping[str, tuple[PortNeeds, ...]] = field(default_factory=dict)
    # Whether an ordinary port may limit hosts here. None if that is not known.
    limits_hosts: bool | None = None
    # Whether Neutron has Placement count the minimums of QoS policies.
    guarantees: bool = True

    def needs(self, requests: Iterable[PortRequest]) -> tuple[PortNeeds, ...]:
        return tuple(map(self._needs, requests))

    def refuses(self, request: PortRequest) -> bool:
        """Nova fails a build in which it makes a port with a guarantee."""
        network = self._network(request) if request.by_nova else None
        return bool(request.by_nova and self._minimums(request, network))

    def _needs(self, request: PortRequest) -> PortNeeds:
        existing = self.ports.get(request.port or "")
        network = self._network(request)
        tied = request.subnet or request.address
        segments = None
        if network:
            segments = network.segments(request.subnet, request.address)
        if existing and not request.vnic_type:
            if network and tied:
                return replace(existing, segments=segments)
            return existing
        if existing and network and existing.network == network.id:
            segments = segments if tied else existing.segments
        found = PortNeeds(
            request.vnic_type or NORMAL,
            network.physnet if network else request.physnet,
            network.tunneled if network else request.tunneled,
            request.numa_policy,
            segments=segments,
        )
        minimums = self._minimums(request, network)
        unread = (
            request.unread
            or minimums is None
            or not (network or request.new_network or self._is_moot(request))
        )
        if minimums and not (request.by_nova or unread):
            found = replace(
                found, guarantees=tuple(_guarantees(found, minimums))
            )
        return replace(found, unread=unread)

    def _is_moot(self, request: PortRequest) -> bool:
        """Without a network to choose, Nova makes one or builds nothing."""
        return request == ANY_NETWORK and self.networks is not None

    def _minimums(
        self, request: PortRequest, network: KnownNetwork | None
    ) -> Minimums | None:
        """A port's own policy replaces its network's."""
        if self.networks is None or not self.guarantees:
            return ()
        if request.minimums is not None:
            return request.minimums
        policy = request.qos_policy or (network and network.qos_policy)
        return self.qos_policies.get(policy) if policy else ()

    def _network(self, request: PortRequest) -> KnownNetwork | None:
        if request.network:
            found = self._by_word.get((False, request.network), [])
        elif request.subnet:
            found = self._by_word.get((True, request.subnet), [])
        elif request.port or request.new_network or request.unread:
            found = []
        else:
            found = list(self.networks or ())
        return found[0] if len(found) == 1 else None

    @functools.cached_property
    def _by_word(self) -> Mapping[tuple[bool, str | None], list[KnownNetwork]]:
        """By whether the name or id is a subnet's, and then by that."""
        found: dict[tuple[bool, str | None], list[KnownNetwork]] = {}
        for each in self.networks or ():
            words: set[tuple[bool, str | None]] = {
                (True, w) for s in each.subnets for w in (s.id, s.name)
            }
            for word in words | {(False, each.id), (False, each.name)}:
                found.setdefault(word, []).append(each)
        return found


def _has(subnet: KnownSubnet, address: str) -> bool:
    try:
        return ipaddress.ip_address(address) in subnet.cidr
    except ValueError:
        return False


def _guarantees(port: PortNeeds, minimums: Minimums) -> Iterator[RequestGroup]:
    """Yield the request groups that Neutron will give a port."""
    vnic = _trait("VNIC_TYPE", port.vnic_type)
    where = _trait("PHYSNET", port.physnet) if port.physnet else _TUNNEL_TRAIT
    rest = dict(minimums)
    bandwidth = {c: rest.pop(c) for c, _ in minimums if _BANDWIDTH in c}
    if bandwidth:
        yield RequestGroup.of(bandwidth, [where, vnic])
    if rest:
        yield RequestGroup.of(rest, [vnic])


def _trait(prefix: str, name: str) -> str:
    return "CUSTOM_" + re.sub("[^0-9A-Za-z]+", "_", f"{prefix}_{name}").upper()
