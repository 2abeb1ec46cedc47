"""The slots to hold for a plan whose servers the caller will create."""

from bayplan.model.ledger import Slot
from bayplan.model.plan import Plan, Way


def slots(plan: Plan) -> tuple[Slot, ...]:
    """Return a slot for each server that the plan creates."""
    taken = (step.takes for step in plan.steps if step.takes)
    return tuple(sorted(taken, key=lambda slot: slot.group))


def only_adds(plan: Plan) -> bool:
    return all(change.way is Way.CREATE for change in plan.changes)
