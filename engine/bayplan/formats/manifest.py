"""Manifests: what a deployment should be."""

import dataclasses
import graphlib
import hashlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from bayplan.formats import VERSION, Doc, fields
from bayplan.formats.fields import Misread
from bayplan.model.deployment import (
    MAX_SERVERS,
    Deployment,
    Group,
    Member,
    Percent,
    Strategy,
    UpdatePolicy,
)
from bayplan.model.fleet import HOST
from bayplan.model.rule import Rule, RuleType

MAX_GROUPS = MAX_RULES = 10_000
# Each server, once for every rule that it is under.
MAX_MEMBERSHIPS = 1_000_000
# Nova takes no more.
MAX_USER_DATA = 65_535

_HEAT_KEYS = (
    "heat_template_version",
    "HeatTemplateFormatVersion",
    "AWSTemplateFormatVersion",
)
_SETTING_OF = {"max": RuleType.ANTI_AFFINITY, "max_skew": RuleType.SPREAD}
_SHA256 = re.compile(r"[0-9a-f]{64}")


def read(doc: object, project: str, source: str = "manifest") -> Deployment:
    with fields.reading(source):
        return parse(doc, project)


def parse(doc: object, project: str) -> Deployment:
    """Read a manifest that lies inside another document."""
    _check_sort(doc)
    found = fields.document(doc, _MANIFEST, "name")
    absent = found.get("state", False)
    groups = {
        name: Group(name, **settings)
        for name, settings in found.get("groups", {}).items()
    }
    if not groups and not absent:
        raise Misread("needs a group, unless state is absent", "groups")
    _check_groups(found["name"], groups)
    rules = _named(found.get("rules", [])) if groups else ()
    _check_members(rules, groups)
    return Deployment(found["name"], project, groups, rules, absent)


def parse_group(name: str, doc: object) -> Group:
    return Group(name, **_group(doc))


def _check_sort(doc: object) -> None:
    if not isinstance(doc, dict):
        return
    if any(key in doc for key in _HEAT_KEYS):
        raise Misread(
            "this is a Heat template; this release reads manifests only"
        )
    if "hosts" in doc and "name" not in doc:
        raise Misread("this is a snapshot, where a manifest is expected")


def _id_part(value: object) -> str:
    if "/" in (name := fields.name(value)):
        raise Misread("cannot contain '/', which divides a server's id")
    return name


def _digest(value: object) -> str:
    if not isinstance(value, str):
        raise Misread(
            f"expected text, found {fields.kind(value)}; in YAML, start it "
            "with 'user_data: |'"
        )
    data = value[: MAX_USER_DATA + 1].encode(errors="surrogatepass")
    if len(data) > MAX_USER_DATA:
        raise Misread(f"larger than the limit of {MAX_USER_DATA:,} bytes")
    return hashlib.sha256(data).hexdigest()


def _sha256(value: object) -> str:
    if not isinstance(value, str) or not _SHA256.fullmatch(value.lower()):
        raise Misread("expected 64 hexadecimal digits")
    return value.lower()


def _in_flight(value: object) -> int | Percent:
    if isinstance(value, str) and value.rstrip().endswith("%"):
        return Percent(fields.whole(1, 100)(value.rstrip()[:-1]))
    return fields.whole(1)(value)


def _group(doc: object) -> dict[str, Any]:
    found = fields.record(doc, _GROUP, "flavor")
    # Most likely a template's unset variable, and 1 would be a guess.
    if "count" not in found and "count" in fields.mapping(doc):
        raise Misread("expected a whole number, found nothing", "count")
    if "user_data" in found:
        if "user_data_sha256" in found:
            raise Misread("give this or user_data_sha256", "user_data")
        found["user_data_sha256"] = found.pop("user_data")
    return found


def _rule(doc: object) -> dict[str, Any]:
    found = fields.record(doc, _RULE, "type", "members")
    for setting, owner in _SETTING_OF.items():
        if setting in found and found["type"] is not owner:
            raise Misread(f"is for {owner} rules only", setting)
    if not found["members"]:
        raise Misread("needs at least one group", "members")
    if found["type"] is RuleType.APART and len(found["members"]) < 2:
        raise Misread(
            "apart needs at least two groups; anti-affinity separates the "
            "servers of one",
            "members",
        )
    return found


