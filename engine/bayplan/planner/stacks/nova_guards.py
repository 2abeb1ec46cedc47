"""The requests for a stack's servers that Nova's API would turn away."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping

from oslo_utils import uuidutils

from bayplan.model import guards
from bayplan.model.cloud import Cloud
from bayplan.model.flavor import Flavor
from bayplan.model.server import Server
from bayplan.model.stack import (
    SNAPSHOT,
    VOLUME,
    Stack,
    StackServer,
    UpdateAction,
)
from bayplan.model.step import Action
from bayplan.planner.fit import host_filters
from bayplan.planner.formatting import listed
from bayplan.planner.stacks.changes import Change
from bayplan.planner.stacks.restrictions import Obstacle
from bayplan.planner.stacks.stack_state import ServerPosition

# Nova's vm_states that will have passed by the time that Heat acts.
_PASSING = "building", "resized"
# After one of these changes, a replacement may have other volumes, or the
# original none.
_NEW_VOLUMES = frozenset(
    [
        "block_device_mapping",
        "block_device_mapping_v2",
        "parent",
        "state",
        "type",
    ]
)
_NOVA = "OS::Nova::Server"


def obstacles(
    cloud: Cloud,
    project: str,
    stack: Stack,
    places: Iterable[ServerPosition],
    effects: Mapping[str, Change],
) -> Iterator[Obstacle]:
    by_tenant = _by_tenant(stack)
    paths = {each.path for each in stack.server_groups}
    paths.update(each.path for each in stack.servers)
    own_flavors = {each.flavor.name for each in stack.flavors}
    for place in places:
        spec, change = place.spec, effects.get(place.spec.path)
        if place.arrival is Action.CREATE:
            yield from _of_hints(cloud, project, stack, spec, paths, by_tenant)
            if change and place.server in cloud.servers:
                yield from _of_volumes(stack, spec, change)
        if place.rebuilt or place.arrival is Action.CREATE:
            known = cloud.images or [spec.image]
            named = spec.image and not spec.image.startswith(
                (VOLUME, SNAPSHOT)
            )
            if by_tenant and named and spec.image not in known:
                # The list may lack the project's own images.
                problem = f"the cloud has no image {spec.image!r}"
                yield Obstacle(spec.path, problem, False)
        flavor = cloud.flavor(spec.flavor or "")
        # Nothing may be said of another project's private flavor.
        if flavor is None or not flavor.open_to(project):
            continue
        if place.arrival is Action.CREATE:
            yield from _of_build(cloud, spec, flavor, by_tenant)
        elif change and (server := cloud.servers.get(place.server or "")):
            same = server.flavor.name == flavor.name not in own_flavors
            if same and change.resized:
                problem = (
                    "Heat would resize it, but it has that flavor already"
                )
                yield Obstacle(spec.path, problem, False)
            yield from _of_change(
                cloud, spec, server, flavor, change, by_tenant
            )
            yield from _of_rebuild_options(cloud, spec, server, change)


def of_locks(
    cloud: Cloud, stack: Stack, altered: Iterable[tuple[str, str]]
) -> Iterator[Obstacle]:
    """`altered` has the paths and UUIDs of those that are deleted or set."""
    for path, uuid in altered:
        if uuid in cloud.servers and cloud.servers[uuid].locked:
            problem = "Heat would change or delete it, but it is locked"
            yield Obstacle(path, problem, _by_tenant(stack), "Unlock it.")


def _by_tenant(stack: Stack) -> bool:
    # Only an admin may do these. Once Heat has the stack, it is for Nova to
    # say who the user is and what its policy allows.
    return stack.details.unseen and not (
        stack.flavors
        or stack.aggregates
        or stack.quotas
        or any(server.host or server.node for server in stack.servers)
    )


def _of_volumes(
    stack: Stack, spec: StackServer, change: Change
) -> Iterator[Obstacle]:
    """Heat takes the ports from a server that it replaces, but no volume."""
    volumes = stack.details.volumes.get(spec.path)
    if volumes and _NEW_VOLUMES.isdisjoint(change.properties):
        yield Obstacle(
            spec.path,
            "Heat would build its replacement while it still has "
            + listed(volumes),
            # The default volume type could be multiattach.
            stack.details.unseen,
            "Remove the server in one update, and add it again in the next.",
        )


def _of_hints(
    cloud: Cloud,
    project: str,
    stack: Stack,
    spec: StackServer,
    paths: Collection[str],
    by_tenant: bool,
) -> Iterator[Obstacle]:
    """`paths` are those of the stack's own servers and server groups."""
    if (named := spec.server_group) and named not in paths:
        group = cloud.server_groups.get(named)
        if group is None and not uuidutils.is_uuid_like(named):
            yield Obstacle(spec.path, "its hint group is not a UUID")
        elif group is None or group.project != project:
            # An admin may use another project's group, and one that Heat is
            # given may be too new to have been heard of.
            missing = stack.details.unseen and group is None
            yield Obstacle(
                spec.path,
                "its hint names no server group of the project",
                cloud.lists_server_groups and (missing or by_tenant),
            )
    for key in "same_host", "different_host":
        hinted = getattr(spec, key)
        # Nova's API checks no same_host that is not written as a list.
        for named in hinted if len(hinted) > 1 or key != "same_host" else ():
            known = named in paths or named in cloud.servers
            if not (known or uuidutils.is_uuid_like(named)):
                yield Obstacle(spec.path, f"its hint {key} is not a UUID")


