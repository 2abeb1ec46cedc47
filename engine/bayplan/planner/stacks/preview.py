"""Previews what Heat will do to a stack's servers, and on which hosts."""

import dataclasses
from collections.abc import Iterator

from bayplan.model import stack_record
from bayplan.model.cloud import Cloud
from bayplan.model.draft import Draft
from bayplan.model.plan import (
    Difference,
    Outcome,
    Plan,
    ServerChange,
    Status,
    Way,
)
from bayplan.model.server import Server
from bayplan.model.stack import Stack, UpdateAction, covers
from bayplan.model.step import Action, Step
from bayplan.planner.budget import Budget
from bayplan.planner.formatting import plural
from bayplan.planner.stacks import changes
from bayplan.planner.stacks.grouping import StackSettings
from bayplan.planner.stacks.operation import Operation, Placed, place
from bayplan.planner.stacks.placing import StackPlacement
from bayplan.planner.stacks.translation import StackState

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
    key, operation = stack_record.key_of(project, name), Operation(stack)

    chosen = setting or StackSettings.of(cloud.heat, project)

    def to_state(each: Operation) -> StackState:
        return StackState(key, each.wanted, each.places(), chosen)

    if previous is not None:
        first = place(cloud, Operation(previous), to_state, budget)
        if not first.fits:
            result = described(cloud, first)
            note = "It is the previous template that could not be placed."
            warnings = note, *result.warnings
            return dataclasses.replace(result, warnings=warnings)
        cloud = _as_if_built(cloud, project, first.placement)
        uuids = {server.path: f"/{server.path}" for server in previous.servers}
        built = changes.normalized(previous, stack, cloud)
        operation = Operation(stack, built, uuids)
    return described(cloud, place(cloud, operation, to_state, budget))


def _as_if_built(cloud: Cloud, project: str, placed: StackPlacement) -> Cloud:
    draft = Draft(cloud)
    for path, slot in placed.slots.items():
        flavor = cloud.flavors[slot.flavor]
        draft.put(Server(f"/{path}", path, flavor, slot.host, project=project))
        draft.allocate(slot.host, f"/{path}", slot.resources)
    return draft.build()


def described(cloud: Cloud, placed: Placed) -> Plan:
    """Return the plan with resource paths as ids, and Heat's own steps."""
    operation, found = placed
    stack, plan = operation.wanted, found.plan
    notes = _rolling_update_warnings(operation)
    warnings = (*stack.unknowns, *stack.warnings, *notes, *plan.warnings)
    plan = dataclasses.replace(plan, warnings=warnings, fingerprint=None)
    if not plan.fits:
        return plan
    slots, flavors = found.slots, {s.path: s.flavor for s in stack.servers}
    servers = tuple(
        dataclasses.replace(server, flavor=flavors[server.id] or "")
        for server in found.servers
        if server.id in flavors
    )
    changed = tuple(_changes(operation))
    resized = {
        p.spec.path for p in operation.places() if p.arrival is Action.RESIZE
    }
    steps: list[Step] = []
    for change in changed:
        server = cloud.servers.get(operation.servers.get(change.id, ""))
        old = server.host if server else None
        new = slots[change.id].host if change.id in slots else None
        after: tuple[int, ...] = ()
        creates = change.way in (Way.CREATE, Way.REPLACE)
        deletes = change.way in (Way.DELETE, Way.REPLACE)
        for action, host in (
            (Action.CREATE if creates else None, new),
            (Action.RESIZE if change.id in resized else None, new),
            (_ACTIONS.get(change.way), new or old),
            (Action.DELETE if deletes else None, old),
        ):
            if action:
                undoable = action in (Action.CREATE, Action.UPDATE)
                number = len(steps) + 1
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

    for spec in operation.wanted.servers:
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
    wanted = {spec.path for spec in operation.wanted.servers}
    for path in operation.servers:
        if path not in wanted:
            yield ServerChange(path, Status.OBSOLETE, Way.DELETE, uuid(path))
