"""What follows when no step of an errand is under way: more moves, or its end.

A move that was made is never undone. Whatever failed, the others go on.
"""

import dataclasses
import time

from bayplan.executor import errands
from bayplan.model import consent
from bayplan.model.errors import Conflict, InvalidInput, UnsafePlan
from bayplan.model.moves import MovePlan, Purpose
from bayplan.model.run import Entry, Failure, Run, RunStatus, Stopping
from bayplan.service.mover import Hindrances, Mover
from bayplan.service.recorder import Recorder
from bayplan.store.records import Change

# Each follows a failure or finds more to do, so only a fault would reach this.
MOST_REPLANS = 200


def go_on(
    mover: Mover, recorder: Recorder, run: Run, time_limit: float
) -> None:
    books, errand = recorder.books, run.errand
    assert errand
    with books.locked() as change:
        if books.runs.get(run.id) != run:
            return
        journal = books.journal(run.id)
        given_up = errands.given_up(journal)
        left = errand.max_moves - errands.moves_made(journal)
        if _ends_unplanned(change, recorder, run, left):
            books.commit(change)
            return
    errand = dataclasses.replace(errand, max_moves=left)
    try:
        # If there is no other host, Nova may yet change its mind.
        known = Hindrances(run, given_up, run.intent.avoid)
        if (
            known.avoid
            and not mover.plan(
                errand, time.monotonic() + time_limit, known
            ).steps
        ):
            known = known._replace(avoid=())
        with mover.sure_plan(errand, time.monotonic() + time_limit, known) as (
            change,
            plan,
        ):
            if books.runs.get(run.id) == run:
                consent.require(run.intent.consent, plan.steps)
                _follow(change, recorder, run, plan, given_up)
                books.commit(change)
    except (Conflict, InvalidInput, UnsafePlan) as error:
        with books.locked() as change:
            failure = Failure(
                f"the rest could not be planned: {error}", recorder.now()
            )
            recorder.stop(
                change, books.runs[run.id], Stopping.FAILED, failure=failure
            )
            books.commit(change)


def _ends_unplanned(
    change: Change, recorder: Recorder, run: Run, moves_left: int
) -> bool:
    """See to what needs no new plan, and say whether there was any."""
    assert run.errand
    journal = recorder.books.journal(run.id)
    # A rebalance that went well has spent its moves, and looks no further.
    spent = run.errand.purpose is Purpose.REBALANCE and not (
        run.stopping and moves_left > 0
    )
    if rescues := errands.rescues(journal):
        recorder.steps(change, run, [*journal.dropping(), *rescues])
        recorder.stop(change, run, Stopping.REPLANNED)
    elif spent or run.stopping in (Stopping.CANCELLED, Stopping.FAILED):
        _end(change, recorder, run, [])
    else:
        return False
    return True


def _follow(
    change: Change,
    recorder: Recorder,
    run: Run,
    plan: MovePlan,
    given_up: dict[str, Entry],
) -> None:
    """Even a plan that went well is made again: a server may have come."""
    journal = recorder.books.journal(run.id)
    if not plan.steps or run.replans >= MOST_REPLANS:
        remaining = [s.message for s in plan.stranded if s.key not in given_up]
        remaining += (each.message for each in plan.dependents)
        remaining += (violation.message for violation in plan.unmended)
        remaining += (f"{move.server} was not moved." for move in plan.moves)
        _end(change, recorder, run, remaining)
        return
    entries = errands.briefed(journal.continued(plan.steps), plan)
    recorder.steps(change, run, [*journal.dropping(), *entries])
    recorder.run(
        change,
        run,
        ["replanned"],
        stopping=None,
        replans=run.replans + 1,
        first_step=entries[0].step.id,
    )


def _end(
    change: Change, recorder: Recorder, run: Run, remaining: list[str]
) -> None:
    assert run.errand
    failed = errands.failures(recorder.books.journal(run.id))
    left = (*(f"{e.step.server}: {e.error}." for e in failed), *remaining)
    failure = run.failure or next((Failure.of(e) for e in failed), None)
    if left and not failure:
        failure = Failure(
            "the hosts are still in use, and not safe to switch off"
            if run.errand.purpose is Purpose.DRAIN
            else "not all of it could be done",
            recorder.now(),
        )
    status = RunStatus.FAILED if failure else RunStatus.COMPLETED
    recorder.end(
        change,
        run,
        RunStatus.CANCELLED if run.stopping is Stopping.CANCELLED else status,
        failure=failure,
        remaining=left,
    )
