"""Predicts what a stack update does to each server, by Heat's rules."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from bayplan.model.cloud import Cloud
from bayplan.model.stack import Stack, StackServer, UpdateAction, ancestry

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


class Change(NamedTuple):
    fate: UpdateAction
    # True also when a rebuild follows the resize. Never for a replacement.
    resized: bool = False
    # The properties that differ, or that refer to a replaced resource.
    properties: tuple[str, ...] = ()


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
        if found[path].fate is UpdateAction.REPLACE and path not in replaced:
            replaced.add(path)
            pending.update((each.path, each) for each in dependents[path])
    return found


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
    changed = {
        key
        for key in {*old.digests, *new.digests}
        if old.digests.get(key) != new.digests.get(key)
        or any(path in replaced for path in new.references.get(key, ()))
    }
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
