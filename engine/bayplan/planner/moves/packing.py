"""Finds hosts for the servers to move by treating them as new servers.

Where they only just fit, the placement search packs far better than CP-SAT
over moves. It is given only caps and affinities, so its answer is a proposal.
"""

from collections.abc import Hashable

import numpy as np

from bayplan.planner.budget import Budget
from bayplan.planner.fit.columns import Mask
from bayplan.planner.fit.host_filters import HostFilter
from bayplan.planner.moves import bounds
from bayplan.planner.moves.search_state import SearchState
from bayplan.planner.moves.task import Task
from bayplan.planner.placement import search
from bayplan.planner.placement.problem import Need, Problem
from bayplan.planner.rules.constraints import Band, Constraint, Together
from bayplan.planner.rules.instances import RuleInstance
from bayplan.planner.rules.rule_types import Kind


def hosts_for(task: Task, budget: Budget) -> dict[str, int]:
    """Return a host for each server that has any, or else for none."""
    state = SearchState(task)
    alike: dict[Hashable, list[str]] = {}
    for key in task.to_place:
        budget.check()
        if not bounds.fits_nowhere(state, key):
            sides = tuple((t, t.sides[key]) for t in state.rules.of(key))
            demand = frozenset(task.demand(key).items())
            cells = task.inputs.guest(key), task.kept_page(key)
            kind = demand, sides, task.allowed(key).tobytes(), cells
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
    classes = sorted({c for keys in groups for c in task.demand(keys[0])})
    needs, joining = [], dict[RuleInstance, list[int]]()
    for number, (key, *others) in enumerate(groups):
        demand = [task.demand(key).get(name, 0) for name in classes]
        filters = HostFilter("", task.allowed(key)), *state.rule_filters(key)
        if task.kept_page(key):
            filters += (HostFilter("", _keeping_pages(state, key)),)
        count, guest = 1 + len(others), task.inputs.guest(key)
        needs.append(Need(key, "", count, np.array(demand), filters, guest))
        for instance in state.rules.of(key):
            joining.setdefault(instance, []).append(number)
    shape = len(classes), len(task.in_service)
    return Problem(
        tuple(classes),
        state.usage.select(classes),
        np.array([state.inputs.usable(n) for n in classes]).reshape(shape),
        tuple(needs),
        tuple(
            _constraint(state, instance, tuple(numbers))
            for instance, numbers in joining.items()
            if instance.hard and instance.kind in (Kind.CAP, Kind.TOGETHER)
        ),
    )


def _keeping_pages(state: SearchState, key: str) -> Mask:
    guest, had = state.inputs.guest(key), state.inputs.claim(key)
    assert guest
    hosts = state.task.allowed(key).copy()
    for host in np.flatnonzero(hosts).tolist():
        hosts[host] = state.inputs.hardware(host).keeps_pages(guest, had)
    return hosts


def _constraint(
    state: SearchState, instance: RuleInstance, groups: tuple[int, ...]
) -> Constraint:
    counts, cause = state.counts(instance), str(instance.key)
    level, present = counts.level, dict(counts.by_domain)
    if counts.kind is Kind.TOGETHER:
        return Together(
            cause=cause, level=level, groups=groups, present=present
        )
    limit = instance.limit
    present = {domain: min(n, limit) for domain, n in present.items()}
    return Band(
        cause=cause, level=level, groups=groups, width=limit, present=present
    )
