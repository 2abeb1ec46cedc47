"""Fit as constraints for CP-SAT, which is slow to import."""

from collections.abc import Sequence

from ortools.sat.python import cp_model

from bayplan.model.resources import Amounts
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
