"""Stored findings, so that the engine repeats no event and no attempt."""

import hashlib
import json

import sqlalchemy as sa

from bayplan.store import documents
from bayplan.store.records import Change, Doc, Name
from bayplan.store.tables import findings


def load(
    connection: sa.Connection, region: str
) -> dict[tuple[str, Name], Doc]:
    query = sa.select(findings.c.document).filter_by(region=region)
    found = map(documents.load, connection.scalars(query))
    return {(doc["kind"], tuple(doc["name"])): doc["finding"] for doc in found}


def write(connection: sa.Connection, region: str, change: Change) -> None:
    for (kind, name), finding in change.findings.items():
        digest = hashlib.sha256(json.dumps([kind, name]).encode()).hexdigest()
        row: Doc = {"region": region, "id": digest}
        connection.execute(findings.delete().filter_by(**row))
        if finding is not None:
            body = {"kind": kind, "name": name, "finding": finding}
            row["document"] = documents.dump(body)
            connection.execute(findings.insert(), row)
