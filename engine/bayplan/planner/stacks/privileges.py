"""What a template may ask only of an admin, by Nova's and Heat's defaults.

It is refused before anything is looked up. Otherwise the verdict would tell a
tenant whether a host or a private flavor has the name that they guessed.
"""

from collections.abc import Iterator

from bayplan.model.cloud import Cloud
from bayplan.model.privilege import Privilege
from bayplan.planner.stacks.hosted import is_built
from bayplan.planner.stacks.restrictions import Obstacle
from bayplan.planner.stacks.stack_state import StackState


def obstacles(cloud: Cloud, state: StackState) -> Iterator[Obstacle]:
    stack, withheld = state.stack, state.setting.withheld
    if (right := Privilege.USE_ADMIN_RESOURCES) in withheld:
        paths = [each.path for each in stack.flavors]
        paths += (each.path for each in stack.aggregates)
        for path in paths + ["OS::Nova::Quota"] * bool(stack.quotas):
            yield _denied(path, "make such a resource", right)
    if (right := Privilege.NAME_HOSTS) in withheld:
        for place in state.places:
            if (place.spec.host or place.spec.node) and is_built(cloud, place):
                yield _denied(place.spec.path, "name its host", right)


def _denied(path: str, what: str, right: Privilege) -> Obstacle:
    rule = f"policy does not allow bayplan:{right}"
    return Obstacle(path, f"only an admin may {what} ({rule})")
