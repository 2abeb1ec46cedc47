"""Cheap queries that do not need a full read of the cloud."""

from openstack.connection import Connection

from bayplan.openstack.api import Api
from bayplan.openstack.reader import PLACEMENT_MICROVERSION


def count_hosts(connection: Connection) -> int:
    placement = _placement(connection)
    body = placement.get("/resource_providers", required="COMPUTE_NODE")
    with placement.parsing():
        return len(body["resource_providers"])


def check_access(connection: Connection) -> None:
    """Raise Unavailable unless Nova and Placement answer us as an admin."""
    # No host has this name, so both answers are empty.
    Api(connection, "compute", "Nova").get("/os-services", host="-")
    _placement(connection).get("/resource_providers", name="-")


def _placement(connection: Connection) -> Api:
    return Api(connection, "placement", "Placement", PLACEMENT_MICROVERSION)
