"""What a rolling update needs, beyond or short of updating all at once."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from bayplan.model.stack import (
    ANY,
    Paths,
    RollingGroup,
    Stack,
    StackServer,
    UpdateAction,
    in_member,
)
from bayplan.planner.stacks import changes
from bayplan.planner.stacks.changes import Change


class RollingUpdate(NamedTuple):
    """One group's rolling update."""

    group: RollingGroup
    # By name: the servers of each member that it is to have.
    members: Mapping[str, list[StackServer]]
    # The names of the members that it has now.
    present: Collection[str]

    @property
    def surplus(self) -> int:
        """How many members Heat adds, to keep enough in service."""
        target, now = len(self.members), len(self.present)
        kept = min(self.group.in_service, target, now)
        return max(min(self.group.batch, target) + kept - max(target, now), 0)

    def extras(self) -> Iterator[StackServer]:
        """Yield those members' servers, which are like the last one's."""
        above = self.group.path.split("/")
        last, servers = list(self.members.items())[-1]
        scales = servers[0].family.split("/")[len(above)] == ANY
        # Past the last, since a gap is a name that has been removed.
        names = (n.removeprefix(ANY) for n in (*self.members, *self.present))
        first = max((int(n) + 1 for n in names if n.isdecimal()), default=0)
        for number in range(first, first + self.surplus):
            old, new = [*above, last], [*above, f"{ANY * scales}{number}"]
            for server in servers:
                group = server.server_group
                yield dataclasses.replace(
                    server,
                    path=in_member(server.path, old, new),
                    server_group=group and in_member(group, old, new),
                )

    def followers(
        self,
        before: Mapping[str, StackServer],
        ruled: Collection[str],
        fates: Mapping[str, Change],
    ) -> Iterator[str]:
        """Yield the replacements that fit where earlier batches have been."""
        batches: Counter[object] = Counter()
        for servers in self.members.values():
            replaced = [
                server
                for server in servers
                if server.path in fates
                and fates[server.path].fate is UpdateAction.REPLACE
            ]
            shape = tuple(map(_shape, replaced))
            if all(
                _shape(before.get(server.path)) == _shape(server)
                and changes.HINTS.isdisjoint(fates[server.path].properties)
                and server.path not in ruled
                for server in replaced
            ):
                batches[shape] += 1
                if batches[shape] > self.group.batch:
                    yield from (server.path for server in replaced)


def rolls(
    built: Stack,
    wanted: Stack,
    existing: Collection[str],
    doomed: Collection[str],
) -> Iterator[RollingUpdate]:
    digests = {group.path: group.digest for group in built.rolling}
    due = [g for g in wanted.rolling if digests.get(g.path) != g.digest]
    anew = {*doomed, *changes.renewed(built, wanted)} if due else ()
    for group in due:
        present = {_member(group, path) for path in existing} - {""}
        if not present or changes.is_within(group.path, anew):
            continue
        members: dict[str, list[StackServer]] = {}
        for server in wanted.servers:
            if name := _member(group, server.path):
                members.setdefault(name, []).append(server)
        if members:
            yield RollingUpdate(group, members, present)


def _member(group: RollingGroup, path: str) -> str:
    below = path.removeprefix(f"{group.path}/")
    return "" if below == path else below.partition("/")[0]


def _shape(server: StackServer | None) -> object:
    return server and (server.flavor, server.zone, server.boot_from_volume)


def ruled(stack: Stack) -> set[str]:
    """A rule may keep a server out of the room that another has left."""
    paths = Paths(server.path for server in stack.servers)
    members = {
        m for rule in stack.rules if not rule.soft for m in rule.members
    }
    joined = {server.path for server in stack.servers if server.rules}
    return joined.union(*map(paths.under, members))
