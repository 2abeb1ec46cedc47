"""Attaches, detaches and changes ports, and records which are Bayplan's."""

import contextlib
from collections.abc import Collection
from http import HTTPStatus

from bayplan.executor.driver_api import (
    DYNAMIC_PORTS,
    RESERVED_PORTS,
    StepFailed,
)
from bayplan.model.addresses import Address
from bayplan.model.attachments import DEFAULT_GROUPS
from bayplan.model.deployment import Member
from bayplan.model.project_resources import Port
from bayplan.openstack.api import Json, Missing, Refused, segment
from bayplan.openstack.driver.clients import ProjectClients
from bayplan.openstack.driver.job import Job
from bayplan.openstack.driver.reading import provenance, resource_listing
from bayplan.openstack.driver.reading.resource_listing import KEPT, RESERVED

UNBOUND = {"device_id": "", "device_owner": "", "binding:host_id": ""}


def on_record(job: Job) -> Collection[str] | None:
    """Return the server's entry in MemberRecords.ports, as it is by now."""
    noted: Json = job.task.context.notes.get(DYNAMIC_PORTS, {})
    return noted.get(job.server, job.task.records.ports.get(job.server))


def ours(job: Job) -> set[str]:
    return provenance.our_ports(job.clients, job.find(), on_record(job))


def record_dynamic(job: Job, uuid: str) -> None:
    """Record that one more of the server's ports was made for Bayplan."""
    context, had = job.task.context, on_record(job)
    if uuid not in (had or ()):
        ids = sorted([uuid, *(ours(job) - {uuid} if had is None else had)])
        noted = context.notes.get(DYNAMIC_PORTS, {}) | {job.server: ids}
        context.note(**{DYNAMIC_PORTS: noted})


def record_reserved(job: Job, row: Json) -> Port:
    """Record a port as its member's, in place of any with its addresses."""
    context, owner = job.task.context, Member.parse(row["name"])
    addresses = resource_listing.addresses_of(row)
    port = Port(row["network_id"], addresses, owner, id=row["id"])
    noted = context.notes.get(RESERVED_PORTS, {})
    doc = {port.network: {"id": port.id, "addresses": [*map(str, addresses)]}}
    if noted | doc != noted:
        context.note(**{RESERVED_PORTS: noted | doc})
    return port


def plug(job: Job, uuid: str) -> None:
    """Attach a port, unless the server has it. No other server may have it."""
    if all(row["id"] != uuid for row in of_server(job)):
        clear_binding(job, uuid)
        body = {"interfaceAttachment": {"port_id": uuid}}
        job.clients.nova.send("POST", f"{job.path}/os-interface", body)


def clear_binding(job: Job, uuid: str) -> None:
    """Clear the binding and DNS name that a free port's last server left."""
    row = job.clients.neutron.get(f"/ports/{uuid}")["port"]
    if row["device_id"] or row.get("dns_name"):
        unbind(job.clients, uuid)


def unplug(job: Job, uuid: str) -> None:
    """Detach a port. Nova deletes it, if it made it for this server."""

    def detached() -> bool:
        return all(row["id"] != uuid for row in of_server(job))

    if not detached():
        with contextlib.suppress(Missing):
            job.clients.nova.send("DELETE", f"{job.path}/os-interface/{uuid}")
        job.wait_for("its port to be detached", detached)


def unbind(
    clients: ProjectClients, uuid: str, description: str | None = None
) -> None:
    """Unbind a port, so that it outlives a server about to be deleted."""
    labels = {"description": description} if description else {}
    body = {"port": UNBOUND | labels}
    with contextlib.suppress(Missing):
        row = clients.neutron.send("PUT", f"/ports/{uuid}", body)["port"]
        clear_dns_name(clients, row)


def binding_of(row: Json) -> Json:
    """Return all that `unbind` changes."""
    keys = (*UNBOUND, "description", "dns_name")
    return {key: row[key] for key in keys if key in row}


def put_back(job: Job, uuid: str, binding: Json) -> None:
    found = job.clients.neutron.find(f"/ports/{uuid}")
    if found and not found["port"]["device_id"]:
        update(job, found["port"], **binding)


def mark_as_ours(job: Job, uuid: str) -> None:
    update(job, {"id": uuid}, description=KEPT)


def discard(job: Job, uuid: str) -> None:
    """Delete a port that had been kept, once no server has it."""
    with contextlib.suppress(Missing):
        row = job.clients.neutron.get(f"/ports/{uuid}")["port"]
        used = row["device_id"] or row["name"]
        if row["description"] == KEPT and not used:
            job.clients.neutron.send("DELETE", f"/ports/{uuid}")


