"""Maps Placement's resource providers to compute nodes and their services."""

import dataclasses
import functools
import json
import logging
import threading
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from bayplan.model.errors import Unavailable
from bayplan.openstack.api import PAGE_SIZE, Api, Json
from bayplan.openstack.providers import Providers, Record, fold, shares, usage
from bayplan.tracker.source import Node

LOG = logging.getLogger(__name__)

COMPUTE_NODE = "COMPUTE_NODE"
# The first version with UUIDs. From 2.88, Nova may ask each host its uptime.
HYPERVISOR_MICROVERSION = "2.53"
# Up to this many nodes are looked up by name, rather than by listing all.
FEW = 20
# Listing the hypervisors is slow, so it waits a second for each of them, and
# at least this many.
_LEAST_SECONDS = 60


class Nodes:
    def __init__(self, nova: Api, providers: Providers) -> None:
        self._nova = nova
        self._providers = providers
        self._lock = threading.Lock()
        # Service hosts by node UUID, and the nodes that Nova has confirmed.
        self._owners: dict[str, str] = {}
        self._confirmed: set[str] = set()
        self._running: Mapping[str, bool] = {}
        # By a node's UUID: the fields of a Host that only this API shows.
        self._hypervisor: dict[str, dict[str, Any]] = {}
        self._next_listing = 0.0
        self.problems: list[str] = []

    def read(self, services: Mapping[str, bool]) -> list[Node]:
        """Read the nodes, given each service's host and whether it is up."""
        with self._lock:
            providers = self._providers
            problems = providers.read()
            changed = {h for h, _ in services.items() - self._running.items()}
            for uuid in (u for u, h in self._owners.items() if h in changed):
                # It may have been upgraded while it was down.
                self._hypervisor.pop(uuid, None)
            owners = self._find_owners(services, problems)
            try:
                self._read_hypervisors(owners)
            except Unavailable as fault:
                problems.append(f"hypervisors: {fault}")
            for problem in sorted(set(problems) - set(self.problems))[:FEW]:
                LOG.warning("Reading the hosts: %s", problem)
            self._owners, self.problems = owners, problems
            sizes = Counter(owners.values())
            nodes = []
            for uuid, service in owners.items():
                tree = providers.trees[uuid]
                name = service if sizes[service] == 1 else tree[0].name
                shared = providers.shared.get(uuid, ())
                host = fold(tree, shared, name, service)
                if known := self._hypervisor.get(uuid):
                    host = dataclasses.replace(host, **known)
                generation = sum(provider.generation for provider in tree)
                pools = {p.name: p.used for p in shared if p.used is not None}
                used = usage(tree), generation, pools, shares(tree)
                nodes.append(Node(host, service, *used))
            return nodes

    def _find_owners(
        self, services: Mapping[str, bool], problems: list[str]
    ) -> dict[str, str]:
        roots = {
            root.uuid: root
            for root, *_ in self._providers.trees.values()
            if COMPUTE_NODE in root.traits
            or root.name in services
            or root.uuid in self._owners
        }
        if services != self._running:
            # Ironic reassigns its nodes when its services go up or down.
            self._confirmed, self._running = set(), services
        owners = _match_names(roots.values(), services)
        for uuid in self._confirmed & roots.keys():
            owners[uuid] = self._owners[uuid]
        self._confirmed &= roots.keys()
        if unmatched := [r for r in roots.values() if r.uuid not in owners]:
            try:
                answers = self._ask_nova(unmatched)
            except Unavailable as fault:
                if not (owners or self._owners):
                    raise
                problems.append(f"hypervisors: {fault}")
                answers = {}
            self._confirmed |= answers.keys()
            owners |= answers
            for root in unmatched:
                if root.uuid in answers:
                    continue
                # Nova leaves out the nodes of a cell that is down. A node is
                # gone when Placement has no more provider for it.
                if last := self._owners.get(root.uuid):
                    owners[root.uuid] = last
                else:
                    problems.append(f"no service has the node {root.name!r}")
        return owners

    def _read_hypervisors(self, uuids: Collection[str]) -> None:
        known, trees = self._hypervisor, self._providers.trees
        self._hypervisor = {u: known[u] for u in uuids if u in known}
        if time.monotonic() >= self._next_listing:
            self._ask_nova(None)
        elif unknown := [trees[u][0] for u in uuids if u not in known]:
            self._ask_nova(unknown)

    def _ask_nova(self, roots: Collection[Record] | None) -> dict[str, str]:
        """Return these nodes' service hosts. None asks about all nodes."""
        wanted, owners = {root.uuid for root in roots or ()}, {}
        with self._nova.parsing():
            for row in self._hypervisors(roots):
                cpu = dict(row.get("cpu_info") or {})
                # Each host lists them in another order.
                cpu.get("features", []).sort()
                self._hypervisor[row["id"]] = {
                    "hypervisor": row["hypervisor_type"],
                    "hypervisor_version": int(row["hypervisor_version"]),
                    "cpu_info": _cpu_info(json.dumps(cpu)),
                }
                if row["id"] in wanted:
                    owners[row["id"]] = row["service"]["host"]
        return owners

    def _hypervisors(self, roots: Collection[Record] | None) -> Iterator[Json]:
        path, version = "/os-hypervisors/detail", HYPERVISOR_MICROVERSION
        if roots is None or len(roots) > FEW:
            yield from self._nova.listing(
                path, "hypervisors", version, limit=PAGE_SIZE
            )
            wait = max(_LEAST_SECONDS, len(self._hypervisor))
            self._next_listing = time.monotonic() + wait
            return
        for root in roots:
            query = {"hypervisor_hostname_pattern": root.name}
            if (body := self._nova.find(path, version, **query)) is not None:
                yield from body["hypervisors"]


@functools.lru_cache(maxsize=1024)
def _cpu_info(text: str) -> Mapping[str, str]:
    """Flatten it as Nova's filter reads it. Like hosts share the result."""

    def leaves(path: tuple[str, ...], value: Any) -> Iterator[tuple[str, str]]:
        if isinstance(value, dict):
            for key, each in value.items():
                yield from leaves((*path, key), each)
        elif value is not None:
            yield ":".join(path), str(value)

    return dict(leaves((), json.loads(text)))


def _match_names(
    roots: Collection[Record], services: Collection[str]
) -> dict[str, str]:
    """Pair nodes with services where their names match unambiguously."""
    # By the part of the name before the domain.
    groups: dict[str, tuple[list[Record], set[str]]] = {}
    for root in roots:
        groups.setdefault(_short(root.name), ([], set()))[0].append(root)
    for host in services:
        if group := groups.get(_short(host)):
            group[1].add(host)
    owners = {}
    for nodes, hosts in groups.values():
        if len(nodes) == len(hosts) == 1:
            owners[nodes[0].uuid] = min(hosts)
        elif all(node.name in hosts for node in nodes):
            owners.update((node.uuid, node.name) for node in nodes)
    return owners


def _short(name: str) -> str:
    return name.partition(".")[0].casefold()
