"""Chooses the volume for each member's persistent disk."""

from bayplan.model.deployment import Deployment, Disk, Member
from bayplan.model.errors import InvalidInput
from bayplan.model.project_resources import Volume
from bayplan.planner.update.resources.current import (
    CurrentResources,
    Unobtainable,
)


class Disks:
    """Chooses volumes. Raises Unobtainable, or InvalidInput for a bad one."""

    def __init__(
        self,
        current: CurrentResources,
        deployment: Deployment,
        recorded: Deployment | None,
    ) -> None:
        self._current = current
        self._before = recorded.groups if recorded else {}
        self._named = {
            Member(deployment.name, name, each.number): each.volume
            for name, group in deployment.groups.items()
            for each in group.servers
            if each.volume
        }
        self._by_id = {volume.id: volume for volume in current.orphans}
        named = set(self._named.values())
        self._by_former_owner = {
            volume.owner: volume
            for volume in current.orphans
            if volume.id not in named and not volume.copy
        }

    def choose(self, member: Member, disk: Disk, own: Volume | None) -> Volume:
        """Return its volume, a named or former orphan, or else a new one."""
        if own in self._current.lost:
            own = None
        named = self._named_orphan(member, disk, own)
        volume = named or own or self._by_former_owner.get(member)
        if volume is None:
            return Volume(member, disk.size_gb, type=disk.type)
        self._check(member, disk, volume)
        return volume

    def _named_orphan(
        self, member: Member, disk: Disk, own: Volume | None
    ) -> Volume | None:
        uuid = self._named.get(member)
        if uuid is None or (own and own.id in (uuid, None)):
            return None
        where = f"groups.{member.group}.servers.{member.number}.volume"
        if own:
            raise InvalidInput(
                f"{where}: {member} has the volume {own.id} already; give "
                "this one to a free index"
            )
        if self._current.project_resources.volumes is None:
            return Volume(member, disk.size_gb, uuid, disk.type, orphan=True)
        if uuid not in self._by_id:
            raise InvalidInput(
                f"{where}: {uuid!r} is not an orphan of this project; see "
                "'bayplan orphan list'"
            )
        return self._by_id[uuid]

    def _check(self, member: Member, disk: Disk, volume: Volume) -> None:
        before = self._before.get(member.group)
        # A disk may be larger than asked, as after a rollback.
        asked = before.disk.size_gb if before and before.disk else 0
        if disk.size_gb < min(asked, volume.size_gb):
            problem = (
                f"has {volume.size_gb:,} GB, and a disk never shrinks. Ask "
                f"for at least {min(asked, volume.size_gb):,}"
            )
        elif disk.type and volume.type not in (None, disk.type):
            problem = (
                f"is of the type {volume.type}, not {disk.type}. Retype it "
                "in Cinder first"
            )
        else:
            return
        noun = "orphaned volume" if volume.orphan else "volume"
        message = f"The {noun} of {member} {problem}."
        raise Unobtainable("disk", f"{member.group}.disk", message)
