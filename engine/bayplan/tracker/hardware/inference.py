"""Works out the parts of servers' claims that no read has given."""

from collections.abc import Iterable, Mapping

from bayplan.model.hardware import constraints, devices, fit, pinning
from bayplan.model.hardware.claim import CellClaim, Claim, Usage
from bayplan.model.hardware.guest import Guest, PciRequest, ThreadPolicy
from bayplan.model.hardware.host import Hardware, PciPolicy, Tags
from bayplan.model.image import Image
from bayplan.model.policy import PlacementPolicy
from bayplan.model.server import Server

# Servers whose devices are nearest to their cells are given them first.
_STRICTNESS = list(PciPolicy)
_IN_ITS_CELLS = (PciPolicy.REQUIRED, PciPolicy.LEGACY)


def guest_of(server: Server, policy: PlacementPolicy) -> Guest | None:
    image = server.image or Image()
    try:
        return constraints.guest_of(server.flavor, image, policy.pci_aliases)
    except constraints.Conflict:
        return Guest(known=False)


def with_ports(guest: Guest | None, ports: Iterable[Tags]) -> Guest:
    """Add the devices of SR-IOV ports, which may be in any cell."""
    guest = guest or Guest()
    more = (PciRequest("port", 1, (p,), PciPolicy.PREFERRED) for p in ports)
    return guest._replace(pci=(*guest.pci, *more))


def arrival(
    hardware: Hardware, others: Iterable[Claim], guest: Guest
) -> Claim:
    """Return what Nova would give a server now; nothing if it does not fit."""
    usage = Usage.of(hardware, others)
    return fit.likeliest(hardware, None, usage, guest) or Claim()


def with_devices(
    hardware: Hardware, others: Iterable[Claim], guest: Guest, claim: Claim
) -> Claim:
    cells = [part.cell for part in claim.cells]
    usage = Usage.of(hardware, others)
    pci = devices.choose(hardware, usage, guest.pci, cells)
    if pci is None:
        # It has them, so an earlier guess is wrong. The count still holds.
        pci = devices.choose(hardware, usage, guest.pci, ())
    return claim._replace(pci=pci or ())


def complete(
    hardware: Hardware,
    guests: Mapping[str, Guest],
    shown: Mapping[str, tuple[CellClaim, ...]],
) -> tuple[dict[str, Claim], bool]:
    """Add what the topology API leaves out. Say whether that is certain."""
    claims = {key: Claim(cells) for key, cells in shown.items() if cells}
    exact = all(guest.known for guest in guests.values())
    for key in sorted(guests, key=lambda key: (_rank(guests[key]), key)):
        guest, claim = guests[key], claims.get(key, Claim())
        if guest.cells and key not in shown:
            claims[key] = arrival(hardware, claims.values(), guest)
            continue
        if claim.cells:
            claim = _with_threads(hardware, claims.values(), guest, claim)
            # Which thread is taken decides whether whole cores are left.
            exact &= not guest.emulator or all(
                c.threads == 1 for c in hardware.cells
            )
        claim = with_devices(hardware, claims.values(), guest, claim)
        exact &= _has_one_choice(hardware, guest, claim)
        claims[key] = claim
    return {key: each for key, each in claims.items() if any(each)}, exact


def _rank(guest: Guest) -> tuple[bool, int]:
    loosest = (_STRICTNESS.index(request.policy) for request in guest.pci)
    return not guest.cells, max(loosest, default=0)


def _with_threads(
    hardware: Hardware, claims: Iterable[Claim], guest: Guest, claim: Claim
) -> Claim:
    usage, parts = Usage.of(hardware, claims), []
    cells = {
        c.id: (c, u) for c, u in zip(hardware.cells, usage.cells, strict=True)
    }
    isolates = guest.threads is ThreadPolicy.ISOLATE
    for at, part in enumerate(claim.cells):
        cell, used = cells[part.cell]
        if guest.emulator and not at:
            free = used.free_cpus(cell)
            whole = [core for core in cell.siblings if core <= free]
            spare = free & pinning.siblings(cell, part.pinned)
            spare = frozenset().union(*whole) if isolates else spare or free
            part = part._replace(emulator=frozenset(sorted(spare)[:1]))
        if isolates:
            part = part._replace(idle=pinning.siblings(cell, part.cpus))
        parts.append(part)
    return Claim(tuple(parts))


def _has_one_choice(hardware: Hardware, guest: Guest, claim: Claim) -> bool:
    """Say whether each request can only have been served by one pool."""
    cells = {None, *(part.cell for part in claim.cells)}
    for request in guest.pci:
        pools = [p for p in hardware.pci if devices.serves(p, request)]
        if claim.cells and request.policy in _IN_ITS_CELLS:
            pools = [pool for pool in pools if pool.cell in cells]
        if len(pools) != 1:
            return False
    return len(claim.pci) == sum(request.count for request in guest.pci)
