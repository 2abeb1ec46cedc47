"""Reserves and releases ports. Each is known by its UUID on record."""

import contextlib
import dataclasses
import ipaddress
from collections.abc import Collection, Iterator

from bayplan.executor.driver_api import RESERVED_PORTS, Result
from bayplan.model.addresses import Address
from bayplan.model.attachments import DEFAULT_GROUPS
from bayplan.model.project_resources import NOTHING, MemberResources, Port
from bayplan.model.run import BY_LABELS
from bayplan.openstack.api import Json, Missing
from bayplan.openstack.driver.job import Job
from bayplan.openstack.driver.reading import (
    details,
    provenance,
    resource_listing,
)
from bayplan.openstack.driver.reading.resource_listing import (
    KEPT,
    RESERVED,
    UNFINISHED,
)
from bayplan.openstack.driver.resources import (
    attachments,
    port_recreation,
    ports,
)

# Note keys are by network, since a port may have been recreated meanwhile.
_READDRESSED, _CLAIMED = "amended ", "claimed "
_FLOATING, _LEAVING = "floating ", "leaving "


def reserve(job: Job) -> Result:
    made = []
    for port in job.task.step.member_resources.ports:
        row = _find(job, port) or _claim(job, port) or _create(job, port)
        had = resource_listing.addresses_of(row := _finished(job, row))
        if not set(port.addresses) <= set(had):
            job.remember(**{_READDRESSED + port.network: list(map(str, had))})
            row = _readdress(job, row, port.addresses)
        else:
            # An earlier try may have been cut short just after the change.
            _reassociate(job, row)
        made.append(ports.record_reserved(job, row))
        if not row["device_id"]:
            ports.apply_tags(job, row)
    return Result(member_resources=MemberResources(tuple(made)))


def release(job: Job) -> Result:
    """Release reserved ports. A rollback only restores one that existed."""
    for port in job.task.step.member_resources.ports:
        if (row := _find(job, port)) is None:
            continue
        if previous := job.to_restore.get(_READDRESSED + port.network):
            addresses = list(map(ipaddress.ip_address, previous))
            row = _readdress(job, row, addresses)
        claimed = job.to_restore.get(_CLAIMED + port.network)
        if previous and not claimed:
            ports.record_reserved(job, row)
            continue
        same = claimed and claimed["id"] == row["id"]
        labels = provenance.original_labels(row) or ("", KEPT)
        name, text = claimed["labels"] if claimed and same else labels
        ours = text == KEPT and not provenance.original_labels(row)
        if ours and not ports.in_use(job, row):
            with contextlib.suppress(Missing):
                job.clients.neutron.send("DELETE", f"/ports/{row['id']}")
            continue
        if ours and row["device_id"] in job.task.members:
            holder = dataclasses.replace(job, server=row["device_id"])
            ports.record_dynamic(holder, row["id"])
        ports.update(job, row, name=name, description=text)
    return Result()


def ensure(job: Job, port: Port) -> Json:
    """Find a reserved port, or make it again if it has been deleted."""
    return _finished(job, _find(job, port) or _create(job, port))


def ready(job: Job, port: Port) -> Json:
    """Return a reserved port, free and ready for the job's server."""

    def free() -> Json | None:
        row = ensure(job, port)
        own = job.server and row["device_id"] == job.server
        return row if own or not ports.in_use(job, row) else None

    row = job.wait_for("its port to be free", free)
    if row["device_id"] not in ("", job.server):
        row = ports.update(job, row, **ports.UNBOUND)
    if not row["device_id"]:
        _secure(job, row)
        ports.clear_dns_name(job.clients, row)
    return row


def take_off(job: Job, port: Port) -> None:
    """Detach a reserved port, which keeps its addresses."""
    if (key := _LEAVING + port.network) not in job.found:
        job.remember(**{key: ensure(job, port)["id"]})
    port_recreation.unplug_and_keep(job, job.found[key])
    ensure(job, port)


def _secure(job: Job, row: Json) -> None:
    """Set the manifest's groups. Changes that were made by hand stay."""
    stale = {*DEFAULT_GROUPS, *job.task.handover.security_groups}
    named = job.spec.security_groups
    if not named and any(
        each.removed and each.network in (None, row["network_id"])
        for each in attachments.outstanding(job)
    ):
        ports.set_security_groups(job, row["id"], stale, had=())
    elif named or stale != {*DEFAULT_GROUPS}:
        ports.set_security_groups(job, row["id"], stale)


