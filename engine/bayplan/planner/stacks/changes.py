"""Predicts what a stack update does to each server, by Heat's rules."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from bayplan.model.cloud import Cloud
from bayplan.model.stack import (
    ANY,
    ATTRIBUTE,
    Stack,
    StackResource,
    StackServer,
    UpdateAction,
    ancestry,
)

_FLAVORS = "flavor", "InstanceType"
_HINTS_OF = {
    "OS::Nova::Server": "scheduler_hints",
    "AWS::EC2::Instance": "NovaSchedulerHints",
}
HINTS = frozenset(_HINTS_OF.values())
_IN_PLACE = {
    "admin_pass",
    "deployment_swift_data",
    "flavor_update_policy",
    "image_update_policy",
    "metadata",
    "name",
    "networks",
    "software_config_transport",
    "tags",
    "user_data_update_policy",
    "NetworkInterfaces",
    "SubnetId",
    "Tags",
}
# What a change to each property does, unless an update policy overrides it.
_DEFAULT = {
    **dict.fromkeys(_IN_PLACE, UpdateAction.IN_PLACE),
    **dict.fromkeys(_FLAVORS, UpdateAction.RESIZE),
    "image": UpdateAction.REBUILD,
}
_BY_POLICY = {
    "IGNORE": UpdateAction.IN_PLACE,
    "REBUILD": UpdateAction.REBUILD,
    "REBUILD_PRESERVE_EPHEMERAL": UpdateAction.REBUILD,
    "REPLACE": UpdateAction.REPLACE,
}

# Reads a template, given the paths that exist and the members removed so far.
Read = Callable[[Sequence[str], Mapping[str, Sequence[str]]], Stack]


class Change(NamedTuple):
    fate: UpdateAction
    # True also when a rebuild follows the resize. Never for a replacement.
    resized: bool = False
    # The properties that differ, or that refer to a replaced resource.
    properties: tuple[str, ...] = ()
    # Those of them that replace it.
    replacing: tuple[str, ...] = ()


def after_creation(built: Stack, read: Read) -> Stack:
    """Read the first update of a stack."""
    paths = [p for p in built.details.resources if ANY not in p.split("/")]
    removed = {path: list(names) for path, names in built.removed.items()}
    return updated(built, read, paths, removed)


def updated(
    built: Stack,
    read: Read,
    existing: Sequence[str],
    removed: Mapping[str, Sequence[str]],
    unhealthy: Collection[str] = (),
) -> Stack:
    """Read an update. A group that is replaced starts again with nothing."""
    wanted = read(existing, removed)
    anew = {*unhealthy, *renewed(built, wanted)}
    left = [
        next((above for above in ancestry(path) if above in anew), path)
        for path in existing
    ]
    if left == list(existing):
        return wanted
    return read(
        left, {p: n for p, n in removed.items() if not is_within(p, anew)}
    )


def renewed(before: Stack, after: Stack) -> Iterator[str]:
    """Yield the groups and nested stacks that Heat will replace whole."""
    lineages = dict(_lineages(before))
    for path, lineage in dict(_lineages(after)).items():
        if lineages.get(path, lineage) != lineage:
            yield path


def _lineages(stack: Stack) -> Iterator[tuple[str, str]]:
    for server in (*stack.servers, *stack.patterns):
        yield from zip(ancestry(server.path), server.lineage, strict=False)


def normalized(before: Stack, after: Stack, cloud: Cloud) -> Stack:
    """Return `before`, naming each unchanged flavor as `after` does.

    Heat compares flavors by id, whether the template gives a name or an id.
    """
    later = {server.path: server for server in after.servers}

    def of_server(old: StackServer) -> StackServer:
        new = later.get(old.path, old)
        if old.flavor == new.flavor or "flavor" not in new.digests:
            return old
        flavor = cloud.flavor(old.flavor or "")
        if flavor is None or flavor != cloud.flavor(new.flavor or ""):
            return old
        digests = {**old.digests, "flavor": new.digests["flavor"]}
        return dataclasses.replace(old, flavor=new.flavor, digests=digests)

    servers = tuple(map(of_server, before.servers))
    return dataclasses.replace(before, servers=servers)


def is_within(path: str, among: Collection[str]) -> bool:
    """Say whether a resource is one of these, or in one of them."""
    return bool(among) and any(each in among for each in ancestry(path))


def server_changes(
    before: Stack, after: Stack, failed: Collection[str] = ()
) -> dict[str, Change]:
    """Return each server's change. Heat always replaces `failed` resources."""
    old = {server.path: server for server in before.servers}
    staying = [server for server in after.servers if server.path in old]
    old_groups = {group.path: group.digest for group in before.server_groups}
    replaced = {
        group.path
        for group in after.server_groups
        if old_groups.get(group.path, group.digest) != group.digest
        or is_within(group.path, failed)
    }
    dependents = defaultdict(list)
    for server in staying:
        for path in set[str]().union(*server.references.values()):
            dependents[path].append(server)
    replaced.update(path for path in dependents if is_within(path, failed))
    for path, change in resource_changes(before, after, failed).items():
        if path not in old:
            replaced.update(_outdated(path, change))
    found: dict[str, Change] = dict.fromkeys(
        (server.path for server in staying), Change(UpdateAction.NOTHING)
    )
    # A replacement has a new id and address, so its dependents change too.
    pending = {server.path: server for server in staying}
    while pending:
        path, server = pending.popitem()
        if is_within(path, failed):
            found[path] = Change(UpdateAction.REPLACE, properties=("state",))
        else:
            found[path] = _change(old[path], server, replaced)
        for stale in set(_outdated(path, found[path])) - replaced:
            replaced.add(stale)
            pending.update((each.path, each) for each in dependents[stale])
    return found


