"""What is to be done, and which server may go where in doing it."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bayplan.model.fleet import HOST, HostState
from bayplan.model.resources import Amounts
from bayplan.model.rule import RuleType
from bayplan.planner.placement.problem import Mask, Screen
from bayplan.planner.repair.ground import NOWHERE, Ground
from bayplan.planner.repair.ties import Tie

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
        ground: Ground,
        vacating: Collection[str] = (),
        mending: Sequence[Tie] = (),
        arriving: Sequence[str] = (),
        failing: bool = False,
    ) -> None:
        self.ground, self.cloud = ground, ground.cloud
        self.mending, self._failing = mending, failing
        self.vacating = ground.columns.mask(vacating)
        self.down = ground.columns.in_state(HostState.DOWN)
        if failing:
            self.down = self.down | self.vacating
        up = ground.columns.in_state(HostState.UP)
        self.in_service = up & ~self.vacating
        # Those that need a host, as a set in a fixed order.
        self.leavers = dict.fromkeys(
            key
            for host in np.flatnonzero(self.vacating).tolist()
            for key in ground.residents(host)
        ) | dict.fromkeys(arriving)
        self._allowed: dict[str, Mask] = {}
        self._masks: dict[bytes, Mask] = {}

    def demand(self, key: str) -> Amounts:
        return self.cloud.servers[key].demand.resources

    def room(self, key: str, host: int) -> Amounts:
        """Return what a server has on a host, once it is there."""
        if host != self.ground.home(key):
            return self.demand(key)
        return self.cloud.allocations.get(self.ground.name(host), {}).get(
            key, {}
        )

    def pin(self, key: str) -> Pin | None:
        ground, terms = self.ground, self.ground.terms
        server, home = self.cloud.servers[key], ground.home(key)
        leaving = key in self.leavers
        if home == NOWHERE:
            return None if leaving else Pin("server-state", "it has no host")
        if leaving and self._failing:
            return None
        down, owner = self.down[home], server.deployment
        if down and not (leaving and ground.is_fenced(ground.name(home))):
            return Pin("not-fenced", "its host is down, and may not be off")
        if server.state not in (_EVACUATES if down else _MIGRATES):
            return Pin("server-state", f"its state is {server.state}")
        if ground.far_ends(server):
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

    def screens(self, key: str) -> Iterator[Screen]:
        ground = self.ground
        yield Screen("to be emptied", ~self.vacating)
        yield from ground.screens(self.cloud.servers[key])
        for tie in ground.book.of(key):
            if tie.hard:
                yield from self._screens_of(tie, key)

    def allowed(self, key: str) -> Mask:
        """Return the hosts that it could ever be moved to."""
        if key not in self._allowed:
            allowed = self.ground.everywhere & (self.pin(key) is None)
            for screen in self.screens(key):
                allowed &= screen.passes
            # Many servers have the same, and a zone's would fill the memory.
            alike = self._masks.setdefault(allowed.tobytes(), allowed)
            self._allowed[key] = alike
        return self._allowed[key]

    def may_shelve(self, tie: Tie) -> bool:
        """Only a group that has to move is stopped, and no dead one can be."""
        homes = {self.ground.home(key) for key in tie.sides} - {NOWHERE}
        return bool(
            self.ground.terms.allow_downtime
            and not tie.held
            and not self.down[list(homes)].any()
            and (tie in self.mending or self.vacating[list(homes)].any())
        )

    def _screens_of(self, tie: Tie, key: str) -> Iterator[Screen]:
        ground, cause = self.ground, str(tie.key)
        level = ground.columns.level(tie.rule.level)
        if level.name != HOST:
            labelled = level.codes != level.size - 1
            label = f"without a {level.name} label ({cause})"
            yield Screen(label, labelled, cause)
        if tie.rule.type is RuleType.EXCLUSIVE and ground.littered.any():
            clean = level.total(ground.littered) == 0
            if (home := ground.home(key)) != NOWHERE:
                clean[level.codes[home]] = True
            label = f"with unknown consumers ({cause})"
            yield Screen(label, clean[level.codes], cause)
        if tie.cohort and not self.may_shelve(tie):
            hosts = [self.cloud.servers[member].host for member in tie.sides]
            hosts += (host for _, host in tie.held)
            if any(hosts):
                beside = ground.columns.mask(filter(None, hosts))
                yield Screen(f"without a member of {cause}", beside, cause)
