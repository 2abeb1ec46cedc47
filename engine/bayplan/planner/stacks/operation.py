"""A stack create or update, and the search for the hosts that it needs."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from bayplan.model.cloud import Cloud
from bayplan.model.plan import INFERRED, UNCHECKED, Plan, Refusal
from bayplan.model.stack import Stack, StackServer, UpdateAction, ancestry
from bayplan.model.step import Action
from bayplan.planner import unchecked
from bayplan.planner.budget import Budget
from bayplan.planner.stacks import (
    changes,
    hints,
    nova_guards,
    other_zones,
    own_resources,
    placing,
    privileges,
    restrictions,
    rolling,
    smaller_groups,
)
from bayplan.planner.stacks.grouping import origin_of_named
from bayplan.planner.stacks.placing import StackPlacement, place_servers
from bayplan.planner.stacks.restrictions import Obstacle
from bayplan.planner.stacks.stack_state import ServerPosition, StackState

# The time limit for finding how large a group could be.
_FIX_SECONDS = 3.0
_MOST_OBSTACLES = 3
# The changes in place that Nova refuses for a locked server.
_LOCKED = frozenset(["admin_pass", "metadata", "networks"])


@dataclass(frozen=True)
class Operation:
    wanted: Stack
    built: Stack = field(default_factory=Stack)
    # The UUIDs of the servers that Heat has, by path.
    servers: Mapping[str, str] = field(default_factory=dict)
    # Failed resources, which Heat always replaces.
    doomed: Collection[str] = ()
    # Replacements that get no slot, as they reuse an earlier batch's room.
    deferred: Collection[str] = ()

    @functools.cached_property
    def effects(self) -> Mapping[str, changes.Change]:
        found = changes.server_changes(self.built, self.wanted, self.doomed)
        failed = changes.Change(UpdateAction.REPLACE, properties=("state",))
        return {
            path: found.get(path, failed)
            for path in self.servers
            if path in found or changes.is_within(path, self.doomed)
        }

    @functools.cached_property
    def rollouts(self) -> list[rolling.RollingUpdate]:
        built, wanted = self.built, self.wanted
        return list(rolling.rollouts(built, wanted, self.servers, self.doomed))

    @functools.cached_property
    def unread(self) -> Mapping[str, StackServer]:
        """The servers that may stay, in parts that cannot be read."""
        details = self.wanted.details
        wanted = {server.path for server in self.wanted.servers}
        before = {server.path: server for server in self.built.servers}
        return {
            path: before.get(path) or StackServer(path, path, "", None)
            for path in self.servers
            if path not in wanted
            and (
                path in details.external
                or changes.is_within(path, details.unread)
            )
        }

    @functools.cached_property
    def retained(self) -> set[str]:
        """The servers that stay in Nova if Heat removes or replaces them."""
        if not any(server.retained_by for server in self.built.servers):
            return set(self.built.details.external)
        there = self.wanted.details.resources
        anew = {*self.doomed, *changes.renewed(self.built, self.wanted)}
        return set(self.built.details.external) | {
            server.path
            for server in self.built.servers
            for path in server.retained_by
            if path == server.path
            or path not in there
            or changes.is_within(path, anew)
        }

    def obstacles(
        self, cloud: Cloud, made: own_resources.Made, project: str
    ) -> Iterator[Obstacle]:
        built, wanted = self.built, self.wanted
        if wanted.details.unseen:
            for mistake in wanted.details.mistakes:
                where, _, problem = mistake.partition(": ")
                yield Obstacle(where, problem)
        yield from restrictions.obstacles(
            cloud, built, wanted, self.effects, self.doomed
        )
        yield from made.obstacles(cloud)
        if wanted.details.unseen and not (
            built.details.resources or self.servers
        ):
            yield from own_resources.taken_flavors(cloud, wanted)
        if wanted.details.unseen:
            yield from own_resources.named_too_soon(cloud, built, wanted)
        cloud = own_resources.with_flavors(cloud, wanted)
        yield from nova_guards.of_locks(cloud, wanted, self._altered())
        yield from nova_guards.obstacles(
            cloud, project, wanted, self.places(), self.effects
        )

    def _altered(self) -> Iterator[tuple[str, str]]:
        """Yield the paths and UUIDs of servers that must not be locked."""
        staying = {*self.unread, *(s.path for s in self.wanted.servers)}
        for path, uuid in self.servers.items():
            change = self.effects.get(path)
            if path not in staying or (
                change and change.fate is UpdateAction.REPLACE
            ):
                if path not in self.retained:
                    yield path, uuid
            elif change and _LOCKED.intersection(change.properties):
                yield path, uuid

    def places(self) -> list[ServerPosition]:
        places = []
        for spec in self.wanted.servers:
            server = self.servers.get(spec.path)
            change, arrival = self.effects.get(spec.path), None
            if server is None or (
                change and change.fate is UpdateAction.REPLACE
            ):
                arrival = None if spec.path in self.deferred else Action.CREATE
            elif change and change.resized:
                arrival = Action.RESIZE
            rebuilt = bool(change and change.fate is UpdateAction.REBUILD)
            places.append(
                ServerPosition(spec, server, arrival, rebuilt=rebuilt)
            )
        places += (
            ServerPosition(spec, self.servers[path])
            for path, spec in self.unread.items()
        )
        extra = (s for each in self.rollouts for s in each.extra_servers())
        return places + [ServerPosition(s, None, Action.CREATE) for s in extra]

    def destroyed_early(self) -> list[str]:
        """Return the servers that Heat may destroy before all have arrived.

        It keeps a replaced server until its own replacement runs, but one
        batch takes the room of the last, and nothing orders the rest.
        """
        staying = {*self.unread, *(s.path for s in self.wanted.servers)}
        fates = {path: each.fate for path, each in self.effects.items()}
        return [
            path
            for path in self.servers
            if (path not in staying and path not in self.retained)
            or fates.get(path) is UpdateAction.REBUILD
            or (self.deferred and fates.get(path) is UpdateAction.REPLACE)
        ]

    def requires(self) -> dict[str, tuple[str, ...]]:
        """Return the template's dependencies, and those between batches."""
        details, found = self.wanted.details, dict(self.wanted.requires)
        batched = [(r.in_order(), r.group.batch) for r in self.rollouts]
        there = {above for path in self.servers for above in ancestry(path)}
        anew = {*self.doomed, *changes.renewed(self.built, self.wanted)}
        for group in details.sizes:
            size = details.batch_sizes.get(group.path)
            if size and (
                group.path not in there or changes.is_within(group.path, anew)
            ):
                paths = [f"{group.path}/{name}" for name in group.members]
                batched.append((paths, size))
        for paths, size in batched:
            for at in range(size, len(paths), size):
                earlier = tuple(paths[at - size : at])
                found |= dict.fromkeys(paths[at : at + size], earlier)
        return found

    def leaving(self) -> dict[str, str]:
        """Return the paths, by UUID, of servers that may leave their host."""
        displaced = [path for each in self.rollouts for path in each.displaced]
        staying = {
            place.spec.path
            for place in self.places()
            if not place.arrival
            and place.spec.path not in self.deferred
            and not changes.is_within(place.spec.path, displaced)
        }
        return {u: p for p, u in self.servers.items() if p not in staying}

    def in_batches(self, cloud: Cloud) -> "Operation":
        before = {server.path: server for server in self.built.servers}
        with_rules = rolling.with_rules(self.wanted)
        deferred = {
            path
            for each in self.rollouts
            for path in each.deferrable(before, with_rules, self.effects)
        }
        later = (s for s in self.wanted.servers if s.path in deferred)
        if any(self._needs_other_cells(cloud, spec) for spec in later):
            return self
        return dataclasses.replace(self, deferred=deferred)

    def _needs_other_cells(self, cloud: Cloud, spec: StackServer) -> bool:
        """A new image may pin a server whose flavor stays the same."""
        server = cloud.servers.get(self.servers[spec.path])
        if not (server and (image := cloud.image(spec.image))):
            return False
        old, new = (
            cloud.demand(server.flavor, False, each).guest
            for each in (server.image, image)
        )
        return new not in (None, old)

    def kept_groups(self, ids: Mapping[str, str]) -> dict[str, str]:
        """Of the server groups that exist, return those that will stay."""
        # Older records have no suffix, and the digest covers it.
        built, wanted = (
            {dataclasses.replace(g, suffix="") for g in each.server_groups}
            for each in (self.built, self.wanted)
        )
        return {
            group.path: ids[group.path]
            for group in built & wanted
            if group.path in ids
            and not changes.is_within(group.path, self.doomed)
        }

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


