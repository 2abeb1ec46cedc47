"""Unwraps the versioned objects that Nova stores as JSON."""

import json
from typing import Any

# The newest version of each that has been checked against Nova's source.
_NEWEST = {
    "InstanceNUMACell": (1, 6),
    "InstanceNUMATopology": (1, 3),
    "MigrationContext": (1, 2),
    "NUMACell": (1, 5),
    "NUMAPagesTopology": (1, 1),
    "NUMATopology": (1, 2),
    "NetworkMetadata": (1, 0),
    "PciDevicePool": (1, 1),
    "PciDevicePoolList": (1, 1),
}


class Unknown(Exception):
    """A row whose meaning is not certain."""


def load(text: str | None) -> Any:
    return json.loads(text) if text else None


def fields(primitive: Any) -> dict[str, Any]:
    """Return an object's fields. A later version may mean more by them."""
    name = primitive["nova_object.name"]
    version = primitive["nova_object.version"]
    if tuple(map(int, version.split("."))) > _NEWEST[name]:
        raise Unknown(f"{name} {version} is newer than this release knows")
    return dict(primitive["nova_object.data"])
