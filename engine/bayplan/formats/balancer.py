"""The manifest keys of a load balancer: listeners, monitor and sources."""

import dataclasses
import ipaddress
import re

from bayplan.formats import Doc, fields, filled
from bayplan.formats.fields import FieldError
from bayplan.model.balancer import Balancer, Listener, Monitor, Protocol

MAX_LISTENERS = 32
MAX_MEMBER_GROUPS = 64
MAX_SOURCES = 256
MAX_SETTLE = 3_600


def parse(doc: object) -> Balancer:
    """Read a mapping of the keys in KEYS."""
    balancer = Balancer(**fields.record(doc, _BALANCER, "listeners"))
    # An empty list looks like "nobody", but would admit everybody.
    given = fields.mapping(doc)
    if "allowed_sources" in given and not balancer.allowed_sources:
        problem = "needs a range; leave the key out to allow all"
        raise FieldError(problem, "allowed_sources")
    protocols = {each.protocol for each in balancer.listeners}
    if balancer.monitor.path and Protocol.HTTP not in protocols:
        raise FieldError(
            "needs a listener with protocol: http", "monitor", "path"
        )
    return balancer


def _listener(doc: object) -> Listener:
    found = fields.record(doc, _LISTENER, "port", "members")
    if not found["members"]:
        raise FieldError("needs at least one group", "members")
    defaults = {"protocol": Protocol.TCP, "member_port": found["port"]}
    return Listener(**defaults | found)


def _listeners(doc: object) -> tuple[Listener, ...]:
    listeners = fields.list_of(_listener, MAX_LISTENERS)(doc)
    if not listeners:
        raise FieldError("needs at least one listener")
    takers: dict[int, int] = {}
    for index, each in enumerate(listeners):
        if (first := takers.setdefault(each.port, index)) != index:
            problem = f"listeners[{first}] already has port {each.port}"
            raise FieldError(problem, index, "port")
    return tuple(listeners)


def _path(value: object) -> str:
    if not re.fullmatch(r"/[!-~]{0,254}", path := fields.text(value).strip()):
        raise FieldError(
            "expected a path such as /healthz, percent-encoded and of at "
            f"most 255 characters, found {fields.shown(path)}"
        )
    return path


def _source(value: object) -> str:
    text = fields.text(value).strip()
    try:
        # Python takes any text after a % as the name of an interface.
        found = None if "%" in text else ipaddress.ip_interface(text)
    except ValueError:
        found = None
    if found is None:
        raise FieldError(
            "expected a range such as 192.0.2.0/24 or 2001:db8::/32, found "
            + fields.shown(text)
        )
    if found.ip != found.network.network_address:
        raise FieldError(
            f"{text!r} has host bits set; write {found.network} for the "
            f"range, or {found.ip} for the address"
        )
    return str(found.network)


_port = fields.whole(1, 65_535)

_LISTENER: fields.Readers = {
    "port": _port,
    "protocol": fields.member_of(Protocol),
    "members": fields.words(limit=MAX_MEMBER_GROUPS),
    "member_port": _port,
}
_MONITOR: fields.Readers = {
    "path": _path,
    "interval": fields.whole(1, 300),
    "timeout": fields.whole(1, 300),
    "healthy_threshold": fields.whole(1, 10),
    "unhealthy_threshold": fields.whole(1, 10),
}
_BALANCER: fields.Readers = {
    "listeners": _listeners,
    "monitor": lambda doc: Monitor(**fields.record(doc, _MONITOR)),
    "allowed_sources": fields.words(_source, MAX_SOURCES),
    "settle": fields.whole(0, MAX_SETTLE),
}
KEYS = tuple(_BALANCER)


def write(balancer: Balancer) -> Doc:
    optional = {
        "monitor": _write_monitor(balancer.monitor),
        "allowed_sources": list(balancer.allowed_sources),
    }
    return {
        "listeners": [_write_listener(each) for each in balancer.listeners],
        **filled(optional),
        "settle": balancer.settle,
    }


def _write_listener(listener: Listener) -> Doc:
    return {
        "port": listener.port,
        "protocol": listener.protocol.value,
        "members": list(listener.members),
        "member_port": listener.member_port,
    }


def _write_monitor(monitor: Monitor) -> Doc:
    return {} if monitor == Monitor() else filled(dataclasses.asdict(monitor))
