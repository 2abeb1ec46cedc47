"""The extra room that a rolling update needs, and the room that it reuses."""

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
    # The servers of each member that the group will have, by member name.
    members: Mapping[str, list[StackServer]]
    # The names of the members that it has now.
    present: Collection[str]

    @property
    def surplus(self) -> int:
        """How many members Heat adds, to keep enough in service."""
        target, now = len(self.members), len(self.present)
        kept = min(self.group.in_service, target, now)
        return max(min(self.group.batch, target) + kept - max(target, now), 0)

    @property
    def displaced(self) -> list[str]:
        """The paths of the members that give way to the surplus ones.

        A scaling group shrinks again by deleting its oldest.
        """
        if not self._scales:
            return []
        kept = [name for name in self.members if name in self.present]
        return [f"{self.group.path}/{name}" for name in kept[: self.surplus]]

    @property
    def _scales(self) -> bool:
        family = next(iter(self.members.values()))[0].family
        return family.split("/")[self.group.path.count("/") + 1] == ANY

    def extra_servers(self) -> Iterator[StackServer]:
        """Yield the surplus members' servers, copied from the last member."""
        above = self.group.path.split("/")
        last, servers = list(self.members.items())[-1]
        scales = self._scales
        # Number them after the highest, since Heat skips removed names.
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

    def in_order(self) -> list[str]:
        """Return the members' paths, in the order in which Heat takes them."""
        old = [name for name in self.members if name in self.present]
        new = [name for name in self.members if name not in self.present]
        extra = (_member(self.group, s.path) for s in self.extra_servers())
        # A scaling group begins with its oldest, and any other with its last.
        names = *new, *extra, *(old if self._scales else reversed(old))
        return [f"{self.group.path}/{name}" for name in dict.fromkeys(names)]

    def deferrable(
        self,
        before: Mapping[str, StackServer],
        with_rules: Collection[str],
        effects: Mapping[str, Change],
    ) -> Iterator[str]:
        """Yield the replacements that fit in room freed by earlier batches."""
        batches: Counter[object] = Counter()
        for servers in self.members.values():
            replaced = [
                server
                for server in servers
                if server.path in effects
                and effects[server.path].fate is UpdateAction.REPLACE
            ]
            shape = tuple(map(_shape, replaced))
            if all(
                _shape(before.get(server.path)) == _shape(server)
                and changes.HINTS.isdisjoint(effects[server.path].properties)
                and server.path not in with_rules
                and server.path not in before[server.path].retained_by
                for server in replaced
            ):
                batches[shape] += 1
                if batches[shape] > self.group.batch:
                    yield from (server.path for server in replaced)


def rollouts(
    built: Stack,
    wanted: Stack,
    existing: Collection[str],
    failed: Collection[str],
) -> Iterator[RollingUpdate]:
    digests = {group.path: group.digest for group in built.rolling}
    updating = [g for g in wanted.rolling if digests.get(g.path) != g.digest]
    replaced = {*failed, *changes.renewed(built, wanted)} if updating else ()
    for group in updating:
        present = {_member(group, path) for path in existing} - {""}
        if not present or changes.is_within(group.path, replaced):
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
    return server and (
        server.flavor,
        server.zone,
        server.host,
        server.node,
        server.boot_from_volume,
    )


def with_rules(stack: Stack) -> set[str]:
    """Return the servers that a rule may keep out of freed room."""
    paths = Paths(server.path for server in stack.servers)
    members = {m for r in stack.rules if not r.soft for m in r.members}
    joined = {
        server.path
        for server in stack.servers
        if server.rules or server.same_host or server.different_host
    }
    return joined.union(*map(paths.under, members))
