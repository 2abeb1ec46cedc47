"""What would make a plan fail, found before any of it is done."""

from collections.abc import Iterator, Sequence
from http import HTTPStatus
from typing import Literal

from bayplan.executor.task import StepFailed
from bayplan.model.deployment import Group, Probe
from bayplan.model.ledger import Kept
from bayplan.model.step import Action, Step
from bayplan.openstack.acting.site import Site
from bayplan.openstack.api import Json, SignInFailed, segment

_Need = Literal["image", "networks", "security_groups", "key", "disk", "probe"]


def find(
    site: Site,
    user: str | None,
    steps: Sequence[Step],
    force: bool,
    probes: bool,
) -> list[str]:
    try:
        found = list(_locked(site, steps, force))
    except SignInFailed as error:
        if error.status != HTTPStatus.UNAUTHORIZED:
            raise
        return [f"Bayplan's user has no role in project {site.project}"]
    for need, spec in dict.fromkeys(_needs(steps)):
        try:
            _look_up(site, user, need, spec, probes)
        except StepFailed as error:
            found.append(f"groups.{spec.name}: {error}")
    return [*found, *_port_quota(site, steps), *_storage_quota(site, steps)]


def _look_up(
    site: Site, user: str | None, need: _Need, spec: Group, probes: bool
) -> None:
    if need == "image":
        _check_size(site, spec)
    elif need == "networks":
        site.networks(spec)
    elif need == "security_groups":
        site.security_groups(spec.security_groups)
    elif need == "key" and spec.key_name:
        site.public_key(spec.key_name, user)
    elif need == "disk" and spec.disk and spec.disk.type:
        site.check_volume_type(spec.disk.type)
    elif need == "probe" and not probes:
        raise StepFailed(
            "this engine sends no probes; its operator can allow them in "
            "[executor] probe_networks"
        )


def _port_quota(site: Site, steps: Sequence[Step]) -> Iterator[str]:
    """Dynamic ports come and go with servers, so only reserved ones count."""
    needed = sum(
        port.server is None
        for step in steps
        if step.action is Action.RESERVE_ADDRESS
        for port in step.belongings.ports
    )
    path = f"/quotas/{segment(site.project)}/details"
    if needed and (found := site.neutron.find(path)):
        yield from _over("ports", needed, found["quota"]["port"], "used")


def _storage_quota(site: Site, steps: Sequence[Step]) -> Iterator[str]:
    new = [
        volume.size_gb
        for step in steps
        if step.action is Action.PROVIDE_VOLUME
        and (volume := step.belongings.volume)
        and not volume.id
    ]
    if new:
        path = f"/os-quota-sets/{segment(site.project)}"
        quota = site.cinder.get(path, usage=True)["quota_set"]
        yield from _over("volumes", len(new), quota["volumes"], "in_use")
        yield from _over(
            "GB of volumes", sum(new), quota["gigabytes"], "in_use"
        )


def _over(what: str, needed: int, quota: Json, used: str) -> Iterator[str]:
    left = max(0, quota["limit"] - quota[used] - quota["reserved"])
    if quota["limit"] >= 0 and needed > left:
        yield (
            f"the plan needs {needed:,} more {what}, and the project's quota "
            f"has {left:,} left"
        )


def _needs(steps: Sequence[Step]) -> Iterator[tuple[_Need, Group]]:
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
            yield "security_groups", spec
        elif step.action is Action.REBUILD:
            yield "image", spec
        elif step.action is Action.UPDATE:
            if step.was and step.was.networks != spec.networks:
                yield "networks", spec
            yield "security_groups", spec
        elif step.action is Action.PROVIDE_VOLUME:
            yield "disk", spec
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


def _locked(site: Site, steps: Sequence[Step], force: bool) -> Iterator[str]:
    """A lock does not bind an admin, but it is the project's wish."""
    rows = site.nova.listing("/servers", "servers", locked=True)
    locked = {row["id"] for row in rows}
    for step in steps:
        if step.key in locked and not force:
            yield f"{step.server} is locked; unlock it, or force the change"
