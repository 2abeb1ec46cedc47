"""Attaches and detaches a member's reserved ports and persistent disk.

What was attached by hand moves with them.
"""

from bayplan.executor.driver_api import Result
from bayplan.model.attachments import Kind, of_kind
from bayplan.openstack.driver.job import Job
from bayplan.openstack.driver.reading import (
    details,
    resource_listing,
)
from bayplan.openstack.driver.resources import (
    attachments,
    ports,
    reservations,
    volume_attachments,
    volumes,
)
from bayplan.openstack.driver.resources.attachments import ON_PORTS
from bayplan.openstack.driver.servers import fencing


def attach(job: Job) -> Result:
    resources = job.task.step.member_resources
    attachments.settle_ports(job)
    job.wait_idle()
    if resources.ports:
        # Its new ports need the security groups that were added by hand.
        groups = of_kind(attachments.present(job), Kind.SECURITY_GROUP)
        attachments.record_taken(job, groups)
    for port in resources.ports:
        ports.plug(job, reservations.ready(job, port)["id"])
    if volume := resources.volume:
        uuid = volumes.get(job, volume)["id"]
        if uuid not in volume_attachments.of_server(job):
            volumes.free(job, volume)
        volume_attachments.attach(job, uuid)
    attachments.give(job, job.spec, attachments.outstanding(job))
    apply_tags(job)
    return Result()


def detach(job: Job) -> Result:
    task = job.task
    fencing.require(job.clients, job.get())
    if task.handover.successor_due:
        job.wait_idle()
        found = attachments.present(job)
        leaving = (e for e in found if e.needs_stop or e.kind in ON_PORTS)
        attachments.record_taken(job, leaving)
        attachments.detach(job)
        _detach_member_resources(job)
    elif task.step.member_resources:
        job.wait_idle()
        with attachments.changing_ports(job):
            _detach_member_resources(job)
    else:
        # Its replacement is ready for its floating IPs.
        on_ports = of_kind(attachments.present(job), *ON_PORTS)
        attachments.record_taken(job, on_ports)
        attachments.give_to_peer(job, attachments.taken(job))
    return Result()


def apply_tags(job: Job) -> None:
    """Apply a server's tags and DNS name to its ports, and tags to volumes."""
    for row in ports.of_server(job):
        ports.apply_tags(job, row)
    attached = volume_attachments.of_server(job)
    root = details.root_volume(job.get(), attached)
    for uuid in attached:
        volume = job.clients.find_volume(uuid)
        if volume and (
            uuid == root or resource_listing.volume_of(job.clients, volume)
        ):
            volumes.apply_tags(job, volume)


def _detach_member_resources(job: Job) -> None:
    resources = job.task.step.member_resources
    if volume := resources.volume:
        volume_attachments.detach(job, volumes.get(job, volume)["id"])
    for port in resources.ports:
        reservations.take_off(job, port)
