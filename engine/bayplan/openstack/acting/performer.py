"""Performs steps on stock Nova, trying again while an API is in trouble."""

import functools
import random
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import Literal

from oslo_log import log

from bayplan.executor.task import Result, StepFailed, Task
from bayplan.model.deployment import Group, Probe
from bayplan.model.errors import Unavailable
from bayplan.model.ledger import Kept
from bayplan.model.step import Action, Step
from bayplan.openstack.acting import (
    building,
    changing,
    checking,
    moving,
    removing,
)
from bayplan.openstack.acting.job import Job, Limits
from bayplan.openstack.acting.site import Site
from bayplan.openstack.api import Refused, SignInFailed

LOG = log.getLogger(__name__)

_ACTIONS: dict[Action, Callable[[Job], Result]] = {
    Action.CREATE: building.create,
    Action.DELETE: removing.delete,
    Action.PURGE: removing.purge,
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
}
_PASSING = (
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.CONFLICT,
    HTTPStatus.TOO_MANY_REQUESTS,
)
# In seconds, between tries.
_FIRST_WAIT = 1.0
_LONGEST_WAIT = 30.0
_PROJECTS = 256

_Need = Literal["image", "networks", "key", "probe"]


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
    ) -> list[str]:
        site = self._site_of(project)
        try:
            found = list(_locked(site, steps, force))
        except SignInFailed as error:
            if error.status != HTTPStatus.UNAUTHORIZED:
                raise
            return [f"Bayplan's user has no role in project {project}"]
        for need, spec in dict.fromkeys(_needs(steps)):
            try:
                self._look_up(site, user, need, spec)
            except StepFailed as error:
                found.append(f"groups.{spec.name}: {error}")
        return found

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
        wait, since = _FIRST_WAIT, None
        while True:
            began = supervisor.now()
            try:
                return _ACTIONS[task.step.action](job)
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
            # Unevenly, so that steps which failed together part ways.
            supervisor.sleep(wait * random.uniform(0.5, 1))
            wait = min(wait * 2, _LONGEST_WAIT)

    def _look_up(
        self, site: Site, user: str | None, need: _Need, spec: Group
    ) -> None:
        if need == "image":
            _check_size(site, spec)
        elif need == "networks":
            site.networks(spec)
        elif need == "key" and spec.key_name:
            site.public_key(spec.key_name, user)
        elif need == "probe" and not self._limits.probe_networks:
            raise StepFailed(
                "this engine sends no probes; its operator can allow them in "
                "[executor] probe_networks"
            )


def _needs(steps: tuple[Step, ...]) -> Iterator[tuple[_Need, Group]]:
    for step in steps:
        if (spec := step.spec) is None:
            continue
        if step.action is Action.CREATE:
            kept = step.kept or Kept(spec)
            if not kept.root_volume:
                yield "image", spec
            if not kept.ports:
                yield "networks", spec
            yield "key", spec
        elif step.action is Action.REBUILD:
            yield "image", spec
        elif step.action is Action.UPDATE:
            if step.was and step.was.networks != spec.networks:
                yield "networks", spec
        elif step.action is Action.CHECK and spec.health.probe != Probe.STATE:
            yield "probe", spec


def _check_size(site: Site, spec: Group) -> None:
    image = site.image(spec.image)
    if spec.volume_gb and spec.volume_gb < image["min_disk"]:
        raise StepFailed(
            f"{spec.image} needs a disk of {image['min_disk']} GB"
        )
    if not image["min_disk"] and not image["min_ram"]:
        return
    rows = site.nova.listing("/flavors/detail", "flavors", is_public="None")
    for flavor in (r for r in rows if spec.flavor in (r["name"], r["id"])):
        disk = spec.volume_gb or flavor["disk"] or image["min_disk"]
        if flavor["ram"] < image["min_ram"] or disk < image["min_disk"]:
            raise StepFailed(
                f"{spec.image} needs {image['min_ram']} MB of memory and a "
                f"disk of {image['min_disk']} GB, and {spec.flavor} has less"
            )


def _locked(site: Site, steps: tuple[Step, ...], force: bool) -> Iterator[str]:
    """A lock does not bind an admin, but it is the project's wish."""
    rows = site.nova.listing("/servers", "servers", locked=True)
    locked = {row["id"] for row in rows}
    for step in steps:
        if step.key in locked and not force:
            yield f"{step.server} is locked; unlock it, or force the change"


def _may_pass(error: Unavailable) -> bool:
    status = getattr(error, "status", None)
    return status is None or status >= 500 or status in _PASSING


def _failure(task: Task, error: Unavailable) -> StepFailed:
    """A tenant is told Nova's reason only where it is about the request."""
    if not isinstance(error, Refused):
        return StepFailed("the cloud's APIs did not answer", str(error))
    names = filter(None, [task.service, task.node, task.step.source, "host"])
    own = error.status < 500 and not any(
        name.lower() in error.reason.lower() for name in names
    )
    reason = f": {error.reason.rstrip('.')}" if own and error.reason else ""
    return StepFailed(
        f"the cloud answered HTTP {error.status}{reason}",
        f"{error} {error.reason}".strip(),
    )
