"""The updates that Heat does not allow, whatever room there is."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from bayplan.model.cloud import Cloud
from bayplan.model.stack import Stack, StackResource, UpdateAction
from bayplan.planner.formatting import listed
from bayplan.planner.stacks import changes
from bayplan.planner.stacks.changes import Change

# The properties of a server in which Heat turns names into ids.
_LOOKED_UP = frozenset(["block_device_mapping_v2", "image", "networks"])


class Obstacle(NamedTuple):
    """Why Heat or Nova would fail an operation. It names no host."""

    # The path of a resource or a parameter.
    path: str
    problem: str
    # If not, the operation may yet succeed, and so is not refused.
    certain: bool = True
    # What to do about it, as a sentence.
    advice: str = ""

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}"


def obstacles(
    cloud: Cloud,
    built: Stack,
    wanted: Stack,
    effects: Mapping[str, Change],
    failed: Collection[str],
) -> Iterator[Obstacle]:
    before, after = built.details, wanted.details
    anew = {*failed, *changes.renewed(built, wanted)}

    def is_new(path: str) -> bool:
        """Say whether the stack that it is in is made afresh."""
        return changes.is_within(path.rpartition("/")[0], anew)

    for path in sorted(after.immutable):
        was = before.parameters.get(path, after.parameters[path])
        if was != after.parameters[path] and not is_new(path):
            yield Obstacle(path, "the parameter is immutable, and has changed")
    found = changes.resource_changes(built, wanted, failed)
    for path, new in after.resources.items():
        if is_new(path):
            continue
        if old := before.resources.get(path):
            change = found[path]
            if path in effects:
                change = effects[path]._replace(replacing=change.replacing)
            yield from _of_resource(path, old, new, change)
        elif path in effects:
            # A record has only digests, which tell no id from a name.
            old = dataclasses.replace(new, vague=new.vague | _LOOKED_UP)
            yield from _of_resource(path, old, new, effects[path])
    yield from _of_flavors(cloud, built, wanted, found)


def _of_resource(
    path: str, old: StackResource, new: StackResource, change: Change
) -> Iterator[Obstacle]:
    def is_certain(keys: Collection[str]) -> bool:
        return not keys or any(
            key not in old.vague | new.vague
            and (key in old.with_ids) == (key in new.with_ids)
            for key in keys
        )

    keys = change.properties
    if old.type == new.type:
        if old.external_id != new.external_id:
            problem = "Heat cannot add, change or remove an external_id"
            yield Obstacle(path, problem)
        if new.external_id:
            return
        if frozen := new.immutable.intersection(keys):
            problem = f"Heat cannot change its {listed(sorted(frozen))}"
            yield Obstacle(path, problem, is_certain(frozen))
    action = "replace" if change.fate is UpdateAction.REPLACE else "update"
    if change.fate is not UpdateAction.NOTHING and action in new.restricted:
        if action == "replace":
            keys = change.replacing or keys
        why = f"for its {listed(keys)}" if keys else "in every update"
        yield Obstacle(
            path,
            f"Heat would {action} it {why}, which the environment's "
            "restricted_actions forbid",
            is_certain(keys),
        )


def _of_flavors(
    cloud: Cloud, built: Stack, wanted: Stack, found: Mapping[str, Change]
) -> Iterator[Obstacle]:
    """Heat makes a new flavor before it deletes the one that it succeeds."""
    for new in wanted.flavors:
        for old in built.flavors:
            change = found.get(new.path)
            replaced = old.flavor.size != new.flavor.size or (
                change and change.fate is UpdateAction.REPLACE
            )
            if old.path == new.path and not replaced:
                continue
            # An operation that failed may not have made the old one.
            there = cloud.flavor(old.flavor.id or old.flavor.name)
            for key, same in (
                ("name", new.named and old.flavor.name == new.flavor.name),
                ("flavorid", new.flavor.id and old.flavor.id == new.flavor.id),
            ):
                if same:
                    yield Obstacle(
                        new.path,
                        "Heat would make it while the old flavor exists, and "
                        f"Nova takes no second flavor with that {key}",
                        wanted.details.unseen or there is not None,
                        f"Give {new.path} another {key}, or none.",
                    )
