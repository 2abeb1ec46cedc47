"""A snapshot's measured load."""

import dataclasses
from collections.abc import Collection
from typing import Any

from bayplan.formats import Doc, fields, filled
from bayplan.formats.fields import FieldError
from bayplan.formats.snapshot.parts import MAX_ENTRIES, MAX_HOSTS
from bayplan.model.cloud import Cloud
from bayplan.model.load import (
    HostLoad,
    LoadPolicy,
    MeasuredLoad,
    RecentMove,
    Span,
    Usage,
)

_amount = fields.number(10**12)


def _positive(value: object) -> float:
    if not (found := _amount(value)):
        raise FieldError("must be above 0")
    return found


def _share(value: object) -> float:
    if (found := _positive(value)) > 1:
        raise FieldError(f"must be a share of at most 1, not {found:g}")
    return found


def _span(value: object) -> Span:
    if not isinstance(value, list | tuple):
        return Span(_amount(value), _amount(value))
    found = fields.list_of(_amount, 2)(value)
    if len(found) != 2 or found[0] > found[1]:
        raise FieldError("expected one number, or the least and the most")
    return Span(*found)


_USAGE: fields.Readers = {"cpu": _span, "memory_mb": _span}
_HOST: fields.Readers = {"cores": _positive, "ram_mb": _positive, **_USAGE}
_POLICY: fields.Readers = {
    "cpu_threshold": _share,
    "memory_threshold": _share,
    "least_gain": _share,
    "window": fields.whole(1),
    "cooldown": fields.whole(),
}


def _server(doc: object) -> Usage:
    found = fields.record(doc, _USAGE, *_USAGE)
    return Usage(found["cpu"], found["memory_mb"])


def _host(doc: object) -> HostLoad:
    found = fields.record(doc, _HOST, *_HOST)
    usage = Usage(found["cpu"], found["memory_mb"])
    return HostLoad((found["cores"], found["ram_mb"]), usage)


def read(
    doc: object, hosts: Collection[str], servers: Collection[str]
) -> MeasuredLoad:
    def host(value: object) -> str:
        return fields.known(fields.text(value), hosts, "host")

    def server(value: object) -> str:
        return fields.known(fields.text(value), servers, "server")

    def move(value: object) -> RecentMove:
        # The server may have been deleted since.
        keys: fields.Readers = {
            "server": fields.identifier,
            "hosts": fields.words(host),
            "seconds_ago": _amount,
        }
        return RecentMove(**fields.record(value, keys, *keys))

    readers: fields.Readers = {
        "hosts": fields.table(host, _host, MAX_HOSTS),
        "servers": fields.table(server, _server, MAX_ENTRIES),
        "moves": fields.list_of(move, MAX_ENTRIES),
        **_POLICY,
    }
    found = fields.record(doc, readers)
    return MeasuredLoad(
        found.pop("hosts", {}),
        found.pop("servers", {}),
        tuple(found.pop("moves", ())),
        LoadPolicy(**found),
    )


def write(load: MeasuredLoad, cloud: Cloud) -> Doc:
    sections: dict[str, Any] = {
        "hosts": {
            name: {"cores": size[0], "ram_mb": size[1]} | _usage(usage)
            for name, (size, usage) in sorted(load.hosts.items())
            if name in cloud.fleet
        },
        "servers": {
            key: _usage(usage)
            for key, usage in sorted(load.servers.items())
            if key in cloud.servers
        },
        "moves": [
            move._asdict()
            | {"hosts": [name for name in move.hosts if name in cloud.fleet]}
            for move in load.moves
        ],
    }
    return dataclasses.asdict(load.policy) | filled(sections)


def _usage(usage: Usage) -> Doc:
    return {"cpu": list(usage.cpu), "memory_mb": list(usage.memory)}
