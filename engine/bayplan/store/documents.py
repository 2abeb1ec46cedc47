"""Records as the versioned, compressed JSON of a `document` column.

Plans repeat themselves, and shrink tenfold in less time than it would take to
quote and send them whole.
"""

import json
import zlib

from bayplan.formats import hold as hold_format
from bayplan.formats import manifest
from bayplan.model.errors import Unavailable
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
    return dump(
        {
            "hold": hold_format.write(record.hold),
            "request_id": record.request_id,
            "counted": sorted(record.counted),
        }
    )


def load_hold(data: bytes, state: str) -> HoldRecord:
    body = load(data)
    return HoldRecord(
        hold=hold_format.read(body["hold"]),
        request_id=body["request_id"],
        counted=frozenset(body["counted"]),
        state=HoldState(state),
    )


def dump_deployment(record: DeploymentRecord) -> bytes:
    return dump(
        {
            "manifest": manifest.write(record.deployment),
            "servers": dict(record.servers),
        }
    )


def load_deployment(data: bytes, project: str) -> DeploymentRecord:
    body = load(data)
    deployment = manifest.read(body["manifest"], project)
    return DeploymentRecord(deployment, body["servers"])
