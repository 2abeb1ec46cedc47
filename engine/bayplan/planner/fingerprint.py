"""A digest of the state that a plan depends on, to detect stale plans."""

import hashlib

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment
from bayplan.model.plan_options import PlanOptions


def of(cloud: Cloud, deployment: Deployment, options: PlanOptions) -> str:
    """Return the digest, ignoring other projects' ever-changing servers."""
    inputs = (
        deployment.key,
        deployment.absent,
        sorted(deployment.groups.items()),
        sorted(deployment.rules, key=lambda rule: rule.name),
        options.force,
        options.skip_drain,
        options.remove_storage,
        sorted(options.restart),
        sorted(options.recreate),
    )
    digest = hashlib.sha256(repr(inputs).encode())
    # Thousands of servers share a few specifications.
    reprs: dict[int, str] = {}
    for server in cloud.servers_of(deployment.key):
        applied = cloud.applied(server)
        if id(applied) not in reprs:
            reprs[id(applied)] = repr(applied)
        facts = server.key, server.member, server.flavor.name, server.state
        hosts = [_host_id(cloud, host) for host in server.hosts]
        digest.update(f"{facts}{hosts}{reprs[id(applied)]}".encode())
    records = cloud.ledger.member_records(deployment.key)
    # Saved plans carry the digest, so this wording is fixed.
    resources = ", ".join(
        f"({member!r}, Belongings(ports={r.ports!r}, volume={r.volume!r}))"
        for member, r in sorted(records.member_resources.items())
    )
    digest.update(repr(sorted(records.detached.items())).encode())
    digest.update(f"[{resources}]{sorted(records.out)}".encode())
    return digest.hexdigest()


def _host_id(cloud: Cloud, host: str) -> str:
    """Use the host's UUID, or a tenant could guess names from the digest."""
    return (host in cloud.fleet and cloud.fleet[host].uuid) or host
