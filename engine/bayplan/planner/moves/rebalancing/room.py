"""Make the most room for new servers of one flavor.

The host that gains the most places for each move goes first. Its servers go
to room that no such place needs, unless they take fewer places than they free.
"""

import dataclasses
import heapq
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayplan.model.cloud import Cloud
from bayplan.model.moves import MovePlan, RoomFor, RoomMade
from bayplan.planner.capacity import counting
from bayplan.planner.fit.columns import Ints, Mask
from bayplan.planner.fit.host_usage import NOWHERE
from bayplan.planner.moves import results
from bayplan.planner.moves.greedy import Greedy
from bayplan.planner.moves.rebalancing import every_plan
from bayplan.planner.moves.rebalancing.balancer import Balancer
from bayplan.planner.moves.rebalancing.evictions import (
    Eviction,
    Evictor,
    Resident,
    Shape,
    nearest,
)
from bayplan.planner.moves.rebalancing.flavor_places import FlavorPlaces

# Limits the search in Balancer.work, from the last time that it gained.
_PATIENCE = 6000
# How many hosts are compared: so many, and two more for each move allowed.
_COMPARED = 500
# How many ways to gain on one host may fail before it is given up.
_TRIES = 3
# A further search tries those hosts again, and spends the moves saved.
_ROUNDS = 3


class _Way(NamedTuple):
    # The places gained for each move, negated, so that the best is least.
    rank: float
    eviction: Eviction
    # How many places its one server may take on its new host.
    loss: int = 0


def make_most(balancer: Balancer, wanted: RoomFor) -> None:
    places = FlavorPlaces(balancer.state, wanted)
    for _ in range(_ROUNDS):
        before = places.total()
        _Search(balancer, places).run()
        if places.total() == before:
            break
        with balancer.afresh(keeping=True):
            _prune(balancer, places)
            balancer.adopt()
        if balancer.kept == balancer.max_moves:
            break
    if not balancer.inputs.rules.exclusive:
        every_plan.improve(balancer, balancer.task.in_service, places.total)


def _prune(balancer: Balancer, places: FlavorPlaces, since: int = 0) -> None:
    count = places.total()
    balancer.prune(lambda: places.total() >= count, places.rely_on, since)


def counted(cloud: Cloud, plan: MovePlan, wanted: RoomFor) -> MovePlan:
    """Add the counts of `capacity`, but for quota, which no move can lift."""
    cloud = dataclasses.replace(cloud, quotas={})
    before, after = (
        counting.of_flavor(each, wanted.project, wanted.flavor)
        for each in (cloud, results.after(cloud, plan.moves))
    )
    name, warnings = before.flavor or wanted.flavor, after.warnings
    if after.at_least < after.at_most:
        warnings += (after.message,)
    return dataclasses.replace(
        plan,
        room=RoomMade(name, before.at_least, after.at_least),
        warnings=(*plan.warnings, *warnings),
    )


