"""Check the servers that a plan leaves on its hosts, stopped."""

from collections.abc import Iterator

from bayplan.model.awkward import Way
from bayplan.model.cloud import Cloud
from bayplan.model.moves import Move, MovePlan
from bayplan.model.step import Action


def faults(cloud: Cloud, plan: MovePlan) -> Iterator[str]:
    """No server may run on a host that is called empty, or stop unasked."""
    stops = {
        step.key: step
        for step in plan.steps
        if isinstance(step, Move) and step.in_place
        if step.action is Action.STOP
    }
    for key in stops.keys() - set(plan.in_place):
        yield f"{stops[key].server} is stopped, but not listed as staying"
    recorded = {each.key for each in plan.options.stopped}
    for key in plan.in_place:
        server, stop = cloud.servers.get(key), stops.get(key)
        if server is None:
            yield f"{key} is gone"
            continue
        name, allowed = server.label, plan.options.allows(key, Way.STOP)
        if not (allowed or (key in recorded and not stop)):
            yield f"{name} may not be stopped in place"
        if stop is None:
            if server.state not in ("stopped", "suspended"):
                yield f"{name} would be left {server.state} on its host"
        elif server.state not in ("active", "paused"):
            yield f"{name} cannot be stopped, as it is {server.state}"
        elif stop.host != server.host:
            yield f"{name} is not on {stop.host}"
