"""Copies a user's key pair, since Nova boots only with its caller's own."""

import contextlib

from bayplan.openstack.api import Missing
from bayplan.openstack.driver.job import Job


def copy_for_boot(job: Job, name: str) -> str:
    """Return the name to boot with."""
    task, nova, copy = job.task, job.clients.nova, _name(job.task.mark)
    if task.user is None:
        return name
    if nova.find(f"/os-keypairs/{copy}") is None:
        key = job.clients.public_key(name, task.user)
        pair = {"name": copy, "public_key": key}
        nova.send("POST", "/os-keypairs", {"keypair": pair})
    return copy


def delete_copy(job: Job, mark: str) -> None:
    """Delete any copy that the create with this mark has made."""
    spec = job.task.step.spec or job.task.step.was
    if spec and spec.key_name and job.task.user:
        with contextlib.suppress(Missing):
            job.clients.nova.send("DELETE", f"/os-keypairs/{_name(mark)}")


def _name(mark: str) -> str:
    return f"bayplan-{mark.replace('.', '-')}"
