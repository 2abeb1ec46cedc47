"""Changing a server's networks and security groups, but none added by hand."""

from collections import Counter
from collections.abc import Collection

from bayplan.model.attachments import DEFAULT_GROUPS, own_ports, primary_ports
from bayplan.model.deployment import Group
from bayplan.model.project_resources import AttachedPort
from bayplan.openstack.api import Json
from bayplan.openstack.driver.job import Job
from bayplan.openstack.driver.reading import provenance
from bayplan.openstack.driver.resources import (
    attachments,
    port_recreation,
    ports,
)


def update(job: Job) -> bool:
    """Apply the spec's networks and groups. Say whether ports changed."""
    was, spec = job.task.step.was, job.spec
    assert was
    rewired = (differ(was, spec) or _lacks_a_network(job)) and reconnect(job)
    reached = not job.task.undoes or "security_groups" in job.to_restore
    if reached and (was.security_groups or spec.security_groups):
        update_groups(job, was.security_groups or DEFAULT_GROUPS)
    return rewired


def differ(was: Group, spec: Group) -> bool:
    if sorted(was.networks) != sorted(spec.networks):
        return True
    return sorted(was.dynamic_networks) != sorted(spec.dynamic_networks)


def reconnect(job: Job) -> bool:
    """Attach the new networks, and then detach the old.

    Reserved ports have steps of their own.
    """
    if job.task.undoes and "networks" not in job.to_restore:
        return False
    wanted = Counter(
        job.to_restore["networks"]
        if job.task.undoes
        else job.clients.dynamic_networks(job.spec)
    )
    if "leaving" not in job.found:
        _note_port_changes(job, wanted)
    with attachments.changing_ports(job):
        had = Counter(port.network for port in _interfaces(job))
        for network in (wanted - had).elements():
            body = {"interfaceAttachment": {"net_id": network}}
            path = f"{job.path}/os-interface"
            made = job.clients.nova.send("POST", path, body)
            ports.record_dynamic(job, made["interfaceAttachment"]["port_id"])
        for port in _interfaces(job):
            if _was_added(job.found, port):
                if _is_ours(job, port):
                    ports.mark_as_ours(job, port.id)
                ports.set_security_groups(job, port.id, DEFAULT_GROUPS)
        for uuid in job.found["leaving"]:
            if uuid in job.found.get("theirs", ()):
                port_recreation.unplug_and_keep(job, uuid)
            else:
                ports.unplug(job, uuid)
                ports.discard(job, uuid)
    return True


def update_groups(job: Job, stale: Collection[str]) -> None:
    """Change only the security groups and ports that manifests name."""
    own = own_ports(attachments.read_server(job), job.spec)
    job.remember(security_groups={p.id: list(p.security_groups) for p in own})
    before = job.to_restore.get("security_groups", {})
    for port in own:
        ports.set_security_groups(job, port.id, stale, before.get(port.id))


def _lacks_a_network(job: Job) -> bool:
    """One may have been removed by hand, or put back by the step to undo."""
    if "networks" in job.found or job.task.undoes:
        return True
    named = job.spec.dynamic_networks
    server = attachments.read_server(job) if named else None
    return bool(server and len(primary_ports(server, job.spec)) < len(named))


def _interfaces(job: Job) -> list[AttachedPort]:
    return [p for p in attachments.read_server(job).ports if not p.reserved]


def _note_port_changes(job: Job, wanted: Counter[str]) -> None:
    """Note which ports to detach, while they can be told from the new ones."""
    server = attachments.read_server(job)
    interfaces = [port for port in server.ports if not port.reserved]
    had = Counter(port.network for port in interfaces)
    if job.task.undoes:
        ours = [p for p in interfaces if _was_added(job.to_restore, p)]
        surplus = had - wanted
    else:
        ours = primary_ports(server, job.task.step.was)
        surplus = Counter(port.network for port in ours) - wanted
    # Nova would delete one from `server add network`, so that stays.
    made = ports.ours(job)
    ours = [port for port in ours if port.preexisting or port.id in made]
    leaving = []
    for port in ours:
        surplus[port.network] -= 1
        if surplus[port.network] >= 0:
            leaving.append(port.id)
    job.remember(
        networks=list(had.elements()),
        interfaces=[port.id for port in interfaces],
        joining=list((wanted - had).elements()),
        leaving=leaving,
        theirs=[uuid for uuid in leaving if uuid not in made],
    )


def _is_ours(job: Job, port: AttachedPort) -> bool:
    """Record a new port whose answer was lost, if nobody else added one."""
    if port.id not in (ports.on_record(job) or ()):
        log = provenance.action_log(job.clients, job.server)
        if provenance.attached_by_hand(job.clients, log):
            return False
        ports.record_dynamic(job, port.id)
    return True


def _was_added(notes: Json, port: AttachedPort) -> bool:
    """Say whether the step with these notes had Nova make a port."""
    return (
        not port.preexisting
        and port.id not in notes.get("interfaces", ())
        and port.network in notes.get("joining", [port.network])
    )
