"""Lower bounds on the score of any move plan, found by counting."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np

from bayplan.planner.budget import Budget
from bayplan.planner.fit.host_usage import NOWHERE
from bayplan.planner.moves.guests.hardware_room import Lack
from bayplan.planner.moves.search_state import Score, SearchState
from bayplan.planner.moves.task import Task
from bayplan.planner.rules.instances import RuleInstance
from bayplan.planner.rules.rule_types import Kind

# At least this many of these servers must be stranded, or must move.
_Bound = tuple[int, Collection[str]]


def least(task: Task, found: Score, budget: Budget) -> Score:
    """Return a lower bound, skipping the parts that `found` has at 0."""
    state, stranded = SearchState(task), 0
    existing = sum(task.inputs.home(key) != NOWHERE for key in task.to_place)
    everyone = found.stranded == existing == len(task.to_place)
    if found.stranded and everyone and task.inputs.too_full_to_move:
        stranded = existing
    elif found.stranded:
        able = []
        for key in task.to_place:
            budget.check()
            if not fits_nowhere(state, key):
                able.append(key)
        stranded = len(task.to_place) - len(able)
        capped = _disjoint(_beyond_caps(state, able, budget))
        stranded += max(capped, _beyond_room(state, able))
    left = {
        instance: _unavoidable(task, instance, budget) if found.excess else 0
        for instance in task.to_repair
    }
    moves = max(0, existing - stranded) + _disjoint(_repair_moves(state, left))
    return Score(stranded, sum(left.values()), moves)


def with_evictions(task: Task, budget: Budget) -> int:
    """Count the moves, with those that make room for the hardest server."""
    state, inputs = SearchState(task), task.inputs
    guests = list(filter(None, map(inputs.guest, task.to_place)))
    most = min(
        1, inputs.room.beyond(guests, task.in_service, others_move=False)
    )
    seen = set()
    for key in task.to_place:
        budget.check()
        able, demand = task.allowed(key), task.demand(key)
        # The task keeps one copy of equal masks.
        kind = id(able), frozenset(demand.items()), inputs.guest(key)
        if kind in seen:
            continue
        seen.add(kind)
        short = ~inputs.everywhere
        if guest := inputs.guest(key):
            short = inputs.room.lacks(guest) >= Lack.CELLS
            short &= ~inputs.room.inferred
        if (able & state.usage.fits(demand) & ~short).any():
            continue
        lacks = {c: n - state.usage.free(c) for c, n in demand.items()}
        counts = [
            (inputs.freeable(name) < lack[:, None]).sum(axis=1)
            for name, lack in lacks.items()
        ]
        if able.any():
            most = max(most, int(np.max([*counts, short], axis=0)[able].min()))
    return most + sum(inputs.home(key) != NOWHERE for key in task.to_place)


def fits_nowhere(state: SearchState, key: str) -> bool:
    """Say whether no host would take it, even if all others left."""
    task, keys = state.task, state.colocated(key)[0]
    if len({state.inputs.home(member) for member in keys}) > 1:
        keys = [key]
    able = np.logical_and.reduce([task.allowed(member) for member in keys])
    for name in task.demand(key):
        needed = sum(task.demand(member).get(name, 0) for member in keys)
        able &= task.inputs.usable(name) >= needed
    return not able.any()


def _disjoint(bounds: Iterable[_Bound]) -> int:
    total, counted = 0, set[str]()
    for count, keys in sorted(bounds, key=lambda bound: -bound[0]):
        if count > 0 and counted.isdisjoint(keys):
            total += count
            counted.update(keys)
    return total


def _beyond_room(state: SearchState, keys: Collection[str]) -> int:
    """Count the servers that the whole cloud lacks room for."""
    task, inputs = state.task, state.inputs
    guests = list(filter(None, map(inputs.guest, keys)))
    most = inputs.room.beyond(guests, task.in_service, others_move=True)
    for name in {name for key in keys for name in task.demand(key)}:
        room = np.maximum(state.usage.free(name), 0)[task.in_service].sum()
        sizes = sorted(task.demand(key).get(name, 0) for key in keys)
        most = max(most, int(np.count_nonzero(np.cumsum(sizes) > room)))
    return most


def _beyond_caps(
    state: SearchState, keys: Collection[str], budget: Budget
) -> Iterator[_Bound]:
    task = state.task
    going: dict[RuleInstance, list[str]] = {}
    for key in keys:
        for instance in state.rules.of(key):
            if instance.hard and instance.kind is Kind.CAP:
                going.setdefault(instance, []).append(key)
    for instance, members in going.items():
        budget.check()
        counts = state.counts(instance)
        hosts = np.logical_or.reduce([task.allowed(k) for k in instance.sides])
        domains = counts.level.total(hosts) > 0
        headroom = instance.limit - counts.as_array()
        places = np.maximum(headroom, 0)[domains].sum()
        # Members that are already in such a domain need no further place.
        homes = (state.domain(counts.level, key) for key in members)
        outside = sum(home is None or not domains[home] for home in homes)
        yield outside - int(places), members


def _unavoidable(task: Task, instance: RuleInstance, budget: Budget) -> int:
    """Return the excess that a rule keeps wherever its members go."""
    if instance.kind is Kind.SPREAD:
        return 0
    state = SearchState(task)
    counts, over_limit = state.counts(instance), 0
    if instance.kind is Kind.CAP:
        hosts = np.logical_or.reduce([task.allowed(k) for k in instance.sides])
        domains = counts.level.total(hosts) + counts.as_array() > 0
        over_limit = counts.total - instance.limit * int(domains[:-1].sum())
    for key in dict.fromkeys([*state.violators(instance), *instance.sides]):
        budget.check()
        if task.allowed(key).any():
            state.lift(key)
    return max(over_limit, counts.excess())


def _repair_moves(
    state: SearchState, unavoidable: dict[RuleInstance, int]
) -> Iterator[_Bound]:
    """Count the moves that repairs need, beyond those of `to_place`."""
    to_place = state.task.to_place
    for key in to_place if unavoidable else ():
        state.lift(key)
    for instance, left in unavoidable.items():
        excess = state.counts(instance).excess()
        if instance.kind is Kind.SPREAD:
            leaving = len(to_place.keys() & instance.sides)
            excess = state.initial_excess(instance) - leaving
        yield excess - left, {*instance.sides, *state.violators(instance)}
