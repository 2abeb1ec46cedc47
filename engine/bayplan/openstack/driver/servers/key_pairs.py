"""Copies a user's key pair, since Nova boots only with its caller's own."""

import contextlib

from bayplan.openstack.api import Missing, segment
from bayplan.openstack.driver.job import Job


def copy_for_boot(job: Job, name: str) -> str:
    """Return the name to boot with."""
    task, nova, copy = job.task, job.clients.nova, _name(job.task.mark)
    if task.user is None:
        return name
    if nova.find(_path(job, task.mark)) is None:
        key = job.clients.public_key(name, task.user)
        pair = {"name": copy, "public_key": key}
        if user := job.clients.delegate_user:
            pair["user_id"] = user
        nova.send("POST", "/os-keypairs", {"keypair": pair})
    return copy


def delete_copy(job: Job, mark: str) -> None:
    """Delete any copy that the create with this mark has made."""
    spec = job.task.step.spec or job.task.step.was
    if spec and spec.key_name and job.task.user:
        with contextlib.suppress(Missing):
            job.clients.nova.send("DELETE", _path(job, mark))


def _path(job: Job, mark: str) -> str:
    user = job.clients.delegate_user
    whose = f"?user_id={segment(user)}" if user else ""
    return f"/os-keypairs/{_name(mark)}{whose}"


def _name(mark: str) -> str:
    return f"bayplan-{mark.replace('.', '-')}"
