"""The goal of a move search, and the hosts that each server may move to."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from bayplan.model import guards
from bayplan.model.awkward import Way
from bayplan.model.fleet import HOST, HostState
from bayplan.model.guards import Operation, Reason
from bayplan.model.hardware.guest import PageSize
from bayplan.model.resources import Amounts
from bayplan.model.server import SOFT_DELETED
from bayplan.planner.fit import host_filters, reachable
from bayplan.planner.fit.columns import Mask
from bayplan.planner.fit.host_filters import HostFilter, for_sharing, passing
from bayplan.planner.fit.host_usage import NOWHERE
from bayplan.planner.moves.search_inputs import SearchInputs
from bayplan.planner.rules.instances import RuleInstance
from bayplan.planner.rules.rule_types import Kind

NOVA_REFUSES, NEEDS_DOWNTIME = "nova-refuses", "needs-downtime"
ONLY_COLD = "a cold migration, which stops it, needs --allow-downtime"
# A server is not expected to be in these still when its host fails.
_PASSING = "building", "resized", SOFT_DELETED
RUNNING = "active", "paused"
# A suspended server's memory is on its host's disk, and outlasts a reboot.
_OFF = "stopped", "suspended"


class Task:
    """Hosts to empty, rules to repair and new servers to place.

    With `failing`, the search simulates a failure of the hosts, and assumes
    that they are fenced and that no server on them is protected or moving.
    `awaited` has, for a group of new servers, all that are built before it.
    """

    def __init__(
        self,
        inputs: SearchInputs,
        vacating: Collection[str] = (),
        to_repair: Sequence[RuleInstance] = (),
        arriving: Sequence[str] = (),
        failing: bool = False,
        awaited: Mapping[str, Collection[str]] | None = None,
    ) -> None:
        self.awaited = awaited or {}
        self.inputs, self.cloud = inputs, inputs.cloud
        self.to_repair, self._failing = to_repair, failing
        self.vacating = inputs.columns.mask(vacating)
        self.down = inputs.columns.in_state(HostState.DOWN)
        if failing:
            self.down = self.down | self.vacating
        up = inputs.columns.in_state(HostState.UP)
        self.in_service = up & ~self.vacating
        # The servers that need a host, as a set in a fixed order.
        self.to_place = dict.fromkeys(
            key
            for host in np.flatnonzero(self.vacating).tolist()
            for key in inputs.residents(host)
        ) | dict.fromkeys(arriving)
        self._stopped = {(s.key, s.host) for s in inputs.move_options.stopped}
        self._allowed: dict[str, Mask] = {}
        self._masks: dict[bytes, Mask] = {}
        self._operations: dict[str, list[Operation]] = {}
        self._unshelvable: dict[RuleInstance, str | None] = {}

    def demand(self, key: str) -> Amounts:
        return self.inputs.demand(key)

    def allocation(self, key: str) -> Amounts:
        """Return what a server has on its host before any move."""
        host = self.cloud.servers[key].host or ""
        return self.cloud.allocations.get(host, {}).get(key, {})

    def homes(self, instance: RuleInstance) -> list[int]:
        """Return the hosts that a rule's members are on before any move."""
        return list(set(map(self.inputs.home, instance.sides)) - {NOWHERE})

    def immovable(self, key: str) -> tuple[str, str] | None:
        """Return a code and a reason, if a server may not move at all."""
        inputs, options = self.inputs, self.inputs.move_options
        server, home = self.cloud.servers[key], inputs.home(key)
        leaving = key in self.to_place
        if home == NOWHERE:
            return None if leaving else ("server-state", "it has no host")
        if leaving and self._failing:
            return self._refused(key)
        down, owner = self.down[home], server.deployment
        if down and not (leaving and inputs.is_fenced(inputs.name(home))):
            return "not-fenced", "its host is down, and may not be off"
        kept = not down and self.is_kept_in_place(key)
        if kept and self.can_stay_off(key):
            return "in-place", "it is to stay on its host, stopped"
        if refused := self._refused(key):
            return refused
        if inputs.other_hosts(server):
            return "server-state", "Nova is moving it already"
        hold = owner and self.cloud.ledger.holds.get(owner)
        if hold and hold.running:
            return "server-state", hold.plan_status
        if kept:
            return "server-state", "its state keeps it from being stopped"
        if self.cloud.is_protected(server) and not options.move_protected:
            if not leaving:
                return "protected", "it is protected"
            if down and not server.boot_from_volume:
                why = "it is protected, and an evacuation rebuilds its disk"
                return "protected", why
        return None

    def is_kept_in_place(self, key: str) -> bool:
        """Say whether it is named to be stopped in place, or has been."""
        server = self.cloud.servers[key]
        return (key, Way.STOP) in self.inputs.move_options.chosen or (
            server.state == "stopped" and (key, server.host) in self._stopped
        )

    def can_stay_off(self, key: str) -> bool:
        """Say whether it could sit out its host's absence, and end as now."""
        server, inputs = self.cloud.servers[key], self.inputs
        owner = server.deployment
        hold = owner and self.cloud.ledger.holds.get(owner)
        return (
            server.state in (*RUNNING, *_OFF)
            and not (server.state in RUNNING and self.down[inputs.home(key)])
            and not inputs.other_hosts(server)
            and not (hold and hold.running)
        )

    def host_filters(self, key: str) -> Iterator[HostFilter]:
        inputs = self.inputs
        yield HostFilter("to be emptied", ~self.vacating)
        options = inputs.move_options
        yield from host_filters.turned_down(inputs.columns, options, key)
        if inputs.home(key) != NOWHERE:
            yield from self._reachable(key)
        yield from inputs.host_filters(self.cloud.servers[key])
        if inputs.uses_hardware(key) and (guest := inputs.guest(key)):
            yield from inputs.room.host_filters(guest)
        for instance in inputs.rules.of(key):
            if instance.hard:
                yield from self._host_filters_of(instance, key)

    def allowed(self, key: str) -> Mask:
        """Return the hosts that it could ever be moved to."""
        if key not in self._allowed:
            allowed = self.inputs.everywhere & (self.immovable(key) is None)
            allowed = passing(allowed, self.host_filters(key))
            # Share equal masks, or draining a zone would fill the memory.
            alike = self._masks.setdefault(allowed.tobytes(), allowed)
            self._allowed[key] = alike
        return self._allowed[key]

    def operation(
        self, key: str, source: int, host: int, live: bool = True
    ) -> Operation | None:
        """Return how Nova would make a move with the least downtime.

        Unless `live`, that host would not take it by live migration.
        """
        operations, hosts = self.operations(key), self.cloud.fleet.hosts
        if (group := self._shelved_with(key)) and (
            host not in self.homes(group)
        ):
            operations = [Operation.SHELVING]
        elif Operation.EVACUATION in operations and not self.down[source]:
            # It has been evacuated already, and now migrates.
            usual = self._migration(key)
            operations = [] if self.refusal(key, usual) else [usual]
        for each in operations:
            if (
                live or each is not Operation.LIVE_MIGRATION
            ) and not guards.between(
                self.cloud, each, hosts[source], hosts[host]
            ):
                return each
        return None

    def operations(self, key: str) -> list[Operation]:
        """Return the ways in which it may move alone, the best first."""
        if key not in self._operations:
            ways = [self._usual(key)]
            if ways == [Operation.LIVE_MIGRATION] and self._may_stop(key):
                ways.append(Operation.COLD_MIGRATION)
            allowed = [way for way in ways if not self.refusal(key, way)]
            self._operations[key] = allowed
        return self._operations[key]

    def must_stop(self, key: str) -> bool:
        """Say whether it cannot make its usual move, which has no downtime."""
        return self._usual(key) not in self.operations(key)

    def refusal(self, key: str, operation: Operation) -> Reason | None:
        server = self.cloud.servers[key]
        passes = key in self.to_place and (
            (self._failing and server.state in _PASSING)
            or (operation is Operation.LIVE_MIGRATION and self._resumes(key))
        )
        return guards.of_server(
            self.cloud, operation, server, any_state=passes
        )

    def reachable(self, key: str, operation: Operation) -> list[HostFilter]:
        home = self.cloud.fleet.hosts[self.inputs.home(key)]
        found = reachable.filters(self.cloud, operation, home)
        live = operation is Operation.LIVE_MIGRATION
        if live and (first := self.inputs.first_cell(key)):
            return found + self.inputs.room.host_filters(first)
        return found

    def kept_page(self, key: str) -> int | PageSize | None:
        """Return its page size, if that is not asked for and cannot change."""
        first = self.inputs.first_cell(key)
        only_live = first and self.operations(key) == [
            Operation.LIVE_MIGRATION
        ]
        if first and only_live and not self._shelved_with(key):
            return first.page
        return None

    def could_move_cold(self, key: str) -> bool:
        """Say whether --allow-downtime would give it another way to move."""
        return (
            not self.inputs.move_options.allows(key, Way.COLD)
            and self._usual(key) is Operation.LIVE_MIGRATION
            and not self.refusal(key, Operation.COLD_MIGRATION)
        )

    def why_not_shelved(self, instance: RuleInstance) -> str | None:
        """Say why Nova would not shelve all of a group, to move it."""
        if instance not in self._unshelvable:
            cloud, shelving = self.cloud, Operation.SHELVING
            servers = (cloud.servers[key] for key in instance.sides)
            reasons = (
                f"{server.label} cannot be: {why}"
                for server in servers
                if server.host
                if (
                    why := "Nova is moving it already"
                    if self.inputs.other_hosts(server)
                    else guards.of_server(
                        cloud, shelving, server, any_state=True
                    )
                )
            )
            self._unshelvable[instance] = next(reasons, None)
        return self._unshelvable[instance]

    def may_shelve(self, instance: RuleInstance) -> bool:
        """Say whether a Nova affinity group may be shelved to move it.

        It must have a reason to move, and no member on a host that is down.
        """
        homes = self.homes(instance)
        return bool(
            self.allows_shelving(instance)
            and not instance.held
            and not self.down[homes].any()
            and (instance in self.to_repair or self.vacating[homes].any())
            and not self.why_not_shelved(instance)
        )

    def allows_shelving(self, instance: RuleInstance) -> bool:
        options = self.inputs.move_options
        return all(options.allows(key, Way.COLD) for key in instance.sides)

    def _resumes(self, key: str) -> bool:
        """Shelving it with a group would lose the memory that it has saved."""
        return (
            self.cloud.servers[key].state == "suspended"
            and self.inputs.move_options.allows(key, Way.RESUME)
            and not any(i.nova_affinity for i in self.inputs.rules.of(key))
        )

    def _usual(self, key: str) -> Operation:
        if self.down[self.inputs.home(key)]:
            return Operation.EVACUATION
        return self._migration(key)

    def _migration(self, key: str) -> Operation:
        if self.cloud.servers[key].state == "stopped":
            return Operation.COLD_MIGRATION
        return Operation.LIVE_MIGRATION

    def _refused(self, key: str) -> tuple[str, str] | None:
        if self.operations(key):
            return None
        why = self.refusal(key, self._usual(key))
        assert why
        if why.code == "state":
            return "server-state", why.message
        if self._shelved_with(key):
            return None
        if self.could_move_cold(key):
            return NEEDS_DOWNTIME, f"{why}; {ONLY_COLD}"
        return NOVA_REFUSES, why.message

    def _may_stop(self, key: str) -> bool:
        """No server is stopped only to make room for another."""
        inputs = self.inputs
        if not inputs.move_options.allows(key, Way.COLD):
            return False
        for instance in self.to_repair:
            if instance.kind is Kind.EXCLUSIVE:
                codes = inputs.columns.level(instance.rule.level).codes
                if codes[inputs.home(key)] in codes[self.homes(instance)]:
                    return True
        return key in self.to_place or any(
            instance in self.to_repair
            or (
                instance.hard
                and instance.kind is Kind.TOGETHER
                and not self.to_place.keys().isdisjoint(instance.sides)
            )
            for instance in inputs.rules.of(key)
        )

    def _shelved_with(self, key: str) -> RuleInstance | None:
        if self.inputs.move_options.allows(key, Way.COLD):
            for instance in self.inputs.rules.of(key):
                if instance.nova_affinity and self.may_shelve(instance):
                    return instance
        return None

    def _reachable(self, key: str) -> Iterator[HostFilter]:
        inputs, operations = self.inputs, self.operations(key)
        home = inputs.name(inputs.home(key))
        if apart := [p for p in inputs.move_options.apart if home in p]:
            others = inputs.columns.mask(set().union(*apart) - {home})
            yield HostFilter("in another cell", ~others)
        if group := self._shelved_with(key):
            yield from self.reachable(key, Operation.SHELVING)
            demand = self.cloud.demand_of(self.cloud.servers[key])
            yield from for_sharing(inputs.columns, self.cloud, demand, True)
            if not operations:
                homes = inputs.columns.mask(
                    map(inputs.name, self.homes(group))
                )
                yield HostFilter("to which it cannot be migrated", ~homes)
        elif operations:
            yield from self.reachable(key, operations[-1])

    def _host_filters_of(
        self, instance: RuleInstance, key: str
    ) -> Iterator[HostFilter]:
        inputs, cause = self.inputs, instance.label
        level = inputs.columns.level(instance.rule.level)
        if level.name != HOST:
            labelled = level.codes != level.unlabelled
            label = f"without a {level.name} label ({cause})"
            yield HostFilter(label, labelled, cause)
        if instance.kind is Kind.EXCLUSIVE and inputs.with_orphans.any():
            clean = level.total(inputs.with_orphans) == 0
            if (home := inputs.home(key)) != NOWHERE:
                clean[level.codes[home]] = True
            label = f"with unknown consumers ({cause})"
            yield HostFilter(label, clean[level.codes], cause)
        if instance.nova_affinity and not self.may_shelve(instance):
            hosts = [self.cloud.servers[k].host for k in instance.sides]
            hosts += (host for _, host in instance.held)
            if any(hosts):
                beside = inputs.columns.mask(filter(None, hosts))
                yield HostFilter(f"without a member of {cause}", beside, cause)
