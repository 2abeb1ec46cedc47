"""Changing a server where it stands."""

import contextlib
from collections import Counter

from bayplan.executor.task import Result, StepFailed
from bayplan.model.deployment import MEMBER_KEY
from bayplan.openstack.acting.job import Job
from bayplan.openstack.api import Json, Missing, segment

_WAKING = {"SHUTOFF": "os-start", "PAUSED": "unpause", "SUSPENDED": "resume"}


def start(job: Job) -> Result:
    if action := _WAKING.get(job.idle()["status"]):
        job.act(action)
    return _ending(job, "start", "ACTIVE")


def stop(job: Job) -> Result:
    if job.idle()["status"] in ("PAUSED", "SUSPENDED"):
        start(job)
    if job.look()["status"] != "SHUTOFF":
        job.act("os-stop")
    return _ending(job, "stop", "SHUTOFF")


def restart(job: Job) -> Result:
    gently = job.idle()["status"] == "ACTIVE"
    body = {"type": "SOFT" if gently else "HARD"}
    job.act_once("restart", "reboot", "reboot", body)
    return _ending(job, "restart", "ACTIVE")


def rebuild(job: Job) -> Result:
    image, server = job.site.image(job.spec.image)["id"], job.idle()
    if server["image"]["id"] != image or server["status"] == "ERROR":
        job.act_once("rebuild", "rebuild", "rebuild", {"imageRef": image})
    if job.settled("rebuild")["image"]["id"] != image:
        raise StepFailed("Nova could not rebuild it")
    return Result()


def update(job: Job) -> Result:
    """Metadata and tags that no manifest named are left as they are."""
    nova, spec, was = job.site.nova, job.spec, job.task.step.was
    assert was
    server, wanted = job.idle(), dict(spec.metadata)
    for key in dict(was.metadata).keys() - wanted.keys():
        _unset(job, key)
    if not wanted.items() <= server["metadata"].items():
        nova.send("POST", f"{job.path}/metadata", {"metadata": wanted})
    tags = set(server["tags"]).difference(was.tags).union(spec.tags)
    if tags != set(server["tags"]):
        nova.send("PUT", f"{job.path}/tags", {"tags": sorted(tags)})
    if sorted(was.networks) != sorted(spec.networks):
        _reconnect(job)
    return Result()


def adopt(job: Job) -> Result:
    job.idle()
    body = {"metadata": {MEMBER_KEY: job.task.step.server}}
    job.site.nova.send("POST", f"{job.path}/metadata", body)
    return Result()


def disown(job: Job) -> Result:
    _unset(job, MEMBER_KEY)
    return Result()


def _unset(job: Job, key: str) -> None:
    with contextlib.suppress(Missing):
        job.site.nova.send("DELETE", f"{job.path}/metadata/{segment(key)}")


def _reconnect(job: Job) -> None:
    """Join the new networks before leaving the old."""
    nova, path = job.site.nova, f"{job.path}/os-interface"

    def interfaces() -> list[Json]:
        return list(nova.get(path)["interfaceAttachments"])

    wanted = Counter(job.site.networks(job.spec))
    for network in (
        wanted - Counter(i["net_id"] for i in interfaces())
    ).elements():
        nova.send("POST", path, {"interfaceAttachment": {"net_id": network}})
    count = wanted.total()
    for interface in interfaces():
        wanted[interface["net_id"]] -= 1
        if wanted[interface["net_id"]] < 0:
            with contextlib.suppress(Missing):
                nova.send("DELETE", f"{path}/{interface['port_id']}")
    job.until("it to leave a network", lambda: len(interfaces()) <= count)


def _ending(job: Job, doing: str, status: str) -> Result:
    if (found := job.settled(doing)["status"]) != status:
        raise StepFailed(f"after the {doing} it is {found}")
    return Result()
