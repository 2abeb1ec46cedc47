"""Plans the rest of a run again, or a queued run for the first time."""

import dataclasses
import time

from bayplan.model import consent
from bayplan.model.deployment import Member
from bayplan.model.errors import InvalidInput, UnsafePlan
from bayplan.model.intent import Intent
from bayplan.model.plan import Plan
from bayplan.model.run import (
    Entry,
    Failure,
    Run,
    RunStatus,
    StepStatus,
)
from bayplan.model.step import Action
from bayplan.service.adviser import Request, still_holds
from bayplan.service.stepper import Surroundings, after_failure, failure_of
from bayplan.store.records import Change

# How many hosts in a row Nova may turn down, before the run gives up.
MOST_SETBACKS = 5
_RESTARTS = (Action.RESTART, Action.RESIZE, Action.REBUILD, Action.DELETE)


def replan(around: Surroundings, run: Run, time_limit: float) -> None:
    recorder = around.recorder
    books = recorder.books
    with books.locked():
        journal = books.journal(run.id)
        setbacks, done = journal.setbacks(), journal.having(StepStatus.DONE)
    found: Plan | str = f"Nova turned down {setbacks} hosts in a row."
    intent = _remaining(around, run, done)
    if setbacks < MOST_SETBACKS:
        found = _plan(around, run, intent, time_limit)
    with books.locked() as change:
        if books.runs.get(run.id) != run:
            return
        if isinstance(found, str):
            _give_up(around, change, run, found)
        else:
            cloud = around.adviser.view(run.deployment.project, None).cloud
            if not still_holds(
                cloud, Request(run.deployment, 0, intent), found
            ):
                # Another commit came between; the next turn plans again.
                return
            entries = books.journal(run.id).continued(found.steps)
            dropped = books.journal(run.id).dropping()
            recorder.steps(change, run, [*dropped, *entries])
            queued = run.status is RunStatus.QUEUED
            recorded = books.deployments.get(run.deployment.key)
            last = recorded.manifest if recorded else None
            if queued and recorded:
                texts = {
                    **recorded.deployment.user_data,
                    **run.deployment.user_data,
                }
                manifest = dataclasses.replace(run.deployment, user_data=texts)
                run = dataclasses.replace(run, deployment=manifest)
            recorder.run(
                change,
                run,
                ["started" if queued else "replanned"],
                status=RunStatus.RUNNING,
                stopping=None,
                replans=run.replans + (not queued),
                first_step=entries[0].step.id if entries else run.first_step,
                previous=last if queued else run.previous,
            )
        books.commit(change)


def _remaining(around: Surroundings, run: Run, done: list[Entry]) -> Intent:
    """Ask for no restart or recreation a second time."""
    cloud = around.tracker.snapshot()
    there = cloud.members.get(run.deployment.key, frozenset())
    restarted = {e.server for e in done if e.step.action in _RESTARTS}
    deleted = (e.step for e in done if e.step.action is Action.DELETE)
    built = (e.server for e in done if e.step.action is Action.CREATE)
    return dataclasses.replace(
        run.intent,
        restart=(run.intent.restart & there) - restarted,
        recreate=run.intent.recreate & there,
        consent=consent.covering(run.intent.consent, filter(None, built)),
        owed=frozenset(
            filter(None, (Member.parse(s.server or "") for s in deleted))
        ),
    )


def _plan(
    around: Surroundings, run: Run, intent: Intent, time_limit: float
) -> Plan | str:
    around.tracker.refresh(thorough=True)
    # If there is no other host, Nova may yet change its mind.
    for avoid in dict.fromkeys([intent.avoid, frozenset()]):
        asked = dataclasses.replace(intent, avoid=avoid)
        request = Request(run.deployment, time.monotonic() + time_limit, asked)
        try:
            answer = around.adviser.answer(request)
            consent.require(intent.consent, answer.plan.steps)
        except (InvalidInput, UnsafePlan) as error:
            return f"{error}."
        if answer.fits:
            return answer.plan
    plan = answer.plan
    if plan.refusal:
        return plan.refusal.tenant_message
    return plan.doubt.message if plan.doubt else ""


def _give_up(around: Surroundings, change: Change, run: Run, why: str) -> None:
    recorder = around.recorder
    failure = Failure(why, recorder.now())
    if run.status is RunStatus.QUEUED:
        recorder.end(change, run, RunStatus.FAILED, failure=failure)
        return
    for entry in recorder.books.journal(run.id).failures(run)[-1:]:
        message = (
            f"{entry.error}, and the rest could not be planned again: {why}"
        )
        failure = dataclasses.replace(
            failure_of(entry), message=message, at=failure.at
        )
    recorder.stop(change, run, after_failure(run), failure=failure)
