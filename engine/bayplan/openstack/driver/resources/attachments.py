"""Moves what was attached by hand from a server to its replacement.

The journal records each attachment from before it is taken from one server
until it is given to the next, so none is lost wherever a plan stops.
"""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator

from oslo_log import log

from bayplan.executor import attachment_notes
from bayplan.executor.driver_api import FOUND, StepFailed
from bayplan.model.attachments import (
    Attachment,
    Attachments,
    Kind,
    by_hand,
    merged,
    of_kind,
    own_ports,
)
from bayplan.model.deployment import Group
from bayplan.model.project_resources import AttachedPort, ServerDetails
from bayplan.openstack.api import Json, Missing, segment
from bayplan.openstack.driver.job import Job
from bayplan.openstack.driver.reading import details
from bayplan.openstack.driver.resources import (
    port_recreation,
    ports,
    volume_attachments,
)

LOG = log.getLogger(__name__)

# These are on a port of Bayplan's, and move without Nova.
ON_PORTS = (Kind.FLOATING_IP, Kind.SECURITY_GROUP)


def read_server(job: Job) -> ServerDetails:
    """Read the server's ports and volumes, which are empty if it is gone."""
    with contextlib.suppress(Missing):
        if server := job.find():
            return details.of_server(job.clients, server)
    return ServerDetails()


def present(job: Job) -> Attachments:
    """Return the server's current attachments, whatever the plan expected."""
    step = job.task.step
    disk = step.member_resources.volume
    return by_hand(read_server(job), step.was, disk.id if disk else None)


def record_taken(job: Job, items: Iterable[Attachment]) -> None:
    """Record attachments as taken, before they are detached."""
    if items := tuple(items):
        given = attachment_notes.given(job.found) - {
            each.key for each in items
        }
        _note(job, merged(taken(job), items), given)


def taken(job: Job) -> Attachments:
    """Return what this step has taken, and not given."""
    return attachment_notes.ungiven(
        job.found, attachment_notes.taken(job.found)
    )


def outstanding(job: Job) -> Attachments:
    """Return what this step and earlier ones have taken, and not given."""
    # A manifest that names groups ends a removal, and its rollback must not.
    undone = (e for e in attachment_notes.taken(job.to_restore) if e.removed)
    awaiting = merged(job.task.handover.awaiting, undone)
    left = attachment_notes.ungiven(job.found, awaiting)
    return merged(left, taken(job))


def record_given(job: Job, items: Iterable[Attachment]) -> None:
    """Record attachments as given: a server has them, or none ever can."""
    if keys := {each.key for each in items}:
        _note(job, taken(job), keys | attachment_notes.given(job.found))


def detach(job: Job) -> None:
    """Detach from a stopped server what its replacement will boot with."""
    for each in taken(job):
        if each.kind is Kind.VOLUME:
            volume_attachments.detach(job, each.id)
        elif each.needs_stop:
            uuid = port_recreation.unplug_and_keep(job, each.id)
            _record_successor(job, each.id, uuid)


def settle_ports(job: Job) -> None:
    """Finish or undo the detach of each port that a failure has cut short."""
    for old, new in port_recreation.settle(job):
        _record_successor(job, old, new)


def give(job: Job, spec: Group | None, items: Attachments) -> None:
    """Attach these to the server, as far as it has ports for them.

    Those that the owner has deleted or reused meanwhile are skipped.
    """
    _attach(job, spec, items)
    record_given(job, items)


def give_all(job: Job, spec: Group | None, items: Attachments) -> None:
    """Like `give`, but fail if a floating IP has no port to go to.

    In a rollback it stays on record: a later step may bring its port back.
    """
    left = _attach(job, spec, items)
    if job.task.undoes:
        items = tuple(each for each in items if each not in left)
    elif stranded := of_kind(left, Kind.FLOATING_IP):
        raise StepFailed(
            f"its {stranded[0]} is on a network that it would leave; "
            "disassociate it first"
        )
    record_given(job, items)


def give_to_peer(job: Job, items: Attachments) -> None:
    handover = job.task.handover
    if items and handover.peer not in (None, job.server):
        peer = dataclasses.replace(job, server=handover.peer or "")
        if peer.find():
            give_all(peer, handover.peer_spec, items)


@contextlib.contextmanager
def changing_ports(job: Job) -> Iterator[None]:
    """Carry floating IPs and security groups over to a server's new ports."""
    record_taken(job, of_kind(present(job), *ON_PORTS))
    yield
    give_all(job, job.spec, of_kind(outstanding(job), *ON_PORTS))


