"""Reserves and releases ports, and applies a manifest's settings to ports."""

import contextlib
import ipaddress
from collections.abc import Collection, Iterator
from http import HTTPStatus

from bayplan.executor.task import Result, StepFailed
from bayplan.model.addresses import Address
from bayplan.model.attachments import DEFAULT_GROUPS
from bayplan.model.deployment import Member
from bayplan.model.project_resources import MemberResources, Port
from bayplan.openstack.api import Json, Missing, Refused, segment
from bayplan.openstack.driver.clients import ProjectClients
from bayplan.openstack.driver.job import Job
from bayplan.openstack.driver.reading import (
    details,
    provenance,
    resource_listing,
)
from bayplan.openstack.driver.reading.resource_listing import KEPT, RESERVED

# Note keys are by network, since a port may have been recreated meanwhile.
_READDRESSED, _CLAIMED = "amended ", "claimed "
_FLOATING, _PULLED = "floating ", "pulled "
_SETTINGS = (
    "network_id",
    "name",
    "description",
    "mac_address",
    "fixed_ips",
    "admin_state_up",
    "security_groups",
    "port_security_enabled",
    "allowed_address_pairs",
    "extra_dhcp_opts",
    "qos_policy_id",
)
_UNBOUND = {"device_id": "", "device_owner": "", "binding:host_id": ""}


def reserve(job: Job) -> Result:
    made = []
    for port in job.task.step.member_resources.ports:
        row = _find(job, port) or _claim(job, port) or _create(job, port)
        had = resource_listing.addresses_of(row)
        if not set(port.addresses) <= set(had):
            job.remember(**{_READDRESSED + port.network: list(map(str, had))})
            row = _readdress(job, row, port.addresses)
        else:
            # An earlier try may have been cut short just after the change.
            _reassociate(job, row)
        if not row["device_id"]:
            apply_tags(job, row)
        addresses = resource_listing.addresses_of(row)
        made.append(Port(port.network, addresses, port.owner))
    return Result(member_resources=MemberResources(tuple(made)))


def release(job: Job) -> Result:
    """Release reserved ports. A rollback only restores one that existed."""
    for port in job.task.step.member_resources.ports:
        if (row := _find(job, port)) is None:
            continue
        if previous := job.to_restore.get(_READDRESSED + port.network):
            _readdress(job, row, list(map(ipaddress.ip_address, previous)))
        claimed = job.to_restore.get(_CLAIMED + port.network)
        if previous and not claimed:
            continue
        same = claimed and claimed["id"] == row["id"]
        labels = provenance.original_labels(row) or ("", KEPT)
        name, text = claimed["labels"] if claimed and same else labels
        if text != KEPT or in_use(job, row):
            _update(job, row, name=name, description=text)
        else:
            with contextlib.suppress(Missing):
                job.clients.neutron.send("DELETE", f"/ports/{row['id']}")
    return Result()


def ensure(job: Job, port: Port) -> Json:
    """Find or recreate a reserved port: Nova deletes any that it made."""
    return _find(job, port) or _create(job, port)


def ready(job: Job, port: Port) -> Json:
    """Return a reserved port, free and ready for the job's server."""

    def free() -> Json | None:
        row = ensure(job, port)
        own = job.server and row["device_id"] == job.server
        return row if own or not in_use(job, row) else None

    row = job.wait_for("its port to be free", free)
    if row["device_id"] not in ("", job.server):
        row = _update(job, row, **_UNBOUND)
    if not row["device_id"]:
        # Those that were added by hand stay.
        stale = {*DEFAULT_GROUPS, *job.task.handover.security_groups}
        set_security_groups(job, row["id"], stale)
        _clear_dns_name(job.clients, row)
    return row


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


def unplug_and_keep(job: Job, uuid: str) -> str:
    """Detach a port that is to go to another server, and return its id.

    One that Nova made, and somebody then gave a name, looks like a port of
    their own. Nova deletes it, so it is made again as it was.
    """
    neutron, key = job.clients.neutron, _PULLED + uuid
    if found := neutron.find(f"/ports/{uuid}"):
        floating = {
            row["id"]: row["fixed_ip_address"]
            for row in details.floating_ips(job.clients, [uuid])
        }
        settings = {k: v for k, v in found["port"].items() if k in _SETTINGS}
        job.remember(**{key: [settings, floating]})
        unplug(job, uuid)
    if key not in job.found or neutron.find(f"/ports/{uuid}"):
        return uuid
    body, floating = job.found[key]
    same = {name: body[name] for name in ("network_id", "mac_address")}
    if rows := neutron.get("/ports", None, **same)["ports"]:
        row = rows[0]
    else:
        had = resource_listing.addresses_of(body)
        fixed = _fixed_ips(had, _slaac_addresses(job, body["network_id"], had))
        row = _allocate(job, "POST", "/ports", body | {"fixed_ips": fixed})
    for address, fixed_ip in floating.items():
        _associate(job, address, port_id=row["id"], fixed_ip_address=fixed_ip)
    return str(row["id"])


def unbind(
    clients: ProjectClients, uuid: str, description: str | None = None
) -> None:
    """Unbind a port, so that it outlives a server about to be deleted."""
    labels = {"description": description} if description else {}
    body = {"port": _UNBOUND | labels}
    with contextlib.suppress(Missing):
        row = clients.neutron.send("PUT", f"/ports/{uuid}", body)["port"]
        _clear_dns_name(clients, row)


def binding_of(row: Json) -> Json:
    """Return all that `unbind` changes."""
    keys = (*_UNBOUND, "description", "dns_name")
    return {key: row[key] for key in keys if key in row}


