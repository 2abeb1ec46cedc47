"""Chooses a subset of the hosts for the slower tiers of the search."""

from collections.abc import Hashable

import numpy as np

from bayplan.model.fleet import HOST
from bayplan.planner.budget import Budget
from bayplan.planner.fit.columns import Ints, Mask
from bayplan.planner.placement.guests.arrival_order import HostOrders
from bayplan.planner.placement.problem import Layout, Problem
from bayplan.planner.rules.constraints import Band, Separate, Together


def choices(problem: Problem, budget: Budget) -> Ints:
    """Return how many of the groups each host could take a server of."""
    counts = np.zeros(problem.hosts, np.int64)
    for group in problem.wanting:
        budget.check()
        counts += problem.places(group) > 0
    return counts


def essential(problem: Problem, budget: Budget) -> tuple[Ints, int]:
    """Return enough hosts to decide the problem, and their `choices`.

    Hosts that the problem cannot tell apart form a class, and no layout uses
    more of a class than it has servers.
    """
    counts = choices(problem, budget)
    hosts = np.flatnonzero(counts)
    kinds = classes(problem, hosts, budget)
    order = np.argsort(kinds, kind="stable")
    nth = np.arange(len(hosts)) - np.searchsorted(kinds[order], kinds[order])
    kept = np.sort(hosts[order[nth < problem.servers]])
    return kept, int(counts[kept].sum())


def classes(problem: Problem, hosts: Ints, budget: Budget) -> Ints:
    """Number the hosts so that those with one number are interchangeable."""
    # Room beyond what the whole request needs makes no difference.
    needed = problem.demand_of(problem.wanting).tolist()
    most = dict(zip(problem.classes, needed, strict=True))
    features: list[Ints | Mask] = [*problem.usage.features(most)]
    needs = (problem.needs[group] for group in problem.wanting)
    host_filters = (each for need in needs for each in need.host_filters)
    features += (each.passes for each in dict.fromkeys(host_filters))
    features += (
        c.floored[c.level.codes]
        for c in problem.constraints
        if isinstance(c, Band) and c.floored is not None
    )
    for level in dict.fromkeys(c.level for c in problem.constraints):
        if level.name != HOST:
            features.append(level.codes)
            continue
        special = np.zeros(level.size, np.bool_)
        for c in problem.constraints:
            if c.level is level and isinstance(c, Band | Together):
                special[list(c.present)] = True
            elif c.level is level and isinstance(c, Separate):
                special[[domain for domain, _ in c.present]] = True
        features.append(np.where(special[level.codes], level.codes, -1))
    if problem.guests:
        features.append(_by_hardware(problem, hosts, budget))
    kinds = np.zeros(len(hosts), np.int64)
    for feature in features:
        budget.check()
        _, values = np.unique(feature[hosts], return_inverse=True)
        _, kinds = np.unique(kinds * len(hosts) + values, return_inverse=True)
    return kinds


def _by_hardware(problem: Problem, hosts: Ints, budget: Budget) -> Ints:
    orders, numbers = HostOrders(problem), dict[Hashable, int]()
    useful = np.any([problem.places(g) for g in problem.guests], axis=0)
    found = np.full(problem.hosts, -1)
    for host in hosts[useful[hosts]].tolist():
        budget.check()
        found[host] = numbers.setdefault(orders.likeness(host), len(numbers))
    return found


def shortlist(
    problem: Problem, layout: Layout, size: int, budget: Budget
) -> Ints:
    """Return a layout's hosts and about `size` more, from all over the fleet.

    They may have a layout, but their lack of one proves nothing.
    """
    chosen: Mask = np.zeros(problem.hosts, np.bool_)
    useful = chosen.copy()
    share = max(2, size // len(problem.wanting))
    for offset, group in enumerate(problem.wanting):
        budget.check()
        chosen[layout[group]] = True
        fitting = np.flatnonzero(problem.places(group))
        useful[fitting] = True
        stride = max(1, len(fitting) // share)
        chosen[fitting[offset % stride :: stride]] = True
    return np.flatnonzero(useful if useful.sum() <= size else chosen)


def narrowed(layout: Layout, hosts: Ints) -> Layout:
    """Renumber a layout for `problem.on(hosts)`."""
    return [np.searchsorted(hosts, chosen).tolist() for chosen in layout]


def widened(layout: Layout, hosts: Ints) -> Layout:
    """Undo `narrowed`."""
    return [hosts[chosen].tolist() for chosen in layout]
