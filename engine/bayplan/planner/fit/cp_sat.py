"""Fit as constraints for CP-SAT, which is slow to import."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ortools.sat.python import cp_model

from bayplan.model.hardware.guest import Guest
from bayplan.model.hardware.state import HardwareState
from bayplan.model.resources import Amounts
from bayplan.model.sharing import UNSHARED, SharedRoom
from bayplan.planner.fit import measures
from bayplan.planner.fit.host_usage import HostUsage


def add_capacity(
    model: cp_model.CpModel,
    usage: HostUsage,
    host: int,
    demands: Sequence[Amounts],
    counts: Sequence[cp_model.IntVar],
) -> None:
    """Require so many of each to fit. All demands list the same classes."""
    for name in demands[0]:
        amounts = [demand[name] for demand in demands]
        load = cp_model.LinearExpr.weighted_sum(counts, amounts)
        model.add(load <= int(usage.free(name)[host]))


def add_cells(
    model: cp_model.CpModel,
    state: HardwareState,
    guests: Iterable[tuple[Guest, cp_model.IntVar, int]],
    spare: Mapping[measures.Measure, int],
) -> None:
    """Require guests to fit a host if they could choose their cells.

    Each comes with its count, and the most that this can be. `spare` is what
    all hosts together leave unused, which the solver would not work out.
    """
    if not (state.hardware or state.tree):
        return
    guests, total = list(guests), cp_model.LinearExpr.sum
    kinds = [*{m: 0 for guest, _, _ in guests for m in measures.of(guest)}]
    rooms = [measures.free(state, measure) for measure in kinds]
    for measure, room in zip(kinds, rooms, strict=True):
        load = [measures.asked(g, measure).total * n for g, n, _ in guests]
        model.add(total(load) <= room.total)
    if state.hardware is None:
        return
    cells = range(len(state.hardware.cells))
    # For each part of a guest, how many are in each cell.
    inside: dict[tuple[int, ...], list[list[cp_model.IntVar]]] = {}
    for guest, count, most in guests:
        rows = []
        for part, times in Counter(measures.parts(guest, kinds)).items():
            rows.append([model.new_int_var(0, most, "") for _ in cells])
            model.add(total(rows[-1]) == count * times)
            inside.setdefault(part, []).append(rows[-1])
        for in_cell in zip(*rows, strict=True) if guest.cells[1:] else ():
            model.add(total(in_cell) <= count)
    for at, room in enumerate(rooms):
        for cell in cells:
            load = [
                part[at] * row[cell]
                for part, rows in inside.items()
                for row in rows
            ]
            least, most = 0, room.cells[cell]
            if kinds[at].is_of_cells:
                least = max(0, most - spare.get(kinds[at], most))
            model.add_linear_constraint(total(load), least, most)


def add_pools(
    model: cp_model.CpModel,
    room: SharedRoom,
    loads: Iterable[tuple[int, cp_model.LinearExpr | int]],
) -> None:
    """Keep within each pool, given changes to the usage of its hosts."""
    by_host = defaultdict(list)
    for host, load in loads:
        if room.pool_of[host] != UNSHARED:
            by_host[host].append(load)
    by_pool = defaultdict(list)
    for host, parts in by_host.items():
        own = int(room.own[host])
        drawn = model.new_int_var(0, 2**40, "")
        model.add(drawn >= cp_model.LinearExpr.sum(parts) - own)
        by_pool[int(room.pool_of[host])].append(drawn + min(own, 0))
    for pool, more in by_pool.items():
        model.add(
            cp_model.LinearExpr.sum(more) <= max(0, int(room.left[pool]))
        )
