"""Those that need a host as a placement problem, with nobody else moving.

Where they only just fit, the placement search packs far better than CP-SAT
over moves. It is told of caps and affinities, and its answer is only a lead.
"""

from collections.abc import Hashable

import numpy as np

from bayplan.model.rule import RuleType
from bayplan.planner.budget import Budget
from bayplan.planner.moves import bounds
from bayplan.planner.moves.rule_instances import CAPS, RuleInstance
from bayplan.planner.moves.search_state import SearchState
from bayplan.planner.moves.task import Task
from bayplan.planner.placement import search
from bayplan.planner.placement.problem import (
    Band,
    Constraint,
    HostFilter,
    Need,
    Problem,
    Together,
)


def hosts_for(task: Task, budget: Budget) -> dict[str, int]:
    """Return a host for each leaver that is not hopeless, or for none."""
    state = SearchState(task)
    alike: dict[Hashable, list[str]] = {}
    for key in task.leavers:
        budget.check()
        if not bounds.hopeless(state, key):
            sides = tuple((t, t.sides[key]) for t in state.book.of(key))
            demand = frozenset(task.demand(key).items())
            kind = demand, sides, task.allowed(key).tobytes()
            alike.setdefault(kind, []).append(key)
            state.lift(key)
    groups = list(alike.values())
    layout = search.solve(_problem(state, groups), budget, brief=True).layout
    return {
        key: host
        for keys, hosts in zip(groups, layout or (), strict=False)
        for key, host in zip(keys, hosts, strict=True)
    }


def _problem(state: SearchState, groups: list[list[str]]) -> Problem:
    task = state.task
    classes = sorted(
        {name for keys in groups for name in task.demand(keys[0])}
    )
    needs, joining = [], dict[RuleInstance, list[int]]()
    for number, (key, *others) in enumerate(groups):
        demand = [task.demand(key).get(name, 0) for name in classes]
        host_filters = HostFilter("", task.allowed(key)), *state.gates(key)
        needs.append(
            Need(key, "", 1 + len(others), np.array(demand), host_filters)
        )
        for instance in state.book.of(key):
            joining.setdefault(instance, []).append(number)
    shape = len(classes), len(task.in_service)
    return Problem(
        tuple(classes),
        np.array([state.free(n).clip(0) for n in classes]).reshape(shape),
        np.array([state.inputs.usable(n) for n in classes]).reshape(shape),
        tuple(needs),
        tuple(
            _constraint(state, instance, tuple(numbers))
            for instance, numbers in joining.items()
            if instance.hard
            and instance.rule.type in (*CAPS, RuleType.AFFINITY)
        ),
    )


def _constraint(
    state: SearchState, instance: RuleInstance, groups: tuple[int, ...]
) -> Constraint:
    domain_counts, cause = state.domain_counts(instance), str(instance.key)
    level, present = domain_counts.level, dict(domain_counts.counts)
    if domain_counts.type is RuleType.AFFINITY:
        return Together(
            cause=cause, level=level, groups=groups, present=present
        )
    return Band(
        cause=cause,
        level=level,
        groups=groups,
        width=instance.limit,
        present={
            domain: min(n, instance.limit) for domain, n in present.items()
        },
    )
