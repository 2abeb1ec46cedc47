"""Counts the servers of one flavor that each host's cells and devices take."""

from collections.abc import Hashable

import numpy as np

from bayplan.model.hardware.guest import (
    Guest,
    PageSize,
    ThreadPolicy,
)
from bayplan.model.hardware.host import PciPolicy
from bayplan.model.hardware.state import HardwareState
from bayplan.planner.fit import measures
from bayplan.planner.fit.columns import Ints, Mask
from bayplan.planner.fit.host_usage import HostUsage
from bayplan.planner.fit.misfit import NUMA, PCI, PROVIDERS

# A whole number of such pages holds any server's memory.
_MOST_SMALL_KB = 1024


def judged(usage: HostUsage, guest: Guest, hosts: int) -> Mask:
    """Return the hosts on which its fit can be checked."""
    if not (usage.knows_hardware and guest.known and guest.needs_hardware):
        return np.full(hosts, HardwareState.of(None).judges(guest))
    known: Mask = usage.table(measures.KNOWN)[0] < measures.UNLIMITED
    return known


def places(usage: HostUsage, guest: Guest, most: Ints) -> Ints:
    """Lower `most` to the number that Nova would build, one after another."""
    if not usage.knows_hardware:
        return most
    found: Ints = np.minimum(most, usage.guest_places(guest))
    divides = _divides(guest)
    threads = guest.threads is not ThreadPolicy.PREFER
    counts: dict[Hashable, int] = {}
    for host in np.flatnonzero(found).tolist():
        state = usage.hardware(host)
        if divides and _is_plain(state, guest):
            continue
        usages = state.summary(threads or bool(state.held))
        key = state._replace(possible=()), usages, found[host]
        if key not in counts:
            counts[key] = replayed(state, guest, found[host])
        found[host] = counts[key]
    return found


def limits(
    usage: HostUsage, guest: Guest, places: Ints, full: Mask
) -> list[str]:
    """Name what runs out on the hosts that are `full` at those places."""
    if not full.any():
        return []
    other = PCI if guest.pci else PROVIDERS if guest.groups else NUMA
    by_cells = usage.guest_places(guest._replace(pci=(), groups=())) == places
    ran_out = {NUMA: full & by_cells}
    ran_out[other] = full if other == NUMA else full & ~by_cells
    return [cause for cause, hosts in ran_out.items() if hosts.any()]


def replayed(state: HardwareState, guest: Guest, most: int) -> int:
    for count in range(most):
        if (after := state.after(guest)) is None:
            return count
        state = after
    return most


def _divides(guest: Guest) -> bool:
    """Say whether such guests simply fill each cell, whichever comes first.

    Then `guest_places` is exact on a plain host, and far quicker than the fit.
    """
    near = PciPolicy.REQUIRED, PciPolicy.LEGACY
    simple = Guest(
        guest.cells[:1],
        emulator=guest.emulator,
        page=guest.page,
        pci=tuple(each for each in guest.pci[:1] if each.policy in near),
    )
    return (
        guest == simple
        and guest.page not in (PageSize.LARGE, PageSize.ANY)
        and not any(cell.shared for cell in guest.cells)
    )


def _is_plain(state: HardwareState, guest: Guest) -> bool:
    if state.hardware is None:
        return True
    cells, pools = (
        state.hardware.cells,
        state.hardware.pci if guest.pci else (),
    )
    return (
        not state.held
        and all(
            c.pages and c.pages[0].size_kb <= _MOST_SMALL_KB for c in cells
        )
        and all(p.cell is not None and p.parent is None for p in pools)
    )
