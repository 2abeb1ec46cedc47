"""What is on record of a deployment's servers: in the store and snapshots."""

from collections import defaultdict
from typing import TypeVar

from bayplan.formats import Doc, attachments, estate, fields, group
from bayplan.formats.fields import Misread
from bayplan.model.deployment import MAX_SERVERS, Group, Member
from bayplan.model.ledger import Kept, Roster

_T = TypeVar("_T")


def dump(roster: Roster) -> Doc:
    """Write each specification once, with the servers made from it."""
    made: dict[Group, list[str]] = defaultdict(list)
    for key, spec in sorted(roster.applied.items()):
        made[spec].append(key)
    doc: Doc = {
        "applied": [
            {"spec": write_spec(spec), "servers": keys}
            for spec, keys in made.items()
        ],
        "detached": {
            str(member): write_kept(kept)
            for member, kept in sorted(roster.detached.items())
        },
    }
    if roster.belongings:
        doc["belongings"] = {
            str(member): estate.write_belongings(each)
            for member, each in sorted(roster.belongings.items())
        }
    if roster.out:
        doc["out"] = sorted(roster.out)
    if roster.attachments:
        doc["attachments"] = {
            str(member): attachments.write(each)
            for member, each in sorted(roster.attachments.items())
        }
    return doc


def load(doc: object) -> Roster:
    with fields.reading("roster"):
        return parse(doc)


def parse(doc: object) -> Roster:
    found = fields.record(doc, _ROSTER)
    applied: dict[str, Group] = {}
    for at, entry in enumerate(found.get("applied", ())):
        for key in entry["servers"]:
            if key in applied:
                problem = f"{fields.shown(key)} is listed twice"
                raise Misread(problem, "applied", at, "servers")
            applied[key] = entry["spec"]
    found["applied"] = applied
    return Roster(**found)


def _by_member(item: fields.Reader[_T]) -> fields.Reader[dict[Member, _T]]:
    read = fields.table(lambda key: str(estate.member(key)), item, _MOST)
    return lambda doc: {estate.member(k): v for k, v in read(doc).items()}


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
_ROSTER: fields.Readers = {
    "applied": fields.list_of(
        lambda doc: fields.record(doc, _APPLIED, "spec", "servers"), _MOST
    ),
    "detached": _by_member(parse_kept),
    "belongings": _by_member(estate.parse_belongings),
    "out": fields.word_set(limit=_MOST),
    "attachments": _by_member(attachments.parse),
}
