"""Records as the versioned, compressed JSON of a `document` column.

Plans repeat themselves, and shrink tenfold in less time than it would take to
quote and send them whole.
"""

import dataclasses
import json
import zlib

from bayplan.formats import hold as hold_format
from bayplan.formats import manifest, member_records
from bayplan.formats import run as run_format
from bayplan.model.deployment import Member
from bayplan.model.errors import Unavailable
from bayplan.model.run import JournalEntry, Run
from bayplan.store.records import DeploymentRecord, Doc, HoldRecord, HoldState

VERSION = 1


def dump(body: Doc) -> bytes:
    return dump_with_size(body)[0]


def dump_with_size(body: Doc) -> tuple[bytes, int]:
    text = json.dumps({"version": VERSION, "body": body})
    return zlib.compress(text.encode(), level=1), len(text)


def load(data: bytes) -> Doc:
    stored = json.loads(zlib.decompress(data))
    if stored["version"] != VERSION:
        raise Unavailable(
            f"the database has a document of version {stored['version']}, "
            "from a newer release of Bayplan"
        )
    body: Doc = stored["body"]
    return body


def dump_hold(record: HoldRecord) -> bytes:
    body = {
        "hold": hold_format.write(record.hold),
        "request_id": record.request_id,
        "counted": sorted(record.counted),
    }
    return dump(body)


def load_hold(data: bytes, state: str) -> HoldRecord:
    body = load(data)
    return HoldRecord(
        hold=hold_format.read(body["hold"]),
        request_id=body["request_id"],
        counted=frozenset(body["counted"]),
        state=HoldState(state),
    )


def dump_deployment(record: DeploymentRecord) -> bytes:
    body = {
        "manifest": manifest.write(record.deployment),
        "servers": dict(record.servers),
        "roster": member_records.dump(record.member_records),
        "user_data": dict(record.deployment.user_data),
        "managed": record.managed,
        "vanished": dict(record.vanished),
        "members": {k: m and str(m) for k, m in record.members.items()},
        "contested": sorted(record.contested),
        "adopted": sorted(record.adopted),
        "resizes": dict(record.resizes),
    }
    return dump(body)


def load_deployment(data: bytes, project: str) -> DeploymentRecord:
    body = load(data)
    deployment = manifest.read(body["manifest"], project)
    members = body.get("members", dict.fromkeys(body["servers"]))
    return DeploymentRecord(
        dataclasses.replace(deployment, user_data=body.get("user_data", {})),
        body["servers"],
        member_records.load(body.get("roster", {})),
        body.get("managed", False),
        body.get("vanished", {}),
        {key: Member.parse(text or "") for key, text in members.items()},
        frozenset(body.get("contested", ())),
        frozenset(body.get("adopted", ())),
        {key: tuple(marks) for key, marks in body.get("resizes", {}).items()},
    )


def dump_run(run: Run) -> bytes:
    return dump(run_format.dump(run))


def load_run(data: bytes) -> Run:
    return run_format.load(load(data))


def dump_entry(entry: JournalEntry) -> bytes:
    return dump(run_format.dump_entry(entry))


def load_entry(data: bytes) -> JournalEntry:
    return run_format.load_entry(load(data))
