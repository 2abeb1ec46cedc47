"""Steps as JSON: in full for the journal, and summarized for a plan."""

from bayplan.formats import (
    Doc,
    attachments,
    fields,
    filled,
    hold,
    member_records,
    project_resources,
)
from bayplan.model.deployment import MAX_SERVERS, RunState
from bayplan.model.moves import Move
from bayplan.model.project_resources import NOTHING
from bayplan.model.step import Action, Step

MAX_STEPS = 50 * MAX_SERVERS
# What a tenant sees of a step, in a plan and in a run.
PUBLIC = (
    "id",
    "action",
    "server",
    "after",
    "reason",
    "reversible",
    "uuid",
    "keeps",
    "final",
    "cold",
    "state",
)


def summary(step: Step) -> Doc:
    """Write as much of a step as a plan's document has."""
    doc: Doc = {
        "id": step.id,
        "action": str(step.action),
        "server": step.server,
        "host": step.host,
        "after": list(step.after),
        "reason": step.reason,
        "reversible": step.reversible,
        "uuid": step.key,
        "source": step.source,
        "keeps": step.keeps,
        "final": step.final,
    }
    if step.cold:
        doc["cold"] = True
    if isinstance(step, Move):
        doc |= {
            "project": step.project,
            "name": step.name,
            "state": step.state,
            "shelved": step.shelved,
        }
    elif step.action is Action.MIGRATE and step.spec:
        running = step.spec.state is RunState.STARTED
        doc["state"] = "active" if running else "stopped"
    return doc


def for_tenant(doc: Doc) -> Doc:
    """Hide which server a move is of: it may be another project's."""
    if "shelved" not in doc:
        return doc
    hidden = dict.fromkeys(("server", "uuid", "name", "project", "state"))
    return doc | hidden | {"reason": "another server makes room"}


def dump(step: Step) -> Doc:
    rest = {
        "was": step.was and member_records.write_spec(step.was),
        "spec": step.spec and member_records.write_spec(step.spec),
        "takes": step.takes and hold.write_slot(step.takes),
        "frees": step.frees and hold.write_slot(step.frees),
        "kept": step.kept and member_records.write_kept(step.kept),
        "belongings": project_resources.write_member_resources(
            step.member_resources
        ),
        "balanced": step.balanced,
        "attachments": attachments.write(step.attachments),
    }
    return summary(step) | filled(rest)


def load(doc: object) -> Step:
    with fields.reading("step"):
        return _step(doc, _STEP)


def parse_summary(doc: object) -> Step:
    return _step(doc, _SUMMARY)


def _step(doc: object, readers: fields.Readers) -> Step:
    found = fields.record(doc, readers, "id", "action", "after", "reason")
    key = found.pop("uuid", None)
    found["member_resources"] = found.pop("belongings", NOTHING)
    found.setdefault("server", None)
    found.setdefault("host", None)
    if "shelved" in found:
        return Move(**found, key=key)
    # Its `spec` has that.
    found.pop("state", None)
    return Step(**found, key=key)


_id = fields.whole()
_ids = fields.list_of(_id, MAX_STEPS)

_SUMMARY: fields.Readers = {
    "id": _id,
    "action": fields.member_of(Action),
    "server": fields.text,
    "host": fields.text,
    "after": lambda doc: tuple(_ids(doc)),
    # It may list many groups.
    "reason": fields.any_text,
    "reversible": fields.flag,
    "uuid": fields.text,
    "source": fields.text,
    "keeps": fields.flag,
    "final": fields.flag,
    "cold": fields.flag,
    "state": fields.text,
}
_STEP: fields.Readers = {
    **_SUMMARY,
    "was": member_records.parse_spec,
    "spec": member_records.parse_spec,
    "takes": hold.parse_slot,
    "frees": hold.parse_slot,
    "kept": member_records.parse_kept,
    "belongings": project_resources.parse_member_resources,
    "balanced": fields.flag,
    "attachments": attachments.parse,
    "project": fields.text,
    "name": fields.any_text,
    "shelved": fields.flag,
}
