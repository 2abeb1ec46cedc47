"""What a failed step means for its run."""

import dataclasses
from typing import Any

from bayplan.executor import campaign_journal, move_journal, refused_hosts
from bayplan.executor.driver_api import (
    COHORT,
    Cancelled,
    HostRejected,
    NeedsReplan,
    OtherCell,
    SchedulerLags,
    StepFailed,
)
from bayplan.model.deployment import OnFailure
from bayplan.model.moves import Move
from bayplan.model.run import Failure, JournalEntry, Run, Stopping
from bayplan.service.runs import maintain_step
from bayplan.service.state.transaction import Transaction


def to_record(
    run: Run, entry: JournalEntry, error: StepFailed, gone: bool
) -> dict[str, Any]:
    """Return the entry's new fields. `gone` means that its server is."""
    step, notes = entry.step, dict(entry.notes)
    if isinstance(error, maintain_step.TakenBack):
        notes[campaign_journal.TAKEN_BACK] = True
    if isinstance(error, HostRejected) and step.host and _to_avoid(run, error):
        notes = refused_hosts.noted(entry)
    # One that its owner has deleted does not count as left behind.
    if run.move_request and (isinstance(error, NeedsReplan) or gone):
        notes[move_journal.REJECTED] = True
        if isinstance(error, SchedulerLags):
            notes[move_journal.LAGGED] = True
        if isinstance(error, OtherCell):
            notes[move_journal.OTHER_CELL] = True
    message, detail = str(error), error.detail
    if isinstance(step, Move) and not run.move_request:
        # A tenant reads the error, which may tell of another's server.
        detail = ". ".join(filter(None, [message, detail]))
        message = "it could not be moved"
    return {"notes": notes, "error": message, "detail": detail}


def update_run(
    tx: Transaction,
    run: Run,
    entry: JournalEntry,
    error: StepFailed,
    gone: bool,
) -> None:
    """Let the run go on, or stop it, once `entry` is on record as failed."""
    step, failure = entry.step, run.failure or failure_of(entry)
    rejected = _to_avoid(run, error)
    if run.campaign and not (step.takes or COHORT in entry.notes):
        again = rejected or bool(step.key and gone)
        maintain_step.stop(tx, run, entry, again)
    elif isinstance(error, Cancelled):
        tx.runs.update(run, remaining=(*run.remaining, _unfinished(entry)))
    elif entry.undoes or (step.final and run.options.force):
        tx.runs.update(run, failure=failure)
    elif rejected and step.host:
        avoid = run.options.avoid | {step.host}
        options = dataclasses.replace(run.options, avoid=avoid)
        tx.runs.stop(run, Stopping.REPLANNED, options=options)
    elif run.move_request and isinstance(step, Move):
        tx.runs.stop(run, Stopping.REPLANNED)
    elif step.final or run.move_request:
        tx.runs.stop(run, Stopping.FAILED, failure=failure)
    else:
        tx.runs.stop(run, after_failure(run), failure=failure)


def _to_avoid(run: Run, error: StepFailed) -> bool:
    """Say whether the next plan should do without the step's host."""
    # A host of another cell still suits the moves within that cell.
    suits_others = isinstance(error, OtherCell) and run.move_request
    return isinstance(error, NeedsReplan) and not suits_others


def failure_of(entry: JournalEntry) -> Failure:
    """A tenant may read it, and a server that made room may be another's."""
    failure = Failure.of(entry)
    if isinstance(entry.step, Move):
        return dataclasses.replace(failure, server="another server")
    return failure


def _unfinished(entry: JournalEntry) -> str:
    failure = failure_of(entry)
    return f"{failure.action} {failure.server}: {failure.message}."


def after_failure(run: Run) -> Stopping:
    pause = run.on_failure is OnFailure.PAUSE
    return Stopping.PAUSED if pause else Stopping.ROLLED_BACK
