"""Deployments as they stand, for listings."""

from bayplan.formats import Doc, hold, manifest
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import DeploymentKey

_OPEN = ("name", "project", "manifest", "hold")
_OPEN_IN_SERVER = ("id", "uuid", "flavor", "state")


def keys(cloud: Cloud) -> set[DeploymentKey]:
    """Return the deployments that have a manifest, a hold or a server."""
    ledger = cloud.ledger
    return {
        *ledger.deployments,
        *ledger.rosters,
        *ledger.holds,
        *cloud.members,
    }


def write(cloud: Cloud, key: DeploymentKey) -> Doc:
    recorded = cloud.ledger.deployments.get(key)
    held = cloud.ledger.holds.get(key)
    return {
        "name": key.name,
        "project": key.project,
        "manifest": recorded and manifest.write(recorded),
        "hold": held and hold.write_receipt(held),
        "servers": [
            {
                "id": str(server.member),
                "uuid": server.key,
                "flavor": server.flavor.name,
                "state": server.state,
                "host": server.host,
            }
            for server in cloud.servers_of(key)
        ],
    }


def for_tenant(doc: Doc) -> Doc:
    servers = [{k: s[k] for k in _OPEN_IN_SERVER} for s in doc["servers"]]
    return {key: doc[key] for key in _OPEN} | {"servers": servers}
