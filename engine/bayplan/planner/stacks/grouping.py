"""Sorts a stack's servers into groups of identical servers, with rules."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import (
    MAX_MEMBERSHIPS,
    MAX_RULES,
    Deployment,
    DeploymentKey,
    Group,
    Member,
)
from bayplan.model.errors import TooLarge
from bayplan.model.policy import Fill
from bayplan.model.privilege import Privilege
from bayplan.model.rule import Rule, RuleType
from bayplan.model.stack import (
    ANY,
    Paths,
    Stack,
    StackServer,
    StackServerGroup,
    in_member,
)
from bayplan.model.stack_record import StackPolicy

# Short enough for any group's servers to have valid ids.
_MAX_GROUP_NAME = 120
_MAX_RULE_NAME = 240
# The flavor of a group whose servers differ, or have none that is known.
NO_FLAVOR = "unknown"


class StackSettings(NamedTuple):
    """The operator's Heat placement settings that apply to one project."""

    named: Mapping[str, Rule] = {}
    # The level over which anti-affinity server groups are also spread.
    spread: str | None = None
    fill: Fill = Fill.SPREAD
    # What policy denies to the user who asks.
    withheld: frozenset[Privilege] = frozenset()

    @classmethod
    def of(cls, policy: StackPolicy, project: str) -> "StackSettings":
        named = {
            name: each.rule
            for name, each in policy.named.items()
            if each.projects is None or project in each.projects
        }
        return cls(named, policy.spread, policy.fill)


class Expanded(NamedTuple):
    rule: Rule
    # Its servers' paths: one list, or for `apart` one for each side.
    sides: Sequence[Sequence[str]]
    # Its name in the template, or else `origin_of_named` of its name.
    origin: str


def origin_of_named(name: str) -> str:
    """Return an origin for an operator's rule that no template can use."""
    return f"/{name}"


