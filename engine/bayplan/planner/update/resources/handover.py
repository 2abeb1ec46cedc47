"""Refuses a plan that cannot safely pass resources to the next server."""

from collections.abc import Iterator

from bayplan.model.attachments import Kind, of_kind
from bayplan.model.plan import Refusal, Way
from bayplan.model.project_resources import ServerDetails
from bayplan.planner.formatting import listed
from bayplan.planner.update.diff.pair import Pair
from bayplan.planner.update.order.target_state import TargetState
from bayplan.planner.update.resources import rewiring


def refusal(target: TargetState) -> Refusal | None:
    known = target.now.cloud.project_resources.servers or {}
    for pair in target.pairs:
        if pair.way is Way.NOTHING or not (pair.server or pair.was):
            continue
        server = known.get(pair.key or "", ServerDetails())
        if found := _check_fencing(target, pair, server):
            return found
        for message in (
            *_immovable(pair, server),
            *_unroutable(target, pair),
            *rewiring.obstacles(target.now.cloud, pair),
        ):
            who = (str(pair.member),)
            return Refusal("attachment", message, message, who, minimal=True)
    return None


def _check_fencing(
    target: TargetState, pair: Pair, server: ServerDetails
) -> Refusal | None:
    """Refuse to delete a server on a silent host that is not forced down.

    Nova would free its resources, for any plan to reuse, while it still runs.
    """
    fleet, diff = target.now.cloud.fleet, pair.resource_diff
    hosts = pair.server.hosts if pair.server and pair.ends else ()
    silent = [
        name
        for name in hosts
        if name in fleet
        and (fleet[name].silent or (server.host_silent and name == pair.host))
    ]
    if not silent:
        return None
    holds = diff.on(pair.key)
    # An address that is now being reserved may be the guest's dynamic one.
    has_static = any(port.addresses for port in diff.gets.ports)
    in_use = [
        *["persistent disk"] * bool(holds.volume),
        *["reserved addresses"] * bool(holds.ports or has_static),
        *["ports and volumes"] * (pair.way is Way.DETACH),
        *(str(e) for e in (*diff.attached, *diff.awaiting) if e.exclusive),
    ]
    if not in_use:
        return None

    def message(host: str, remedy: str) -> str:
        return (
            f"{pair.member} cannot be deleted: {host} is silent but not "
            "forced down, so its guest may still be using its "
            f"{listed(in_use)}. Wait for the host to return, or {remedy}."
        )

    host = fleet[silent[0]]
    command = (
        f"openstack compute service set --down {host.service or host.name} "
        "nova-compute"
    )
    return Refusal(
        "fencing",
        message(f"its host {host.name}", f"power it off and run '{command}'"),
        message("its host", "have an operator power it off and force it down"),
        (str(pair.member),),
        minimal=True,
    )


def _immovable(pair: Pair, server: ServerDetails) -> Iterator[str]:
    if pair.way not in (Way.REPLACE, Way.DETACH):
        return
    obstacles = {port.id: port.obstacle for port in server.ports}
    obstacles |= {volume.id: volume.obstacle for volume in server.volumes}
    for each in of_kind(pair.resource_diff.attached, Kind.VOLUME, Kind.PORT):
        if why := obstacles.get(each.id):
            yield (
                f"The {each} cannot follow {pair.member} to its next server: "
                f"{why}. Detach it first, and attach it again afterwards."
            )


def _unroutable(target: TargetState, pair: Pair) -> Iterator[str]:
    """Report floating IPs whose routed network the server would leave."""
    diff, spec = pair.resource_diff, pair.spec
    networks = target.now.cloud.project_resources.networks
    floating = of_kind((*diff.attached, *diff.awaiting), Kind.FLOATING_IP)
    if not (floating and spec and pair.was and networks):
        return
    if sorted(spec.networks) == sorted(pair.was.networks) or not spec.networks:
        return
    staying = {
        network.id
        for network in networks
        if network.id in spec.networks or network.name in spec.networks
    }
    for each in floating:
        if each.network not in staying:
            remedy = (
                "Disassociate it first"
                if each in diff.attached
                else "Bring the server back on that network first"
            )
            yield (
                f"The {each} of {pair.member} is on a network that "
                f"{spec.name} would leave. {remedy}."
            )
