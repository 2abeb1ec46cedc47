"""The ports that a deployment's new server boots with."""

from collections.abc import Iterator, Sequence

from bayplan.model.attachments import Attachments, Kind, of_kind
from bayplan.model.deployment import Group
from bayplan.model.ledger import Kept
from bayplan.model.networking import ANY_NETWORK, PortRequest
from bayplan.model.project_resources import Port
from bayplan.model.step import Step


def requests(
    group: Group,
    reserved: Sequence[Port] = (),
    kept: Kept | None = None,
    attachments: Attachments = (),
) -> Iterator[PortRequest]:
    """Yield those of its group, with any that the member has already.

    A dynamic network is yielded even if a kept port will serve it. That port
    needs all that a new one would, so nothing is counted twice.
    """
    if group.ports is not None:
        yield from group.ports
        return
    if not group.networks:
        yield ANY_NETWORK
    for network in group.dynamic_networks:
        yield PortRequest(network=network, by_nova=True)
    for each in () if reserved else group.reserving:
        yield PortRequest(network=each.network)
    for port in reserved:
        address = next(map(str, port.addresses), None)
        yield PortRequest(port.id, port.network, address=address)
    passed = {uuid: PortRequest(uuid) for uuid in (kept.ports if kept else ())}
    for a in of_kind(attachments, Kind.PORT):
        address = a.name and a.name.split()[0]
        passed[a.id] = PortRequest(a.id, a.network, address=address)
    ids = {port.id for port in reserved}
    yield from (each for each in passed.values() if each.port not in ids)


def of_step(group: Group, step: Step) -> Iterator[PortRequest]:
    reserved = step.member_resources.ports
    return requests(group, reserved, step.kept, step.attachments)