def clear_dns_name(clients: ProjectClients, row: Json) -> None:
    """Nova refuses a port whose DNS name is not the server's hostname."""
    if row.get("dns_name"):
        body = {"port": {"dns_name": ""}}
        clients.neutron.send("PUT", f"/ports/{row['id']}", body)


def of_server(job: Job) -> list[Json]:
    # Any project can give a port of its own this server's id.
    query = {"device_id": job.server, "project_id": job.clients.project}
    return list(job.clients.neutron.get("/ports", None, **query)["ports"])


def apply_tags(job: Job, row: Json) -> None:
    """Give a port its server's tags and DNS name."""
    was, member = job.task.step.was, Member.parse(job.task.step.server or "")
    assert member
    old = was.tags if was else ()
    stale = row["tags"] if row["description"] == RESERVED else old
    tags = set(row["tags"]).difference(stale).union(job.spec.tags)
    if tags != set(row["tags"]):
        path = f"/ports/{row['id']}/tags"
        job.clients.neutron.send("PUT", path, {"tags": sorted(tags)})
    # Without Neutron's DNS extension, a port has no such field.
    if row.get("dns_name", member.hostname) != member.hostname:
        update(job, row, dns_name=member.hostname)


def set_security_groups(
    job: Job,
    uuid: str,
    stale: Collection[str],
    had: Collection[str] | None = None,
) -> None:
    """Give a port the specification's groups in place of the stale ones.

    A rollback says which it `had`, and neither adds others nor removes those.
    """
    row = job.clients.neutron.get(f"/ports/{uuid}")["port"]
    if not row.get("port_security_enabled", True):
        return
    words = job.spec.security_groups or DEFAULT_GROUPS
    wanted = set(job.clients.security_groups(words))
    known = job.clients.all_security_groups()
    old = {r["id"] for r in known if r["id"] in stale or r["name"] in stale}
    if had is not None:
        wanted, old = wanted.intersection(had), old.difference(had)
    groups = set(row["security_groups"]) - old | wanted
    if groups != set(row["security_groups"]):
        update(job, row, security_groups=sorted(groups))


def add_security_group(job: Job, uuid: str, group: str) -> None:
    row = job.clients.neutron.get(f"/ports/{uuid}")["port"]
    groups = row.get("security_groups", ())
    if row.get("port_security_enabled", True) and group not in groups:
        update(job, row, security_groups=[*groups, group])


def remove_security_group(job: Job, uuid: str, name: str) -> None:
    row = job.clients.neutron.get(f"/ports/{uuid}")["port"]
    known = job.clients.all_security_groups()
    old = {each["id"] for each in known if each["name"] == name}
    if not old.isdisjoint(groups := row.get("security_groups", ())):
        update(job, row, security_groups=sorted(set(groups) - old))


def associate(job: Job, floating_ip: str, **link: str | None) -> None:
    path = f"/floatingips/{floating_ip}"
    job.clients.neutron.send("PUT", path, {"floatingip": link})


def fixed_ips(
    addresses: Collection[Address], automatic: Collection[Address]
) -> list[Json]:
    """List the addresses to request. Neutron refuses explicit SLAAC ones."""
    return [{"ip_address": str(a)} for a in addresses if a not in automatic]


def slaac_addresses(
    job: Job, network: str, addresses: Collection[Address]
) -> list[Address]:
    six = any(address.version == 6 for address in addresses)
    subnets = resource_listing.subnets(job.clients, network) if six else ()
    blocks = [subnet.cidr for subnet in subnets if subnet.automatic]
    return [a for a in addresses if any(a in block for block in blocks)]


def allocate(job: Job, method: str, path: str, body: Json) -> Json:
    try:
        answer = job.clients.neutron.send(method, path, {"port": body})
        return dict(answer["port"])
    except Refused as error:
        # A 409 means a clash, a full pool or a quota, so retrying is useless.
        if error.status != HTTPStatus.CONFLICT:
            raise
        raise StepFailed(
            f"Neutron gave no address: {error.reason.rstrip('.')}"
        ) from None


def update(job: Job, row: Json, **changes: object) -> Json:
    path = f"/ports/{row['id']}"
    updated = job.clients.neutron.send("PUT", path, {"port": changes})
    return dict(updated["port"])


def in_use(job: Job, row: Json) -> bool:
    """Say whether a port is in use. A deleted server's id may remain on it."""
    device = row["device_id"]
    if not device or not row["device_owner"].startswith("compute:"):
        return bool(device)
    return job.clients.nova.find(f"/servers/{segment(device)}") is not None
