"""Changing a server where it stands."""

import contextlib

from bayplan.executor.task import Result, StepFailed
from bayplan.model.deployment import MEMBER_KEY, RunState
from bayplan.openstack.api import Missing, segment
from bayplan.openstack.driver.images import tenant_images
from bayplan.openstack.driver.job import Job
from bayplan.openstack.driver.resources import attach, networking
from bayplan.openstack.driver.servers import balancer_config

_WAKING = {"SHUTOFF": "os-start", "PAUSED": "unpause", "SUSPENDED": "resume"}
_LULLING = {"PAUSED": "pause", "SUSPENDED": "suspend"}


def start(job: Job) -> Result:
    return bring_to(job, "ACTIVE")


def stop(job: Job) -> Result:
    return bring_to(job, "SHUTOFF")


def shut_off(job: Job) -> Result:
    if job.idle()["status"] in _LULLING:
        _wake(job)
    if job.look()["status"] != "SHUTOFF":
        job.act("os-stop")
    return _ending(job, "stop", "SHUTOFF")


def restart(job: Job) -> Result:
    gently = job.idle()["status"] == "ACTIVE"
    body = {"type": "SOFT" if gently else "HARD"}
    job.act_once("restart", "reboot", "reboot", body)
    return _ending(job, "restart", "ACTIVE")


def rebuild(job: Job) -> Result:
    server, undoing = job.idle(), job.task.undoes is not None
    had, broken = server["image"]["id"], server["status"] == "ERROR"
    # Since the server was built, the name may have passed to another image.
    original = job.to_restore.get("image")
    image = had if original == had else job.image(original or job.spec.image)
    if had != image or (broken and not undoing):
        job.remember(image=had)
        tenant_images.rebuild(job, image)
    elif broken and not job.found:
        # Nova's scheduler turned the new image down, so the disk is whole.
        restart(job)
    if job.idle()["image"]["id"] != image:
        raise StepFailed("Nova could not rebuild it", job.fault(job.look()))
    if job.found:
        job.remember(erased=True)
    job.settled("rebuild")
    if job.spec.state is RunState.STOPPED:
        # A server that was in ERROR comes back running.
        shut_off(job)
    return Result()


def update(job: Job) -> Result:
    """Metadata and tags that no manifest named are left as they are."""
    nova, spec, was = job.clients.nova, job.spec, job.task.step.was
    assert was
    server, wanted, tags = job.idle(), dict(spec.metadata), set(spec.tags)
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
        attach.dress(job)
    if was.balancer != spec.balancer:
        job.task.context.sleep(
            balancer_config.refresh(job), "its load balancers to settle"
        )
    return Result()


def adopt(job: Job) -> Result:
    job.idle()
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
    job.remember(status=job.idle()["status"])
    if (before := job.to_restore.get("status")) in ("ACTIVE", *_WAKING):
        status = before
    if status == "SHUTOFF":
        return shut_off(job)
    if status == "ACTIVE":
        return _wake(job)
    if job.look()["status"] != status:
        _wake(job)
        job.act(_LULLING[status])
    return _ending(job, _LULLING[status], status)


def _wake(job: Job) -> Result:
    if action := _WAKING.get(job.idle()["status"]):
        job.act(action)
    return _ending(job, "start", "ACTIVE")


def _ending(job: Job, doing: str, status: str) -> Result:
    if (found := job.settled(doing)["status"]) != status:
        raise StepFailed(f"after the {doing} it is {found}")
    return Result()
