"""Member records as JSON, in the store and in snapshots."""

from collections import defaultdict
from typing import TypeVar

from bayplan.formats import Doc, attachments, fields, group, project_resources
from bayplan.formats.fields import FieldError
from bayplan.model.deployment import MAX_SERVERS, Group, Member
from bayplan.model.ledger import Kept, MemberRecords

_T = TypeVar("_T")


def dump(member_records: MemberRecords) -> Doc:
    """Write each specification once, with the servers made from it."""
    made: dict[Group, list[str]] = defaultdict(list)
    for key, spec in sorted(member_records.applied.items()):
        made[spec].append(key)
    doc: Doc = {
        "applied": [
            {"spec": write_spec(spec), "servers": keys}
            for spec, keys in made.items()
        ],
        "detached": {
            str(member): write_kept(kept)
            for member, kept in sorted(member_records.detached.items())
        },
    }
    if member_records.member_resources:
        doc["belongings"] = {
            str(member): project_resources.write_member_resources(each)
            for member, each in sorted(member_records.member_resources.items())
        }
    if member_records.out:
        doc["out"] = sorted(member_records.out)
    if ports := member_records.ports:
        doc["ports"] = {key: sorted(ports[key]) for key in sorted(ports)}
    if member_records.attachments:
        doc["attachments"] = {
            str(member): attachments.write(each)
            for member, each in sorted(member_records.attachments.items())
        }
    return doc


def load(doc: object) -> MemberRecords:
    with fields.reading("member records"):
        return parse(doc)


def parse(doc: object) -> MemberRecords:
    found = fields.record(doc, _MEMBER_RECORDS)
    applied: dict[str, Group] = {}
    for at, entry in enumerate(found.get("applied", ())):
        for key in entry["servers"]:
            if key in applied:
                problem = f"{fields.shown(key)} is listed twice"
                raise FieldError(problem, "applied", at, "servers")
            applied[key] = entry["spec"]
    found["applied"] = applied
    found["member_resources"] = found.pop("belongings", {})
    return MemberRecords(**found)


def _by_member(item: fields.Reader[_T]) -> fields.Reader[dict[Member, _T]]:
    read = fields.table(
        lambda key: str(project_resources.member(key)), item, _MOST
    )
    return lambda doc: {
        project_resources.member(k): v for k, v in read(doc).items()
    }


def write_spec(spec: Group) -> Doc:
    return {"group": spec.name} | group.write(spec)


def parse_spec(doc: object) -> Group:
    rest = dict(fields.mapping(doc))
    named = {"group": rest.pop("group", None)}
    name = fields.record(named, {"group": fields.text}, "group")["group"]
    return group.parse(name, rest)


def write_kept(kept: Kept) -> Doc:
    doc: Doc = {
        "spec": write_spec(kept.spec),
        "ports": list(kept.ports),
        "root_volume": kept.root_volume,
        "volumes": list(kept.volumes),
        "zone": kept.zone,
    }
    if kept.deletes_root is not None:
        doc["deletes_root"] = kept.deletes_root
    return doc


def parse_kept(doc: object) -> Kept:
    return Kept(**fields.record(doc, _KEPT, "spec"))


_KEPT: fields.Readers = {
    "spec": parse_spec,
    "ports": fields.words(fields.text),
    "root_volume": fields.text,
    "volumes": fields.words(fields.text),
    "zone": fields.text,
    "deletes_root": fields.flag,
}
# While a plan runs, a server and its replacement are both there.
_MOST = 4 * MAX_SERVERS
_APPLIED: fields.Readers = {
    "spec": parse_spec,
    "servers": fields.words(fields.text, _MOST),
}
_MEMBER_RECORDS: fields.Readers = {
    "applied": fields.list_of(
        lambda doc: fields.record(doc, _APPLIED, "spec", "servers"), _MOST
    ),
    "detached": _by_member(parse_kept),
    "belongings": _by_member(project_resources.parse_member_resources),
    "ports": fields.table(fields.text, fields.word_set(), _MOST),
    "out": fields.word_set(limit=_MOST),
    "attachments": _by_member(attachments.parse),
}
