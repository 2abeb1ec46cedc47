"""Publishes the member list to running load balancers.

The engine cannot reach a guest. It puts the configuration into the server's
metadata, where a script on the guest finds it.
"""

from collections.abc import Callable, Collection, Mapping

from oslo_concurrency import lockutils

from bayplan.executor.driver_api import BalancerMembers, Result
from bayplan.executor.haproxy import config, guest
from bayplan.model.balancer import Balancer
from bayplan.model.deployment import Member
from bayplan.model.errors import Unavailable
from bayplan.model.project_resources import Port
from bayplan.openstack.api import Missing, segment
from bayplan.openstack.driver.clients import ProjectClients
from bayplan.openstack.driver.job import Job
from bayplan.openstack.driver.reading import resource_listing

# Nova accepts metadata only in these. A new balancer's create refreshes it.
_ACCEPTS_METADATA = ("ACTIVE", "SHUTOFF", "PAUSED", "SUSPENDED")
# In these statuses it serves, or soon will, with its old configuration.
_BUSY = ("MIGRATING", "RESIZE", "VERIFY_RESIZE", "REBOOT", "HARD_REBOOT")


def join(job: Job) -> Result:
    refresh(job)
    return Result()


def settle(job: Job) -> Result:
    """Update the balancers, and wait for the change to take effect."""
    job.task.context.sleep(refresh(job), "its load balancers to settle")
    return Result()


def user_data(job: Job, networks: Collection[str]) -> str:
    """Return a new balancer's user data, with the current members."""
    assert job.spec.balancer
    members = job.task.context.balancing().members
    ports = resource_listing.ports(job.clients)
    text = _rendered(job.spec.balancer, networks, members, ports)
    return guest.user_data(text)


def refresh(job: Job) -> int:
    """Update the balancers, and return the seconds they need to settle."""
    member = Member.parse(job.task.step.server or "")
    assert member

    def published() -> tuple[int] | None:
        wanted = job.task.context.balancing
        seconds = publish(job.clients, member.deployment, wanted)
        return None if seconds is None else (seconds,)

    awaits = "a load balancer to end its move or restart"
    return job.wait_for(awaits, published)[0]


def publish(
    clients: ProjectClients,
    deployment: str,
    wanted: Callable[[], BalancerMembers],
) -> int | None:
    """Return the seconds to settle, or None if a balancer was too busy.

    It does not wait, and a failure on one does not stop the others.
    """
    seconds, busy, failures = 0, False, []
    # Without the lock, an older member list could overwrite a newer one.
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
                seconds = max(seconds, balancer.settle)
    if failures:
        raise failures[0]
    return None if busy else seconds


def _rendered(
    balancer: Balancer,
    networks: Collection[str],
    members: Mapping[str, Member],
    ports: Collection[Port],
) -> str:
    """Render the configuration, preferring addresses on its own networks."""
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
    if server["status"] in _ACCEPTS_METADATA:
        found = server["metadata"]
        listed = config.listed(guest.configuration(found))
        members = dict(balancing.members)
        for port in ports:
            idle = balancing.idle.get(port.server or "")
            if idle and not listed.isdisjoint(map(str, port.addresses)):
                members[port.server or ""] = idle
        networks = {port.network for port in ports if port.server == uuid}
        text = _rendered(balancing.balancers[uuid], networks, members, ports)
        wanted = guest.metadata(text)
        if not wanted.items() <= found.items():
            nova.send("POST", f"{path}/metadata", {"metadata": wanted})
        for key in found.keys() - wanted.keys():
            if key.startswith(guest.PREFIX):
                nova.send("DELETE", f"{path}/metadata/{segment(key)}")
    return str(server["status"])
