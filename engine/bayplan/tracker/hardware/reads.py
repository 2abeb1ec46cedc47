"""Reads hosts' cells and devices: from Nova's databases, or else its API."""

import logging
import random
import threading
from collections.abc import (
    Callable,
    Collection,
    Hashable,
    Iterator,
    Mapping,
    Sequence,
)
from typing import NamedTuple

from bayplan.model.errors import Unavailable
from bayplan.model.fleet import Host
from bayplan.model.hardware import fit
from bayplan.model.hardware.claim import CellClaim
from bayplan.model.hardware.host import Hardware, PciPool
from bayplan.model.resources import PCPU
from bayplan.model.server import Server
from bayplan.tracker.backlog import Reading
from bayplan.tracker.cluster_model import ClusterModel
from bayplan.tracker.hardware import inference
from bayplan.tracker.server_allocations import BUILDING
from bayplan.tracker.source import (
    FAILED_READ_REST,
    CellSource,
    HardwareRead,
    HardwareWanted,
    Source,
    Unreadable,
    read_each,
)
from bayplan.tracker.topology_file import TopologyFile

LOG = logging.getLogger(__name__)

_PLAIN = ("dev_type", "type-pci")
_Answer = HardwareRead | Unreadable | Unavailable | None
_Cells = tuple[CellClaim, ...]
_Described = tuple[Host, Hardware]


class _Resident(NamedTuple):
    server: Server
    # Changes whenever its cells may have. None while they cannot be asked for.
    version: Hashable | None
    # Whether Nova is at work on it, so that a notification will follow.
    busy: bool


