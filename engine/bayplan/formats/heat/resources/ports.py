"""A server's ports, from its `networks` and the stack's Neutron resources."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from bayplan.formats.heat.language import pending
from bayplan.formats.heat.language.lazy import Lazy, given
from bayplan.formats.heat.resources import resource
from bayplan.formats.heat.resources.resource import Resource, if_valid
from bayplan.model import networking
from bayplan.model.hardware.host import PciPolicy
from bayplan.model.networking import Minimums, PortRequest
from bayplan.model.resources import MAX_AMOUNT
from bayplan.model.stack import StackServer

PORT = "OS::Neutron::Port"
_NET, _PROVIDER_NET = "OS::Neutron::Net", "OS::Neutron::ProviderNet"
_SUBNET, _POLICY = "OS::Neutron::Subnet", "OS::Neutron::QoSPolicy"
# By type: Neutron's name for the rule, and the property with its amount.
_RULES = {
    "OS::Neutron::QoSMinimumBandwidthRule": ("minimum_bandwidth", "min_kbps"),
    "OS::Neutron::QoSMinimumPacketRateRule": (
        "minimum_packet_rate",
        "min_kpps",
    ),
}
_VNIC_TYPE = "binding:vnic_type"
_WITH_DEVICES = (*networking.SRIOV_TYPES, *networking.ACCELERATOR_TYPES)
_UNREAD = PortRequest(unread=True)

# Some of the fields of a PortRequest.
_Fields = dict[str, Any]


def paths(server: Resource) -> tuple[str, ...]:
    """Return the paths of the stack's own ports that it is given."""

    def found() -> Iterator[str]:
        for each in _entries(server):
            port = server.referent(each["port"].value())
            if port and port.type == PORT:
                yield port.path

    return if_valid(lambda: tuple(found())) or ()


