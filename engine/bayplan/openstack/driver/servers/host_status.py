"""Takes a host's compute service out of service, and puts it back."""

from bayplan.executor.driver_api import DISABLED_IT, Result, StepFailed
from bayplan.openstack.api import Json
from bayplan.openstack.driver.job import Job, TimedOut, is_down

# The note that has the service's last heartbeat as the step began.
_HEARTBEAT = "heartbeat"
_OWN = "Bayplan: "
_MAINTAINED = f"{_OWN}under maintenance"


def disable(job: Job) -> Result:
    """Disable a compute service. If already disabled, its reason is kept.

    A campaign's reason is replaced, so that it leaves a drained host disabled.
    """
    service = job.service(job.task.service)
    reason = service.get("disabled_reason") or ""
    if service["status"] != "disabled" or reason.startswith(_MAINTAINED):
        if job.task.in_campaign:
            job.remember(**{DISABLED_IT: True})
        set_status(job, service, "disabled", _reason(job))
    return Result()


def enable(job: Job) -> Result:
    """Enable a compute service. It undoes only Bayplan's own disabling.

    For a campaign, that is the campaign's own.
    """
    usual = None if job.task.in_campaign else job.limits.step_timeout
    if seconds := job.task.returns_within or usual:
        _await_heartbeat(job, seconds)
    if job.task.stays_disabled:
        return Result()
    service = job.service(job.task.service)
    own = _reason(job) if job.task.in_campaign else _OWN
    reason = service.get("disabled_reason") or ""
    if service["status"] == "disabled" and reason.startswith(own):
        set_status(job, service, "enabled")
    return Result()


def set_status(job: Job, service: Json, status: str, why: str = "") -> None:
    body = {"status": status} | ({"disabled_reason": why} if why else {})
    job.clients.nova.send("PUT", f"/os-services/{service['id']}", body)


def _reason(job: Job) -> str:
    what = _MAINTAINED if job.task.in_campaign else f"{_OWN}drained"
    return f"{what} by plan {job.task.mark.partition('.')[0]}"


def _await_heartbeat(job: Job, seconds: float) -> None:
    """Wait for a new one: Nova calls a host up for a minute after its last.

    Nova's times are compared only with each other, since clocks may differ.
    """
    context, host = job.task.context, job.task.service
    if _HEARTBEAT not in context.notes:
        context.note(**{_HEARTBEAT: job.service(host)["updated_at"]})

    def has_returned() -> bool:
        service = job.service(host)
        new = service["updated_at"] != context.notes[_HEARTBEAT]
        return new and not is_down(service)

    try:
        job.wait_for("its compute service to report", has_returned, seconds)
    except TimedOut:
        raise StepFailed(
            f"its compute service was not seen up within {seconds:g} s"
        ) from None
