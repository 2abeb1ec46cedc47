"""Counting arguments: a score that no plan gets under."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np

from bayplan.model.rule import RuleType
from bayplan.planner.budget import Budget
from bayplan.planner.moves.rule_instances import CAPS, RuleInstance
from bayplan.planner.moves.search_inputs import NOWHERE
from bayplan.planner.moves.search_state import Score, SearchState
from bayplan.planner.moves.task import Task

# So many of these servers are sure to be stranded, or to move.
_Claim = tuple[int, Collection[str]]


def least(task: Task, found: Score, budget: Budget) -> Score:
    """Take no trouble over a part of the score that `found` has at 0."""
    state, stranded = SearchState(task), 0
    if found.stranded:
        able = []
        for key in task.leavers:
            budget.check()
            if not hopeless(state, key):
                able.append(key)
        stranded = len(task.leavers) - len(able)
        capped = _disjoint(_beyond_caps(state, able, budget))
        stranded += max(capped, _beyond_room(state, able))
    lasting = {
        instance: _lasting(task, instance, budget) if found.excess else 0
        for instance in task.mending
    }
    homed = sum(task.inputs.home(key) != NOWHERE for key in task.leavers)
    moves = max(0, homed - stranded) + _disjoint(_mending(state, lasting))
    return Score(stranded, sum(lasting.values()), moves)


def with_evictions(task: Task, budget: Budget) -> int:
    """Count the leavers' moves, and those that the hardest needs for room."""
    state, inputs, most = SearchState(task), task.inputs, 0
    for key in task.leavers:
        budget.check()
        able, lacks = task.allowed(key), {}
        for name, amount in task.demand(key).items():
            lacks[name] = amount - state.free(name)
        if (able & np.all([lack <= 0 for lack in lacks.values()], 0)).any():
            continue
        counts = [
            (inputs.freeable(name) < lack[:, None]).sum(axis=1)
            for name, lack in lacks.items()
        ]
        if able.any():
            most = max(most, int(np.max(counts, axis=0)[able].min()))
    return most + sum(inputs.home(key) != NOWHERE for key in task.leavers)


def hopeless(state: SearchState, key: str) -> bool:
    """Say whether no host would take it, even if all others left."""
    task, unit = state.task, state.unit(key)[0]
    if len({state.inputs.home(member) for member in unit}) > 1:
        unit = [key]
    able = np.logical_and.reduce([task.allowed(member) for member in unit])
    for name in task.demand(key):
        needed = sum(task.demand(member).get(name, 0) for member in unit)
        able &= task.inputs.usable(name) >= needed
    return not able.any()


def _disjoint(claims: Iterable[_Claim]) -> int:
    total, counted = 0, set[str]()
    for count, keys in sorted(claims, key=lambda claim: -claim[0]):
        if count > 0 and counted.isdisjoint(keys):
            total += count
            counted.update(keys)
    return total


def _beyond_room(state: SearchState, keys: Collection[str]) -> int:
    """Count those that the whole cloud lacks room for, the largest first."""
    task, most = state.task, 0
    for name in {name for key in keys for name in task.demand(key)}:
        room = np.maximum(state.free(name), 0)[task.in_service].sum()
        sizes = sorted(task.demand(key).get(name, 0) for key in keys)
        most = max(most, int(np.count_nonzero(np.cumsum(sizes) > room)))
    return most


def _beyond_caps(
    state: SearchState, keys: Collection[str], budget: Budget
) -> Iterator[_Claim]:
    task = state.task
    going: dict[RuleInstance, list[str]] = {}
    for key in keys:
        for instance in state.book.of(key):
            if instance.hard and instance.rule.type in CAPS:
                going.setdefault(instance, []).append(key)
    for instance, members in going.items():
        budget.check()
        domain_counts = state.domain_counts(instance)
        hosts = np.logical_or.reduce([task.allowed(k) for k in instance.sides])
        domains = domain_counts.level.total(hosts) > 0
        seats = np.maximum(instance.limit - domain_counts.as_array(), 0)[
            domains
        ].sum()
        # Those that are in such a domain already have a seat there.
        homes = (state.domain(domain_counts.level, key) for key in members)
        outside = sum(home is None or not domains[home] for home in homes)
        yield outside - int(seats), members


def _lasting(task: Task, instance: RuleInstance, budget: Budget) -> int:
    """Return an excess that a tie has wherever its members go."""
    if instance.rule.type is RuleType.SPREAD:
        return 0
    state = SearchState(task)
    domain_counts, crammed = state.domain_counts(instance), 0
    if instance.rule.type in CAPS:
        hosts = np.logical_or.reduce([task.allowed(k) for k in instance.sides])
        domains = (
            domain_counts.level.total(hosts) + domain_counts.as_array() > 0
        )
        crammed = domain_counts.total - instance.limit * int(
            domains[:-1].sum()
        )
    for key in dict.fromkeys([*state.suspects(instance), *instance.sides]):
        budget.check()
        if task.allowed(key).any():
            state.lift(key)
    return max(crammed, domain_counts.excess())


def _mending(
    state: SearchState, lasting: dict[RuleInstance, int]
) -> Iterator[_Claim]:
    """Count the moves that mending needs, beside those of the leavers."""
    leavers = state.task.leavers
    for key in leavers if lasting else ():
        state.lift(key)
    for instance, left in lasting.items():
        excess = state.domain_counts(instance).excess()
        if instance.rule.type is RuleType.SPREAD:
            excess = state.ceiling(instance) - len(
                leavers.keys() & instance.sides
            )
        yield excess - left, {*instance.sides, *state.suspects(instance)}
