"""Rule instances: which servers a rule binds, at what level and limit.

They are made from the rules of deployments and stacks, and from Nova's server
groups.
"""

import dataclasses
import functools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from bayplan.model import stack
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment, DeploymentKey, Group
from bayplan.model.fleet import HOST
from bayplan.model.moves import RuleKey
from bayplan.model.rule import AT_THE_END, Rule, RuleType
from bayplan.model.server import ServerGroup
from bayplan.planner.rules.rule_types import Kind, meaning


@dataclass(frozen=True, eq=False)
class RuleInstance:
    """A side is a set of servers that the rule treats alike.

    Each group of an `apart` rule is a side. To an exclusive rule, all other
    servers are side 1. Every other member is on side 0.
    """

    rule: Rule
    kind: Kind
    limit: int
    prefers_fewer: bool
    # How many members the manifests ask for.
    size: int
    # Where the members may be. Empty for anywhere.
    zones: frozenset[str]
    # Whether Nova enforces it too.
    nova: bool = False
    # The server group whose members it binds, at Nova's level or another.
    server_group: ServerGroup | None = None
    # The remaining fields are complete only in those of a RuleIndex.
    key: RuleKey = field(default=RuleKey("", "", ""))
    # Each member's side, by Server.key.
    sides: Mapping[str, int] = field(default_factory=dict)
    # The side and host of each slot that is held for a future member.
    held: Sequence[tuple[int, str]] = ()
    # Whether it is not expected to hold until a plan has been carried out.
    pending: bool = False

    @property
    def label(self) -> str:
        """What messages call it. Unlike `key`, it need not be unique."""
        return self.rule.name if self.server_group else str(self.key)

    @property
    def hard(self) -> bool:
        return not self.rule.soft

    @property
    def holds_at_end(self) -> bool:
        """Whether it is hard, and judged only once a plan has ended."""
        return self.hard and self.rule.type in AT_THE_END

    @property
    def holds_throughout(self) -> bool:
        """Whether it is hard, and no step may make it worse."""
        return self.hard and self.rule.type not in AT_THE_END

    @property
    def separates(self) -> bool:
        """Whether it keeps different sides out of one domain."""
        return self.kind in (Kind.APART, Kind.EXCLUSIVE)

    @property
    def nova_affinity(self) -> bool:
        """Whether Nova lets a member go only where another one is."""
        return self.nova and self.hard and self.kind is Kind.TOGETHER

    def groups_by_side(self, groups: Iterable[str]) -> list[Sequence[str]]:
        """Divide a deployment's groups into sides, omitting unbound ones."""
        members = self.rule.members
        if self.kind is Kind.APART:
            return [(name,) for name in members]
        if self.kind is Kind.EXCLUSIVE:
            return [members, sorted(set(groups).difference(members))]
        return [members]

    def competes(self, one: str, other: str) -> bool:
        """Say whether a server can keep another out of its domain."""
        sides = self.sides.get(one), self.sides.get(other)
        if self.kind is not Kind.EXCLUSIVE and None in sides:
            return False
        return self.kind is Kind.CAP or (
            self.separates and sides[0] != sides[1]
        )


def of_rule(
    rule: Rule, groups: Sequence[Group], size: int | None = None, **more: Any
) -> RuleInstance:
    """Make the instance of a rule whose members are these groups."""
    size = sum(group.count for group in groups) if size is None else size
    zones: frozenset[str] = frozenset()
    if all(group.zones for group in groups):
        zones = zones.union(*(group.zones for group in groups))
    return RuleInstance(rule, *meaning(rule, size), size, zones, **more)


def in_deployment(rule: Rule, deployment: Deployment) -> RuleInstance:
    return of_rule(rule, [deployment.groups[name] for name in rule.members])


def of_server_group(
    cloud: Cloud, group: ServerGroup, names: Sequence[str] = (), **more: Any
) -> list[RuleInstance]:
    """Make the instances of a server group that the named groups join.

    Nova's own comes first.
    """
    return [
        of_rule(
            dataclasses.replace(rule, members=tuple(names)),
            (),
            nova=rule.level == HOST,
            server_group=group,
            key=RuleKey.of_group(group, rule.level),
            **more,
        )
        for rule in cloud.group_rules(group)
    ]


