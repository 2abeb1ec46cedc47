"""A stack create or update, and the search for the hosts that it needs."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from bayplan.model.cloud import Cloud
from bayplan.model.stack import Stack, UpdateAction
from bayplan.model.step import Action
from bayplan.planner.budget import Budget
from bayplan.planner.stacks import changes, rolling
from bayplan.planner.stacks.grouping import origin_of_named
from bayplan.planner.stacks.placing import StackPlacement, place_servers
from bayplan.planner.stacks.translation import ServerPosition, StackState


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
            places.append(ServerPosition(spec, server, arrival))
        extra = (s for each in self.rollouts for s in each.extra_servers())
        return places + [ServerPosition(s, None, Action.CREATE) for s in extra]

    def in_batches(self) -> "Operation":
        before = {server.path: server for server in self.built.servers}
        with_rules = rolling.with_rules(self.wanted)
        deferred = {
            path
            for each in self.rollouts
            for path in each.deferrable(before, with_rules, self.effects)
        }
        return dataclasses.replace(self, deferred=deferred)

    def kept_groups(self, ids: Mapping[str, str]) -> dict[str, str]:
        """Of the server groups that exist, return those that will stay."""
        same = set(self.built.server_groups) & set(self.wanted.server_groups)
        return {
            group.path: ids[group.path]
            for group in same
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
    """Place all servers at once or, failing that, one batch at a time."""

    def attempt(op: Operation) -> Placed:
        placement = place_servers(cloud, to_state(op), budget, op.new_rules())
        return Placed(op, placement)

    found = attempt(operation)
    if found.placement.plan.refusal:
        batched = operation.in_batches()
        return attempt(batched) if batched.deferred else found
    return found
