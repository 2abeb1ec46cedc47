"""Adds one server's steps to the graph, tracking its state as it goes."""

from typing import Any

from bayplan.model.attachments import Attachments
from bayplan.model.deployment import HealthCheck
from bayplan.model.plan import Way
from bayplan.model.plan_options import PlanOptions
from bayplan.model.project_resources import MemberResources
from bayplan.model.step import Action
from bayplan.planner.formatting import listed
from bayplan.planner.update.diff.pair import Pair
from bayplan.planner.update.order.target_state import TargetState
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
        self._reason = _reason_for(pair)
        # The existing server, as the steps so far leave it.
        self._now = pair.was
        self._host = pair.host
        self.last: After = ()

    def _add(
        self, action: Action, host: str | None, reason: str, **more: Any
    ) -> None:
        self.last = self._graph.add(
            action, self._pair, host, self.last, reason, **more
        )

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
        self._now = self._graph.changed(was, changes) if changes else was
        self._add(
            action,
            self._host,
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
            reason = "it must get no requests"
            self._do(Action.LEAVE, reason=reason, final=final)

    def _join(self, host: str | None, key: str | None) -> None:
        if self._pair.wanted_up:
            self._add(Action.JOIN, host, "it can take requests", key=key)

    def _drain(self, final: bool = False) -> None:
        self._leave(final)
        if self._needs_drain:
            self._needs_drain = False
            # How long to wait is for the new manifest to say.
            policy = {"update": self._pair.group.update}
            self._do(Action.DRAIN, policy, "it is about to stop", final=final)

    def _check(self, host: str | None, key: str | None) -> None:
        if self._pair.wanted_up:
            reason, spec = "it must be healthy", self._pair.spec
            self._add(Action.CHECK, host, reason, key=key, spec=spec)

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
            a for a in self._attached if a not in attachments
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
        elif not final and (beside or not pair.arrival):
            reason += "; its room is needed"
        self.last += after
        self._add(
            Action.DELETE,
            self._host,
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
        self.last += after
        self._add(
            Action.PURGE,
            None,
            "what was kept of it is no longer wanted",
            reversible=False,
            kept=self._pair.purged,
            final=final,
        )
        return self.last


def _reason_for(pair: Pair) -> str:
    """Return the short reason that is shown with a server's steps."""
    if pair.spec is None:
        return "no longer wanted"
    if not pair.differences:
        return "new server"
    words = []
    for each in pair.differences:
        if each.name == "rules" and isinstance(each.after, list):
            words.append(f"to keep {listed(each.after)}")
        elif each.name == "request":
            words.append(f"a {each.after} was asked for")
        elif each.name == "state":
            words.append(f"it is {each.before}, not {each.after}")
        elif each.name == "balanced":
            words.append("its load balancers leave it out")
        elif each.name == "attachments":
            words.append("it lacks what was attached by hand")
        elif each.name == "members":
            words.append("it lists a member that is gone")
        elif each.name != "owner":
            words.append(f"a change of {each.name.replace('_', ' ')}")
    return "; ".join(words) or "adopted"
