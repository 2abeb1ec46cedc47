"""Creates a server."""

import base64
import contextlib
import dataclasses
import itertools
from collections.abc import Iterator
from http import HTTPStatus

from bayplan.executor import attachment_notes
from bayplan.executor.driver_api import (
    STEP_HINT,
    HostRejected,
    Result,
    StepFailed,
)
from bayplan.model.attachments import (
    DEFAULT_GROUPS,
    Attachment,
    Attachments,
    Kind,
    by_hand,
    merged,
    of_kind,
)
from bayplan.model.deployment import MEMBER_KEY, Member, RunState
from bayplan.model.errors import Unavailable
from bayplan.model.ledger import Kept
from bayplan.openstack.api import Json, Refused
from bayplan.openstack.driver.images import image_lookup, tenant_images
from bayplan.openstack.driver.job import HOST, Job
from bayplan.openstack.driver.reading import provenance
from bayplan.openstack.driver.reading.resource_listing import KEPT
from bayplan.openstack.driver.resources import (
    attach,
    attachments,
    networking,
    ports,
    reservations,
    volumes,
)
from bayplan.openstack.driver.servers import (
    balancer_config,
    deletion,
    detachment,
    key_pairs,
    unnamed_boot,
    updates,
)

_REJECTED = "Nova turned its host down"
# Build faults that are the host's, and not the server's.
_HOST_FAULTS = ("No valid host", "Exceeded maximum number of retries")


def create(job: Job) -> Result:
    with unnamed_boot.turn(job):
        return _create(job)


def _create(job: Job) -> Result:
    task, context = job.task, job.task.context
    if noted := context.notes.get("server"):
        # A list leaves out the servers of a down cell, where this raises.
        dataclasses.replace(job, server=noted).find()
    found = deletion.marked(job, task.mark)
    if context.notes.get("server") not in found:
        # Commit before the boot, so that a deposed leader stops here.
        context.note(asked=context.notes.get("asked", 0) + 1)
        context.note(server=found[0] if found else _boot(job))
    job = dataclasses.replace(job, server=context.notes["server"])
    try:
        server = unnamed_boot.settle(job, _wait_for_build(job))
    except StepFailed:
        deletion.delete_marked(job, task.mark)
        raise
    finally:
        key_pairs.delete_copy(job, task.mark)
    # A request that timed out may have been carried out after all.
    deletion.delete_marked(job, task.mark, but=job.server)
    made = _our_ports(job)
    tenant_images.finish_boot(job, server)
    spec, kept = job.spec, task.step.kept
    items = attachments.outstanding(job)
    _secure_reused_ports(job, items)
    if spec.tags or task.step.member_resources or kept or items:
        attach.apply_tags(job)
    if spec.balancer:
        balancer_config.refresh(job)
    if spec.state is RunState.STOPPED:
        updates.shut_off(job)
    # This comes last, since it removes the attachments from the journal.
    if kept:
        detachment.restore_root(job, kept)
    attachments.give_all(job, spec, merged(items, _groups_of_original(job)))
    return Result(job.server, server[HOST], ports=made)


def clean_up(job: Job) -> None:
    """Remove what a failed create has left. If not, a rollback will."""
    mark, kept = job.task.mark, job.task.step.kept
    root = kept and kept.root_volume
    with contextlib.suppress(StepFailed, Unavailable):
        for server in deletion.marked(job, mark):
            if root:
                job.clients.set_deleted_with_server(server, root, False)
        deletion.delete_marked(job, mark)
        key_pairs.delete_copy(job, mark)
        tenant_images.clean_up(job, mark)


def _our_ports(job: Job) -> frozenset[str]:
    """Return the dynamic ports that Nova made for this boot, or an earlier."""
    kept = job.task.step.kept.ports if job.task.step.kept else ()
    passed = {each.id for each in attachments.outstanding(job)}
    passed.update(kept, attachment_notes.given(job.found))
    labels = {r["id"]: r["description"] for r in ports.of_server(job)}
    new = {uuid for uuid, text in labels.items() if not text} - passed
    log = provenance.action_log(job.clients, job.server) if new else []
    if provenance.attached_by_hand(job.clients, log):
        new = set()
    return frozenset(new.union(u for u in kept if labels.get(u) == KEPT))


