"""Waiting for a server to be healthy, and to stay so."""

from bayplan.executor import probes
from bayplan.executor.driver_api import Abandoned, Result, StepFailed
from bayplan.model.deployment import Probe
from bayplan.openstack.driver.job import Job
from bayplan.openstack.driver.reading import details

_INTERVAL = 1.0
_POWER = "OS-EXT-STS:power_state"
_RUNNING = 1


def check(job: Job) -> Result:
    context, health = job.task.context, job.spec.health
    deadline = context.now() + health.timeout
    while problem := _why_unhealthy(job):
        if context.now() >= deadline:
            raise StepFailed(
                f"it was not healthy within {health.timeout} s: {problem}"
            )
        _sleep(job, f"it to be healthy: {problem}")
    healthy_since = context.now()
    while context.now() < healthy_since + health.watch:
        _sleep(job, f"it to stay healthy for {health.watch} s")
        if problem := _why_unhealthy(job):
            lasted = context.now() - healthy_since
            raise StepFailed(
                f"it was healthy for only {lasted:.0f} s: {problem}"
            )
    return Result()


def _sleep(job: Job, awaits: str) -> None:
    if job.task.context.is_stopping():
        raise Abandoned
    job.task.context.sleep(_INTERVAL, awaits)


def _why_unhealthy(job: Job) -> str | None:
    server, health = job.get(), job.spec.health
    if server["status"] == "ERROR":
        raise StepFailed("it is in ERROR", job.fault(server))
    if server["status"] not in ("ACTIVE", "VERIFY_RESIZE"):
        return f"it is {server['status']}"
    if server[_POWER] != _RUNNING:
        return "it is not running"
    if health.probe is Probe.STATE:
        return None
    addresses = details.addresses_of(server)
    return probes.why_unhealthy(health, addresses, job.limits.probe_networks)
