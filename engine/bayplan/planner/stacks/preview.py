"""Previews what Heat will do to a stack's servers, and on which hosts."""

import dataclasses
from collections.abc import Iterator

from bayplan.model import stack_record
from bayplan.model.cloud import Cloud
from bayplan.model.draft import Draft
from bayplan.model.errors import InvalidInput
from bayplan.model.plan import (
    Difference,
    Outcome,
    Plan,
    ServerChange,
    Status,
    UndecidedReason,
    Way,
)
from bayplan.model.server import Server
from bayplan.model.stack import (
    Stack,
    StackServer,
    UpdateAction,
    ancestry,
    covers,
)
from bayplan.model.step import Action, Step
from bayplan.planner.budget import Budget
from bayplan.planner.formatting import listed, plural
from bayplan.planner.rules import ignored
from bayplan.planner.stacks import (
    changes,
    host_order,
    hosted,
    own_resources,
    running,
)
from bayplan.planner.stacks.grouping import StackSettings
from bayplan.planner.stacks.operation import Operation, Placed, place
from bayplan.planner.stacks.stack_state import StackState

_ACTIONS = {Way.REBUILD: Action.REBUILD, Way.IN_PLACE: Action.UPDATE}


def plan(
    cloud: Cloud,
    project: str,
    name: str,
    stack: Stack,
    previous: Stack | None,
    budget: Budget,
    setting: StackSettings | None = None,
) -> Plan:
    """Plan a new stack, or an update of `previous` as it would be placed."""
    key = stack_record.key_of(project, name)
    chosen = setting or StackSettings.of(cloud.heat, project)
    # Nova's ids of the server groups that exist, by path.
    groups: dict[str, str] = {}

    def to_state(each: Operation) -> StackState:
        places, kept = each.places(), each.kept_groups(groups)
        state = StackState(key, each.wanted, places, chosen, kept)
        return state._replace(requires=each.requires(), leaving=each.leaving())

    if previous is None:
        operation = Operation(stack, servers=_external(cloud, project, stack))
        _check_images(cloud, project, operation)
        return described(cloud, place(cloud, operation, to_state, budget))
    uuids = running.servers(cloud, key, name, previous)
    groups.update(running.server_groups(cloud, previous, uuids))
    notes = list(
        _found(cloud, project, name, len(uuids), len(previous.servers))
    )
    # Heat has accepted it, and has made whatever else a running stack has.
    seen = dataclasses.replace(previous.details, resources={}, unseen=False)
    accepted = dataclasses.replace(previous, details=seen)
    rest = Operation(accepted, accepted if uuids else Stack(), dict(uuids))
    found = place(cloud, rest, to_state, budget)
    if found.fits:
        cloud = _as_if_built(cloud, project, found, uuids, groups)
        built = changes.normalized(previous, stack, cloud)
        uuids |= _external(cloud, project, stack)
        operation = Operation(stack, built, uuids)
        _check_images(cloud, project, operation)
        found = place(cloud, operation, to_state, budget)
    else:
        notes.append("It is the previous template that could not be placed.")
    result = described(cloud, found)
    return dataclasses.replace(result, warnings=(*notes, *result.warnings))


def _check_images(cloud: Cloud, project: str, operation: Operation) -> None:
    """Raise InvalidInput for an image that conflicts with its flavor.

    The plug-in gets a refusal instead, since Heat goes on after bad input.
    """
    cloud = own_resources.with_flavors(cloud, operation.wanted)
    for each in operation.places():
        flavor = cloud.flavor(each.spec.flavor or "")
        if (
            (each.arrival or each.rebuilt)
            and flavor
            and flavor.open_to(project)
        ):
            image = cloud.image(each.spec.image)
            if conflict := cloud.conflict(flavor, image):
                raise InvalidInput(
                    f"{hosted.printable(each.spec)}: {conflict}"
                )


def _external(cloud: Cloud, project: str, stack: Stack) -> dict[str, str]:
    return {
        path: uuid
        for path, uuid in stack.details.external.items()
        if uuid in cloud.servers and cloud.servers[uuid].project == project
    }


