"""The RPC methods that carry plans out."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from bayplan.formats import Doc, saved_plan
from bayplan.formats import manifest as manifest_format
from bayplan.formats import run as run_format
from bayplan.model.consent import agreed
from bayplan.model.deployment import DeploymentKey, OnFailure
from bayplan.model.errors import InvalidInput, NotFound
from bayplan.model.plan import Plan
from bayplan.model.plan_options import PlanOptions
from bayplan.model.run import Run
from bayplan.service.deployments import scaling
from bayplan.service.deployments.apply import ApplyManager, ApplyRequest
from bayplan.service.deployments.delegations import Delegations
from bayplan.service.planning.calls import KeyedCall, WaitOptions
from bayplan.service.planning.manager import Request
from bayplan.service.rpc.endpoints.base import (
    BaseEndpoint,
    new_keyed_call,
    shown_plan,
)
from bayplan.service.rpc.methods import call
from bayplan.service.rpc.policy import Caller
from bayplan.service.runs.run_actions import RunActions

STEPS_PER_PAGE = 1000


@dataclass
class RunEndpoint(BaseEndpoint):
    apply_manager: ApplyManager
    run_actions: RunActions
    delegations: Delegations

    @call
    def apply(
        self,
        caller: Caller,
        *,
        manifest: Doc,
        key: str | None = None,
        project: str | None = None,
        time_limit: float | None = None,
        plan: Doc | None = None,
        check: bool = False,
        force: bool = False,
        restart: Sequence[str] = (),
        recreate: Sequence[str] = (),
        skip_drain: bool = False,
        remove_storage: bool = False,
        on_failure: str | None = None,
        make_room: bool = False,
        per_host: int | None = None,
        move_protected: bool = False,
        wait_for_room: float | None = None,
        consent: Sequence[str] | None = None,
        delegation: Doc | None = None,
    ) -> Doc:
        options = PlanOptions(
            force,
            frozenset(restart),
            frozenset(recreate),
            skip_drain,
            remove_storage=remove_storage,
            make_room=self.room_options(
                caller, make_room, per_host, move_protected
            ),
            withheld=caller.withheld,
            consent=agreed(consent),
        )
        if plan is not None and (make_room or wait_for_room):
            raise InvalidInput(
                "a saved plan can neither make room nor wait for it"
            )
        written = self.as_written(caller, manifest, project)
        # The apply manager resolves its counts, since it may have to do so
        # again.
        request = ApplyRequest(
            Request(written, self.deadline(time_limit), options),
            caller.user,
            OnFailure(on_failure) if on_failure else None,
            None if plan is None else _saved(caller, plan),
        )
        if check:
            if delegation is None and not written.absent:
                self.delegations.require(written.key)
            return shown_plan(caller, self.apply_manager.check(request))
        body = [
            "apply",
            manifest_format.write(written),
            [force, sorted(restart), sorted(recreate), skip_drain],
            [on_failure, plan, remove_storage],
            [make_room, per_host, move_protected, float(wait_for_room or 0)],
        ]
        keyed = new_keyed_call(caller, written.project, _given(key), body)
        if wait_for_room:
            seconds = self.wait_limit(wait_for_room)
            wait = WaitOptions(
                seconds, written, options, caller.user, request.on_failure
            )
            keyed = keyed._replace(wait=wait)
        doc = self.delegations.acting(
            written.key,
            delegation,
            lambda: self.apply_manager.apply(keyed, request),
            # An admin can delete anything, so a removal never waits for one.
            needed=not written.absent,
        )
        return shown_plan(caller, doc)

    @call
    def scale(
        self,
        caller: Caller,
        *,
        deployment: str,
        group: str,
        count: int | None = None,
        by: int | None = None,
        key: str | None = None,
        project: str | None = None,
        time_limit: float | None = None,
        check: bool = False,
        force: bool = False,
        skip_drain: bool = False,
        remove_storage: bool = False,
        on_failure: str | None = None,
        consent: Sequence[str] | None = None,
        delegation: Doc | None = None,
    ) -> Doc:
        if (count is None) == (by is None):
            raise InvalidInput("give either a count, or a number to scale by")
        target = DeploymentKey(self.project(caller, project), deployment)
        scale = scaling.Scale(target, group, count or by or 0, count is None)
        deadline = self.deadline(time_limit)
        options = PlanOptions(
            force,
            skip_drain=skip_drain,
            remove_storage=remove_storage,
            scope=group,
            withheld=caller.withheld,
            consent=agreed(consent),
        )

        def compose() -> ApplyRequest:
            scaled = scaling.scaled(self.region, scale)
            return ApplyRequest(
                Request(scaled.deployment, deadline, options),
                scaling.last_user(self.region, target) or caller.user,
                OnFailure(on_failure) if on_failure else None,
                scaled=scaled,
            )

        if check:
            composed = compose()
            if delegation is None:
                self.delegations.require(target)
            doc = self.apply_manager.check(composed)
        else:
            flags = [force, skip_drain, remove_storage, on_failure]
            body = ["scale", deployment, group, count, by, flags]
            keyed = new_keyed_call(caller, target.project, _given(key), body)
            doc = self.delegations.acting(
                target,
                delegation,
                lambda: self.apply_manager.apply_composed(keyed, compose),
                needed=target in self.region.snapshot().deployments,
            )
        return shown_plan(caller, doc) | {"scaling": doc.get("scaling")}

    @call
    def rollback(
        self,
        caller: Caller,
        *,
        plan_id: str,
        key: str,
        time_limit: float | None = None,
        force: bool = False,
        skip_drain: bool = False,
        consent: Sequence[str] | None = None,
        delegation: Doc | None = None,
    ) -> Doc:
        keyed = self._keyed_call(
            caller, key, plan_id, "rollback", force, skip_drain
        )
        options = PlanOptions(
            force,
            skip_drain=skip_drain,
            withheld=caller.withheld,
            consent=agreed(consent),
        )
        deadline = self.deadline(time_limit)
        run = self._run(caller, plan_id)
        doc = self.delegations.acting(
            run.deployment.key,
            delegation,
            lambda: self.run_actions.rollback(
                keyed, plan_id, deadline, options
            ),
            needed=not run.move_request,
        )
        return shown_plan(caller, doc)

    @call
    def cancel(self, caller: Caller, *, plan_id: str, key: str) -> Doc:
        keyed = self._keyed_call(caller, key, plan_id, "cancel")
        return _shown(caller, self.run_actions.cancel(keyed, plan_id))

    @call
    def pause(self, caller: Caller, *, plan_id: str, key: str) -> Doc:
        keyed = self._keyed_call(caller, key, plan_id, "pause")
        return _shown(caller, self.run_actions.pause(keyed, plan_id))

    @call
    def resume(
        self,
        caller: Caller,
        *,
        plan_id: str,
        key: str,
        consent: Sequence[str] | None = None,
        delegation: Doc | None = None,
        without: Sequence[str] = (),
    ) -> Doc:
        keyed = self._keyed_call(caller, key, plan_id, "resume", *without)
        run = self._run(caller, plan_id)
        doc = self.delegations.acting(
            run.deployment.key,
            delegation,
            lambda: self.run_actions.resume(
                keyed, plan_id, agreed(consent), without
            ),
            needed=not (run.move_request or run.deployment.absent),
        )
        return _shown(caller, doc)

    @call
    def acknowledge_drain(
        self,
        caller: Caller,
        *,
        plan_id: str,
        step: int,
        key: str,
        error: str | None = None,
    ) -> Doc:
        keyed = self._keyed_call(
            caller,
            key,
            plan_id,
            "acknowledge_drain",
            step,
            *filter(None, [error]),
        )
        return _shown(
            caller, self.run_actions.acknowledge(keyed, plan_id, step, error)
        )

    @call
    def get_run(self, caller: Caller, *, plan_id: str, after: int = 0) -> Doc:
        # The summary first, so that a run which has ended lacks no step.
        doc = self.region.snapshot().summary(self._run(caller, plan_id))
        found = self.region.store.runs.changes(plan_id, after, STEPS_PER_PAGE)
        doc["steps"] = list(map(run_format.write_entry, found))
        doc["revision"] = found[-1].revision if found else after
        doc["more"] = len(found) == STEPS_PER_PAGE
        return _shown(caller, doc)

    def _run(self, caller: Caller, plan_id: str) -> Run:
        run = self.region.run(plan_id)
        if not run or not caller.sees(run.deployment.project):
            raise NotFound(f"no plan {plan_id!r} has been carried out")
        return run

    def _keyed_call(
        self, caller: Caller, key: str, plan_id: str, *body: object
    ) -> KeyedCall:
        project = self._run(caller, plan_id).deployment.project
        return KeyedCall(project, key, [plan_id, *body], caller.request_id)


def _given(key: str | None) -> str:
    if key is None:
        raise InvalidInput("key: this argument is required, but for a check")
    return key


def _saved(caller: Caller, doc: Doc) -> Plan:
    plan = saved_plan.read(doc)
    if caller.sees_hosts:
        return plan
    # A caller who may not see hosts may not choose them.
    steps = tuple(dataclasses.replace(step, host=None) for step in plan.steps)
    return dataclasses.replace(plan, steps=steps)


def _shown(caller: Caller, doc: Doc) -> Doc:
    return doc if caller.sees_hosts else run_format.for_tenant(doc)
