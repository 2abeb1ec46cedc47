"""Idempotency keys and wait options of the calls that change something."""

import contextlib
import hashlib
import json
from collections.abc import Iterator
from typing import NamedTuple

from oslo_concurrency import lockutils

from bayplan.model.deployment import Deployment, OnFailure
from bayplan.model.errors import Conflict
from bayplan.model.plan_options import DEFAULT_OPTIONS, PlanOptions
from bayplan.service.state.region import Region
from bayplan.store.records import IdempotencyRecord


class WaitOptions(NamedTuple):
    """What a call is to do if there is no room for it now."""

    seconds: float
    deployment: Deployment
    options: PlanOptions = DEFAULT_OPTIONS
    user: str | None = None
    on_failure: OnFailure | None = None
    # Of a `reserve`: how long its hold is to last.
    ttl: float | None = None


class KeyedCall(NamedTuple):
    """A call's identity, which tells a repeat from the reuse of a key."""

    project: str
    key: str
    body: object
    request_id: str
    # How long it may wait for room; or the id of the request that has waited.
    wait: WaitOptions | None = None
    serves: str | None = None
    # The automation that makes the call, if no person does.
    automation: str | None = None
    # Whether the limits on a project apply. An operator's calls are free.
    limited: bool = False

    @property
    def fingerprint(self) -> str:
        text = json.dumps(self.body, sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()

    def record(self, answer_id: str) -> IdempotencyRecord:
        return IdempotencyRecord(
            self.project, self.key, self.fingerprint, answer_id
        )


@contextlib.contextmanager
def earlier_answer(region: Region, call: KeyedCall) -> Iterator[str | None]:
    """Wait for any call with the same key, and yield its answer's id."""
    with lockutils.internal_lock(repr((id(region), call.project, call.key))):
        # That call's commit may have an unknown outcome, which this resolves.
        region.snapshot()
        record = region.store.idempotency_record(call.project, call.key)
        if record and record.fingerprint != call.fingerprint:
            raise Conflict(
                f"the key {call.key!r} was used for a different request"
            )
        yield record.answer_id if record else None