class _Search:
    def __init__(self, balancer: Balancer, places: FlavorPlaces) -> None:
        self._balancer, self._state = balancer, balancer.state
        self._places, self._targets = places, balancer.task.in_service
        self._greedy = Greedy(self._state, balancer.budget, pack=True)
        self._evictor = Evictor(balancer, self._targets)
        self._evictor.keeps = lambda h: places.on(h) >= self._counts[h]
        # These would close their new domain to the flavor.
        for instance in balancer.inputs.rules.exclusive:
            if instance.hard:
                self._evictor.stuck.update(instance.sides)
        self._failed: dict[int, list[list[str]]] = {}
        self._recount()

    def run(self) -> None:
        balancer, places = self._balancer, self._places
        unseen = np.ones(len(self._targets), np.bool_)
        gained_at, count = balancer.work, _COMPARED + 2 * balancer.max_moves
        while balancer.kept < balancer.max_moves:
            far = np.where(unseen & (self._counts < places.most), 0.0, np.inf)
            for name, amount in places.demand.items():
                free = self._state.usage.free(name)
                lack = np.maximum((self._counts + 1) * amount - free, 0)
                far += lack * self._evictor.worth(name)
            if not (hosts := list(nearest(far, count))):
                return
            unseen[hosts] = False
            ways = sorted(filter(None, map(self._best_on, hosts)))
            while ways and balancer.kept < balancer.max_moves:
                if balancer.work > gained_at + _PATIENCE:
                    return
                # Other moves may have made it dearer since it was ranked.
                way = self._best_on(heapq.heappop(ways).eviction.host)
                if way and not (ways and way.rank > ways[0].rank):
                    gained_at = balancer.work if self._take(way) else gained_at
                    way = self._best_on(way.eviction.host)
                if way:
                    heapq.heappush(ways, way)
            if balancer.work > gained_at + _PATIENCE:
                return

    def _recount(self) -> None:
        places, evictor = self._places, self._evictor
        self._counts, self._total = places.by_host(), places.total()
        evictor.reserved = {
            name: self._counts * amount
            for name, amount in places.demand.items()
            if name not in self._state.usage.shared
        }
        self._price = evictor.pricing(self._targets)
        self._least_losses: dict[Shape, float] = {}

    def _take(self, way: _Way) -> bool:
        balancer, (_, host, keys) = self._balancer, way.eviction
        if way.loss:
            demand = tuple(balancer.task.demand(keys[0]).items())
            fits, losses = self._losses(demand)
            within = fits & (losses <= way.loss)
            moved = balancer.relocate(self._greedy, keys[0], within)
        else:
            moved = self._evictor.evict(way.eviction, self._targets)
        gained = moved and self._places.total() > self._total
        if gained and len(self._state.moves) > balancer.kept + 1:
            # The room that was made for a server may be a place itself.
            _prune(balancer, self._places, balancer.kept)
        if balancer.keep(gained):
            self._recount()
            return True
        self._failed.setdefault(host, []).append(keys)
        return False

    def _best_on(self, host: int) -> _Way | None:
        self._balancer.budget.check()
        failed = self._failed.get(host, [])
        left = self._balancer.max_moves - self._balancer.kept
        ways = (
            way
            for way in (self._ways(host) if len(failed) < _TRIES else ())
            if way.rank < 0 and len(way.eviction.keys) <= left
            if way.eviction.keys not in failed
        )
        return min(ways, default=None)

    def _ways(self, host: int) -> Iterator[_Way]:
        places, evictor = self._places, self._evictor
        now, movable = int(self._counts[host]), evictor.movable(host)
        servers = {
            r.key: r for r in evictor.residents(host) if r.key in movable
        }

        def way(keys: list[str], loss: int = 0) -> _Way:
            moves = 1 if loss else sum(self._price(servers[k]) for k in keys)
            gain = places.on(host, keys) - now - loss
            size = sum(servers[key].size for key in keys)
            return _Way(-gain / (moves or 1), Eviction(size, host, keys), loss)

        for key, server in servers.items():
            if (alone := way([key])).rank < 0:
                yield alone
                if 0 < (loss := self._least_loss(server)) < np.inf:
                    yield way([key], int(loss))
        more = 1
        while now + more <= places.most[host]:
            free = self._state.usage.free
            lack = {
                name: (now + more) * amount - int(free(name)[host])
                for name, amount in places.demand.items()
            }
            for first in self._for_cells(host, movable, now + more):
                if found := evictor.cheapest(host, lack, self._price, first):
                    yield way(found.keys)
            more *= 2

    def _for_cells(
        self, host: int, movable: list[str], count: int
    ) -> Iterator[list[str]]:
        """Yield servers without which its cells and devices take so many."""

        def enough(leaving: list[str]) -> bool:
            self._balancer.work += 0.2
            return self._places.by_cells(host, leaving) >= count

        if enough([]):
            yield []
            return
        by_cell: dict[int, list[str]] = {}
        for key in reversed(movable):
            if claim := self._state.hardware.claim(key):
                for cell in (NOWHERE, *(part.cell for part in claim.cells)):
                    by_cell.setdefault(cell, []).append(key)
        for leaving in filter(enough, by_cell.values()):
            for key in leaving:
                if enough(fewer := [each for each in leaving if each != key]):
                    leaving = fewer
            yield leaving

    def _losses(self, shape: Shape) -> tuple[Mask, Ints]:
        """Return where a server fits, and the places that it takes there."""
        usage, taken, left = self._state.usage, dict(shape), self._counts
        for name, amount in self._places.demand.items():
            free = usage.free(name) - taken.get(name, 0)
            left = np.minimum(left, np.maximum(free // amount, 0))
        return self._targets & usage.fits(taken), self._counts - left

    def _least_loss(self, server: Resident) -> float:
        if server.shape not in self._least_losses:
            fits, losses = self._losses(server.shape)
            least = losses[fits].min() if fits.any() else np.inf
            self._least_losses[server.shape] = float(least)
        return self._least_losses[server.shape]
