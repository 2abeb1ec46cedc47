"""Following a live migration to its end, and aborting one that stalls.

Nova allows hours for a large server, and queues those that leave one host. So
a step's time limit counts only the time in which nothing is copied.
"""

import math
from http import HTTPStatus

from bayplan.executor.driver_api import Cancelled, StepFailed
from bayplan.openstack.api import Json, Refused
from bayplan.openstack.driver.job import (
    HOST,
    TASK,
    Job,
    StallDetector,
    TimedOut,
    is_idle,
)

# The note that says why the migration is being aborted.
_ABORTING = "aborting"
_ABORTABLE = ("preparing", "running")
# Before this microversion's release, aborting a queued migration may leave the
# server migrating for good, with room claimed on both hosts.
_ABORTS_QUEUED = "2.91"
_TOO_LATE = (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)


def follow(job: Job) -> None:
    """Return when the step's live migration has ended, if it has one."""
    context = job.task.context
    if _ABORTING in context.notes:
        _abort(job, StepFailed(context.notes[_ABORTING]))
        return
    try:
        _Follower(job).follow()
    except StepFailed as error:
        if job.find() is None:
            raise
        context.note(**{_ABORTING: str(error)})
        _abort(job, error)


class _Follower:
    def __init__(self, job: Job) -> None:
        self._job, self._detector = job, StallDetector(job)
        self._now = job.task.context.now
        self._row: Json = {}
        self._progressed_at = self._now()

    def follow(self) -> None:
        self._job.wait_for(self._awaits, self._has_ended, math.inf)

    def _has_ended(self) -> bool:
        server = self._job.get()
        if server.get(TASK) != "migrating":
            return True
        self._detector.check(server)
        before, self._row = self._row, _current(self._job) or {}
        queued = self._row.get("status") == "queued"
        if queued or _progress(self._row) != _progress(before):
            self._progressed_at = self._now()
        limit = self._job.limits.step_timeout
        if self._now() - self._progressed_at >= limit:
            raise TimedOut(
                f"its live migration made no progress for {limit:g} s"
            )
        return False

    def _awaits(self) -> str:
        state = self._row.get("status", "starting")
        total = _sum(self._row, "total")
        if state == "running" and total:
            # Round to 10%, since each change of this text is a database write.
            left = math.ceil(10 * _sum(self._row, "remaining") / total)
            state = f"{10 * left}% left to copy"
        return f"its live migration ({state}){self._detector.wait_suffix}"


def _abort(job: Job, cause: StepFailed) -> None:
    """Return if the server arrived all the same, and otherwise raise."""
    asked: set[tuple[int, str]] = set()

    def has_ended(server: Json) -> bool:
        if is_idle(server):
            return True
        row = _current(job)
        # A request is lost if the migration is just changing its status.
        if row and _is_abortable(job, row["status"]):
            if (row["id"], row["status"]) not in asked:
                _ask_to_abort(job, row)
            asked.add((row["id"], row["status"]))
        return False

    try:
        server = job.follow("its live migration to be aborted", has_ended)
    except StepFailed as error:
        kind = Cancelled if isinstance(error, Cancelled) else type(cause)
        how = "was asked to abort it" if asked else "could not abort it"
        raise kind(
            f"{cause}. Nova {how} and has not ended it, so it may yet arrive",
            cause.detail or error.detail,
        ) from None
    if server[HOST] != job.task.service:
        state = "is in ERROR" if server["status"] == "ERROR" else "stays"
        raise type(cause)(
            f"{cause}. The migration was aborted, and the server {state} "
            "where it was",
            cause.detail,
        )


def _is_abortable(job: Job, status: str) -> bool:
    if status == "queued":
        return job.clients.nova.supports(_ABORTS_QUEUED)
    return status in _ABORTABLE


def _ask_to_abort(job: Job, row: Json) -> None:
    try:
        job.clients.nova.send("DELETE", f"{job.path}/migrations/{row['id']}")
    except Refused as error:
        if error.status not in _TOO_LATE:
            raise


def _current(job: Job) -> Json | None:
    found = job.clients.nova.find(f"{job.path}/migrations")
    rows: list[Json] = found["migrations"] if found else []
    return max(rows, key=lambda row: row["id"], default=None)


def _progress(row: Json) -> tuple[object, ...]:
    """Use bytes processed: bytes remaining rise as the guest writes memory."""
    return row.get("status"), _sum(row, "processed")


def _sum(row: Json, what: str) -> int:
    return sum(row.get(f"{k}_{what}_bytes") or 0 for k in ("memory", "disk"))
