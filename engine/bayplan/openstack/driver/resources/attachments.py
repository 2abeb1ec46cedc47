"""Taking from a server what was attached by hand, and giving it to the next.

The journal has each thing from before it is taken until it has been given, so
none is forgotten, wherever a plan stops.
"""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator

from oslo_log import log

from bayplan.executor import handover_notes
from bayplan.executor.task import FOUND, StepFailed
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
from bayplan.openstack.driver.resources import ports, volume_attachments

LOG = log.getLogger(__name__)

# These are on a port of Bayplan's, and move without Nova.
ON_PORTS = (Kind.FLOATING_IP, Kind.SECURITY_GROUP)


def survey(job: Job) -> ServerDetails:
    """A server that has gone has nothing."""
    with contextlib.suppress(Missing):
        if server := job.find():
            return details.of_server(job.clients, server)
    return ServerDetails()


def present(job: Job) -> Attachments:
    """Return what the step's server has now, whatever the plan knew of."""
    step = job.task.step
    disk = step.member_resources.volume
    return by_hand(survey(job), step.was, disk.id if disk else None)


def take(job: Job, things: Iterable[Attachment]) -> None:
    """Put things on record, before anything is done to them."""
    if things := tuple(things):
        given = handover_notes.given(job.found) - {each.key for each in things}
        _note(job, merged(taken(job), things), given)


def taken(job: Job) -> Attachments:
    """Return what this step has taken, and not given."""
    return handover_notes.ungiven(job.found, handover_notes.taken(job.found))


def outstanding(job: Job) -> Attachments:
    """The same, with what earlier steps have left for the member."""
    left = handover_notes.ungiven(job.found, job.task.handover.awaiting)
    return merged(left, taken(job))


def settle(job: Job, things: Iterable[Attachment]) -> None:
    """Take things off the record: a server has them, or nobody can."""
    if keys := {each.key for each in things}:
        _note(job, taken(job), keys | handover_notes.given(job.found))


def detach(job: Job) -> None:
    """Take from a stopped server what its replacement is to boot with."""
    for each in taken(job):
        if each.kind is Kind.VOLUME:
            volume_attachments.detach(job, each.id)
        elif each.needs_stop and (uuid := ports.pull(job, each.id)) != each.id:
            take(job, [dataclasses.replace(each, id=uuid)])
            settle(job, [each])


def give(job: Job, spec: Group | None, things: Attachments) -> None:
    """See that a server has these, as far as it has ports for them.

    What the owner has deleted or put to other use meanwhile is passed over.
    """
    _place(job, spec, things)
    settle(job, things)


def give_all(job: Job, spec: Group | None, things: Attachments) -> None:
    """The same, but a floating IP that cannot follow fails the step.

    In a rollback it stays on record: a later step may bring its port back.
    """
    left = _place(job, spec, things)
    if job.task.undoes:
        things = tuple(each for each in things if each not in left)
    elif cut_off := of_kind(left, Kind.FLOATING_IP):
        raise StepFailed(
            f"its {cut_off[0]} is on a network that it would leave; "
            "disassociate it first"
        )
    settle(job, things)


def give_to_peer(job: Job, things: Attachments) -> None:
    handover = job.task.handover
    if things and handover.peer not in (None, job.server):
        peer = dataclasses.replace(job, server=handover.peer or "")
        if peer.find():
            give_all(peer, handover.peer_spec, things)


@contextlib.contextmanager
def changing_ports(job: Job) -> Iterator[None]:
    """Carry floating IPs and security groups over to a server's new ports."""
    take(job, of_kind(present(job), *ON_PORTS))
    yield
    give_all(job, job.spec, of_kind(outstanding(job), *ON_PORTS))


def unavailable(job: Job, thing: Attachment) -> str | None:
    """Wait for a volume or port to be free, or say why it will not be."""
    look = _volume_state if thing.kind is Kind.VOLUME else _port_state
    state = job.until(f"its {thing} to be free", lambda: look(job, thing.id))
    return None if state == "usable" else f"its {thing} {state}"


def _note(job: Job, things: Attachments, given: set[str]) -> None:
    notes = handover_notes.write(things, given)
    if (found := job.found | notes) != job.found:
        job.task.context.note(**{FOUND: found})


def _place(job: Job, spec: Group | None, things: Attachments) -> Attachments:
    """Return those that the server has no port for."""
    left = tuple(_give_to_ports(job, spec, of_kind(things, *ON_PORTS)))
    for each in of_kind(things, Kind.VOLUME, Kind.PORT):
        if why := unavailable(job, each):
            LOG.warning("Not attached to %s: %s", job.server, why)
        elif each.kind is Kind.VOLUME:
            _give_volume(job, each)
        else:
            ports.plug(job, each.id)
    if of_kind(things, Kind.ROOT_VOLUME):
        _spare_root(job)
    return left


def _volume_state(job: Job, uuid: str) -> str | None:
    """With an admin's rights, Nova would attach any project's volume."""
    found = job.clients.cinder.find(f"/volumes/{segment(uuid)}")
    if found is None or (row := found["volume"])["status"] == "deleting":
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


def _give_volume(job: Job, volume: Attachment) -> None:
    volume_attachments.attach(job, volume.id)
    if volume.delete_on_termination:
        volume_attachments.set_deleted_with_server(
            job.clients, job.server, volume.id, True
        )


def _spare_root(job: Job) -> None:
    attached = volume_attachments.of_server(job)
    if root := details.root_volume(job.look(), attached):
        volume_attachments.set_deleted_with_server(
            job.clients, job.server, root, False
        )


def _give_to_ports(
    job: Job, spec: Group | None, things: Attachments
) -> Iterator[Attachment]:
    """Yield those that there is no port for."""
    server = survey(job) if things else ServerDetails()
    own = own_ports(server, spec)
    for each in things:
        suited = [p for p in own if each.network in (None, p.network)]
        if each.kind is Kind.FLOATING_IP:
            placed = _give_floating_ip(job, each, server, suited)
        else:
            placed = _give_security_group(job, each, suited)
        if not placed:
            yield each


def _give_floating_ip(
    job: Job,
    address: Attachment,
    server: ServerDetails,
    suited: list[AttachedPort],
) -> bool:
    path = f"/floatingips/{segment(address.id)}"
    if (found := job.clients.neutron.find(path)) is None:
        return True
    now = found["floatingip"]["port_id"]
    if now not in (None, address.port) or any(
        port.id == now for port in server.ports
    ):
        return True
    for port in suited:
        for fixed in (each for each in port.addresses if each.version == 4):
            body: Json = {"port_id": port.id, "fixed_ip_address": str(fixed)}
            job.clients.neutron.send("PUT", path, {"floatingip": body})
            return True
    return False


def _give_security_group(
    job: Job, group: Attachment, suited: list[AttachedPort]
) -> bool:
    if not job.clients.neutron.find(f"/security-groups/{segment(group.id)}"):
        return True
    for port in suited:
        ports.add_security_group(job, port.id, group.id)
    return bool(suited)
