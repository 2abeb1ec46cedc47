"""Telling running load balancers who their members are.

The engine cannot reach a guest. It puts the configuration into the server's
metadata, where a script on the guest finds it.
"""

from collections.abc import Callable, Collection, Mapping

from oslo_concurrency import lockutils

from bayplan.executor.haproxy import config, guest
from bayplan.executor.task import BalancerMembers, Result
from bayplan.model.balancer import Balancer
from bayplan.model.deployment import Member
from bayplan.model.errors import Unavailable
from bayplan.model.project_resources import Port
from bayplan.openstack.api import Missing, segment
from bayplan.openstack.driver.clients import ProjectClients
from bayplan.openstack.driver.job import Job
from bayplan.openstack.driver.reading import resource_listing

# Nova takes metadata in no other. One that is being built refreshes itself.
_LISTENING = ("ACTIVE", "SHUTOFF", "PAUSED", "SUSPENDED")
# In these it serves, or soon will, by the configuration that it has.
_BUSY = ("MIGRATING", "RESIZE", "VERIFY_RESIZE", "REBOOT", "HARD_REBOOT")


def join(job: Job) -> Result:
    refresh(job)
    return Result()


def leave(job: Job) -> Result:
    job.task.context.sleep(refresh(job), "its load balancers to settle")
    return Result()


def user_data(job: Job, networks: Collection[str]) -> str:
    """Return what makes a new server a balancer, with today's members."""
    assert job.spec.balancer
    members = job.task.context.balancing().members
    ports = resource_listing.ports(job.clients)
    return guest.user_data(
        _rendered(job.spec.balancer, networks, members, ports)
    )


def refresh(job: Job) -> int:
    """Return how many seconds the running balancers need to settle."""
    member = Member.parse(job.task.step.server or "")
    assert member

    def published() -> tuple[int] | None:
        wanted = job.task.context.balancing
        settle = publish(job.clients, member.deployment, wanted)
        return None if settle is None else (settle,)

    (settle,) = job.until(
        "a load balancer to end its move or restart", published
    )
    return settle


def publish(
    clients: ProjectClients,
    deployment: str,
    wanted: Callable[[], BalancerMembers],
) -> int | None:
    """Return the seconds to settle, or None if a balancer was too busy.

    It waits for none, and one that fails keeps no other out of date.
    """
    settle, busy, failures = 0, False, []
    # Or an older list of members could overwrite a newer one.
    with lockutils.lock(f"{clients.project}/{deployment}", do_log=False):
        balancing = wanted()
        ports = resource_listing.ports(clients) if balancing.balancers else ()
        for uuid, balancer in balancing.balancers.items():
            try:
                status = _publish(clients, uuid, balancing, ports)
            except Missing:
                continue
            except Unavailable as error:
                failures.append(error)
                continue
            busy |= status in _BUSY
            if status == "ACTIVE":
                settle = max(settle, balancer.settle)
    if failures:
        raise failures[0]
    return None if busy else settle


def _rendered(
    balancer: Balancer,
    networks: Collection[str],
    members: Mapping[str, Member],
    ports: Collection[Port],
) -> str:
    """An address on one of the balancer's own networks is preferred."""
    addresses: dict[str | None, str] = {}
    for *_, address, server in sorted(
        (port.network not in networks, each.version, str(each), port.server)
        for port in ports
        if port.server in members
        for each in port.addresses
    ):
        addresses.setdefault(server, address)
    backends: dict[str, list[config.Backend]] = {}
    for uuid, member in sorted(members.items(), key=lambda item: item[::-1]):
        if uuid in addresses:
            backend = config.Backend(member.name, addresses[uuid])
            backends.setdefault(member.group, []).append(backend)
    return config.render(balancer, backends)


def _publish(
    clients: ProjectClients,
    uuid: str,
    balancing: BalancerMembers,
    ports: Collection[Port],
) -> str:
    nova, path = clients.nova, f"/servers/{uuid}"
    server = nova.get(path)["server"]
    if server["status"] in _LISTENING:
        found = server["metadata"]
        listed = config.listed(guest.configuration(found))
        members = dict(balancing.members)
        for port in ports:
            idle = balancing.idle.get(port.server or "")
            if idle and not listed.isdisjoint(map(str, port.addresses)):
                members[port.server or ""] = idle
        networks = {port.network for port in ports if port.server == uuid}
        wanted = guest.metadata(
            _rendered(balancing.balancers[uuid], networks, members, ports)
        )
        if not wanted.items() <= found.items():
            nova.send("POST", f"{path}/metadata", {"metadata": wanted})
        for key in found.keys() - wanted.keys():
            if key.startswith(guest.PREFIX):
                nova.send("DELETE", f"{path}/metadata/{segment(key)}")
    return str(server["status"])