def _found(
    cloud: Cloud, project: str, name: str, found: int, size: int
) -> Iterator[str]:
    if 0 < found < size:
        yield (
            f"The cloud has {found} of the previous template's {size} "
            "servers. The others are placed as if they had been built."
        )
    elif size and not found and cloud.charged.get(project):
        yield (
            f"No server of a stack called {name} is in the cloud, so the "
            "previous template is placed as if it had been built. If it is "
            "running, give its name with --stack."
        )


def _as_if_built(
    cloud: Cloud,
    project: str,
    placed: Placed,
    uuids: dict[str, str],
    groups: dict[str, str],
) -> Cloud:
    """Build what is missing, and add its ids to `uuids` and `groups`."""
    stack, found = placed.operation.wanted, placed.placement
    cloud = found.made.applied_to(cloud, project)
    draft, joined, slots = Draft(cloud), dict(cloud.server_groups), found.slots
    for each in stack.server_groups:
        if (
            uuid := groups.setdefault(each.path, f"/{each.path}")
        ) not in joined:
            joined[uuid] = each.in_nova(uuid, project)
    members: dict[str, set[str]] = {}
    for spec in stack.servers:
        if slot := slots.get(spec.path):
            key = uuids[spec.path] = f"/{spec.path}"
            zones = found.translation.deployment.groups[slot.group].zones
            server = Server(
                key,
                spec.path,
                found.translation.cloud.flavors[slot.flavor],
                slot.host,
                project=project,
                boot_from_volume=spec.boot_from_volume,
                pinned_zone=next(iter(zones), None),
                image=cloud.image(spec.image),
            )
            draft.put(server)
            draft.allocate(slot.host, key, slot.resources, slot.claim)
            group = spec.server_group or ""
            members.setdefault(groups.get(group, group), set()).add(key)
    for uuid in members.keys() & joined:
        keys = joined[uuid].members | members[uuid]
        joined[uuid] = dataclasses.replace(joined[uuid], members=keys)
    return dataclasses.replace(draft.build(), server_groups=joined)


def described(cloud: Cloud, placed: Placed) -> Plan:
    """Return the plan with resource paths as ids, and Heat's own steps."""
    operation, found = placed
    stack, plan = operation.wanted, found.plan
    notes = *_rolling_update_warnings(operation), *_retention(operation)
    own = (group.in_nova() for group in stack.server_groups)
    misnamed = (each.message for each in ignored.among(cloud, own))
    # The plan has warned of those that Nova has already.
    later = dict.fromkeys([*plan.warnings, *misnamed])
    warnings = (*stack.unknowns, *stack.warnings, *notes, *later)
    plan = dataclasses.replace(plan, warnings=warnings, fingerprint=None)
    if not plan.fits:
        return plan
    changed = tuple(_changes(operation))
    if undefined := _undefined(operation, bool(changed)):
        message = (
            f"Nothing that was given defines the type of {listed(undefined)}, "
            "so its servers are not known. Give the environment that does."
        )
        reason = UndecidedReason("undefined-type", message)
        return Plan(
            Outcome.UNDECIDED,
            plan.deployment,
            plan.project,
            undecided=reason,
            warnings=warnings,
        )
    slots, flavors = (
        found.slots,
        {s.path: s.flavor for s in _at_end(operation)},
    )
    servers = tuple(
        dataclasses.replace(server, flavor=flavors[server.id] or "")
        for server in found.servers
        if server.id in flavors
    )
    resized = {
        p.spec.path for p in operation.places() if p.arrival is Action.RESIZE
    } & flavors.keys()
    steps: list[Step] = []
    ordered = host_order.by_host(cloud, slots).values()
    turns = {path: at for own in ordered for at, path in enumerate(own)}
    # By host: the step of the latest server that had to wait for its turn.
    latest: dict[str | None, tuple[int, ...]] = {}
    for change in sorted(changed, key=lambda each: turns.get(each.id, 0)):
        server = cloud.servers.get(operation.servers.get(change.id, ""))
        old = server.host if server else None
        new = slots[change.id].host if change.id in slots else None
        after: tuple[int, ...] = ()
        creates = change.way in (Way.CREATE, Way.REPLACE)
        deletes = change.way in (Way.DELETE, Way.REPLACE)
        deletes &= change.id not in operation.retained
        for action, host in (
            (Action.CREATE if creates else None, new),
            (Action.RESIZE if change.id in resized else None, new),
            (_ACTIONS.get(change.way), new or old),
            (Action.DELETE if deletes else None, old),
        ):
            if action:
                undoable = action in (Action.CREATE, Action.UPDATE)
                number = len(steps) + 1
                if change.id in turns and not after:
                    after, latest[host] = latest.get(host, ()), (number,)
                step = Step(
                    number, action, change.id, host, after, "by Heat", undoable
                )
                steps.append(step)
                after = (number,)
    return dataclasses.replace(
        plan,
        outcome=Outcome.PLANNED if steps else Outcome.UNCHANGED,
        servers=servers,
        steps=tuple(steps),
        changes=changed,
    )


