"""Giving a server its reserved ports and its disk, and taking them away.

What was attached by hand goes with them.
"""

from bayplan.executor.task import Result
from bayplan.model.attachments import Kind, of_kind
from bayplan.openstack.driver.job import Job
from bayplan.openstack.driver.reading import (
    details,
    provenance,
    resource_listing,
)
from bayplan.openstack.driver.resources import (
    attachments,
    ports,
    volume_attachments,
    volumes,
)
from bayplan.openstack.driver.resources.attachments import ON_PORTS
from bayplan.openstack.driver.servers import fencing


def attach(job: Job) -> Result:
    member_resources = job.task.step.member_resources
    job.idle()
    if member_resources.ports:
        # For its new ports.
        groups = of_kind(attachments.present(job), Kind.SECURITY_GROUP)
        attachments.take(job, groups)
    for port in member_resources.ports:
        ports.plug(job, ports.ready(job, port)["id"])
    if volume := member_resources.volume:
        uuid = volumes.look(job, volume)["id"]
        if uuid not in volume_attachments.of_server(job):
            volumes.free(job, volume)
        volume_attachments.attach(job, uuid)
    attachments.give(job, job.spec, attachments.outstanding(job))
    dress(job)
    return Result()


def detach(job: Job) -> Result:
    task = job.task
    fencing.require(job.clients, job.look())
    if task.handover.successor_due:
        job.idle()
        found = attachments.present(job)
        attachments.take(
            job, (e for e in found if e.needs_stop or e.kind in ON_PORTS)
        )
        attachments.detach(job)
        _detach_member_resources(job)
    elif task.step.member_resources:
        job.idle()
        with attachments.changing_ports(job):
            _detach_member_resources(job)
    else:
        # Its replacement is ready for its floating IPs.
        attachments.take(job, of_kind(attachments.present(job), *ON_PORTS))
        attachments.give_to_peer(job, attachments.taken(job))
    return Result()


def dress(job: Job) -> None:
    """Pass a server's tags and name on to its ports and its volumes."""
    for row in ports.of_server(job):
        ports.dress(job, row)
    attached = volume_attachments.of_server(job)
    root = details.root_volume(job.look(), attached)
    for uuid in attached:
        found = job.clients.cinder.find(f"/volumes/{uuid}")
        if found and (
            uuid == root or resource_listing.volume_of(found["volume"])
        ):
            volumes.dress(job, found["volume"])


def _detach_member_resources(job: Job) -> None:
    member_resources = job.task.step.member_resources
    if member_resources.volume:
        uuid = volumes.look(job, member_resources.volume)["id"]
        volume_attachments.detach(job, uuid)
    for port in member_resources.ports:
        row = ports.ensure(job, port)
        take = ports.pull if provenance.owner_s_labels(row) else ports.unplug
        take(job, row["id"])
        ports.ensure(job, port)
