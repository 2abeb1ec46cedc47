"""A digest of all that a plan assumes of its deployment."""

import hashlib

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment
from bayplan.model.plan_options import PlanOptions


def of(cloud: Cloud, deployment: Deployment, options: PlanOptions) -> str:
    """Other tenants' servers are left out: they change all the time."""
    asked = (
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
    digest = hashlib.sha256(repr(asked).encode())
    # Thousands of servers share a few specifications.
    told: dict[int, str] = {}
    for server in cloud.servers_of(deployment.key):
        applied = cloud.applied(server)
        if id(applied) not in told:
            told[id(applied)] = repr(applied)
        facts = server.key, server.member, server.flavor.name, server.state
        hosts = [_unguessable(cloud, host) for host in server.hosts]
        digest.update(f"{facts}{hosts}{told[id(applied)]}".encode())
    member_records = cloud.ledger.member_records(deployment.key)
    # Saved plans carry the digest, so this wording is fixed.
    resources = ", ".join(
        f"({member!r}, Belongings(ports={r.ports!r}, volume={r.volume!r}))"
        for member, r in sorted(member_records.member_resources.items())
    )
    digest.update(repr(sorted(member_records.detached.items())).encode())
    digest.update(f"[{resources}]{sorted(member_records.out)}".encode())
    return digest.hexdigest()


def _unguessable(cloud: Cloud, host: str) -> str:
    """A tenant knows all else in the digest, and could try names on it."""
    return (host in cloud.fleet and cloud.fleet[host].uuid) or host