def exclusive_rules(
    cloud: Cloud,
) -> Iterator[tuple[Deployment, Rule, list[str]]]:
    """Yield each exclusive rule, with the hosts of its members and slots."""
    for deployment in cloud.ledger.with_exclusive_rules:
        places = [
            (server.member.group, host)
            for server in cloud.servers_of(deployment.key)
            if server.member
            for host in server.hosts
        ]
        if hold := cloud.ledger.holds.get(deployment.key):
            places += ((slot.group, slot.host) for slot in hold.slots)
        for rule in deployment.rules:
            if rule.type is RuleType.EXCLUSIVE:
                hosts = [h for group, h in places if group in rule.members]
                yield deployment, rule, hosts


class RuleIndex:
    """Finds a cloud's rule instances, and makes each when first needed.

    The rules that are `bent` count as soft.
    """

    def __init__(self, cloud: Cloud, bent: Collection[RuleKey] = ()) -> None:
        self._bent = bent
        self._cloud, self._named = cloud, cloud.heat.named
        self._by_server: dict[str, list[RuleInstance]] = {}
        self._by_deployment: dict[DeploymentKey, list[RuleInstance]] = {}
        self._made: dict[RuleKey, RuleInstance] = {}
        self._by_group: dict[str, list[RuleInstance]] = {}

    def of(self, key: str) -> Sequence[RuleInstance]:
        """Return the instances that a server is a member of."""
        if key not in self._by_server:
            instances = self.of_member(key)
            for group in self.groups_of(key):
                instances += self.of_group(group)
            self._by_server[key] = instances
        return self._by_server[key]

    def groups_of(self, key: str) -> Sequence[ServerGroup]:
        return self._groups.get(key, ())

    def among(self, keys: Collection[str]) -> list[RuleInstance]:
        """Do as `of` for a few servers, without indexing Nova's groups."""
        instances = [each for key in keys for each in self.of_member(key)]
        instances += (
            each
            for group in (self._cloud.server_groups.values() if keys else ())
            if not group.members.isdisjoint(keys)
            for each in self.of_group(group)
        )
        return list(dict.fromkeys(instances))

    def all(self) -> list[RuleInstance]:
        owners, groups = self._cloud.members, self._cloud.server_groups
        instances = [t for key in owners for t in self.of_deployment(key)]
        instances += (t for g in groups.values() for t in self.of_group(g))
        return list(dict.fromkeys(instances))

    def called(self, key: RuleKey) -> RuleInstance | None:
        if key.deployment:
            instances = self.of_deployment(DeploymentKey(*key[:2]))
            return next((each for each in instances if each.key == key), None)
        if not key.project:
            named = self._named.get(key.name)
            return self._shared(named.rule) if named else None
        group = key.group(self._cloud.server_groups)
        instances = self.of_group(group) if group else []
        return next((t for t in instances if t.key.name == key.name), None)

    @property
    def exclusive_levels(self) -> set[str]:
        return {
            rule.level
            for deployment in self._cloud.ledger.with_exclusive_rules
            for rule in deployment.rules
            if rule.type is RuleType.EXCLUSIVE
        }

    @functools.cached_property
    def exclusive(self) -> list[RuleInstance]:
        """The instances that bind servers other than their members."""
        instances = (
            instance
            for deployment in self._cloud.ledger.with_exclusive_rules
            for instance in self.of_deployment(deployment.key)
            if instance.kind is Kind.EXCLUSIVE
        )
        return list(dict.fromkeys(instances))

    def of_deployment(self, key: DeploymentKey) -> list[RuleInstance]:
        if key not in self._by_deployment:
            self._by_deployment[key] = [
                self._shared(rule)
                if self._shares(key, rule)
                else self._instance(
                    RuleKey(*key, rule.name), rule, [(found, rule)]
                )
                for found, rule in self._rules(key)
            ]
        return self._by_deployment[key]

    def of_member(self, key: str) -> list[RuleInstance]:
        deployment = self._cloud.servers[key].deployment
        instances = self.of_deployment(deployment) if deployment else ()
        return [instance for instance in instances if key in instance.sides]

    def _rules(self, key: DeploymentKey) -> Iterator[tuple[Deployment, Rule]]:
        """Yield the applied manifest's rules, and those that a hold adds."""
        ledger, seen = self._cloud.ledger, set[Rule]()
        hold = ledger.holds.get(key)
        held = hold.deployment if hold else None
        for manifest in filter(None, (ledger.deployments.get(key), held)):
            manifest = manifest.on_hosts()
            yield from ((manifest, r) for r in manifest.rules if r not in seen)
            seen.update(manifest.rules)

    def _shares(self, key: DeploymentKey, rule: Rule) -> bool:
        named = self._named.get(rule.name)
        return (
            named is not None
            and key.name.startswith(stack.PREFIX)
            and (named.projects is None or key.project in named.projects)
        )

    def _shared(self, rule: Rule) -> RuleInstance:
        key = RuleKey("", "", rule.name)
        if key not in self._made:
            parts = [
                (manifest, own)
                for owner in sorted(self._cloud.ledger.deployments)
                if self._shares(owner, rule)
                for manifest, own in self._rules(owner)
                if own.name == rule.name
            ]
            self._made[key] = self._instance(key, rule, parts)
        return self._made[key]

    def _instance(
        self,
        key: RuleKey,
        rule: Rule,
        parts: Sequence[tuple[Deployment, Rule]],
    ) -> RuleInstance:
        cloud, apart = self._cloud, meaning(rule, 0).kind is Kind.APART
        sides, held, groups, size, pending = {}, [], [], 0, False
        for manifest, own in parts:
            side = {name: at * apart for at, name in enumerate(own.members)}
            groups += [manifest.groups[name] for name in own.members]
            for server in cloud.servers_of(manifest.key):
                if server.member and server.member.group in side:
                    sides[server.key] = side[server.member.group]
            counts = [manifest.groups[name].count for name in own.members]
            if hold := cloud.ledger.holds.get(manifest.key):
                slots = [s for s in hold.slots if s.group in side]
                held += [(side[s.group], s.host) for s in slots]
                applied = cloud.ledger.deployments.get(manifest.key)
                coming = hold.deployment.on_hosts()
                # The rule is being brought in, or done away with.
                pending |= not (applied and own in applied.rules)
                pending |= own not in coming.rules
                if rule.type in AT_THE_END:
                    pending |= hold.running or bool(slots)
                elif own in coming.rules:
                    grown = [coming.groups[name].count for name in own.members]
                    counts = max(counts, grown, key=sum)
            size += sum(counts)
        if key in self._bent:
            rule = dataclasses.replace(rule, soft=True)
        members = {"sides": sides, "held": held, "pending": pending}
        return of_rule(rule, groups, size, key=key, **members)

    def of_group(self, group: ServerGroup) -> list[RuleInstance]:
        """Return a server group's: Nova's own, then those at other levels."""
        if group.id not in self._by_group:
            members = (k for k in group.members if k in self._cloud.servers)
            sides = dict.fromkeys(sorted(members), 0)
            held = self._slots.get(group.id, ())
            made = of_server_group(self._cloud, group, sides=sides, held=held)
            self._by_group[group.id] = list(map(self._if_bent, made))
        return self._by_group[group.id]

    def _if_bent(self, instance: RuleInstance) -> RuleInstance:
        if instance.nova or instance.key not in self._bent:
            return instance
        soft = dataclasses.replace(instance.rule, soft=True)
        return dataclasses.replace(instance, rule=soft)

    @functools.cached_property
    def _groups(self) -> dict[str, list[ServerGroup]]:
        found: dict[str, list[ServerGroup]] = {}
        for group in self._cloud.server_groups.values():
            for key in group.members:
                found.setdefault(key, []).append(group)
        return found

    @functools.cached_property
    def _slots(self) -> dict[str | None, list[tuple[int, str]]]:
        found: dict[str | None, list[tuple[int, str]]] = {}
        for hold in self._cloud.ledger.holds.values():
            for slot in hold.slots:
                found.setdefault(slot.server_group, []).append((0, slot.host))
        return found
