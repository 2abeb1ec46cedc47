"""Chooses one wave: the lightest hosts, for as long as their servers fit."""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from bayplan.model.campaign import Campaign
from bayplan.model.fleet import HostState
from bayplan.planner.budget import Budget, OutOfTime
from bayplan.planner.campaign import ways_out
from bayplan.planner.campaign.scope import Limits, Service
from bayplan.planner.fit.columns import Ints, Mask
from bayplan.planner.moves.greedy import Greedy
from bayplan.planner.moves.search_inputs import SearchInputs
from bayplan.planner.moves.search_state import SearchState
from bayplan.planner.moves.task import Task

# A wave counts as full once so many hosts in a row could not join it.
_MOST_FAILURES = 150


class Selection:
    """`waiting` has the services that no earlier wave has, by first host.

    A server that goes to one of those hosts has to move again.
    """

    def __init__(
        self,
        inputs: SearchInputs,
        waiting: Mapping[int, Service],
        campaign: Campaign,
        budget: Budget,
        pack: bool | None,
        staying: Collection[str] = (),
    ) -> None:
        # The servers to stop in place, and the peers of this wave's.
        self._staying, self._stopped = staying, set[object]()
        self._inputs, self._waiting = inputs, waiting
        self._budget, self._pack = budget, pack
        self._limits = Limits(inputs.columns, campaign)
        self._state = SearchState(Task(inputs))
        self._pending = ~inputs.everywhere
        self._pending[[h for each in waiting.values() for h in each]] = True
        self._up = inputs.columns.in_state(HostState.UP)
        self._final = self._up & ~self._pending
        self._chosen = ~inputs.everywhere
        # The hosts that may still join the wave.
        self._open = self._pending.copy()
        # Each service that has joined, with the number of moves before it.
        self._joined: list[tuple[Service, int]] = []
        self.order = self._ordered()
        # How many servers have gone to hosts that are still to be emptied.
        self.detours = 0

    def __bool__(self) -> bool:
        return bool(self._joined)

    def fill(self, detours: float = 0) -> None:
        """Add hosts, and send at most so many servers to unfinished ones."""
        failures = 0
        if not (detours or self._final.any()):
            candidates = (s for s in self._candidates() if self._is_empty(s))
        else:
            candidates = self._candidates()
        with contextlib.suppress(OutOfTime):
            for service in candidates:
                joined = self._join(service, detours - self.detours)
                failures = 0 if joined or not self else failures + 1
                if failures > _MOST_FAILURES:
                    break

    def result(self) -> SearchState | None:
        """Return the wave's moves, as those of one drain of all its hosts.

        A spread is owed nothing by a domain that the wave closes, so the
        hosts together may worsen one that each alone did not.
        """
        joined, moves = self._joined, self._state.moves
        while joined:
            names = [self._inputs.name(h) for each, _ in joined for h in each]
            state = SearchState(Task(self._inputs, names)).replay(moves)
            if not state.worsened():
                return state
            half = len(joined) // 2
            joined, moves = joined[:half], moves[: joined[half][1]]
        return None

    def _ordered(self) -> list[int]:
        """Put the lightest first, as each gives back the most room.

        Before them come the domains whose limits decide how long it all
        takes. A disabled host gives back nothing, and so comes last.
        """
        inputs, cloud = self._inputs, self._inputs.cloud
        load = np.zeros(len(cloud.fleet))
        for name, used in sorted(cloud.used.items()):
            load += used / inputs.usable(name).max(initial=1)
        needs = self._limits.waves_by_host(self._pending)
        firsts: Ints = np.fromiter(self._waiting, np.int64)
        closed = ~self._up & (load > 0)
        keys = (load, closed, ~self._is_critical(needs))
        order = firsts[np.lexsort([key[firsts] for key in keys])]
        return list(order.tolist())

    def _is_critical(self, needs: Ints) -> Mask:
        critical = ~self._inputs.everywhere
        for codes, most in self._limits.caps[:-1]:
            sizes = np.bincount(codes[self._pending], minlength=len(codes) + 1)
            critical |= sizes[codes] > most * (needs.max() - 1)
        return critical

    def _candidates(self) -> Iterator[Service]:
        rest = np.array(self.order, np.int64)
        while len(rest := rest[self._open[rest]]):
            # Whole domains close at once, so look again after each batch.
            batch, rest = rest[:256].tolist(), rest[256:]
            for service in map(self._waiting.__getitem__, batch):
                is_open = all(self._open[host] for host in service)
                if is_open and self._limits.admit(service):
                    yield service

    def _is_empty(self, service: Service) -> bool:
        return not any(map(self._inputs.residents, service))

    def _join(self, service: Service, detours: float) -> bool:
        """Empty a service's hosts, or change nothing."""
        self._budget.check()
        state, mark, kept = self._state, len(self._state.moves), False
        # Only these hosts are to be emptied, but the whole wave is closed.
        task = Task(self._inputs, [self._inputs.name(h) for h in service])
        task.vacating = task.vacating | self._chosen
        stays = (key for key in task.to_place if key in self._staying)
        # Servers that may stand in for each other are not off together.
        if (peers := ways_out.peers(self._inputs, stays)) & self._stopped:
            return False
        state.task = task
        try:
            kept = self._empty(task, detours)
        finally:
            if not kept:
                state.undo(mark)
        if kept:
            self._joined.append((service, mark))
            self._chosen = task.vacating
            self._stopped |= peers
            self._limits.take(service, self._open)
            self.detours += self._detours(mark)
            arrivals = [move.host for move in state.moves[mark:]]
            self._open[[*service, *arrivals]] = False
        return kept

    def _empty(self, task: Task, detours: float) -> bool:
        state, mark = self._state, len(self._state.moves)
        greedy = Greedy(state, self._budget, self._pack)
        keys: Sequence[str] = sorted(
            state.waiting(), key=lambda key: -greedy.size(task.demand(key))
        )
        for key in keys:
            if not state.waits(key) or key in self._staying:
                continue
            if self._has_room(key) and greedy.relocate(key, self._final):
                continue
            if (
                self._detours(mark) + 1 > detours
                or moves_once(state, key)
                or not greedy.relocate(key, self._up)
            ):
                return False
        return True

    def _has_room(self, key: str) -> bool:
        """Most attempts fail for this reason, which is quick to find."""
        fits = self._state.usage.fits(self._inputs.demand(key))
        return bool((fits & self._final).any())

    def _detours(self, mark: int) -> int:
        moves = self._state.moves[mark:]
        return sum(bool(self._pending[move.host]) for move in moves)


def moves_once(state: SearchState, key: str) -> bool:
    """Say whether its move has downtime, or takes other servers along."""
    return bool(state.affinities(key)) or state.task.must_stop(key)