def resource_changes(
    before: Stack, after: Stack, failed: Collection[str] = ()
) -> dict[str, Change]:
    """Return the change to each resource, if both templates were just read."""
    old, new = before.details.resources, after.details.resources
    pending = {path: each for path, each in new.items() if path in old}
    dependents = defaultdict(list)
    for path, each in pending.items():
        for source in set[str]().union(*each.references.values()):
            dependents[source].append(path)
    servers = {server.path: server for server in after.servers}
    found, outdated = {}, set[str]()
    while pending:
        path, each = pending.popitem()
        if is_within(path, failed):
            change = Change(UpdateAction.REPLACE, properties=("state",))
        else:
            change = _of_resource(old[path], each, outdated, servers.get(path))
        found[path] = change
        for stale in set(_outdated(path, change)) - outdated:
            outdated.add(stale)
            pending.update((p, new[p]) for p in dependents[stale])
    return found


def _outdated(path: str, change: Change) -> list[str]:
    """Return the references whose values a change alters."""
    if change.fate is UpdateAction.REPLACE:
        return [path]
    # An attribute with a property's name shows that property.
    return [f"{path}{ATTRIBUTE}{key}" for key in change.properties]


def _of_resource(
    old: StackResource,
    new: StackResource,
    outdated: Collection[str],
    server: StackServer | None,
) -> Change:
    if old.type != new.type:
        return Change(UpdateAction.REPLACE, properties=("type",))
    if new.external_id:
        return Change(UpdateAction.NOTHING)
    if old.digests is None or new.digests is None:
        return Change(new.always)
    changed = sorted(_differing(old, new, outdated))
    if server:
        fixed = [
            k for k in changed if _effect(k, server) is UpdateAction.REPLACE
        ]
    else:
        # What Heat makes of a property's former name is not known.
        fixed = [
            k for k in changed if k in new.fixed and not _renamed(k, old, new)
        ]
    if fixed or new.always is UpdateAction.REPLACE:
        return Change(
            UpdateAction.REPLACE, False, tuple(changed), tuple(fixed)
        )
    fate = UpdateAction.IN_PLACE if changed else new.always
    return Change(fate, properties=tuple(changed))


def _renamed(key: str, old: StackResource, new: StackResource) -> bool:
    in_both = key in (old.digests or {}) and key in (new.digests or {})
    return not in_both and key in old.vague | new.vague


def _differing(
    old: StackResource | StackServer,
    new: StackResource | StackServer,
    outdated: Collection[str],
) -> set[str]:
    before, after = old.digests or {}, new.digests or {}
    return {
        key
        for key in {*before, *after}
        if before.get(key) != after.get(key)
        or any(path in outdated for path in new.references.get(key, ()))
    }


def _change(
    old: StackServer, new: StackServer, replaced: Collection[str]
) -> Change:
    if old.type != new.type:
        return Change(UpdateAction.REPLACE, properties=("type",))
    if old.lineage != new.lineage:
        return Change(UpdateAction.REPLACE, properties=("parent",))
    # Without a rolling update, an AWS group leaves its members as they are.
    if new.policies.get("member_update_policy") == "IGNORE":
        return Change(UpdateAction.NOTHING)
    changed = _differing(old, new, replaced)
    if new.server_group in replaced:
        changed.add(_HINTS_OF[new.type])
    effects = {_effect(key, new) for key in changed}
    rank = list(UpdateAction).index
    fate = max(effects, key=rank, default=UpdateAction.NOTHING)
    resized = (
        UpdateAction.RESIZE in effects and fate is not UpdateAction.REPLACE
    )
    return Change(fate, resized, tuple(sorted(changed)))


def _effect(key: str, server: StackServer) -> UpdateAction:
    policy = server.policies.get(f"{key}_update_policy", "")
    return _BY_POLICY.get(policy) or _DEFAULT.get(key, UpdateAction.REPLACE)
