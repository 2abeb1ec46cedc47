"""The cells and devices that a snapshot's servers have.

A server lists what Nova chose for it, and its flavor and image give the rest.
The section `hardware_claims` has each claim that cannot be written that way.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from bayplan.formats import Doc
from bayplan.formats.fields import FieldError
from bayplan.formats.hardware import claim as claim_format
from bayplan.formats.snapshot import providers
from bayplan.model.cloud import Cloud
from bayplan.model.hardware import cpu_sets, devices, fit, pinning
from bayplan.model.hardware.claim import CellClaim, Claim, Usage
from bayplan.model.hardware.guest import Guest, GuestCell, ThreadPolicy
from bayplan.model.hardware.host import Cell, Hardware
from bayplan.model.server import Server

SECTION = "hardware_claims"
Claims = dict[str, dict[str, Claim]]


def read(cloud: Cloud, stated: Mapping[str, Doc], unusual: Claims) -> Claims:
    """`stated` has the keys of each server's own, in the document's order.

    A server that states nothing is taken to have come after those that do.
    """
    claims: Claims = defaultdict(dict)
    for host, consumers in unusual.items():
        for key, claim in consumers.items():
            try:
                _check(cloud, host, claim)
                providers.check(cloud, host, claim.providers)
            except FieldError as error:
                raise error.under(SECTION, host, key) from None
            claims[host][key] = claim
    listed = sorted(enumerate(stated), key=lambda each: not stated[each[1]])
    for at, key in listed:
        server = cloud.servers[key]
        try:
            for host in server.hosts:
                own = stated[key] if host == server.hosts[0] else {}
                wants = own or cloud.demand_of(server).guest
                if wants and key not in claims[host]:
                    others = claims[host].values()
                    usage = Usage.of(_hardware(cloud, host), others)
                    claims[host][key] = _whole(cloud, server, host, own, usage)
        except FieldError as error:
            raise error.under("servers", at) from None
    return {
        host: {key: claim for key, claim in each.items() if any(claim)}
        for host, each in claims.items()
    }


def write(cloud: Cloud) -> tuple[dict[str, Doc], Doc]:
    """Return the keys of each server's own, and the section."""
    stated: dict[str, Doc] = {}
    unusual: dict[str, Doc] = defaultdict(dict)
    for host in cloud.fleet.hosts:
        claims = cloud.hardware_claims.get(host.name, {})
        residents = cloud.residents.get(host.name, frozenset())
        known = host.hardware or host.providers
        for key in sorted(residents.union(claims) if known else claims):
            claim = claims.get(key, Claim())
            server = cloud.servers[key] if key in residents else None
            guest = cloud.demand_of(server).guest if server else None
            if not (guest or any(claim)):
                continue
            own = claim_format.summary(claim) | claim_format.providers(claim)
            if server and server.hosts[0] == host.name and own:
                stated[key] = own
                if _follows(host.hardware, guest, claim):
                    continue
            unusual[host.name][key] = claim_format.write(claim)
    return stated, dict(unusual)


def _follows(
    hardware: Hardware | None, guest: Guest | None, claim: Claim
) -> bool:
    """Say whether a claim is what its summary would be read as."""
    if not (guest and guest.known and len(guest.cells) == len(claim.cells)):
        return False
    if guest.groups and not claim.providers:
        return False
    hardware, claim = hardware or Hardware(), claim._replace(providers=())
    brief = claim_format.parse(claim_format.summary(claim))
    try:
        cells = tuple(_completed(hardware, guest, brief.cells))
    except FieldError:
        return False
    has_devices = bool(claim.pci or not guest.pci)
    return has_devices and brief._replace(cells=cells) == claim


def _hardware(cloud: Cloud, host: str) -> Hardware:
    return (host in cloud.fleet and cloud.fleet[host].hardware) or Hardware()


def _whole(
    cloud: Cloud, server: Server, host: str, own: Doc, usage: Usage
) -> Claim:
    """Complete what a server states, of cells, devices and providers."""
    guest, rest = cloud.demand_of(server).guest or Guest(), dict(own)
    shares = rest.pop("providers", None)
    providers.check(cloud, host, shares or ())
    state = cloud.hardware_state(host) if host in cloud.fleet else None
    if shares is not None or not (state and state.tree and guest.groups):
        claim = _claim(cloud, server, host, rest, usage)
        return claim._replace(providers=shares or ())
    if not own and (likeliest := providers.likeliest(state, usage, guest)):
        return likeliest
    claim = _claim(cloud, server, host, own, usage)
    return providers.completed(state, usage, guest, claim)


