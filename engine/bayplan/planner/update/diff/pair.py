"""An existing server paired with its desired state, and what must change."""

import dataclasses
import functools
from collections import Counter
from dataclasses import dataclass
from typing import Self

from bayplan.model.deployment import Group, Member, RunState, Strategy
from bayplan.model.flavor import Flavor
from bayplan.model.guards import Operation
from bayplan.model.hardware.claim import Claim
from bayplan.model.ledger import Kept, Slot
from bayplan.model.networking import PortNeeds
from bayplan.model.plan import Difference, Drift, ServerChange, Status, Way
from bayplan.model.project_resources import NOTHING, MemberResources
from bayplan.model.resources import Amounts
from bayplan.model.server import Server
from bayplan.model.step import Action
from bayplan.planner.update.resources.resource_diff import EMPTY, ResourceDiff

_ARRIVALS = {
    Way.CREATE: Action.CREATE,
    Way.REPLACE: Action.CREATE,
    Way.RESIZE: Action.RESIZE,
    Way.MIGRATE: Action.MIGRATE,
}
_COST_RANK = {way: rank for rank, way in enumerate(Way)}
_DISRUPTIVE = {Way.RESTART, Way.RESIZE, Way.REBUILD}
_DESTRUCTIVE = {Way.REBUILD, Way.REPLACE, Way.DELETE}
_DELETING = {Way.REPLACE, Way.DETACH, Way.DELETE}
_COLD = Difference(
    "nova", None, "Nova cannot live-migrate it, so it is off while it moves"
)


def _dearest(ways: frozenset[Way]) -> Way:
    return max(ways, key=_COST_RANK.__getitem__, default=Way.NOTHING)


