"""Changes a server in place: power state, image, metadata and tags."""

import contextlib

from bayplan.executor.driver_api import Result, StepFailed
from bayplan.model.deployment import MEMBER_KEY, RunState
from bayplan.openstack.api import Missing, segment
from bayplan.openstack.driver.images import tenant_images
from bayplan.openstack.driver.job import Job
from bayplan.openstack.driver.resources import attach, networking
from bayplan.openstack.driver.servers import balancer_config

_STARTING = {"SHUTOFF": "os-start", "PAUSED": "unpause", "SUSPENDED": "resume"}
_PAUSING = {"PAUSED": "pause", "SUSPENDED": "suspend"}


def start(job: Job) -> Result:
    return bring_to(job, "ACTIVE")


def stop(job: Job) -> Result:
    return bring_to(job, "SHUTOFF")


def shut_off(job: Job) -> Result:
    if job.wait_idle()["status"] in _PAUSING:
        _activate(job)
    if job.get()["status"] != "SHUTOFF":
        job.act("os-stop")
    return _expect_status(job, "stop", "SHUTOFF")


def restart(job: Job) -> Result:
    soft = job.wait_idle()["status"] == "ACTIVE"
    body = {"type": "SOFT" if soft else "HARD"}
    job.act_once("restart", "reboot", "reboot", body)
    return _expect_status(job, "restart", "ACTIVE")


def rebuild(job: Job) -> Result:
    server, undoing = job.wait_idle(), job.task.undoes is not None
    had, broken = server["image"]["id"], server["status"] == "ERROR"
    # Since the server was built, the name may have passed to another image.
    original = job.to_restore.get("image")
    image = had if original == had else job.image(original or job.spec.image)
    if had != image or (broken and not undoing):
        job.remember(image=had)
        tenant_images.rebuild(job, image)
    elif broken and not job.found:
        # The scheduler rejected the new image, so the disk is intact.
        restart(job)
    if job.wait_idle()["image"]["id"] != image:
        raise StepFailed("Nova could not rebuild it", job.fault(job.get()))
    if job.found:
        job.remember(erased=True)
    job.wait_settled("rebuild")
    if job.spec.state is RunState.STOPPED:
        # A server that was in ERROR comes back running.
        shut_off(job)
    return Result()


def update(job: Job) -> Result:
    """Update in place. Metadata and tags that no manifest named are kept."""
    nova, spec, was = job.clients.nova, job.spec, job.task.step.was
    assert was
    server, wanted, tags = job.wait_idle(), dict(spec.metadata), set(spec.tags)
    job.remember(
        metadata={k: v for k, v in server["metadata"].items() if k in wanted},
        tags=sorted(tags.intersection(server["tags"])),
    )
    wanted |= job.to_restore.get("metadata", {})
    wanted[MEMBER_KEY] = str(job.task.step.server)
    tags.update(job.to_restore.get("tags", ()))
    for key in dict(was.metadata).keys() - wanted.keys():
        _unset(job, key)
    if not wanted.items() <= server["metadata"].items():
        nova.send("POST", f"{job.path}/metadata", {"metadata": wanted})
    tags |= set(server["tags"]).difference(was.tags)
    if tags != set(server["tags"]):
        nova.send("PUT", f"{job.path}/tags", {"tags": sorted(tags)})
    rewired = networking.update(job)
    if rewired or was.tags != spec.tags:
        attach.apply_tags(job)
    if was.balancer != spec.balancer:
        balancer_config.settle(job)
    return Result()


def adopt(job: Job) -> Result:
    job.wait_idle()
    body = {"metadata": {MEMBER_KEY: job.task.step.server}}
    job.clients.nova.send("POST", f"{job.path}/metadata", body)
    return Result()


def disown(job: Job) -> Result:
    _unset(job, MEMBER_KEY)
    return Result()


def _unset(job: Job, key: str) -> None:
    with contextlib.suppress(Missing):
        job.clients.nova.send("DELETE", f"{job.path}/metadata/{segment(key)}")


def bring_to(job: Job, status: str) -> Result:
    job.remember(status=job.wait_idle()["status"])
    if (before := job.to_restore.get("status")) in ("ACTIVE", *_STARTING):
        status = before
    if status == "SHUTOFF":
        return shut_off(job)
    if status == "ACTIVE":
        return _activate(job)
    if job.get()["status"] != status:
        _activate(job)
        job.act(_PAUSING[status])
    return _expect_status(job, _PAUSING[status], status)


def _activate(job: Job) -> Result:
    if action := _STARTING.get(job.wait_idle()["status"]):
        job.act(action)
    return _expect_status(job, "start", "ACTIVE")


def _expect_status(job: Job, doing: str, status: str) -> Result:
    if (found := job.wait_settled(doing)["status"]) != status:
        raise StepFailed(f"after the {doing} it is {found}")
    return Result()
