"""Which steps one server goes through, and in what order."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence

from bayplan.model import guards
from bayplan.model.attachments import Kind, merged, of_kind
from bayplan.model.deployment import RunState
from bayplan.model.fleet import ZONE
from bayplan.model.guards import Operation
from bayplan.model.ledger import Slot
from bayplan.model.plan import Way
from bayplan.model.plan_options import PlanOptions
from bayplan.model.project_resources import NOTHING
from bayplan.model.step import Action
from bayplan.planner.update.diff.pair import Pair
from bayplan.planner.update.order.target_state import TargetState
from bayplan.planner.update.steps.builder import DEFAULT_CHECK, StepBuilder
from bayplan.planner.update.steps.graph import After, Graph
from bayplan.planner.update.steps.resource_steps import ResourceSteps

_IN_PLACE = ("metadata", "tags", "networks", "security_groups", "balancer")
_EARLY_CONFIRM = "the resize must end before what follows"

# Adds steps that may be deferred to the end of the plan. Its arguments are
# further steps to wait for, and whether it runs in that final phase.
Deferred = Callable[[After, bool], After]


class ServerSteps(StepBuilder):
    def __init__(
        self,
        graph: Graph,
        target: TargetState,
        options: PlanOptions,
        pair: Pair,
        defer: Callable[[Pair, Deferred], Deferred],
    ) -> None:
        super().__init__(graph, target, options, pair)
        self._defer = defer
        # As in Arrival.
        self._kept: Sequence[Slot] = ()
        self._resources = ResourceSteps(graph, pair)
        self._pending_confirm: Deferred | None = None
        if pair.server and pair.server.state == "resized":
            self._pending_confirm = defer(pair, self._add_confirm)
            graph.offer(pair.residue, None, _early(self._pending_confirm))

    def reserve_listed(self) -> After:
        """Reserve the member's static addresses."""
        return self._resources.reserve((), listed=True)

    def delete_first(self, after: Iterable[int]) -> None:
        """Delete the original ahead of its replacement."""
        self.last = tuple(after)
        self._confirm_pending_resize()
        self._drain()
        self._delete((), False, None)

    def change(
        self, after: Iterable[int], host: str | None, kept: Sequence[Slot] = ()
    ) -> None:
        """Bring the server to its specification, on this host if it moves."""
        pair = self._pair
        self.last, self._kept = (*self.last, *after), kept
        self.last = self._resources.create(self.last, self._zone(host))
        if pair.arrival is Action.CREATE:
            assert host
            self._create(host)
        else:
            self._alter(host)
        self._release_resources()

    def _alter(self, host: str | None) -> None:
        pair = self._pair
        self._confirm_pending_resize()
        self._in_place()
        if pair.interrupted and pair.restarts:
            self._drain()
        if host:
            self._move(host)
        if Way.REBUILD in pair.ways:
            assert pair.spec
            self._do(
                Action.REBUILD, {"image": pair.spec.image}, reversible=False
            )
        elif pair.differs("request") and pair.arrival is not Action.RESIZE:
            self._do(Action.RESTART)
        rejoins = self._balanced and (
            not self._in_balancer or pair.differs("balanced")
        )
        if pair.is_rolling or pair.recovers or rejoins:
            self._check(self._host, pair.key)
        if rejoins:
            self._join(self._host, pair.key)
        if pair.differs("members"):
            self._do(Action.JOIN)

    @property
    def has_steps(self) -> bool:
        """Whether there is more to do than to confirm an earlier resize."""
        pair = self._pair
        only_confirm = (
            self._pending_confirm is not None
            and pair.wanted_up
            and [each.name for each in pair.differences] == ["state"]
        )
        return pair.way is not Way.NOTHING and not only_confirm

    def retire(self, before: Callable[[], After]) -> Deferred:
        """Defer the removal of a server that has no replacement."""

        def write(after: After, final: bool) -> After:
            self.last = (*after, *(() if final else before()))
            if self._pair.server:
                self._check_duplicate(final)
                if not final:
                    self._confirm_pending_resize()
                self._adopt(final)
                self._drain(final)
                self._delete((), final, None)
            elif self._pair.purged:
                self._purge((), final)
            return self.last

        removal = self._defer(self._pair, write)
        self._graph.offer(self._pair.holding, None, _early(removal))
        self._release_resources()
        return removal

    def _make_room(self, host: str) -> Slot:
        takes, live = (
            self._target.slot(self._pair, host),
            self._pair.live_claim,
        )
        after = self._graph.make_room(takes, self._host, live, self._kept)
        self.last += tuple(after)
        return takes

    def _create(self, host: str) -> None:
        pair, graph = self._pair, self._graph
        takes = self._make_room(host)
        if pair.stops_first and self._now:
            self._stop()
            early = tuple(
                each
                for each in self._attached
                if each.needs_stop or each.kind is Kind.FLOATING_IP
            )
            self._detach(pair.hands_over, early)
        self.last = self._resources.readdress(self.last)
        self.last = self._resources.grow(self.last)
        self._add(
            Action.CREATE,
            host,
            self._reason,
            spec=pair.spec,
            takes=takes,
            kept=pair.kept,
            member_resources=self._resources.gets,
            attachments=merged(
                pair.resource_diff.awaiting, pair.resource_diff.attached
            ),
            balanced=self._balanced,
        )
        if pair.server or self._balanced or pair.group.health != DEFAULT_CHECK:
            self._check(host, None)
        if self._balanced:
            self._join(host, None)
        if pair.purged:
            self._defer(pair, self._purge)
        if self._now is None or pair.server is None:
            return
        if floating := of_kind(self._attached, Kind.FLOATING_IP):
            self._detach(
                NOTHING, floating, "its floating IPs go to its replacement"
            )
        if pair.serving and not pair.stops_first:
            self._stop()

        def write(after: After, final: bool) -> After:
            if not final:
                self._confirm_pending_resize()
            return self._delete(after, final, host)

        removal = self._defer(pair, write)
        graph.offer(pair.holding, host, _early(removal))
        if self._has_nova_ports:
            removal((), False)

    def _move(self, host: str) -> None:
        pair, graph, source = self._pair, self._graph, self._host
        assert pair.spec and pair.flavor and pair.server
        takes, frees = self._make_room(host), self._target.vacated(pair)
        self._host = host
        if pair.arrival is Action.MIGRATE:
            self._do(
                Action.MIGRATE,
                source=source,
                takes=takes,
                frees=frees,
                cold=pair.moves_cold,
            )
            graph.free(frees, host, self.last)
            return
        flavor = {"flavor": pair.flavor.name}
        cold = not self._moves_live_once_resized(source, host)
        self._do(Action.RESIZE, flavor, source=source, takes=takes, cold=cold)

        def write(after: After, final: bool) -> After:
            self.last += after
            self._do(
                Action.CONFIRM,
                reason="ends the resize" if final else _EARLY_CONFIRM,
                source=source,
                frees=frees,
                reversible=False,
                final=final,
            )
            graph.free(frees, host, self.last)
            return self.last

        confirm = self._defer(pair, write)
        graph.offer(frees, host, _early(confirm))
        if Way.REBUILD in pair.ways:
            confirm((), False)

    def _moves_live_once_resized(self, source: str | None, host: str) -> bool:
        """It may be migrated to its planned host, or back in a rollback."""
        pair, cloud = self._pair, self._target.now.cloud
        assert pair.server and pair.flavor and source
        resized = dataclasses.replace(pair.server, flavor=pair.flavor)
        live, fleet = Operation.LIVE_MIGRATION, cloud.fleet
        ways = {pair.migration, guards.migration_of(cloud, resized)}
        back = guards.between(cloud, live, fleet[host], fleet[source])
        return ways == {live} and not back

    def _in_place(self) -> None:
        pair = self._pair
        assert pair.spec and pair.server
        self._adopt(False)
        if pair.server.state == "error":
            self._do(Action.RESTART, {"state": RunState.STARTED})
        if pair.changes_address:
            self._leave()
        self.last = self._resources.readdress(self.last)
        self.last = self._resources.grow(self.last)
        more = self._resources.gets - self._holds
        if more or pair.differs("attachments"):
            # A rollback never detaches a disk from a running guest.
            stays = bool(more.volume) and pair.serving
            self._do(
                Action.ATTACH,
                member_resources=more,
                attachments=pair.resource_diff.awaiting,
                reversible=not stays,
            )
        if any(map(pair.differs, _IN_PLACE)):
            names = (*_IN_PLACE, "reserving")
            changes = {name: getattr(pair.spec, name) for name in names}
            reversible = pair.keeps_dynamic_addresses
            self._do(Action.UPDATE, changes, reversible=reversible)
        if spare := self._holds - pair.resource_diff.gets:
            if spare.volume:
                self._stop()
            self._detach(spare)
        self._set_state()

    def _stop(self) -> None:
        assert self._pair.server
        self._confirm_pending_resize()
        if self._pair.server.state != "stopped":
            self._drain()
            self._do(Action.STOP, {"state": RunState.STOPPED})

    def _release_resources(self) -> None:
        def write(after: After, final: bool) -> After:
            return self._resources.release((*self.last, *after))

        if self._pair.resource_diff.released:
            self._defer(self._pair, write)

    def _zone(self, host: str | None) -> str | None:
        """Return the zone that a new volume has to be in."""
        cloud, name = self._target.now.cloud, host or self._host
        if cloud.policy.cross_az_attach or not name:
            return None
        return cloud.fleet[name].domain(ZONE)

    def _set_state(self) -> None:
        pair = self._pair
        assert pair.spec and pair.server and self._now
        suspended = pair.server.state in ("paused", "suspended")
        if self._now.state is pair.spec.state and not suspended:
            return
        if not pair.wanted_up:
            self._drain()
        action = Action.START if pair.wanted_up else Action.STOP
        self._do(action, {"state": pair.spec.state})

    def _confirm_pending_resize(self) -> None:
        if self._pending_confirm:
            self.last += self._pending_confirm(self.last, False)

    def _add_confirm(self, after: After, final: bool) -> After:
        pair = self._pair
        if final and pair.ends:
            # Deleting the server confirms it.
            return ()
        assert pair.server
        step = self._graph.add(
            Action.CONFIRM,
            pair,
            pair.host,
            after,
            "its resize was never confirmed",
            key=pair.server.key,
            source=pair.residue.host if pair.residue else None,
            was=pair.was,
            spec=pair.was,
            frees=pair.residue,
            reversible=False,
            final=final,
        )
        self._graph.free(pair.residue, None, step)
        return step


def _early(deferred: Deferred) -> Callable[[], After]:
    return lambda: deferred((), False)
