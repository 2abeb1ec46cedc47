"""A server's block devices, in each of the forms that Heat takes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from bayplan.formats.heat.faults import Fault
from bayplan.formats.heat.language import pending
from bayplan.formats.heat.language.lazy import Lazy, given
from bayplan.formats.heat.resources import resource
from bayplan.formats.heat.resources.resource import (
    NOVA_SERVER,
    Resource,
    if_valid,
)
from bayplan.model.stack import SNAPSHOT, VOLUME

_OLD, _NEW = "block_device_mapping", "block_device_mapping_v2"
_ROOT = "vda", "/dev/vda"
_VOLUMES = "volume_id", "snapshot_id", "image", "image_id"
# With one of these, a volume may not be of the default type.
_TYPED = frozenset(
    ["backup_id", "multiattach", "snapshot_id", "source_volid", "volume_type"]
)


class Disks(NamedTuple):
    """These are fields of StackServer."""

    boot_from_volume: bool
    volume_zones: tuple[str, ...] = ()
    swap_mb: int = 0
    ephemeral_gb: int = 0


def of_server(of: Resource) -> Disks:
    properties = of.properties
    if of.type != NOVA_SERVER:
        disks = _listed(properties["BlockDeviceMappings"])
        return Disks(any(each.get("DeviceName") in _ROOT for each in disks))
    old, new = properties[_OLD], properties[_NEW]
    if resource.text(properties["image"]):
        # Nova ignores the image if a volume takes the first disk's place.
        on_volume = any(d.get("device_name") in _ROOT for d in _listed(old))
    else:
        on_volume = bool(old.value() or new.value())
    disks = _listed(old) + _listed(new)
    zones = {_zone_of(of, each) for each in disks}
    return Disks(
        on_volume,
        tuple(sorted(filter(None, zones))),
        _total(disks, "swap_size"),
        _total(disks, "ephemeral_size"),
    )


def image_of(of: Resource) -> str | None:
    """Return the image that Nova schedules it by: its own, or its volume's."""
    if of.type != NOVA_SERVER:
        return resource.known_name(of.properties["ImageId"])
    if resource.text(own := of.properties["image"]):
        return resource.known_name(own)
    roots = [
        *(
            d
            for d in _listed(of.properties[_OLD])
            if d.get("device_name") in _ROOT
        ),
        *(d for d in _listed(of.properties[_NEW]) if _is_root(d)),
    ]
    for disk in roots:
        return _source(of, given(disk, own.place))
    return None


def _source(of: Resource, disk: Lazy) -> str | None:
    """Follow a block device, or a volume's properties, to its image."""
    for key in "image", "image_id", "imageRef":
        if name := resource.known_name(disk[key]):
            return name
    if uuid := resource.known_name(disk["snapshot_id"]):
        return SNAPSHOT + uuid
    named = disk["volume_id"]
    followed = set()
    while (volume := of.referent(named.value())) and volume not in followed:
        followed.add(volume)
        named = volume.definition.whole["external_id"]
        if not volume.is_external:
            named = volume.properties["source_volid"]
            if not named.value():
                return _source(of, volume.properties)
    uuid = resource.known_name(named)
    return uuid and VOLUME + uuid


def volumes(of: Resource) -> tuple[str, ...]:
    """Return the paths of its volumes that take one server at a time.

    Those are the stack's own, unless a volume type may make them multiattach.
    """
    disks = _listed(of.properties[_OLD]) + _listed(of.properties[_NEW])
    return tuple(
        volume.path
        for disk in disks
        if (volume := _volume(of, disk))
        and not volume.is_external
        and _TYPED.isdisjoint(if_valid(volume.properties.entries) or _TYPED)
    )


def faults(of: Resource) -> Iterator[Fault]:
    """Yield what Heat would refuse in the disks of an OS::Nova::Server."""
    properties = of.properties
    if any(pending.is_unknown(properties[k].value()) for k in (_OLD, _NEW)):
        return
    old, new = _listed(properties[_OLD]), _listed(properties[_NEW])
    if old and new:
        yield Fault(f"cannot go with {_OLD}", properties[_NEW].place)
    for disk in old:
        if len(disk.keys() & {"volume_id", "snapshot_id"}) != 1:
            problem = "each needs just one of volume_id and snapshot_id"
            yield Fault(problem, properties[_OLD].place)
    roots = int(bool(properties["image"].value()))
    for disk in new:
        local = any(key.startswith("ephemeral_") for key in disk)
        if len(disk.keys() & {*_VOLUMES, "swap_size"}) + local != 1:
            problem = "each needs just one volume, snapshot, image, swap size "
            yield Fault(f"{problem}or ephemeral disk", properties[_NEW].place)
        if disk.keys() & {"image", "image_id"} and not disk.get("volume_size"):
            problem = "a volume made from an image needs a volume_size"
            yield Fault(problem, properties[_NEW].place)
        if not pending.is_settled(disk.get("boot_index", 0)):
            return
        roots += _is_root(disk)
    if roots > 1:
        problem = "has more than one of an image and volumes with boot_index 0"
        yield Fault(problem, properties.place)
    if not roots and all(disk.get("device_name") != "vda" for disk in old):
        yield Fault(
            "needs an image or a volume to boot from", properties.place
        )


def _listed(of: Lazy) -> list[dict[str, Any]]:
    disks = if_valid(lambda: resource.items(of)) or []
    return [each for each in disks if isinstance(each, dict)]


def _is_root(disk: dict[str, Any]) -> bool:
    first = str(disk.get("boot_index", 0)) == "0"
    return first and not disk.keys().isdisjoint(_VOLUMES)


def _volume(of: Resource, disk: dict[str, Any]) -> Resource | None:
    found = if_valid(lambda: of.referent(disk.get("volume_id")))
    return found if found and found.type == "OS::Cinder::Volume" else None


def _zone_of(of: Resource, disk: dict[str, Any]) -> str | None:
    if (volume := _volume(of, disk)) is None:
        return None
    return if_valid(
        lambda: resource.known_name(volume.properties["availability_zone"])
    )


def _total(disks: list[dict[str, Any]], key: str) -> int:
    def size(disk: dict[str, Any]) -> int | None:
        written = given(disk.get(key), key)
        return if_valid(lambda: resource.whole_number(written, 0))

    return sum(filter(None, map(size, disks)))
