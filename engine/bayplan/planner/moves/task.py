"""What is to be done, and which server may go where in doing it."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bayplan.model.fleet import HOST, HostState
from bayplan.model.resources import Amounts
from bayplan.model.rule import RuleType
from bayplan.planner.moves.rule_instances import RuleInstance
from bayplan.planner.moves.search_inputs import NOWHERE, SearchInputs
from bayplan.planner.placement.problem import HostFilter, Mask

# The states in which Nova will do each.
_MIGRATES = ("active", "paused", "stopped")
_EVACUATES = ("active", "error", "stopped")


class Pin(NamedTuple):
    """Why a server may not be moved at all."""

    code: str
    why: str


class Task:
    """Empty some hosts, mend some ties, and seat some new servers.

    With `failing`, the hosts are only imagined to be down, and so their
    servers are imagined to be fit and allowed to go.
    """

    def __init__(
        self,
        inputs: SearchInputs,
        vacating: Collection[str] = (),
        mending: Sequence[RuleInstance] = (),
        arriving: Sequence[str] = (),
        failing: bool = False,
    ) -> None:
        self.inputs, self.cloud = inputs, inputs.cloud
        self.mending, self._failing = mending, failing
        self.vacating = inputs.columns.mask(vacating)
        self.down = inputs.columns.in_state(HostState.DOWN)
        if failing:
            self.down = self.down | self.vacating
        up = inputs.columns.in_state(HostState.UP)
        self.in_service = up & ~self.vacating
        # Those that need a host, as a set in a fixed order.
        self.leavers = dict.fromkeys(
            key
            for host in np.flatnonzero(self.vacating).tolist()
            for key in inputs.residents(host)
        ) | dict.fromkeys(arriving)
        self._allowed: dict[str, Mask] = {}
        self._masks: dict[bytes, Mask] = {}

    def demand(self, key: str) -> Amounts:
        return self.cloud.servers[key].demand.resources

    def room(self, key: str, host: int) -> Amounts:
        """Return what a server has on a host, once it is there."""
        if host != self.inputs.home(key):
            return self.demand(key)
        return self.cloud.allocations.get(self.inputs.name(host), {}).get(
            key, {}
        )

    def pin(self, key: str) -> Pin | None:
        inputs, terms = self.inputs, self.inputs.terms
        server, home = self.cloud.servers[key], inputs.home(key)
        leaving = key in self.leavers
        if home == NOWHERE:
            return None if leaving else Pin("server-state", "it has no host")
        if leaving and self._failing:
            return None
        down, owner = self.down[home], server.deployment
        if down and not (leaving and inputs.is_fenced(inputs.name(home))):
            return Pin("not-fenced", "its host is down, and may not be off")
        if server.state not in (_EVACUATES if down else _MIGRATES):
            return Pin("server-state", f"its state is {server.state}")
        if inputs.far_ends(server):
            return Pin("server-state", "Nova is moving it already")
        hold = owner and self.cloud.ledger.holds.get(owner)
        if hold and hold.running:
            return Pin("server-state", "a plan for it is being carried out")
        if self.cloud.is_protected(server) and not terms.move_protected:
            if not leaving:
                return Pin("protected", "it is protected")
            if down and not server.boot_from_volume:
                why = "it is protected, and an evacuation rebuilds its disk"
                return Pin("protected", why)
        return None

    def host_filters(self, key: str) -> Iterator[HostFilter]:
        inputs = self.inputs
        yield HostFilter("to be emptied", ~self.vacating)
        yield from inputs.host_filters(self.cloud.servers[key])
        for instance in inputs.book.of(key):
            if instance.hard:
                yield from self._host_filters_of(instance, key)

    def allowed(self, key: str) -> Mask:
        """Return the hosts that it could ever be moved to."""
        if key not in self._allowed:
            allowed = self.inputs.everywhere & (self.pin(key) is None)
            for host_filter in self.host_filters(key):
                allowed &= host_filter.passes
            # Many servers have the same, and a zone's would fill the memory.
            alike = self._masks.setdefault(allowed.tobytes(), allowed)
            self._allowed[key] = alike
        return self._allowed[key]

    def may_shelve(self, instance: RuleInstance) -> bool:
        """Only a group that has to move is stopped, and no dead one can be."""
        homes = {self.inputs.home(key) for key in instance.sides} - {NOWHERE}
        return bool(
            self.inputs.terms.allow_downtime
            and not instance.held
            and not self.down[list(homes)].any()
            and (instance in self.mending or self.vacating[list(homes)].any())
        )

    def _host_filters_of(
        self, instance: RuleInstance, key: str
    ) -> Iterator[HostFilter]:
        inputs, cause = self.inputs, str(instance.key)
        level = inputs.columns.level(instance.rule.level)
        if level.name != HOST:
            labelled = level.codes != level.size - 1
            label = f"without a {level.name} label ({cause})"
            yield HostFilter(label, labelled, cause)
        if instance.rule.type is RuleType.EXCLUSIVE and inputs.littered.any():
            clean = level.total(inputs.littered) == 0
            if (home := inputs.home(key)) != NOWHERE:
                clean[level.codes[home]] = True
            label = f"with unknown consumers ({cause})"
            yield HostFilter(label, clean[level.codes], cause)
        if instance.cohort and not self.may_shelve(instance):
            hosts = [
                self.cloud.servers[member].host for member in instance.sides
            ]
            hosts += (host for _, host in instance.held)
            if any(hosts):
                beside = inputs.columns.mask(filter(None, hosts))
                yield HostFilter(f"without a member of {cause}", beside, cause)
