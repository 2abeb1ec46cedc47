"""The OpenStack driver: maps each action to the function that performs it."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping
from http import HTTPStatus

from bayplan.executor.driver_api import (
    BalancerMembers,
    HostRejected,
    Result,
    SchedulerLags,
    StepFailed,
    Task,
)
from bayplan.model.addresses import Address
from bayplan.model.deployment import DeploymentKey, Group, Member
from bayplan.model.errors import Unavailable
from bayplan.model.image import Image
from bayplan.model.move_request import NO_PROJECT
from bayplan.model.moves import Move
from bayplan.model.networking import Networking, PortRequest
from bayplan.model.privilege import Privilege
from bayplan.model.project_resources import (
    Port,
    ProjectResources,
    ServerDetails,
    Volume,
)
from bayplan.model.server import Device
from bayplan.model.step import ON_MEMBER_RESOURCES, Action, Step
from bayplan.openstack.api import Guard, SignInFailed, unguarded
from bayplan.openstack.delegates import Delegates
from bayplan.openstack.driver.clients import ProjectClients
from bayplan.openstack.driver.images import image_lookup
from bayplan.openstack.driver.job import Job, StepLimits
from bayplan.openstack.driver.preflight.checks import Preflight
from bayplan.openstack.driver.reading import (
    details,
    devices,
    refusal_causes,
    resource_listing,
)
from bayplan.openstack.driver.reading.networking import NetworkingReader
from bayplan.openstack.driver.resources import (
    attach,
    attachments,
    reservations,
    volumes,
)
from bayplan.openstack.driver.servers import (
    balancer_config,
    creation,
    deletion,
    detachment,
    evacuation,
    fencing,
    health_checks,
    host_status,
    in_place,
    migration,
    updates,
)
from bayplan.openstack.driver.step_retry import retry_step

_ACTIONS: dict[Action, Callable[[Job], Result]] = {
    Action.CREATE: creation.create,
    Action.DELETE: deletion.delete,
    Action.PURGE: detachment.purge,
    Action.MIGRATE: migration.migrate,
    Action.RESIZE: migration.resize,
    Action.CONFIRM: migration.confirm,
    Action.REVERT: migration.revert,
    Action.REBUILD: updates.rebuild,
    Action.RESTART: updates.restart,
    Action.START: updates.start,
    Action.STOP: updates.stop,
    Action.UPDATE: updates.update,
    Action.ADOPT: updates.adopt,
    Action.DISOWN: updates.disown,
    Action.CHECK: health_checks.check,
    Action.RESERVE_ADDRESS: reservations.reserve,
    Action.RELEASE_ADDRESS: reservations.release,
    Action.PROVIDE_VOLUME: volumes.provide,
    Action.GROW_VOLUME: volumes.grow,
    Action.KEEP_VOLUME: volumes.keep,
    Action.DELETE_VOLUME: volumes.erase,
    Action.ATTACH: attach.attach,
    Action.DETACH: attach.detach,
    Action.JOIN: balancer_config.join,
    Action.LEAVE: balancer_config.settle,
    Action.EVACUATE: evacuation.evacuate,
    Action.DISABLE: host_status.disable,
    Action.ENABLE: host_status.enable,
}
_SHELVING: dict[Action, Callable[[Job], Result]] = {
    Action.STOP: evacuation.shelve,
    Action.MIGRATE: evacuation.unshelve,
}
# These actions do not change the server itself.
_IGNORE_LOCK = (Action.CHECK, Action.JOIN, Action.LEAVE, *ON_MEMBER_RESOURCES)
_CACHED_PROJECTS = 256


class OpenStackDriver:
    def __init__(
        self,
        clients_of: Callable[[str], ProjectClients],
        limits: StepLimits,
        delegates: Delegates | None = None,
        guard: Guard = unguarded,
    ) -> None:
        self._signed_in = functools.lru_cache(_CACHED_PROJECTS)(clients_of)
        self._delegates, self._guard = delegates, guard
        self._limits, self._networking = limits, NetworkingReader()

    def preflight(
        self,
        project: str,
        user: str | None,
        steps: tuple[Step, ...],
        force: bool = False,
        withheld: frozenset[Privilege] = frozenset(),
        members: Mapping[str, Member | None] | None = None,
    ) -> list[str]:
        probes = bool(self._limits.probe_networks)
        clients = self._clients_of(project)
        preflight = Preflight(clients, user, force, withheld, probes)
        return preflight.problems(steps) or list(
            fencing.problems(clients, steps, members or {})
        )

    def project_resources(
        self,
        project: str,
        groups: Collection[Group],
        addresses: bool,
        storage: bool,
        disks: Mapping[str, Member],
    ) -> ProjectResources | None:
        try:
            clients = self._clients_of(project)
            return resource_listing.read(
                clients, groups, addresses, storage, disks
            )
        except SignInFailed as error:
            if error.status != HTTPStatus.UNAUTHORIZED:
                raise
            return None

    def images(
        self, project: str, refs: Collection[str]
    ) -> Mapping[str, Image]:
        return image_lookup.describe(self._as_admin(project), refs)

    def _clients_of(self, project: str) -> ProjectClients:
        delegates = self._delegates
        if (
            not delegates
            or project == NO_PROJECT
            or delegates.has_role(project)
        ):
            return self._signed_in(project)
        return self._signed_in(NO_PROJECT).acting_on(project)

    def _clients_for(self, task: Task) -> ProjectClients:
        project, lent, delegates = (
            task.project,
            task.delegation,
            self._delegates,
        )
        try:
            clients = self._clients_of(project)
        except Unavailable:
            # Keystone is not answering, which the step's own retries cover.
            admin = self._signed_in(NO_PROJECT).acting_on(project)
            clients = admin if lent else self._signed_in(project)
        if not (clients.lacks_role and lent and delegates):
            return clients
        connection = delegates.connection(delegation=lent)
        member = ProjectClients.of(lambda _: connection, project, self._guard)
        return dataclasses.replace(
            clients, delegate=member, delegate_user=lent.user
        )

    def _as_admin(self, project: str) -> ProjectClients:
        """An admin needs no role in the project."""
        admin = self._clients_of(NO_PROJECT)
        return dataclasses.replace(admin, project=project)

    def details(
        self, project: str, keys: Collection[str]
    ) -> Mapping[str, ServerDetails]:
        return details.read(self._clients_of(project), keys)

    def root_volumes(
        self, project: str, ids: Collection[str]
    ) -> Mapping[str, ServerDetails]:
        return details.root_volumes(self._clients_of(project), ids)

    def was_rebuilt(self, project: str, server: str) -> bool:
        return details.was_rebuilt(self._clients_of(project), server)

    def last_resize(self, project: str, server: str) -> str | None:
        return migration.last_resize(self._clients_of(project), server)

    def whole_project_resources(self, project: str) -> ProjectResources:
        return resource_listing.everything(self._clients_of(project))

    def ports(self, project: str) -> tuple[Port, ...]:
        return resource_listing.ports(self._clients_of(project))

    def addresses(
        self, servers: Collection[str]
    ) -> Mapping[str, frozenset[Address]]:
        return details.addresses(self._clients_of(NO_PROJECT), servers)

    def devices(
        self,
        owners: Mapping[str, str | None],
        sharing: Collection[str],
        physical: bool,
    ) -> tuple[Collection[tuple[str, Device]], Networking]:
        clients = self._clients_of(NO_PROJECT)
        with clients.neutron.parsing():
            rows = devices.ports(clients, owners)
            found = self._networking.of_servers(
                clients, owners, rows, physical
            )
            return list(devices.read(clients, rows, sharing)), found

    def networking(
        self,
        project: str,
        requests: Collection[PortRequest],
        ids: Collection[str],
        physical: bool,
    ) -> Networking:
        clients = self._as_admin(project)
        return self._networking.of_project(clients, requests, ids, physical)

    def whole_networking(
        self, project: str, owners: Mapping[str, str | None], physical: bool
    ) -> Networking:
        clients = self._as_admin(project)
        return self._networking.everything(clients, owners, physical)

    def volumes(self, project: str) -> tuple[Volume, ...]:
        return resource_listing.volumes(self._clients_of(project))

    def purge(self, project: str, uuid: str) -> None:
        volumes.purge(self._clients_of(project), uuid)

    def marks(self, project: str, server: str) -> list[str]:
        return deletion.marks(self._clients_of(project), server)

    def discard(self, project: str, server: str) -> None:
        deletion.discard(self._clients_of(project), server)

    def refresh_balancers(
        self, key: DeploymentKey, wanted: Callable[[], BalancerMembers]
    ) -> bool:
        clients = self._clients_of(key.project)
        return balancer_config.publish(clients, key.name, wanted) is not None

    def perform(self, task: Task) -> Result:
        clients = self._clients_for(task)
        job = Job(task, clients, self._limits, task.server or "")
        try:
            return retry_step(job, _attempt)
        except StepFailed:
            if task.step.action is Action.CREATE:
                creation.clean_up(job)
            in_place.clean_up(job)
            with contextlib.suppress(StepFailed, Unavailable):
                attachments.settle_ports(job)
            raise


def _attempt(job: Job) -> Result:
    step = job.task.step
    _check_admin_lock(job)
    for problem in fencing.problems(job.clients, [step], job.task.members):
        raise StepFailed(problem)
    try:
        return _action_for(step)(job)
    except HostRejected as error:
        filtered = refusal_causes.NO_VALID_HOST in (error.detail or "")
        if filtered and (lag := refusal_causes.lag(job)):
            raise SchedulerLags(str(error), lag) from None
        raise


def _action_for(step: Step) -> Callable[[Job], Result]:
    if not isinstance(step, Move):
        return _ACTIONS[step.action]
    if step.shelved:
        return _SHELVING[step.action]
    return in_place.action_for(step) or _ACTIONS[step.action]


def _check_admin_lock(job: Job) -> None:
    """An admin may have locked the server since the plan was made."""
    task = job.task
    if (
        Privilege.OVERRIDE_LOCKS in task.withheld
        and task.step.action not in _IGNORE_LOCK
        and (server := job.server and job.find())
        and server["locked"]
        and job.clients.locked_by_admin(job.server)
    ):
        raise StepFailed("an admin has locked it")
