"""The facts about a cloud that no move changes, shared by its searches."""

import functools
from collections.abc import Hashable

import numpy as np

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Group
from bayplan.model.fleet import HostState
from bayplan.model.hardware.claim import Claim
from bayplan.model.hardware.guest import Guest, GuestCell, PageSize
from bayplan.model.hardware.state import HardwareState
from bayplan.model.moves import MoveOptions
from bayplan.model.resources import Amounts
from bayplan.model.server import Server
from bayplan.planner.fit import host_filters
from bayplan.planner.fit.columns import Columns, Ints, Level, Mask
from bayplan.planner.fit.host_filters import HostFilter
from bayplan.planner.fit.host_usage import NOWHERE, HostUsage
from bayplan.planner.moves.guests.hardware_room import HardwareRoom
from bayplan.planner.rules.instances import RuleIndex

_MOST_DEPARTURES = 16


class SearchInputs:
    """The arrays are by host, and shared: never write to one."""

    def __init__(self, cloud: Cloud, move_options: MoveOptions) -> None:
        self.cloud, self.move_options = cloud, move_options
        self.columns = Columns(cloud.fleet)
        self.rules = RuleIndex(cloud, move_options.bend)
        self.everywhere = np.ones(len(cloud.fleet), np.bool_)
        self.usage = HostUsage.of(cloud)
        self.room = HardwareRoom(cloud)
        self._demands: dict[str, Amounts] = {}
        self._using: dict[str, bool] = {}
        self._freeable: dict[str, Ints] = {}
        self._host_filters: dict[Hashable, list[HostFilter]] = {}

    def home(self, key: str) -> int:
        """Return the host that a server is on before any move."""
        host = self.cloud.servers[key].host
        return self.cloud.fleet.position.get(host or "", NOWHERE)

    def name(self, host: int) -> str:
        return self.cloud.fleet.hosts[host].name

    def is_fenced(self, name: str) -> bool:
        """Say whether a host that is down may be evacuated."""
        if self.move_options.fenced is None:
            return not self.cloud.fleet[name].silent
        return name in self.move_options.fenced

    def residents(self, host: int) -> list[str]:
        cloud, name = self.cloud, self.name(host)
        keys = cloud.residents.get(name, ())
        return sorted(key for key in keys if cloud.servers[key].host == name)

    def other_hosts(self, server: Server) -> list[int]:
        """Return the other hosts of a migration, unless they are down."""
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

    def demand(self, key: str) -> Amounts:
        if key not in self._demands:
            server = self.cloud.servers[key]
            self._demands[key] = self.cloud.demand_of(server).resources
        return self._demands[key]

    def guest(self, key: str) -> Guest | None:
        return self.cloud.demand_of(self.cloud.servers[key]).guest

    def claim(self, key: str) -> Claim | None:
        """Return the cells and devices that it has before any move."""
        return self.cloud.hardware_claim(self.cloud.servers[key].host, key)

    def first_cell(self, key: str) -> Guest | None:
        """Return the pages that a live migration keeps, if they could vary."""
        if not self.uses_hardware(key):
            return None
        guest, had = self.guest(key), self.claim(key)
        if guest and isinstance(guest.page, PageSize) and had and had.cells:
            memory = GuestCell(0, 0, guest.cells[0].ram_mb)
            return Guest((memory,), page=had.cells[0].page_kb)
        return None

    def uses_hardware(self, key: str) -> bool:
        if key not in self._using:
            self._using[key] = bool(self.guest(key) or self.claim(key))
        return self._using[key]

    def hardware(self, host: int) -> HardwareState:
        return self.cloud.hardware_state(self.name(host))

    def usable(self, name: str) -> Ints:
        return self.columns.usable(name, self.cloud.policy)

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
            self.cloud.is_volume_backed(server),
            server.image,
            self.cloud.ports_of(server),
            self.cloud.unsupported_groups.get(server.key),
            zones,
            server.pinned_zone,
            self.cloud.disk_zone(server),
        )
        cloud, known, project = self.cloud, self._host_filters, server.project
        if kind not in known:
            found = host_filters.for_server(self.columns, cloud, server, zones)
            known[kind] = host_filters.effective(found)
        if project not in known:
            found = host_filters.for_project(
                self.columns, cloud.policy, project or ""
            )
            known[project] = host_filters.effective(found)
        return known[project] + known[kind]

    @functools.cached_property
    def too_full_to_move(self) -> bool:
        """Whether no host has room for any server, so none can move first."""
        up, seen = self.columns.in_state(HostState.UP), set()
        for host in range(len(up)):
            for demand in map(self.demand, self.residents(host)):
                if (size := frozenset(demand.items())) not in seen:
                    seen.add(size)
                    if (self.usage.fits(demand) & up).any():
                        return False
        return True

    @functools.cached_property
    def server_counts(self) -> Ints:
        """How many servers each host has, or is held for."""
        cloud, position = self.cloud, self.cloud.fleet.position
        counts = np.array(
            [len(cloud.residents.get(name, ())) for name in position], np.int64
        )
        for host in np.flatnonzero(self.columns.in_state(HostState.DOWN)):
            counts[host] = len(self.residents(int(host)))
        for hold in cloud.ledger.holds.values():
            for slot in hold.slots:
                if slot.host in position:
                    counts[position[slot.host]] += 1
        return counts

    @functools.cached_property
    def with_orphans(self) -> Mask:
        """The hosts with an allocation that belongs to no known server."""
        cloud = self.cloud
        return self.columns.mask(
            host
            for host, consumers in cloud.allocations.items()
            if not cloud.residents.get(host, frozenset()).issuperset(consumers)
        )

    @functools.cached_property
    def exclusive_counts(self) -> dict[Level, Ints]:
        """How many hard exclusive rules have a member in each domain."""
        cloud, counts = self.cloud, {}
        for instance in self.rules.exclusive:
            level = self.columns.level(instance.rule.level)
            if not instance.hard or level.size == 1:
                continue
            position = cloud.fleet.position
            hosts = [position.get(h, NOWHERE) for _, h in instance.held]
            for key in instance.sides:
                hosts += self.home(key), *self.other_hosts(cloud.servers[key])
            domains = {int(level.codes[h]) for h in hosts if h != NOWHERE}
            if level not in counts:
                counts[level] = np.zeros(level.size, np.int64)
            counts[level][list(domains - {level.unlabelled})] += 1
        return counts
