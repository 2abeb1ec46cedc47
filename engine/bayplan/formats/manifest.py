"""Manifests: what a deployment should be."""

import graphlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bayplan.formats import VERSION, Doc, fields
from bayplan.formats import group as group_format
from bayplan.formats import rule as rule_format
from bayplan.formats.fields import FieldError
from bayplan.formats.heat.language.template import VERSION_KEYS
from bayplan.model.deployment import (
    MAX_MEMBERSHIPS,
    MAX_RULES,
    MAX_SERVERS,
    Deployment,
    Group,
    Member,
    OnFailure,
)
from bayplan.model.fleet import HOST
from bayplan.model.rule import Rule, RuleType

MAX_GROUPS = 10_000


def read(doc: object, project: str, source: str = "manifest") -> Deployment:
    with fields.reading(source):
        return parse(doc, project)


def parse(doc: object, project: str) -> Deployment:
    """Read a manifest that lies inside another document."""
    _check_document_type(doc)
    found = fields.document(doc, _MANIFEST, "name")
    absent = found.get("state", False)
    groups, user_data = {}, {}
    for name, settings in _expanded(found):
        if "user_data" in settings:
            user_data[settings["user_data_sha256"]] = settings.pop("user_data")
        groups[name] = Group(name, **settings)
    if not groups and not absent:
        raise FieldError("needs a group, unless state is absent", "groups")
    _check_groups(found["name"], groups)
    rules = _named(found.get("rules", [])) if groups else ()
    _check_members(rules, groups)
    _check_overrides(groups)
    on_failure = found.get("on_failure", OnFailure.ROLLBACK)
    return Deployment(
        found["name"], project, groups, rules, absent, on_failure, user_data
    )


def _expanded(found: Doc) -> Iterator[tuple[str, Doc]]:
    """Yield every group, balancers too, with the deployment's tags."""
    groups, balancers = found.get("groups", {}), found.get("balancers", {})
    for name, settings in balancers.items():
        if name in groups:
            raise FieldError("a group has this name too", "balancers", name)
        for at, listener in enumerate(settings["balancer"].listeners):
            path = "balancers", name, "listeners", at, "members"
            for member in listener.members:
                fields.known(member, groups, "group", *path)
    for name, settings in (groups | balancers).items():
        tags = sorted({*found.get("tags", ()), *settings.get("tags", ())})
        if len(tags) > group_format.MAX_TAGS:
            raise FieldError(
                f"with those of {name} they are more than the limit of "
                f"{group_format.MAX_TAGS}",
                "tags",
            )
        yield name, settings | {"tags": tuple(tags)}


def _check_document_type(doc: object) -> None:
    if not isinstance(doc, dict):
        return
    if any(key in doc for key in VERSION_KEYS):
        raise FieldError(
            "this is a Heat template, where a manifest is expected; only "
            "'bayplan validate' and 'bayplan plan' take one, and Heat builds "
            "it"
        )
    if "hosts" in doc and "name" not in doc:
        raise FieldError("this is a snapshot, where a manifest is expected")


def _id_part(value: object) -> str:
    if "/" in (name := fields.name(value)):
        raise FieldError("cannot contain '/', which divides a server's id")
    return name


def _rule(doc: object) -> dict[str, Any]:
    found = rule_format.parse(doc, _RULE, "members")
    if not found["members"]:
        raise FieldError("needs at least one group", "members")
    if found["type"] is RuleType.APART and len(found["members"]) < 2:
        raise FieldError(
            "apart needs at least two groups; anti-affinity separates the "
            "servers of one",
            "members",
        )
    return found


_RULE: fields.Readers = {"name": fields.name, "members": fields.words()}
_MANIFEST: fields.Readers = {
    "version": fields.version,
    "name": _id_part,
    "state": fields.choice({"present": False, "absent": True}),
    "on_failure": fields.member_of(OnFailure),
    "groups": fields.table(_id_part, group_format.settings, MAX_GROUPS),
    "balancers": fields.table(
        _id_part, group_format.balancer_settings, MAX_GROUPS
    ),
    "tags": group_format.tags,
    "rules": fields.list_of(_rule, MAX_RULES),
}


