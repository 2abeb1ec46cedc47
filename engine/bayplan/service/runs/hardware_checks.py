"""Reads hosts' cells and devices again, and waits for Nova to free them.

A server's pins and devices can stay taken after it has left, until its host's
next audit.
"""

from collections.abc import Callable, Collection

from bayplan.executor.journal import Journal
from bayplan.model.cloud import UNREAD, Cloud
from bayplan.model.draft import Draft
from bayplan.model.moves import Move
from bayplan.model.run import JournalEntry, StepStatus
from bayplan.model.step import Action, Step
from bayplan.planner.verify import preconditions
from bayplan.tracker.tracker import Tracker

AWAITS = "Nova to free the CPUs and devices of a server that has left"
# Seconds: Nova's default update_resources_interval, and time for it to run.
_AUDIT = 75
_PAUSE = 3


def hosts_at_stake(cloud: Cloud, journal: Journal, step: Step) -> list[str]:
    """Return the hosts whose arrivals must still fit for a step to begin.

    A delete cannot be undone, so it answers for the arrivals that wait for
    its cells, and for its server's replacement.
    """
    slots = [] if isinstance(step, Move) and step.shelved else [step.takes]
    if step.action is Action.DELETE:
        freed = step.frees.host if step.frees and step.frees.claim else None
        slots = [
            slot
            for each in journal.having(StepStatus.PENDING)
            if (slot := each.step.takes)
            and (slot.host == freed or each.step.server == step.server)
        ]
    hosts = {slot.host for slot in slots if slot and slot.guest}
    fleet = cloud.fleet
    return sorted(h for h in hosts if h in fleet and fleet[h].has_claims)


def chain(journal: Journal, step: Step, host: str) -> list[JournalEntry]:
    """Return the other steps that have yet to end their work on a host."""
    return [
        each
        for status in (StepStatus.STARTED, StepStatus.PENDING)
        for each in journal.having(status)
        if each.step.id != step.id
        and any(
            slot and slot.host == host and (slot.guest or slot.claim)
            for slot in (each.step.takes, each.step.frees)
        )
    ]


def misfit(
    tracker: Tracker,
    cloud_now: Callable[[], Cloud],
    host: str,
    step: Step,
    later: Collection[Step],
    sleep: Callable[[float, str], None],
) -> Step | None:
    """Read a host again, and return the first arrival that might fail."""

    def faults(cloud: Cloud) -> int:
        found = preconditions.claims(cloud, host, step, later)
        if any(not claim for _, claim in found):
            return 2
        # An audit midway could change Nova's choice once more.
        return any(s.takes and s.takes.claim != c for s, c in found)

    cloud = settled(tracker, cloud_now, [host], faults, sleep)
    found = preconditions.claims(cloud, host, step, later)
    return next((each for each, claim in found if not claim), None)


def settled(
    tracker: Tracker,
    cloud_now: Callable[[], Cloud],
    hosts: Collection[str],
    faults: Callable[[Cloud], int],
    sleep: Callable[[float, str], None],
) -> Cloud:
    """Return the cloud, once an audit would not lessen a count of faults."""
    waited = 0
    while True:
        tracker.reread((), hosts)
        cloud = cloud_now()
        found = faults(cloud) if waited < _AUDIT else 0
        if not found or faults(_audited(cloud, hosts)) >= found:
            return cloud
        sleep(_PAUSE, AWAITS)
        waited += _PAUSE


def until_audited(journal: Journal, step: Step, now: float) -> float:
    """Return for how long a host may keep, unseen, what this run has freed."""
    guest = step.takes and step.takes.guest
    if not (guest and guest.needs_hardware):
        return 0
    ends = (
        each.ended_at.timestamp() + _AUDIT - now
        for each in journal.having(StepStatus.DONE)
        if each.ended_at
        and (slot := each.step.frees)
        and slot.host == step.host
        and (slot.guest or slot.claim)
    )
    return max([0, *ends])


def _audited(cloud: Cloud, hosts: Collection[str]) -> Cloud:
    """Leave out the claims of no server that is there."""
    draft = Draft(cloud)
    for host in hosts:
        allocations = cloud.allocations.get(host, {})
        for key in cloud.hardware_claims.get(host, ()):
            if key == UNREAD or key not in cloud.occupants(host):
                draft.allocate(host, key, allocations.get(key, {}))
    return draft.build()
