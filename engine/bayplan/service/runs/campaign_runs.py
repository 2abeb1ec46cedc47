"""Takes a campaign from one wave to the next.

Only one wave is in the journal at a time. The rest is planned again after it.
"""

import dataclasses
import datetime
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from bayplan.executor import campaign_journal, move_journal
from bayplan.executor.journal import Journal
from bayplan.model import consent, window
from bayplan.model.campaign import Campaign, Progress, host_waves
from bayplan.model.cloud import Cloud
from bayplan.model.errors import ConsentRequired, InvalidInput
from bayplan.model.move_request import MoveRequest
from bayplan.model.moves import MovePlan
from bayplan.model.run import Failure, JournalEntry, Run, StepStatus, Stopping
from bayplan.model.step import Action, Step
from bayplan.service.state.transaction import Transaction

# How many plans in a row may finish no host. Only a bug reaches this limit.
_MOST_PLANS = 200
# Seconds between plans while Nova is busy with servers on the last hosts.
_PAUSES = (5, 10, 20, 40, 80, 160)
# In these states, only a task of Nova's or another run keeps a server still.
_PASSING = ("building", "active", "stopped", "paused")


def is_waiting(run: Run, now: datetime.datetime) -> bool:
    until = run.campaign and run.campaign.next_wave_at
    return bool(until and now < until and not run.stopping)


def _names(run: Run) -> set[str]:
    assert run.move_request
    return set(run.move_request.hosts or ())


def without(run: Run, journal: Journal, names: Collection[str]) -> Run:
    """Take some hosts out of a paused campaign."""
    if not (run.campaign and run.move_request):
        raise InvalidInput("only a campaign can go on without a host")
    out = set(names)
    unfinished = _names(run) - campaign_journal.hosts(journal).done
    if wrong := sorted(out - unfinished):
        raise InvalidInput(
            f"{wrong[0]} is not among the campaign's unfinished hosts"
        )
    kept = tuple(h for h in run.move_request.hosts or () if h not in out)
    request = dataclasses.replace(run.move_request, hosts=kept)
    return dataclasses.replace(run, move_request=request)


def retried(
    run: Run, journal: Journal, failed: list[JournalEntry]
) -> list[JournalEntry]:
    """Return those failed steps that a resume tries again as they are."""
    if not run.campaign:
        return failed
    abandoned = campaign_journal.hosts(journal).begun - _names(run)
    return [
        entry
        for entry in failed
        # A new notice gets a new step, which no late answer can name.
        if entry.step.action is not Action.MAINTAIN
        and entry.step.host not in abandoned
    ]


def settle(tx: Transaction, run: Run) -> bool:
    """Add the steps that are owed before a new plan or the end, if any."""
    journal = tx.state.journal(run.id)
    hosts = campaign_journal.hosts(journal)
    ending = run.stopping in (Stopping.CANCELLED, Stopping.FAILED)
    ready = _names(run) - campaign_journal.in_use_again(journal)
    if not ending and (entries := campaign_journal.unfinished(journal, ready)):
        _put(tx, run, entries, stopping=None)
        return True
    # As a run ends, each of these is tried only once.
    failed = journal.having(StepStatus.FAILED)
    tried = {e.step.key or e.step.host for e in failed if e.step.final}
    names = hosts.untouched - tried if ending else ()
    steps = campaign_journal.giving_back(names, final=True)
    steps += _starts(journal, tried, len(steps) + 1, final=ending)
    if not steps or run.forced:
        return False
    stopping = run.stopping if ending else None
    _put(tx, run, journal.continued(steps), stopping=stopping)
    return True


def start_before_pause(tx: Transaction, run: Run) -> bool:
    """Start what was stopped for a maintenance that has not begun, if any."""
    journal = tx.state.journal(run.id)
    tried = {
        key
        for key, entry in _last_tried(journal).items()
        if entry.step.action is Action.START
    }
    if steps := _starts(journal, tried, 1, final=False):
        _put(tx, run, journal.continued(steps))
    return bool(steps)


def _last_tried(journal: Journal) -> dict[str | None, JournalEntry]:
    return {e.step.key: e for e in journal.entries.values() if e.started_at}