class Grouping:
    """A stack as a deployment. Servers of different `kinds` share no group.

    If `limited`, it raises TooLarge for rules that no manifest could hold.
    Only a `cloud` tells which server groups' names end in a level.
    """

    def __init__(
        self,
        key: DeploymentKey,
        stack: Stack,
        servers: Sequence[StackServer],
        settings: StackSettings,
        nova_groups: Mapping[str, str],
        kinds: Mapping[str, Hashable],
        limited: bool = False,
        more: Iterable[Expanded] = (),
        cloud: Cloud | None = None,
    ) -> None:
        self._limited, self._memberships = limited, 0
        self._stack, self._settings = stack, settings
        self._nova_groups, self._cloud = nova_groups, cloud
        rules = [*self._rules(servers), *more]
        sides: dict[str, list[tuple[int, int]]] = {}
        for at, listed in enumerate(rules):
            found = {
                path: side
                for side, paths in enumerate(listed.sides)
                for path in paths
            }
            for path, side in found.items():
                sides.setdefault(path, []).append((at, side))
        alike: dict[Hashable, list[StackServer]] = {}
        for server in servers:
            signature = (
                label(server),
                server.flavor,
                server.zone,
                server.boot_from_volume,
                server.server_group,
                tuple(sides.get(server.path, ())),
                kinds.get(server.path),
            )
            alike.setdefault(signature, []).append(server)
        groups: dict[str, Group] = {}
        self.members: dict[str, Member] = {}
        labels: Counter[str] = Counter()
        for same in alike.values():
            name = _unique(label(same[0]), labels)
            groups[name] = self._group(name, same)
            for number, server in enumerate(same):
                self.members[server.path] = Member(key.name, name, number)
        # The origin of each of the deployment's rules, by rule name.
        self.origins: dict[str, str] = {}
        self.deployment = Deployment(
            key.name,
            key.project,
            groups,
            tuple(self._group_rules(rules)),
            absent=not groups,
        )

    def _group(self, name: str, servers: Sequence[StackServer]) -> Group:
        first = servers[0]
        return Group(
            name,
            first.flavor or NO_FLAVOR,
            len(servers),
            zones=(first.zone,) if first.zone else (),
            boot_from_volume=first.boot_from_volume,
            server_group=self._nova_groups.get(first.server_group or ""),
        )

    def _rules(self, servers: Sequence[StackServer]) -> Iterator[Expanded]:
        own = Paths(s.path for s in servers if not s.path.startswith("/"))
        for pattern in self._stack.rules:
            for rule in _instances(pattern, own):
                listed = [self._counted(own.under(m)) for m in rule.members]
                if rule.type is not RuleType.APART:
                    listed = [list(itertools.chain(*listed))]
                yield Expanded(rule, listed, pattern.name)
        joining: dict[str | None, list[str]] = {}
        for server in servers:
            joining.setdefault(server.server_group, []).append(server.path)
        for group in self._stack.server_groups:
            members = [joining.get(group.path, [])]
            for rule in self._of_server_group(group):
                yield Expanded(rule, members, rule.name)
        for name, rule in self._settings.named.items():
            joined = [s.path for s in servers if name in s.rules]
            yield Expanded(rule, [joined], origin_of_named(name))

    def _of_server_group(self, own: StackServerGroup) -> Iterator[Rule]:
        group, cloud = own.in_nova(), self._cloud
        rules = cloud.group_rules(group) if cloud else [group.host_rule]
        # A group that Nova has brings its own rules, which count differently.
        if own.path not in self._nova_groups:
            yield from rules
        wider = group.spread_rule(self._settings.spread)
        if wider and all(wider.level != rule.level for rule in rules[1:]):
            yield wider

    def _counted(self, paths: Sequence[str]) -> Sequence[str]:
        self._memberships += len(paths)
        if self._limited and self._memberships > MAX_MEMBERSHIPS:
            raise TooLarge(
                f"more than the limit of {MAX_MEMBERSHIPS:,} servers, "
                "counting each once for every rule that it is under"
            )
        return paths

    def _group_rules(self, rules: Sequence[Expanded]) -> Iterator[Rule]:
        # An operator's rule is known by its name, so no other may have it.
        names = Counter(self._settings.named.keys())
        for rule, listed, origin in rules:
            groups = (
                [self.members[p].group for p in paths] for paths in listed
            )
            sides = [tuple(dict.fromkeys(side)) for side in groups if side]
            apart = rule.type is RuleType.APART
            for members in _apart(sides) if apart else sides:
                name = rule.name
                if origin != origin_of_named(name):
                    name = _printable(name[:_MAX_RULE_NAME]) or "rule"
                    name = _unique(name, names)
                self.origins[name] = origin
                if self._limited and len(self.origins) > MAX_RULES:
                    raise TooLarge(
                        f"the stack's rules come to more than the limit of "
                        f"{MAX_RULES:,}; apart takes one for each pair of "
                        "unlike servers"
                    )
                yield dataclasses.replace(rule, name=name, members=members)


def _apart(sides: Sequence[tuple[str, ...]]) -> Iterator[tuple[str, ...]]:
    """Split an `apart` rule so that each side is a single group."""
    groups = tuple(dict.fromkeys(itertools.chain(*sides)))
    if len(groups) > len(sides):
        for one, other in itertools.combinations(sides, 2):
            yield from ((a, b) for a in one for b in other if a != b)
    elif len(groups) > 1:
        yield groups


def _instances(rule: Rule, paths: Paths) -> Iterator[Rule]:
    """Yield a rule, or one instance of it per member of a scaling group."""
    *above, _ = rule.name.split("/")
    if ANY not in above:
        yield rule
        return
    inside = paths.under("/".join(above))
    prefixes = (tuple(path.split("/")[: len(above)]) for path in inside)
    own = rule.name, *rule.members
    for prefix in dict.fromkeys(prefixes):
        name, *members = (in_member(path, above, prefix) for path in own)
        yield dataclasses.replace(rule, name=name, members=tuple(members))


def label(server: StackServer) -> str:
    """Derive a group name from a resource path, without member names."""
    parts = server.family.split("/")
    names = (part for part in parts if part != ANY and not part.isdigit())
    return _printable(".".join(names))[-_MAX_GROUP_NAME:].strip() or "servers"


def _printable(name: str) -> str:
    """Drop characters that Heat allows but manifests and snapshots do not."""
    return "".join(filter(str.isprintable, name)).strip()


def _unique(name: str, taken: Counter[str]) -> str:
    unique = name
    while unique in taken:
        taken[name] += 1
        unique = f"{name}#{taken[name]}"
    taken[unique] = 1
    return unique
