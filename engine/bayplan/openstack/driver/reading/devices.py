"""Reads the ports and shares that limit how Nova can move a server."""

from collections.abc import Collection, Iterator

from bayplan.model.server import Device
from bayplan.openstack.api import segment
from bayplan.openstack.driver.clients import ProjectClients
from bayplan.openstack.driver.reading import details

_SHARES_MICROVERSION = "2.97"
_VNIC_TYPE = "binding:vnic_type"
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


def read(
    clients: ProjectClients, servers: Collection[str], sharing: Collection[str]
) -> Iterator[tuple[str, Device]]:
    """Nova lists shares one server at a time, so only `sharing` are asked."""
    fields = ["id", "device_id", _VNIC_TYPE]
    with clients.neutron.parsing():
        for row in details.where(
            clients, "ports", "device_id", servers, fields=fields
        ):
            if device := _PORTS.get(row.get(_VNIC_TYPE, "")):
                yield row["device_id"], device
    if sharing and clients.nova.supports(_SHARES_MICROVERSION):
        for key in sharing:
            path = f"/servers/{segment(key)}/shares"
            found = clients.nova.find(path, _SHARES_MICROVERSION)
            if found and found.get("shares"):
                yield key, Device.SHARE
