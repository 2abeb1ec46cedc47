"""A stack's record as JSON, and the operator's file of named rules."""

import datetime
from collections.abc import Mapping

from bayplan.formats import Doc, fields, hold
from bayplan.formats import rule as rule_format
from bayplan.formats.fields import FieldError
from bayplan.formats.heat import stored
from bayplan.model import stack_record
from bayplan.model.deployment import MAX_RULES, DeploymentKey
from bayplan.model.policy import Fill
from bayplan.model.rule import Rule, RuleType
from bayplan.model.stack_record import (
    NamedRule,
    PlannedHost,
    StackPolicy,
    StackRecord,
)


def dump_templates(templates: stack_record.Templates) -> Doc:
    return {
        "wanted": stored.dump(templates.wanted),
        "built": stored.dump(templates.built),
        "groups": dict(templates.groups),
        "source": templates.source,
    }


def dump_state(record: StackRecord) -> Doc:
    return {
        "id": record.id,
        "request_id": record.request_id,
        "traversals": list(record.traversals),
        "servers": list(map(list, record.servers.items())),
        "berths": _write_hosts(record.planned_hosts),
        "building": _write_hosts(record.building),
        "fresh": sorted(record.fresh),
        "complete": record.complete,
        "rolled_back": record.rolled_back,
        "began_at": _written(record.began_at),
        "ends_by": _written(record.ends_by),
    }


def load(key: DeploymentKey, templates: Doc, state: Doc) -> StackRecord:
    planned, ends_by = _read_hosts(state["berths"]), state.get("ends_by")
    # An older record tells of a running operation only by its planned hosts.
    older = "ends_by" not in state and not state["complete"]
    ends = [each.expires_at for each in planned.values() if each.expires_at]
    return StackRecord(
        state["id"],
        key,
        stack_record.Templates(
            stored.load(templates["wanted"]),
            stored.load(templates["built"]),
            templates["groups"],
            templates.get("source", ""),
        ),
        state["request_id"],
        tuple(state["traversals"]),
        dict(state["servers"]),
        planned,
        frozenset(state["fresh"]),
        state["complete"],
        state.get("rolled_back", False),
        _time(state.get("began_at")),
        max(ends) if older and ends else _time(ends_by),
        _read_hosts(state.get("building", {})),
    )


def _write_hosts(hosts: Mapping[str, PlannedHost]) -> Doc:
    return {
        path: {
            "slot": hold.write_slot(planned.slot),
            "server": planned.server,
            "source": planned.source,
            "expires_at": _written(planned.expires_at),
            "alternates": list(planned.alternates),
            "turn": planned.turn,
            "waiting_since": _written(planned.waiting_since),
            "started_at": _written(planned.started_at),
        }
        for path, planned in hosts.items()
    }


def _read_hosts(docs: Doc) -> dict[str, PlannedHost]:
    return {
        path: PlannedHost(
            hold.parse_slot(doc["slot"]),
            doc["server"],
            doc["source"],
            _time(doc["expires_at"]),
            tuple(doc.get("alternates", ())),
            doc.get("turn", 0),
            _time(doc.get("waiting_since")),
            _time(doc.get("started_at")),
        )
        for path, doc in docs.items()
    }


def _written(time: datetime.datetime | None) -> str | None:
    return hold.write_time(time) if time else None


def _time(text: str | None) -> datetime.datetime | None:
    return datetime.datetime.fromisoformat(text) if text else None


def read_named_rules(doc: object, source: str) -> Mapping[str, NamedRule]:
    readers = {"version": fields.version, "rules": _named_rules}
    with fields.reading(source):
        return dict(fields.document(doc, readers, "rules")["rules"])


def parse_policy(doc: object) -> StackPolicy:
    """Read a snapshot's `heat`, whose keys are those of the options."""
    readers: fields.Readers = {
        "rules": _named_rules,
        "spread_server_groups": fields.level,
        "fill": fields.member_of(Fill),
    }
    found = fields.record(doc, readers)
    return StackPolicy(
        found.get("rules", {}),
        found.get("spread_server_groups"),
        found.get("fill", StackPolicy().fill),
    )


def write_policy(policy: StackPolicy) -> Doc:
    rules = {}
    for name, each in sorted(policy.named.items()):
        rules[name] = doc = rule_format.write(each.rule)
        del doc["name"], doc["members"]
        if each.projects is not None:
            doc["projects"] = sorted(each.projects)
    return {
        "rules": rules,
        "spread_server_groups": policy.spread,
        "fill": policy.fill.value,
    }


def _named_rules(doc: object) -> dict[str, NamedRule]:
    found = fields.table(_name, _named_rule, MAX_RULES)(doc)
    return {
        name: NamedRule(Rule(name=name, members=(), **rule), projects)
        for name, (rule, projects) in found.items()
    }


def _name(value: object) -> str:
    if "," in (name := fields.name(value)):
        raise FieldError("cannot contain ',', which divides names in metadata")
    return name


def _named_rule(doc: object) -> tuple[Doc, frozenset[str] | None]:
    if fields.mapping(doc).keys() & {"members", "name"}:
        raise FieldError("has no members or name: servers join it by its key")
    rule = rule_format.parse(doc, {"projects": fields.word_set(fields.name)})
    if rule["type"] is RuleType.APART:
        raise FieldError(
            "apart needs sides, which metadata cannot give", "type"
        )
    return rule, rule.pop("projects", None)
