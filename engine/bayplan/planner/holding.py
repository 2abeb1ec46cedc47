"""The room to hold for a plan."""

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment
from bayplan.model.ledger import Slot
from bayplan.model.plan import Plan
from bayplan.planner.request import resolve


def slots(
    cloud: Cloud, deployment: Deployment, plan: Plan
) -> tuple[Slot, ...]:
    """Return a slot for each server that the plan creates."""
    hosts = {step.server: step.host for step in plan.steps}
    return tuple(
        Slot(
            name,
            host,
            wanted.flavor.name,
            wanted.demand.resources,
            wanted.demand.charge,
            wanted.server_group.id if wanted.server_group else None,
        )
        for name, wanted in resolve(cloud, deployment).groups.items()
        for member in wanted.missing
        if (host := hosts.get(str(member)))
    )
