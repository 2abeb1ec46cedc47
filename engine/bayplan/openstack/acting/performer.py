"""Performs steps on stock Nova, trying again while an API is in trouble."""

import functools
import random
from collections.abc import Callable, Collection, Mapping
from http import HTTPStatus

from oslo_log import log

from bayplan.executor.task import Balancing, Result, StepFailed, Task
from bayplan.model.deployment import DeploymentKey, Group, Member
from bayplan.model.errors import Unavailable
from bayplan.model.estate import Estate, Port, ServerDetails, Volume
from bayplan.model.moves import Move
from bayplan.model.privilege import Privilege
from bayplan.model.step import ON_BELONGINGS, Action, Step
from bayplan.openstack.acting import (
    balancing,
    building,
    changing,
    checking,
    details,
    fencing,
    fitting,
    keeping,
    moving,
    ports,
    rehoming,
    removing,
    surveying,
    volumes,
)
from bayplan.openstack.acting.job import InDownCell, Job, Limits
from bayplan.openstack.acting.obstacles import Inspection
from bayplan.openstack.acting.site import Site
from bayplan.openstack.api import Refused, SignInFailed

LOG = log.getLogger(__name__)

_ACTIONS: dict[Action, Callable[[Job], Result]] = {
    Action.CREATE: building.create,
    Action.DELETE: removing.delete,
    Action.PURGE: keeping.purge,
    Action.MIGRATE: moving.migrate,
    Action.RESIZE: moving.resize,
    Action.CONFIRM: moving.confirm,
    Action.REVERT: moving.revert,
    Action.REBUILD: changing.rebuild,
    Action.RESTART: changing.restart,
    Action.START: changing.start,
    Action.STOP: changing.stop,
    Action.UPDATE: changing.update,
    Action.ADOPT: changing.adopt,
    Action.DISOWN: changing.disown,
    Action.CHECK: checking.check,
    Action.RESERVE_ADDRESS: ports.reserve,
    Action.RELEASE_ADDRESS: ports.release,
    Action.PROVIDE_VOLUME: volumes.provide,
    Action.GROW_VOLUME: volumes.grow,
    Action.KEEP_VOLUME: volumes.keep,
    Action.DELETE_VOLUME: volumes.erase,
    Action.ATTACH: fitting.attach,
    Action.DETACH: fitting.detach,
    Action.JOIN: balancing.join,
    Action.LEAVE: balancing.leave,
    Action.EVACUATE: rehoming.evacuate,
    Action.DISABLE: rehoming.disable,
}
_SHELVING: dict[Action, Callable[[Job], Result]] = {
    Action.STOP: rehoming.shelve,
    Action.MIGRATE: rehoming.unshelve,
}
# They leave the server itself as it is.
_HARMLESS = (Action.CHECK, Action.JOIN, Action.LEAVE, *ON_BELONGINGS)
_PASSING = (
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.CONFLICT,
    HTTPStatus.TOO_MANY_REQUESTS,
)
# In seconds, between tries.
_FIRST_WAIT = 1.0
_LONGEST_WAIT = 30.0
_PROJECTS = 256


