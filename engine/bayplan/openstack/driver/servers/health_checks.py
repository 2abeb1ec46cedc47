"""Waiting for a server to be healthy, and to stay so."""

from bayplan.executor import probes
from bayplan.executor.task import Abandoned, Result, StepFailed
from bayplan.model.deployment import Probe
from bayplan.openstack.driver.job import Job

_INTERVAL = 1.0
_POWER = "OS-EXT-STS:power_state"
_RUNNING = 1


def check(job: Job) -> Result:
    context, health = job.task.context, job.spec.health
    deadline = context.now() + health.timeout
    while trouble := _trouble(job):
        if context.now() >= deadline:
            raise StepFailed(
                f"it was not healthy within {health.timeout} s: {trouble}"
            )
        _rest(job, f"it to be healthy: {trouble}")
    well_since = context.now()
    while context.now() < well_since + health.watch:
        _rest(job, f"it to stay healthy for {health.watch} s")
        if trouble := _trouble(job):
            lasted = context.now() - well_since
            raise StepFailed(
                f"it was healthy for only {lasted:.0f} s: {trouble}"
            )
    return Result()


def _rest(job: Job, awaits: str) -> None:
    if job.task.context.giving_up():
        raise Abandoned
    job.task.context.sleep(_INTERVAL, awaits)


def _trouble(job: Job) -> str | None:
    server, health = job.look(), job.spec.health
    if server["status"] == "ERROR":
        raise StepFailed("it is in ERROR", job.fault(server))
    if server["status"] not in ("ACTIVE", "VERIFY_RESIZE"):
        return f"it is {server['status']}"
    if server[_POWER] != _RUNNING:
        return "it is not running"
    if health.probe is Probe.STATE:
        return None
    addresses = (
        a["addr"] for each in server["addresses"].values() for a in each
    )
    return probes.trouble(health, addresses, job.limits.probe_networks)
