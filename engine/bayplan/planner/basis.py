"""A digest of all that a plan assumes of its deployment."""

import hashlib

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment
from bayplan.model.intent import Intent


def of(cloud: Cloud, deployment: Deployment, intent: Intent) -> str:
    """Other tenants' servers are left out: they change all the time."""
    asked = (
        deployment.key,
        deployment.absent,
        sorted(deployment.groups.items()),
        sorted(deployment.rules, key=lambda rule: rule.name),
        intent.force,
        intent.skip_drain,
        intent.remove_storage,
        sorted(intent.restart),
        sorted(intent.recreate),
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
    roster = cloud.ledger.roster(deployment.key)
    for kept in (
        roster.detached.items(),
        roster.belongings.items(),
        roster.out,
    ):
        digest.update(repr(sorted(kept)).encode())
    return digest.hexdigest()


def _unguessable(cloud: Cloud, host: str) -> str:
    """A tenant knows all else in the digest, and could try names on it."""
    return (host in cloud.fleet and cloud.fleet[host].uuid) or host
