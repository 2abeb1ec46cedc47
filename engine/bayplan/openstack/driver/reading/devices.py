"""Reads the ports and shares that limit how Nova can move a server."""

from collections.abc import Collection, Iterable, Iterator

from bayplan.model.server import Device
from bayplan.openstack.api import Json, segment
from bayplan.openstack.driver.clients import ProjectClients
from bayplan.openstack.driver.reading import details, networking

_SHARES_MICROVERSION = "2.97"
_PORTS = {
    "vdpa": Device.VDPA_PORT,
    "remote-managed": Device.REMOTE_MANAGED_PORT,
    "direct": Device.SRIOV_PORT,
    "direct-physical": Device.SRIOV_PORT,
    "macvtap": Device.SRIOV_PORT,
    "virtio-forwarder": Device.SRIOV_PORT,
    "accelerator-direct": Device.ACCELERATOR_PORT,
    "accelerator-direct-physical": Device.ACCELERATOR_PORT,
}


def ports(clients: ProjectClients, servers: Collection[str]) -> list[Json]:
    query = {"fields": networking.PORT_FIELDS}
    return list(details.where(clients, "ports", "device_id", servers, **query))


def read(
    clients: ProjectClients, rows: Iterable[Json], sharing: Collection[str]
) -> Iterator[tuple[str, Device]]:
    """Nova lists shares one server at a time, so only `sharing` are asked."""
    for row in rows:
        if device := _PORTS.get(row.get(networking.VNIC_TYPE, "")):
            yield row["device_id"], device
    if sharing and clients.nova.supports(_SHARES_MICROVERSION):
        for key in sharing:
            path = f"/servers/{segment(key)}/shares"
            found = clients.nova.find(path, _SHARES_MICROVERSION)
            if found and found.get("shares"):
                yield key, Device.SHARE
