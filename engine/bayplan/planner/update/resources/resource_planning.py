"""Assigns reserved ports, a persistent disk and attachments to each pair."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence

from bayplan.model import member_ports
from bayplan.model.attachments import Kind, by_hand, merged, of_kind
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Group, Member, RunState, Strategy
from bayplan.model.fleet import ZONE, HostState
from bayplan.model.plan import Difference, ResourceStatus, Way
from bayplan.model.plan_options import PlanOptions
from bayplan.model.project_resources import (
    NOTHING,
    MemberResources,
    Port,
    Volume,
)
from bayplan.model.step import Action
from bayplan.planner.request import Request
from bayplan.planner.update.diff.pair import Pair
from bayplan.planner.update.resources import addressing, rewiring
from bayplan.planner.update.resources.current import (
    CurrentResources,
    Unobtainable,
)
from bayplan.planner.update.resources.disks import Disks
from bayplan.planner.update.resources.resource_diff import EMPTY, ResourceDiff

# Nova's vm_states from which it detaches, once the server is stopped.
_DETACHES = ("active", "stopped", "paused", "suspended", "resized", "building")


class ResourcePlanner:
    """Fills in each pair's `resource_diff`. Raises Unobtainable."""

    def __init__(
        self, request: Request, options: PlanOptions, current: CurrentResources
    ) -> None:
        self._request, self._cloud = request, request.cloud
        self._current, self._erases = current, options.remove_storage
        deployment = request.deployment
        self._recorded = self._cloud.ledger.deployments.get(deployment.key)
        self._ips = addressing.AddressAllocator(current, options)
        self._disks = Disks(current, deployment, self._recorded)

    def must_readdress(self, pair: Pair) -> bool:
        """Say whether a member's addresses are not in the static list."""
        has, was = self._current.has.get(pair.member, NOTHING), pair.was
        if not has.ports and was and was.reserving == pair.group.reserving:
            # A snapshot need not list its ports.
            return False
        return any(
            not self._ips.existing(pair.member, reserving, has, pair.key)
            for reserving in pair.group.reserving
            if reserving.static
        )

    def assign(self, pairs: Sequence[Pair]) -> list[Pair]:
        groups = [wanted.group for wanted in self._request.groups.values()]
        for group in groups:
            for network in group.networks:
                self._current.network(group.name, network)
            for reserving in group.reserving:
                self._ips.check_listed(group.name, reserving)
        # Among duplicates, the owner is the one that stays, else the holder.
        owners: dict[Member, Pair] = {}
        holders = self._current.holders
        for pair in sorted(
            pairs, key=lambda p: (p.spec is None, p.key not in holders)
        ):
            owners.setdefault(pair.member, pair)
        # Servers that exist choose first.
        chosen = {}
        for pair in sorted(owners.values(), key=lambda p: not p.server):
            try:
                chosen[pair] = self._with_resources(pair)
            except Unobtainable as error:
                error.key = pair.key
                raise
        self._ips.check_pools()
        found = [
            self._with_ports(
                self._with_attachments(chosen.get(p, p), p in chosen)
            )
            for p in pairs
        ]
        found += self._of_removed(owners)
        for pair in found if self._erases else ():
            volume = pair.resource_diff.released.volume
            if volume and not self._current.is_with_owner(volume):
                self._check_free(pair, MemberResources(volume=volume))
        return found

    def _with_resources(self, pair: Pair) -> Pair:
        spec, has = pair.spec, self._current.has.get(pair.member, NOTHING)
        if pair.left_alone:
            diff = ResourceDiff(has, has)
            return dataclasses.replace(pair, resource_diff=diff)
        if spec and spec.networks and self._current.project_resources.networks:
            self._count_dynamic_ports(pair, spec)
        if not (has or pair.group.reserving or pair.group.disk):
            return pair
        has = self._assumed(pair, has)
        if spec is None or spec.state is RunState.DETACHED:
            gets = has if spec else NOTHING
            diff = ResourceDiff(has, gets, erases=self._erases)
            return dataclasses.replace(pair, resource_diff=diff)
        diff = self._resource_diff(pair, spec, has)
        self._check_free(pair, diff.gets)
        pair = dataclasses.replace(
            pair, resource_diff=diff, can_detach=self._can_detach(pair)
        )
        for need in self._needs(pair) if pair.server else ():
            pair = pair.needing(*need)
        return self._pin_to_volume_zone(pair, spec)

    def _with_attachments(self, pair: Pair, owner: bool) -> Pair:
        """Add attachments. Among duplicates, only one is the `owner`."""
        servers = self._current.project_resources.servers or {}
        details = servers.get(pair.key or "")
        disk = pair.resource_diff.has.volume
        disk_id = disk.id if disk else None
        attached = by_hand(details, pair.was, disk_id) if details else ()
        awaiting = self._current.awaiting.get(pair.member, ()) if owner else ()
        if pair.left_alone or not (attached or awaiting):
            return pair
        diff = dataclasses.replace(
            pair.resource_diff, attached=attached, awaiting=awaiting
        )
        pair = dataclasses.replace(
            pair, resource_diff=diff, can_detach=self._can_detach(pair)
        )
        spec = pair.spec
        if spec is None or spec.state is RunState.DETACHED:
            return pair
        if awaiting and pair.server and not pair.ends:
            lacking = Difference("attachments", [], list(map(str, awaiting)))
            pair = pair.needing(Way.IN_PLACE, lacking)
        volumes = of_kind((*attached, *awaiting), Kind.VOLUME)
        for volume in () if self._cloud.policy.cross_az_attach else volumes:
            if volume.zone:
                return self._in_zone(pair, spec, volume.zone, str(volume))
        return pair

    def _with_ports(self, pair: Pair) -> Pair:
        cloud, diff = self._cloud, pair.resource_diff
        if diff is EMPTY and not (pair.server or pair.kept):
            return pair
        given = (
            diff.gets.ports,
            pair.kept,
            merged(diff.awaiting, diff.attached),
        )
        ports = cloud.ports_of(pair.server) if pair.server else ()
        if any(given):
            requests = member_ports.requests(pair.group, *given)
            new = cloud.networking.needs(requests)
            return dataclasses.replace(pair, ports=ports, new_ports=new)
        return dataclasses.replace(pair, ports=ports) if ports else pair

    def _resource_diff(
        self, pair: Pair, spec: Group, has: MemberResources
    ) -> ResourceDiff:
        member, ips, lost = pair.member, self._ips, self._current.lost
        ports, to_create, altered = [], [], []
        for reserving in spec.reserving:
            port = ips.existing(member, reserving, has, pair.key)
            if port and port in lost:
                if same := ips.relabelled(port, pair.key):
                    has, port = has - MemberResources((port,)), same
                else:
                    ips.restore(port, reserving)
            if not port and (
                change := ips.amended(member, reserving, has, pair.key)
            ):
                before, port = change
                has -= MemberResources((before,))
                if before in lost:
                    ips.restore(port, reserving)
                elif not set(before.addresses) <= set(port.addresses):
                    altered.append(port)
            ports.append(port := port or ips.new(member, reserving))
            if port in lost or port not in has.ports:
                to_create.append(port)
        volume = grows_to = None
        if spec.disk:
            chosen = self._disks.choose(member, spec.disk, has.volume)
            volume = dataclasses.replace(chosen, owner=member)
            if volume.size_gb < spec.disk.size_gb:
                grows_to = spec.disk.size_gb
        if volume and has.volume in lost:
            # The old volume is gone, so there is nothing to keep or delete.
            has = MemberResources(has.ports)
        return ResourceDiff(
            has,
            MemberResources(tuple(ports), volume),
            MemberResources(
                tuple(to_create), volume if volume != has.volume else None
            ),
            MemberResources(tuple(altered)),
            grows_to,
            self._erases,
        )

    def _assumed(self, pair: Pair, has: MemberResources) -> MemberResources:
        """Infer unlisted resources from the server's specification."""
        was, project_resources = pair.was, self._current.project_resources
        if not (pair.server and was) or pair.member in self._current.recorded:
            return has
        ports, volume = has.ports, has.volume
        if project_resources.ports is None:
            ports = tuple(
                dataclasses.replace(
                    self._ips.new(pair.member, reserving), server=pair.key
                )
                for reserving in was.reserving
            )
        if project_resources.volumes is None and was.disk:
            size, kind = was.disk.size_gb, was.disk.type
            zone = self._zone(pair)
            volume = Volume(pair.member, size, None, kind, zone, pair.key)
        return MemberResources(ports, volume)

    def _count_dynamic_ports(self, pair: Pair, spec: Group) -> None:
        names = Counter(spec.dynamic_networks)
        fresh = pair.arrival is Action.CREATE and not (
            (pair.kept and pair.kept.ports)
            or (pair.server and spec.update.strategy is Strategy.DELETE_FIRST)
        )
        if not fresh:
            names -= Counter(pair.was.dynamic_networks) if pair.was else names
        for network in names.elements():
            self._ips.count_dynamic(spec.name, network)

    def _check_free(self, pair: Pair, gets: MemberResources) -> None:
        for resource in gets:
            if resource.server not in (None, pair.key):
                port = isinstance(resource, Port)
                other = self._cloud.servers.get(resource.server or "")
                remedy = "Detach it first."
                if other and other.member == pair.member:
                    remedy = (
                        "An unfinished plan built that as its replacement. "
                        "Delete it, or roll that plan back if it is still "
                        "the latest."
                    )
                raise Unobtainable(
                    "address" if port else "disk",
                    f"{pair.member.group}.{'networks' if port else 'disk'}",
                    f"The {'port' if port else 'volume'} of {pair.member} is "
                    f"attached to the server {resource.server}. {remedy}",
                )

    def _needs(self, pair: Pair) -> Iterator[tuple[Way, Difference]]:
        diff = pair.resource_diff
        holds = diff.on(pair.key)
        if set(diff.gets.ports) != set(holds.ports) or (
            diff.to_create.ports or diff.released.ports
        ):
            had = self._current.has.get(pair.member, diff.has).ports
            own = _addresses([port for port in had if port.server == pair.key])
            lists = own, _addresses(diff.gets.ports)
            yield Way.IN_PLACE, Difference("addresses", *lists)
        volume = diff.gets.volume
        if volume != holds.volume or diff.grows_to or diff.released.volume:
            before = holds.volume and f"{holds.volume.size_gb} GB"
            after = volume and f"{diff.grows_to or volume.size_gb} GB"
            # Stop a running guest before its disk is detached.
            detaches = holds.volume and not volume and pair.serving
            way = Way.RESTART if detaches and pair.wanted_up else Way.IN_PLACE
            yield way, Difference("volume", before, after)

    def _pin_to_volume_zone(self, pair: Pair, spec: Group) -> Pair:
        volume = pair.resource_diff.gets.volume
        if self._cloud.policy.cross_az_attach or not volume:
            return pair
        # A new volume is made where the server is, or will be.
        zone = volume.zone or (None if pair.ends else self._zone(pair))
        return self._in_zone(pair, spec, zone, "volume")

    def _in_zone(
        self, pair: Pair, spec: Group, zone: str | None, volume: str
    ) -> Pair:
        if zone and spec.zones and zone not in spec.zones:
            raise Unobtainable(
                "disk",
                f"{spec.name}.zones",
                f"The {volume} of {pair.member} ties it to {zone}, which is "
                f"not among the zones of {spec.name}.",
            )
        return dataclasses.replace(
            pair, volume_zone=zone, zone=zone or pair.zone
        )

    def _zone(self, pair: Pair) -> str | None:
        fleet, host = self._cloud.fleet, pair.host
        return fleet[host].domain(ZONE) if host and host in fleet else None

    def _can_detach(self, pair: Pair) -> bool:
        fleet, host = self._cloud.fleet, pair.host
        return bool(
            pair.server
            and pair.server.state in _DETACHES
            and host
            and host in fleet
            and fleet[host].state is not HostState.DOWN
        )

    def _of_removed(self, owners: dict[Member, Pair]) -> Iterator[Pair]:
        """Yield pairs that release the resources of removed members."""
        deployment = self._request.deployment
        left = [
            (member, has)
            for member, has in self._current.has.items()
            if has and member not in owners
        ]
        if deployment.absent and self._erases:
            left += [
                (volume.owner, MemberResources(volume=volume))
                for volume in self._current.orphans
                if volume.owner.deployment == deployment.name
                and not volume.copy
            ]
        before = self._recorded.groups if self._recorded else {}
        for member, has in left:
            name = member.group
            group = deployment.groups.get(name) or before.get(name)
            diff = ResourceDiff(has, erases=self._erases)
            group = group or Group(name, "")
            yield Pair(member, group, resource_diff=diff).dropped()


