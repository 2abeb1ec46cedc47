"""Making a server."""

import base64
import contextlib
import dataclasses
from collections.abc import Iterator
from http import HTTPStatus

from bayplan.executor.task import HostRejected, Result, StepFailed
from bayplan.model.deployment import MEMBER_KEY, Member, RunState
from bayplan.model.ledger import Kept
from bayplan.openstack.acting import changing, removing
from bayplan.openstack.acting.job import HOST, Job, fault_of
from bayplan.openstack.api import Json, Missing, Refused, segment

# Faults that tell of the host, and not of the server.
_OF_THE_HOST = ("No valid host", "Exceeded maximum number of retries")


def create(job: Job) -> Result:
    task, supervisor = job.task, job.task.supervisor
    found = removing.marked(job, task.mark)
    if supervisor.notes.get("server") not in found:
        # The intent first: an engine that was deposed gets no further.
        supervisor.note(asked=True)
        supervisor.note(server=found[0] if found else _boot(job))
    job = dataclasses.replace(job, server=supervisor.notes["server"])
    try:
        server = _built(job)
    except StepFailed:
        removing.delete_marked(job, task.mark)
        raise
    finally:
        _forget_key(job)
    # A request that timed out may have been carried out after all.
    removing.delete_marked(job, task.mark, but=job.server)
    if (kept := task.step.kept) and kept.root_volume:
        removing.set_deleted_with_server(job, kept.root_volume, True)
    if job.spec.state is RunState.STOPPED:
        changing.stop(job)
    return Result(job.server, server[HOST])


def _built(job: Job) -> Json:
    server = job.idle()
    if server["status"] != "ERROR":
        return server
    if any(words in fault_of(server) for words in _OF_THE_HOST):
        raise HostRejected("Nova turned its host down", fault_of(server))
    raise StepFailed("the build ended in ERROR", fault_of(server))


def _boot(job: Job) -> str:
    task, spec = job.task, job.spec
    member, kept = (
        Member.parse(task.step.server or ""),
        task.step.kept or Kept(spec),
    )
    assert member
    if task.flavor_id is None:
        raise StepFailed(f"no flavor {spec.flavor!r}")
    networks = [{"port": port} for port in kept.ports] or [
        {"uuid": network} for network in job.site.networks(spec)
    ]
    server: Json = {
        "name": member.name,
        "flavorRef": task.flavor_id,
        "host": task.service,
        "hypervisor_hostname": task.node,
        "networks": networks or "auto",
        "metadata": {**dict(spec.metadata), MEMBER_KEY: str(member)},
        "tags": [*spec.tags, removing.tag(task.mark)],
    }
    if not spec.boot_from_volume:
        server["imageRef"] = job.site.image(spec.image)["id"]
    if disks := list(_disks(job, kept)):
        server["block_device_mapping_v2"] = disks
    if spec.user_data_sha256:
        text = task.supervisor.user_data(spec.user_data_sha256)
        server["user_data"] = base64.b64encode(text.encode()).decode()
    if spec.key_name:
        server["key_name"] = _lend_key(job, spec.key_name)
    body: Json = {"server": server}
    if task.server_group_id:
        body["os:scheduler_hints"] = {"group": task.server_group_id}
    try:
        return str(
            job.site.nova.send("POST", "/servers", body)["server"]["id"]
        )
    except Refused as error:
        if error.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN):
            _forget_key(job)
            if error.reason.startswith("Compute host"):
                raise HostRejected(
                    "Nova turned its host down", error.reason
                ) from None
        raise


def _disks(job: Job, kept: Kept) -> Iterator[Json]:
    """Kept volumes outlive a build that fails."""
    spec = job.spec
    if kept.root_volume:
        yield _volume(kept.root_volume) | {"boot_index": 0}
    elif spec.boot_from_volume:
        flavor = job.site.nova.get(
            f"/flavors/{segment(job.task.flavor_id or '')}"
        )
        yield _volume(job.site.image(spec.image)["id"]) | {
            "boot_index": 0,
            "source_type": "image",
            "volume_size": spec.volume_gb or max(1, flavor["flavor"]["disk"]),
            "delete_on_termination": True,
        }
    if kept.volumes and not spec.boot_from_volume:
        yield _volume(job.site.image(spec.image)["id"]) | {
            "boot_index": 0,
            "source_type": "image",
            "destination_type": "local",
            "delete_on_termination": True,
        }
    yield from map(_volume, kept.volumes)


def _volume(uuid: str) -> Json:
    return {
        "uuid": uuid,
        "source_type": "volume",
        "destination_type": "volume",
        "delete_on_termination": False,
    }


def _lend_key(job: Job, name: str) -> str:
    """Nova boots only with the caller's own key pairs, so copy the user's."""
    task, nova = job.task, job.site.nova
    if task.user is None:
        return name
    if nova.find(f"/os-keypairs/{_key_name(job)}") is None:
        key = job.site.public_key(name, task.user)
        pair = {"name": _key_name(job), "public_key": key}
        nova.send("POST", "/os-keypairs", {"keypair": pair})
    return _key_name(job)


def _forget_key(job: Job) -> None:
    if job.spec.key_name and job.task.user:
        with contextlib.suppress(Missing):
            job.site.nova.send("DELETE", f"/os-keypairs/{_key_name(job)}")


def _key_name(job: Job) -> str:
    return f"bayplan-{job.task.mark.replace('.', '-')}"