def put_back(job: Job, uuid: str, binding: Json) -> None:
    found = job.clients.neutron.find(f"/ports/{uuid}")
    if found and not found["port"]["device_id"]:
        _update(job, found["port"], **binding)


def mark_as_ours(job: Job, uuid: str) -> None:
    _update(job, {"id": uuid}, description=KEPT)


def discard(job: Job, uuid: str) -> None:
    """Delete a port that had been kept, once no server has it."""
    with contextlib.suppress(Missing):
        row = job.clients.neutron.get(f"/ports/{uuid}")["port"]
        used = row["device_id"] or row["name"]
        if row["description"] == KEPT and not used:
            job.clients.neutron.send("DELETE", f"/ports/{uuid}")


def _clear_dns_name(clients: ProjectClients, row: Json) -> None:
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
        _update(job, row, dns_name=member.hostname)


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
        _update(job, row, security_groups=sorted(groups))


def add_security_group(job: Job, uuid: str, group: str) -> None:
    row = job.clients.neutron.get(f"/ports/{uuid}")["port"]
    groups = row.get("security_groups", ())
    if row.get("port_security_enabled", True) and group not in groups:
        _update(job, row, security_groups=[*groups, group])


def _find(job: Job, port: Port) -> Json | None:
    rows = _matching(job, port, name=str(port.owner))
    return next(filter(resource_listing.is_reserved, rows), None)


def _claim(job: Job, port: Port) -> Json | None:
    """Reserve the dynamic port that has the address already."""
    rows = _matching(job, port, device_id=port.server or "")
    if not port.server or not (row := next(rows, None)):
        return None
    was = {"id": row["id"], "labels": [row["name"], row["description"]]}
    job.remember(**{_CLAIMED + port.network: was})
    found = job.clients.nova.find(f"/servers/{segment(port.server)}") or {}
    ours = provenance.our_ports(job.clients, found.get("server"))
    borrowed = row["id"] not in ours
    text = provenance.borrowed_description(row) if borrowed else RESERVED
    return _update(job, row, name=str(port.owner), description=text)


def _matching(job: Job, port: Port, **query: str) -> Iterator[Json]:
    query |= {"project_id": job.clients.project, "network_id": port.network}
    for row in job.clients.neutron.get("/ports", None, **query)["ports"]:
        own = set(resource_listing.addresses_of(row))
        if not port.addresses or own.intersection(port.addresses):
            yield row


def _create(job: Job, port: Port) -> Json:
    body: Json = {
        "network_id": port.network,
        "name": str(port.owner),
        "description": RESERVED,
    }
    automatic = _slaac_addresses(job, port.network, port.addresses)
    if fixed := _fixed_ips(port.addresses, automatic):
        body["fixed_ips"] = fixed
    if automatic:
        body["mac_address"] = _mac_of(automatic[0])
    return _allocate(job, "POST", "/ports", body)


def _readdress(job: Job, row: Json, addresses: Collection[Address]) -> Json:
    automatic = _slaac_addresses(job, row["network_id"], addresses)
    fixed = _fixed_ips(addresses, automatic)
    # Neutron will not remove an address that has a floating IP.
    staying, key = set(map(str, addresses)), _FLOATING + row["network_id"]
    if moving := [
        each["id"]
        for each in details.floating_ips(job.clients, [row["id"]])
        if each["fixed_ip_address"] not in staying
    ]:
        job.remember(**{key: moving})
    for uuid in moving:
        _associate(job, uuid, port_id=None)
    try:
        path = f"/ports/{row['id']}"
        return _allocate(job, "PUT", path, {"fixed_ips": fixed})
    finally:
        _reassociate(job, row)


def _reassociate(job: Job, row: Json) -> None:
    for uuid in job.found.get(_FLOATING + row["network_id"], ()):
        _associate(job, uuid, port_id=row["id"])


def _associate(job: Job, floating_ip: str, **link: str | None) -> None:
    path = f"/floatingips/{floating_ip}"
    job.clients.neutron.send("PUT", path, {"floatingip": link})


def _fixed_ips(
    addresses: Collection[Address], automatic: Collection[Address]
) -> list[Json]:
    """List the addresses to request. Neutron refuses explicit SLAAC ones."""
    return [{"ip_address": str(a)} for a in addresses if a not in automatic]


def _mac_of(address: Address) -> str:
    """Return the MAC from which SLAAC derives an address, by EUI-64."""
    low = address.packed[8:]
    return bytes([low[0] ^ 2, *low[1:3], *low[5:]]).hex(":")


def _slaac_addresses(
    job: Job, network: str, addresses: Collection[Address]
) -> list[Address]:
    six = any(address.version == 6 for address in addresses)
    subnets = resource_listing.subnets(job.clients, network) if six else ()
    blocks = [subnet.cidr for subnet in subnets if subnet.automatic]
    return [a for a in addresses if any(a in block for block in blocks)]


def _allocate(job: Job, method: str, path: str, body: Json) -> Json:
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


def _update(job: Job, row: Json, **changes: object) -> Json:
    path = f"/ports/{row['id']}"
    updated = job.clients.neutron.send("PUT", path, {"port": changes})
    return dict(updated["port"])


def in_use(job: Job, row: Json) -> bool:
    """Say whether a port is in use. A deleted server's id may remain on it."""
    device = row["device_id"]
    if not device or not row["device_owner"].startswith("compute:"):
        return bool(device)
    return job.clients.nova.find(f"/servers/{segment(device)}") is not None
