"""What an existing server's claim tells of its next move."""

from bayplan.model.hardware import devices
from bayplan.model.hardware.claim import Claim
from bayplan.model.hardware.guest import Guest, GuestCell, PageSize
from bayplan.model.hardware.host import Hardware

_LIVE = "live_migratable", "true"


def guest_of(asked: Guest | None, claim: Claim | None) -> Guest | None:
    """Correct what its flavor and image are known to ask, by what it has."""
    guest, cells = asked or Guest(), claim.cells if claim else ()
    if not cells:
        # A live migration must keep a page size that is not known.
        open_size = guest.page in (PageSize.LARGE, PageSize.ANY)
        return guest._replace(known=False) if open_size else asked
    if len(cells) == len(guest.cells) and (guest.page or not cells[0].page_kb):
        return asked
    # An image that cannot be read asked for these, and perhaps for more.
    return guest._replace(
        cells=tuple(
            GuestCell(c.shared, len(c.pinned), c.ram_mb) for c in cells
        ),
        emulator=bool(cells[0].emulator),
        page=guest.page or cells[0].page_kb or None,
        known=False,
    )


def live_aliases(
    named: frozenset[str],
    guest: Guest,
    hardware: Hardware | None,
    claim: Claim | None,
) -> frozenset[str]:
    """Return the aliases with which it may migrate live, given those `named`.

    A server that was built before its alias said so may have another device.
    """
    pools = hardware.pci if hardware else ()
    own = [pools[at] for at in (claim.pci if claim else ()) if at < len(pools)]
    for request in guest.pci:
        if all(_LIVE in spec for spec in request.specs):
            served = sum(devices.serves(pool, request) for pool in own)
            if own and served < request.count:
                named -= {request.name}
            else:
                named |= {request.name}
    return named