def _boot_groups(job: Job) -> list[str]:
    """Return the groups for Nova's ports. Without any, it uses `default`."""
    if job.spec.security_groups:
        return job.clients.security_groups(job.spec.security_groups)
    items = merged(attachments.outstanding(job), _groups_of_original(job))
    on_all = [e for e in of_kind(items, Kind.SECURITY_GROUP) if not e.network]
    if not any(each.removed for each in on_all):
        return []
    known = {row["id"] for row in job.clients.all_security_groups()}
    return [e.id for e in on_all if e.id in known and not e.removed]


def _secure_reused_ports(job: Job, items: Attachments) -> None:
    """Set groups on reused ports. Nova does so only on those it makes."""
    kept, named = job.task.step.kept, job.task.handover.security_groups
    if kept and kept.ports:
        if kept.spec.security_groups != job.spec.security_groups:
            stale = kept.spec.security_groups or DEFAULT_GROUPS
            networking.update_groups(job, stale)
    elif any(each.primary for each in items) and named - {*DEFAULT_GROUPS}:
        networking.update_groups(job, named)


def _groups_of_original(job: Job) -> Attachments:
    """Return groups added to the original by hand, for the health check."""
    handover = job.task.handover
    if handover.peer is None:
        return ()
    original = dataclasses.replace(job, server=handover.peer)
    found = attachments.read_server(original)
    return of_kind(by_hand(found, handover.peer_spec), Kind.SECURITY_GROUP)


def _wait_for_build(job: Job) -> Json:
    server = job.wait_idle()
    if server["status"] != "ERROR":
        task = job.task
        chosen = not task.names_host and server[HOST] != task.service
        if chosen and not task.context.accepts(server[HOST]):
            raise StepFailed(
                "Nova chose a host that the rules do not allow",
                "A server on a sharing provider cannot be sent to a named "
                "host. Enable BayplanFilter in Nova, which steers it.",
            )
        return server
    fault = job.fault(server)
    if any(words in fault for words in _HOST_FAULTS):
        raise HostRejected(_REJECTED, fault)
    raise StepFailed("the build ended in ERROR", fault)


def _boot(job: Job) -> str:
    task, spec = job.task, job.spec
    member = Member.parse(task.step.server or "")
    kept = task.step.kept or Kept(spec)
    assert member
    if task.flavor_id is None:
        raise StepFailed(f"no flavor {spec.flavor!r}")
    flavor = job.clients.flavor(task.flavor_id)
    items = _to_boot_with(job, kept)
    networks = list(_interfaces(job, kept, of_kind(items, Kind.PORT)))
    kept = dataclasses.replace(
        kept,
        root_volume=_root_volume(job, kept),
        volumes=tuple(each.id for each in of_kind(items, Kind.VOLUME)),
    )
    if volume := task.step.member_resources.volume:
        own = volumes.free(job, volume)["id"]
        kept = dataclasses.replace(kept, volumes=(own, *kept.volumes))
    server: Json = {
        "name": member.name,
        "flavorRef": task.flavor_id,
        "networks": networks or ("none" if spec.networks else "auto"),
        "metadata": {**dict(spec.metadata), MEMBER_KEY: str(member)},
        "tags": [*spec.tags, deletion.tag(task.mark)],
    }
    named = task.names_host and not job.clients.lacks_role
    if named:
        server |= {"host": task.service, "hypervisor_hostname": task.node}
    if task.zone:
        server["availability_zone"] = task.zone
    if not spec.boot_from_volume:
        server["imageRef"] = _image(job)
    if disks := list(_disks(job, kept, flavor)):
        server["block_device_mapping_v2"] = disks
    if text := _user_data(job):
        server["user_data"] = base64.b64encode(text.encode()).decode()
    only_ports = networks and all("port" in n for n in networks)
    # Nova gives them only to the ports that it makes.
    if not only_ports and (groups := _boot_groups(job)):
        server["security_groups"] = [{"name": uuid} for uuid in groups]
    if spec.key_name:
        server["key_name"] = key_pairs.copy_for_boot(job, spec.key_name)
    body: Json = {"server": tenant_images.safe_boot(job, server)}
    hints = {} if named else {STEP_HINT: task.mark}
    if task.server_group_id:
        hints["group"] = task.server_group_id
    if hints:
        body["os:scheduler_hints"] = hints
    try:
        created = job.clients.in_project().nova.send("POST", "/servers", body)
        return str(created["server"]["id"])
    except Refused as error:
        if error.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN):
            key_pairs.delete_copy(job, task.mark)
            if error.reason.startswith("Compute host"):
                raise HostRejected(_REJECTED, error.reason) from None
        raise


