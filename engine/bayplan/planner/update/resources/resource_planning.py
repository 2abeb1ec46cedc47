"""Gives each pair its addresses and its disk."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence

from bayplan.model.attachments import Kind, by_hand, of_kind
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
from bayplan.planner.update.resources import addressing
from bayplan.planner.update.resources.current import (
    CurrentResources,
    Unobtainable,
)
from bayplan.planner.update.resources.disks import Disks
from bayplan.planner.update.resources.resource_diff import ResourceDiff

# Nova's vm_states from which it detaches, once the server is stopped.
_YIELDING = ("active", "stopped", "paused", "suspended", "resized", "building")


class ResourcePlanner:
    """Raises Unobtainable."""

    def __init__(
        self, request: Request, options: PlanOptions, current: CurrentResources
    ) -> None:
        self._request, self._cloud = request, request.cloud
        self._current, self._erases = current, options.remove_storage
        deployment = request.deployment
        self._recorded = self._cloud.ledger.deployments.get(deployment.key)
        self._book = addressing.AddressBook(current, options.withheld)
        self._disks = Disks(current, deployment, self._recorded)

    def must_readdress(self, pair: Pair) -> bool:
        """Say whether the addresses that a member has are not listed."""
        has, was = self._current.has.get(pair.member, NOTHING), pair.was
        if not has.ports and was and was.reserving == pair.group.reserving:
            # A snapshot need not list its ports.
            return False
        return any(
            not self._book.existing(pair.member, wish, has, pair.key)
            for wish in pair.group.reserving
            if wish.static
        )

    def furnished(self, pairs: Sequence[Pair]) -> list[Pair]:
        groups = [wanted.group for wanted in self._request.groups.values()]
        for group in groups:
            for word in group.networks:
                self._current.network(group.name, word)
            for wish in group.reserving:
                self._book.check_listed(group.name, wish)
        # Of twins, the one that stays, or else the one that has them.
        owners: dict[Member, Pair] = {}
        holders = self._current.holders
        for pair in sorted(
            pairs, key=lambda p: (p.spec is None, p.key not in holders)
        ):
            owners.setdefault(pair.member, pair)
        # Servers that exist choose first.
        chosen = {
            pair: self._furnished(pair)
            for pair in sorted(owners.values(), key=lambda p: not p.server)
        }
        self._book.check_pools()
        found = [
            self._with_attachments(chosen.get(p, p), p in chosen)
            for p in pairs
        ]
        found += self._ownerless(owners)
        for pair in found if self._erases else ():
            volume = pair.resource_diff.sheds.volume
            if volume and not self._current.is_with_owner(volume):
                self._check_free(pair, MemberResources(volume=volume))
        return found

    def _furnished(self, pair: Pair) -> Pair:
        spec, has = pair.spec, self._current.has.get(pair.member, NOTHING)
        if pair.left_alone:
            return dataclasses.replace(
                pair, resource_diff=ResourceDiff(has, has)
            )
        if spec and spec.networks and self._current.project_resources.networks:
            self._draw_dynamic(pair, spec)
        if not (has or pair.group.reserving or pair.group.disk):
            return pair
        has = self._assumed(pair, has)
        if spec is None or spec.state is RunState.DETACHED:
            resource_diff = ResourceDiff(
                has, has if spec else NOTHING, erases=self._erases
            )
            return dataclasses.replace(pair, resource_diff=resource_diff)
        resource_diff = self._resource_diff(pair, spec, has)
        self._check_free(pair, resource_diff.gets)
        pair = dataclasses.replace(
            pair, resource_diff=resource_diff, yields=self._yields(pair)
        )
        for need in self._needs(pair) if pair.server else ():
            pair = pair.needing(*need)
        return self._tied(pair, spec)

    def _with_attachments(self, pair: Pair, owner: bool) -> Pair:
        """Add what was attached by hand. Of twins, only one is the `owner`."""
        details = (self._current.project_resources.servers or {}).get(
            pair.key or ""
        )
        disk = pair.resource_diff.has.volume
        attached = (
            by_hand(details, pair.was, disk.id if disk else None)
            if details
            else ()
        )
        awaiting = self._current.awaiting.get(pair.member, ()) if owner else ()
        if pair.left_alone or not (attached or awaiting):
            return pair
        resource_diff = dataclasses.replace(
            pair.resource_diff, attached=attached, awaiting=awaiting
        )
        pair = dataclasses.replace(
            pair, resource_diff=resource_diff, yields=self._yields(pair)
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

    def _resource_diff(
        self, pair: Pair, spec: Group, has: MemberResources
    ) -> ResourceDiff:
        member, book, lost = pair.member, self._book, self._current.lost
        ports, unmade, altered = [], [], []
        for wish in spec.reserving:
            port = book.existing(member, wish, has, pair.key)
            if port and port in lost:
                book.restore(port, wish)
            if not port and (
                change := book.amended(member, wish, has, pair.key)
            ):
                before, port = change
                has -= MemberResources((before,))
                if before in lost:
                    book.restore(port, wish)
                elif not set(before.addresses) <= set(port.addresses):
                    altered.append(port)
            ports.append(port := port or book.new(member, wish))
            if port in lost or port not in has.ports:
                unmade.append(port)
        volume = grows_to = None
        if spec.disk:
            chosen = self._disks.choose(member, spec.disk, has.volume)
            volume = dataclasses.replace(chosen, owner=member)
            if volume.size_gb < spec.disk.size_gb:
                grows_to = spec.disk.size_gb
        if volume and has.volume in lost:
            # Nothing is left of it to keep or delete.
            has = MemberResources(has.ports)
        return ResourceDiff(
            has,
            MemberResources(tuple(ports), volume),
            MemberResources(
                tuple(unmade), volume if volume != has.volume else None
            ),
            MemberResources(tuple(altered)),
            grows_to,
            self._erases,
        )

    def _assumed(self, pair: Pair, has: MemberResources) -> MemberResources:
        """A snapshot need not list what a server's specification implies."""
        was, project_resources = pair.was, self._current.project_resources
        if not (pair.server and was) or pair.member in self._current.recorded:
            return has
        ports, volume = has.ports, has.volume
        if project_resources.ports is None:
            ports = tuple(
                dataclasses.replace(
                    self._book.new(pair.member, wish), server=pair.key
                )
                for wish in was.reserving
            )
        if project_resources.volumes is None and was.disk:
            size, kind, zone = (
                was.disk.size_gb,
                was.disk.type,
                self._zone(pair),
            )
            volume = Volume(pair.member, size, None, kind, zone, pair.key)
        return MemberResources(ports, volume)

    def _draw_dynamic(self, pair: Pair, spec: Group) -> None:
        words = Counter(spec.dynamic_networks)
        fresh = pair.arrival is Action.CREATE and not (
            (pair.kept and pair.kept.ports)
            or (pair.server and spec.update.strategy is Strategy.DELETE_FIRST)
        )
        if not fresh:
            words -= Counter(pair.was.dynamic_networks) if pair.was else words
        for word in words.elements():
            self._book.draw(spec.name, word)

    def _check_free(self, pair: Pair, gets: MemberResources) -> None:
        for thing in gets:
            if thing.server not in (None, pair.key):
                port = isinstance(thing, Port)
                other = self._cloud.servers.get(thing.server or "")
                remedy = "Detach it first."
                if other and other.member == pair.member:
                    remedy = (
                        "An unfinished plan built that as its replacement. "
                        "Roll that plan back, or delete one of the two."
                    )
                raise Unobtainable(
                    "address" if port else "disk",
                    f"{pair.member.group}.{'networks' if port else 'disk'}",
                    f"The {'port' if port else 'volume'} of {pair.member} is "
                    f"attached to the server {thing.server}. {remedy}",
                )

    def _needs(self, pair: Pair) -> Iterator[tuple[Way, Difference]]:
        resource_diff = pair.resource_diff
        holds = resource_diff.on(pair.key)
        if set(resource_diff.gets.ports) != set(holds.ports) or (
            resource_diff.unmade.ports or resource_diff.sheds.ports
        ):
            had = self._current.has.get(pair.member, resource_diff.has).ports
            own = _told([port for port in had if port.server == pair.key])
            told = own, _told(resource_diff.gets.ports)
            yield Way.IN_PLACE, Difference("addresses", *told)
        volume = resource_diff.gets.volume
        if (
            volume != holds.volume
            or resource_diff.grows_to
            or resource_diff.sheds.volume
        ):
            before = holds.volume and f"{holds.volume.size_gb} GB"
            after = volume and f"{resource_diff.grows_to or volume.size_gb} GB"
            # A disk is not pulled from under a running guest.
            pulled = holds.volume and not volume and pair.serving
            way = Way.RESTART if pulled and pair.wanted_up else Way.IN_PLACE
            yield way, Difference("volume", before, after)

    def _tied(self, pair: Pair, spec: Group) -> Pair:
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
        return dataclasses.replace(pair, tied=zone, zone=zone or pair.zone)

    def _zone(self, pair: Pair) -> str | None:
        fleet, host = self._cloud.fleet, pair.host
        return fleet[host].domain(ZONE) if host and host in fleet else None

    def _yields(self, pair: Pair) -> bool:
        fleet, host = self._cloud.fleet, pair.host
        return bool(
            pair.server
            and pair.server.state in _YIELDING
            and host
            and host in fleet
            and fleet[host].state is not HostState.DOWN
        )

    def _ownerless(self, owners: dict[Member, Pair]) -> Iterator[Pair]:
        """Yield what is left of members that have no server, and get none."""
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
            resource_diff = ResourceDiff(has, erases=self._erases)
            yield Pair(
                member, group or Group(name, ""), resource_diff=resource_diff
            ).dropped()


