"""OS::Bayplan::Rule resources."""

from collections.abc import Iterator, Mapping
from typing import Any

from bayplan.formats import fields
from bayplan.formats.heat.faults import Fault, at
from bayplan.formats.heat.language import pending
from bayplan.formats.heat.resources import groups, nested, resource, servers
from bayplan.formats.heat.resources.resource import Resource
from bayplan.formats.rule import OWNERS, SETTINGS
from bayplan.model.errors import suggestion
from bayplan.model.rule import Rule, RuleType
from bayplan.model.stack import ANY

# Our own wording, since a field reader's message would quote the value.
_WANTED = {
    "type": f"one of {', '.join(RuleType)}",
    "level": "the name of a topology level",
    "soft": "true or false",
    "max": "a whole number, 1 or more",
    "max_skew": "a whole number, 0 or more",
}
# What these ask of some members does not depend on who the others are.
_BIND_ANY_PART = RuleType.AFFINITY, RuleType.ANTI_AFFINITY, RuleType.APART


def rule(of: Resource, top: Mapping[str, Resource]) -> Rule | None:
    """Read a rule. There is none if all that it lists is empty groups."""
    settings = _settings(of)
    listed = of.properties["members"]
    with at(listed.place):
        if (value := listed.value()) is None:
            raise Fault("is required")
        written = value if isinstance(value, list) else [value]
        found: list[str] = []
        for each in written:
            try:
                found += _paths(of, each, top)
            except pending.NotYet:
                if settings["type"] not in _BIND_ANY_PART:
                    raise
                of.job.cannot_know(of.family, "some of the rule's members")
    members = tuple(dict.fromkeys(found))
    if settings["type"] is RuleType.APART and len(written) == 1 == len(
        members
    ):
        raise Fault(
            "apart needs at least two members; anti-affinity separates the "
            "servers of one",
            listed.place,
        )
    if not members:
        if pending.is_settled(value):
            of.job.warn(f"{of.path}: the rule has no members")
        return None
    return Rule(name=of.path, members=members, **settings)


def _settings(of: Resource) -> dict[str, Any]:
    found = {}
    for key, written in of.properties.entries().items():
        if key == "members":
            continue
        if key not in SETTINGS:
            advice = suggestion(key, [*SETTINGS, "members"])
            raise Fault(f"unknown property{advice}", written.place)
        if (value := written.value()) is None:
            continue
        if not pending.is_settled(value):
            raise pending.NotYet
        try:
            found[key] = SETTINGS[key](value)
        except fields.FieldError:
            raise Fault(f"expected {_WANTED[key]}", written.place) from None
    if "type" not in found:
        raise Fault("is required", of.properties["type"].place)
    for key, owner in OWNERS.items():
        if key in found and found["type"] is not owner:
            raise Fault(f"is for {owner} rules only", of.properties[key].place)
    return found


def _paths(
    of: Resource, member: object, top: Mapping[str, Resource]
) -> Iterator[str]:
    if isinstance(member, dict):
        member = list(member.values())
    if isinstance(member, list):
        paths = [path for each in member for path in _paths(of, each, top)]
        yield from _as_group(of, paths)
    elif path := of.job.placeholders.target(member):
        _check_type(of.location.everything[path])
        yield path
    elif not pending.is_settled(member):
        raise pending.NotYet
    elif isinstance(member, str):
        # A rule may itself be a group's member, written a level higher.
        home = of.location.parent
        while isinstance(home, groups.Group):
            home = home.location.parent
        _check_path(home.children if home else top, member.split("/"))
        yield f"{home.path}/{member}" if home else member
    else:
        raise Fault("a member must be a resource, or the path of one")


def _as_group(of: Resource, paths: list[str]) -> list[str]:
    """Take a group's refs as one member, which matters to `apart`."""
    first = of.location.everything.get(paths[0]) if paths else None
    group = first.location.parent if first else None
    if isinstance(group, groups.Group) and paths == [
        member.path for member in group.children.values()
    ]:
        return [group.path]
    return paths


def _check_type(member: Resource) -> None:
    if not isinstance(member, nested.Parent) and member.type not in (
        *servers.TYPES,
        resource.NOTHING,
    ):
        raise Fault(
            f"{member.family} is not a server, a group of resources or a "
            "nested stack"
        )


def _check_path(among: Mapping[str, Resource], names: list[str]) -> None:
    name, *rest = names
    if name not in among:
        raise Fault(f"a member names no resource{suggestion(name, among)}")
    member = among[name]
    _check_type(member)
    if not rest:
        return
    try:
        if isinstance(member, groups.ScalingGroup):
            below: Mapping[str, Resource] = {ANY: member.pattern}
        elif isinstance(member, groups.Group) and rest[0] == ANY:
            if not member.children:
                return
            below = {ANY: next(iter(member.children.values()))}
        else:
            below = member.children
    except pending.NotYet:
        return
    _check_path(below, rest)
