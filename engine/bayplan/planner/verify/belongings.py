"""Whether addresses and disks are passed on safely, and no data is lost."""

from collections.abc import Iterator

from bayplan.model.fleet import ZONE
from bayplan.model.plan_options import PlanOptions
from bayplan.model.step import Action, Step
from bayplan.planner.verify.order import Order
from bayplan.planner.verify.story import Story


def faults(story: Story, order: Order, options: PlanOptions) -> Iterator[str]:
    steps = [step for step in story.plan.steps if step.member_resources]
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
            for thing in step.member_resources:
                if thing.server and not any(
                    thing in other.member_resources
                    and order.precedes(other, step)
                    for other in freeing.get(thing.server, ())
                ):
                    yield f"{step.server} would take what another server has"
    yield from _premature(story, order)
    yield from _strays(story)
    yield from _unfenced(story)


def _premature(story: Story, order: Order) -> Iterator[str]:
    """Find steps that could come before what they use has been made."""
    making: dict[str | None, list[Step]] = {}
    for step in story.plan.steps:
        if step.action in (Action.RESERVE_ADDRESS, Action.PROVIDE_VOLUME):
            making.setdefault(step.server, []).append(step)
        elif step.action in (Action.CREATE, Action.ATTACH, Action.UPDATE):
            for other in making.get(step.server, ()):
                if not order.precedes(other, step):
                    yield f"step {step.id} does not wait for step {other.id}"


def _strays(story: Story) -> Iterator[str]:
    """Find servers that would arrive out of their volume's reach."""
    cloud = story.cloud
    for arrival in () if cloud.policy.cross_az_attach else story.arrivals:
        volume = arrival.step.member_resources.volume
        zone = volume.zone if volume else None
        if arrival.server and arrival.group.disk:
            zone = cloud.disk_zone(arrival.server)
        zones = {zone, *(each.zone for each in arrival.step.attachments)}
        if zones - {None, arrival.host.domain(ZONE)}:
            yield f"{arrival.member} would be outside the zone of its volume"


def _unfenced(story: Story) -> Iterator[str]:
    """Find what would be taken from a guest that may still be running."""
    fleet = story.cloud.fleet
    for step in story.plan.steps:
        if step.action in (Action.DETACH, Action.DELETE) and (
            step.member_resources
            or step.keeps
            or any(each.exclusive for each in step.attachments)
        ):
            hosts = story.server(step).hosts
            if any(name in fleet and fleet[name].silent for name in hosts):
                yield f"the host of {step.server} is not fenced"
