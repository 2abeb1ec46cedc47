"""What no move changes, worked out once for all searches of one cloud."""

import functools
from collections.abc import Hashable

import numpy as np

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment, Group
from bayplan.model.fleet import HostState
from bayplan.model.moves import MoveOptions
from bayplan.model.server import Server
from bayplan.planner.moves.rule_instances import RuleIndex
from bayplan.planner.placement import compiler, host_filters
from bayplan.planner.placement.columns import Columns
from bayplan.planner.placement.problem import HostFilter, Ints, Level, Mask
from bayplan.planner.request import Request, Wanted

# The host of a server that has none yet.
NOWHERE = -1
_MOST_DEPARTURES = 16


class SearchInputs:
    """The arrays are by host, and shared: never write to one."""

    def __init__(self, cloud: Cloud, terms: MoveOptions) -> None:
        self.cloud, self.terms = cloud, terms
        self.columns = Columns(cloud.fleet)
        self.book = RuleIndex(cloud)
        self.everywhere = np.ones(len(cloud.fleet), np.bool_)
        self._free: dict[str, Ints] = {}
        self._freeable: dict[str, Ints] = {}
        self._host_filters: dict[Hashable, list[HostFilter]] = {}

    def home(self, key: str) -> int:
        host = self.cloud.servers[key].host
        return self.cloud.fleet.position.get(host or "", NOWHERE)

    def name(self, host: int) -> str:
        return self.cloud.fleet.hosts[host].name

    def is_fenced(self, name: str) -> bool:
        """Say whether a host that is down may be evacuated."""
        if self.terms.fenced is None:
            return not self.cloud.fleet[name].silent
        return name in self.terms.fenced

    def residents(self, host: int) -> list[str]:
        cloud, name = self.cloud, self.name(host)
        keys = cloud.residents.get(name, ())
        return sorted(key for key in keys if cloud.servers[key].host == name)

    def far_ends(self, server: Server) -> list[int]:
        """Return where else it may end. An evacuation leaves no such host."""
        fleet = self.cloud.fleet
        return [
            fleet.position[name]
            for name in server.also_on
            if name in fleet and fleet[name].state is not HostState.DOWN
        ]

    def group(self, server: Server) -> Group | None:
        owner, member = server.deployment, server.member
        manifest = owner and self.cloud.ledger.deployments.get(owner)
        if manifest and member and member.group in manifest.groups:
            return manifest.groups[member.group]
        return self.cloud.applied(server)

    def usable(self, name: str) -> Ints:
        return self.columns.usable(name, self.cloud.policy)

    def free(self, name: str) -> Ints:
        if name not in self._free:
            usable = self.usable(name)[None]
            self._free[name] = compiler.unused(self.cloud, [name], usable)[0]
        return self._free[name]

    def freeable(self, name: str) -> Ints:
        """Return the most that 0, 1, 2... departures free, by host."""
        if name not in self._freeable:
            cloud, position = self.cloud, self.cloud.fleet.position
            sizes = np.zeros((len(position), _MOST_DEPARTURES), np.int64)
            for host in position.keys() & cloud.allocations.keys():
                rooms = cloud.allocations[host].values()
                own = sorted((r.get(name, 0) for r in rooms), reverse=True)
                own = [0, *own][:_MOST_DEPARTURES]
                sizes[position[host], : len(own)] = own
            self._freeable[name] = sizes.cumsum(axis=1)
        return self._freeable[name]

    def host_filters(self, server: Server) -> list[HostFilter]:
        """Return what its project, flavor and zones ask of a host."""
        group = self.group(server)
        zones = group.zones if group else ()
        kind = (
            server.flavor,
            server.boot_from_volume,
            zones,
            server.pinned_zone,
            self.cloud.disk_zone(server),
        )
        if kind not in self._host_filters:
            self._host_filters[kind] = self._host_filters_of_kind(
                server, zones
            )
        if server.project not in self._host_filters:
            found = host_filters.for_all(self._request(server), self.columns)
            self._host_filters[server.project] = [
                host_filter
                for host_filter in found
                if not host_filter.passes.all()
            ]
        return self._host_filters[server.project] + self._host_filters[kind]

    def _host_filters_of_kind(
        self, server: Server, zones: tuple[str, ...]
    ) -> list[HostFilter]:
        flavor, from_volume = server.flavor, server.boot_from_volume
        group = Group("", "", zones=zones, boot_from_volume=from_volume)
        wanted = Wanted(group, flavor, None, (), ())
        found = [
            # A cause such as db.zones has no group's name to begin with.
            HostFilter(
                s.label, s.passes, s.cause and s.cause.removeprefix(".")
            )
            for s in host_filters.for_group(
                self._request(server), self.columns, wanted
            )
        ]
        if zone := server.pinned_zone:
            inside = host_filters.in_zones(self.columns, [zone])
            found.append(
                HostFilter(f"outside its zone, {zone}", inside, "zones")
            )
        if zone := self.cloud.disk_zone(server):
            inside = host_filters.in_zones(self.columns, [zone])
            why = f"outside its disk's zone, {zone}"
            found.append(HostFilter(why, inside, "disk"))
        return [
            host_filter
            for host_filter in found
            if not host_filter.passes.all()
        ]

    def _request(self, server: Server) -> Request:
        return Request(self.cloud, Deployment("", server.project or ""), {})

    @functools.cached_property
    def crowd(self) -> Ints:
        """How many servers each host has, or is held for."""
        cloud, position = self.cloud, self.cloud.fleet.position
        crowd = np.array(
            [len(cloud.residents.get(name, ())) for name in position], np.int64
        )
        for host in np.flatnonzero(self.columns.in_state(HostState.DOWN)):
            crowd[host] = len(self.residents(int(host)))
        for hold in cloud.ledger.holds.values():
            for slot in hold.slots:
                if slot.host in position:
                    crowd[position[slot.host]] += 1
        return crowd

    @functools.cached_property
    def littered(self) -> Mask:
        """The hosts with a consumer that may be a server we do not know."""
        cloud = self.cloud
        return self.columns.mask(
            host
            for host, consumers in cloud.allocations.items()
            if not cloud.residents.get(host, frozenset()).issuperset(consumers)
        )

    @functools.cached_property
    def claims(self) -> dict[Level, Ints]:
        """How many hard exclusive rules have a member in each domain."""
        cloud, claims = self.cloud, {}
        for instance in self.book.exclusive:
            level = self.columns.level(instance.rule.level)
            if not instance.hard or level.size == 1:
                continue
            hosts = [
                cloud.fleet.position.get(h, NOWHERE) for _, h in instance.held
            ]
            for key in instance.sides:
                hosts += [self.home(key), *self.far_ends(cloud.servers[key])]
            domains = {int(level.codes[h]) for h in hosts if h != NOWHERE}
            if level not in claims:
                claims[level] = np.zeros(level.size, np.int64)
            claims[level][list(domains - {level.size - 1})] += 1
        return claims
