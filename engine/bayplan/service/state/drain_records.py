"""What drains have done that is to be undone when their hosts are back.

The records outlast the runs that made them, and the engine.
"""

from collections.abc import Collection

from bayplan.executor.driver_api import FOUND
from bayplan.model.awkward import StoppedServer
from bayplan.model.cloud import Cloud
from bayplan.model.moves import Move, MovePlan, RuleKey
from bayplan.model.run import JournalEntry, StepStatus
from bayplan.model.step import Action
from bayplan.service.state.snapshot import RegionState
from bayplan.store.records import Change

# The kinds of finding.
_STOPPED = "stopped"
_BENT = "bent"


def stopped(state: RegionState) -> frozenset[StoppedServer]:
    return frozenset(
        StoppedServer(key, found["host"], found["state"])
        for (key,), found in state.found(_STOPPED).items()
    )


def bent_for(state: RegionState) -> frozenset[tuple[RuleKey, str]]:
    found = _bent(state).items()
    return frozenset((rule, host) for rule, hosts in found for host in hosts)


def _bent(state: RegionState) -> dict[RuleKey, frozenset[str]]:
    """Return the rules that are bent, each with the hosts it was bent for."""
    return {
        RuleKey(*name): frozenset(found["hosts"])
        for name, found in state.found(_BENT).items()
    }


def note_step(change: Change, entry: JournalEntry) -> None:
    """Record a server just before it is stopped, until it is started."""
    step = entry.step
    if not (isinstance(step, Move) and step.key and step.in_place):
        return
    if step.action is Action.START and entry.status is StepStatus.DONE:
        change.findings[_STOPPED, (step.key,)] = None
    elif step.action is Action.STOP and FOUND in entry.notes:
        state = entry.notes[FOUND]["status"].lower()
        found = {"host": step.host, "state": state}
        change.findings[_STOPPED, (step.key,)] = found


def note_plan(state: RegionState, change: Change, plan: MovePlan) -> None:
    """Record the rules that a plan is about to bend."""
    before = _bent(state)
    for rule in (each.rule for each in plan.bent):
        hosts = before.get(rule, frozenset()).union(plan.vacated)
        change.findings[_BENT, tuple(rule)] = {"hosts": sorted(hosts)}


def forget_settled(
    state: RegionState,
    change: Change,
    cloud: Cloud,
    hosts: Collection[str],
    plan: MovePlan,
) -> None:
    """Drop what the plan of some hosts' return has no need to undo."""
    for each in stopped(state):
        server = cloud.servers.get(each.key)
        started = not server or server.state in ("active", "paused")
        if started and each.host in hosts:
            change.findings[_STOPPED, (each.key,)] = None
    broken = {each.rule for each in (*plan.bent, *plan.still_broken)}
    for rule, before in _bent(state).items():
        left = sorted(before.difference(hosts))
        if len(left) < len(before) and rule not in {*broken, *plan.repaired}:
            found = {"hosts": left} if left else None
            change.findings[_BENT, tuple(rule)] = found