def _addresses(ports: Sequence[Port]) -> list[str]:
    return [
        " ".join(map(str, port.addresses)) or "(Neutron's choice)"
        for port in ports
    ]


def reservations(
    pairs: Sequence[Pair],
) -> Iterator[tuple[ResourceStatus, Port]]:
    for diff in (pair.resource_diff for pair in pairs):
        for port in diff.gets.ports:
            new = port in diff.to_create.ports
            status = ResourceStatus.DESIRED if new else ResourceStatus.EXISTING
            yield status, port
        for port in diff.released.ports:
            yield ResourceStatus.OBSOLETE, port


def volumes(pairs: Sequence[Pair]) -> Iterator[tuple[ResourceStatus, Volume]]:
    for diff in (pair.resource_diff for pair in pairs):
        if volume := diff.gets.volume:
            size = diff.grows_to or volume.size_gb
            new = diff.to_create.volume
            status = ResourceStatus.DESIRED if new else ResourceStatus.EXISTING
            yield status, dataclasses.replace(volume, size_gb=size)
        if volume := diff.released.volume:
            yield ResourceStatus.OBSOLETE, volume


def warnings(
    cloud: Cloud, current: CurrentResources, pairs: Sequence[Pair]
) -> Iterator[str]:
    for pair in pairs:
        if pair.server:
            yield from rewiring.warnings(cloud, pair)
        had = current.has.get(pair.member, NOTHING).volume
        if (volume := pair.resource_diff.to_create.volume) is None:
            continue
        if had in current.lost:
            yield (
                f"The volume of {pair.member} has been deleted or given away, "
                "so it gets another."
            )
        if volume.orphan:
            yield f"{pair.member} takes back the orphaned volume {volume.id}."
