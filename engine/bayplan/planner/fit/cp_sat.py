"""Fit as constraints for CP-SAT, which is slow to import."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ortools.sat.python import cp_model

from bayplan.model.resources import Amounts
from bayplan.model.sharing import UNSHARED, SharedRoom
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
