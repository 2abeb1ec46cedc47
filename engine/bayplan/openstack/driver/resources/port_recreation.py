"""Detaches a port that must outlive the detach.

Nova deletes a port that it made for a server, whatever its device_id by then,
and no API shows or changes that. Nor will it give the port to a second server
while the first exists. So such a port is made again, as it was.
"""

import contextlib
from collections.abc import Iterator
from http import HTTPStatus

from bayplan.executor.driver_api import FOUND, StepFailed
from bayplan.openstack.api import Json, Missing, Refused
from bayplan.openstack.driver.job import Job
from bayplan.openstack.driver.reading import (
    details,
    provenance,
    resource_listing,
)
from bayplan.openstack.driver.reading.resource_listing import (
    RESERVED,
    UNFINISHED,
)
from bayplan.openstack.driver.resources import ports

# Note keys, by the UUID of the old port.
_PULLED, _SUCCESSOR = "pulled ", "successor "
# Whether Nova may be detaching it, and the UUID that it has ended up with.
_ASKED, _SETTLED = "asked to detach ", "settled "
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


def unplug_and_keep(job: Job, uuid: str) -> str:
    """Detach a port, and return its id or that of its successor."""
    if found := job.clients.neutron.find(f"/ports/{uuid}"):
        floating = {
            row["id"]: row["fixed_ip_address"]
            for row in details.floating_ips(job.clients, [uuid])
        }
        settings = {k: v for k, v in found["port"].items() if k in _SETTINGS}
        job.remember(**{_PULLED + uuid: [settings, floating]})
        if _SUCCESSOR + uuid in job.found or _will_go(job, found["port"]):
            _move_addresses(job, uuid)
        _unplug(job, uuid)
    return _finish(job, uuid) if _PULLED + uuid in job.found else uuid


def settle(job: Job) -> Iterator[tuple[str, str]]:
    """Leave whole each port whose detach failed. Yield its old and new ids.

    A rollback does so if the failed step could not.
    """
    keys = _PULLED, _SUCCESSOR, _ASKED, _SETTLED
    earlier = job.to_restore.items()
    job.remember(**{k: v for k, v in earlier if k.startswith(keys)})
    for key in [key for key in job.found if key.startswith(_PULLED)]:
        uuid = key.removeprefix(_PULLED)
        if _SETTLED + uuid not in job.found:
            _settle(job, uuid)
        yield uuid, job.found[_SETTLED + uuid]


def _settle(job: Job, uuid: str) -> None:
    neutron, successor = job.clients.neutron, job.found.get(_SUCCESSOR + uuid)
    found = neutron.find(f"/ports/{uuid}")
    if found and not job.found.get(_ASKED + uuid):
        if successor:
            with contextlib.suppress(Missing):
                neutron.send("DELETE", f"/ports/{successor}")
            _restore(job, uuid, found["port"])
        job.remember(**{_SETTLED + uuid: uuid})
        return
    # A detach cannot be called off, and Nova may delete the port at its end.
    if found and not successor:
        ports.unplug(job, uuid)
    _finish(job, uuid)


def _unplug(job: Job, uuid: str) -> None:
    key = _ASKED + uuid
    before = job.found.get(key, False)
    job.task.context.note(**{FOUND: job.found | {key: True}})
    try:
        ports.unplug(job, uuid)
    except Refused as error:
        if error.status < HTTPStatus.INTERNAL_SERVER_ERROR:
            job.task.context.note(**{FOUND: job.found | {key: before}})
        raise


def _finish(job: Job, uuid: str) -> str:
    """Give the successor all that the old port had, unless that survives."""
    neutron, path, now = job.clients.neutron, f"/ports/{uuid}", uuid
    if moved := _SUCCESSOR + uuid in job.found:
        with contextlib.suppress(Missing):
            neutron.send("DELETE", path)
    if moved or not neutron.find(path):
        old = job.found[_PULLED + uuid][0]
        mac, fixed = old["mac_address"], _assignable(job, old)
        row = _successor(job, uuid, mac_address=mac, fixed_ips=fixed)
        _restore(job, uuid, row)
        now = row["id"]
    job.remember(**{_SETTLED + uuid: now})
    return now


def _will_go(job: Job, row: Json) -> bool:
    return row["device_id"] == job.server and provenance.made_by_nova(
        job.clients, job.get(), row, ports.on_record(job)
    )


def _move_addresses(job: Job, uuid: str) -> None:
    """Pass the addresses on first, or they would be free until Nova is done.

    Neutron cannot do that in one request, so nothing comes between the two.
    """
    old, floating = job.found[_PULLED + uuid]
    if not (fixed := _assignable(job, old)):
        # Neutron gives a SLAAC address to no port with another MAC.
        return
    try:
        row = _successor(job, uuid, fixed_ips=[])
    except StepFailed:
        # There is no quota for another port until this one has gone.
        return
    for address in floating:
        ports.associate(job, address, port_id=None)
    ports.update(job, {"id": uuid}, fixed_ips=[], name="", description="")
    ports.allocate(job, "PUT", f"/ports/{row['id']}", {"fixed_ips": fixed})


def _successor(job: Job, uuid: str, **settings: object) -> Json:
    """Find or make the new port. Until it is noted, its labels identify it."""
    neutron, old = job.clients.neutron, job.found[_PULLED + uuid][0]
    if noted := job.found.get(_SUCCESSOR + uuid):
        return dict(neutron.get(f"/ports/{noted}")["port"])
    purpose = old["name"] if resource_listing.is_reserved(old) else uuid
    query = {
        "project_id": job.clients.project,
        "network_id": old["network_id"],
        "description": UNFINISHED + purpose,
    }
    if rows := neutron.get("/ports", None, **query)["ports"]:
        row: Json = rows[0]
    else:
        body = {k: v for k, v in old.items() if k != "mac_address"}
        body |= settings | query
        row = ports.allocate(job, "POST", "/ports", body)
    job.remember(**{_SUCCESSOR + uuid: row["id"]})
    return row


def _restore(job: Job, uuid: str, row: Json) -> None:
    """Give a port, the old one or its successor, all that the old one had."""
    old, floating = job.found[_PULLED + uuid]
    mac, fixed = old["mac_address"], _assignable(job, old)
    if row["mac_address"] != mac:
        row = ports.update(job, row, mac_address=mac)
    had = resource_listing.addresses_of(old)
    if resource_listing.addresses_of(row) != had:
        explicit = [each["ip_address"] for each in fixed]
        fixed += (
            {"subnet_id": each["subnet_id"]}
            for each in old["fixed_ips"]
            if each["ip_address"] not in explicit
        )
        path = f"/ports/{row['id']}"
        row = ports.allocate(job, "PUT", path, {"fixed_ips": fixed})
    if resource_listing.is_reserved(old):
        ports.record_reserved(job, row | {"name": old["name"]})
    ports.update(job, row, name=old["name"], description=old["description"])
    # Those of Bayplan's own ports are attachments, and may go to another.
    if old["description"] != RESERVED:
        for address, fixed_ip in floating.items():
            ports.associate(
                job, address, port_id=row["id"], fixed_ip_address=fixed_ip
            )


def _assignable(job: Job, port: Json) -> list[Json]:
    had = resource_listing.addresses_of(port)
    automatic = ports.slaac_addresses(job, port["network_id"], had)
    return ports.fixed_ips(had, automatic)
