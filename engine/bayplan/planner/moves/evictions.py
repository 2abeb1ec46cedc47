"""Estimates how many servers must leave each host to make room on it.

In a crowded cloud the host that lacks least is seldom the best one, because
its servers may be too large for the room that is left elsewhere.
"""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from bayplan.model.resources import Amounts
from bayplan.planner.fit.columns import Floats, Ints, Mask
from bayplan.planner.moves.search_state import SearchState, TrialMove

# Hosts are estimated in batches of these sizes, those that lack least first.
_BATCHES = (16, 256, 1024, 4096)


class Evictions:
    """Counts room alone, so only an attempt shows what the rules allow."""

    def __init__(self, state: SearchState) -> None:
        self._state, self._task = state, state.task
        # The distinct demands. The first stands for no server.
        self._demands: list[Amounts] = [{}]
        self._numbers: dict[frozenset[tuple[str, int]], int] = {}
        # By host, for each server that may leave: its demand's number, and
        # how many before it there have the same.
        self._rows: dict[int, Ints] = {}
        self._seen: list[TrialMove] = []

    def batches(
        self,
        order: Floats,
        blocked: Mask,
        left: Mapping[str, Ints],
        worth: Mapping[str, float],
    ) -> Iterator[list[tuple[int, int]]]:
        """Yield lists of hosts that could do, each after its estimate.

        Hosts are taken by `order`, which is infinite for those ruled out.
        On the `blocked` ones a rule is in the way. `left` is below 0 where
        room is lacking, and `worth` weighs its classes.
        """
        candidates, taken = np.flatnonzero(np.isfinite(order)), 0
        found: list[tuple[int, int]] = []
        for size in _BATCHES:
            hosts = _least(candidates, order, taken + size)[taken:]
            lacks = {c: np.maximum(-n[hosts], 0) for c, n in left.items()}
            if len(hosts):
                counts = self._needed(hosts, lacks, worth)
                counts = np.maximum(counts, blocked[hosts])
                able = np.isfinite(counts)
                found += zip(
                    counts[able].astype(int).tolist(),
                    hosts[able].tolist(),
                    strict=True,
                )
                found.sort(key=lambda pair: pair[0])
            first, taken = not taken, taken + size
            last = taken >= len(candidates)
            # The first few are enough only if one needs a single eviction.
            if found and (last or not first or found[0][0] <= 1):
                yield found
                found = []
            if last:
                return

    def _needed(
        self,
        hosts: Ints,
        lacks: Mapping[str, Ints],
        worth: Mapping[str, float],
    ) -> Floats:
        """Count for each of these hosts, with infinity if none would do."""
        kinds, usable = self._residents(hosts)
        sizes = [[each.get(n, 0) for each in self._demands] for n in lacks]
        frees = np.array(sizes).reshape(-1, len(self._demands))[:, kinds]
        frees = frees * usable
        lack = np.array(list(lacks.values())).reshape(-1, len(hosts))
        weights = np.array([worth[name] for name in lacks])[:, None, None]
        possible = (frees.sum(axis=2) >= lack).all(axis=0)
        counts = np.where(possible, 0, np.inf)
        while len(rows := np.flatnonzero(possible & (lack > 0).any(axis=0))):
            helps = np.minimum(frees[:, rows], lack[:, rows, None]) * weights
            best = helps.sum(axis=0).argmax(axis=1)
            lack[:, rows] = np.maximum(lack[:, rows] - frees[:, rows, best], 0)
            frees[:, rows, best] = 0
            counts[rows] += 1
        return counts

    def _residents(self, hosts: Ints) -> tuple[Ints, Mask]:
        """Return each host's demands, and which of them fit elsewhere."""
        self._forget_changed_hosts()
        rows = list(map(self._row, hosts.tolist()))
        width = max(1, *map(len, rows))
        table = np.zeros((len(rows), width, 2), np.int64)
        for at, row in enumerate(rows):
            table[at, : len(row)] = row
        kinds, earlier = table[..., 0], table[..., 1]
        elsewhere = np.zeros((len(self._demands), len(hosts)), np.int64)
        for kind in set(np.unique(kinds).tolist()) - {0}:
            elsewhere[kind] = self._places(self._demands[kind], hosts, width)
        own = np.arange(len(hosts))[:, None]
        return kinds, earlier < elsewhere[kinds, own]

    def _places(self, demand: Amounts, hosts: Ints, most: int) -> Ints:
        """Count up to `most` places for a demand, away from each host."""
        usage = self._state.usage
        fitting = np.flatnonzero(usage.fits(demand) & self._task.in_service)
        if len(fitting) > most:
            return np.full(len(hosts), most)
        each = np.full(len(fitting), most)
        for name in filter(demand.get, demand):
            each = np.minimum(each, usage.free(name)[fitting] // demand[name])
        places: Ints = (hosts[:, None] != fitting) @ each
        return places

    def _row(self, host: int) -> Ints:
        if host not in self._rows:
            state, task, row = self._state, self._task, []
            alike: Counter[int] = Counter()
            for key in state.inputs.residents(host):
                if key not in state.moved and not task.immovable(key):
                    kind = self._number(task.demand(key))
                    row.append((kind, alike[kind]))
                    alike[kind] += 1
            self._rows[host] = np.array(row, np.int64).reshape(-1, 2)
        return self._rows[host]

    def _number(self, demand: Amounts) -> int:
        if (key := frozenset(demand.items())) not in self._numbers:
            self._numbers[key] = len(self._demands)
            self._demands.append(demand)
        return self._numbers[key]

    def _forget_changed_hosts(self) -> None:
        """Follow the moves that were made or undone since the last call."""
        moves, seen, changed = self._state.moves, self._seen, []
        while seen and (
            len(seen) > len(moves) or seen[-1] is not moves[len(seen) - 1]
        ):
            changed.append(seen.pop())
        new = moves[len(seen) :]
        seen += new
        for move in (*changed, *new):
            self._rows.pop(move.source, None)
            self._rows.pop(move.host, None)


def _least(hosts: Ints, order: Floats, count: int) -> Ints:
    """Return the first few hosts in an order, without sorting them all."""
    if count < len(hosts):
        values = order[hosts]
        hosts = hosts[values <= np.partition(values, count)[count]]
    return hosts[np.argsort(order[hosts], kind="stable")[:count]]
