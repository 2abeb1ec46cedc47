"""Adds one server's steps to the graph, tracking its state as it goes."""

import dataclasses
from typing import Any

from bayplan.model.attachments import Attachments
from bayplan.model.deployment import HealthCheck
from bayplan.model.plan import Way
from bayplan.model.plan_options import PlanOptions
from bayplan.model.project_resources import MemberResources
from bayplan.model.step import Action
from bayplan.planner.update.diff.pair import Pair
from bayplan.planner.update.order.target_state import TargetState
from bayplan.planner.update.steps import reasons
from bayplan.planner.update.steps.graph import After, Graph

DEFAULT_CHECK = HealthCheck()


class StepBuilder:
    """Builds a chain of steps, each of which waits for the one before."""

    def __init__(
        self,
        graph: Graph,
        target: TargetState,
        options: PlanOptions,
        pair: Pair,
    ) -> None:
        self._graph, self._target, self._pair = graph, target, pair
        self._needs_drain = pair.serving and not options.skip_drain
        self._balanced = pair.balanced
        self._in_balancer = self._balanced and pair.serving
        # The member resources that are attached to the existing server.
        self._holds = pair.resource_diff.on(pair.key)
        self._attached = pair.resource_diff.attached
        self._reason = reasons.of(pair)
        # The existing server, as the steps so far leave it.
        self._now = pair.was
        self._host = pair.host
        self.last: After = ()

    def _do(
        self,
        action: Action,
        changes: dict[str, Any] | None = None,
        reason: str | None = None,
        **more: Any,
    ) -> None:
        """Add a step that acts on the existing server."""
        pair, was = self._pair, self._now
        assert pair.server and was
        self._now = dataclasses.replace(was, **changes) if changes else was
        self.last = self._graph.add(
            action,
            pair,
            self._host,
            self.last,
            reason or self._reason,
            key=pair.server.key,
            was=was,
            spec=self._now,
            **more,
        )

    def _adopt(self, final: bool) -> None:
        if self._pair.differs("owner"):
            self._do(Action.ADOPT, reason="adopted", final=final)

    def _leave(self, final: bool = False) -> None:
        if self._in_balancer:
            self._in_balancer = False
            self._do(
                Action.LEAVE, reason="it must get no requests", final=final
            )

    def _join(self, host: str | None, key: str | None) -> None:
        pair = self._pair
        if pair.wanted_up:
            self.last = self._graph.add(
                Action.JOIN,
                pair,
                host,
                self.last,
                "it can take requests",
                key=key,
            )

    def _drain(self, final: bool = False) -> None:
        self._leave(final)
        if self._needs_drain:
            self._needs_drain = False
            # How long to wait is for the new manifest to say.
            policy = {"update": self._pair.group.update}
            self._do(Action.DRAIN, policy, "it is about to stop", final=final)

    def _check(self, host: str | None, key: str | None) -> None:
        pair = self._pair
        if pair.wanted_up:
            self.last = self._graph.add(
                Action.CHECK,
                pair,
                host,
                self.last,
                "it must be healthy",
                key=key,
                spec=pair.spec,
            )

    def _check_duplicate(self, final: bool) -> None:
        """Check the duplicate that stays: it may be a failed replacement."""
        duplicate = self._target.untouched.get(self._pair.member)
        if (
            duplicate
            and duplicate.wanted_up
            and self._pair.serving
            and duplicate.group.health != DEFAULT_CHECK
        ):
            self.last = self._graph.add(
                Action.CHECK,
                duplicate,
                duplicate.host,
                self.last,
                "it must be healthy before its duplicate goes",
                key=duplicate.key,
                spec=duplicate.spec,
                final=final,
            )

    def _detach(
        self,
        resources: MemberResources,
        attachments: Attachments = (),
        reason: str | None = None,
    ) -> None:
        self._do(
            Action.DETACH,
            reason=reason,
            member_resources=resources,
            attachments=attachments,
        )
        self._holds -= resources
        self._attached = tuple(
            each for each in self._attached if each not in attachments
        )

    @property
    def _has_nova_ports(self) -> bool:
        """Whether it has ports that only its deletion can free for another."""
        return any(each.made_by_nova for each in self._attached)

    def _delete(self, after: After, final: bool, beside: str | None) -> After:
        pair = self._pair
        assert pair.server
        reason, duplicate = self._reason, pair.member in self._target.untouched
        if pair.arrival and final:
            reason = "it has been replaced"
        elif beside and self._has_nova_ports:
            reason += "; its replacement needs its ports"
        elif not final:
            reason += (
                "; its room is needed" if beside or not pair.arrival else ""
            )
        self.last = self._graph.add(
            Action.DELETE,
            pair,
            self._host,
            (*self.last, *after),
            reason,
            reversible=False,
            key=pair.server.key,
            was=self._now,
            frees=pair.old,
            keeps=pair.way is Way.DETACH,
            member_resources=self._holds,
            # A duplicate's attachments go to the server that stays.
            attachments=() if duplicate else self._attached,
            balanced=self._balanced,
            final=final,
        )
        self._graph.free(pair.holding, beside, self.last)
        self._now = self._host = None
        return self.last

    def _purge(self, after: After, final: bool) -> After:
        pair = self._pair
        self.last = self._graph.add(
            Action.PURGE,
            pair,
            None,
            (*self.last, *after),
            "what was kept of it is no longer wanted",
            reversible=False,
            kept=pair.purged,
            final=final,
        )
        return self.last
