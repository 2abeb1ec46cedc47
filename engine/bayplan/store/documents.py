"""Records as the versioned JSON text of a `document` column."""

import json

from bayplan.formats import hold as hold_format
from bayplan.formats import manifest
from bayplan.model.errors import Unavailable
from bayplan.store.records import DeploymentRecord, Doc, HoldRecord, HoldState

VERSION = 1


def dump(body: Doc) -> str:
    stored = {"version": VERSION, "body": body}
    return json.dumps(stored, separators=(",", ":"))


def load(text: str) -> Doc:
    stored = json.loads(text)
    if stored["version"] != VERSION:
        raise Unavailable(
            f"the database has a document of version {stored['version']}, "
            "from a newer release of Bayplan"
        )
    body: Doc = stored["body"]
    return body


def dump_hold(record: HoldRecord) -> str:
    return dump(
        {
            "hold": hold_format.write(record.hold),
            "request_id": record.request_id,
            "counted": sorted(record.counted),
        }
    )


def load_hold(text: str, state: str) -> HoldRecord:
    body = load(text)
    return HoldRecord(
        hold=hold_format.read(body["hold"]),
        request_id=body["request_id"],
        counted=frozenset(body["counted"]),
        state=HoldState(state),
    )


def dump_deployment(record: DeploymentRecord) -> str:
    return dump(
        {
            "manifest": manifest.write(record.deployment),
            "servers": dict(record.servers),
        }
    )


def load_deployment(text: str, project: str) -> DeploymentRecord:
    body = load(text)
    deployment = manifest.read(body["manifest"], project)
    return DeploymentRecord(deployment, body["servers"])
