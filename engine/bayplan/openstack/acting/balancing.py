"""Telling running load balancers who their members are.

The engine cannot reach a guest. It puts the configuration into the server's
metadata, where a script on the guest finds it.
"""

import contextlib
from collections.abc import Collection, Mapping

from oslo_concurrency import lockutils
from oslo_log import log

from bayplan.executor.haproxy import config, guest
from bayplan.executor.task import Result
from bayplan.model.balancer import Balancer
from bayplan.model.deployment import Member
from bayplan.model.estate import Port
from bayplan.openstack.acting import surveying
from bayplan.openstack.acting.job import Job
from bayplan.openstack.api import Json, Missing, segment

LOG = log.getLogger(__name__)

# Nova takes metadata in no other. One that is being built refreshes itself.
_LISTENING = ("ACTIVE", "SHUTOFF", "PAUSED", "SUSPENDED")
# In these it serves, or soon will, by the configuration that it has.
_BUSY = ("MIGRATING", "RESIZE", "VERIFY_RESIZE", "REBOOT", "HARD_REBOOT")


def join(job: Job) -> Result:
    refresh(job)
    return Result()


def leave(job: Job) -> Result:
    job.task.supervisor.sleep(refresh(job))
    return Result()


def user_data(job: Job, networks: Collection[str]) -> str:
    """Return what makes a new server a balancer, with today's members."""
    assert job.spec.balancer
    members = job.task.supervisor.balancing().members
    ports = surveying.ports(job.site)
    return guest.user_data(
        _rendered(job.spec.balancer, networks, members, ports)
    )


def refresh(job: Job) -> int:
    """Return how many seconds the running balancers need to settle."""
    member = Member.parse(job.task.step.server or "")
    assert member
    settle = 0
    # Or an older list of members could overwrite a newer one.
    with lockutils.lock(
        f"{job.site.project}/{member.deployment}", do_log=False
    ):
        balancers, members = job.task.supervisor.balancing()
        ports = surveying.ports(job.site) if balancers else ()
        for uuid, balancer in balancers.items():
            networks = {port.network for port in ports if port.server == uuid}
            text = _rendered(balancer, networks, members, ports)
            with contextlib.suppress(Missing):
                if _publish(job, uuid, guest.metadata(text)) == "ACTIVE":
                    settle = max(settle, balancer.settle)
    return settle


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
        elif member.group in balancer.members:
            LOG.warning("%s has no address, and is left out", member)
    return config.render(balancer, backends)


def _publish(job: Job, uuid: str, wanted: dict[str, str]) -> str:
    nova, path = job.site.nova, f"/servers/{uuid}"

    def at_rest() -> Json | None:
        found: Json = nova.get(path)["server"]
        return None if found["status"] in _BUSY else found

    server = job.until("a load balancer to end its move or restart", at_rest)
    if server["status"] in _LISTENING:
        if not wanted.items() <= server["metadata"].items():
            nova.send("POST", f"{path}/metadata", {"metadata": wanted})
        for key in server["metadata"].keys() - wanted.keys():
            if key.startswith(guest.PREFIX):
                nova.send("DELETE", f"{path}/metadata/{segment(key)}")
    return str(server["status"])
