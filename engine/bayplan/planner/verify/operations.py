"""Check what a step asks of Nova against the table of Nova's guards."""

from collections.abc import Iterator

from bayplan.model import guards
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import RunState
from bayplan.model.guards import Operation
from bayplan.model.moves import Move
from bayplan.model.server import Server
from bayplan.model.step import Action, Step

_OPERATIONS = {
    Action.EVACUATE: Operation.EVACUATION,
    Action.RESIZE: Operation.RESIZE,
    Action.REVERT: Operation.RESIZE,
    Action.REBUILD: Operation.REBUILD,
}


def of(step: Step) -> Operation | None:
    """Return what a step asks Nova to do to an existing server."""
    if isinstance(step, Move) and step.shelved:
        return Operation.SHELVING
    if step.action is not Action.MIGRATE:
        return _OPERATIONS.get(step.action)
    if isinstance(step, Move):
        stopped = step.state == "stopped"
    else:
        stopped = bool(step.spec and step.spec.state is RunState.STOPPED)
    cold = step.cold or stopped
    return Operation.COLD_MIGRATION if cold else Operation.LIVE_MIGRATION


def server_faults(cloud: Cloud, step: Step, server: Server) -> Iterator[str]:
    """Say why Nova would not do this to the server, in any state."""
    if operation := of(step):
        spec = step.spec
        resizes = spec and operation is Operation.RESIZE
        if why := guards.of_server(
            cloud,
            operation,
            server,
            flavor=cloud.flavor(spec.flavor) if spec and resizes else None,
            image=cloud.image(spec.image) if spec else None,
            any_state=True,
        ):
            yield why.message


def host_faults(
    cloud: Cloud, step: Step, source: str | None, target: str
) -> Iterator[str]:
    """Say why Nova would not take the server from one host to the other."""
    fleet, operation = cloud.fleet, of(step)
    known = source in fleet and target in fleet
    if operation and source and known:
        why = guards.between(cloud, operation, fleet[source], fleet[target])
        yield from [f"{target} is {why}"] if why else ()