def _of_build(
    cloud: Cloud, spec: StackServer, flavor: Flavor, by_tenant: bool
) -> Iterator[Obstacle]:
    image, path = cloud.image(spec.image), spec.path
    on_image = spec.type == _NOVA and not spec.boot_from_volume
    if why := guards.of_build(flavor, image, spec.boot_from_volume):
        yield Obstacle(path, why.message)
    elif image and on_image and flavor.disk_gb < image.min_disk_gb:
        # Heat asks this even where Nova does not.
        needed = f"its image needs a disk of {image.min_disk_gb} GB"
        yield Obstacle(path, f"{needed}, and {flavor.name} has less")
    elif not spec.digests.keys().isdisjoint(("image", "ImageId")) and (
        why := guards.of_build(flavor, image, spec.boot_from_volume, True)
    ):
        yield Obstacle(path, why.message, by_tenant)
    for key, asked, has in (
        ("swap_size", spec.swap_mb, flavor.swap_mb),
        ("ephemeral_size", spec.ephemeral_gb, flavor.ephemeral_gb),
    ):
        if asked > has:
            problem = f"its {key} is {asked}, and {flavor.name} allows {has}"
            yield Obstacle(path, problem)
    zones = {*spec.volume_zones, spec.zone or ""} - {""}
    if len(zones) > 1 and not (cloud.policy.cross_az_attach or spec.host):
        yield Obstacle(
            path,
            f"it and its volumes are in {listed(sorted(zones))}, and Nova "
            "attaches no volume across zones",
        )


def _of_change(
    cloud: Cloud,
    spec: StackServer,
    server: Server,
    flavor: Flavor,
    change: Change,
    by_tenant: bool,
) -> Iterator[Obstacle]:
    steps = []
    if change.resized:
        steps.append((guards.Operation.RESIZE, server, "flavor"))
        server = dataclasses.replace(server, flavor=flavor)
    if change.fate is UpdateAction.REBUILD:
        key = "image" if "image" in change.properties else "user_data"
        steps.append((guards.Operation.REBUILD, server, key))
    for operation, subject, key in steps:
        advice = (
            f"Set {key}_update_policy to REPLACE for {spec.path}. It is then "
            "made anew, with empty disks."
        ) * (spec.type == _NOVA)
        for as_tenant in False, True:
            if why := guards.of_server(
                cloud,
                operation,
                subject,
                flavor=flavor if key == "flavor" else None,
                image=cloud.image(spec.image),
                as_tenant=as_tenant,
                any_state=subject.state in _PASSING,
            ):
                problem = f"Heat would {operation} it, but {why}"
                certain = by_tenant or not as_tenant
                yield Obstacle(spec.path, problem, certain, advice)
                break
        if (
            key == "image"
            and not change.resized
            and (
                unsuited := host_filters.why_not_rebuilt(
                    cloud, server.host, spec.image
                )
            )
        ):
            problem = f"Heat would rebuild it, but {unsuited}"
            yield Obstacle(spec.path, problem, True, advice)


def _of_rebuild_options(
    cloud: Cloud, spec: StackServer, server: Server, change: Change
) -> Iterator[Obstacle]:
    def policy(key: str) -> str | None:
        changed = key in change.properties
        return spec.policies.get(f"{key}_update_policy") if changed else None

    if policy("user_data") == "REBUILD":
        # A cloud's Heat may have the fix, which none from 22 to 27 has.
        problem = (
            "to rebuild it, Heat up to 27 sends its user_data in place of an "
            "image, which Nova refuses"
        )
        yield Obstacle(spec.path, problem, False)
    if policy("image") == "REBUILD_PRESERVE_EPHEMERAL":
        on = server.host or ""
        kind = cloud.fleet[on].hypervisor if on in cloud.fleet else None
        if kind != "ironic":
            yield Obstacle(
                spec.path,
                "Nova keeps an ephemeral disk through a rebuild only on bare "
                "metal, and leaves any other server in ERROR",
                kind is not None,
                f"Set image_update_policy to REBUILD for {spec.path}.",
            )
