"""The maintain step: prove a host empty, give notice, and await the answer."""

import dataclasses
import datetime
from collections.abc import Callable

from bayplan.executor import campaign_journal
from bayplan.executor.driver_api import NeedsReplan
from bayplan.model.cloud import Cloud
from bayplan.model.run import (
    DEADLINE,
    Failure,
    JournalEntry,
    Run,
    StepStatus,
    Stopping,
)
from bayplan.model.step import Action
from bayplan.planner.moves import stranded_servers
from bayplan.service.state.transaction import Transaction
from bayplan.tracker.tracker import Tracker

# How often a host is read while Nova ends a move, and the seconds between.
_READS = 30
_PAUSE = 2.0
# How often a host may be found in use before the campaign pauses.
_MOST_TRIES = 5
_OFF = ("stopped", "suspended")


class TakenBack(NeedsReplan):
    """The host has been enabled or removed, so it is no longer away."""


def awaits_answer(entry: JournalEntry) -> bool:
    return entry.step.action is Action.MAINTAIN and DEADLINE in entry.notes


def require_empty(
    entry: JournalEntry,
    tracker: Tracker,
    read: Callable[[], Cloud],
    sleep: Callable[[float, str], None],
) -> None:
    """Read the host again, and raise NeedsReplan if anything needs it."""
    host, staying = entry.step.host or "", campaign_journal.staying(entry)
    for left in reversed(range(_READS)):
        tracker.check_services()
        tracker.reread((), [host])
        tracker.reread(tracker.snapshot().residents.get(host, ()))
        cloud = read()
        if host not in cloud.fleet:
            raise TakenBack("it is gone")
        if host not in tracker.disabled():
            raise TakenBack("it has been enabled again")
        # A server that is being built has an allocation before it has a host.
        keys = {
            *cloud.residents.get(host, ()),
            *cloud.allocations.get(host, ()),
        }
        for server in filter(None, map(cloud.servers.get, sorted(keys))):
            stays = server.key in staying and server.state in _OFF
            building = server.state == "building"
            if (server.host == host or building) and not stays:
                raise NeedsReplan(f"{server.label} is on it")
        if not (needed := stranded_servers.dependents(cloud, [host])):
            return
        if not left or any(each.code != "moving" for each in needed):
            raise NeedsReplan(needed[0].message.rstrip("."))
        sleep(_PAUSE, "Nova to end a move")


def give_notice(tx: Transaction, entry: JournalEntry, run_id: str) -> None:
    run = tx.state.runs[run_id]
    assert run.move_request and run.move_request.campaign
    if run.stopping:
        tx.runs.put_steps(
            run, [JournalEntry(entry.step, notes=entry.notes)], announce=True
        )
        return
    seconds = run.move_request.campaign.hook_timeout
    deadline = tx.now + datetime.timedelta(seconds=seconds)
    entry = dataclasses.replace(
        entry,
        notes=campaign_journal.announced(entry, deadline),
        awaits=f"its maintenance to be acknowledged, for up to {seconds:g} s",
    )
    tx.runs.put_steps(run, [entry])
    stored = tx.change.entries[run.id][entry.step.id]
    tx.events.notice(run, stored, deadline)


def expire(tx: Transaction, run: Run, entry: JournalEntry) -> None:
    """End the wait if it is over. A pause lets the maintenance go on."""
    if run.stopping is Stopping.CANCELLED:
        fail(tx, run, entry, "it was cancelled before its answer")
    elif tx.now >= datetime.datetime.fromisoformat(entry.notes[DEADLINE]):
        fail(tx, run, entry, "nobody acknowledged it in time")


def fail(tx: Transaction, run: Run, entry: JournalEntry, why: str) -> None:
    entry = dataclasses.replace(
        entry,
        status=StepStatus.FAILED,
        error=why,
        awaits=None,
        ended_at=tx.now,
    )
    tx.runs.put_steps(run, [entry], announce=True)
    stop(tx, tx.change.runs.get(run.id, run), entry)


def stop(
    tx: Transaction, run: Run, failed: JournalEntry, replan: bool = False
) -> None:
    """Pause a campaign after a step other than a move has failed."""
    step = failed.step
    tries = sum(
        (each.step.action, each.step.host) == (step.action, step.host)
        for each in tx.state.journal(run.id).having(StepStatus.FAILED)
    )
    if run.stopping is Stopping.CANCELLED:
        return
    if replan and tries + 1 < _MOST_TRIES:
        tx.runs.stop(run, Stopping.REPLANNED)
        return
    failure = Failure.of(failed)
    away = campaign_journal.TAKEN_BACK not in failed.notes
    if away and step.action in (Action.MAINTAIN, Action.ENABLE):
        message = f"{failure.message}, so it stays disabled"
        failure = dataclasses.replace(failure, message=message)
    failure = dataclasses.replace(failure, server=step.server or step.host)
    tx.runs.stop(run, Stopping.PAUSED, failure=run.failure or failure)
