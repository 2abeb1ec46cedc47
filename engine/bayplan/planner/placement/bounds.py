"""Counting arguments: quick proofs that no layout exists.

Each one overstates the room, so a shortage that it finds is certain.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from bayplan.model.fleet import HOST
from bayplan.planner.budget import Budget
from bayplan.planner.fit import measures
from bayplan.planner.fit.columns import Ints
from bayplan.planner.fit.host_usage import HostUsage
from bayplan.planner.placement.problem import Problem
from bayplan.planner.rules.constraint_costs import tally_for
from bayplan.planner.rules.constraints import (
    Avoid,
    Band,
    Constraint,
    Separate,
    Together,
)


@dataclass(frozen=True)
class Shortage:
    """Some groups need more places, domains or resources than there are."""

    groups: tuple[int, ...]
    needed: int
    available: int
    constraint: Constraint | None = None
    resource_class: str | None = None


def shortage(problem: Problem, budget: Budget) -> Shortage | None:
    """Find a proof, the simplest kind first."""
    for count in (_by_group, _by_rule, _by_class, _by_size, _by_hardware):
        for found in count(problem, budget):
            if found.available < found.needed:
                return found
    return None


def lacking(
    problem: Problem, together: Together, usage: HostUsage, budget: Budget
) -> Ints:
    """Return how many new members each domain surely has no room for."""
    level, groups = together.level, together.groups
    count = problem.count_of(groups)
    short = np.zeros(level.size, np.int64)
    for group in groups:
        budget.check()
        places = level.total(problem.places(group, usage))
        short += np.maximum(problem.needs[group].count - places, 0)
    places = _places(problem, groups, usage, budget)
    short = np.maximum(short, count - level.total(places))
    free = map(usage.free, problem.classes)
    for row, needed in zip(free, problem.demand_of(groups), strict=True):
        short = np.maximum(short, level.total(row * (places > 0)) < needed)
    for band in dict.fromkeys(b for g in groups for b in problem.bands_of[g]):
        both = {*groups} & {*band.groups}
        # Count each piece that the two levels cut the hosts into.
        pieces, piece_of = np.unique(
            level.codes * band.level.size + band.level.codes,
            return_inverse=True,
        )
        room = np.bincount(piece_of, _places(problem, both, usage, budget))
        room = np.minimum(room, _headroom(band)[pieces % band.level.size])
        fit = np.bincount(pieces // band.level.size, room, level.size)
        over = problem.count_of(both) - fit.astype(np.int64)
        short = np.maximum(short, over)
    return short


def least_soft_cost(problem: Problem, budget: Budget) -> int:
    """Return a cost of the soft constraints that no layout gets under."""
    total = 0
    for constraint in problem.constraints:
        if not constraint.weight:
            continue
        groups, tally = constraint.groups, tally_for(constraint)
        count = problem.count_of(groups)
        by_host = _places(problem, groups, problem.usage, budget)
        places = constraint.level.total(by_host)
        if isinstance(constraint, Band):
            tally.counts += _evenly(count, tally.counts, places)
            least = tally.cost()
        elif isinstance(constraint, Together):
            short = lacking(problem, constraint, problem.usage, budget)
            elsewhere = (short - tally.counts)[:-1].min(initial=count)
            least = int(elsewhere + tally.counts.sum())
        elif isinstance(constraint, Avoid):
            least = max(0, count - int(places[0]))
        else:
            least = tally.cost()
        total += constraint.weight * least
    return total


def _evenly(count: int, present: Ints, places: Ints) -> Ints:
    """Share servers out so that the domains end as level as they can."""
    low, high = 0, int(present.max()) + count
    while low < high:
        middle = (low + high + 1) // 2
        if np.clip(middle - present, 0, places).sum() <= count:
            low = middle
        else:
            high = middle - 1
    shares = np.clip(low - present, 0, places)
    open_ = np.flatnonzero((shares < places) & (present + shares == low))
    shares[open_[: count - shares.sum()]] += 1
    return shares


def _by_group(problem: Problem, budget: Budget) -> Iterator[Shortage]:
    for group in problem.wanting:
        budget.check()
        places = problem.places(group)
        shared = problem.usage.servers(problem.amounts[group], places)
        fit = min(shared.values(), default=int(places.sum()))
        yield Shortage((group,), problem.needs[group].count, fit)


def _by_rule(problem: Problem, budget: Budget) -> Iterator[Shortage]:
    for constraint in problem.hard:
        budget.check()
        groups = tuple(g for g in constraint.groups if problem.needs[g].count)
        count = problem.count_of(groups)
        if isinstance(constraint, Together):
            short = lacking(problem, constraint, problem.usage, budget).min()
            yield Shortage(groups, count, count - int(short), constraint)
        elif isinstance(constraint, Band):
            parts = [groups, *((g,) for g in groups if len(groups) > 1)]
            for part in parts:
                whole = part is groups
                fit = _within_band(problem, constraint, part, whole, budget)
                yield Shortage(part, problem.count_of(part), fit, constraint)
        elif isinstance(constraint, Separate):
            sides = len({constraint.side[group] for group in groups})
            # An exclusive rule's second side may use unlabelled hosts.
            if sides > 2:
                places = _places(problem, groups, problem.usage, budget)
                usable = np.count_nonzero(constraint.level.total(places))
                yield Shortage(groups, sides, int(usable), constraint)


def _within_band(
    problem: Problem,
    band: Band,
    groups: Collection[int],
    whole: bool,
    budget: Budget,
) -> int:
    places = band.level.total(_places(problem, groups, problem.usage, budget))
    headroom = _headroom(band)
    if whole and band.floored is not None and band.floored.any():
        # The domain that can have fewest holds all the others down.
        present = tally_for(band).counts
        ceiling = (present + places)[band.floored].min() + band.width
        if present.max() > min(ceiling, band.ceiling):
            return 0
        headroom = np.minimum(headroom, ceiling - present)
    return int(np.minimum(places, headroom).sum())


def _by_class(problem: Problem, budget: Budget) -> Iterator[Shortage]:
    useful = np.zeros(problem.free.shape, np.bool_)
    for group in problem.wanting:
        asked = problem.needs[group].demand > 0
        useful[asked] |= problem.places(group) > 0
        budget.check()
    needed = problem.demand_of(problem.wanting).tolist()
    free = map(problem.usage.total, problem.classes, useful)
    for name, need, have in zip(problem.classes, needed, free, strict=True):
        yield Shortage(problem.wanting, need, have, resource_class=name)


def _by_size(problem: Problem, budget: Budget) -> Iterator[Shortage]:
    """Servers that are at least as large as one flavor share its places."""
    groups = np.array(problem.wanting, np.int64)
    demands = np.array([problem.needs[g].demand for g in groups])
    counts = np.array([problem.needs[g].count for g in groups])
    anywhere = np.zeros(problem.hosts, np.bool_)
    for group in groups:
        budget.check()
        anywhere |= problem.allowed(group)
    free = problem.free[:, anywhere]
    for size in np.unique(demands, axis=0):
        budget.check()
        if size.any():
            larger = (demands >= size).all(axis=1)
            places = (free[size > 0] // size[size > 0, None]).min(axis=0)
            yield Shortage(
                tuple(groups[larger].tolist()),
                int(counts[larger].sum()),
                int(places.sum()),
            )


def _by_hardware(problem: Problem, budget: Budget) -> Iterator[Shortage]:
    """Count each measure over all guests, and then the places in cells."""
    if len(problem.guests) < 2:
        return
    guests, usage, kinds = problem.guests, problem.usage, problem.measures
    useful = {group: problem.places(group) > 0 for group in guests}
    for measure in kinds:
        budget.check()
        asked = problem.asked(measure).tolist()
        groups = tuple(g for g in guests if asked[g])
        hosts = np.any([useful[g] for g in groups], axis=0)
        yield Shortage(
            groups,
            sum(asked[g] * problem.needs[g].count for g in groups),
            int(usage.table(measure)[0, hosts].sum()),
            resource_class=str(measure),
        )
    unknown = usage.table(measures.KNOWN)[0] == measures.UNLIMITED
    parts = {g: measures.parts(guests[g], kinds) for g in guests}
    for size in dict.fromkeys(part for g in guests for part in parts[g]):
        budget.check()
        rows = [at for at, n in enumerate(size) if n]
        # A cell's parts take no more of these places than the cell has.
        taken = {
            g: sum(
                min((p[r] // size[r] for r in rows), default=0) for p in own
            )
            for g, own in parts.items()
        }
        groups = tuple(g for g in guests if taken[g])
        hosts = np.any([useful[g] for g in groups], axis=0)
        if groups and not (hosts & unknown).any():
            fits = [usage.table(kinds[r])[1:, hosts] // size[r] for r in rows]
            like = next(g for g in groups if size in parts[g])
            yield Shortage(
                groups,
                sum(taken[g] * problem.needs[g].count for g in groups),
                int(np.min(fits, axis=0).sum()),
                resource_class="places in NUMA cells, each the size that "
                f"{problem.needs[like].flavor} takes",
            )


def _places(
    problem: Problem, groups: Collection[int], usage: HostUsage, budget: Budget
) -> Ints:
    """Return how many servers of these groups each host could take."""
    groups = [group for group in groups if problem.needs[group].count]
    places = np.zeros(problem.hosts, np.int64)
    for group in groups:
        budget.check()
        places += problem.places(group, usage)
    if len(groups) > 1:
        least = np.min([problem.needs[g].demand for g in groups], axis=0)
        for name, n in zip(problem.classes, least.tolist(), strict=True):
            if n:
                np.minimum(places, usage.free(name) // n, out=places)
    for band in problem.bands_of[groups[0]] if groups else ():
        if band.level.name == HOST and (
            len(groups) == 1 or set(groups).issubset(band.groups)
        ):
            np.minimum(places, _headroom(band)[band.level.codes], out=places)
    return places


def _headroom(band: Band) -> Ints:
    return np.maximum(band.ceiling - tally_for(band).counts, 0)