def _starts(
    journal: Journal, tried: Collection[str | None], first: int, final: bool
) -> list[Step]:
    """Return the starts of stopped servers whose hosts are not away."""
    away = campaign_journal.hosts(journal).begun
    last = _last_tried(journal)
    due = (
        step
        for step in campaign_journal.stopped(journal)
        if step.host not in away and step.key not in tried
        # Its owner has deleted it, or changed it.
        if move_journal.REJECTED not in last[step.key].notes
    )
    return [
        dataclasses.replace(step, id=number, after=(), final=final)
        for number, step in enumerate(due, first)
    ]


def _put(
    tx: Transaction, run: Run, entries: list[JournalEntry], **fields: Any
) -> None:
    dropped = tx.state.journal(run.id).pending_as_dropped()
    tx.runs.put_steps(run, [*dropped, *entries])
    first = entries[0].step.id if entries else run.first_step
    tx.runs.update(run, first_step=first, **fields)


def rest(request: MoveRequest, journal: Journal, cloud: Cloud) -> MoveRequest:
    """Return what to plan. Hosts that are away already come first, alone."""
    request = _standing(request, journal, cloud)
    assert request.campaign and request.hosts is not None
    again = campaign_journal.in_use_again(journal).intersection(request.hosts)
    names = tuple(sorted(again | request.campaign.done))
    return dataclasses.replace(request, hosts=names) if again else request


def _standing(
    request: MoveRequest, journal: Journal, cloud: Cloud
) -> MoveRequest:
    """Return the request as it stands. Hosts that are gone are left out."""
    assert request.campaign
    names = tuple(name for name in request.hosts or () if name in cloud.fleet)
    done = campaign_journal.hosts(journal).done.intersection(names)
    campaign = dataclasses.replace(request.campaign, done=done)
    return dataclasses.replace(request, hosts=names, campaign=campaign)


def avoided(run: Run, journal: Journal) -> frozenset[str]:
    """Return the hosts that have failed a move, but not in an earlier wave.

    Nova often refuses a host only for a moment, and finished hosts are few.
    """
    done = len(campaign_journal.hosts(journal).done)
    over = run.campaign and done > run.campaign.hosts_done
    return frozenset() if over else run.options.avoid


def follow(tx: Transaction, run: Run, plan: MovePlan, cloud: Cloud) -> bool:
    """Start a plan's first wave or wait for it. Return False if it is over."""
    assert run.move_request and run.campaign
    journal = tx.state.journal(run.id)
    request = _standing(run.move_request, journal, cloud)
    assert request.campaign
    hosts, campaign = campaign_journal.hosts(journal), request.campaign
    progress = _advanced(run.campaign, len(hosts.done), tx.now)
    planned = {name for wave in plan.waves for name in wave.hosts}
    again = campaign_journal.in_use_again(journal) & _names(run)
    if again and not planned:
        # Their steps see whether they are empty by now, or else say why not.
        steps_due = campaign_journal.unfinished(journal, again)
        _put(tx, run, steps_due, stopping=None)
        return True
    if progress.plans >= _MOST_PLANS:
        why = f"{_MOST_PLANS} plans in a row finished no host"
        tx.runs.stop(run, Stopping.FAILED, failure=Failure(why, tx.now))
        return True
    told = _give_notice(tx, run, campaign, plan, cloud)
    wave, pauses = campaign_journal.first_wave(plan), 0
    due, why = _due(campaign, told, wave.steps, tx.now)
    if not wave.steps:
        due, why, pauses = (
            tx.now,
            "Nova to finish with servers",
            progress.pauses,
        )
        if pauses < len(_PAUSES) and _may_pass(plan, journal, cloud):
            due += datetime.timedelta(seconds=_PAUSES[pauses])
            pauses += 1
    waits = due > tx.now
    if waits and not plan.waves:
        progress = dataclasses.replace(progress, waves_left=1, left_out=0)
    elif not again:
        left_out = len(set(request.hosts or ()) - hosts.done - planned)
        progress = dataclasses.replace(
            progress, waves_left=host_waves(plan.waves), left_out=left_out
        )
    abandoned = hosts.begun - _names(run)
    names = () if waits or not wave.waves else wave.waves[0].hosts
    if names:
        spent = campaign.detours + wave.waves[0].detours
        campaign = dataclasses.replace(campaign, detours=spent)
        request = dataclasses.replace(request, campaign=campaign)
    steps = campaign_journal.wave_steps(
        () if waits else wave.steps, hosts.untouched.difference(names)
    )
    progress = dataclasses.replace(
        progress,
        hosts=names,
        disabled=hosts.disabled.union(names) - abandoned,
        began_at=(progress.began_at or tx.now) if names else None,
        next_wave_at=due if waits else None,
        awaits=why if waits else None,
        pauses=pauses,
        told=told,
    )
    options = dataclasses.replace(run.options, avoid=avoided(run, journal))
    run = dataclasses.replace(
        run, campaign=progress, move_request=request, options=options
    )
    if not (steps or waits):
        tx.runs.update(run)
        return False
    entries = journal.continued(steps) if steps else []
    entries = move_journal.with_cohorts(entries, plan)
    entries = list(campaign_journal.with_staying(entries, cloud.residents))
    run = dataclasses.replace(
        run, stopping=None, replans=run.replans + bool(run.stopping)
    )
    try:
        consent.require(run.options.consent, steps)
    except ConsentRequired as error:
        # A resume shows these steps, and asks.
        failure = Failure(str(error), tx.now)
        _put(tx, run, entries, stopping=Stopping.PAUSED, failure=failure)
        return True
    _put(tx, run, entries)
    tx.events.run_changed(tx.change.runs[run.id], "replanned")
    return True


