"""Plans a manifest and starts its run: the `apply` and `scale` calls."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

from bayplan.executor.driver_api import Driver
from bayplan.formats import Doc
from bayplan.model import consent
from bayplan.model.deployment import Deployment, OnFailure
from bayplan.model.errors import Conflict, InvalidInput
from bayplan.model.ledger import Ledger
from bayplan.model.plan import Outcome, Plan
from bayplan.model.plan_options import PlanOptions
from bayplan.model.run import JournalEntry, Run, RunStatus, Stopping
from bayplan.model.step import Action
from bayplan.planner import hold_slots, saved_plans
from bayplan.service.deployments import holds, scaling
from bayplan.service.planning import decisions
from bayplan.service.planning.calls import KeyedCall, earlier_answer
from bayplan.service.planning.manager import (
    Answer,
    PlanningManager,
    Request,
    written,
)
from bayplan.service.planning.project_limits import ProjectLimits
from bayplan.service.state import deployment_updates
from bayplan.service.state.region import Outdated, Region
from bayplan.service.state.snapshot import RegionState
from bayplan.service.state.transaction import Transaction
from bayplan.tracker.tracker import Tracker

# A deployment of up to this many servers is read again before it is changed. A
# larger one is planned on the cluster model as it is.
MOST_REREAD = 100


class ApplyRequest(NamedTuple):
    request: Request
    user: str | None = None
    on_failure: OnFailure | None = None
    # Carry out this plan and no other.
    saved: Plan | None = None
    # The manifest before its floating groups were given their counts.
    written: Deployment | None = None
    scaled: scaling.Scaled | None = None
    # If given, the only servers whose root disks may be lost.
    expendable: frozenset[str] | None = None


class _Planned(NamedTuple):
    # The record that the request was composed from.
    state: RegionState
    apply_request: ApplyRequest
    # None if a run that is under way already does the same.
    answer: Answer | None


class ApplyManager:
    def __init__(
        self,
        region: Region,
        planner: PlanningManager,
        limits: ProjectLimits,
        tracker: Tracker,
        driver: Driver | None,
    ) -> None:
        self._region, self._planner, self._limits = region, planner, limits
        self._tracker, self._driver = tracker, driver

    def check(self, asked: ApplyRequest) -> Doc:
        """Say what `apply` would do, and do none of it."""
        asked = self._counted(asked)
        answer = self._as_requested(asked, self._answer(asked))
        changed = _changes(answer.view.state, asked.request.deployment, answer)
        return written(answer.plan) | {
            "changed": changed,
            "run": None,
            **_scaling(asked),
        }

    def apply(self, call: KeyedCall, asked: ApplyRequest) -> Doc:
        return self.apply_composed(call, lambda: self._counted(asked))

    def apply_composed(
        self, call: KeyedCall, compose: Callable[[], ApplyRequest]
    ) -> Doc:
        """Apply a request that is composed from what is on record.

        It is composed again if the record changes before the commit, so that
        a plan which ends meanwhile is not undone.
        """
        with earlier_answer(self._region, call) as plan_id:
            return self._region.plan_with_run(
                plan_id or self.begin(call, compose)
            )

    def _counted(self, asked: ApplyRequest) -> ApplyRequest:
        given = asked.request.deployment
        deployment = scaling.counted(self._region, given)
        request = asked.request._replace(deployment=deployment)
        return asked._replace(request=request, written=given)

    def begin(
        self, call: KeyedCall, compose: Callable[[], ApplyRequest]
    ) -> str:
        """Return the id of the plan that answers a call with a new key."""
        if self._driver is None:
            raise InvalidInput(
                "this engine runs over a snapshot, so it can only plan"
            )
        return self._region.plan_and_commit(
            functools.partial(self._plan, call, compose),
            functools.partial(self._commit, call),
        )

    def _plan(
        self,
        call: KeyedCall,
        compose: Callable[[], ApplyRequest],
        last: _Planned | None,
    ) -> _Planned:
        state, asked = self._region.snapshot(), compose()
        if _same_run(state, asked):
            return _Planned(state, asked, None)
        self._admit(state, call, asked.request)
        if not (last and last.answer and last.apply_request == asked):
            return _Planned(state, asked, self._answer(asked))
        if _same_record(state, last):
            answer = self._planner.answer(asked.request, last.answer)
            return _Planned(state, asked, answer)
        # Only the record had changed, and it gives the same request.
        return last._replace(state=state)

    def _answer(self, asked: ApplyRequest) -> Answer:
        request, deployment = asked.request, asked.request.deployment
        self._tracker.require_fresh()
        keys = self._tracker.snapshot().members.get(deployment.key, ())
        if len(keys) <= MOST_REREAD:
            self._tracker.reread(keys)
        answer = self._planner.answer(request)
        texts = _with_texts(answer.view.state, deployment).user_data
        found = dict.fromkeys(
            f"groups.{step.spec.name}: give user_data itself, not its digest"
            for step in answer.plan.steps
            if step.action is Action.CREATE
            and step.spec
            and step.spec.user_data_sha256 not in (None, *texts)
        )
        more = self._planner.preflight(request, answer.plan, asked.user)
        if found or more:
            raise InvalidInput("; ".join([*found, *more]))
        return answer

    def _as_requested(self, asked: ApplyRequest, answer: Answer) -> Answer:
        for warning in asked.scaled.warnings if asked.scaled else ():
            answer = answer.warning(warning)
        if asked.saved is None:
            return answer
        deployment, _, options = asked.request
        plan = saved_plans.restore(
            answer.view.cloud, deployment, options, asked.saved, answer.plan
        )
        return answer._replace(plan=plan)

    def _commit(
        self, call: KeyedCall, tx: Transaction, planned: _Planned
    ) -> str:
        asked, state = planned.apply_request, tx.state
        if same := _same_run(state, asked):
            tx.change.idempotency_record = call.record(same.id)
            return same.id
        self._admit(state, call, asked.request)
        if planned.answer is None or not _same_record(state, planned):
            raise Outdated
        answer = self._as_requested(
            asked, self._planner.recheck(state, asked.request, planned.answer)
        )
        deployment = _with_texts(state, asked.request.deployment)
        key, plan = deployment.key, answer.plan
        options = asked.request.options
        self._limits.check_waiting(state, call, plan)
        if hold_slots.slots(plan):
            self._limits.check_average(call, plan.project)
        if asked.expendable is not None:
            _spare_all_but(asked.expendable, plan)
        queued = answer.fits and state.first_run(key) is not None
        consent.require(
            options.consent,
            plan.steps,
            lambda: written(plan),
            queued_removal=key.name if queued else None,
        )
        changed = queued or _changes(state, deployment, answer)
        doc = decisions.record(
            tx, call, plan, changed=changed, **_scaling(asked)
        )
        recorded = state.deployments.get(key)
        if queued or plan.outcome is Outcome.PLANNED:
            run = Run(
                id=doc["id"],
                sequence=max(tx.change.plans),
                request_id=call.request_id,
                user=asked.user,
                deployment=deployment,
                previous=recorded.manifest if recorded else None,
                options=_by_key(options, plan),
                on_failure=asked.on_failure or deployment.on_failure,
                status=RunStatus.QUEUED if queued else RunStatus.RUNNING,
                created_at=tx.now,
                updated_at=tx.now,
            )
            steps = () if queued else plan.steps
            tx.runs.put_steps(run, map(JournalEntry, steps))
            tx.runs.update(run, ["queued" if queued else "started"])
        elif answer.fits and not options.missing_only:
            records = state.ledger.member_records(key)
            if not options.partial:
                records = dataclasses.replace(records, applied={})
            tx.change.deployments[key] = deployment_updates.with_manifest(
                recorded, deployment, records, options.partial
            )
        if answer.fits and (held := state.holds.get(key)):
            # The plan has counted the reserved room as its own.
            holds.give_back(tx, held, call.request_id)
        return str(doc["id"])

    def _admit(
        self, state: RegionState, call: KeyedCall, request: Request
    ) -> None:
        deployment = request.deployment
        if not (deployment.absent and request.options.force):
            # A forced removal cancels the runs that are ahead of it.
            _refuse_second_run(state, deployment)
        if deployment.absent:
            # A project must always be able to get back within its limits.
            call = call._replace(limited=False)
        self._limits.check_deployment(state, call, deployment.key)


def _same_record(state: RegionState, planned: _Planned) -> bool:
    key, then = planned.apply_request.request.deployment.key, planned.state
    return (
        state.deployments.get(key) is then.deployments.get(key)
        and (key in state.holds) == (key in then.holds)
        and state.waiting(key) is then.waiting(key)
    )


def _same_run(state: RegionState, asked: ApplyRequest) -> Run | None:
    """Return the run that is doing the same already, if there is one."""
    for run in state.runs_of(asked.request.deployment.key)[-1:]:
        if (
            run.status in (RunStatus.RUNNING, RunStatus.QUEUED)
            and run.stopping in (None, Stopping.REPLANNED)
            and _fulfils(run, asked)
        ):
            return run
    return None


def _refuse_second_run(state: RegionState, deployment: Deployment) -> None:
    if not (runs := state.runs_of(deployment.key)):
        return
    run = runs[-1]
    if run.status is RunStatus.PAUSED:
        advice = "resume it, roll it back or cancel it"
    elif deployment.absent and len(runs) == 1:
        return
    else:
        advice = "wait for it, or cancel it"
    raise Conflict(
        f"plan {run.id} for {deployment.name} is {run.status}: {advice}"
    )


def _changes(
    state: RegionState, deployment: Deployment, answer: Answer
) -> bool:
    recorded = state.deployments.get(deployment.key)
    last = recorded.manifest if recorded else None
    differs = last != (None if deployment.absent else deployment)
    return answer.fits and (bool(answer.plan.steps) or differs)


def _with_texts(state: RegionState, deployment: Deployment) -> Deployment:
    """Add the user data on record, which a rollback may need."""
    recorded = state.deployments.get(deployment.key)
    texts = recorded.deployment.user_data if recorded else {}
    return dataclasses.replace(
        deployment, user_data={**texts, **deployment.user_data}
    )


def _fulfils(run: Run, asked: ApplyRequest) -> bool:
    options, scaled = asked.request.options, asked.scaled
    # Two calls for one more server must add two servers.
    additive = scaled and scaled.relative
    if options.restart or options.recreate or asked.saved or additive:
        return False
    if options.missing_only or run.options.missing_only:
        return False
    if options.force and not run.options.force:
        return False
    if options.remove_storage != run.options.remove_storage:
        return False
    # A group with a floating count accepts the count that the run gives it.
    wanted = asked.request.deployment
    after = Ledger().with_deployments(run.deployment)
    return run.deployment in (wanted, after.counted(asked.written or wanted))


def _spare_all_but(expendable: frozenset[str], plan: Plan) -> None:
    for step in plan.steps:
        erases = step.action in (Action.DELETE, Action.REBUILD)
        if erases and step.key not in expendable:
            raise Conflict(
                f"a rollback would {step.action} {step.server} ({step.key}), "
                "whose disk is older than the plan: force it"
            )


def _scaling(asked: ApplyRequest) -> Doc:
    return {"scaling": asked.scaled.doc()} if asked.scaled else {}


def _by_key(options: PlanOptions, plan: Plan) -> PlanOptions:
    """Name servers by UUID, so that no later plan recreates a replacement."""
    asked: dict[object, set[str]] = {"restart": set(), "recreate": set()}
    for change in plan.changes:
        for difference in change.differences:
            if difference.name == "request" and change.key:
                asked[difference.after].add(change.key)
    return dataclasses.replace(
        options,
        restart=frozenset(asked["restart"]),
        recreate=frozenset(asked["recreate"]),
    )
