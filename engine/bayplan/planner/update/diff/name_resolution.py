"""Treats a name and a UUID of the same resource as equal in a diff."""

import dataclasses
from typing import Any

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Group
from bayplan.model.project_resources import ServerDetails


def normalized(
    cloud: Cloud, was: Group, spec: Group, details: ServerDetails | None
) -> Group:
    """Return `was`, with the values of `spec` where they are equivalent."""
    fields: dict[str, Any] = {}
    if was.networks != spec.networks:
        new = {network(cloud, name): name for name in spec.networks}
        renamed = {w: new.get(network(cloud, w), w) for w in was.networks}
        fields["networks"] = tuple(renamed[name] for name in was.networks)
        fields["reserving"] = tuple(
            dataclasses.replace(each, network=renamed[each.network])
            for each in was.reserving
        )
    if was.image != spec.image and details and has_image(details, spec):
        fields["image"] = spec.image
    if was.server_group != spec.server_group:
        both = {was.server_group, spec.server_group}
        groups = cloud.server_groups.values()
        if any(both == {each.id, each.name} for each in groups):
            fields["server_group"] = spec.server_group
    if was.volume_gb != spec.volume_gb and (
        _root_gb(cloud, was) == _root_gb(cloud, spec)
    ):
        fields["volume_gb"] = spec.volume_gb
    return dataclasses.replace(was, **fields) if fields else was


def network(cloud: Cloud, name: str) -> str:
    """Return a network's id, or `name` itself if it is unknown."""
    known = cloud.project_resources.networks or ()
    return next((each.id for each in known if each.name == name), name)


def has_image(details: ServerDetails, spec: Group) -> bool:
    return bool(spec.image) and spec.image in (
        details.image,
        details.image_name,
    )


def _root_gb(cloud: Cloud, group: Group) -> int | None:
    flavor = cloud.flavor(group.flavor)
    return group.volume_gb or (flavor.disk_gb if flavor else None)