def _told(ports: Sequence[Port]) -> list[str]:
    return [
        " ".join(map(str, port.addresses)) or "(Neutron's choice)"
        for port in ports
    ]


def reservations(
    pairs: Sequence[Pair],
) -> Iterator[tuple[ResourceStatus, Port]]:
    for resource_diff in (pair.resource_diff for pair in pairs):
        for port in resource_diff.gets.ports:
            new = port in resource_diff.unmade.ports
            yield (
                ResourceStatus.DESIRED if new else ResourceStatus.EXISTING,
                port,
            )
        yield from (
            (ResourceStatus.OBSOLETE, port)
            for port in resource_diff.sheds.ports
        )


def volumes(pairs: Sequence[Pair]) -> Iterator[tuple[ResourceStatus, Volume]]:
    for resource_diff in (pair.resource_diff for pair in pairs):
        if volume := resource_diff.gets.volume:
            size = resource_diff.grows_to or volume.size_gb
            standing = (
                ResourceStatus.DESIRED
                if resource_diff.unmade.volume
                else ResourceStatus.EXISTING
            )
            yield standing, dataclasses.replace(volume, size_gb=size)
        if volume := resource_diff.sheds.volume:
            yield ResourceStatus.OBSOLETE, volume


def warnings(
    current: CurrentResources, pairs: Sequence[Pair]
) -> Iterator[str]:
    for pair in pairs:
        had = current.has.get(pair.member, NOTHING).volume
        if (volume := pair.resource_diff.unmade.volume) is None:
            continue
        if had in current.lost:
            yield (
                f"The volume of {pair.member} has been deleted, given away or "
                "unmarked, so it gets another."
            )
        if volume.orphan:
            yield f"{pair.member} takes back the orphaned volume {volume.id}."
