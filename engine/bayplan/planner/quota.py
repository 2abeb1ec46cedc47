"""Checks a request against its project's quotas."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from bayplan.model.ledger import Slot
from bayplan.model.resources import GROUP_MEMBERS
from bayplan.model.server import ServerGroup
from bayplan.planner.request import Request

# How the quota is named among a refusal's causes.
QUOTA = "quota"


class Usage(NamedTuple):
    name: str
    limit: int
    used: int
    held: int
    needed: int
    # Set for GROUP_MEMBERS, which is counted per server group.
    group: ServerGroup | None = None

    @property
    def left(self) -> int:
        return max(0, self.limit - self.used - self.held)

    def charge(self, slot: Slot) -> int:
        """Return how much of this quota a slot's server uses."""
        if self.group is None:
            return slot.charge.get(self.name, 0)
        joins = slot.server_group == self.group.id
        return slot.members if joins else 0


def overruns(request: Request) -> list[Usage]:
    return [each for each in usages(request) if each.needed > each.left]


def usages(request: Request) -> list[Usage]:
    cloud, project = request.cloud, request.deployment.project
    limits = cloud.quotas.get(project, {})
    found = [
        Usage(
            name,
            limit,
            cloud.charged.get(project, {}).get(name, 0),
            cloud.ledger.charged.get(project, {}).get(name, 0),
            sum(
                len(wanted.missing) * wanted.demand.charge.get(name, 0)
                for wanted in request.groups.values()
            ),
        )
        for name, limit in sorted(limits.items())
        if name != GROUP_MEMBERS
    ]
    if GROUP_MEMBERS in limits:
        found += _of_server_groups(request, limits[GROUP_MEMBERS])
    return found


def copies(request: Request) -> int | None:
    """Return how many times the quota covers a request; None for no limit."""
    return min(
        (u.left // u.needed for u in usages(request) if u.needed),
        default=None,
    )


def _of_server_groups(request: Request, limit: int) -> Iterator[Usage]:
    """Yield each server group's usage, counting every user's servers."""
    cloud, groups = request.cloud, {}
    needed: Counter[str] = Counter()
    for wanted in request.groups.values():
        if group := wanted.server_group:
            groups[group.id] = group
            needed[group.id] += len(wanted.missing)
    for key, group in groups.items():
        # A slot for a server that only moves is charged nothing.
        held = sum(
            min(
                sum(slot.server_group == key for slot in hold.slots),
                sum(slot.members for slot in hold.slots),
            )
            for hold in cloud.ledger.holds.values()
            if hold.deployment.project == group.project
        )
        used = cloud.group_size(group)
        yield Usage(GROUP_MEMBERS, limit, used, held, needed[key], group)
