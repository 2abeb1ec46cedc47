"""Reads of the source: made outside the lock, and merged under it."""

import contextlib
import functools
import threading
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from bayplan.model.errors import Unavailable
from bayplan.model.server import ServerGroup
from bayplan.tracker.backlog import Kind, Reading
from bayplan.tracker.merge import Merge
from bayplan.tracker.picture import Picture
from bayplan.tracker.source import (
    CellDown,
    Service,
    Sighting,
    Source,
    read_each,
)


class Findings(NamedTuple):
    """What a full read found that notifications had not told."""

    drifted_servers: int
    drifted_hosts: int
    # Not listed by Nova, and not known to be gone either.
    unconfirmed_servers: int


class Reads:
    def __init__(
        self, source: Source, picture: Picture, lock: threading.Lock
    ) -> None:
        self._source = source
        self._picture = picture
        self._lock = lock

    def everything(self) -> Findings:
        """Read the whole cloud. Unless all its lists come, change nothing."""
        source = self._source
        with self._reading() as reading:
            flavors = source.flavors()
            groups = self._groups()
            listed = {seen.server.key: seen for seen in source.servers()}
            aggregates = source.aggregates()
            services = source.services()
            absent, unconfirmed = self._absent(listed, services, reading)
            nodes = source.nodes(services)
            with self._lock:
                merge = Merge(self._picture, reading)
                merge.flavors(flavors)
                merge.server_groups(groups)
                merge.aggregates(aggregates)
                merge.services(services)
                before = merge.nodes(nodes)
                # Totals check what is inferred here, with no read of a host.
                verify = before is None
                servers = sum(
                    merge.server(key, seen, verify)
                    for key, seen in {**listed, **absent}.items()
                )
                hosts = 0 if before is None else merge.totals(before)
        return Findings(servers, hosts, unconfirmed)

    def pending(self) -> bool:
        """Make the reads in the backlog. Say whether there were any."""
        faults: list[Unavailable] = []
        any_read = False
        for kind in Kind:
            with self._lock:
                keys = self._picture.backlog.take(kind)
            if not keys:
                continue
            any_read = True
            try:
                self.some(kind, keys)
            except Unavailable as fault:
                faults.append(fault)
            finally:
                if keys:
                    with self._lock:
                        self._picture.backlog.put_back(kind, keys)
        if faults:
            raise faults[0]
        return any_read

    def some(self, kind: Kind, keys: set[str]) -> None:
        """Read things of one kind, taking each out of `keys` when done."""
        with self._reading() as reading:
            if kind == Kind.USAGE:
                self._usage(keys, reading)
            elif kind == Kind.SERVERS:
                self._servers(keys, reading)
            else:
                self._list(kind, Merge(self._picture, reading))
                keys.clear()

    def _list(self, kind: Kind, merge: Merge) -> None:
        source = self._source
        match kind:
            case Kind.AGGREGATES:
                step = functools.partial(merge.aggregates, source.aggregates())
            case Kind.SERVICES:
                step = functools.partial(merge.services, source.services())
            case Kind.FLAVORS:
                step = functools.partial(merge.flavors, source.flavors())
            case Kind.SERVER_GROUPS:
                step = functools.partial(merge.server_groups, self._groups())
            case _:
                return self._nodes(merge)
        with self._lock:
            return step()

    def _nodes(self, merge: Merge) -> None:
        services = self._source.services()
        nodes = self._source.nodes(services)
        with self._lock:
            merge.services(services)
            if (before := merge.nodes(nodes)) is not None:
                merge.totals(before)

    def _usage(self, names: set[str], reading: Reading) -> None:
        with self._lock:
            nodes = self._picture.hosts.nodes
            names.intersection_update(nodes)
            hosts = [nodes[name].host for name in names]
        fault = None
        for host, read in read_each(self._source.allocations, hosts):
            if isinstance(read, Unavailable):
                fault = read
                continue
            with self._lock:
                if read is None:
                    self._picture.backlog.ask(Kind.NODES)
                elif host.name in self._picture.hosts.nodes:
                    self._picture.servers.set_usage(host.name, read, reading)
            names.remove(host.name)
        if fault:
            raise fault

    def _servers(self, keys: set[str], reading: Reading) -> None:
        fault = None
        for key, seen in read_each(self._source.server, list(keys)):
            if not isinstance(seen, Unavailable):
                with self._lock:
                    Merge(self._picture, reading).server(key, seen, True)
            elif not isinstance(seen, CellDown):
                fault = seen
                continue
            # A cell can be down for long; a later sync will catch up.
            keys.remove(key)
        if fault:
            raise fault

    def _groups(self) -> Mapping[str, ServerGroup | None]:
        with self._lock:
            known = set(self._picture.builder.server_groups)
        groups: dict[str, ServerGroup | None] = {
            group.id: group for group in self._source.server_groups()
        }
        # Paging by offset skips a group when an earlier one is deleted.
        absent = known - groups.keys()
        for key, group in read_each(self._source.server_group, absent):
            if not isinstance(group, Unavailable):
                groups[key] = group
        return groups

    def _absent(
        self,
        listed: Mapping[str, Sighting],
        services: Collection[Service],
        reading: Reading,
    ) -> tuple[Mapping[str, Sighting | None], int]:
        """Ask after unlisted servers, since Nova skips a cell that is down."""
        silent = {s.host for s in services if not s.reachable}
        with self._lock:
            absent = {
                key: seen.server.host
                for key, seen in self._picture.servers.last_seen.items()
                if key not in listed
                and not reading.outdated(Kind.SERVERS, key)
            }
        asked = [key for key, host in absent.items() if host not in silent]
        answers = {
            key: seen
            for key, seen in read_each(self._source.server, asked)
            if not isinstance(seen, Unavailable)
        }
        return answers, len(absent) - len(answers)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[Reading]:
        with self._lock:
            reading = self._picture.readings.begin()
        try:
            yield reading
        finally:
            with self._lock:
                self._picture.readings.end(reading)
