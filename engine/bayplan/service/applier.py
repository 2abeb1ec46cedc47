"""The calls that plan a manifest, and set the plan going."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

from bayplan.executor.task import Performer
from bayplan.formats import Doc
from bayplan.model import consent
from bayplan.model.deployment import Deployment, OnFailure
from bayplan.model.errors import Conflict, InvalidInput
from bayplan.model.intent import Intent
from bayplan.model.ledger import Ledger
from bayplan.model.plan import Outcome, Plan
from bayplan.model.run import Entry, Run, RunStatus, Stopping
from bayplan.model.step import Action
from bayplan.planner import saved as saved_plans
from bayplan.service import scaling
from bayplan.service.adviser import Adviser, Answer, Request, written
from bayplan.service.committer import Committer, Ticket
from bayplan.service.recorder import Recorder
from bayplan.store.records import Change, HoldState
from bayplan.tracker.tracker import Tracker

# A deployment of up to this many servers is read afresh before it is changed.
# For a larger one the tracker's picture has to do.
MOST_REREAD = 100


class Order(NamedTuple):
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


class _Overtaken(Exception):
    """The record that an order was made from has changed."""


class Applier:
    def __init__(
        self,
        committer: Committer,
        recorder: Recorder,
        adviser: Adviser,
        tracker: Tracker,
        performer: Performer | None,
    ) -> None:
        self._committer, self._recorder = committer, recorder
        self._books, self._adviser = recorder.books, adviser
        self._tracker, self._performer = tracker, performer
        self.now = recorder.now

    def check(self, order: Order) -> Doc:
        """Say what `apply` would do, and do none of it."""
        order = self._counted(order)
        answer = self._as_ordered(order, self._answer(order))
        changed = self._changes(order.request.deployment, answer)
        return written(answer.plan) | {
            "changed": changed,
            "run": None,
            **_scaling(order),
        }

    def apply(self, ticket: Ticket, order: Order) -> Doc:
        return self.apply_composed(ticket, lambda: self._counted(order))

    def apply_composed(
        self, ticket: Ticket, compose: Callable[[], Order]
    ) -> Doc:
        """Apply an order that is made from the record, as that is at commit.

        So a plan that ends while this one is being made is never undone.
        """
        with self._committer.earlier_answer(ticket) as plan_id:
            while not plan_id:
                with contextlib.suppress(_Overtaken):
                    plan_id = self.begin(ticket, compose)
            return self._books.plan_with_run(plan_id)

    def _counted(self, order: Order) -> Order:
        given = order.request.deployment
        deployment = scaling.counted(self._books, given)
        request = order.request._replace(deployment=deployment)
        return order._replace(request=request, written=given)

    def begin(self, ticket: Ticket, compose: Callable[[], Order]) -> str:
        """Return the id of the plan that answers a call with a new key."""
        if self._performer is None:
            raise InvalidInput(
                "this engine runs over a snapshot, so it can only plan"
            )
        order = compose()
        if same := self._same_run(ticket, order):
            return same.id
        self._admit(ticket, order.request)

        def guard() -> None:
            self._admit(ticket, order.request)
            if compose() != order:
                raise _Overtaken

        doc = self._committer.decide(
            order.request,
            self._answer(order),
            guard,
            functools.partial(self._commit, ticket, order),
        )
        return str(doc["id"])

    def _answer(self, order: Order) -> Answer:
        request, deployment = order.request, order.request.deployment
        self._tracker.require_fresh()
        keys = self._tracker.snapshot().members.get(
            deployment.key, frozenset()
        )
        if len(keys) <= MOST_REREAD:
            self._tracker.reread(keys)
        answer = self._adviser.answer(request)
        texts = self._with_texts(deployment).user_data
        found = dict.fromkeys(
            f"groups.{step.spec.name}: give user_data itself, not its digest"
            for step in answer.plan.steps
            if step.action is Action.CREATE
            and step.spec
            and step.spec.user_data_sha256 not in (None, *texts)
        )
        more = self._adviser.obstacles(request, answer.plan, order.user)
        if found or more:
            raise InvalidInput("; ".join([*found, *more]))
        return answer

    def _as_ordered(self, order: Order, answer: Answer) -> Answer:
        for warning in order.scaled.warnings if order.scaled else ():
            answer = answer.warning(warning)
        if order.saved is None:
            return answer
        request = order.request
        plan = saved_plans.revived(
            answer.view.cloud,
            request.deployment,
            request.intent,
            order.saved,
            answer.plan,
        )
        return answer._replace(plan=plan)

    def _commit(
        self, ticket: Ticket, order: Order, change: Change, answer: Answer
    ) -> Doc:
        answer, recorder = self._as_ordered(order, answer), self._recorder
        deployment = self._with_texts(order.request.deployment)
        key, plan = deployment.key, answer.plan
        self._committer.allow_run(ticket, plan)
        if order.expendable is not None:
            _spare_all_but(order.expendable, plan)
        queued = answer.fits and self._books.first_run(key) is not None
        consent.require(
            order.request.intent.consent,
            plan.steps,
            lambda: written(plan),
            queued_removal=key.name if queued else None,
        )
        changed = queued or self._changes(deployment, answer)
        doc = self._committer.record(
            change, ticket, plan, changed=changed, **_scaling(order)
        )
        if queued or plan.outcome is Outcome.PLANNED:
            recorded, now = self._books.deployments.get(key), recorder.now()
            run = Run(
                id=doc["id"],
                sequence=max(change.plans),
                request_id=ticket.request_id,
                user=order.user,
                deployment=deployment,
                previous=recorded.manifest if recorded else None,
                intent=_by_key(order.request.intent, plan),
                on_failure=order.on_failure or deployment.on_failure,
                status=RunStatus.QUEUED if queued else RunStatus.RUNNING,
                created_at=now,
                updated_at=now,
            )
            recorder.steps(
                change, run, () if queued else map(Entry, plan.steps)
            )
            recorder.run(change, run, ["queued" if queued else "started"])
        elif answer.fits and not order.request.intent.missing_only:
            roster = self._books.ledger().roster(key)
            if not (partial := order.request.intent.partial):
                roster = dataclasses.replace(roster, applied={})
            recorder.manifest(change, deployment, roster, partial)
        if answer.fits and (held := self._books.holds.get(key)):
            # The plan has counted the reserved room as its own.
            held = dataclasses.replace(held, state=HoldState.RELEASED)
            change.changed_holds.append(held)
            recorder.announcer.hold_changed(change, held, ticket.request_id)
        self._books.commit(change)
        return doc

    def _same_run(self, ticket: Ticket, order: Order) -> Run | None:
        """To ask for what is being done already is to wait for it."""
        deployment = order.request.deployment
        with self._books.locked() as change:
            for run in self._books.runs_of(deployment.key)[-1:]:
                if (
                    run.status in (RunStatus.RUNNING, RunStatus.QUEUED)
                    and run.stopping in (None, Stopping.REPLANNED)
                    and _fulfils(run, order)
                ):
                    change.receipt = ticket.receipt(run.id)
                    self._books.commit(change)
                    return run
        return None

    def _admit(self, ticket: Ticket, request: Request) -> None:
        deployment = request.deployment
        if not (deployment.absent and request.intent.force):
            # A forced removal cancels the runs that are ahead of it.
            self._refuse_second_run(deployment)
        if deployment.absent:
            # A project must always be able to get back within its limits.
            ticket = ticket._replace(limited=False)
        self._committer.admit(ticket, deployment.key)

    def _refuse_second_run(self, deployment: Deployment) -> None:
        if not (runs := self._books.runs_of(deployment.key)):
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

    def _changes(self, deployment: Deployment, answer: Answer) -> bool:
        recorded = self._books.deployments.get(deployment.key)
        last = recorded.manifest if recorded else None
        differs = last != (None if deployment.absent else deployment)
        return answer.fits and (bool(answer.plan.steps) or differs)

    def _with_texts(self, deployment: Deployment) -> Deployment:
        """Add the user data on record, which a rollback may need."""
        recorded = self._books.deployments.get(deployment.key)
        texts = recorded.deployment.user_data if recorded else {}
        return dataclasses.replace(
            deployment, user_data={**texts, **deployment.user_data}
        )


def _fulfils(run: Run, order: Order) -> bool:
    intent, scaled = order.request.intent, order.scaled
    # Two calls for one more server are not one call.
    additive = scaled and scaled.relative
    if intent.restart or intent.recreate or order.saved or additive:
        return False
    if intent.missing_only or run.intent.missing_only:
        return False
    if intent.force and not run.intent.force:
        return False
    if intent.remove_storage != run.intent.remove_storage:
        return False
    # A group that floats is content with the count that the run gives it.
    wanted, after = (
        order.request.deployment,
        Ledger().with_deployments(run.deployment),
    )
    return run.deployment in (wanted, after.counted(order.written or wanted))


def _spare_all_but(expendable: frozenset[str], plan: Plan) -> None:
    for step in plan.steps:
        erases = step.action in (Action.DELETE, Action.REBUILD)
        if erases and step.key not in expendable:
            raise Conflict(
                f"a rollback would {step.action} {step.server} ({step.key}), "
                "whose disk is older than the plan: force it"
            )


def _scaling(order: Order) -> Doc:
    return {"scaling": order.scaled.doc()} if order.scaled else {}


def _by_key(intent: Intent, plan: Plan) -> Intent:
    """Name the very servers, lest a later plan recreate a replacement."""
    asked: dict[object, set[str]] = {"restart": set(), "recreate": set()}
    for change in plan.changes:
        for difference in change.differences:
            if difference.name == "request" and change.key:
                asked[difference.after].add(change.key)
    return dataclasses.replace(
        intent,
        restart=frozenset(asked["restart"]),
        recreate=frozenset(asked["recreate"]),
    )
