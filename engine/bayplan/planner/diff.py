"""How a deployment's existing servers differ from its manifest."""

from collections import Counter
from collections.abc import Iterator

from bayplan.model.fleet import ZONE
from bayplan.model.rule import Rule, RuleType
from bayplan.model.server import Server
from bayplan.planner import verify
from bayplan.planner.request import Request, Wanted


def changes(request: Request) -> Iterator[str]:
    """Say what would have to happen to servers that already exist."""
    cloud, deployment = request.cloud, request.deployment
    servers = list(cloud.servers_of(deployment.key))
    if not servers:
        return
    for member, copies in Counter(s.member for s in servers).items():
        if copies > 1:
            yield f"{copies} servers claim to be {member}"
        if member and member.group not in request.groups:
            yield f"{member} would be deleted"
    for name, wanted in request.groups.items():
        if len(wanted.existing) > wanted.group.count:
            yield f"{name} would shrink to {wanted.group.count}"
        for server in wanted.existing:
            if change := _change(request, wanted, server):
                yield f"{server.member} {change}"
    for rule in verify.broken_now(cloud, deployment):
        if not _new_servers_may_mend(request, rule):
            yield f"servers would move to keep {rule.name}"


def _new_servers_may_mend(request: Request, rule: Rule) -> bool:
    """They can even out a spread of labelled hosts, and mend nothing else."""
    fleet = request.cloud.fleet
    members = [request.groups[name] for name in rule.members]
    return (
        rule.type is RuleType.SPREAD
        and any(wanted.missing for wanted in members)
        and all(
            fleet[host].domain(rule.level) is not None
            for wanted in members
            for server in wanted.existing
            for host in server.hosts[:1]
            if host in fleet
        )
    )


def _change(request: Request, wanted: Wanted, server: Server) -> str | None:
    cloud, group = request.cloud, wanted.group
    if server.state == "error":
        return "is in ERROR"
    if not server.hosts or server.hosts[0] not in cloud.fleet:
        return "is on no known host"
    if server.flavor.name != wanted.flavor.name:
        return f"would be resized to {wanted.flavor.name}"
    zone = cloud.fleet[server.hosts[0]].domain(ZONE)
    if group.zones and zone not in group.zones:
        return "would move to another zone"
    recorded = cloud.ledger.deployments.get(request.deployment.key)
    applied = server.applied or (recorded and recorded.groups.get(group.name))
    if not applied:
        return None
    for setting in ("user_data_sha256", "boot_from_volume", "server_group"):
        if getattr(applied, setting) != getattr(group, setting):
            return "would be replaced"
    return "would be rebuilt" if applied.image != group.image else None
