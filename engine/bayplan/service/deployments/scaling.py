"""Works out group counts for a `scale`, and for floating counts."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from bayplan.formats import Doc
from bayplan.formats import manifest as manifest_format
from bayplan.model.deployment import Deployment, DeploymentKey, Group
from bayplan.model.errors import Conflict, InvalidInput, NotFound, suggestion
from bayplan.model.run import RunStatus
from bayplan.service.state.region import Region
from bayplan.service.state.snapshot import RegionState


class Scale(NamedTuple):
    key: DeploymentKey
    group: str
    number: int
    # Whether the number is to be added to the count.
    relative: bool


@dataclass(frozen=True)
class Scaled:
    deployment: Deployment
    group: str
    before: int
    requested: int
    relative: bool

    @property
    def count(self) -> int:
        return self.deployment.groups[self.group].count

    @property
    def warnings(self) -> tuple[str, ...]:
        if self.count == self.requested:
            return ()
        limit = "max" if self.count < self.requested else "min"
        return (
            f"{self.group} is kept to its {limit} of {self.count:,}, where "
            f"{self.requested:,} was asked for",
        )

    def doc(self) -> Doc:
        return {
            "group": self.group,
            "before": self.before,
            "requested": self.requested,
            "count": self.count,
        }


def scaled(region: Region, scale: Scale) -> Scaled:
    state = region.snapshot()
    recorded = _recorded(state, scale.key)
    if (group := recorded.groups.get(scale.group)) is None:
        raise NotFound(
            f"{recorded.name} has no group {scale.group!r}"
            + suggestion(scale.group, recorded.groups)
        )
    if group.scaling is None:
        raise InvalidInput(
            f"group {group.name} has no limits to scale within: give it a "
            "min or a max in the manifest"
        )
    # An unfinished plan may have left more or fewer than the count on record.
    before = max(_least(region, scale.key, group), _members(state, scale))
    requested = scale.number + (before if scale.relative else 0)
    count = group.scaling.within(requested)
    if count < min(before, requested):
        raise Conflict(
            f"an unfinished plan has left {group.name} with {before:,} "
            "servers, which is over its max: apply a manifest"
        )
    deployment = recorded.with_count(group.name, count)
    if count != group.count:
        _require_valid(deployment)
        if left := _cooling(region, scale.key, group):
            raise Conflict(
                f"group {group.name} is cooling down from its last change: "
                f"try again in {left:,} s"
            )
    return Scaled(deployment, group.name, before, requested, scale.relative)


def counted(region: Region, written: Deployment) -> Deployment:
    """Give groups with a floating count the count that is on record."""
    deployment = region.snapshot().ledger.counted(written)
    if deployment is not written:
        _require_valid(deployment)
    return deployment


def last_user(region: Region, key: DeploymentKey) -> str | None:
    """Return the user who owns the key pairs of the manifest on record."""
    runs = region.store.runs.history(key)
    return next(
        (r.user for r in runs if r.status is RunStatus.COMPLETED), None
    )


def _least(region: Region, key: DeploymentKey, group: Group) -> int:
    """Return the count on record, or a lower one that a plan did not reach."""
    least = group.count
    for run in region.store.runs.history(key):
        if run.options.scope not in (None, group.name):
            continue
        before = run.previous and run.previous.groups.get(group.name)
        if run.status is RunStatus.COMPLETED or before != group:
            break
        if run.status is not RunStatus.ROLLED_BACK:
            groups = {} if run.deployment.absent else run.deployment.groups
            after = groups.get(group.name)
            least = min(least, after.count if after else 0)
    return least


def _members(state: RegionState, scale: Scale) -> int:
    if (record := state.deployments.get(scale.key)) is None:
        return 0
    members = {*map(record.members.get, record.servers)}
    members.update(record.member_records.detached)
    return sum(each.group == scale.group for each in members if each)


def _require_valid(deployment: Deployment) -> None:
    """Refuse a count that a manifest could not have, or load again."""
    manifest_format.read(manifest_format.write(deployment), deployment.project)


def _recorded(state: RegionState, key: DeploymentKey) -> Deployment:
    known = state.ledger.deployments
    if key in state.holds:
        raise Conflict(f"{key.name} has a hold: release it")
    if key in known and not known[key].absent:
        return known[key]
    if run := state.first_run(key):
        raise Conflict(
            f"{key.name} has no manifest on record until plan {run.id} has "
            "completed"
        )
    own = (k.name for k in known if k.project == key.project and k != key)
    raise NotFound(
        f"no manifest is on record for {key.name!r}{suggestion(key.name, own)}"
    )


def _cooling(region: Region, key: DeploymentKey, group: Group) -> int:
    """Return the seconds of cooldown left, going by the stored runs."""
    if not (group.scaling and group.scaling.cooldown):
        return 0
    for run in region.store.runs.history(key):
        if run.status is not RunStatus.COMPLETED:
            continue
        age = region.now() - run.updated_at
        left = group.scaling.cooldown - age.total_seconds()
        before = run.previous and run.previous.groups.get(group.name)
        after = run.deployment.groups.get(group.name)
        # Creating a group starts no cooldown.
        if left <= 0 or not (before and after):
            break
        if before.count != after.count:
            return math.ceil(left)
    return 0