class Placed(NamedTuple):
    operation: Operation
    placement: StackPlacement

    @property
    def fits(self) -> bool:
        return self.placement.plan.fits


def place(
    cloud: Cloud,
    operation: Operation,
    to_state: Callable[[Operation], StackState],
    budget: Budget,
) -> Placed:
    """Judge an operation, and find the hosts that it needs."""
    state = to_state(operation)
    if denied := list(privileges.obstacles(cloud, state)):
        return Placed(
            operation, placing.refused(cloud, state, _refusal(denied))
        )
    made = own_resources.Made.by(operation.built, operation.wanted)
    cloud = made.applied_to(cloud, state.key.project)
    obstacles = list(operation.obstacles(cloud, made, state.key.project))
    if certain := [each for each in obstacles if each.certain]:
        return Placed(
            operation, placing.refused(cloud, state, _refusal(certain))
        )
    found = _in_any_way(cloud, operation, state, to_state, budget)
    plan = _guarded(found)
    if plan.refusal:
        brief = budget.part(_FIX_SECONDS)

        def fits(stack: Stack) -> bool:
            less = dataclasses.replace(operation, wanted=stack)
            if brief.left <= 0:
                return False
            again = _in_any_way(cloud, less, to_state(less), to_state, brief)
            return _guarded(again).fits

        smaller = smaller_groups.fixes(
            operation.wanted, operation.servers, fits
        )
        anywhere = other_zones.fixes(operation.wanted, operation.servers, fits)
        fixes = [*plan.refusal.fixes, *anywhere, *smaller]
        refusal = dataclasses.replace(plan.refusal, fixes=tuple(fixes))
        plan = dataclasses.replace(plan, refusal=refusal)
    arriving = [each.spec for each in state.places if each.arrival]
    doubts = (
        f"{each}; the operation may fail"
        for each in obstacles[:_MOST_OBSTACLES]
    )
    warnings = dict.fromkeys(
        [*doubts, *hints.warnings(cloud, arriving), *plan.warnings]
    )
    plan = dataclasses.replace(plan, warnings=tuple(warnings))
    return found._replace(
        placement=found.placement._replace(plan=plan, made=made)
    )


