"""Maps Placement's resource providers to compute nodes and their services."""

import logging
import threading
from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from bayplan.model.errors import Unavailable
from bayplan.openstack.api import PAGE_SIZE, Api, Json
from bayplan.openstack.providers import Provider, Providers, fold, usage
from bayplan.tracker.source import Node

LOG = logging.getLogger(__name__)

COMPUTE_NODE = "COMPUTE_NODE"
# The first version with UUIDs. From 2.88, Nova may ask each host its uptime.
HYPERVISOR_MICROVERSION = "2.53"
# Up to this many nodes are looked up by name, rather than by listing all.
FEW = 20


class Nodes:
    def __init__(self, nova: Api, providers: Providers) -> None:
        self._nova = nova
        self._providers = providers
        self._lock = threading.Lock()
        # Service hosts by node UUID, and the nodes that Nova has confirmed.
        self._owners: dict[str, str] = {}
        self._confirmed: set[str] = set()
        self._running: Mapping[str, bool] = {}
        self.problems: list[str] = []

    def read(self, services: Mapping[str, bool]) -> list[Node]:
        """Read the nodes, given each service's host and whether it is up."""
        with self._lock:
            providers = self._providers
            problems = providers.read()
            owners = self._find_owners(services, problems)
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
                generation = sum(provider.generation for provider in tree)
                nodes.append(Node(host, service, usage(tree), generation))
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

    def _ask_nova(self, roots: Collection[Provider]) -> dict[str, str]:
        wanted = {root.uuid for root in roots}
        with self._nova.parsing():
            return {
                row["id"]: row["service"]["host"]
                for row in self._hypervisors(roots)
                if row["id"] in wanted
            }

    def _hypervisors(self, roots: Collection[Provider]) -> Iterator[Json]:
        path, version = "/os-hypervisors/detail", HYPERVISOR_MICROVERSION
        if len(roots) > FEW:
            yield from self._nova.listing(
                path, "hypervisors", version, limit=PAGE_SIZE
            )
            return
        for root in roots:
            query = {"hypervisor_hostname_pattern": root.name}
            if (body := self._nova.find(path, version, **query)) is not None:
                yield from body["hypervisors"]


def _match_names(
    roots: Collection[Provider], services: Collection[str]
) -> dict[str, str]:
    """Pair nodes with services where their names match unambiguously."""
    # By the part of the name before the domain.
    groups: dict[str, tuple[list[Provider], set[str]]] = {}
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