@dataclass(frozen=True, eq=False)
class Pair:
    member: Member
    # The manifest's group or, for one that it has dropped, the last applied.
    group: Group
    server: Server | None = None
    # The current and desired specifications. An obsolete server has no `spec`.
    was: Group | None = None
    spec: Group | None = None
    flavor: Flavor | None = None
    # All that must be done to it, such as a resize and then a rebuild.
    ways: frozenset[Way] = frozenset()
    differences: tuple[Difference, ...] = ()
    # The room that it has now, and what an unconfirmed resize still keeps.
    old: Slot | None = None
    residue: Slot | None = None
    # What its server counts for against the quota.
    charge: Amounts = dataclasses.field(default_factory=dict)
    # For a detached server: the resources to reuse, and those to delete.
    kept: Kept | None = None
    purged: Kept | None = None
    # The one zone that Nova, or its volumes, allow it.
    zone: str | None = None
    serving: bool = False
    # Whether the member had a server that has since been deleted.
    lost: bool = False
    resource_diff: ResourceDiff = EMPTY
    # Whether Nova can detach its ports and volumes without deleting it.
    can_detach: bool = True
    # The zone of its persistent disk, which also binds any replacement.
    volume_zone: str | None = None
    # Whether load balancers serve its group, before the plan or after it.
    balanced: bool = False
    # Whether the request may change nothing of the server.
    left_alone: bool = False
    # Whether the server was adopted, so that Bayplan cannot recreate it.
    adopted: bool = False
    drift: tuple[Drift, ...] = ()
    # Whether somebody else has resized it, and has yet to confirm or revert.
    resized_by_hand: bool = False
    # How Nova would migrate the server while it runs. None if not at all.
    migration: Operation | None = Operation.LIVE_MIGRATION
    # What its server's ports need, and what those of a new server would.
    ports: tuple[PortNeeds, ...] = ()
    # None if it has no ports but its group's.
    new_ports: tuple[PortNeeds, ...] | None = None

    @property
    def key(self) -> str | None:
        return self.server.key if self.server else None

    @property
    def host(self) -> str | None:
        return self.old.host if self.old else None

    @property
    def built_from(self) -> object:
        """What, beside its size, decides the hosts that suit its server."""
        if (server := self.server) is None:
            return self.new_ports
        specs = frozenset(server.flavor.extra_specs.items())
        return specs, server.image, server.devices, self.ports, self.new_ports

    @functools.cached_property
    def way(self) -> Way:
        return _dearest(self.ways)

    @functools.cached_property
    def arrival(self) -> Action | None:
        """The action that takes it to a host, if it needs one."""
        if self.way is not Way.REBUILD:
            return _ARRIVALS.get(self.way)
        return _ARRIVALS.get(_dearest(self.ways - {Way.REBUILD}))

    @property
    def ends(self) -> bool:
        """Whether the existing server is deleted."""
        return self.server is not None and self.way in _DELETING

    @property
    def only_adds(self) -> bool:
        return self.way in (Way.NOTHING, Way.CREATE)

    @property
    def stays(self) -> bool:
        return bool(self.old) and not self.ends and not self.arrival

    @property
    def holding(self) -> Slot | None:
        """What deleting it frees. A server with no host still uses quota."""
        if self.old or not self.server:
            return self.old
        flavor, charge = self.server.flavor.name, self.charge
        return Slot(self.member.group, "", flavor, {}, charge)

    @property
    def confirmed(self) -> Slot | None:
        """The room that this plan frees by confirming an earlier resize."""
        return None if self.way is Way.NOTHING else self.residue

    @property
    def in_transit(self) -> bool:
        """Whether it takes room on a second host that no confirm frees."""
        hosts = self.server.hosts if self.server else ()
        return len(hosts) > 1 and self.confirmed is None

    @property
    def wanted_up(self) -> bool:
        return self.spec is not None and self.spec.state is RunState.STARTED

    @property
    def down(self) -> bool:
        """Whether it is not new, should be serving, and is not."""
        return (self.lost or bool(self.server)) and (
            self.wanted_up and not self.serving
        )

    @property
    def recovers(self) -> bool:
        """Whether it is down now, and serves once its steps are done."""
        return self.down and self.way is not Way.NOTHING

    @property
    def interrupted(self) -> bool:
        """Whether it stops serving for a while, wherever it goes."""
        if not (self.serving and self.wanted_up):
            return False
        if self.way is Way.REPLACE:
            return self.stops_first
        return self.restarts or (self.balanced and self.changes_address)

    @property
    def restarts(self) -> bool:
        return not self.ways.isdisjoint(_DISRUPTIVE)

    @property
    def moves_cold(self) -> bool:
        """Whether a migration would stop it, though it is to be running."""
        return self.wanted_up and self.migration is Operation.COLD_MIGRATION

    @property
    def changes_address(self) -> bool:
        """Whether its addresses may change. Reserving one is no change."""
        was, spec, diff = self.was, self.spec, self.resource_diff
        if not (was and spec and self._readdressed):
            return False
        return (
            bool(diff.altered)
            or set(diff.gets.ports) != set(diff.on(self.key).ports)
            or sorted(was.networks) != sorted(spec.networks)
            or not set(spec.dynamic_networks) <= set(was.dynamic_networks)
        )

    @property
    def is_rolling(self) -> bool:
        """Whether canaries and `max_in_flight` apply to its change."""
        if self.server is None or self.spec is None or self.way is Way.DETACH:
            return False
        return self.way not in (Way.NOTHING, Way.IN_PLACE) or self._readdressed

    @property
    def keeps_dynamic_addresses(self) -> bool:
        """Whether no dynamic interface is removed, which loses its address."""
        was, spec = self.was, self.spec
        assert was and spec
        if not self.differs("networks"):
            return True
        left = Counter(was.dynamic_networks) - Counter(spec.dynamic_networks)
        claimed = sum(
            bool(p.server) for p in self.resource_diff.to_create.ports
        )
        return bool(was.networks) and left.total() <= claimed

    @property
    def is_rewired(self) -> bool:
        """Whether its existing server gets other networks or addresses."""
        stays = self.server is not None and not self.ends
        return stays and self._readdressed

    @property
    def _readdressed(self) -> bool:
        return self.differs("networks") or self.differs("addresses")

    @functools.cached_property
    def hands_over(self) -> MemberResources:
        """What a replacement has to take from the original."""
        if self.way is not Way.REPLACE or self.resource_diff is EMPTY:
            return NOTHING
        return self.resource_diff.on(self.key) & self.resource_diff.gets

    @property
    def stops_first(self) -> bool:
        """Whether it must stop so that its replacement gets its resources."""
        return self.way is Way.REPLACE and (
            bool(self.hands_over) or self.resource_diff.needs_stop
        )

    @property
    def deletes_first(self) -> bool:
        """Whether the original must be gone before its replacement comes."""
        return self.ends and (
            self.group.update.strategy is Strategy.DELETE_FIRST
            or (not self.can_detach and self.stops_first)
        )

    @property
    def loses_data(self) -> bool:
        if self.resource_diff.erases and self.resource_diff.released.volume:
            return True
        if self.purged:
            deletes_root = self.purged.deletes_root is not False
            return deletes_root and self.purged.root_volume is not None
        if self.server and self.way is Way.DETACH:
            return not self.server.boot_from_volume
        return self.server is not None and self.way in _DESTRUCTIVE

    @property
    def is_replaceable(self) -> bool:
        """Whether its group would have it replaced rather than changed."""
        # An adopted server cannot simply be recreated.
        keep = self.differs("owner") or (self.adopted and self.group.protected)
        return self.group.update.replace and not keep

    @property
    def operation(self) -> Operation:
        """How Nova takes it to another host, if it is not replaced."""
        if self.arrival is Action.RESIZE:
            return Operation.RESIZE
        live = self.wanted_up and not self.moves_cold
        return Operation.LIVE_MIGRATION if live else Operation.COLD_MIGRATION

    @property
    def live_claim(self) -> Claim | None:
        """Its cells and devices, if it leaves them by live migration."""
        migrates = self.arrival is Action.MIGRATE
        live = migrates and self.operation is Operation.LIVE_MIGRATION
        return self.old.claim if self.old and live else None

    def differs(self, name: str) -> bool:
        return any(each.name == name for each in self.differences)

    def keeps_drifted(self, name: str) -> bool:
        """Say whether this drift remains even after a full apply."""
        return not self.ends and any(
            each.name == name and (each.costs_data or self.resized_by_hand)
            for each in self.drift
        )

    def needing(
        self, way: Way, difference: Difference, asked: bool = True
    ) -> Self:
        """Add a change. `update.replace` applies only if it is `asked`."""
        replaceable = asked and self.is_replaceable
        if replaceable and way in (Way.MIGRATE, Way.RESIZE, Way.REBUILD):
            way = Way.REPLACE
        ways, differences = {way}, [difference]
        if way is Way.MIGRATE and self.moves_cold:
            ways.add(Way.RESTART)
            differences += [_COLD] * (_COLD not in self.differences)
        return dataclasses.replace(
            self,
            ways=self.ways | ways,
            differences=(*self.differences, *differences),
            # Nova pins only the original to its zone.
            zone=self.volume_zone if way is Way.REPLACE else self.zone,
        )

    def only_cold(self) -> Self:
        """Have it stopped for any migration, though some could be live."""
        pair = dataclasses.replace(self, migration=Operation.COLD_MIGRATION)
        migrates = pair.arrival is Action.MIGRATE
        return pair.needing(Way.RESTART, _COLD) if migrates else pair

    def dropped(self) -> Self:
        return dataclasses.replace(
            self,
            spec=None,
            ways=frozenset([Way.DELETE]),
            differences=(),
            kept=None,
            purged=self.kept or self.purged,
            resource_diff=self.resource_diff.dropped(),
        )

    def change(self) -> ServerChange:
        status = Status.EXISTING
        if self.spec is None:
            status = Status.OBSOLETE
        elif self.was is None and not self.lost:
            status = Status.NEW
        return ServerChange(
            str(self.member),
            status,
            self.way,
            self.key,
            self.differences,
            self.server.name if self.server else None,
            self.server.host if self.server else None,
        )
