"""Keeps a server's power state through a drain, where Nova would not."""

import contextlib
from collections.abc import Callable

from bayplan.executor import resizes
from bayplan.executor.driver_api import Result, StepFailed
from bayplan.model.errors import Unavailable
from bayplan.model.moves import Move
from bayplan.model.step import Action
from bayplan.openstack.driver.job import HOST, Job, is_down
from bayplan.openstack.driver.reading import provenance
from bayplan.openstack.driver.servers import migration, updates
from bayplan.openstack.driver.step_retry import retry_step

# The actions in Nova's log that decide whether a server runs.
_POWER = ("start", "stop", "reboot", "pause", "unpause", "suspend", "resume")


def action_for(move: Move) -> Callable[[Job], Result] | None:
    """Return the function for a step that is not a plain move."""
    if move.action is Action.MIGRATE and move.state == "suspended":
        return _migrate_suspended
    return {Action.STOP: _stop, Action.START: _start}.get(move.action)


def _stop(job: Job) -> Result:
    """What it remembers puts the server on record, before Nova is asked."""
    status = job.wait_idle()["status"]
    if status in ("SHUTOFF", "SUSPENDED") and not job.found:
        return Result()
    if status not in ("ACTIVE", "PAUSED", "SHUTOFF"):
        raise StepFailed(f"it cannot be stopped in place, as it is {status}")
    return updates.stop(job)


def _start(job: Job) -> Result:
    """Start it, unless somebody has started or stopped it since Bayplan."""
    move = job.task.step
    assert isinstance(move, Move)
    log = provenance.action_log(job.clients, job.server)
    last = next((row for row in log if row["action"] in _POWER), None)
    if last and last["user_id"] != job.clients.nova.user():
        return Result()
    job.wait_for(
        "its host to be up", lambda: not is_down(job.service(job.get()[HOST]))
    )
    paused = move.state == "paused"
    return updates.bring_to(job, "PAUSED" if paused else "ACTIVE")


def _migrate_suspended(job: Job) -> Result:
    if not job.found:
        job.remember(status=job.wait_idle()["status"])
    if job.found["status"] != "SUSPENDED":
        # Its owner has resumed it since the plan was made.
        return migration.migrate(job)
    if resizes.MOVE not in job.task.context.notes:
        updates.start(job)
    result = migration.migrate(job)
    updates.bring_to(job, "SUSPENDED")
    return result


def clean_up(job: Job) -> None:
    """After any failure, suspend again a server that was resumed to move."""
    step = job.task.step
    if (
        isinstance(step, Move)
        and action_for(step) is _migrate_suspended
        and job.found.get("status") == "SUSPENDED"
    ):
        with contextlib.suppress(StepFailed, Unavailable):
            retry_step(job, lambda job: updates.bring_to(job, "SUSPENDED"))
