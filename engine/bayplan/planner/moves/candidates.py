"""Which servers and hosts CP-SAT is given: all that matter, or a few."""

import numpy as np

from bayplan.planner.budget import Budget
from bayplan.planner.moves.search_state import SearchState
from bayplan.planner.moves.task import Task
from bayplan.planner.placement.problem import Floats, Mask

# The hosts that each server may be moved to.
Choices = dict[str, list[int]]


def everything(task: Task, budget: Budget) -> Choices:
    """Leave out only moves that no order of others makes room for.

    So in a cloud that is too full for anyone to begin, nobody has a choice.
    """
    state, inputs = SearchState(task), task.inputs
    hosts = range(len(task.cloud.fleet))
    keys = [*task.leavers, *(k for h in hosts for k in inputs.residents(h))]
    frozen, thawed = dict.fromkeys(keys), list[str]()

    def roomy(key: str) -> Mask:
        budget.check()
        able = task.allowed(key).copy()
        for name, amount in task.demand(key).items():
            able &= state.free(name) >= amount
        for gate in state.gates(key):
            able &= gate.passes
        return able

    def can_leave(key: str) -> bool:
        return any(host != inputs.home(key) for host in _listed(roomy(key)))

    while leaving := list(filter(can_leave, frozen)):
        for key in leaving:
            state.lift(key)
            del frozen[key]
        thawed += leaving
    return {key: _listed(roomy(key)) for key in thawed}


def around(best: SearchState, width: int, budget: Budget) -> Choices:
    """Take the best plan so far, and about `width` hosts that may better it.

    These may hold a better plan, but their lack of one proves nothing.
    """
    task, inputs = best.task, best.inputs
    start = SearchState(task)
    unmended = [
        instance
        for instance in task.mending
        if best.domain_counts(instance).excess()
    ]
    wanting = best.waiting() + [k for t in unmended for k in best.suspects(t)]
    wanting = [key for key in wanting or best.moved if task.allowed(key).any()]
    wanting = wanting[:: len(wanting) // width + 1]
    hosts: set[int] = set()
    for key in wanting:
        budget.check()
        lack = _lack(start, key)
        lack[list(hosts)] = np.inf
        nearest = np.argsort(lack, kind="stable")[: width // len(wanting)]
        hosts.update(nearest.tolist())
    keys = [*task.leavers, *best.moved]
    keys += (
        key for instance in task.mending for key in start.suspects(instance)
    )
    keys += (key for host in sorted(hosts) for key in inputs.residents(host))
    keys += [m for key in keys for t in start.binding(key) for m in t.sides]
    names = {name for key in keys for name in task.demand(key)}
    spare = np.where(task.in_service, np.inf, -np.inf)
    for name in names:
        most = inputs.usable(name).max(initial=1)
        spare = np.minimum(spare, start.free(name) / most)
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
    for gate in state.gates(key):
        lack += ~gate.passes / 2
    for name, left in state.left_after(state.unit(key)[0]).items():
        lack -= np.minimum(left, 0) / state.inputs.usable(name).max(initial=1)
    return lack


def _listed(hosts: Mask) -> list[int]:
    return np.flatnonzero(hosts).tolist()
