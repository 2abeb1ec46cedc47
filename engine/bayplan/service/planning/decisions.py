"""Stores a plan, and makes its request wait for room if it asked to.

A request that waits is a run with no steps.
"""

import datetime
import uuid

from oslo_log import log

from bayplan.formats import Doc
from bayplan.formats import hold as hold_format
from bayplan.model.deployment import DeploymentKey
from bayplan.model.plan import Plan
from bayplan.model.run import Run, RunStatus, Waiting
from bayplan.service.planning.calls import KeyedCall, WaitOptions
from bayplan.service.planning.manager import written
from bayplan.service.state.transaction import Transaction

LOG = log.getLogger(__name__)

# The refusals that may end without any change to the request.
_TEMPORARY = (
    "no-host",
    "capacity",
    "rule",
    "quota",
    "availability",
    "address",
)


class NotPlaced(Exception):
    """A waiting request does not fit after all, or is waiting no longer."""


def record(
    tx: Transaction,
    call: KeyedCall,
    plan: Plan,
    plan_id: str | None = None,
    **more: object,
) -> Doc:
    """Add a plan, its event and the call's idempotency record."""
    doc: Doc = written(plan) | {
        "id": plan_id or str(uuid.uuid4()),
        "request_id": call.request_id,
        "created_at": hold_format.write_time(tx.now.replace(microsecond=0)),
        "hold": None,
        **more,
    }
    if call.automation:
        doc["automation"] = call.automation
    tx.events.plan_decided(doc)
    tx.change.plans[tx.change.sequence] = doc
    tx.change.idempotency_record = call.record(doc["id"])
    earlier = tx.state.waiting(DeploymentKey(plan.project, plan.deployment))
    if call.serves:
        if not (plan.fits and earlier and earlier.id == call.serves):
            raise NotPlaced
        tx.runs.end(earlier, RunStatus.PLACED, placed_as=doc["id"])
    elif earlier and (plan.fits or will_wait(call, plan)):
        # A newer request for the same deployment takes its place.
        tx.runs.end(earlier, RunStatus.CANCELLED)
    if call.wait and will_wait(call, plan):
        _begin_waiting(tx, doc, call.wait)
    LOG.info(
        "Plan %s for %s of project %s: %s",
        doc["id"],
        plan.deployment or doc.get("purpose"),
        plan.project or "(any)",
        plan.outcome,
    )
    return doc


def will_wait(call: KeyedCall, plan: Plan) -> bool:
    if not call.wait:
        return False
    if plan.refusal:
        return plan.refusal.code in _TEMPORARY
    return bool(plan.undecided and plan.undecided.code != "existing-servers")


def _begin_waiting(tx: Transaction, doc: Doc, wait: WaitOptions) -> None:
    until = tx.now + datetime.timedelta(seconds=wait.seconds)
    run = Run(
        id=doc["id"],
        sequence=max(tx.change.plans),
        request_id=doc["request_id"],
        user=wait.user,
        deployment=wait.deployment,
        previous=None,
        options=wait.options,
        on_failure=wait.on_failure or wait.deployment.on_failure,
        status=RunStatus.WAITING,
        created_at=tx.now,
        updated_at=tx.now,
        waiting=Waiting(until, wait.ttl),
    )
    tx.runs.update(run, ["waiting"])
