"""Holds as JSON: on their own, and inside snapshots."""

import datetime

from bayplan.formats import Doc, fields, manifest, only
from bayplan.formats.fields import FieldError
from bayplan.formats.hardware import claim, guest
from bayplan.model.deployment import MAX_SERVERS
from bayplan.model.ledger import Hold, Slot

_PUBLIC = (
    "id",
    "deployment",
    "project",
    "state",
    "plan_id",
    "expires_at",
    "manifest",
    "running",
    "paused",
    "unfit",
)
_PUBLIC_SLOT = ("group", "flavor")


def write(hold: Hold) -> Doc:
    unfit = {"unfit": list(hold.unfit)} if hold.unfit else {}
    return {
        "id": hold.id,
        "deployment": hold.deployment.name,
        "project": hold.deployment.project,
        "plan_id": hold.plan_id,
        "expires_at": hold.expires_at and write_time(hold.expires_at),
        "slots": list(map(write_slot, hold.slots)),
        "manifest": manifest.write(hold.deployment),
        **unfit,
    } | {flag: True for flag in ("running", "paused") if getattr(hold, flag)}


def write_slot(slot: Slot) -> Doc:
    doc: Doc = {
        "group": slot.group,
        "host": slot.host,
        "flavor": slot.flavor,
        "resources": dict(slot.resources),
        "charge": dict(slot.charge),
        "server_group": slot.server_group,
    }
    if slot.guest:
        doc["guest"] = guest.write(slot.guest)
    if slot.claim:
        doc["claim"] = claim.write(slot.claim)
    return doc


def write_receipt(hold: Hold) -> Doc:
    """Write the summary of a hold that a plan or a deployment shows."""
    expires_at = hold.expires_at and write_time(hold.expires_at)
    return {"id": hold.id, "expires_at": expires_at}


def write_time(moment: datetime.datetime) -> str:
    return _in_utc(moment).isoformat().replace("+00:00", "Z")


def for_tenant(doc: Doc) -> Doc:
    """Return a written hold, or a summary of one, without its hosts."""
    shown = only(_PUBLIC, doc)
    if "slots" in doc:
        shown["slots"] = [only(_PUBLIC_SLOT, slot) for slot in doc["slots"]]
    return shown


def read(doc: object) -> Hold:
    with fields.reading("hold"):
        return parse(doc)


def parse(doc: object) -> Hold:
    found = fields.record(doc, _HOLD, "id", "project", "slots", "manifest")
    try:
        deployment = manifest.parse(found["manifest"], found["project"])
    except FieldError as error:
        raise error.under("manifest") from None
    if found.get("deployment", deployment.name) != deployment.name:
        raise FieldError("differs from the manifest's name", "deployment")
    running = found.get("running", False)
    for at, slot in enumerate(found["slots"]):
        # A running plan also holds the room of the groups that it removes.
        if slot.group not in deployment.groups and not running:
            raise FieldError(
                f"no group {fields.shown(slot.group)}", "slots", at
            )
    return Hold(
        id=found["id"],
        deployment=deployment,
        slots=tuple(found["slots"]),
        expires_at=found.get("expires_at"),
        plan_id=found.get("plan_id"),
        running=running,
        paused=found.get("paused", False),
        unfit=tuple(found.get("unfit", ())),
    )


def _time(value: object) -> datetime.datetime:
    try:
        return _in_utc(datetime.datetime.fromisoformat(fields.text(value)))
    except (ValueError, OverflowError):
        raise FieldError(
            "expected a time such as 2026-01-31T12:00:00Z, found "
            + fields.shown(value)
        ) from None


def _in_utc(moment: datetime.datetime) -> datetime.datetime:
    # As everywhere in OpenStack, a time without a zone is in UTC.
    zone = moment.tzinfo or datetime.UTC
    return moment.replace(tzinfo=zone).astimezone(datetime.UTC)


def parse_slot(doc: object) -> Slot:
    required = "group", "host", "flavor", "resources", "charge"
    return Slot(**fields.record(doc, _SLOT, *required))


_SLOT: fields.Readers = {
    "group": fields.text,
    "host": fields.text,
    "flavor": fields.text,
    "resources": fields.table(fields.text, fields.whole()),
    "charge": fields.table(fields.text, fields.whole()),
    "server_group": fields.text,
    "guest": guest.parse,
    "claim": claim.parse,
}
_HOLD: fields.Readers = {
    "id": fields.text,
    "deployment": fields.text,
    "project": fields.text,
    "plan_id": fields.text,
    "expires_at": _time,
    "slots": fields.list_of(parse_slot, 4 * MAX_SERVERS),
    "running": fields.flag,
    "paused": fields.flag,
    "unfit": fields.list_of(fields.text, MAX_SERVERS),
    "manifest": fields.anything,
}
