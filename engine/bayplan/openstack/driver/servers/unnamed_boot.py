"""Gets a server to its host when a member boots it, who cannot name one.

BayplanFilter steers such a boot. Without it Nova chooses, and the server is
then moved with an admin's rights.
"""

import contextlib
from collections.abc import Iterator

from oslo_concurrency import lockutils

from bayplan.executor.driver_api import NeedsReplan, StepFailed
from bayplan.openstack.api import Json
from bayplan.openstack.driver.job import HOST, Job
from bayplan.openstack.driver.servers import migration

# Seconds between checks that the run still wants the step.
_POLL = 0.5


@contextlib.contextmanager
def turn(job: Job) -> Iterator[None]:
    """Boot a run's servers one at a time, if Nova is to choose their hosts.

    Otherwise two could each land on the other's host, and neither could move.
    """
    if not job.clients.lacks_role or job.task.steered:
        yield
        return
    run = job.task.mark.partition(".")[0]
    lock = lockutils.internal_lock(f"boots of {run}")
    while not lock.acquire(timeout=_POLL):
        job.task.context.sleep(0.01, "its turn to boot")
    try:
        yield
    finally:
        lock.release()


def settle(job: Job, server: Json) -> Json:
    """Return a new server once it is on a host where it may stay."""
    task = job.task
    if not (job.clients.lacks_role and task.names_host):
        return server
    if server[HOST] == task.service:
        return server
    try:
        migration.migrate(job)
    except NeedsReplan as error:
        if not task.context.accepts(job.wait_settled("move")[HOST]):
            raise StepFailed(
                "Nova chose a host that the rules do not allow, and would "
                "not move it",
                f"{error.detail or error}. A member cannot name a host: "
                "enable BayplanFilter in Nova, which steers the boot.",
            ) from None
    return job.get()
