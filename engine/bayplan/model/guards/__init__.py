"""What Nova lets happen to a server. `table` has every guard.

Each function returns the reason for a refusal, or None if Nova is not known
to refuse. Whether a host has the room and traits is the scheduler's matter,
and is not judged here.
"""

import functools
from typing import NamedTuple

from bayplan.model.cloud import Cloud
from bayplan.model.flavor import Flavor
from bayplan.model.fleet import Host
from bayplan.model.guards import table
from bayplan.model.guards.case import Case, Operation
from bayplan.model.hardware import existing
from bayplan.model.hardware.guest import Guest
from bayplan.model.image import Image
from bayplan.model.server import Server

__all__ = [
    "Operation",
    "Reason",
    "between",
    "migration_of",
    "of_build",
    "of_rebuild",
    "of_server",
]


class Reason(NamedTuple):
    # Stable, such as "vtpm" or "disk-shrinks".
    code: str
    # A clause that names no host, such as "it has a vTPM, and Nova ...".
    message: str

    def __str__(self) -> str:
        return self.message


def of_build(
    flavor: Flavor,
    image: Image | None,
    boot_from_volume: bool,
    as_tenant: bool = False,
) -> Reason | None:
    """Say why Nova would not build a server. An image of None is unknown."""
    boot_from_volume |= bool(image and image.volume_backed)
    return _first(
        Case(
            Operation.BUILD,
            flavor,
            image,
            flavor,
            image,
            boot_from_volume,
            as_tenant,
        )
    )


def of_rebuild(flavor: Flavor, old: Image | None, new: Image) -> Reason | None:
    """Say why an admin could rebuild no server of a flavor from an image."""
    case = Case(Operation.REBUILD, flavor, old, flavor, new, False, False)
    return _first(case)


def of_server(
    cloud: Cloud,
    operation: Operation,
    server: Server,
    *,
    flavor: Flavor | None = None,
    image: Image | None = None,
    as_tenant: bool = False,
    any_state: bool = False,
) -> Reason | None:
    """Say why Nova would not do this to a server, whichever host it chose.

    A resize has a new `flavor`, and a rebuild a new `image` if that is known.
    Bayplan acts as an admin, and Heat `as_tenant`. `any_state` is for a step
    that follows others, which will have changed the server's state.
    """
    at = cloud.fleet.position.get(server.host or "")
    host = None if at is None else cloud.fleet.hosts[at]
    rebuilds = operation is Operation.REBUILD
    live = cloud.policy.live_migratable_aliases
    if operation is Operation.LIVE_MIGRATION and cloud.policy.pci_aliases:
        guest = cloud.demand_of(server).guest or Guest()
        claim = cloud.hardware_claim(server.host, server.key)
        hardware = host.hardware if host else None
        live = existing.live_aliases(live, guest, hardware, claim)
    return _first(
        Case(
            operation,
            server.flavor,
            server.image,
            flavor or server.flavor,
            image if rebuilds else server.image,
            cloud.is_volume_backed(server),
            as_tenant,
            None if any_state else server.state,
            server.locked,
            server.devices,
            host.hypervisor if host else None,
            host.hypervisor_version if host else None,
            cloud.microversion,
            live,
            _has_cells(cloud, server, host) if rebuilds else None,
        )
    )


def _has_cells(cloud: Cloud, server: Server, host: Host | None) -> bool | None:
    now = cloud.servers.get(server.key)
    # After a resize, its present cells say nothing.
    if now is None or now.flavor != server.flavor:
        return None
    guest = cloud.demand_of(now).guest
    if guest and guest.cells:
        return True
    return False if host and host.hardware and host.hardware.exact else None


def migration_of(cloud: Cloud, server: Server) -> Operation | None:
    """Return how Nova would migrate a server if it were running, if at all."""
    for operation in (Operation.LIVE_MIGRATION, Operation.COLD_MIGRATION):
        if not of_server(cloud, operation, server, any_state=True):
            return operation
    return None


def between(
    cloud: Cloud, operation: Operation, source: Host, target: Host
) -> Reason | None:
    """Say why Nova would not take any server from one host to another."""
    for guard in table.BETWEEN_HOSTS:
        if operation in guard.operations and guard.refuses(
            source, target, cloud.policy
        ):
            return Reason(guard.code, guard.reason)
    return None


@functools.lru_cache(maxsize=4096)
def _first(case: Case) -> Reason | None:
    for guard in table.OF_SERVERS:
        if case.operation in guard.operations and guard.refuses(case):
            return Reason(guard.code, guard.reason.format(case))
    return None
