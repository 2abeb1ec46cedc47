"""Check that ports and disks change hands safely, and no data is lost."""

from collections.abc import Iterator

from bayplan.model.plan_options import PlanOptions
from bayplan.model.step import Action, Step
from bayplan.planner.verify.effects import Effects
from bayplan.planner.verify.order import Order


def faults(
    effects: Effects, order: Order, options: PlanOptions
) -> Iterator[str]:
    steps = [step for step in effects.plan.steps if step.member_resources]
    freeing: dict[str | None, list[Step]] = {}
    for step in steps:
        if step.action in (Action.DETACH, Action.DELETE):
            freeing.setdefault(step.key, []).append(step)
    reserved = set()
    for step in steps:
        if step.action is Action.DELETE_VOLUME and not (
            options.remove_storage and step.final
        ):
            yield f"the volume of {step.server} would be deleted unasked"
        elif step.action is Action.RESERVE_ADDRESS:
            for port in step.member_resources.ports:
                for address in port.addresses:
                    if (port.network, address) in reserved:
                        yield f"{address} would be reserved twice"
                    reserved.add((port.network, address))
        elif step.action in (Action.CREATE, Action.ATTACH):
            for resource in step.member_resources:
                if resource.server and not any(
                    resource in other.member_resources
                    and order.precedes(other, step)
                    for other in freeing.get(resource.server, ())
                ):
                    yield f"{step.server} would take what another server has"
    yield from _used_too_early(effects, order)
    yield from _unfenced(effects)


def _used_too_early(effects: Effects, order: Order) -> Iterator[str]:
    """Find steps that could come before what they use has been made."""
    making: dict[str | None, list[Step]] = {}
    for step in effects.plan.steps if effects.others else ():
        if step.action in (Action.RESERVE_ADDRESS, Action.PROVIDE_VOLUME):
            making.setdefault(step.server, []).append(step)
        elif step.action in (Action.CREATE, Action.ATTACH, Action.UPDATE):
            for other in making.get(step.server, ()):
                if not order.precedes(other, step):
                    yield f"step {step.id} does not wait for step {other.id}"


def _unfenced(effects: Effects) -> Iterator[str]:
    """Find what would be taken from a guest that may still be running."""
    fleet = effects.cloud.fleet
    for step in effects.others:
        if step.action in (Action.DETACH, Action.DELETE) and (
            step.member_resources
            or step.keeps
            or any(each.exclusive for each in step.attachments)
        ):
            hosts = effects.server(step).hosts
            if any(name in fleet and fleet[name].silent for name in hosts):
                yield f"the host of {step.server} is not fenced"
