"""Checks that Neutron's and Cinder's quotas cover a plan in any step order."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from bayplan.executor.driver_api import StepFailed
from bayplan.model.attachments import primary_ports
from bayplan.model.deployment import Group
from bayplan.model.ledger import Kept
from bayplan.model.project_resources import ServerDetails
from bayplan.model.step import Action, Step
from bayplan.openstack.api import Json, segment
from bayplan.openstack.driver.clients import ProjectClients
from bayplan.openstack.driver.images import image_lookup
from bayplan.openstack.driver.preflight import peak
from bayplan.openstack.driver.reading import details, resource_listing

_PORTS = "port"

# By the name of a quota, and then by step id.
_Amounts = Mapping[str, Mapping[int, int]]


class SizedVolume(NamedTuple):
    size_gb: int
    # The name of its type.
    type: str


class _Quota(NamedTuple):
    limit: int
    used: int


def volumes_of_boot(
    clients: ProjectClients, image: Json, spec: Group, flavor_gb: int
) -> Iterator[SizedVolume]:
    """Yield the volumes that are made for each server booted from an image."""
    disks = image_lookup.disks(image)
    if spec.boot_from_volume and not image_lookup.has_root_disk(image):
        yield SizedVolume(
            image_lookup.root_gb(image, spec, flavor_gb),
            clients.volume_type(image.get("cinder_img_volume_type")),
        )
    for disk in disks:
        size, kind = disk.get("volume_size"), disk.get("volume_type")
        if spec.boot_from_volume and image_lookup.is_root(disk):
            size = image_lookup.root_gb(image, spec, flavor_gb)
        if disk.get("volume_id"):
            continue
        if uuid := disk.get("snapshot_id"):
            snapshot = clients.cinder.get(f"/snapshots/{uuid}")["snapshot"]
            path = f"/volumes/{snapshot['volume_id']}"
            size = size or snapshot["size"]
            kind = kind or clients.cinder.get(path)["volume"]["volume_type"]
        elif disk.get("destination_type") != "volume":
            continue
        if not str(size).isdecimal():
            raise StepFailed(f"a volume of {spec.image} has no volume_size")
        yield SizedVolume(int(str(size)), clients.volume_type(kind))


class Quotas:
    """Raises Unavailable if a quota that the plan draws on cannot be read."""

    def __init__(
        self,
        clients: ProjectClients,
        steps: Sequence[Step],
        boot_volumes: Callable[[Group], Sequence[SizedVolume]],
    ) -> None:
        self._clients, self._steps = clients, steps
        self._boot_volumes = boot_volumes
        self._volume_type = functools.cache(clients.volume_type)
        self._networks = functools.cache(clients.dynamic_networks)

    def shortages(self) -> Iterator[str]:
        with self._clients.neutron.parsing():
            yield from self._of_neutron()
        with self._clients.cinder.parsing():
            yield from self._of_cinder()

    def _of_neutron(self) -> Iterator[str]:
        takes = {step.id: self._ports_made(step) for step in self._steps}
        if any(takes.values()):
            quota = self._port_quota()
            yield from self._shortage(_PORTS, quota, takes, self._ports_freed)

    def _of_cinder(self) -> Iterator[str]:
        takes: dict[str, Counter[int]] = defaultdict(Counter)
        largest = 0
        for step in self._steps:
            for volume, had in self._volumes_made(step):
                largest = max(largest, volume.size_gb)
                for name, amount in _charge(volume, had).items():
                    takes[name][step.id] += amount
        if not takes:
            return
        path = f"/os-quota-sets/{segment(self._clients.project)}"
        found = self._clients.cinder.get(path, usage=True)["quota_set"]
        if 0 <= (most := found["per_volume_gigabytes"]["limit"]) < largest:
            yield (
                f"the plan needs a volume of {largest:,} GB, and the "
                f"project's quota allows {most:,} GB for each"
            )
        for name in sorted(takes, key=lambda name: (len(name), name)):
            row = found[name]
            quota = _Quota(row["limit"], row["in_use"] + row["reserved"])
            yield from self._shortage(
                name, quota, takes[name], lambda: self._volumes_freed
            )

    def _shortage(
        self,
        name: str,
        quota: _Quota,
        takes: Mapping[int, int],
        frees: Callable[[], _Amounts],
    ) -> Iterator[str]:
        total, left = sum(takes.values()), quota.limit - quota.used
        if quota.limit < 0 or not total or total <= left:
            return
        if left < 0:
            yield (
                f"the plan needs more {_label(name)}, and the project is "
                f"{-left:,} over its quota"
            )
            return
        needed = peak.of(self._steps, takes, frees().get(name, {}))
        if needed > left:
            yield (
                f"the plan needs {needed:,} more {_label(name)}, and the "
                f"project's quota has {left:,} left{self._advice(takes)}"
            )

    def _advice(self, takes: Mapping[int, int]) -> str:
        deletes = (s for s in self._steps if s.action is Action.DELETE)
        kept = {step.server for step in deletes if step.final}
        if not any(takes.get(s.id) and s.server in kept for s in self._steps):
            return ""
        return (
            " (a replaced server keeps its own until the plan ends, unless "
            "update.strategy is delete-first)"
        )

    def _port_quota(self) -> _Quota:
        neutron = self._clients.neutron
        path = f"/quotas/{segment(self._clients.project)}"
        if found := neutron.find(f"{path}/details"):
            row = found["quota"][_PORTS]
            return _Quota(row["limit"], row["used"] + row["reserved"])
        # Not every quota driver gives details. Nova then reads it like this.
        limit = neutron.get(path)["quota"].get(_PORTS, -1)
        return _Quota(limit, len(resource_listing.ports(self._clients)))

    def _ports_made(self, step: Step) -> int:
        spec = step.spec
        if spec and step.action is Action.CREATE:
            kept = (step.kept or Kept(spec)).ports
            if kept and not spec.reserving:
                return 0
            # A port that the original was booted with by hand is reused.
            passed = [p.network or "" for p in step.attachments if p.primary]
            wanted = Counter(self._networks(spec)) - Counter(passed)
            # With no network at all, Neutron allocates one.
            made = wanted.total() if spec.networks or passed else 1
            return max(0, made - len(kept))
        if step.action is Action.RESERVE_ADDRESS:
            return sum(
                port.server is None
                and (port.owner, port.network) not in self._reserved
                for port in step.member_resources.ports
            )
        if spec and _may_reconnect(step):
            server = self._servers.get(step.key or "", ServerDetails())
            had = Counter(p.network for p in server.ports if not p.reserved)
            return (Counter(self._networks(spec)) - had).total()
        return 0

    def _ports_freed(self) -> _Amounts:
        """Count ports freed early. The rest are freed after all creates."""
        freed = {}
        for step in self._steps:
            if _deletes_early(step):
                freed[step.id] = self._deleted_ports(step).total()
            elif step.spec and _may_reconnect(step):
                wanted = Counter(self._networks(step.spec))
                freed[step.id] = (self._deleted_ports(step) - wanted).total()
        return {_PORTS: freed}

    def _deleted_ports(self, step: Step) -> Counter[str]:
        """Count by network the ports that do not outlive their server."""
        server = self._servers.get(step.key or "", ServerDetails())
        ports = step.member_resources.ports
        reserved = {address for port in ports for address in port.addresses}
        return Counter(
            port.network
            for port in primary_ports(server, step.was)
            if not port.preexisting and reserved.isdisjoint(port.addresses)
        )

    def _volumes_made(self, step: Step) -> Iterator[tuple[SizedVolume, int]]:
        """Yield each volume that is made or grown, with its former size."""
        volume = step.member_resources.volume
        if step.spec and step.action is Action.CREATE:
            if not (step.kept and step.kept.root_volume):
                yield from ((new, 0) for new in self._boot_volumes(step.spec))
        elif volume and step.action is Action.PROVIDE_VOLUME:
            if not volume.id:
                kind = self._volume_type(volume.type)
                yield SizedVolume(volume.size_gb, kind), 0
        elif volume and step.action is Action.GROW_VOLUME:
            had = self._volumes.get(volume.id or "")
            if had and had.size_gb < volume.size_gb:
                yield SizedVolume(volume.size_gb, had.type), had.size_gb

    @functools.cached_property
    def _volumes_freed(self) -> _Amounts:
        freed: dict[str, Counter[int]] = defaultdict(Counter)
        for step in filter(_deletes_early, self._steps):
            server = self._servers.get(step.key or "")
            for each in server.volumes if server else ():
                volume = self._volumes.get(each.id)
                deleted = each.root and each.delete_on_termination
                if volume and deleted and each.id not in self._snapshotted:
                    for name, amount in _charge(volume).items():
                        freed[name][step.id] += amount
        return freed

    @functools.cached_property
    def _servers(self) -> Mapping[str, ServerDetails]:
        keys = {
            step.key
            for step in self._steps
            if step.key and (_deletes_early(step) or _may_reconnect(step))
        }
        return details.read(self._clients, keys) if keys else {}

    @functools.cached_property
    def _reserved(self) -> set[tuple[object, str]]:
        ports = resource_listing.ports(self._clients)
        return {(port.owner, port.network) for port in ports}

    @functools.cached_property
    def _volumes(self) -> Mapping[str, SizedVolume]:
        rows = self._clients.cinder.listing("/volumes/detail", "volumes")
        return {
            r["id"]: SizedVolume(r["size"], r["volume_type"]) for r in rows
        }

    @functools.cached_property
    def _snapshotted(self) -> set[str]:
        """Cinder does not delete a volume that has a snapshot."""
        rows = self._clients.cinder.listing("/snapshots", "snapshots")
        return {row["volume_id"] for row in rows}


def _deletes_early(step: Step) -> bool:
    return step.action is Action.DELETE and not (step.keeps or step.final)


def _may_reconnect(step: Step) -> bool:
    """An update also puts back an interface that was removed by hand."""
    was, spec = step.was, step.spec
    if step.action is not Action.UPDATE or not (was and spec):
        return False
    return bool(spec.networks or was.networks)


def _charge(volume: SizedVolume, had_gb: int = 0) -> dict[str, int]:
    added_gb = volume.size_gb - had_gb
    amounts = {"volumes": int(not had_gb), "gigabytes": added_gb}
    return amounts | {f"{k}_{volume.type}": n for k, n in amounts.items()}


def _label(name: str) -> str:
    kind, _, volume_type = name.partition("_")
    words = {_PORTS: "ports", "gigabytes": "GB of volumes"}.get(kind, kind)
    return f"{words} of type {volume_type}" if volume_type else words