def _guarded(found: Placed) -> Plan:
    """Heat goes on if a plan is undecided, unless its code is UNCHECKED."""
    operation, plan = found.operation, found.placement.plan
    reason = plan.undecided
    inferred = reason is not None and reason.code == INFERRED
    if not (plan.unchecked or inferred) or not (
        lost := operation.destroyed_early()
    ):
        return plan
    if reason:
        reason = dataclasses.replace(reason, code=UNCHECKED)
    return unchecked.withheld(
        plan, reason or unchecked.needs_facts(plan.unchecked, lost)
    )


def _in_any_way(
    cloud: Cloud,
    operation: Operation,
    state: StackState,
    to_state: Callable[[Operation], StackState],
    budget: Budget,
) -> Placed:
    """Place all servers at once or, failing that, one batch at a time."""
    rules = operation.new_rules()
    found = place_servers(cloud, state, budget, rules)
    reason = found.plan.undecided
    crowded = found.plan.refusal or (reason and reason.code == INFERRED)
    if crowded and (batched := operation.in_batches(cloud)).deferred:
        return Placed(
            batched, place_servers(cloud, to_state(batched), budget, rules)
        )
    return Placed(operation, found)


def _refusal(obstacles: list[Obstacle]) -> Refusal:
    first, more = obstacles[:_MOST_OBSTACLES], len(obstacles) - _MOST_OBSTACLES
    message = " ".join(
        f"{each}{'.' * (each.problem[-1:] != '?')} {each.advice}".strip()
        for each in first
    )
    if more > 0:
        message += f" There are {more} more such reasons."
    paths = tuple(dict.fromkeys(each.path for each in obstacles))
    return Refusal(
        "not-allowed", message, message, paths, minimal=len(paths) == 1
    )
