"""The interface between a run and the driver that performs its steps."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from bayplan.model.addresses import Address
from bayplan.model.attachments import Handover
from bayplan.model.balancer import Balancer
from bayplan.model.delegation import Delegation
from bayplan.model.deployment import DeploymentKey, Group, Member
from bayplan.model.errors import BayplanError
from bayplan.model.image import Image
from bayplan.model.ledger import Kept, MemberRecords
from bayplan.model.networking import Networking, PortRequest
from bayplan.model.privilege import Privilege
from bayplan.model.project_resources import (
    NOTHING,
    MemberResources,
    Port,
    ProjectResources,
    ServerDetails,
    Volume,
)
from bayplan.model.server import Device
from bayplan.model.step import Step

# Keys of a step's notes. A step saves the state that it is about to change
# under FOUND, and the step that undoes it receives that under TO_RESTORE.
FOUND = "found"
TO_RESTORE = "to_restore"
# The note that has a step's Result.member_resources.
MADE = "made"
# The note of reserved ports that a step has made or taken, by network.
RESERVED_PORTS = "reserved_ports"
# The note of entries for MemberRecords.ports.
DYNAMIC_PORTS = "dynamic_ports"
# The note that names the group with which a server is shelved.
COHORT = "cohort"
# The note of a rollback's step that names the host which it could not use.
INSTEAD_OF = "instead_of"
# The note that this was for lack of cells or devices. On a delete, it says
# that no host has those to make the server again.
NO_ROOM = "no_room"
# Under FOUND: that a campaign's disable is what took its host out of service.
DISABLED_IT = "disabled_it"

# The scheduler hint that has Task.mark, as in the filter's `hints.STEP`.
STEP_HINT = "bayplan_step"


class StepFailed(BayplanError):
    """Retrying has not helped. The message is fit for a tenant to read."""

    def __init__(self, message: str, detail: str | None = None) -> None:
        super().__init__(message)
        # For operators: it may name hosts.
        self.detail = detail


class NeedsReplan(StepFailed):
    """The step has changed nothing, and another plan may do without it."""


class HostRejected(NeedsReplan):
    """Nova has refused to put the server on the step's host."""


class SchedulerLags(NeedsReplan):
    """Nova's scheduler refused the host for a server that has just left it."""


class OtherCell(HostRejected):
    """The step's host is not in the server's cell, which no label showed."""

    def __init__(self, detail: str) -> None:
        super().__init__(
            "Nova would not move it to another cell; label the hosts' cells",
            detail,
        )


class Cancelled(StepFailed):
    """The run will wait no longer. The step may clean up, but not go on."""


class Abandoned(Exception):
    """The run is stopping, and the step has changed nothing."""


class Interrupted(BaseException):
    """The engine is stopping. The next one will perform the step again."""


class BalancerMembers(NamedTuple):
    """A deployment's load balancers and their backend servers, by UUID."""

    balancers: Mapping[str, Balancer]
    members: Mapping[str, Member]
    # Members not known to be running. One that is listed stays listed while it
    # has that address, since the balancer's own health check is more reliable.
    idle: Mapping[str, Member]


class StepContext(Protocol):
    """What a step may ask of the run that it is part of."""

    @property
    def notes(self) -> Mapping[str, Any]:
        """All that this step has noted, also before a crash."""

    def note(self, **values: Any) -> None:
        """Commit plain JSON values, before the change that they record."""

    def now(self) -> float:
        """Return the time in seconds since 1970."""

    def sleep(self, seconds: float, awaits: str = "the cloud") -> None:
        """Wait, or raise Interrupted or Cancelled.

        `awaits` follows "waiting for". A tenant reads it, so it names no host.
        After the first Cancelled, a step has a few seconds to clean up in.
        """

    def is_stopping(self) -> bool:
        """Say whether the run is being cancelled or has failed elsewhere."""

    def accepts(self, host: str) -> bool:
        """Say whether a resized server may stay where Nova has put it.

        `host` is the compute service's name.
        """

    def user_data(self, digest: str) -> str:
        """Return the text, or raise StepFailed."""

    def balancing(self) -> BalancerMembers:
        """Return the balancers' members as the running steps leave them."""


