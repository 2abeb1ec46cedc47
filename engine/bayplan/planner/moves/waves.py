"""Turns the hosts that a search has proposed into moves in a safe order."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from bayplan.planner.budget import Budget
from bayplan.planner.moves.search_state import SearchState
from bayplan.planner.moves.task import Task


def followed(
    task: Task, waves: Sequence[Mapping[str, int]], budget: Budget
) -> SearchState | None:
    """Carry out waves of moves, if a safe order is easy to find."""
    state = SearchState(task)
    for targets in waves:
        if not _Wave(state, targets, budget).run():
            return None
    return None if state.worsened() else state


class _Wave:
    def __init__(
        self, state: SearchState, targets: Mapping[str, int], budget: Budget
    ) -> None:
        self._state, self._targets, self._budget = state, targets, budget
        self._keys = [k for k, to in targets.items() if to != state.where(k)]
        # By host: the servers with cells or devices that come, and that go.
        self._coming: dict[int, list[str]] = defaultdict(list)
        self._going: dict[int, list[str]] = defaultdict(list)
        for key in filter(state.inputs.uses_hardware, self._keys):
            self._coming[targets[key]].append(key)
            self._going[state.where(key)].append(key)

    def run(self) -> bool:
        pending = self._keys
        while pending:
            left = [key for key in pending if not self._go(key)]
            if len(left) == len(pending):
                return False
            pending = left
        return True

    def _go(self, key: str) -> bool:
        self._budget.check()
        state, host = self._state, self._targets[key]
        mark, keys = len(state.moves), [key]
        keys += (
            m for t in state.rules.of(key) if t.nova_affinity for m in t.sides
        )
        for member in keys:
            if self._targets.get(member) == host != state.where(member):
                if not state.admits(member, host):
                    state.undo(mark)
                    return False
                state.move(member, host)
        if state.inputs.uses_hardware(key) and not self._rest_fits(host):
            state.undo(mark)
            return False
        return True

    def _rest_fits(self, host: int) -> bool:
        """Say whether the cells that Nova has just given leave enough."""
        state = self._state
        rest = [key for key in self._coming[host] if state.where(key) != host]
        going = [key for key in self._going[host] if state.where(key) == host]
        return not rest or any(
            state.hardware.order(rest, host, leaving) is not None
            for leaving in (going, ())
        )
