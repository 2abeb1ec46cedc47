"""Requests that wait for room. Each is a run with no steps, until it ends."""

import datetime
from typing import NamedTuple

from bayplan.formats import Doc
from bayplan.model.deployment import Deployment, DeploymentKey, OnFailure
from bayplan.model.intent import PLAIN, Intent
from bayplan.model.plan import Plan
from bayplan.model.run import Run, RunStatus, Waiting
from bayplan.service.recorder import Recorder
from bayplan.store.records import Change

# The refusals that somebody else's doings can lift.
_PASSING = ("no-host", "capacity", "rule", "quota", "availability", "address")


class Patience(NamedTuple):
    """What a call is to do if there is no room for it now."""

    seconds: float
    deployment: Deployment
    intent: Intent = PLAIN
    user: str | None = None
    on_failure: OnFailure | None = None
    # Of a `reserve`: how long its hold is to last.
    ttl: float | None = None


class NotItsTurn(Exception):
    """A waiting request does not fit after all, or is waiting no longer."""


def note(
    recorder: Recorder,
    change: Change,
    plan: Plan,
    doc: Doc,
    patience: Patience | None,
    serves: str | None,
) -> None:
    """Add what a decision means for those who wait, to the same commit."""
    earlier = recorder.books.waiting(
        DeploymentKey(plan.project, plan.deployment)
    )
    fits = plan.fits
    if serves and not (fits and earlier and earlier.id == serves):
        raise NotItsTurn
    waits = patience and not fits and _may_pass(plan)
    if earlier and serves:
        recorder.end(change, earlier, RunStatus.PLACED, placed_as=doc["id"])
    elif earlier and (fits or waits):
        # A newer request for the same deployment takes its place.
        recorder.end(change, earlier, RunStatus.CANCELLED)
    if patience and waits:
        _enrol(recorder, change, doc, patience)


def _may_pass(plan: Plan) -> bool:
    if plan.refusal:
        return plan.refusal.code in _PASSING
    return plan.doubt is not None and plan.doubt.code != "existing-servers"


def _enrol(
    recorder: Recorder, change: Change, doc: Doc, patience: Patience
) -> None:
    deployment, now = patience.deployment, recorder.now()
    run = Run(
        id=doc["id"],
        sequence=max(change.plans),
        request_id=doc["request_id"],
        user=patience.user,
        deployment=deployment,
        previous=None,
        intent=patience.intent,
        on_failure=patience.on_failure or deployment.on_failure,
        status=RunStatus.WAITING,
        created_at=now,
        updated_at=now,
        waiting=Waiting(
            now + datetime.timedelta(seconds=patience.seconds), patience.ttl
        ),
    )
    recorder.run(change, run, ["waiting"])