def unavailable(job: Job, item: Attachment) -> str | None:
    """Wait for a volume or port to be free, or say why it will not be."""
    read = _volume_state if item.kind is Kind.VOLUME else _port_state
    state = job.wait_for(f"its {item} to be free", lambda: read(job, item.id))
    return None if state == "usable" else f"its {item} {state}"


def _record_successor(job: Job, old: str, new: str) -> None:
    for each in of_kind(outstanding(job), Kind.PORT):
        if each.id == old != new:
            record_taken(job, [dataclasses.replace(each, id=new)])
            record_given(job, [each])


def _note(job: Job, items: Attachments, given: set[str]) -> None:
    notes = attachment_notes.write(items, given)
    if (found := job.found | notes) != job.found:
        job.task.context.note(**{FOUND: found})


def _attach(job: Job, spec: Group | None, items: Attachments) -> Attachments:
    """Attach these, and return those that the server has no port for."""
    left = tuple(_give_to_ports(job, spec, of_kind(items, *ON_PORTS)))
    for each in of_kind(items, Kind.VOLUME, Kind.PORT):
        if why := unavailable(job, each):
            LOG.warning("Not attached to %s: %s", job.server, why)
        elif each.kind is Kind.VOLUME:
            volume_attachments.attach(job, each.id)
            if each.delete_on_termination:
                job.clients.set_deleted_with_server(job.server, each.id, True)
        else:
            ports.plug(job, each.id)
    if of_kind(items, Kind.ROOT_VOLUME):
        _keep_root_volume(job)
    return left


def _volume_state(job: Job, uuid: str) -> str | None:
    """With an admin's rights, Nova would attach any project's volume."""
    row = job.clients.find_volume(uuid)
    if row is None or row["status"] == "deleting":
        return "has been deleted"
    if not job.clients.owns(row):
        return "has been given away"
    if row["status"].startswith("error"):
        return f"is in {row['status']}"
    if job.server and uuid in volume_attachments.of_server(job):
        return "usable"
    shared = row.get("multiattach") and row["status"] == "in-use"
    if row["status"] == "available" or shared:
        return "usable"
    servers = (each["server_id"] for each in row["attachments"])
    if row["status"] == "in-use" and any(
        not key or job.clients.nova.find(f"/servers/{segment(key)}")
        for key in servers
    ):
        return "is attached elsewhere"
    return None


def _port_state(job: Job, uuid: str) -> str:
    found = job.clients.neutron.find(f"/ports/{segment(uuid)}")
    if found is None or found["port"]["project_id"] != job.clients.project:
        return "has been deleted"
    row = found["port"]
    elsewhere = row["device_id"] != job.server and ports.in_use(job, row)
    return "is attached elsewhere" if elsewhere else "usable"


def _keep_root_volume(job: Job) -> None:
    attached = volume_attachments.of_server(job)
    if root := details.root_volume(job.get(), attached):
        job.clients.set_deleted_with_server(job.server, root, False)


def _give_to_ports(
    job: Job, spec: Group | None, items: Attachments
) -> Iterator[Attachment]:
    """Attach floating IPs and security groups. Yield those with no port."""
    server = read_server(job) if items else ServerDetails()
    own = own_ports(server, spec)
    for each in items:
        candidates = [p for p in own if each.network in (None, p.network)]
        if each.kind is Kind.FLOATING_IP:
            placed = _give_floating_ip(job, each, server, candidates)
        elif each.removed:
            placed = True
            for port in () if spec and spec.security_groups else candidates:
                if port.reserved or not port.preexisting:
                    ports.remove_security_group(job, port.id, each.id)
        else:
            placed = _give_security_group(job, each, candidates)
        if not placed:
            yield each


def _give_floating_ip(
    job: Job,
    address: Attachment,
    server: ServerDetails,
    candidates: list[AttachedPort],
) -> bool:
    path = f"/floatingips/{segment(address.id)}"
    if (found := job.clients.neutron.find(path)) is None:
        return True
    now = found["floatingip"]["port_id"]
    if now not in (None, address.port) or now in (p.id for p in server.ports):
        return True
    for port in candidates:
        for fixed in (each for each in port.addresses if each.version == 4):
            body: Json = {"port_id": port.id, "fixed_ip_address": str(fixed)}
            job.clients.neutron.send("PUT", path, {"floatingip": body})
            return True
    return False


def _give_security_group(
    job: Job, group: Attachment, candidates: list[AttachedPort]
) -> bool:
    if not job.clients.neutron.find(f"/security-groups/{segment(group.id)}"):
        return True
    for port in candidates:
        ports.add_security_group(job, port.id, group.id)
    return bool(candidates)
