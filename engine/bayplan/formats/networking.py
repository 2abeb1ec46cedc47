"""A snapshot's `networking`: what ports need of their servers' hosts."""

import dataclasses
from typing import Any

from bayplan.formats import Doc, fields, filled, networks
from bayplan.model import networking as model
from bayplan.model.hardware.guest import RequestGroup
from bayplan.model.hardware.host import PciPolicy
from bayplan.model.networking import (
    KnownNetwork,
    KnownSubnet,
    Minimums,
    Networking,
    PortNeeds,
)

_MOST = 2_500_000


def parse(doc: object) -> Networking:
    found = fields.record(doc, _ALL)
    found.setdefault("limits_hosts", True)
    return Networking(**found)


def write(known: Networking) -> Doc:
    doc = filled(
        {
            "ports": {k: _plain(p) for k, p in sorted(known.ports.items())},
            "qos_policies": {
                name: dict(minimums)
                for name, minimums in sorted(known.qos_policies.items())
            },
            "servers": {
                key: _plain(ports)
                for key, ports in sorted(known.servers.items())
            },
        }
    )
    if known.networks is not None:
        doc["networks"] = _plain(known.networks)
    if not known.guarantees:
        doc["guarantees"] = False
    return doc | {"limits_hosts": bool(known.limits_hosts)}


def _plain(value: Any) -> Any:
    if isinstance(value, RequestGroup):
        traits = sorted(frozenset().union(*value.required))
        return {"resources": dict(value.resources), "traits": traits}
    if dataclasses.is_dataclass(value):
        return {
            each.name: _plain(found)
            for each in dataclasses.fields(value)
            if (found := getattr(value, each.name)) != each.default
        }
    if isinstance(value, tuple):
        return list(map(_plain, value))
    if isinstance(value, frozenset):
        return sorted(value)
    return value if isinstance(value, bool) else str(value)


def _minimums(doc: object) -> Minimums:
    return tuple(sorted(fields.table(_class, fields.whole(1))(doc).items()))


def _class(value: object) -> str:
    classes = model.MINIMUM_CLASSES.values()
    return fields.known(fields.text(value), classes, "resource class")


def _guarantee(doc: object) -> RequestGroup:
    readers = {"resources": _minimums, "traits": fields.word_set()}
    found = fields.record(doc, readers, "resources")
    return RequestGroup.of(dict(found["resources"]), found.get("traits", ()))


def parse_port(doc: object) -> PortNeeds:
    return PortNeeds(**fields.record(doc, _PORT))


def _subnet(doc: object) -> KnownSubnet:
    return KnownSubnet(**fields.record(doc, _SUBNET, "cidr"))


def _network(doc: object) -> KnownNetwork:
    found = fields.record(doc, _NETWORK, "name")
    return KnownNetwork(**{"id": found["name"]} | found)


def _tuple_of(item: fields.Reader[Any]) -> fields.Reader[tuple[Any, ...]]:
    return lambda doc: tuple(fields.list_of(item, _MOST)(doc))


def _one_of(*words: str) -> fields.Reader[str]:
    return fields.choice({word: word for word in words})


_PORT: fields.Readers = {
    "vnic_type": _one_of(
        model.NORMAL, *model.SRIOV_TYPES, *model.ACCELERATOR_TYPES
    ),
    "physnet": fields.identifier,
    "tunneled": fields.flag,
    "numa_policy": _one_of(*map(str, PciPolicy)),
    "trusted": fields.flag,
    "guarantees": _tuple_of(_guarantee),
    "segments": fields.word_set(),
    "unread": fields.flag,
    "network": fields.identifier,
}
_SUBNET: fields.Readers = {
    "cidr": networks.cidr,
    "id": fields.identifier,
    "name": fields.text,
    "segments": fields.word_set(),
}
_NETWORK: fields.Readers = {
    "name": fields.text,
    "id": fields.identifier,
    "physnet": fields.identifier,
    "tunneled": fields.flag,
    "qos_policy": fields.identifier,
    "subnets": _tuple_of(_subnet),
}
_ALL: fields.Readers = {
    "networks": _tuple_of(_network),
    "ports": fields.table(fields.identifier, parse_port, _MOST),
    "qos_policies": fields.table(fields.identifier, _minimums, _MOST),
    "servers": fields.table(fields.identifier, _tuple_of(parse_port), _MOST),
    "limits_hosts": fields.flag,
    "guarantees": fields.flag,
}
