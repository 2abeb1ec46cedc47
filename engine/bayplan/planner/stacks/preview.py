"""What Heat will do to a stack's servers, and where they will go."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from bayplan.model import berths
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
from bayplan.model.stack import Fate, Stack
from bayplan.model.step import Action, Step
from bayplan.planner.budget import Budget
from bayplan.planner.stacks import changes
from bayplan.planner.stacks.berthing import Berthing, berth
from bayplan.planner.stacks.grouping import Setting, origin_of_named
from bayplan.planner.stacks.posing import Place, Situation

_NOTHING = Stack()
_ACTIONS = {Way.REBUILD: Action.REBUILD, Way.IN_PLACE: Action.UPDATE}


class Operation(NamedTuple):
    """A stack's creation or update."""

    wanted: Stack
    built: Stack = _NOTHING
    # The UUIDs of the servers that exist, by path.
    servers: Mapping[str, str] = {}
    # The paths of those that Heat replaces in any case, as they have failed.
    failed: Collection[str] = ()

    def fates(self) -> dict[str, changes.Change]:
        found = changes.fates(self.built, self.wanted)
        for path in self.failed:
            found[path] = changes.Change(Fate.REPLACE, False, ("state",))
        return {
            path: found[path] for path in found.keys() & self.servers.keys()
        }

    def places(self) -> list[Place]:
        fates, places = self.fates(), []
        for spec in self.wanted.servers:
            server, change = self.servers.get(spec.path), fates.get(spec.path)
            arrival = None
            if server is None or (change and change.fate is Fate.REPLACE):
                arrival = Action.CREATE
            elif change and change.resized:
                arrival = Action.RESIZE
            places.append(Place(spec, server, arrival))
        return places

    def kept_groups(self, ids: Mapping[str, str]) -> dict[str, str]:
        """Of the server groups that exist, return those that will stay."""
        same = set(self.built.server_groups) & set(self.wanted.server_groups)
        return {g.path: ids[g.path] for g in same if g.path in ids}

    def new_rules(self) -> set[str]:
        """Return the origins of the rules that are new, or newly joined."""
        before = {server.path: server.rules for server in self.built.servers}
        joined = {
            origin_of_named(name)
            for server in self.wanted.servers
            if server.path in self.servers
            for name in server.rules
            if name not in before.get(server.path, server.rules)
        }
        added = set(self.wanted.rules) - set(self.built.rules)
        return joined | {rule.name for rule in added}


def plan(
    cloud: Cloud,
    project: str,
    name: str,
    stack: Stack,
    previous: Stack | None,
    budget: Budget,
    setting: Setting | None = None,
) -> Plan:
    """Plan a new stack, or an update of `previous` as it would be placed."""
    key, operation = berths.key_of(project, name), Operation(stack)
    situation = Situation(key, stack, (), setting or Setting())
    if previous is not None:
        first = Operation(previous)
        before = situation._replace(stack=previous, places=first.places())
        placed = berth(cloud, before, budget)
        if placed.plan.refusal or placed.plan.doubt:
            told = described(cloud, first, placed)
            note = "It is the previous template that could not be placed."
            return dataclasses.replace(told, warnings=(note, *told.warnings))
        cloud = _built(cloud, project, placed)
        uuids = {server.path: f"/{server.path}" for server in previous.servers}
        operation = Operation(stack, previous, uuids)
    situation = situation._replace(places=operation.places())
    found = berth(cloud, situation, budget, operation.new_rules())
    return described(cloud, operation, found)


def _built(cloud: Cloud, project: str, placed: Berthing) -> Cloud:
    draft = Draft(cloud)
    for path, slot in placed.slots.items():
        flavor = cloud.flavors[slot.flavor]
        draft.put(Server(f"/{path}", path, flavor, slot.host, project=project))
        draft.allocate(slot.host, f"/{path}", slot.resources)
    return draft.build()


def described(cloud: Cloud, operation: Operation, found: Berthing) -> Plan:
    """Return the plan in the stack's own terms."""
    stack, plan = operation.wanted, found.plan
    warnings = (*stack.unknowns, *stack.warnings, *plan.warnings)
    plan = dataclasses.replace(plan, warnings=warnings, basis=None)
    if plan.refusal or plan.doubt:
        return plan
    slots, flavors = found.slots, {s.path: s.flavor for s in stack.servers}
    servers = tuple(
        dataclasses.replace(server, flavor=flavors[server.id] or "")
        for server in found.servers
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
        for action, host in (
            (
                Action.CREATE
                if change.way in (Way.CREATE, Way.REPLACE)
                else None,
                new,
            ),
            (Action.RESIZE if change.id in resized else None, new),
            (_ACTIONS.get(change.way), new or old),
            (
                Action.DELETE
                if change.way in (Way.DELETE, Way.REPLACE)
                else None,
                old,
            ),
        ):
            if action:
                undoable = action in (Action.CREATE, Action.UPDATE)
                number, reason = len(steps) + 1, "by Heat"
                steps.append(
                    Step(
                        number,
                        action,
                        change.id,
                        host,
                        after,
                        reason,
                        undoable,
                    )
                )
                after = (number,)
    return dataclasses.replace(
        plan,
        outcome=Outcome.PLANNED if steps else Outcome.UNCHANGED,
        servers=servers,
        steps=tuple(steps),
        changes=changed,
    )


def _changes(operation: Operation) -> Iterator[ServerChange]:
    fates = operation.fates()
    before = {server.path: server for server in operation.built.servers}

    def uuid(path: str) -> str | None:
        key = operation.servers[path]
        return None if key.startswith("/") else key

    for spec in operation.wanted.servers:
        path = spec.path
        if path not in operation.servers:
            yield ServerChange(path, Status.NEW, Way.CREATE)
        elif (change := fates.get(path)) and change.fate is not Fate.NOTHING:
            was = before.get(path, spec)
            # Of most properties only a digest is known.
            shown = {
                "flavor": (was.flavor, spec.flavor),
                "availability_zone": (was.zone, spec.zone),
            }
            differences = tuple(
                Difference(
                    name, *shown.get(name, ("(as it was)", "(changed)"))
                )
                for name in change.properties
            )
            yield ServerChange(
                path,
                Status.EXISTING,
                Way(change.fate),
                uuid(path),
                differences,
            )
    wanted = {spec.path for spec in operation.wanted.servers}
    for path in operation.servers:
        if path not in wanted:
            yield ServerChange(path, Status.OBSOLETE, Way.DELETE, uuid(path))
