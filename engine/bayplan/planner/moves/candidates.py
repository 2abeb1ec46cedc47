"""Which servers and hosts CP-SAT is given: all that matter, or a few."""

import numpy as np

from bayplan.planner.budget import Budget
from bayplan.planner.fit.columns import Floats, Mask
from bayplan.planner.fit.host_filters import passing
from bayplan.planner.moves.guests.hardware_room import LACK_COSTS
from bayplan.planner.moves.search_state import SearchState
from bayplan.planner.moves.task import Task

# The hosts that each server may be moved to.
Choices = dict[str, list[int]]


def everything(task: Task, budget: Budget) -> Choices:
    """Return every move that some sequence of other moves makes possible.

    The result is empty in a cloud that is too full for any first move.
    """
    state, inputs = SearchState(task), task.inputs
    hosts = range(len(task.cloud.fleet))
    keys = [*task.to_place, *(k for h in hosts for k in inputs.residents(h))]
    blocked, movable = dict.fromkeys(keys), list[str]()

    def targets(key: str) -> Mask:
        budget.check()
        able = task.allowed(key) & state.usage.fits(task.demand(key))
        # Once lifted, it may still move within the domain that it began in.
        return passing(able, state.rule_filters(key, inputs.home(key)))

    def can_leave(key: str) -> bool:
        return any(host != inputs.home(key) for host in _listed(targets(key)))

    while leaving := list(filter(can_leave, blocked)):
        for key in leaving:
            state.lift(key)
            del blocked[key]
        movable += leaving
    return {key: _listed(targets(key)) for key in movable}


def around(best: SearchState, width: int, budget: Budget) -> Choices:
    """Take the best plan so far, and about `width` hosts that may better it.

    These may hold a better plan, but their lack of one proves nothing.
    """
    task, inputs = best.task, best.inputs
    start = SearchState(task)
    broken = [t for t in task.to_repair if best.counts(t).excess()]
    stuck = best.waiting() + [k for t in broken for k in best.violators(t)]
    stuck = [key for key in stuck or best.moved if task.allowed(key).any()]
    stuck = stuck[:: len(stuck) // width + 1]
    hosts: set[int] = set()
    for key in stuck:
        budget.check()
        lack = _lack(start, key)
        lack[list(hosts)] = np.inf
        nearest = np.argsort(lack, kind="stable")[: width // len(stuck)]
        hosts.update(nearest.tolist())
    keys = [*task.to_place, *best.moved]
    keys += (key for each in task.to_repair for key in start.violators(each))
    keys += (key for host in sorted(hosts) for key in inputs.residents(host))
    keys += [m for key in keys for t in start.affinities(key) for m in t.sides]
    names = {name for key in keys for name in task.demand(key)}
    spare = np.where(task.in_service, np.inf, -np.inf)
    for name in names:
        most = inputs.usable(name).max(initial=1)
        spare = np.minimum(spare, start.usage.free(name) / most)
    hosts.update(np.argsort(-spare, kind="stable")[:width].tolist())
    choices = {}
    for key in dict.fromkeys(keys):
        budget.check()
        near, allowed = sorted(hosts | {best.where(key)}), task.allowed(key)
        if able := [host for host in near if host >= 0 and allowed[host]]:
            choices[key] = able
    return choices


def _lack(state: SearchState, key: str) -> Floats:
    """Return how far each host is from taking a server."""
    lack = np.where(state.task.allowed(key), 0.0, np.inf)
    for host_filter in state.rule_filters(key):
        lack += ~host_filter.passes / 2
    for name, left in state.fits(state.colocated(key)[0])[1].items():
        lack -= np.minimum(left, 0) / state.inputs.usable(name).max(initial=1)
    if state.inputs.uses_hardware(key):
        lack += LACK_COSTS[state.hardware.lacks([key])]
    return lack


def _listed(hosts: Mask) -> list[int]:
    return np.flatnonzero(hosts).tolist()
