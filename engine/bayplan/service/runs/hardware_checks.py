"""Reads hosts' cells and devices again, and waits for Nova to free them.

A server's pins and devices can stay taken after it has left, until its host's
next audit.
"""

from collections.abc import Callable, Collection

from bayplan.executor.journal import Journal
from bayplan.model.cloud import UNREAD, Cloud
from bayplan.model.draft import Draft
from bayplan.model.run import StepStatus
from bayplan.model.step import Step
from bayplan.tracker.tracker import Tracker

AWAITS = "Nova to free the CPUs and devices of a server that has left"
# Seconds: Nova's default update_resources_interval, and time for it to run.
_AUDIT = 75
_PAUSE = 3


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