class Ports:
    """Serves one stack, all of whose `resources` have been visited."""

    def __init__(self, resources: list[Resource]) -> None:
        self._resources = {each.path: each for each in resources}
        # By the path of a QoS policy.
        self._rules: dict[str, list[Resource]] = {}
        for rule in (each for each in resources if each.type in _RULES):
            word = if_valid(rule.properties["policy"].value)
            if policy := rule.referent(word):
                self._rules.setdefault(policy.path, []).append(rule)

    def added_to(self, server: StackServer) -> StackServer:
        ports = self._of(self._resources[server.path])
        return dataclasses.replace(server, ports=ports)

    def _of(self, server: Resource) -> tuple[PortRequest, ...] | None:
        """Return its ports, or None if Nova chooses the network."""
        if server.type != resource.NOVA_SERVER:
            return (_UNREAD,)
        if (entries := if_valid(lambda: _entries(server))) is None:
            return (_UNREAD,)
        found = [self._entry(server, each) for each in entries]
        return tuple(filter(None, found)) if entries else None

    def _entry(self, server: Resource, entry: Lazy) -> PortRequest | None:
        def read() -> list[PortRequest]:
            if allocate := resource.known_text(entry["allocate_network"]):
                return [networking.ANY_NETWORK] * (allocate == "auto")
            if not resource.text(entry["port"]):
                return [self._internal(server, entry)]
            if isinstance(port := _named(server, entry["port"]), str):
                return [PortRequest(port)]
            return [self._own(port)] if port else []

        found = if_valid(read)
        return _UNREAD if found is None else next(iter(found), None)

    def _own(self, port: Resource) -> PortRequest:
        if port.type != PORT:
            raise pending.NotYet
        own = port.properties

        def where() -> _Fields:
            listed = resource.items(own["fixed_ips"])
            first = given(listed[0] if listed else None, own.place)
            return self._where(
                port,
                _either(own, "network", "network_id"),
                _either(first, "subnet", "subnet_id"),
                first["ip_address"],
            )

        uuid = port.job.ids.get(port.path)
        return self._made(port, own, if_valid(where), port=uuid)

    def _internal(self, server: Resource, entry: Lazy) -> PortRequest:
        """Heat makes the port if it has to, and otherwise Nova does."""
        network = _either(entry, "network", "uuid")
        subnet, extra = entry["subnet"], entry["port_extra_properties"]
        where = if_valid(
            lambda: self._where(server, network, subnet, entry["fixed_ip"])
        )
        by_nova = not (subnet.value() or extra.value())
        return self._made(server, extra, where, by_nova=by_nova)

    def _made(
        self, of: Resource, own: Lazy, where: _Fields | None, **more: Any
    ) -> PortRequest:
        specs = own["value_specs"]
        # Heat lets value_specs override a property.
        kind = resource.known_text(specs[_VNIC_TYPE])
        kind = kind or resource.known_text(own[_VNIC_TYPE])
        numa = resource.known_name(specs["numa_affinity_policy"])
        qos = if_valid(lambda: self._qos(of, own))
        return PortRequest(
            **(where or {}) | (qos or {}) | more,
            vnic_type=kind if kind in _WITH_DEVICES else networking.NORMAL,
            numa_policy=numa if numa in list(PciPolicy) else None,
            unread=where is None or qos is None,
        )

    def _where(
        self, of: Resource, network: Lazy, subnet: Lazy, address: Lazy
    ) -> _Fields:
        """Read its network, its subnet and its address."""
        found: _Fields = {
            "address": if_valid(lambda: resource.known_name(address))
        }
        inside = _named(of, subnet)
        if isinstance(inside, Resource):
            if inside.type != _SUBNET:
                raise pending.NotYet
            own = inside.properties
            found["subnet"] = inside.job.ids.get(inside.path)
            if own["segment"].value() and not found["subnet"]:
                # Neutron has yet to give that segment its aggregate.
                raise pending.NotYet
            of, network = inside, _either(own, "network", "network_id")
        else:
            found["subnet"] = inside
        on = _named(of, network)
        if isinstance(on, Resource):
            return found | self._new_network(on)
        if not (on or inside):
            raise pending.NotYet
        return found | {"network": on}

    def _new_network(self, of: Resource) -> _Fields:
        """Describe it as written, for as long as Neutron does not have it."""
        own = of.properties
        if of.type == _PROVIDER_NET:
            kind, physnet = own["network_type"], own["physical_network"]
        elif of.type == _NET:
            kind = own["value_specs"]["provider:network_type"]
            physnet = own["value_specs"]["provider:physical_network"]
        else:
            raise pending.NotYet
        return self._qos(of, own) | {
            "network": of.job.ids.get(of.path),
            "new_network": True,
            "physnet": resource.known_name(physnet),
            "tunneled": resource.known_text(kind) in networking.TUNNEL_TYPES,
        }

    def _qos(self, of: Resource, own: Lazy) -> _Fields:
        policy = _named(of, own["value_specs"]["qos_policy_id"])
        policy = policy or _named(of, own["qos_policy"])
        if isinstance(policy, Resource):
            return {"qos_policy": None, "minimums": self._minimums(policy)}
        return {"qos_policy": policy, "minimums": None} if policy else {}

    def _minimums(self, policy: Resource) -> Minimums:
        if policy.type != _POLICY:
            raise pending.NotYet
        found = {}
        for rule in self._rules.get(policy.path, ()):
            if rule.definition.condition_unknown:
                raise pending.NotYet
            kind, key = _RULES[rule.type]
            way = resource.known_text(rule.properties["direction"]) or "egress"
            amount = resource.whole_number(rule.properties[key])
            if amount and (
                name := networking.MINIMUM_CLASSES.get((kind, way))
            ):
                found[name] = min(amount, MAX_AMOUNT)
        return tuple(sorted(found.items()))


def _entries(server: Resource) -> list[Lazy]:
    networks = server.properties["networks"]
    return [given(each, networks.place) for each in resource.items(networks)]


def _either(of: Lazy, key: str, former: str) -> Lazy:
    return of[key] if of[key].value() else of[former]


def _named(of: Resource, written: Lazy) -> Resource | str | None:
    """Return the stack's own resource, or the name or id of another."""
    if (own := of.referent(resource.text(written))) is None:
        return resource.known_name(written)
    if own.type == resource.NOTHING:
        return None
    if own.definition.condition_unknown:
        raise pending.NotYet
    if own.is_external:
        return resource.known_name(own.definition.whole["external_id"])
    if alias := own.alias():
        return resource.known_name(given(alias, written.place))
    return own
