"""A stack as it is kept on record: with digests, never properties' values."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from bayplan.formats import VERSION, Doc
from bayplan.model.flavor import Flavor
from bayplan.model.networking import PortRequest
from bayplan.model.rule import Rule, RuleType
from bayplan.model.server import GroupPolicy
from bayplan.model.stack import (
    RollingGroup,
    Stack,
    StackAggregate,
    StackFlavor,
    StackQuota,
    StackServer,
    StackServerGroup,
)


def dump(stack: Stack) -> Doc:
    doc: Doc = _plain(stack)
    return {"version": VERSION} | doc


def _plain(value: Any) -> Any:
    if isinstance(value, RuleType | GroupPolicy):
        return value.value
    if isinstance(value, tuple):
        return [_plain(each) for each in value]
    if isinstance(value, frozenset):
        return sorted(value)
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if dataclasses.is_dataclass(value):
        names = (f.name for f in dataclasses.fields(value) if f.compare)
        return {name: _plain(getattr(value, name)) for name in names}
    return value


def load(doc: Doc) -> Stack:
    """Read what `dump` wrote. A field added since then takes its default."""
    found = _frozen({key: doc[key] for key in doc.keys() - {"version"}})
    for key in "servers", "patterns":
        found[key] = tuple(_server(**each) for each in found[key])
    found["server_groups"] = tuple(
        StackServerGroup(**each | {"policy": GroupPolicy(each["policy"])})
        for each in found["server_groups"]
    )
    found["rules"] = tuple(
        Rule(**each | {"type": RuleType(each["type"])})
        for each in found["rules"]
    )
    for key, kind in (
        ("rolling", RollingGroup),
        ("flavors", _flavor),
        ("aggregates", StackAggregate),
        ("quotas", StackQuota),
    ):
        found[key] = tuple(kind(**each) for each in found.get(key, ()))
    return Stack(**found)


def _server(ports: tuple[Doc, ...] | None = None, **rest: Any) -> StackServer:
    if ports is None:
        return StackServer(**rest)
    return StackServer(**rest, ports=tuple(PortRequest(**p) for p in ports))


def _flavor(path: str, flavor: Doc, named: bool) -> StackFlavor:
    if flavor["projects"] is not None:
        flavor["projects"] = frozenset(flavor["projects"])
    return StackFlavor(path, Flavor(**flavor), named)


def _frozen(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_frozen, value))
    if isinstance(value, dict):
        return {key: _frozen(each) for key, each in value.items()}
    return value