def _to_boot_with(job: Job, kept: Kept) -> Attachments:
    """Return the volumes and ports that earlier servers have left for it."""
    awaited = of_kind(attachments.outstanding(job), Kind.VOLUME, Kind.PORT)
    items = merged(awaited, (Attachment(Kind.VOLUME, v) for v in kept.volumes))
    checked = ((each, attachments.unavailable(job, each)) for each in items)
    missing = {each: why for each, why in checked if why}
    lost = [each for each in awaited if each in missing]
    if lost and not job.task.undoes:
        # Fail once, so that the owner learns that they are missing.
        attachments.record_given(job, lost)
        reasons = ", and ".join(missing[each] for each in lost)
        raise StepFailed(f"{reasons}; apply again to go on without")
    return tuple(each for each in items if each not in missing)


def _root_volume(job: Job, kept: Kept) -> str | None:
    """Return the root volume to reuse: a kept one, or the original's."""
    if root := kept.root_volume:
        # With an admin's rights, Nova would attach any project's volume.
        row = job.clients.find_volume(root)
        if row and not job.clients.owns(row):
            raise StepFailed(f"its volume {root} has been given away")
        return root
    had: str | None = job.to_restore.get("root")
    if had and not attachments.unavailable(job, Attachment(Kind.VOLUME, had)):
        return had
    return None


def _image(job: Job) -> str:
    """Return the image id. A rollback uses the original's, if it exists."""
    if had := job.to_restore.get("image"):
        with contextlib.suppress(StepFailed):
            return job.image(had)
    return job.image(job.spec.image)


def _user_data(job: Job) -> str | None:
    if job.spec.balancer:
        return balancer_config.user_data(job, _networks(job))
    digest = job.spec.user_data_sha256
    return digest and job.task.context.user_data(digest)


def _interfaces(job: Job, kept: Kept, given: Attachments) -> Iterator[Json]:
    """Yield networks in manifest order. A reserved port may come later."""
    spec, left = job.spec, list(kept.ports)
    extra = [port for port in given if port.id not in left]
    for port in extra:
        ports.clear_binding(job, port.id)
    rows = [_if_usable(job, uuid) for uuid in left]
    if not all(rows):
        # A kept port is missing, so match the rest by network, not position.
        left = []
        extra[:0] = (
            Attachment(Kind.PORT, r["id"], None, r["network_id"], primary=True)
            for r in rows
            if r
        )
    reserved = {p.network: p for p in job.task.step.member_resources.ports}
    if spec.reserving or not left:
        words = spec.networks or itertools.repeat("")
        dynamic = ["", *spec.dynamic_networks]
        for word, network in zip(words, _networks(job), strict=False):
            own = [p for p in extra if p.primary and p.network == network]
            if word not in dynamic:
                if network in reserved:
                    row = reservations.ready(job, reserved[network])
                    yield {"port": row["id"]}
            elif left:
                yield {"port": left.pop(0)}
            elif own:
                extra.remove(own[0])
                yield {"port": own[0].id}
            else:
                yield {"uuid": network}
    yield from ({"port": port} for port in left)
    yield from ({"port": port.id} for port in extra)


def _if_usable(job: Job, port: str) -> Json | None:
    if attachments.unavailable(job, Attachment(Kind.PORT, port)):
        return None
    return dict(job.clients.neutron.get(f"/ports/{port}")["port"])


def _networks(job: Job) -> list[str]:
    """Return network ids. A rollback defaults to those the original had."""
    spec = job.spec
    if had := job.to_restore.get("networks"):
        spec = dataclasses.replace(spec, networks=spec.networks or tuple(had))
    return job.clients.networks(spec)


def _disks(job: Job, kept: Kept, flavor: Json) -> Iterator[Json]:
    """Yield the block device mappings. Kept volumes outlive a failed build."""
    spec = job.spec
    if kept.root_volume:
        yield _volume(kept.root_volume) | {"boot_index": 0}
    elif spec.boot_from_volume:
        image = image_lookup.show(job.clients, _image(job))
        yield _volume(image["id"]) | {
            "boot_index": 0,
            "source_type": "image",
            "volume_size": image_lookup.root_gb(image, spec, flavor["disk"]),
            "delete_on_termination": True,
        }
    if kept.volumes and not spec.boot_from_volume:
        yield _volume(_image(job)) | {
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
