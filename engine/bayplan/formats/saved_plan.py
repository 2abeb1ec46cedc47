"""A plan that somebody saved, read back to be compared with a fresh one."""

from bayplan.formats import fields, step
from bayplan.formats.fields import FieldError
from bayplan.formats.hardware import claim
from bayplan.model import plan
from bayplan.model.plan import Outcome, Plan


def read(doc: object, source: str = "saved plan") -> Plan:
    """Read a plan's document, whole or as a tenant sees it.

    In a tenant's, servers have "" for a host, and steps None. No step has a
    specification or a slot, so none can be carried out as it stands.
    """
    with fields.reading(source):
        if not isinstance(doc, dict) or "outcome" not in doc:
            raise FieldError(
                "not a plan; save one with 'bayplan plan -f json'"
            )
        # The other keys are only informative.
        wanted = {key: doc[key] for key in _PLAN if key in doc}
        found = fields.record(wanted, _PLAN, "outcome", "deployment")
        if found["outcome"] not in (Outcome.PLANNED, Outcome.UNCHANGED):
            raise FieldError(
                f"is {found['outcome']}, so there is nothing to carry out",
                "outcome",
            )
        for key in ("project", "basis", "steps", "changes"):
            if key not in found:
                raise FieldError("is required", key)
        found.pop("version", None)
        for key in ("servers", "steps", "changes"):
            found[key] = tuple(found.get(key, ()))
        return Plan(fingerprint=found.pop("basis"), **found)


def server(doc: object) -> plan.PlannedServer:
    found = fields.record(doc, _SERVER, "id", "flavor")
    found.setdefault("host", "")
    # They follow from the hosts and the order, and are worked out again.
    for key in claim.READERS:
        found.pop(key, None)
    return plan.PlannedServer(**found)


def _difference(doc: object) -> plan.Difference:
    found = fields.record(doc, _DIFFERENCE, "name")
    return plan.Difference(
        found["name"], found.get("before"), found.get("after")
    )


def _change(doc: object) -> plan.ServerChange:
    found = fields.record(doc, _CHANGE, "id", "status", "way")
    return plan.ServerChange(
        found["id"],
        found["status"],
        found["way"],
        found.get("uuid"),
        tuple(found.get("differences", ())),
        found.get("name"),
        found.get("host"),
    )


_SERVER: fields.Readers = {
    "id": fields.text,
    "flavor": fields.text,
    "host": fields.text,
    "topology": fields.table(fields.text, fields.text),
    **claim.READERS,
}
_DIFFERENCE: fields.Readers = {
    "name": fields.text,
    "before": fields.anything,
    "after": fields.anything,
}
_CHANGE: fields.Readers = {
    "id": fields.text,
    "status": fields.member_of(plan.Status),
    "way": fields.member_of(plan.Way),
    "uuid": fields.text,
    "name": fields.text,
    "host": fields.text,
    "differences": fields.list_of(_difference),
    "root_volume": fields.text,
}
_PLAN: fields.Readers = {
    "version": fields.version,
    "outcome": fields.member_of(Outcome),
    "deployment": fields.text,
    "project": fields.text,
    "basis": fields.text,
    "servers": fields.list_of(server, step.MAX_STEPS),
    "changes": fields.list_of(_change, step.MAX_STEPS),
    "steps": fields.list_of(step.parse_summary, step.MAX_STEPS),
}
