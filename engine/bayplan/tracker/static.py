"""A snapshot as a source, for an engine with no cloud behind it."""

import functools
from collections.abc import Collection, Mapping, Sequence

from bayplan.model import sharing
from bayplan.model.cloud import Cloud
from bayplan.model.flavor import Flavor
from bayplan.model.fleet import Aggregate, Host, HostState
from bayplan.model.hardware.claim import CellClaim
from bayplan.model.hardware.host import Tags
from bayplan.model.policy import PlacementPolicy
from bayplan.model.resources import Amounts, added, in_placement
from bayplan.model.server import ServerGroup
from bayplan.tracker.source import Node, Observation, Service, Usage


class StaticSource:
    """Read once. After that, only notifications change the cluster model."""

    live = False

    def __init__(self, cloud: Cloud) -> None:
        self.cloud = cloud

    def microversion(self) -> tuple[int, int] | None:
        return self.cloud.microversion

    def services(self) -> Collection[Service]:
        return [
            Service(
                host.name,
                disabled=host.state == HostState.DISABLED,
                forced_down=host.state == HostState.DOWN and not host.silent,
                alive=not host.silent,
            )
            for host in self.cloud.fleet.hosts
        ]

    def nodes(self, services: Collection[Service]) -> Collection[Node]:
        return [Node(host, host.name) for host in self.cloud.fleet.hosts]

    def allocations(self, host: Host) -> Usage:
        consumers = self.cloud.allocations.get(host.name, {})
        placed = {key: in_placement(each) for key, each in consumers.items()}
        claims = self.cloud.hardware_claims.get(host.name, {})
        shares = {k: c.providers for k, c in claims.items() if c.providers}
        own = {k: c._replace(providers=()) for k, c in claims.items()}
        return Usage(placed, shares, self._shared, own)

    @functools.cached_property
    def _shared(self) -> Mapping[str, Amounts]:
        def total(name: str) -> Amounts:
            consumers = self.cloud.allocations.get(name, {}).values()
            return functools.reduce(added, consumers, {})

        fleet = self.cloud.fleet
        totals = {name: total(name) for name in fleet.sharing_providers}
        for name, (first, *_), amount in sharing.on_hosts(fleet, total):
            totals[first] = added(totals[first], {name: amount})
        return totals

    def aggregates(self) -> Collection[Aggregate]:
        return self.cloud.fleet.aggregates

    def flavors(self) -> Collection[Flavor]:
        return self.cloud.flavors.values()

    def server_groups(self) -> Collection[ServerGroup]:
        return self.cloud.server_groups.values()

    def server_group(self, group_id: str) -> ServerGroup | None:
        return self.cloud.server_groups.get(group_id)

    def servers(self) -> Collection[Observation]:
        return [Observation(server) for server in self.cloud.servers.values()]

    def server(self, server_id: str) -> Observation | None:
        server = self.cloud.servers.get(server_id)
        return Observation(server) if server else None

    # A snapshot's claims come with its allocations.

    def server_cells(self, server_id: str) -> tuple[CellClaim, ...]:
        return ()

    def port_devices(self, host: Host) -> Mapping[str, Sequence[Tags]]:
        return {}

    def project(self, name_or_id: str) -> str:
        return name_or_id

    def project_names(self) -> Mapping[str, str]:
        return {}

    def quota(self, project_id: str, policy: PlacementPolicy) -> Amounts:
        return self.cloud.quotas.get(project_id, {})

    def problems(self) -> Collection[str]:
        return ()