class NovaPerformer:
    def __init__(self, site_of: Callable[[str], Site], limits: Limits) -> None:
        self._site_of = functools.lru_cache(_PROJECTS)(site_of)
        self._limits = limits

    def obstacles(
        self,
        project: str,
        user: str | None,
        steps: tuple[Step, ...],
        force: bool = False,
        withheld: frozenset[Privilege] = frozenset(),
        members: Mapping[str, Member | None] | None = None,
    ) -> list[str]:
        probes = bool(self._limits.probe_networks)
        site = self._site_of(project)
        inspection = Inspection(site, user, force, withheld, probes)
        return inspection.obstacles(steps) or list(
            fencing.obstacles(site, steps, members or {})
        )

    def estate(
        self,
        project: str,
        groups: Collection[Group],
        addresses: bool,
        storage: bool,
    ) -> Estate | None:
        try:
            site = self._site_of(project)
            return surveying.estate(site, groups, addresses, storage)
        except SignInFailed as error:
            if error.status != HTTPStatus.UNAUTHORIZED:
                raise
            return None

    def details(
        self, project: str, keys: Collection[str]
    ) -> Mapping[str, ServerDetails]:
        return details.read(self._site_of(project), keys)

    def root_volumes(
        self, project: str, ids: Collection[str]
    ) -> Mapping[str, ServerDetails]:
        return details.root_volumes(self._site_of(project), ids)

    def was_rebuilt(self, project: str, server: str) -> bool:
        return details.was_rebuilt(self._site_of(project), server)

    def whole_estate(self, project: str) -> Estate:
        return surveying.everything(self._site_of(project))

    def ports(self, project: str) -> tuple[Port, ...]:
        return surveying.ports(self._site_of(project))

    def volumes(self, project: str) -> tuple[Volume, ...]:
        return surveying.volumes(self._site_of(project))

    def purge(self, project: str, uuid: str) -> None:
        volumes.purge(self._site_of(project), uuid)

    def marks(self, project: str, server: str) -> list[str]:
        return removing.marks(self._site_of(project), server)

    def discard(self, project: str, server: str) -> None:
        removing.discard(self._site_of(project), server)

    def refresh_balancers(
        self, key: DeploymentKey, wanted: Callable[[], Balancing]
    ) -> bool:
        site = self._site_of(key.project)
        return balancing.publish(site, key.name, wanted) is not None

    def perform(self, task: Task) -> Result:
        site = self._site_of(task.project)
        job = Job(task, site, self._limits, task.server or "")
        try:
            return self._persevere(job)
        except StepFailed:
            if task.step.action is Action.CREATE:
                building.clear_up(job)
            raise

    def _persevere(self, job: Job) -> Result:
        task, supervisor = job.task, job.task.supervisor
        shelved = isinstance(task.step, Move) and task.step.shelved
        perform = (_SHELVING if shelved else _ACTIONS)[task.step.action]
        wait, since = _FIRST_WAIT, None
        while True:
            began = supervisor.now()
            try:
                _respect_lock(job)
                unfenced = fencing.obstacles(
                    job.site, [task.step], task.members
                )
                for obstacle in unfenced:
                    raise StepFailed(obstacle)
                return perform(job)
            except Unavailable as error:
                now = supervisor.now()
                # Trouble that comes after long work is new trouble.
                if since is None or now - began > self._limits.retry_time:
                    wait, since = _FIRST_WAIT, now
                if (
                    not _may_pass(error)
                    or now - since >= self._limits.retry_time
                ):
                    raise _failure(task, error) from None
                LOG.warning("Trying step %s again: %s", task.mark, error)
                awaits = (
                    "its cell, which is down"
                    if isinstance(error, InDownCell)
                    else "the cloud's APIs to answer"
                )
            # Unevenly, so that steps which failed together part ways.
            supervisor.sleep(wait * random.uniform(0.5, 1), awaits)
            wait = min(wait * 2, _LONGEST_WAIT)


def _respect_lock(job: Job) -> None:
    """An admin may have locked the server since the plan was made."""
    task = job.task
    if (
        Privilege.OVERRIDE_LOCKS in task.withheld
        and task.step.action not in _HARMLESS
        and (server := job.server and job.find())
        and server["locked"]
        and job.site.locked_by_admin(job.server)
    ):
        raise StepFailed("an admin has locked it")


def _may_pass(error: Unavailable) -> bool:
    status = getattr(error, "status", None)
    return status is None or status >= 500 or status in _PASSING


def _failure(task: Task, error: Unavailable) -> StepFailed:
    """A tenant is told Nova's reason only where it is about the request."""
    if isinstance(error, InDownCell):
        return StepFailed(
            "its cell is down, so Nova cannot act on it", str(error)
        )
    if not isinstance(error, Refused):
        return StepFailed("the cloud's APIs did not answer", str(error))
    names = filter(None, [task.service, task.node, task.step.source, "host"])
    own = error.status < 500 and not any(
        name.lower() in error.reason.lower() for name in names
    )
    reason = f": {error.reason.rstrip('.')}" if own and error.reason else ""
    return StepFailed(
        f"the cloud answered HTTP {error.status}{reason}",
        ": ".join(filter(None, [str(error), error.reason])),
    )
