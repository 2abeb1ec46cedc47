"""Reads the lines of Nova's [pci] alias."""

import json
from collections.abc import Iterable
from typing import Any

from oslo_utils import strutils

from bayplan.model.hardware.host import PciAlias, PciPolicy

_LIVE = "live_migratable"
# The keys that a device must match, and the tag that each is compared with.
_TAGS = {
    "vendor_id": "vendor_id",
    "product_id": "product_id",
    "device_type": "dev_type",
    "capability_type": "capability_type",
    _LIVE: _LIVE,
}


def read(lines: Iterable[str]) -> tuple[PciAlias, ...]:
    """Lines with one name are alternatives. Raises ValueError."""
    found: dict[str, PciAlias] = {}
    for alias in map(_alias, map(json.loads, filter(None, lines))):
        if earlier := found.get(alias.name):
            if earlier.policy is not alias.policy:
                raise ValueError
            alias = earlier._replace(specs=earlier.specs + alias.specs)
        found[alias.name] = alias
    return tuple(found.values())


def live_migratable(aliases: Iterable[PciAlias]) -> list[str]:
    """Return the names whose every definition is."""
    return [
        alias.name
        for alias in aliases
        if all((_LIVE, "true") in spec for spec in alias.specs)
    ]


def _alias(line: Any) -> PciAlias:
    if not (isinstance(line, dict) and "name" in line):
        raise ValueError
    if _LIVE in line:
        line[_LIVE] = strutils.bool_from_string(line[_LIVE])
    spec = frozenset(
        (tag, str(line[key]).lower())
        for key, tag in _TAGS.items()
        if key in line
    )
    policy = PciPolicy(line.get("numa_policy") or PciPolicy.LEGACY)
    traits = map(str.strip, str(line.get("traits", "")).split(","))
    return PciAlias(
        str(line["name"]).strip(),
        (spec,),
        policy,
        str(line.get("resource_class") or "") or None,
        frozenset(filter(None, traits)),
    )
