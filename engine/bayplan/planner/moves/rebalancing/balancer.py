"""What every aim shares: the moves so far, and which of them to keep."""

from collections.abc import Sequence

import numpy as np

from bayplan.model.resources import MEMORY_MB, PCPU, VCPU
from bayplan.planner.budget import Budget
from bayplan.planner.fit.columns import Floats, Mask
from bayplan.planner.moves import spreading
from bayplan.planner.moves.greedy import Greedy
from bayplan.planner.moves.search_state import SearchState

_LOADS = (VCPU, PCPU, MEMORY_MB)


class Balancer:
    def __init__(self, state: SearchState, moves: int, budget: Budget) -> None:
        self.state, self.inputs, self.task = state, state.inputs, state.task
        self.max_moves, self.budget = moves, budget
        self.freed: list[int] = []
        # How many of the state's moves are known to be worth making.
        self.kept = 0

    def relocate(self, greedy: Greedy, key: str, within: Mask) -> bool:
        """No move is needed, so none may gather a stack's servers."""
        state, cloud = self.state, self.task.cloud
        if spreading.applies(cloud, server := cloud.servers[key]):
            crowding = state.stacks.crowding(server, home := state.where(key))
            within = within & (crowding <= crowding[home])
        return greedy.relocate(key, within)

    def keep(self, good: bool) -> bool:
        good = good and len(self.state.moves) <= self.max_moves
        if good:
            self.kept = len(self.state.moves)
        self.state.undo(self.kept)
        return good

    def load(self, more: Sequence[str] = (), sign: int = 1) -> Floats:
        """Return the share that each host uses of its fullest class."""
        load = np.zeros(len(self.task.in_service))
        for name in _LOADS:
            usable = self.inputs.usable(name)
            used = usable - self.state.usage.free(name)
            used += sign * sum(self.task.demand(k).get(name, 0) for k in more)
            load = np.maximum(load, used / np.maximum(usable, 1))
        return load
