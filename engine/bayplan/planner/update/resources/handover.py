"""Refuses a plan in which something cannot pass safely to the next server."""

from collections.abc import Iterator

from bayplan.model.attachments import Kind, of_kind
from bayplan.model.plan import Refusal, Way
from bayplan.model.project_resources import ServerDetails
from bayplan.planner.update.diff.pair import Pair
from bayplan.planner.update.order.target_state import TargetState
from bayplan.planner.words import listed


def refusal(target: TargetState) -> Refusal | None:
    known = target.now.cloud.project_resources.servers or {}
    for pair in target.pairs:
        if pair.way is Way.NOTHING:
            continue
        server = known.get(pair.key or "", ServerDetails())
        if found := _unfenced(target, pair, server):
            return found
        for message in (*_immovable(pair, server), *_cut_off(target, pair)):
            return Refusal(
                "attachment",
                message,
                message,
                (str(pair.member),),
                minimal=True,
            )
    return None


def _unfenced(
    target: TargetState, pair: Pair, server: ServerDetails
) -> Refusal | None:
    """Nova would free all that it has, and leave its guest running.

    Even what nothing takes in this plan could be taken in the next.
    """
    fleet, resource_diff = target.now.cloud.fleet, pair.resource_diff
    hosts = pair.server.hosts if pair.server and pair.ends else ()
    silent = [
        name
        for name in hosts
        if name in fleet
        and (fleet[name].silent or (server.host_silent and name == pair.host))
    ]
    if not silent:
        return None
    holds = resource_diff.on(pair.key)
    # One that is to be reserved now may be the guest's dynamic address.
    listed_too = any(port.addresses for port in resource_diff.gets.ports)
    things = [
        *["persistent disk"] * bool(holds.volume),
        *["reserved addresses"] * bool(holds.ports or listed_too),
        *["ports and volumes"] * (pair.way is Way.DETACH),
        *(
            str(e)
            for e in (*resource_diff.attached, *resource_diff.awaiting)
            if e.exclusive
        ),
    ]
    if not things:
        return None

    def told(host: str, remedy: str) -> str:
        return (
            f"{pair.member} cannot be deleted: {host} is silent but not "
            "forced down, so its guest may still be using its "
            f"{listed(things)}. Wait for the host to return, or {remedy}."
        )

    host = fleet[silent[0]]
    command = (
        f"openstack compute service set --down {host.service or host.name} "
        "nova-compute"
    )
    return Refusal(
        "fencing",
        told(f"its host {host.name}", f"power it off and run '{command}'"),
        told("its host", "have an operator power it off and force it down"),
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


def _cut_off(target: TargetState, pair: Pair) -> Iterator[str]:
    """A floating IP needs a port on the network where it has a router."""
    resource_diff, spec, project_resources = (
        pair.resource_diff,
        pair.spec,
        target.now.cloud.project_resources,
    )
    floating = of_kind(
        (*resource_diff.attached, *resource_diff.awaiting), Kind.FLOATING_IP
    )
    if not (floating and spec and pair.was and project_resources.networks):
        return
    if sorted(spec.networks) == sorted(pair.was.networks) or not spec.networks:
        return
    staying = {
        network.id
        for network in project_resources.networks
        if network.id in spec.networks or network.name in spec.networks
    }
    for each in floating:
        if each.network not in staying:
            remedy = (
                "Disassociate it first"
                if each in resource_diff.attached
                else "Bring the server back on that network first"
            )
            yield (
                f"The {each} of {pair.member} is on a network that "
                f"{spec.name} would leave. {remedy}."
            )
