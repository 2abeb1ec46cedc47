"""Reads of the source: made outside the lock, and merged under it."""

import contextlib
import functools
import random
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from bayplan.model.errors import Unavailable
from bayplan.model.server import ServerGroup
from bayplan.tracker.backlog import Kind, Reading
from bayplan.tracker.cluster_model import ClusterModel
from bayplan.tracker.hardware.reads import HardwareReads
from bayplan.tracker.merge import Merge
from bayplan.tracker.source import (
    CellDown,
    Observation,
    Service,
    Source,
    read_each,
)

_Item = TypeVar("_Item")

# A sync merges this many servers at a time. Between batches it releases the
# lock for long enough that a waiting thread can wake and take it.
_BATCH = 500
_PAUSE_SECONDS = 0.0005
# How many other items are tried before a failure is blamed on the service.
_PROBES = 2


class SyncResult(NamedTuple):
    """The changes that a full read found and notifications had missed."""

    drifted_servers: int
    drifted_hosts: int
    # Not listed by Nova, and not known to be gone either.
    unconfirmed_servers: int


class Reads:
    def __init__(
        self,
        source: Source,
        model: ClusterModel,
        lock: threading.Lock,
        hardware: HardwareReads,
    ) -> None:
        self._hardware = hardware
        self._source = source
        self._model = model
        self._lock = lock

    def everything(self) -> SyncResult:
        """Read the whole cloud. If any listing fails, change nothing."""
        source = self._source
        with self._reading() as reading:
            flavors, microversion = source.flavors(), source.microversion()
            groups = self._groups()
            listed = {seen.server.key: seen for seen in source.servers()}
            aggregates = source.aggregates()
            services = source.services()
            absent, unconfirmed = self._absent(listed, services, reading)
            nodes = source.nodes(services)
            merge = Merge(self._model, reading)
            changed = self._merge_unchanged(list(listed.values()), merge)
            with self._lock:
                self._model.builder.set_microversion(microversion)
                merge.flavors(flavors)
                merge.server_groups(groups)
                merge.aggregates(aggregates)
                merge.services(services)
                before = merge.nodes(nodes)
                # Totals check what is inferred here, with no read of a host.
                verify = before is None
                servers = sum(
                    merge.server(key, seen, verify)
                    for key, seen in {**changed, **absent}.items()
                )
                hosts = 0 if before is None else merge.totals(before)
                self._model.hardware.ask(*self._model.hosts.nodes)
        return SyncResult(servers, hosts, unconfirmed)

    def pending(self) -> bool:
        """Make the reads in the backlog. Say whether there were any."""
        faults: list[Unavailable] = []
        any_read = False
        for kind in Kind:
            with self._lock:
                keys = self._model.backlog.take(kind)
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
                        self._model.backlog.put_back(kind, keys)
        if faults:
            raise faults[0]
        return any_read

    def some(self, kind: Kind, keys: set[str]) -> None:
        """Read things of one kind, taking each out of `keys` when done."""
        with self._reading() as reading:
            if kind == Kind.USAGE:
                self._usage(keys, reading)
            elif kind == Kind.HARDWARE:
                self._hardware.read(keys, reading)
            elif kind == Kind.SERVERS:
                self._servers(keys, reading)
            else:
                self._list(kind, Merge(self._model, reading))
                keys.clear()

    def _merge_unchanged(
        self, listed: Sequence[Observation], merge: Merge
    ) -> dict[str, Observation]:
        """Merge the unchanged servers, and return the few that changed.

        Those are merged at once, so no plan sees room freed but not taken.
        """
        changed = {}
        for start in range(0, len(listed), _BATCH):
            with self._lock:
                for seen in listed[start : start + _BATCH]:
                    if self._model.servers.is_known(seen):
                        merge.server(seen.server.key, seen, verify=False)
                    else:
                        changed[seen.server.key] = seen
            time.sleep(_PAUSE_SECONDS)
        return changed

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
            nodes = self._model.hosts.nodes
            names.intersection_update(nodes)
            hosts = [nodes[name].host for name in names]
        fault = None
        for host, read in read_each(self._source.allocations, _shuffle(hosts)):
            if isinstance(read, Unavailable):
                fault = read
                continue
            with self._lock:
                if read is None:
                    self._model.backlog.ask(Kind.NODES)
                elif host.name in self._model.hosts.nodes:
                    self._model.servers.set_usage(host.name, read, reading)
                    if read.claims:
                        self._model.hardware.replace(host.name, read.claims)
                self._model.hardware.ask(host.name)
            names.remove(host.name)
        if fault:
            # The nodes are replaced, never altered, so need no lock.
            others = [n.host for name, n in nodes.items() if name not in names]
            _raise_if_service_down(fault, self._source.allocations, others)

    def _servers(self, keys: set[str], reading: Reading) -> None:
        fault = None
        for key, seen in read_each(self._source.server, _shuffle(keys)):
            if not isinstance(seen, Unavailable):
                with self._lock:
                    Merge(self._model, reading).server(key, seen, True)
            elif not isinstance(seen, CellDown):
                fault = seen
                continue
            # A cell can be down for long; a later sync will catch up.
            keys.remove(key)
        if fault:
            with self._lock:
                known = list(self._model.servers.last_seen)
            others = [key for key in known if key not in keys]
            _raise_if_service_down(fault, self._source.server, others)

    def _groups(self) -> Mapping[str, ServerGroup | None]:
        with self._lock:
            known = set(self._model.builder.server_groups)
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
        listed: Mapping[str, Observation],
        services: Collection[Service],
        reading: Reading,
    ) -> tuple[Mapping[str, Observation | None], int]:
        """Read each unlisted server, since Nova skips a cell that is down."""
        silent = {s.host for s in services if not s.reachable}
        with self._lock:
            absent = {
                key: seen.server.host
                for key, seen in self._model.servers.last_seen.items()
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
            reading = self._model.readings.begin()
        try:
            yield reading
        finally:
            with self._lock:
                self._model.readings.end(reading)


def _shuffle(items: Collection[_Item]) -> list[_Item]:
    """Shuffle, so that a run of failures does not always skip the same."""
    return random.sample(list(items), len(items))


def _raise_if_service_down(
    fault: Unavailable, read: Callable[[_Item], object], others: list[_Item]
) -> None:
    """Raise the fault if other items fail too, so the service is down."""
    for other in random.sample(others, min(len(others), _PROBES)):
        with contextlib.suppress(Unavailable):
            read(other)
            return
    raise fault
