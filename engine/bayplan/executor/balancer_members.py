"""Which servers belong behind a deployment's load balancers."""

from collections.abc import Iterable, Mapping

from bayplan.executor.driver_api import BalancerMembers
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import DeploymentKey, Group, Member, RunState
from bayplan.model.run import JournalEntry
from bayplan.model.step import Action


def _is_running(state: str, spec: Group | None) -> bool:
    """Until a resize is confirmed, Nova's state hides that it is stopped."""
    stopped = spec is not None and spec.state is RunState.STOPPED
    return state == "active" or (state == "resized" and not stopped)


def of(
    cloud: Cloud,
    key: DeploymentKey,
    started: Iterable[JournalEntry],
    recorded: Mapping[str, Member | None],
) -> BalancerMembers:
    """`recorded` also has those that Nova does not list, as in a down cell."""
    servers = list(cloud.servers_of(key))
    specs = {server.key: cloud.applied(server) for server in servers}
    out = set(cloud.ledger.member_records(key).out)
    for entry in started:
        step, made = entry.step, entry.notes.get("server")
        if step.action is Action.UPDATE and entry.server:
            specs[entry.server] = step.spec
        elif step.action is Action.CREATE and made:
            specs[made] = step.spec
            out.add(made)
    running = {
        server.key: server.member
        for server in servers
        if server.member
        and _is_running(server.state, specs[server.key])
        and server.key not in out
    }
    # A server recorded by an older release may not be identified yet.
    claims = cloud.claims.get(key, {})
    ours = {uuid: each or claims.get(uuid) for uuid, each in recorded.items()}
    ours |= {server.key: server.member for server in servers}
    balancers = {k: s.balancer for k, s in specs.items() if s and s.balancer}
    idle = {
        uuid: member
        for uuid, member in ours.items()
        if member and uuid not in running and uuid not in out
    }
    return BalancerMembers(balancers, running, idle)
