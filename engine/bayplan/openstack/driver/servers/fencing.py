"""Refuses to reuse the volumes and ports of a guest that may still run.

Asked to delete a server whose host is silent, Nova frees its volumes and ports
and leaves the guest alone. Only a host that is forced down is surely off.
"""

from collections.abc import Iterable, Iterator, Mapping

from bayplan.executor.driver_api import StepFailed
from bayplan.model.deployment import MEMBER_KEY, Member
from bayplan.model.step import Action, Step
from bayplan.openstack.api import Json
from bayplan.openstack.driver.clients import ProjectClients
from bayplan.openstack.driver.job import HOST, is_down

_REMEDY = (
    "wait for the host to return, or have an operator power it off and force "
    "it down"
)
# Nova's power states NOSTATE and SHUTDOWN. A host sets the first as it
# destroys a guest.
_OFF = (0, 4)
_REUSING = (
    Action.CREATE,
    Action.ATTACH,
    Action.PROVIDE_VOLUME,
    Action.RELEASE_ADDRESS,
)


def down_service(clients: ProjectClients, server: Json) -> Json | None:
    """Return the compute service of a server's host, if that is down."""
    if not server[HOST] or server.get("host_status") == "UP":
        return None
    # The status of a host that is disabled does not tell whether it is up.
    services = clients.compute_services(host=server[HOST])
    return next(filter(is_down, services), None)


def require(clients: ProjectClients, server: Json) -> None:
    """Raise StepFailed if a server's host is silent but not forced down."""
    service = down_service(clients, server)
    if service and not service["forced_down"]:
        raise StepFailed(
            "its host is silent but not forced down, so its guest may still "
            f"be using its volumes and addresses: {_REMEDY}",
            f"The host is {server[HOST]}",
        )


def problems(
    clients: ProjectClients,
    steps: Iterable[Step],
    members: Mapping[str, Member | None],
) -> Iterator[str]:
    """Report steps that reuse resources of an unfenced, deleted server.

    Nova forgets its metadata, so it is known by the UUIDs of `members` or,
    once its deployment is gone, by its name.
    """
    reusing = [step for step in steps if _reuses_resources(step)]
    running = list(_perhaps_running(clients)) if reusing else []
    for step in reusing if running else ():
        member = _last_owner(clients, step)
        if member and any(_was_member(r, member, members) for r in running):
            yield (
                f"the last server of {member} was deleted while its host was "
                "silent, so its guest may still be using its volumes and "
                f"addresses: {_REMEDY}"
            )


def _reuses_resources(step: Step) -> bool:
    """Say whether a step reuses something that a guest may have had."""
    volume, ports = step.member_resources.volume, step.member_resources.ports
    return step.action in _REUSING and bool(
        (volume and volume.id)
        or any(port.addresses for port in ports)
        or step.kept
        or any(each.exclusive for each in step.attachments)
    )


def _last_owner(clients: ProjectClients, step: Step) -> Member | None:
    """Return the last member to use it. An orphan may go to another."""
    volume, owner = step.member_resources.volume, step.server or ""
    if step.action is Action.PROVIDE_VOLUME and volume and volume.id:
        row = clients.find_volume(volume.id)
        owner = row["metadata"].get(MEMBER_KEY, "") if row else ""
    return Member.parse(owner)


def _was_member(
    server: Json, member: Member, members: Mapping[str, Member | None]
) -> bool:
    """Match by UUID, name or hostname, which a rename does not change."""
    return (
        members.get(server["id"]) == member
        or server["name"] == member.name
        or server.get("OS-EXT-SRV-ATTR:hostname") == member.hostname
    )


def _perhaps_running(clients: ProjectClients) -> Iterator[Json]:
    """Yield the servers that were deleted while their host was silent."""
    for service in clients.compute_services():
        if service.get("state") != "down" or service["forced_down"]:
            continue
        query: Json = {"deleted": True, "host": service["host"]}
        # It is the last heartbeat, unless the service was disabled since.
        if service["status"] == "enabled" and service["updated_at"]:
            query["changes-since"] = service["updated_at"]
        for row in clients.nova.listing("/servers/detail", "servers", **query):
            if row["OS-EXT-STS:power_state"] not in _OFF:
                yield row
