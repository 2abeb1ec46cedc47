"""A name and a UUID that mean the same thing are no reason for a change."""

import dataclasses
from typing import Any

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Group
from bayplan.model.project_resources import ServerDetails


def respelled(
    cloud: Cloud, was: Group, spec: Group, details: ServerDetails | None
) -> Group:
    """Return `was` in the words of `spec`, where they mean the same."""
    words: dict[str, Any] = {}
    if was.networks != spec.networks:
        new = {network(cloud, word): word for word in spec.networks}
        said = {w: new.get(network(cloud, w), w) for w in was.networks}
        words["networks"] = tuple(said[word] for word in was.networks)
        words["reserving"] = tuple(
            dataclasses.replace(each, network=said[each.network])
            for each in was.reserving
        )
    if was.image != spec.image and details and has_image(details, spec):
        words["image"] = spec.image
    if was.server_group != spec.server_group:
        both = {was.server_group, spec.server_group}
        groups = cloud.server_groups.values()
        if any(both == {each.id, each.name} for each in groups):
            words["server_group"] = spec.server_group
    if was.volume_gb != spec.volume_gb and (
        _root_gb(cloud, was) == _root_gb(cloud, spec)
    ):
        words["volume_gb"] = spec.volume_gb
    return dataclasses.replace(was, **words) if words else was


def network(cloud: Cloud, word: str) -> str:
    """Return the id of a network, or the word itself if that is not known."""
    known = cloud.project_resources.networks or ()
    return next((each.id for each in known if each.name == word), word)


def has_image(details: ServerDetails, spec: Group) -> bool:
    return bool(spec.image) and spec.image in (
        details.image,
        details.image_name,
    )


def _root_gb(cloud: Cloud, group: Group) -> int | None:
    flavor = cloud.flavor(group.flavor)
    return group.volume_gb or (flavor.disk_gb if flavor else None)