def _advanced(last: Progress, done: int, now: datetime.datetime) -> Progress:
    if done <= last.hosts_done:
        return dataclasses.replace(last, plans=last.plans + 1)
    return dataclasses.replace(
        last,
        hosts_done=done,
        waves_done=last.waves_done + 1,
        seconds=last.seconds + (now - (last.began_at or now)).total_seconds(),
        began_at=None,
        plans=0,
    )


def _down(steps: Sequence[Step]) -> list[str]:
    return [each.uuid for each in consent.impacts(steps) if each.uuid]


def _give_notice(
    tx: Transaction, run: Run, campaign: Campaign, plan: MovePlan, cloud: Cloud
) -> Mapping[str, datetime.datetime]:
    """Tell each project once of each of its servers that will be stopped."""
    assert run.campaign
    told, by_project = dict(run.campaign.told), defaultdict(list)
    until = tx.now + datetime.timedelta(seconds=campaign.notice)
    for key in _down(plan.steps):
        if key not in told and key in cloud.servers:
            told[key] = until
            by_project[cloud.servers[key].project or ""].append(key)
    earliest = window.next_open(campaign.windows, campaign.time_zone, until)
    for project, keys in sorted(by_project.items()):
        tx.events.downtime_planned(run, project, sorted(keys), earliest)
    return told


def _due(
    campaign: Campaign,
    told: Mapping[str, datetime.datetime],
    steps: Sequence[Step],
    now: datetime.datetime,
) -> tuple[datetime.datetime, str]:
    """Return when a wave may start, and what it waits for until then."""
    noticed = max([now, *(told.get(key, now) for key in _down(steps))])
    due = window.next_open(campaign.windows, campaign.time_zone, noticed)
    return due, "a window" if due > noticed else "the tenants' notice to pass"


def _may_pass(plan: MovePlan, journal: Journal, cloud: Cloud) -> bool:
    """Say whether a host is left out for what may soon end by itself."""
    stuck = move_journal.given_up(journal)
    return any(each.code == "moving" for each in plan.dependents) or any(
        each.code == "server-state"
        and each.key not in stuck
        and (
            each.key not in cloud.servers
            or cloud.servers[each.key].state in _PASSING
        )
        for each in plan.stranded
    )


def ended(run: Run, journal: Journal) -> tuple[Progress, list[str]]:
    """Return a campaign's last progress, and what it leaves undone."""
    assert run.campaign and run.move_request
    hosts = campaign_journal.hosts(journal)
    abandoned = hosts.begun - _names(run)
    left = [
        f"{name} was taken out of the campaign while disabled: give it back "
        "with undrain once it is well."
        for name in sorted(abandoned)
    ]
    left += [
        f"{name} stays disabled, since "
        + (
            "it could not be enabled."
            if name not in hosts.begun
            else "it was not seen to return."
            if name in hosts.maintained
            else "its maintenance began and did not succeed."
        )
        for name in sorted((hosts.disabled | hosts.begun) - abandoned)
    ]
    starts = campaign_journal.stopped(journal)
    left += (f"{step.server} may still be stopped." for step in starts)
    if names := sorted(_names(run) - hosts.maintained):
        left.append(f"Not maintained: {', '.join(names)}.")
    last = run.campaign
    progress = Progress(
        hosts_done=len(hosts.done),
        left_out=len(_names(run) - hosts.done),
        waves_done=last.waves_done + (len(hosts.done) > last.hosts_done),
    )
    return progress, left