@dataclass(frozen=True, slots=True)
class Task:
    step: Step
    # Unique to this step of this plan. It marks what the step creates.
    mark: str
    project: str
    # The requesting user, whose key pair a key_name refers to.
    user: str | None
    request_id: str
    # The server's UUID. None for a create, and a step that has no server.
    server: str | None
    # The step's host as Nova knows it: compute service and hypervisor.
    service: str | None
    node: str | None
    # Nova's id of the spec's flavor, and of its server group.
    flavor_id: str | None
    server_group_id: str | None
    # Whether to delete a server even if it is locked or stuck.
    force: bool
    context: StepContext
    # The mark of the step that this one undoes.
    undoes: str | None = None
    # The privileges that policy denies to the requesting user.
    withheld: frozenset[Privilege] = frozenset()
    handover: Handover = field(default_factory=Handover)
    # The deployment's servers on record, those deleted by hand among them.
    members: Mapping[str, Member | None] = field(default_factory=dict)
    # The deployment's records as the step begins.
    records: MemberRecords = field(default_factory=MemberRecords)
    # The marks of the server's resizes that earlier steps have asked for.
    resizes: tuple[str, ...] = ()
    # Whether the plan goes on to delete the server, with all its disks.
    deletes: bool = False
    # The host's zone, if Nova would put a boot that names none in another.
    zone: str | None = None
    # Whether Nova's scheduler lets a host have only so many servers.
    counts_servers: bool = False
    # False if the server needs a sharing provider, which Placement leaves out
    # once a host is named. Bayplan's filter then steers it.
    names_host: bool = True
    # Whether Nova runs that filter.
    steered: bool = False
    # A member's rights, for a project in which Bayplan has no role.
    delegation: Delegation | None = None
    in_campaign: bool = False
    # For an enable after maintenance: the seconds to wait for a heartbeat.
    returns_within: float | None = None
    # For an enable: another node of its compute service is not yet maintained.
    stays_disabled: bool = False


@dataclass(frozen=True, slots=True)
class Result:
    # The UUID of the server that a create made.
    server: str | None = None
    # The compute service on which a create, migrate or resize has ended.
    service: str | None = None
    # What a delete that `keeps` has kept.
    kept: Kept | None = None
    # What has been reserved, provided or grown, as the cloud has it.
    member_resources: MemberResources = NOTHING
    # The UUIDs of a new server's dynamic ports that were made for Bayplan.
    ports: frozenset[str] | None = None


class Driver(Protocol):
    """Acts on a cloud, from any thread."""

    def preflight(
        self,
        project: str,
        user: str | None,
        steps: tuple[Step, ...],
        force: bool = False,
        withheld: frozenset[Privilege] = frozenset(),
        members: Mapping[str, Member | None] | None = None,
    ) -> list[str]:
        """Say what would make a plan fail, such as an unknown image.

        It changes nothing, and raises Unavailable if it cannot tell.
        """

    def project_resources(
        self,
        project: str,
        groups: Collection[Group],
        addresses: bool,
        storage: bool,
        disks: Mapping[str, Member],
    ) -> ProjectResources | None:
        """Read these groups' networks and, if asked, ports and volumes.

        `disks` has the owners of those on record, by UUID. None means that
        Bayplan's user has no role in the project.
        """

    def images(
        self, project: str, refs: Collection[str]
    ) -> Mapping[str, Image]:
        """Read those of these images that a project may boot."""

    def details(
        self, project: str, keys: Collection[str]
    ) -> Mapping[str, ServerDetails]:
        """Read what these servers have now. Those not found are left out."""

    def root_volumes(
        self, project: str, ids: Collection[str]
    ) -> Mapping[str, ServerDetails]:
        """Read which image each of these volumes was made from."""

    def was_rebuilt(self, project: str, server: str) -> bool:
        """Say whether Nova has ever rebuilt it."""

    def last_resize(self, project: str, server: str) -> str | None:
        """Return its latest resize's mark, if Bayplan's user asked for it."""

    def whole_project_resources(self, project: str) -> ProjectResources:
        """Read all networks, ports and volumes, for a snapshot."""

    def ports(self, project: str) -> tuple[Port, ...]:
        """Return all the project's ports, reserved or not."""

    def addresses(
        self, servers: Collection[str]
    ) -> Mapping[str, frozenset[Address]]:
        """Read the addresses of any projects' servers from Neutron."""

    def devices(
        self,
        owners: Mapping[str, str | None],
        sharing: Collection[str],
        physical: bool,
    ) -> tuple[Collection[tuple[str, Device]], Networking]:
        """Read any projects' servers' ports, and the shares of `sharing`.

        `owners` has each server's project. `physical` is the fleet's
        `has_physical_networks`.
        """

    def networking(
        self,
        project: str,
        requests: Collection[PortRequest],
        ids: Collection[str],
        physical: bool,
    ) -> Networking:
        """Read what these requests refer to, and the ports with these ids."""

    def whole_networking(
        self, project: str, owners: Mapping[str, str | None], physical: bool
    ) -> Networking:
        """Read a project's networks and all servers' ports, for a snapshot."""

    def volumes(self, project: str) -> tuple[Volume, ...]:
        """Return the persistent disks, orphans among them."""

    def purge(self, project: str, uuid: str) -> None:
        """Delete an orphan, or raise NotFound or Conflict."""

    def marks(self, project: str, server: str) -> list[str]:
        """Return the marks of steps on a server, if Bayplan's user made it."""

    def discard(self, project: str, server: str) -> None:
        """Have a server deleted, and do not wait."""

    def refresh_balancers(
        self, key: DeploymentKey, wanted: Callable[[], BalancerMembers]
    ) -> bool:
        """Publish the current members. Return False if a balancer was busy."""

    def perform(self, task: Task) -> Result:
        """Carry out any step but a drain, a maintain or a wait.

        It checks before it acts, so a task that was cut short anywhere may be
        performed again. A failed create removes its server, if the cloud lets
        it. The step that undoes a failed one is performed all the same, and
        does nothing if nothing is left.
        """
