"""A snapshot: everything that a plan depends on, at one moment."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import numpy.typing as npt

from bayplan.model import (
    demands,
    host_hardware,
    member_ports,
    port_demands,
    request_groups,
    sharing,
)
from bayplan.model.deployment import (
    DEFAULT_PROJECT,
    DeploymentKey,
    Group,
    Member,
)
from bayplan.model.flavor import Demand, Flavor
from bayplan.model.fleet import HOST, Fleet
from bayplan.model.hardware import existing
from bayplan.model.hardware.claim import Claim
from bayplan.model.hardware.guest import Guest
from bayplan.model.hardware.state import HardwareState
from bayplan.model.image import Image
from bayplan.model.ledger import Ledger
from bayplan.model.load import HostLoad, MeasuredLoad
from bayplan.model.networking import Networking, PortNeeds
from bayplan.model.policy import PlacementPolicy
from bayplan.model.project_resources import (
    NOTHING,
    ProjectResources,
    ServerDetails,
)
from bayplan.model.resources import (
    DISK_GB,
    PCPU,
    Amounts,
    in_placement,
)
from bayplan.model.rule import Rule
from bayplan.model.server import SOFT_DELETED, GroupPolicy, Server, ServerGroup
from bayplan.model.stack_record import StackPolicy
from bayplan.model.step import Step

# The consumer that stands for usage whose real consumers are not yet read.
UNREAD = "unread-usage"
_PINNING = Image({"hw_cpu_policy": "dedicated"})


@dataclass(frozen=True, eq=False)
class Cloud:
    """Made by CloudBuilder. Fields from `quotas` on are set by `replace`."""

    fleet: Fleet
    # By name.
    flavors: Mapping[str, Flavor]
    # By Server.key.
    servers: Mapping[str, Server]
    # By id.
    server_groups: Mapping[str, ServerGroup]
    # By host, then consumer: a Server.key, a migration or something unknown.
    # A sharing provider has here what no host's allocations include.
    allocations: Mapping[str, Mapping[str, Amounts]]

    # Derived from those above, by the builder.
    # By resource class: the usage of each host, in the fleet's order.
    used: Mapping[str, npt.NDArray[np.int64]]
    # Server keys, by host and by deployment.
    residents: Mapping[str, frozenset[str]]
    members: Mapping[DeploymentKey, frozenset[str]]
    # What each project's servers count for against its quota.
    charged: Mapping[str, Amounts]
    # By Server.key: the member's id in the metadata of a server that is not
    # on record, such as a restored copy.
    claims: Mapping[DeploymentKey, Mapping[str, Member]]
    # It decides how `allocations` and `charged` count; see `with_policy`.
    policy: PlacementPolicy = field(default_factory=PlacementPolicy)
    # The compute API's newest. None if not known, which limits nothing.
    microversion: tuple[int, int] | None = None
    # The cells and devices in use, by host and consumer as in `allocations`.
    hardware_claims: Mapping[str, Mapping[str, Claim]] = field(
        default_factory=dict
    )

    # Limits by project. A limit that is not there is no limit.
    quotas: Mapping[str, Amounts] = field(default_factory=dict)
    # By name or id, each with its details if those are known. None if the
    # names are not to be checked.
    images: Mapping[str, Image | None] | None = None
    # False for a written snapshot that leaves out its server groups.
    lists_server_groups: bool = True
    # The networks, ports and volumes of the default project.
    project_resources: ProjectResources = field(
        default_factory=ProjectResources
    )
    networking: Networking = field(default_factory=Networking)
    ledger: Ledger = field(default_factory=Ledger)
    # By Server.key: members on record as adopted.
    adopted: frozenset[str] = frozenset()
    # By Server.key: members whose image somebody else has changed.
    rebuilt: frozenset[str] = frozenset()
    # By Server.key: servers whose unconfirmed resize is not on record.
    resized_by_hand: frozenset[str] = frozenset()
    # The hosts that have just failed a build, the latest first.
    failing: tuple[str, ...] = ()
    # The hosts that a campaign has yet to maintain.
    unfinished: frozenset[str] = frozenset()
    heat: StackPolicy = field(default_factory=StackPolicy)
    # The project of an offline request that names none.
    default_project: str = DEFAULT_PROJECT
    # Only where it is asked for, since it is slow to read.
    load: MeasuredLoad | None = None

    def flavor(self, name_or_id: str) -> Flavor | None:
        return self.flavors.get(name_or_id) or next(
            (f for f in self.flavors.values() if f.id == name_or_id), None
        )

    def image(self, name_or_id: str | None) -> Image | None:
        listed = (self.images or {}).get(name_or_id or "")
        return listed or self.project_resources.images.get(name_or_id or "")

    def demand(
        self, flavor: Flavor, boot_from_volume: bool, image: Image | None
    ) -> Demand:
        """Return what this cloud's Nova asks for on behalf of a new server."""
        return demands.of(self._scheduler, flavor, boot_from_volume, image)

    def conflict(self, flavor: Flavor, image: Image | None) -> str | None:
        """Say why Nova would reject a new server's cells or devices.

        Where hosts' cells are known, so is all that an image asks of them.
        """
        if image or self.fleet.knows_hardware:
            return self.demand(flavor, False, image).conflict
        return None

    def demand_of(self, server: Server) -> Demand:
        """Return what an existing server needs of its next host."""
        known = self._demands.get(server.key)
        if known is None or known[0] is not server:
            demand = self._demand_of(server)
            claim = self.hardware_claim(server.host, server.key)
            if server.host and (claim or demand.guest):
                guest = existing.guest_of(demand.guest, claim)
                if guest is not demand.guest:
                    demand = replace(demand, guest=guest)
            known = self._demands[server.key] = server, demand
        return known[1]

    @functools.cached_property
    def _demands(self) -> dict[str, tuple[Server, Demand]]:
        return {}

    def _demand_of(self, server: Server) -> Demand:
        own = self.allocations.get(server.host or "", {}).get(server.key, {})
        # A root volume's image is not known, but may have asked for pinning.
        image = server.image or (_PINNING if PCPU in own else None)
        if image is _PINNING and PCPU in server.demand.resources:
            image = None
        found = self.demand(
            server.flavor, self.is_volume_backed(server), image
        )
        return self.with_ports(
            found, self.ports_of(server), server.flavor, image
        )

    def scheduled_as(
        self,
        group: Group,
        flavor: Flavor,
        moving: Server | None,
        ports: Sequence[PortNeeds] | None = None,
    ) -> tuple[Image | None, Demand]:
        """Return the image and demand of a new member, or a `moving` one.

        Nova moves a server by its ports and the image that it was built from,
        whatever the group names now. A new one has its group's ports, unless
        its own `ports` are given.
        """
        image = (moving and moving.image) or self.image(group.image)
        demand = self.demand(flavor, group.boot_from_volume, image)
        if moving:
            ports = self.ports_of(moving)
        elif ports is None:
            ports = self.networking.needs(member_ports.requests(group))
        return image, self.with_ports(demand, ports, flavor, image)

    def ports_of(self, server: Server) -> tuple[PortNeeds, ...]:
        return port_demands.of_server(self.networking, server)

    def new_ports(self, group: Group, step: Step) -> tuple[PortNeeds, ...]:
        """Return those of the server that a step creates."""
        return self.networking.needs(member_ports.of_step(group, step))

    def with_ports(
        self,
        demand: Demand,
        ports: Sequence[PortNeeds],
        flavor: Flavor,
        image: Image | None,
    ) -> Demand:
        if not ports:
            return demand
        policy = port_demands.numa_policy(flavor, image)
        return port_demands.added(
            demand, ports, policy, self.networking, self.fleet
        )

    def hardware_claim(self, host: str | None, *names: str) -> Claim | None:
        """Return a consumer's claim, by the first of its names that has one.

        What a resize leaves behind may be its migration's or its server's.
        """
        if not (claims := self.hardware_claims.get(host or "")):
            return None
        return next((claims[name] for name in names if name in claims), None)

    def hardware_state(self, name: str) -> HardwareState:
        """Return a host's cells and devices, with their usage and holds."""
        if name not in self._hardware_states:
            self._hardware_states[name] = host_hardware.state(
                self.fleet[name],
                self.policy,
                self.hardware_claims.get(name, {}),
                self.allocations.get(name, {}),
                self.ledger.held_guests.get(name, ()),
            )
        return self._hardware_states[name]

    @functools.cached_property
    def _hardware_states(self) -> dict[str, HardwareState]:
        return {}

    def charge_of(self, server: Server) -> Amounts:
        return demands.charge_of(self.policy, server)

    def is_volume_backed(self, server: Server) -> bool:
        """One may have an image too. Then only its allocation tells."""
        host, flavor = server.host or "", server.flavor
        if server.boot_from_volume or not flavor.disk_gb:
            return server.boot_from_volume
        own = self.allocations.get(host, {}).get(server.key, {})
        return (
            own.get(DISK_GB) != flavor.demand().resources.get(DISK_GB)
            and in_placement(own)
            == flavor.demand(True, server.image).resources
            and host in self.fleet
            and (
                DISK_GB not in self.fleet[host].nested_classes
                or DISK_GB in self.fleet[host].only_shared
            )
        )

    @functools.cached_property
    def _scheduler(self) -> demands.Scheduler:
        return demands.Scheduler.of(self.policy, self.fleet, self.microversion)

    @functools.cached_property
    def shared_room(self) -> Mapping[str, sharing.SharedRoom]:
        """By resource class: what is neither allocated, held nor standby."""
        return {
            name: sharing.room(
                name,
                self.fleet,
                self.policy,
                self.used.get(name, 0),
                self.allocations,
                self.ledger,
            )
            for name in self.fleet.pools
        }

    def needs_sharing(
        self, host: str, amounts: Amounts, guest: Guest | None
    ) -> bool:
        """Say whether a server's unnumbered group needs a sharing provider."""
        if not (self.fleet.pools and host in self.fleet):
            return False
        rest = request_groups.unnumbered(amounts, guest)
        own, at = self.fleet[host], self.fleet.position[host]
        used = {name: int(row[at]) for name, row in self.used.items()}
        return any(
            own.sharing(name)
            and n > own.own_capacity(name) - used.get(name, 0)
            for name, n in rest.items()
        )

    def server_groups_called(
        self, name_or_id: str, project: str
    ) -> list[ServerGroup]:
        """Find a project's server groups. Nova allows duplicate names."""
        return [
            group
            for group in self.server_groups.values()
            if group.project == project
            and name_or_id in (group.id, group.name)
        ]

    def group_rules(self, group: ServerGroup) -> list[Rule]:
        """Return Nova's rule for hosts, then Bayplan's for other levels."""
        spread = self.policy.spread_server_groups
        return list(group.rules(self.fleet.levels, spread))

    def group_hosts(self, group: ServerGroup, level: str = HOST) -> list[str]:
        """Return the hosts of each member, and of each slot held for one.

        A member that moves inside one domain of the level has one host.
        """
        hosts: list[str] = []
        for key in group.members & self.servers.keys():
            own = self.servers[key].hosts
            if level != HOST and len(own) > 1:
                known = filter(None, map(self.fleet.get, own))
                own = tuple({h.domain(level): h.name for h in known}.values())
            hosts += own
        return hosts + [
            slot.host
            for hold in self.ledger.holds.values()
            for slot in hold.slots
            if slot.server_group == group.id
        ]

    @functools.cached_property
    def unsupported_groups(self) -> Mapping[str, ServerGroup]:
        """By Server.key: its group, if Nova is not set to keep that policy."""
        lacking = set(filter(self.policy.lacks_for, GroupPolicy))
        groups = self.server_groups.values() if lacking else ()
        return {k: g for g in groups if g.policy in lacking for k in g.members}

    def group_size(self, group: ServerGroup) -> int:
        """Count the members that Nova's quota counts."""
        members = filter(None, map(self.servers.get, group.members))
        return sum(member.state != SOFT_DELETED for member in members)

    def servers_of(self, deployment: DeploymentKey) -> Iterator[Server]:
        for key in sorted(self.members.get(deployment, ())):
            yield self.servers[key]

    def claimants_of(
        self, deployment: DeploymentKey
    ) -> dict[Member, list[Server]]:
        """Return the servers that only claim to be a deployment's."""
        found: dict[Member, list[Server]] = {}
        for key, member in sorted(self.claims.get(deployment, {}).items()):
            if (server := self.servers.get(key)) and not server.member:
                found.setdefault(member, []).append(server)
        return found

    def applied(self, server: Server) -> Group | None:
        """Return the specification that a member was built to, if known."""
        if server.applied or not (server.member and server.deployment):
            return server.applied
        records = self.ledger.member_records(server.deployment)
        own = records.applied.get(server.key)
        recorded = self.ledger.deployments.get(server.deployment)
        if own or not recorded:
            return own
        return recorded.groups.get(server.member.group)

    def details(self, server: Server) -> ServerDetails | None:
        known = self.project_resources.servers
        return known.get(server.key) if known else None

    def was_adopted(self, server: Server) -> bool:
        """Whether it is on record as adopted, or its manifest adopts it."""
        key, member = server.deployment, server.member
        if server.key in self.adopted or not (key and member):
            return server.key in self.adopted
        recorded = self.ledger.deployments.get(key)
        group = recorded.groups.get(member.group) if recorded else None
        word = group.adoptions.get(member.number) if group else None
        return word in (server.key, server.name)

    def is_protected(self, server: Server) -> bool:
        """Go by the manifest on record, or else protect an adopted server."""
        key, member = server.deployment, server.member
        recorded = self.ledger.deployments.get(key) if key else None
        group = recorded and member and recorded.groups.get(member.group)
        group = group or self.applied(server)
        if group and (group.protected or group.unprotected):
            return group.protected
        return self.was_adopted(server)

    def disk_zone(self, server: Server) -> str | None:
        """Return the zone that a server's persistent disk ties it to."""
        key, member = server.deployment, server.member
        if self.policy.cross_az_attach or not (key and member):
            return None
        resources = self.ledger.member_records(key).member_resources
        volume = resources.get(member, NOTHING).volume
        return volume.zone if volume else None

    def left_behind(self, server: Server) -> tuple[str, str] | None:
        """Return the host and consumer that an unconfirmed resize keeps.

        Placement keeps that allocation under the migration's id, which Nova's
        notifications never give, so it is matched by its size.
        """
        if server.state != "resized" or len(server.also_on) != 1:
            return None
        (host,) = server.also_on
        consumers = self.allocations.get(host, {})
        if server.key in consumers:
            return host, server.key
        applied = self.applied(server)
        flavor = applied and self.flavor(applied.flavor)
        former = flavor and replace(server, flavor=flavor, image=None)
        size = former and demands.allocation_of(
            self.policy, former, self.fleet.get(host)
        )
        for key in sorted(consumers):
            if (
                key not in self.servers
                and in_placement(consumers[key]) == size
            ):
                return host, key
        return None

    def shared_load(self, host: str) -> HostLoad | None:
        """Return a host's measured load, less that of its dedicated CPUs."""
        if not (self.load and host in self.fleet):
            return None
        if not (dedicated := self.fleet[host].inventories.get(PCPU)):
            return self.load.hosts.get(host)
        own = self.allocations.get(host, {})
        pinned = {key: own[key][PCPU] for key in own if PCPU in own[key]}
        return self.load.without_dedicated(host, dedicated.total, pinned)

    def occupants(self, host: str) -> frozenset[str]:
        """Return the servers and other consumers that take room on a host."""
        residents = self.residents.get(host, frozenset())
        return residents.union(self.allocations.get(host, ()))
