"""Retries a step, with backoff, while an OpenStack API is failing."""

import random
from collections.abc import Callable
from http import HTTPStatus

from oslo_log import log

from bayplan.executor.driver_api import Result, StepFailed, Task
from bayplan.model.errors import Unavailable
from bayplan.openstack.api import Refused
from bayplan.openstack.driver.job import InDownCell, Job

LOG = log.getLogger(__name__)

_TRANSIENT = (
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.CONFLICT,
    HTTPStatus.TOO_MANY_REQUESTS,
)
# Seconds between attempts.
_FIRST_WAIT = 1.0
_LONGEST_WAIT = 30.0


def retry_step(job: Job, attempt: Callable[[Job], Result]) -> Result:
    """Retry on transient errors for [executor] retry_time, then fail."""
    task, context, limit = job.task, job.task.context, job.limits.retry_time
    wait, since = _FIRST_WAIT, None
    while True:
        began = context.now()
        try:
            return attempt(job)
        except Unavailable as error:
            now = context.now()
            # An error after a long attempt starts a new retry period.
            if since is None or now - began > limit:
                wait, since = _FIRST_WAIT, now
            if not _is_transient(error) or now - since >= limit:
                raise _failure(task, error) from None
            LOG.warning("Trying step %s again: %s", task.mark, error)
            awaits = (
                "its cell, which is down"
                if isinstance(error, InDownCell)
                else "the cloud's APIs to answer"
            )
        # Jitter, so that steps which failed together do not retry together.
        context.sleep(wait * random.uniform(0.5, 1), awaits)
        wait = min(wait * 2, _LONGEST_WAIT)


def _is_transient(error: Unavailable) -> bool:
    status = getattr(error, "status", None)
    # Nova's guards on a kind of server answer 409 too, and never relent.
    if isinstance(error, Refused) and "not supported" in error.reason:
        return error.status >= 500
    return status is None or status >= 500 or status in _TRANSIENT


def _failure(task: Task, error: Unavailable) -> StepFailed:
    """Build the failure. A tenant sees only 4xx reasons that name no host."""
    if isinstance(error, InDownCell):
        return StepFailed(
            "its cell is down, so Nova cannot act on it", str(error)
        )
    if not isinstance(error, Refused):
        return StepFailed("the cloud's APIs did not answer", str(error))
    names = filter(None, [task.service, task.node, task.step.source, "host"])
    own = error.status < 500 and not any(
        name.lower() in error.reason.lower() for name in names
    )
    reason = f": {error.reason.rstrip('.')}" if own and error.reason else ""
    return StepFailed(
        f"the cloud answered HTTP {error.status}{reason}",
        ": ".join(filter(None, [str(error), error.reason])),
    )
