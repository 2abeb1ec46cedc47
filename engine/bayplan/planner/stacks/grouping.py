"""A stack's servers, sorted into groups of like ones under its rules."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from bayplan.model.deployment import Deployment, DeploymentKey, Group, Member
from bayplan.model.rule import Rule, RuleType
from bayplan.model.server import GroupPolicy
from bayplan.model.stack import ANY, Stack, StackServer, covers

# Short enough for any group's servers to have valid ids.
_LONGEST_GROUP = 120
_LONGEST_RULE = 240
# The flavor of a group whose servers differ, or have none that is known.
NO_FLAVOR = "unknown"


class Setting(NamedTuple):
    """The operator's choices, for one project."""

    named: Mapping[str, Rule] = {}
    # The level over which anti-affinity server groups are also spread.
    spread: str | None = None


class Grouping:
    """`kinds` keeps apart servers that the stack itself would not."""

    def __init__(
        self,
        key: DeploymentKey,
        stack: Stack,
        servers: Sequence[StackServer],
        setting: Setting,
        nova_groups: Mapping[str, str],
        kinds: Mapping[str, Hashable],
    ) -> None:
        self._stack, self._setting = stack, setting
        self._nova_groups = nova_groups
        rules = list(self._rules(servers))
        sides: dict[str, list[tuple[int, int]]] = {}
        for at, (_, listed) in enumerate(rules):
            found = {
                p: side for side, paths in enumerate(listed) for p in paths
            }
            for path, side in found.items():
                sides.setdefault(path, []).append((at, side))
        alike: dict[Hashable, list[StackServer]] = {}
        for server in servers:
            likeness = (
                _label(server),
                server.flavor,
                server.zone,
                server.boot_from_volume,
                server.server_group,
                tuple(sides.get(server.path, ())),
                kinds.get(server.path),
            )
            alike.setdefault(likeness, []).append(server)
        groups: dict[str, Group] = {}
        self.members: dict[str, Member] = {}
        labels: Counter[str] = Counter()
        for ones in alike.values():
            name = _unique(_label(ones[0]), labels)
            groups[name] = self._group(name, ones)
            for number, server in enumerate(ones):
                self.members[server.path] = Member(key.name, name, number)
        self.deployment = Deployment(
            key.name,
            key.project,
            groups,
            tuple(self._over_groups(rules)),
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

    def _rules(
        self, servers: Sequence[StackServer]
    ) -> Iterator[tuple[Rule, list[list[str]]]]:
        """Yield each rule with its servers' paths, by side."""
        own = [s.path for s in servers if not s.path.startswith("/")]
        for pattern in self._stack.rules:
            for rule in _instances(pattern, own):
                listed = [
                    [p for p in own if covers(m, p)] for m in rule.members
                ]
                if rule.type is not RuleType.APART:
                    listed = [list(itertools.chain(*listed))]
                yield rule, listed
        joining: dict[str | None, list[str]] = {}
        for server in servers:
            joining.setdefault(server.server_group, []).append(server.path)
        for group in self._stack.server_groups:
            members = [joining.get(group.path, [])]
            name = f"server-group:{group.path}"
            kind = RuleType(group.policy.removeprefix("soft-"))
            rule = Rule(
                name,
                kind,
                (),
                soft=group.policy.startswith("soft-"),
                max=group.max_per_host,
            )
            # One that exists is Nova's to keep, and Nova counts otherwise.
            if group.path not in self._nova_groups:
                yield rule, members
            apart = (GroupPolicy.ANTI_AFFINITY, GroupPolicy.SOFT_ANTI_AFFINITY)
            if (level := self._setting.spread) and group.policy in apart:
                yield (
                    Rule(f"{name} by {level}", kind, (), level, True),
                    members,
                )
        for name, rule in self._setting.named.items():
            yield rule, [[s.path for s in servers if name in s.rules]]

    def _over_groups(
        self, rules: Sequence[tuple[Rule, list[list[str]]]]
    ) -> Iterator[Rule]:
        names: Counter[str] = Counter()
        for rule, listed in rules:
            sides = [
                tuple(
                    dict.fromkeys(self.members[path].group for path in paths)
                )
                for paths in listed
                if paths
            ]
            sets = sides
            if rule.type is RuleType.APART:
                # Each group of such a rule is a side of its own.
                sets = [tuple(dict.fromkeys(itertools.chain(*sides)))]
                if len(sets[0]) > len(sides):
                    pairs = itertools.combinations(sides, 2)
                    sets = [
                        p for a, b in pairs for p in itertools.product(a, b)
                    ]
                sets = [each for each in sets if len(set(each)) > 1]
            for members in sets:
                name = _unique(rule.name[:_LONGEST_RULE], names)
                yield dataclasses.replace(rule, name=name, members=members)


def _instances(rule: Rule, paths: Sequence[str]) -> Iterator[Rule]:
    """A rule in a scaling group's template holds within each member."""
    *above, _ = rule.name.split("/")
    if ANY not in above:
        yield rule
        return
    inside = (path for path in paths if covers("/".join(above), path))
    for prefix in dict.fromkeys(
        tuple(p.split("/")[: len(above)]) for p in inside
    ):
        name, *members = (
            _within(path, above, prefix) for path in (rule.name, *rule.members)
        )
        yield dataclasses.replace(rule, name=name, members=tuple(members))


def _within(path: str, pattern: Sequence[str], prefix: Sequence[str]) -> str:
    parts = path.split("/")
    for at, (general, actual) in enumerate(zip(pattern, prefix, strict=True)):
        if parts[at : at + 1] != [general]:
            break
        parts[at] = actual
    return "/".join(parts)


def _label(server: StackServer) -> str:
    """Name servers by their resources, without the members' own names."""
    parts = server.family.split("/")
    names = (part for part in parts if part != ANY and not part.isdigit())
    label = "".join(filter(str.isprintable, ".".join(names)))
    return label[-_LONGEST_GROUP:].strip() or "servers"


def _unique(name: str, taken: Counter[str]) -> str:
    unique = name
    while unique in taken:
        taken[name] += 1
        unique = f"{name}#{taken[name]}"
    taken[unique] = 1
    return unique