_UPDATE: fields.Readers = {
    "strategy": fields.member_of(Strategy),
    "canaries": fields.whole(),
    "max_in_flight": _in_flight,
    "max_unavailable": fields.whole(),
}
_GROUP: fields.Readers = {
    "count": fields.whole(0, MAX_SERVERS),
    "flavor": fields.name,
    "image": fields.name,
    "zones": fields.words(),
    "boot_from_volume": fields.flag,
    "server_group": fields.name,
    "user_data": _digest,
    "user_data_sha256": _sha256,
    "protected": fields.flag,
    "depends_on": fields.words(),
    "update": lambda doc: UpdatePolicy(**fields.record(doc, _UPDATE)),
}
_RULE: fields.Readers = {
    "name": fields.name,
    "type": fields.member_of(
        RuleType,
        # Valet's names.
        diversity=RuleType.ANTI_AFFINITY,
        quorum_diversity=RuleType.QUORUM,
        exclusivity=RuleType.EXCLUSIVE,
    ),
    "level": fields.level,
    "members": fields.words(),
    "soft": fields.flag,
    "max": fields.whole(1),
    "max_skew": fields.whole(),
}
_MANIFEST: fields.Readers = {
    "version": fields.version,
    "name": _id_part,
    "state": fields.choice({"present": False, "absent": True}),
    "groups": fields.table(_id_part, _group, MAX_GROUPS),
    "rules": fields.list_of(_rule, MAX_RULES),
}


def _check_groups(deployment: str, groups: Mapping[str, Group]) -> None:
    if (total := sum(g.count for g in groups.values())) > MAX_SERVERS:
        raise Misread(
            f"{total:,} servers; the limit is {MAX_SERVERS:,}", "groups"
        )
    # An id must fit in a value of Nova's server metadata.
    room = fields.MAX_NAME - len(f"{deployment}/-{MAX_SERVERS - 1}")
    for name, group in groups.items():
        if len(name) > room:
            problem = f"makes server ids over {fields.MAX_NAME} characters"
            raise Misread(problem, "groups", name)
        for other in group.depends_on:
            fields.known(other, groups, "group", "groups", name, "depends_on")
    if needs := {n: g.depends_on for n, g in groups.items() if g.depends_on}:
        try:
            graphlib.TopologicalSorter(needs).prepare()
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            if len(cycle) > 8:
                cycle[4:-2] = ["..."]
            problem = f"makes a cycle: {' -> '.join(cycle)}"
            raise Misread(problem, "groups", cycle[0], "depends_on") from None


def _check_members(rules: Sequence[Rule], groups: Mapping[str, Group]) -> None:
    memberships = 0
    for at, rule in enumerate(rules):
        for member in rule.members:
            fields.known(member, groups, "group", "rules", at, "members")
            memberships += groups[member].count or 1
        if memberships > MAX_MEMBERSHIPS:
            raise Misread(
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
                raise Misread(problem, "rules", at, "name")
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
    doc: Doc = {"version": VERSION, "name": deployment.name}
    if deployment.absent:
        doc["state"] = "absent"
    doc["groups"] = {n: write_group(g) for n, g in deployment.groups.items()}
    doc["rules"] = [_write_rule(rule) for rule in deployment.rules]
    return doc


def write_group(group: Group) -> Doc:
    optional = {
        "image": group.image,
        "zones": list(group.zones),
        "boot_from_volume": group.boot_from_volume,
        "server_group": group.server_group,
        "user_data_sha256": group.user_data_sha256,
        "protected": group.protected,
        "depends_on": list(group.depends_on),
        "update": _write_update(group.update),
    }
    given = {key: value for key, value in optional.items() if value}
    return {"count": group.count, "flavor": group.flavor, **given}


def _write_update(update: UpdatePolicy) -> Doc:
    if update == UpdatePolicy():
        return {}
    doc = dataclasses.asdict(update) | {"strategy": update.strategy.value}
    if isinstance(update.max_in_flight, Percent):
        doc["max_in_flight"] = f"{update.max_in_flight.value}%"
    return doc


def _write_rule(rule: Rule) -> Doc:
    doc: Doc = {
        "name": rule.name,
        "type": rule.type.value,
        "level": rule.level,
        "members": list(rule.members),
        "soft": rule.soft,
    }
    for setting, owner in _SETTING_OF.items():
        if rule.type is owner:
            doc[setting] = getattr(rule, setting)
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