class HardwareReads:
    """A host that cannot be read has unknown hardware, and stops no plan.

    For one thread at a time, but for `problems`, which is under the lock.
    """

    def __init__(
        self,
        source: Source,
        cells: CellSource | None,
        model: ClusterModel,
        lock: threading.Lock,
        clock: Callable[[], float],
    ) -> None:
        self._clock = clock
        self._source = source
        self._cells = cells
        self._model = model
        self._lock = lock
        self.set_file(TopologyFile())
        # By host and server: the API's answer, and for which version.
        self._shown: dict[str, dict[str, tuple[Hashable, _Cells]]] = {}
        self._unknown: dict[str, str] = {}
        # The hosts that an API failed for, and until when they are not asked.
        self._resting: dict[str, Unavailable] = {}
        self._rest_until = 0.0

    def set_file(self, file: TopologyFile) -> None:
        """Use under the lock."""
        self._file = file
        # It stays set, so that a host which leaves the file is forgotten.
        self._model.hardware.readable |= bool(self._cells or file.layouts)

    def problems(self) -> Iterator[str]:
        by_cause: dict[str, list[str]] = {}
        for name in sorted(
            self._unknown.keys() & self._model.hosts.nodes.keys()
        ):
            by_cause.setdefault(self._unknown[name], []).append(name)
        for cause, (first, *others) in by_cause.items():
            more = f" and {len(others):,} more" if others else ""
            yield f"{first}{more}: {cause}"

    def read(self, names: set[str], reading: Reading) -> None:
        """Take each host out of `names`, unless it is worth trying again."""
        with self._lock:
            nodes, file = self._model.hosts.nodes, self._file
            names.intersection_update(nodes)
            wanted = [self._wanted(nodes[name].host) for name in names]
        found: dict[str, _Answer] = {}
        if self._cells:
            found.update(self._cells.read(wanted))
        described = [
            (host, layout.hardware)
            for host, _ in wanted
            if host.name not in found
            and (layout := file.layout(host.name))
            and layout.hardware
        ]
        found.update(self._all_by_api(described))
        causes = set(self._unknown.values())
        for host, _ in wanted:
            answer, layout = found.get(host.name), file.layout(host.name)
            if answer is None and self._cells:
                answer = Unreadable("no cell database has its compute node")
            fill = layout.fill if layout else {}
            with self._lock:
                self._merge(host, answer, fill, reading)
            if not isinstance(answer, Unavailable):
                names.remove(host.name)
        for cause in set(self._unknown.values()) - causes:
            LOG.warning("Some hosts' cells and devices are unknown: %s", cause)

    def _wanted(self, host: Host) -> HardwareWanted:
        builder = self._model.builder
        keys = builder.residents.get(host.name, ())
        visitors = [k for k in keys if builder.servers[k].host != host.name]
        return HardwareWanted(host, visitors)

    def _merge(
        self,
        host: Host,
        answer: _Answer,
        fill: Mapping[str, bool | None],
        reading: Reading,
    ) -> None:
        model, name = self._model, host.name
        self._unknown.pop(name, None)
        if not isinstance(answer, HardwareRead):
            if answer is not None:
                self._unknown[name] = str(answer)
            model.hosts.set_hardware(name, None)
            model.hardware.replace(name, {})
            return
        pack = model.builder.policy.pack_numa_cells or answer.hardware.pack
        pack = fill.get("pack", pack)
        pci = tuple(_with_provider(host, pool) for pool in answer.hardware.pci)
        hardware = answer.hardware._replace(pci=pci, pack=pack)
        model.hosts.set_hardware(name, hardware)
        model.hardware.merge(name, answer.claims, reading)

    def _all_by_api(self, hosts: list[_Described]) -> dict[str, _Answer]:
        if (began := self._clock()) >= self._rest_until:
            self._resting.clear()
        found: dict[str, _Answer] = {**self._resting}
        due = [each for each in hosts if each[0].name not in found]
        # After a run of failures the rest are not asked, so vary the order.
        random.shuffle(due)
        for (host, _), answer in read_each(self._by_api, due):
            found[host.name] = answer
            if isinstance(answer, Unavailable):
                now = self._clock()
                until = now + FAILED_READ_REST * (now - began)
                self._rest_until = max(self._rest_until, until)
                self._resting[host.name] = answer
        return {host.name: found[host.name] for host, _ in hosts}

    def _by_api(self, described: _Described) -> _Answer:
        host, hardware = described
        with self._lock:
            policy = self._model.builder.policy
            residents = dict(self._residents(host.name))
        shown = self._topologies(host.name, residents)
        sriov = any(_PLAIN not in pool.tags for pool in hardware.pci)
        ports = self._source.port_devices(host) if sriov else {}
        if drift := _drift(host, hardware, shown.values()):
            return Unreadable(f"the topology file {drift}")
        guests = {
            key: guest
            for key, (server, *_) in residents.items()
            if (guest := inference.guest_of(server, policy))
        }
        if hardware.pci and not all(each.known for each in guests.values()):
            return Unreadable(
                "[planning] nova_config lacks the PCI alias of a server"
            )
        for key in ports.keys() & residents.keys():
            guests[key] = inference.with_ports(guests.get(key), ports[key])
        claims, exact = inference.complete(hardware, guests, shown)
        guessed = (k for k in guests if guests[k].cells and k not in shown)
        exact &= hardware.exact and all(residents[k].busy for k in guessed)
        return HardwareRead(hardware._replace(exact=exact), claims)

    def _residents(self, host: str) -> Iterator[tuple[str, _Resident]]:
        builder, last_seen = self._model.builder, self._model.servers.last_seen
        for key in builder.residents.get(host, ()):
            server, seen = builder.servers[key], last_seen[key]
            # In a move, a server's host and cells change at different times.
            moving = seen.task and (server.also_on or "resize" in seen.task)
            settled = server.host == host and not moving
            version = seen.updated, server.flavor, server.state
            busy = bool(seen.task) or server.state == BUILDING
            yield key, _Resident(server, version if settled else None, busy)

    def _topologies(
        self, host: str, residents: Mapping[str, _Resident]
    ) -> dict[str, _Cells]:
        """Ask about each changed server: any may have cells, by its image."""
        known = self._shown.setdefault(host, {})
        for key in known.keys() - residents.keys():
            del known[key]
        for key, (_, version, _) in residents.items():
            if version and (key not in known or known[key][0] != version):
                known[key] = version, self._source.server_cells(key)
        return {key: cells for key, (_, cells) in known.items()}


def _with_provider(host: Host, pool: PciPool) -> PciPool:
    """Nova ends the name of a device's provider with its address."""
    if not pool.provider:
        return pool
    ending = f"_{pool.provider}".upper()
    names = (
        p.name for p in host.providers if f"_{p.name}".upper().endswith(ending)
    )
    return pool._replace(provider=next(names, None))


def _drift(
    host: Host, hardware: Hardware, shown: Collection[Sequence[CellClaim]]
) -> str | None:
    """Say how Placement or a server contradicts a host's description."""
    cells = {cell.id: cell for cell in hardware.cells}
    pool = host.inventories.get(PCPU)
    counted = pool.total if pool else 0
    # The two sets are equal on a host that configures neither.
    dedicated = sum(len(c.dedicated - c.shared) for c in cells.values())
    if dedicated != counted:
        return f"dedicates {dedicated} CPUs, and Placement has {counted} PCPU"
    for part in (part for each in shown for part in each):
        cell = cells.get(part.cell)
        if cell is None or not part.pinned <= cell.dedicated:
            return f"lacks the CPUs that a server has in cell {part.cell}"
        if part.page_kb and not fit.page_sizes(cell, part.page_kb):
            return f"lacks the pages that a server has in cell {part.cell}"
    return None
