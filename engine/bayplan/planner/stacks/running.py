"""Finds a stack's servers in a snapshot, which does not have their paths."""

import re
from collections.abc import Iterable, Iterator

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import DeploymentKey, Member
from bayplan.model.server import Server
from bayplan.model.stack import ANY, Stack, StackServer
from bayplan.planner.stacks.grouping import label

# Heat ends a name with a random id, which is also a scaled member's name.
_ID = "?" * 12
# It cuts the middle out of a server's name that is longer than this.
_LONGEST = 53


def servers(
    cloud: Cloud, key: DeploymentKey, name: str, stack: Stack
) -> dict[str, str]:
    """Return the keys of those that are running, by path."""
    named: dict[str, list[Server]] = {}
    recorded: dict[str, list[Server]] = {}
    for server in sorted(cloud.servers.values(), key=_order):
        if server.project in (None, key.project) and (
            server.deployment in (None, key)
        ):
            named.setdefault(server.name, []).append(server)
            if server.member:
                group = re.sub(r"#\d+$", "", server.member.group)
                recorded.setdefault(group, []).append(server)
    generated = [each for each in named if each.startswith(name[:2])]

    def by_name(spec: StackServer) -> Iterable[Server]:
        details = stack.details.resources.get(spec.path)
        if details and details.name:
            return named.get(details.name, ())
        names = filter(_generated(name, spec.path).fullmatch, generated)
        return (server for each in names for server in named[each])

    def by_record(spec: StackServer) -> Iterable[Server]:
        return recorded.get(label(spec), ())

    paths: dict[str, str] = {}
    for candidates in by_name, by_record:
        taken = set(paths.values())
        for spec in stack.servers if named else ():
            free = (s.key for s in candidates(spec) if s.key not in paths)
            if spec.path not in taken and (found := next(free, None)):
                paths[found] = spec.path
    return {path: found for found, path in paths.items()}


def server_groups(
    cloud: Cloud, stack: Stack, found: dict[str, str]
) -> Iterator[tuple[str, str]]:
    """Yield the paths and ids of the server groups that those are in."""
    own = {group.path for group in stack.server_groups}
    ids = {k: g.id for g in cloud.server_groups.values() for k in g.members}
    for spec in stack.servers:
        joined = ids.get(found.get(spec.path, ""))
        if spec.server_group in own and spec.server_group and joined:
            yield spec.server_group, joined


def _order(server: Server) -> tuple[Member, str]:
    return server.member or Member("", "", 0), server.key


def _generated(name: str, path: str) -> re.Pattern[str]:
    """Match the name that Heat gives to a server which has none."""
    parts = (_ID if p.startswith(ANY) else p for p in path.split("/"))
    whole = "-".join([name, *(f"{part}-{_ID}" for part in parts)])
    if len(whole) > _LONGEST:
        whole = f"{whole[:2]}-{whole[3 - _LONGEST :]}"
    return re.compile(re.escape(whole).replace(r"\?", "[a-z0-9]"))
