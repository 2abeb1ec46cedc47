"""Attachments as JSON, in member records, steps and plans."""

import dataclasses
from collections.abc import Iterable

from bayplan.formats import Doc, fields, filled
from bayplan.model.attachments import Attachment, Attachments, Kind
from bayplan.model.step import Action, Step

_MOST = 10_000


def write(attachments: Iterable[Attachment]) -> list[Doc]:
    return [
        filled(dataclasses.asdict(each) | {"kind": each.kind.value})
        for each in attachments
    ]


def parse(doc: object) -> Attachments:
    return tuple(fields.list_of(_attachment, _MOST)(doc))


def of_plan(steps: Iterable[Step]) -> list[Doc]:
    """List each attachment with its status: `follows`, `kept` or `left`.

    One that is kept awaits a detached member's next server.
    """
    rows: dict[tuple[str | None, str], Doc] = {}
    for step in steps:
        for each in (a for a in step.attachments if not a.removed):
            status = "kept" if step.keeps else "left"
            if step.action is not Action.DELETE:
                status = "follows"
            if each.kind is Kind.ROOT_VOLUME and not step.keeps:
                status = "left"
            row = {
                "server": step.server,
                "kind": each.kind.value,
                "uuid": each.id,
                "name": each.name,
                "status": status,
            }
            if status == "follows" or (step.server, each.id) not in rows:
                rows[step.server, each.id] = row
    return list(rows.values())


def _attachment(doc: object) -> Attachment:
    return Attachment(**fields.record(doc, _ATTACHMENT, "kind", "id"))


_ATTACHMENT: fields.Readers = {
    "kind": fields.member_of(Kind),
    "id": fields.text,
    "name": fields.any_text,
    "network": fields.text,
    "port": fields.text,
    "zone": fields.text,
    "delete_on_termination": fields.flag,
    "primary": fields.flag,
    "made_by_nova": fields.flag,
    "removed": fields.flag,
}