def _check_groups(deployment: str, groups: Mapping[str, Group]) -> None:
    if (total := sum(g.count for g in groups.values())) > MAX_SERVERS:
        raise FieldError(
            f"{total:,} servers; the limit is {MAX_SERVERS:,}", "groups"
        )
    for name, group in groups.items():
        last = max([MAX_SERVERS - 1, *(s.number for s in group.servers)])
        # An id must fit in a value of Nova's server metadata.
        if len(str(Member(deployment, name, last))) > fields.MAX_NAME:
            problem = f"makes server ids over {fields.MAX_NAME} characters"
            raise FieldError(problem, _section(group), name)
        for other in group.depends_on:
            fields.known(
                other, groups, "group", _section(group), name, "depends_on"
            )
    if needs := {n: g.needs for n, g in groups.items() if g.needs}:
        try:
            graphlib.TopologicalSorter(needs).prepare()
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            first = next(
                n
                for n in cycle
                if not groups[n].balancer or groups[n].depends_on
            )
            aside = any(groups[name].balancer for name in cycle)
            if len(cycle) > 8:
                cycle[4:-2] = ["..."]
            problem = f"makes a cycle: {' -> '.join(cycle)}"
            problem += "; a balancer depends on its members" * aside
            path = _section(groups[first]), first, "depends_on"
            raise FieldError(problem, *path) from None


def _section(group: Group) -> str:
    return "balancers" if group.balancer else "groups"


def _check_overrides(groups: Mapping[str, Group]) -> None:
    adopted: dict[tuple[str, str], str] = {}
    for name, group in groups.items():
        path = "groups", name, "servers"
        listed, limit, most = len(group.servers), "count", group.count
        if group.scaling and group.scaling.floating:
            limit, most = "max", group.scaling.within(listed)
        if listed > most:
            raise FieldError(
                f"lists {listed:,}, but {limit} is {most:,}", *path
            )
        for each in group.servers:
            for key, word in (("adopt", each.adopt), ("volume", each.volume)):
                if word is None:
                    continue
                if other := adopted.get((key, word)):
                    problem = f"{other} adopts {fields.shown(word)} too"
                    raise FieldError(problem, *path, str(each.number), key)
                adopted[key, word] = f"{name}-{each.number}"


def _check_members(rules: Sequence[Rule], groups: Mapping[str, Group]) -> None:
    memberships = 0
    for at, rule in enumerate(rules):
        for member in rule.members:
            fields.known(member, groups, "group", "rules", at, "members")
            memberships += groups[member].count or 1
        if memberships > MAX_MEMBERSHIPS:
            raise FieldError(
                f"more than the limit of {MAX_MEMBERSHIPS:,} servers, "
                "counting each once for every rule that it is under",
                "rules",
            )


def _named(rules: Sequence[dict[str, Any]]) -> tuple[Rule, ...]:
    taken = set()
    for at, rule in enumerate(rules):
        if "name" in rule:
            if rule["name"] in taken:
                problem = f"another rule is named {fields.shown(rule['name'])}"
                raise FieldError(problem, "rules", at, "name")
            taken.add(rule["name"])
    tries: Counter[str] = Counter()
    for rule in rules:
        if "name" not in rule:
            name = stem = _describe(rule)
            while name in taken:
                tries[stem] += 1
                name = f"{stem}-{tries[stem] + 1}"
            taken.add(name)
            rule["name"] = name
    return tuple(Rule(**rule) for rule in rules)


def _describe(rule: Mapping[str, Any]) -> str:
    """Name a rule by what it says, so that no other edit renames it."""
    members = sorted(rule["members"])
    if len(members) > 3:
        members[2:] = [f"{len(members) - 2}-more"]
    level = rule.get("level", HOST)
    soft = "soft-" if rule.get("soft") else ""
    return f"{'+'.join(members)[:150]}-{level[:50]}-{soft}{rule['type']}"


def write(deployment: Deployment) -> Doc:
    """Write a manifest with digests in place of its user data."""
    doc: Doc = {"version": VERSION, "name": deployment.name}
    if deployment.absent:
        doc["state"] = "absent"
    if deployment.on_failure is not OnFailure.ROLLBACK:
        doc["on_failure"] = deployment.on_failure.value
    doc["groups"] = {}
    for name, group in deployment.groups.items():
        doc.setdefault(_section(group), {})[name] = group_format.write(group)
    doc["rules"] = list(map(rule_format.write, deployment.rules))
    return doc


def write_to_apply(deployment: Deployment) -> Doc:
    """Write a manifest with its user data, for the call to `apply` alone."""
    doc = write(deployment)
    for group in doc["groups"].values():
        if group.get("user_data_sha256") in deployment.user_data:
            digest = group.pop("user_data_sha256")
            group["user_data"] = deployment.user_data[digest]
    return doc


def expand(deployment: Deployment) -> Doc:
    """List the servers that a manifest asks for, and each rule's."""
    groups = {} if deployment.absent else deployment.groups
    ids = {
        name: [str(Member(deployment.name, name, n)) for n in range(g.count)]
        for name, g in groups.items()
    }
    return {
        "servers": [
            {"id": server, "flavor": group.flavor}
            for name, group in groups.items()
            for server in ids[name]
        ],
        "rules": [
            {
                "type": rule.type.value,
                "level": rule.level,
                "soft": rule.soft,
                "servers": [s for name in rule.members for s in ids[name]],
            }
            for rule in (deployment.rules if groups else ())
        ],
    }
