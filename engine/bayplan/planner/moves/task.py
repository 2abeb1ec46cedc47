"""The goal of a move search, and the hosts that each server may move to."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from bayplan.model.fleet import HOST, HostState
from bayplan.model.resources import Amounts
from bayplan.planner.fit.columns import Mask
from bayplan.planner.fit.host_filters import HostFilter, passing
from bayplan.planner.fit.host_usage import NOWHERE
from bayplan.planner.moves.search_inputs import SearchInputs
from bayplan.planner.rules.instances import RuleInstance
from bayplan.planner.rules.rule_types import Kind

# The states in which Nova migrates a server, and evacuates one.
_MIGRATES = ("active", "paused", "stopped")
_EVACUATES = ("active", "error", "stopped")


class Task:
    """Hosts to empty, rules to repair and new servers to place.

    With `failing`, the search simulates a failure of the hosts, and assumes
    that all their servers may be evacuated.
    """

    def __init__(
        self,
        inputs: SearchInputs,
        vacating: Collection[str] = (),
        to_repair: Sequence[RuleInstance] = (),
        arriving: Sequence[str] = (),
        failing: bool = False,
    ) -> None:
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
        self._allowed: dict[str, Mask] = {}
        self._masks: dict[bytes, Mask] = {}

    def demand(self, key: str) -> Amounts:
        return self.cloud.servers[key].demand.resources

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
            return None
        down, owner = self.down[home], server.deployment
        if down and not (leaving and inputs.is_fenced(inputs.name(home))):
            return "not-fenced", "its host is down, and may not be off"
        if server.state not in (_EVACUATES if down else _MIGRATES):
            return "server-state", f"its state is {server.state}"
        if inputs.other_hosts(server):
            return "server-state", "Nova is moving it already"
        hold = owner and self.cloud.ledger.holds.get(owner)
        if hold and hold.running:
            return "server-state", "a plan for it is being carried out"
        if self.cloud.is_protected(server) and not options.move_protected:
            if not leaving:
                return "protected", "it is protected"
            if down and not server.boot_from_volume:
                why = "it is protected, and an evacuation rebuilds its disk"
                return "protected", why
        return None

    def host_filters(self, key: str) -> Iterator[HostFilter]:
        inputs = self.inputs
        yield HostFilter("to be emptied", ~self.vacating)
        yield from inputs.host_filters(self.cloud.servers[key])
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

    def may_shelve(self, instance: RuleInstance) -> bool:
        """Say whether a Nova affinity group may be shelved to move it.

        It must have a reason to move, and no member on a host that is down.
        """
        homes = self.homes(instance)
        return bool(
            self.inputs.move_options.allow_downtime
            and not instance.held
            and not self.down[homes].any()
            and (instance in self.to_repair or self.vacating[homes].any())
        )

    def _host_filters_of(
        self, instance: RuleInstance, key: str
    ) -> Iterator[HostFilter]:
        inputs, cause = self.inputs, str(instance.key)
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
