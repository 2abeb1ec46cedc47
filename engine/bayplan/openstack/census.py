"""Counts a cloud's hosts without reading them."""

from openstack.connection import Connection

from bayplan.openstack.api import Api
from bayplan.openstack.reader import PLACEMENT_MICROVERSION


def count_hosts(connection: Connection) -> int:
    placement = Api(
        connection, "placement", "Placement", PLACEMENT_MICROVERSION
    )
    body = placement.get("/resource_providers", required="COMPUTE_NODE")
    with placement.parsing():
        return len(body["resource_providers"])