def _claim(
    cloud: Cloud, server: Server, host: str, own: Doc, usage: Usage
) -> Claim:
    hardware = _hardware(cloud, host)
    guest = cloud.demand_of(server).guest or Guest()
    if not own:
        if host not in cloud.fleet or not cloud.fleet[host].hardware:
            return Claim()
        ratios = cloud.hardware_state(host).ratios
        if not (found := fit.likeliest(hardware, ratios, usage, guest)):
            raise FieldError(
                f"it does not fit the cells and devices that {host} has "
                "left; give each server there its cells and pci"
            )
        return found
    claim = Claim(own.get("cells", ()), own.get("pci", ()))
    _check(cloud, host, claim)
    if guest.cells and len(claim.cells) != len(guest.cells):
        count = len(guest.cells)
        raise FieldError(
            f"must list {count}, as many as its flavor and image ask for",
            "cells",
        )
    if claim.cells and not guest.cells:
        # Its image, which the snapshot does not describe, asked for them.
        guest = guest._replace(cells=_even_cells(server, claim))
    cells = tuple(_completed(hardware, guest, claim.cells))
    if "pci" in own:
        return Claim(cells, claim.pci)
    pci = devices.choose(hardware, usage, guest.pci, [c.cell for c in cells])
    if pci is None:
        raise FieldError(f"is required, as {host} has no such device", "pci")
    return Claim(cells, pci)


def _even_cells(server: Server, claim: Claim) -> tuple[GuestCell, ...]:
    flavor, count = server.flavor, len(claim.cells)
    pinned = (len(cell.pinned) for cell in claim.cells)
    return tuple(
        GuestCell(max(0, flavor.vcpus // count - n), n, flavor.ram_mb // count)
        for n in pinned
    )


def _completed(
    hardware: Hardware, guest: Guest, cells: tuple[CellClaim, ...]
) -> Iterator[CellClaim]:
    for at, (wanted, given) in enumerate(zip(guest.cells, cells, strict=True)):
        cell = _cell(hardware, given)
        # Nova may leave one cell of several without its pins or page size.
        skipped = not given.pinned and any(each.pinned for each in cells)
        if len(given.pinned) != wanted.pinned and not skipped:
            problem = f"must be {wanted.pinned} of the cell's CPUs"
            raise FieldError(problem, "cells", at, "pinned")
        if guest.page and given.page_kb is None:
            sizes = fit.page_sizes(cell, guest.page)
            if any(each.page_kb for each in cells):
                sizes = [fit.NO_SIZE]
            if len(sizes) != 1:
                raise FieldError("is required", "cells", at, "page")
            given = given._replace(page_kb=sizes[0])
        if guest.threads is ThreadPolicy.ISOLATE:
            given = given._replace(idle=pinning.siblings(cell, given.cpus))
        yield given._replace(ram_mb=wanted.ram_mb, shared=wanted.shared)


def _cell(hardware: Hardware, claim: CellClaim) -> Cell:
    for cell in hardware.cells:
        if cell.id == claim.cell:
            return cell
    raise FieldError(f"its host has no cell {claim.cell}", "cells")


def _check(cloud: Cloud, host: str, claim: Claim) -> None:
    unknown = host in cloud.fleet and cloud.fleet[host].hardware is None
    if unknown and (claim.cells or claim.pci):
        problem = f"is for a host whose numa is known, and {host}'s is not"
        raise FieldError(problem, "cells" if claim.cells else "pci")
    hardware = _hardware(cloud, host)
    for at, given in enumerate(claim.cells):
        cell = _cell(hardware, given)
        if others := given.cpus - cell.dedicated:
            raise FieldError(
                f"cell {cell.id} does not dedicate {cpu_sets.write(others)}",
                "cells",
                at,
            )
        if given.page_kb and not fit.page_sizes(cell, given.page_kb):
            problem = f"cell {cell.id} has no pages of that size"
            raise FieldError(problem, "cells", at, "page")
    if claim.pci and claim.pci[-1] >= len(hardware.pci):
        problem = f"its host's pci has no entry {claim.pci[-1]}"
        raise FieldError(problem, "pci")
