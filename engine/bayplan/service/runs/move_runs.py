"""Continues or ends a run of moves that has no step running.

A move that was made is never undone. Whatever failed, the others go on.
"""

import dataclasses
import functools
import time

from bayplan.executor import campaign_journal, move_journal, refused_hosts
from bayplan.model import consent
from bayplan.model.errors import Conflict, InvalidInput, UnsafePlan
from bayplan.model.moves import MovePlan, Purpose
from bayplan.model.run import Failure, JournalEntry, Run, RunStatus, Stopping
from bayplan.service.maintenance.moves import Exclusions, MoveManager
from bayplan.service.runs import campaign_runs
from bayplan.service.state import drain_records
from bayplan.service.state.region import Region
from bayplan.service.state.transaction import Transaction

# Each replan follows a failure or finds more to do, so only a bug reaches this
# limit.
MOST_REPLANS = 200
# A host that is skipped for these has its servers or dependents listed.
_EXPLAINED = ("stranded", "still-needed")


def go_on(
    move_manager: MoveManager, region: Region, run: Run, time_limit: float
) -> None:
    request = run.move_request
    assert request
    with region.transaction() as tx:
        if tx.state.runs.get(run.id) != run:
            return
        journal = tx.state.journal(run.id)
        given_up = move_journal.given_up(journal)
        left = request.max_moves - move_journal.moves_made(journal)
        if _ends_unplanned(tx, run, left):
            return
    options = dataclasses.replace(
        request.options,
        apart=move_journal.apart(journal),
        refused=refused_hosts.by_server(journal),
        returned=move_journal.enabled(journal),
    )
    request = dataclasses.replace(request, options=options, max_moves=left)
    known = Exclusions(run, given_up)
    follow = functools.partial(_follow, run)
    if request.campaign:
        time_limit = max(time_limit, request.campaign.time_limit)
        request = campaign_runs.rest(request, journal, move_manager.cloud())
        disabled = campaign_journal.hosts(journal).untouched
        known = known._replace(disabled=disabled)
        follow = functools.partial(_follow_campaign, move_manager, run)
    try:
        # A host that failed one move is the last choice for the others.
        if avoid := campaign_runs.avoided(run, journal):
            options = dataclasses.replace(options, avoid=avoid)
            wary = dataclasses.replace(request, options=options)
            deadline = time.monotonic() + time_limit
            if move_manager.plan(wary, deadline, known).steps:
                request = wary
        deadline = time.monotonic() + time_limit
        move_manager.plan_and_commit(request, deadline, follow, known)
    except (Conflict, InvalidInput, UnsafePlan) as error:
        with region.transaction() as tx:
            why = f"the rest could not be planned: {error}"
            run = tx.state.runs[run.id]
            then = Stopping.PAUSED if run.campaign else Stopping.FAILED
            tx.runs.stop(run, then, failure=Failure(why, tx.now))


def _ends_unplanned(tx: Transaction, run: Run, moves_left: int) -> bool:
    """End the run if it needs no new plan, and say whether it did."""
    assert run.move_request
    journal = tx.state.journal(run.id)
    # A successful rebalance has used its moves, and is not planned again.
    spent = run.move_request.purpose is Purpose.REBALANCE and not (
        run.stopping and moves_left > 0
    )
    if rescues := move_journal.rescues(journal):
        tx.runs.put_steps(run, [*journal.pending_as_dropped(), *rescues])
        tx.runs.stop(run, Stopping.REPLANNED)
    elif run.campaign and campaign_runs.settle(tx, run):
        return True
    elif spent or run.stopping in (Stopping.CANCELLED, Stopping.FAILED):
        _end(tx, run, None)
    else:
        return False
    return True


def _follow(run: Run, tx: Transaction, plan: MovePlan) -> None:
    """Plan again, even after success: a server may have arrived since."""
    if tx.state.runs.get(run.id) != run:
        return
    consent.require(run.options.consent, plan.steps)
    journal = tx.state.journal(run.id)
    if not plan.steps or run.replans >= MOST_REPLANS:
        _end(tx, run, plan)
        return
    entries = move_journal.with_cohorts(journal.continued(plan.steps), plan)
    tx.runs.put_steps(run, [*journal.pending_as_dropped(), *entries])
    drain_records.note_plan(tx.state, tx.change, plan)
    tx.runs.update(
        run,
        ["replanned"],
        stopping=None,
        replans=run.replans + 1,
        first_step=entries[0].step.id,
    )


def _follow_campaign(
    move_manager: MoveManager, run: Run, tx: Transaction, plan: MovePlan
) -> None:
    if tx.state.runs.get(run.id) != run:
        return
    if not campaign_runs.follow(tx, run, plan, move_manager.cloud()):
        _end(tx, tx.change.runs[run.id], plan)


def _described(failed: JournalEntry) -> str:
    name, key = failed.step.server, failed.step.key
    cause = f" ({failed.detail})" if failed.detail else ""
    return f"{name}{f' ({key})' * (key != name)}: {failed.error}{cause}."


def _end(tx: Transaction, run: Run, plan: MovePlan | None) -> None:
    """`plan` is the last one, which says what is left to do."""
    assert run.move_request
    # A rebalance is planned again only for moves that it has yet to make.
    short = plan and (not plan.fits or plan.purpose is Purpose.REBALANCE)
    failed = move_journal.failures(tx.state.journal(run.id), bool(short))
    left = list(map(_described, failed))
    if plan:
        told = {entry.step.key for entry in failed}
        left += (s.message for s in plan.stranded if s.key not in told)
        left += (each.message for each in plan.dependents)
        left += (s.message for s in plan.skipped if s.code not in _EXPLAINED)
        left += (violation.message for violation in plan.still_broken)
        left += (f"{move.server} was not moved." for move in plan.moves)
    drains = run.move_request.purpose is Purpose.DRAIN
    if run.campaign:
        progress, hosts = campaign_runs.ended(run, tx.state.journal(run.id))
        run, left = dataclasses.replace(run, campaign=progress), hosts + left
    failure = run.failure or next((Failure.of(e) for e in failed), None)
    cancelled = run.stopping is Stopping.CANCELLED
    if left and not (failure or cancelled):
        failure = Failure(
            "the hosts are still in use, and not safe to switch off"
            if drains
            else "not all of it could be done",
            tx.now,
        )
    if plan and plan.purpose is Purpose.UNDRAIN:
        # These wait for somebody else, so they are no failure.
        left += (*plan.warnings, *(each.message for each in plan.bent))
    status = RunStatus.FAILED if failure else RunStatus.COMPLETED
    tx.runs.end(
        run,
        RunStatus.CANCELLED if cancelled else status,
        failure=failure,
        remaining=tuple(left),
    )
