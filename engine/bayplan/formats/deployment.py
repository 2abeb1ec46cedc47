"""The current state of deployments as JSON, for listings."""

from collections.abc import Sequence

from bayplan.formats import Doc, hold, manifest, only
from bayplan.formats import drift as drift_format
from bayplan.formats import run as run_format
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment, DeploymentKey, RunState
from bayplan.model.fleet import HostState
from bayplan.model.move_request import NO_PROJECT
from bayplan.model.plan import Claimant, Drift

_PUBLIC = (
    "name",
    "project",
    "manifest",
    "hold",
    "detached",
    "status",
    "health",
)
_PUBLIC_SERVER = ("id", "uuid", "flavor", "state")


def keys(cloud: Cloud) -> set[DeploymentKey]:
    """Return the deployments that have a manifest, a hold or a server."""
    ledger = cloud.ledger
    return {
        *ledger.deployments,
        *ledger.all_member_records,
        *(key for key in ledger.holds if key.project != NO_PROJECT),
        *cloud.members,
    }


def write(
    cloud: Cloud,
    key: DeploymentKey,
    run: Doc | None = None,
    failed: Doc | None = None,
    drift: Sequence[Drift] = (),
    claimants: Sequence[Claimant] = (),
) -> Doc:
    """Write a deployment, with its latest run and its latest failed run."""
    recorded = cloud.ledger.deployments.get(key)
    if recorded and recorded.absent:
        recorded = None
    held = cloud.ledger.holds.get(key)
    if held and held.running:
        held = None
    status = run["status"] if run else "held" if held else "unmanaged"
    health = _health(cloud, recorded) if recorded else "unknown"
    servers = sorted(cloud.servers_of(key), key=lambda s: s.member or ())
    detached = cloud.ledger.member_records(key).detached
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
            for server in servers
        ],
        "detached": [
            {
                "id": str(member),
                "ports": list(kept.ports),
                "volumes": [*filter(None, [kept.root_volume]), *kept.volumes],
            }
            for member, kept in sorted(detached.items())
        ],
        "status": status,
        "health": "drifted" if drift and health == "healthy" else health,
        **drift_format.write(drift, claimants),
        "run": run,
        "last_failure": failed
        and failed["failure"]
        | {"plan_id": failed["id"], "not_undone": failed["not_undone"]},
    }


def _health(cloud: Cloud, manifest: Deployment) -> str:
    """Compare the servers that run with those that the manifest starts."""
    up: dict[str, set[int]] = {}
    for server in cloud.servers_of(manifest.key):
        if (
            server.member
            and server.state in ("active", "resized")
            and server.host in cloud.fleet
            and cloud.fleet[server.hosts[0]].state is not HostState.DOWN
        ):
            up.setdefault(server.member.group, set()).add(server.member.number)
    wanted = running = 0
    for name, group in manifest.groups.items():
        count = group.count_in(RunState.STARTED)
        wanted += count
        running += min(count, len(up.get(name, ())))
    return (
        "healthy" if running == wanted else "degraded" if running else "down"
    )


def for_tenant(doc: Doc) -> Doc:
    servers = [only(_PUBLIC_SERVER, s) for s in doc["servers"]]
    run, failure = doc["run"], doc["last_failure"]
    return only(_PUBLIC, doc) | {
        **drift_format.for_tenant(doc),
        "servers": servers,
        "run": run and run_format.for_tenant(run),
        "last_failure": failure and run_format.failure_for_tenant(failure),
    }
