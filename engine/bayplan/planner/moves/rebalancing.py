"""Free whole hosts, or even the load, within a number of moves."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from bayplan.model.cloud import Cloud
from bayplan.model.moves import (
    DEFAULT_MOVE_OPTIONS,
    MoveOptions,
    MovePlan,
    Purpose,
    RebalanceGoal,
)
from bayplan.model.plan import Outcome, UndecidedReason
from bayplan.model.resources import MEMORY_MB, PCPU, VCPU
from bayplan.planner.budget import Budget, OutOfTime
from bayplan.planner.fit.columns import Floats, Mask
from bayplan.planner.moves import results, spreading
from bayplan.planner.moves.greedy import Greedy
from bayplan.planner.moves.search_inputs import SearchInputs
from bayplan.planner.moves.search_state import SearchState
from bayplan.planner.moves.task import Task

_LOADS = (VCPU, PCPU, MEMORY_MB)
# A move that takes less than this share off a host is not worth its risk.
_LEAST_GAIN = 0.02


def rebalance(
    cloud: Cloud,
    goal: RebalanceGoal,
    moves: int,
    budget: Budget,
    options: MoveOptions = DEFAULT_MOVE_OPTIONS,
) -> MovePlan:
    """Make a good use of so many moves at most. It may not be the best."""
    options = dataclasses.replace(options, allow_downtime=False)
    state = SearchState(Task(SearchInputs(cloud, options)))
    balancer, undecided = _Balancer(state, moves, budget), None
    try:
        if goal is RebalanceGoal.FREE_HOSTS:
            balancer.free_hosts()
        else:
            balancer.even_load()
    except OutOfTime:
        state.undo(balancer.kept)
        undecided = UndecidedReason(
            "time-limit", "A longer time limit may find more moves."
        )
    plan = results.of_moves(Purpose.REBALANCE, state)
    if undecided and not plan.steps:
        plan = dataclasses.replace(plan, outcome=Outcome.UNDECIDED)
    vacated = tuple(sorted(map(state.inputs.name, balancer.freed)))
    plan = dataclasses.replace(plan, undecided=undecided, vacated=vacated)
    return results.verified(cloud, plan)


class _Balancer:
    def __init__(self, state: SearchState, moves: int, budget: Budget) -> None:
        self._state, self._inputs, self._task = state, state.inputs, state.task
        self._max_moves, self._budget = moves, budget
        self.freed: list[int] = []
        # How many of the state's moves are known to be worth making.
        self.kept = 0

    def free_hosts(self) -> None:
        """Empty the hosts with the fewest servers onto others in use."""
        state, inputs = self._state, self._inputs
        greedy = Greedy(state, self._budget, pack=True)
        in_use = self._task.in_service & (inputs.server_counts > 0)
        order = np.lexsort((self._load(), inputs.server_counts))
        for host in order[in_use[order]].tolist():
            keys = inputs.residents(host)
            if self.kept + inputs.server_counts[host] > self._max_moves:
                return
            # Neither a held slot nor an unknown consumer can be moved.
            held = len(keys) < inputs.server_counts[host]
            if held or inputs.with_orphans[host]:
                continue
            if host in state.moved.values():
                continue
            in_use[host] = False
            keys.sort(key=lambda key: -greedy.size(self._task.demand(key)))
            gone = (
                key in state.moved or self._relocate(greedy, key, in_use)
                for key in keys
            )
            if self._keep(all(gone)):
                self.freed.append(host)
            else:
                in_use[host] = True

    def even_load(self) -> None:
        """Relieve the fullest host, for as long as some host can be."""
        greedy = Greedy(self._state, self._budget, pack=False)
        improvable = self._task.in_service.copy()
        while self.kept < self._max_moves and improvable.any():
            host = int(np.where(improvable, self._load(), -1).argmax())
            improvable[host] = self._relieve(greedy, host)

    def _relieve(self, greedy: Greedy, host: int) -> bool:
        """Make the move after which the fuller of its ends is least full."""
        self._budget.check()
        state, before, choices = self._state, self._load(), []
        bar = before[host] - _LEAST_GAIN
        for key in self._inputs.residents(host):
            if key not in state.moved:
                colocated = state.colocated(key)[0]
                there = self._load(colocated)
                here = self._load(colocated, -1)[host]
                least = there[self._task.allowed(key)].min(initial=np.inf)
                if max(here, least) < bar:
                    choices.append((max(here, least), key, there))
        for worst, key, there in sorted(choices, key=lambda each: each[:2]):
            for within in (there <= worst, there < bar):
                if self._relocate(greedy, key, within):
                    ends = [move.host for move in state.moves[self.kept :]]
                    if self._keep(bool(self._load()[ends].max() < bar)):
                        return True
        return False

    def _relocate(self, greedy: Greedy, key: str, within: Mask) -> bool:
        """No move is needed, so none may gather a stack's servers."""
        state, cloud = self._state, self._task.cloud
        if spreading.applies(cloud, server := cloud.servers[key]):
            crowding = state.stacks.crowding(server, home := state.where(key))
            within = within & (crowding <= crowding[home])
        return greedy.relocate(key, within)

    def _keep(self, good: bool) -> bool:
        good = good and len(self._state.moves) <= self._max_moves
        if good:
            self.kept = len(self._state.moves)
        self._state.undo(self.kept)
        return good

    def _load(self, more: Sequence[str] = (), sign: int = 1) -> Floats:
        """Return the share that each host uses of its fullest class."""
        load = np.zeros(len(self._task.in_service))
        for name in _LOADS:
            usable = self._inputs.usable(name)
            used = usable - self._state.usage.free(name)
            used += sign * sum(self._task.demand(k).get(name, 0) for k in more)
            load = np.maximum(load, used / np.maximum(usable, 1))
        return load
