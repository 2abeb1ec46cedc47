"""The slots to hold for a plan whose servers the caller will create."""

from bayplan.model.ledger import Slot
from bayplan.model.plan import Plan, Way


def slots(plan: Plan) -> tuple[Slot, ...]:
    """Return a slot for each server that the plan creates."""
    taken = (step.takes for step in plan.steps if step.takes)
    # Those with a guest stay in their order of arrival.
    return tuple(sorted(taken, key=lambda s: "" if s.guest else s.group))


def only_adds(plan: Plan) -> bool:
    return all(change.way is Way.CREATE for change in plan.changes)