def _undefined(operation: Operation, changes_servers: bool) -> list[str]:
    """Return the resources of unknown type on which the answer depends."""
    before, after = operation.built.details, operation.wanted.details
    if not after.unseen:
        return []
    had = {a for p in operation.unread for a in ancestry(p)}
    return sorted(
        path
        for path in after.undefined
        if path in had
        or not (
            changes_servers
            or before.resources.get(path) == after.resources[path]
            or (operation.servers and not before.resources)
        )
    )


def _at_end(operation: Operation) -> list[StackServer]:
    """Return the servers that the stack has once Heat is done."""
    servers = list(operation.wanted.servers)
    for update in operation.rollouts:
        if gone := update.displaced:
            servers = [
                s for s in servers if not changes.is_within(s.path, gone)
            ]
            servers += update.extra_servers()
    return servers


def _retention(operation: Operation) -> Iterator[str]:
    if not operation.retained:
        return
    staying = {*operation.unread, *(s.path for s in _at_end(operation))}
    left = [
        path
        for path in operation.servers
        if path in operation.retained
        and (
            path not in staying
            or (
                path in operation.effects
                and operation.effects[path].fate is UpdateAction.REPLACE
            )
        )
    ]
    if left:
        yield (
            f"{listed(left)}: by the deletion_policy Retain, the present "
            "server leaves the stack but keeps its room and quota"
        )


def _rolling_update_warnings(operation: Operation) -> Iterator[str]:
    for update in operation.rollouts:
        path, more = update.group.path, update.surplus
        if more:
            yield (
                f"{path}: its rolling update needs room for {more} more "
                f"{plural(more, 'member', 'members')} for a while"
            )
        if any(covers(path, each) for each in operation.deferred):
            yield (
                f"{path}: only one batch is planned; later ones take the room "
                "that earlier ones leave, which is not held"
            )


def _changes(operation: Operation) -> Iterator[ServerChange]:
    before = {server.path: server for server in operation.built.servers}

    def uuid(path: str) -> str | None:
        key = operation.servers[path]
        return None if key.startswith("/") else key

    at_end = _at_end(operation)
    for spec in at_end:
        path, change = spec.path, operation.effects.get(spec.path)
        if path not in operation.servers:
            yield ServerChange(path, Status.NEW, Way.CREATE)
        elif change and change.fate is not UpdateAction.NOTHING:
            was = before.get(path, spec)
            # For other properties, only a digest of the value is known.
            shown = {
                "flavor": (was.flavor, spec.flavor),
                "availability_zone": (was.zone, spec.zone),
            }
            hidden = "(as it was)", "(changed)"
            found = tuple(
                Difference(name, *shown.get(name, hidden))
                for name in change.properties
            )
            way = Way(change.fate)
            yield ServerChange(path, Status.EXISTING, way, uuid(path), found)
    wanted = {spec.path for spec in at_end} | operation.unread.keys()
    for path in operation.servers:
        if path not in wanted and path not in operation.retained:
            yield ServerChange(path, Status.OBSOLETE, Way.DELETE, uuid(path))
