"""Chooses one wave: the lightest hosts, for as long as their servers fit."""

import contextlib
import itertools
import math
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from bayplan.model.campaign import Campaign
from bayplan.model.fleet import HostState
from bayplan.model.policy import Fill
from bayplan.planner.budget import Budget, OutOfTime
from bayplan.planner.campaign.scope import Limits, Service
from bayplan.planner.campaign.targets import Targets
from bayplan.planner.fit.columns import Ints, Mask
from bayplan.planner.moves import in_place
from bayplan.planner.moves.greedy import Greedy
from bayplan.planner.moves.penalties import Penalties
from bayplan.planner.moves.search_inputs import SearchInputs
from bayplan.planner.moves.search_state import SearchState
from bayplan.planner.moves.task import Task

# A wave counts as full once so many hosts in a row could not join it.
_MOST_FAILURES = 150
# How many tight fits a server is offered before every host is considered.
_TRIES = 4
# A server is large from this share of the mean size on the first hosts.
_LARGE, _SAMPLE = 0.8, 100


class Selection:
    """`waiting` has the services that no earlier wave has, by first host.

    A server that goes to one of those hosts has to move again. Those that are
    `staying` are stopped in place.
    """

    def __init__(
        self,
        inputs: SearchInputs,
        waiting: Mapping[int, Service],
        staying: Collection[str],
        campaign: Campaign,
        budget: Budget,
        pack: bool | None,
    ) -> None:
        self._inputs, self._waiting = inputs, waiting
        self._budget, self._pack, self._staying = budget, pack, staying
        self._packs = pack or inputs.cloud.policy.fill is Fill.PACK
        self._limits = Limits(inputs.columns, campaign)
        self._state = SearchState(Task(inputs))
        self._pending = ~inputs.everywhere
        self._pending[[h for each in waiting.values() for h in each]] = True
        self._up = inputs.columns.in_state(HostState.UP)
        self._final = Targets(self._state, self._up & ~self._pending)
        self._any = Targets(self._state, self._up)
        self._chosen = ~inputs.everywhere
        # The hosts that may still join the wave.
        self._open = self._pending.copy()
        # Each service that has joined, with the number of moves before it.
        self._joined: list[tuple[Service, int]] = []
        # The deployments and server groups with a server stopped in place.
        self._off: set[object] = set()
        self.order = self._ordered()
        # The hosts that are too heavy to be emptied soon.
        heavy = ~inputs.everywhere
        heavy[self.order[len(self.order) // 3 :]] = True
        self._heavy = Targets(self._state, heavy & self._up)
        # A server of at least this size tries the heavier hosts first.
        self._large = math.inf
        # How many servers have gone to hosts that are still to be emptied.
        self.detours = 0

    def __bool__(self) -> bool:
        return bool(self._joined)

    def fill(self, detours: float = 0) -> None:
        """Add hosts, and send at most so many servers to unfinished ones."""
        failures, candidates = 0, self._candidates()
        if not (detours or self._final.within.any()):
            candidates = filter(self._is_empty, candidates)
        with contextlib.suppress(OutOfTime):
            for service in candidates:
                joined = self._join(service, detours - self.detours)
                failures = 0 if joined or not self else failures + 1
                if failures > _MOST_FAILURES:
                    break

    def fill_gaps_first(self, detours: int) -> None:
        """Spend the detours on large servers, which gathers the most room."""
        inputs = self._inputs
        keys = [
            k for host in self.order[:_SAMPLE] for k in inputs.residents(host)
        ]
        sizes = [self._final.size(inputs.demand(key)) for key in keys]
        self._large = _LARGE * sum(sizes) / max(1, len(sizes))
        self.fill(detours)
        self._large = math.inf

    def can_open_without_detours(self) -> bool:
        """Say whether some host is finished, or the lightest is empty."""
        return bool(self._final.within.any()) or any(
            self._is_empty(self._waiting[host]) for host in self.order[:1]
        )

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
        takes. A disabled host gives back nothing, and so comes last. With
        `--within`, a domain that is partly done precedes all others.
        """
        inputs, cloud = self._inputs, self._inputs.cloud
        load = np.zeros(len(cloud.fleet))
        for name, used in sorted(cloud.used.items()):
            load += used / inputs.usable(name).max(initial=1)
        needs = self._limits.waves_by_host(self._pending)
        firsts: Ints = np.fromiter(self._waiting, np.int64)
        closed = ~self._up & (load > 0)
        domain = self._limits.within
        untouched = np.bincount(domain, ~self._pending)[domain] == 0
        weight = np.bincount(domain, load * self._pending)[domain]
        critical = self._is_critical(needs)
        keys = (load, closed, ~critical, domain, weight, untouched)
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
        keys = (key for h in service for key in self._inputs.residents(h))
        return all(key in self._staying for key in keys)

    def _join(self, service: Service, detours: float) -> bool:
        """Empty a service's hosts, or change nothing."""
        self._budget.check()
        peers = set(self._stopped_peers(service))
        if not peers.isdisjoint(self._off):
            return False
        state, mark, kept = self._state, len(self._state.moves), False
        # Only these hosts are to be emptied, but the whole wave is closed.
        task = Task(self._inputs, [self._inputs.name(h) for h in service])
        task.vacating = task.vacating | self._chosen
        state.task = task
        try:
            kept = self._empty(task, detours)
        finally:
            if not kept:
                state.undo(mark)
        if kept:
            self._joined.append((service, mark))
            self._chosen = task.vacating
            self._off |= peers
            self._limits.take(service, self._open)
            self.detours += self._detours(mark)
            arrivals = [move.host for move in state.moves[mark:]]
            self._open[[*service, *arrivals]] = False
        return kept

    def _stopped_peers(self, service: Service) -> Iterator[object]:
        """Servers that may stand in for each other stop in different waves."""
        inputs = self._inputs
        for host in service if self._staying else ():
            for key in filter(
                self._staying.__contains__, inputs.residents(host)
            ):
                if in_place.is_running(server := inputs.cloud.servers[key]):
                    yield from filter(None, [server.deployment])
                    yield from (rule.key for rule in inputs.rules.of(key))

    def _empty(self, task: Task, detours: float) -> bool:
        state, mark = self._state, len(self._state.moves)
        keys = [key for key in state.waiting() if key not in self._staying]
        keys.sort(key=lambda key: -self._final.size(task.demand(key)))
        for key in keys:
            if not state.waits(key):
                continue
            if (
                self._final.size(task.demand(key)) >= self._large
                and self._detours(mark) + 1 <= detours
                and not moves_once(state, key)
                and self._relocate(key, self._heavy)
            ) or self._relocate(key, self._final):
                continue
            if (
                self._detours(mark) + 1 > detours
                or moves_once(state, key)
                or not self._relocate(key, self._any)
            ):
                return False
        return True

    def _relocate(self, key: str, targets: Targets) -> bool:
        state, mark = self._state, len(self._state.moves)
        best = targets.best(self._inputs.demand(key))
        if (first := next(best, None)) is None:
            return False
        if self._packs and self._asks_only_for_room(key):
            for host in itertools.islice(
                itertools.chain([first], best), _TRIES
            ):
                if state.admits(key, host):
                    state.move(key, host)
                    break
        if state.waits(key):
            greedy = Greedy(state, self._budget, self._pack)
            greedy.relocate(key, targets.within)
        for move in state.moves[mark:]:
            self._final.arrived(move.host)
            self._any.arrived(move.host)
            self._heavy.arrived(move.host)
        return not state.waits(key)

    def _asks_only_for_room(self, key: str) -> bool:
        """Say whether, of the hosts that admit it, it prefers none."""
        return (
            not self._inputs.uses_hardware(key)
            and all(r.holds_throughout for r in self._inputs.rules.of(key))
            and next(Penalties(self._state).of(key), None) is None
        )

    def _detours(self, mark: int) -> int:
        moves = self._state.moves[mark:]
        return sum(bool(self._pending[move.host]) for move in moves)


def moves_once(state: SearchState, key: str) -> bool:
    """Say whether its move has downtime, or takes other servers along."""
    resumed = state.task.cloud.servers[key].state == "suspended"
    return resumed or bool(state.affinities(key)) or state.task.must_stop(key)
