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

_OLD, _NEW = "block_device_mapping", "block_device_mapping_v2"
_ROOT = "vda", "/dev/vda"
_VOLUMES = "volume_id", "snapshot_id", "image", "image_id"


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
    zones = {_zone_of(of, each.get("volume_id")) for each in disks}
    return Disks(
        on_volume,
        tuple(sorted(filter(None, zones))),
        _total(disks, "swap_size"),
        _total(disks, "ephemeral_size"),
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
        if not pending.is_settled(index := disk.get("boot_index", 0)):
            return
        roots += str(index) == "0" and not disk.keys().isdisjoint(_VOLUMES)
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


def _zone_of(of: Resource, volume_id: object) -> str | None:
    volume = if_valid(lambda: of.referent(volume_id))
    if volume is None or volume.type != "OS::Cinder::Volume":
        return None
    return if_valid(
        lambda: resource.known_name(volume.properties["availability_zone"])
    )


def _total(disks: list[dict[str, Any]], key: str) -> int:
    def size(disk: dict[str, Any]) -> int | None:
        written = given(disk.get(key), key)
        return if_valid(lambda: resource.whole_number(written, 0))

    return sum(filter(None, map(size, disks)))
