"""What a list of stored plans says of each: its purpose and how it stands."""

from bayplan.formats import Doc
from bayplan.model import stack
from bayplan.model.deployment import DeploymentKey
from bayplan.service.maintenance.moves import MoveManager
from bayplan.service.maintenance.recreation import RECREATE
from bayplan.service.state.region import Region
from bayplan.store.records import StoredPlan

_COPIED = "id", "project", "deployment", "outcome", "created_at"


def summary(region: Region, moves: MoveManager, plan: StoredPlan) -> Doc:
    doc = plan.doc
    return {key: doc[key] or None for key in _COPIED} | {
        "purpose": _purpose(doc),
        "automation": doc.get("automation"),
        "status": plan.run_status or _of_proposal(region, moves, plan),
    }


def _purpose(doc: Doc) -> str:
    if not doc["deployment"]:
        return str(doc["purpose"])
    if doc["deployment"].startswith(stack.PREFIX):
        return "stack"
    if doc.get("automation") == RECREATE:
        return RECREATE
    if doc.get("scaling"):
        return "scale"
    return "apply" if "changed" in doc else "reserve"


def _of_proposal(
    region: Region, moves: MoveManager, plan: StoredPlan
) -> str | None:
    doc = plan.doc
    if not doc["steps"] or doc.get("changed"):
        return None
    if doc.get("errand"):
        return "stale" if moves.is_stale(doc) else "proposed"
    if doc.get("automation") != RECREATE:
        return None
    # It is carried out as a new plan.
    key = DeploymentKey(doc["project"], doc["deployment"])
    record = region.snapshot().deployments.get(key)
    last = region.store.runs.latest(key)
    overtaken = last and last.sequence > plan.sequence
    awaited = record and record.vanished and not overtaken
    return "proposed" if awaited else "stale"
