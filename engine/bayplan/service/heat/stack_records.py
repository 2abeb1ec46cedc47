"""How a stack's record changes as its operations go on and end."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from bayplan.model.cloud import Cloud
from bayplan.model.stack import Stack, ancestry
from bayplan.model.stack_record import PlannedHost, StackRecord
from bayplan.planner.stacks.operation import Operation
from bayplan.planner.update.diff.comparing import BROKEN

# A longer name of digits is no member of a resource group.
_LONGEST_NUMBER = 4


class ResourceList(NamedTuple):
    """A stack's resources as Heat lists them, by path."""

    # All its resources, oldest first.
    ids: Mapping[str, str]
    failed: frozenset[str] = frozenset()
    # Those that failed a check, or were marked so.
    unhealthy: frozenset[str] = frozenset()

    def oldest_first(self) -> list[str]:
        """Return the paths, in the order in which scaling in takes them."""
        faulty = self.failed | self.unhealthy
        return sorted(self.ids, key=lambda path: path not in faulty)

    def doomed(self, cloud: Cloud, servers: Mapping[str, str]) -> set[str]:
        """Return what Heat will replace, whatever the template says."""
        failed = {
            path: cloud.servers.get(servers[path])
            for path in servers.keys() & self.failed
        }
        broken = (p for p, s in failed.items() if not s or s.state in BROKEN)
        return {*self.unhealthy, *broken}


def removed(paths: Iterable[str]) -> dict[str, list[str]]:
    """Infer the members that resource groups have been told to leave out."""
    numbers: dict[str, set[int]] = {}
    for path in {above for each in paths for above in ancestry(each)}:
        group, _, name = path.rpartition("/")
        if group and name.isdecimal() and len(name) <= _LONGEST_NUMBER:
            numbers.setdefault(group, set()).add(int(name))
    return {
        group: [str(n) for n in range(max(found)) if n not in found]
        for group, found in numbers.items()
        if len(found) <= max(found)
    }


def remembered(record: StackRecord) -> dict[str, list[str]]:
    """Return the members that its resource groups will go on leaving out."""
    found = removed(record.current) if record.complete else {}
    for path, names in record.templates.wanted.removed.items():
        if names:
            found[path] = sorted({*found.get(path, ()), *names})
    return found


def under_way(
    record: StackRecord | None, operation: Operation
) -> Iterator[tuple[str, PlannedHost]]:
    """Yield planned hosts of servers that an earlier operation is building."""
    planned = record.planned_hosts if record else {}
    for place in operation.places() if planned else ():
        found = planned.get(place.spec.path)
        if (
            found
            and found.server
            and found.server == place.server
            and not place.arrival
        ):
            yield place.spec.path, found


def still_building(
    cloud: Cloud, record: StackRecord
) -> dict[str, PlannedHost]:
    """Return the planned hosts whose alternates Nova may yet use."""
    return {
        path: each
        for path, each in {**record.building, **record.planned_hosts}.items()
        if each.alternates
        and (server := cloud.servers.get(each.server or ""))
        and server.state == "building"
    }


def as_built(record: StackRecord) -> Stack:
    """Return what each server was made from, however far an update came."""
    templates = record.templates
    specs = {server.path: server for server in templates.built.servers}
    for path in record.fresh:
        if spec := templates.spec(path):
            specs[path] = spec
    return dataclasses.replace(templates.built, servers=tuple(specs.values()))


def ended(
    cloud: Cloud,
    record: StackRecord,
    resources: ResourceList,
    complete: bool,
    rolled_back: bool,
) -> StackRecord:
    templates = record.templates
    groups = {
        g.path: resources.ids[g.path]
        for g in templates.wanted.server_groups
        if g.path in resources.ids
    }
    # Servers that were booted while the engine was away become known here.
    found = {
        uuid: path
        for path, uuid in resources.ids.items()
        if uuid in record.servers or templates.spec(path)
    }
    built = as_built(record)
    if complete:
        specs = filter(None, map(templates.spec, found.values()))
        built = dataclasses.replace(templates.wanted, servers=tuple(specs))
    older = {u: p for u, p in record.servers.items() if u not in found}
    return dataclasses.replace(
        record,
        templates=dataclasses.replace(templates, built=built, groups=groups),
        servers=found if complete else {**older, **found},
        planned_hosts={},
        building=still_building(cloud, record),
        fresh=frozenset(),
        complete=complete,
        rolled_back=rolled_back,
        began_at=None,
        ends_by=None,
    )
