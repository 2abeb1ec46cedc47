"""The PCI devices that Nova gives a server, once it has chosen the cells."""

import functools
import itertools
from collections import Counter
from collections.abc import Collection, Sequence

from bayplan.model.hardware.claim import Claim, Usage
from bayplan.model.hardware.guest import PciRequest
from bayplan.model.hardware.host import (
    PHYSNET_TAG,
    Hardware,
    PciPolicy,
    PciPool,
)

# A device with one of these goes only to a request that names it.
_ON_REQUEST = frozenset(
    {("dev_type", "type-pf"), ("dev_type", "vdpa"), ("remote_managed", "true")}
)


def choose(
    hardware: Hardware,
    usage: Usage,
    requests: Sequence[PciRequest],
    cells: Collection[int],
    fixed: Sequence[Sequence[int]] = (),
) -> tuple[int, ...] | None:
    """Return each device's pool. Nova serves requests in turn, first fit.

    `fixed` has the pools that Placement has chosen for each request, if any.
    """
    taken: list[int] = []
    for request, own in itertools.zip_longest(requests, fixed):
        left = usage.plus(hardware, Claim(pci=tuple(taken)))
        devices = [
            at
            for at, free in enumerate(left.free_devices(hardware))
            if free and _matches(hardware.pci[at], request)
            for _ in range(min(free, request.count))
        ]
        if cells:
            devices = _near(hardware, devices, request, cells)
        # Nova drops these only after it has settled how far to look.
        devices = [at for at in devices if serves(hardware.pci[at], request)]
        if own:
            devices = list((Counter(devices) & Counter(own)).elements())
        if len(devices) < request.count:
            return None
        taken += devices[: request.count]
    return tuple(sorted(taken))


def serves(pool: PciPool, request: PciRequest) -> bool:
    """Say whether a request could be given a pool's devices, in any cell."""
    return _matches(pool, request) and all(
        any(tag in spec for spec in request.specs)
        for tag in pool.tags & _ON_REQUEST
    )


@functools.lru_cache(maxsize=4096)
def _matches(pool: PciPool, request: PciRequest) -> bool:
    tags = pool.tags
    if not dict(tags).get(PHYSNET_TAG):
        # What an SR-IOV port on a tunnel asks for.
        tags |= {(PHYSNET_TAG, "")}
    return any(spec <= tags for spec in request.specs)


def _near(
    hardware: Hardware,
    devices: list[int],
    request: PciRequest,
    cells: Collection[int],
) -> list[int]:
    """Look beyond the server's cells only if they have too few devices."""

    def within(ids: Collection[int | None]) -> list[int]:
        return [at for at in devices if hardware.pci[at].cell in ids]

    near = within(cells)
    if len(near) >= request.count or request.policy is PciPolicy.REQUIRED:
        return near
    if request.policy is PciPolicy.SOCKET:
        socket_of = {cell.id: cell.socket for cell in hardware.cells}
        if None in socket_of.values():
            return []
        sockets = {socket_of[cell] for cell in cells}
        return within([c for c in socket_of if socket_of[c] in sockets])
    near = within([*cells, None])
    if len(near) >= request.count or request.policy is PciPolicy.LEGACY:
        return near
    return near + [at for at in devices if at not in near]
