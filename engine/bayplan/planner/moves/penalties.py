"""What it costs to move a server to a host that its rules allow."""

import functools
from collections.abc import Iterator

import numpy as np

from bayplan.planner.fit.columns import Ints, Mask
from bayplan.planner.fit.host_usage import NOWHERE
from bayplan.planner.moves import spreading
from bayplan.planner.moves.search_state import SearchState

# A host's own score is from 0 to 1. Each of these outweighs those before it.
_PREFERRED = 2
_SOFT = 1000
_DOWNTIME = 10**7
# The cost of one more move.
MOVE = 1e8


class Penalties:
    def __init__(self, state: SearchState) -> None:
        self._state, self._task = state, state.task

    def of(self, key: str) -> Iterator[Ints]:
        """Yield each penalty for moving a server to each host."""
        state, rules, task = self._state, self._state.rules, self._task
        if state.where(key) != NOWHERE and len(task.operations(key)) > 1:
            for each in task.reachable(key, task.operations(key)[0]):
                yield ~each.passes * np.int64(_DOWNTIME)
        if self.spreads(key):
            server = task.cloud.servers[key]
            yield state.stacks.crowding(server, state.where(key)) * _PREFERRED
        for instance in rules.of(key):
            counts = state.counts(instance)
            source = state.domain(counts.level, key)
            penalties = counts.penalties(instance.sides[key], source)
            if penalties is not None:
                weight = _PREFERRED if instance.hard else _SOFT
                yield (penalties * weight)[counts.level.codes]
        if (softly_exclusive := self._softly_exclusive) is not None:
            owned = any(t in rules.exclusive for t in rules.of(key))
            yield softly_exclusive * np.int64(0 if owned else _SOFT)

    def spreads(self, key: str) -> bool:
        cloud = self._task.cloud
        return spreading.applies(cloud, cloud.servers[key])

    @functools.cached_property
    def _softly_exclusive(self) -> Mask | None:
        """The hosts that soft exclusive rules would keep to themselves."""
        state = self._state
        masks = [
            (counts.as_array() > 0)[counts.level.codes]
            for instance in state.rules.exclusive
            if not instance.hard and (counts := state.counts(instance))
        ]
        return np.logical_or.reduce(masks) if masks else None