def _find(job: Job, port: Port) -> Json | None:
    """Find the port that is on record, or that a step was making."""
    assert port.owner
    had = job.task.records.member_resources.get(port.owner, NOTHING).ports
    noted = job.task.context.notes.get(RESERVED_PORTS, {}).get(port.network)
    claimed = (job.to_restore | job.found).get(_CLAIMED + port.network)
    for row in _labelled(job, port):
        found = resource_listing.port_of(row)
        if (
            found.id in (None, noted and noted["id"])
            or any(map(found.is_same, had))
            or BY_LABELS in job.task.context.notes
            # A claim has taken effect once the labels have changed.
            or (
                claimed
                and claimed["id"] == found.id
                and claimed["labels"] != [row["name"], row["description"]]
            )
        ):
            return row
    return None


def _claim(job: Job, port: Port) -> Json | None:
    """Reserve the port that has the address already."""
    query = {"id": port.id} if port.id else {"device_id": port.server or ""}
    rows = _matching(job, port, **query)
    if not (port.id or port.server) or not (row := next(rows, None)):
        return None
    if row["device_id"] not in ("", port.server) and ports.in_use(job, row):
        return None
    text = row["description"]
    if provenance.original_labels(row) is None:
        ours = _is_ours(job, row)
        text = RESERVED if ours else provenance.borrowed_description(row)
    was = {"id": row["id"], "labels": [row["name"], row["description"]]}
    job.remember(**{_CLAIMED + port.network: was})
    return ports.update(job, row, name=str(port.owner), description=text)


def _is_ours(job: Job, row: Json) -> bool:
    holder = dataclasses.replace(job, server=row["device_id"])
    server = holder.find() if holder.server else None
    if server is None or row["id"] not in ports.ours(holder):
        return False
    booted = job.clients.is_maker(server["user_id"])
    return bool(booted or row["description"] == KEPT)


def _labelled(job: Job, port: Port) -> Iterator[Json]:
    rows = _matching(job, port, name=str(port.owner))
    return filter(resource_listing.is_reserved, rows)


def _matching(job: Job, port: Port, **query: str) -> Iterator[Json]:
    query |= {"project_id": job.clients.project, "network_id": port.network}
    for row in job.clients.neutron.get("/ports", None, **query)["ports"]:
        own = set(resource_listing.addresses_of(row))
        if not port.addresses or own.intersection(port.addresses):
            yield row


def _create(job: Job, port: Port) -> Json:
    body: Json = {
        "project_id": job.clients.project,
        "network_id": port.network,
        "name": str(port.owner),
        "description": UNFINISHED + str(port.owner),
    }
    automatic = ports.slaac_addresses(job, port.network, port.addresses)
    if fixed := ports.fixed_ips(port.addresses, automatic):
        body["fixed_ips"] = fixed
    if automatic:
        body["mac_address"] = _mac_of(automatic[0])
    return ports.allocate(job, "POST", "/ports", body)


def _finished(job: Job, row: Json) -> Json:
    """Record a new port, and only then give it the labels that last."""
    if not resource_listing.is_unfinished(row):
        return row
    ports.record_reserved(job, row)
    return ports.update(job, row, description=RESERVED)


def _readdress(job: Job, row: Json, addresses: Collection[Address]) -> Json:
    automatic = ports.slaac_addresses(job, row["network_id"], addresses)
    fixed = ports.fixed_ips(addresses, automatic)
    # Neutron will not remove an address that has a floating IP.
    staying, key = set(map(str, addresses)), _FLOATING + row["network_id"]
    if moving := [
        each["id"]
        for each in details.floating_ips(job.clients, [row["id"]])
        if each["fixed_ip_address"] not in staying
    ]:
        job.remember(**{key: moving})
    for uuid in moving:
        ports.associate(job, uuid, port_id=None)
    try:
        path = f"/ports/{row['id']}"
        return ports.allocate(job, "PUT", path, {"fixed_ips": fixed})
    finally:
        _reassociate(job, row)


def _reassociate(job: Job, row: Json) -> None:
    for uuid in job.found.get(_FLOATING + row["network_id"], ()):
        ports.associate(job, uuid, port_id=row["id"])


def _mac_of(address: Address) -> str:
    """Return the MAC from which SLAAC derives an address, by EUI-64."""
    low = address.packed[8:]
    return bytes([low[0] ^ 2, *low[1:3], *low[5:]]).hex(":")
