"""What still needs a host once the servers that run on it have left."""

from collections.abc import Collection, Iterator

from bayplan.model.cloud import Cloud
from bayplan.model.fleet import HostState
from bayplan.model.move_request import NO_PROJECT
from bayplan.model.moves import Dependent


def of(cloud: Cloud, hosts: Collection[str]) -> tuple[Dependent, ...]:
    return (*_servers(cloud, hosts), *_plans(cloud, frozenset(hosts)))


def _servers(cloud: Cloud, hosts: Collection[str]) -> Iterator[Dependent]:
    for host in hosts:
        for key in sorted(cloud.residents.get(host, ())):
            server = cloud.servers[key]
            if server.host == host:
                continue
            if server.state == "resized":
                code = "unconfirmed-resize"
                why = (
                    f"has an unconfirmed resize, and a revert would bring it "
                    f"back to {host}: confirm or revert it"
                )
            elif cloud.fleet[host].state is not HostState.DOWN:
                code = "moving"
                why = f"is on its way to or from {host}: wait for Nova"
            else:
                # It was evacuated, and only its allocation is left.
                continue
            name = server.label
            yield Dependent(
                name, server.project, host, code, f"{name} {why}.", key=key
            )


def _plans(cloud: Cloud, hosts: frozenset[str]) -> Iterator[Dependent]:
    """A run holds what its steps will take, and a rollback take back."""
    for key, hold in sorted(cloud.ledger.holds.items()):
        # A plan of moves is never rolled back, and avoids a disabled host.
        if not hold.running or key.project == NO_PROJECT:
            continue
        plan_id = hold.plan_id or hold.id
        for host in sorted(hosts.intersection(s.host for s in hold.slots)):
            yield Dependent(
                key.name,
                key.project,
                host,
                "plan",
                f"Plan {plan_id} for {key.name} needs {host} for its steps or "
                "its rollback: wait for it to end, or cancel it.",
                plan_id=plan_id,
            )
