"""The fix that frees room: as little as can be found, and where."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from bayplan.model.fleet import HOST
from bayplan.model.plan import Fix
from bayplan.model.resources import Amounts
from bayplan.planner.placement import greedy
from bayplan.planner.placement.problem import (
    Band,
    Constraint,
    Floats,
    Ints,
    Layout,
    Problem,
    Together,
)
from bayplan.planner.refusal.fixes.remedy import Remedy, with_cloud
from bayplan.planner.refusal.trials import Trials
from bayplan.planner.request import Request
from bayplan.planner.words import MOST_NAMES, counted, listed

# How many more servers a host may be cleared for, in each round.
_ROUNDS = (1, 1, 1, 2, 4, 16, 256)
# Into how many parts a server is cut, when all hosts are cleared alike.
_PARTS = 8


def freed_room(
    request: Request,
    problem: Problem,
    partial: Layout,
    level: str,
    trials: Trials,
) -> Remedy | None:
    """`level` is the one by which to say where the hosts are."""
    room = _Room(request, problem, trials)
    layout = trials.solve(room.with_free(room.most)).layout
    if layout is None:
        return None
    layouts = filter(None, [room.completed(partial), *room.levelled(), layout])
    lack = min(map(room.lack, layouts), key=lambda n: room.cost(n).sum())
    lack = room.trimmed(lack)
    amounts = {
        request.cloud.fleet.hosts[host].name: {
            name: amount
            for name, amount in zip(
                problem.classes, lack[:, host].tolist(), strict=True
            )
            if amount
        }
        for host in np.flatnonzero(lack.any(axis=0)).tolist()
    }
    remedy = _free(request, amounts, level)
    # The last word is not left to an allowance that trimming may have spent.
    checker = Trials(problem, trials.budget)
    return remedy if amounts and checker.fits(remedy.apply(request)) else None


class _Room:
    """Arrays here are by class, then host."""

    def __init__(
        self, request: Request, problem: Problem, trials: Trials
    ) -> None:
        self._problem, self._trials = problem, trials
        cloud, position = request.cloud, request.cloud.fleet.position
        used, held, own = (np.zeros_like(problem.free) for _ in range(3))
        for row, name in enumerate(problem.classes):
            used[row] = cloud.used.get(name, 0)
            for host, amount in cloud.ledger.held.get(name, {}).items():
                if host in position:
                    held[row, position[host]] = amount
            for server in cloud.servers_of(request.deployment.key):
                for host in filter(position.__contains__, server.hosts):
                    taken = cloud.allocations.get(host, {}).get(server.key, {})
                    own[row, position[host]] += taken.get(name, 0)
        # Below zero where a host is overfull.
        self._balance = problem.usable - used - held
        # What would be free if all but the deployment's own servers left.
        self.most: Ints = np.maximum(self._balance + used - own, 0)
        self._weights = 1 / problem.usable.max(axis=1, initial=1)

    def with_free(self, free: Ints) -> Problem:
        problem = self._problem
        return dataclasses.replace(
            problem, free=np.maximum(free, 0), constraints=problem.hard
        )

    def cost(self, lack: Ints) -> Floats:
        """Return each host's lack as one figure."""
        by_host: Floats = (lack * self._weights[:, None]).sum(axis=0)
        return by_host

    def lack(self, layout: Layout) -> Ints:
        return self._short_of(self._problem.load(layout))

    def completed(self, layout: Layout) -> Layout | None:
        """Put the servers that are stuck where they lack least."""
        problem = self._problem
        for seats in _ROUNDS:
            if not (stuck := problem.unplaced(layout)):
                break
            load = problem.load(layout)
            demands = np.array([problem.needs[g].demand for g in stuck])
            demand = demands[self.cost(demands.T).argmax()]
            if seats > 1:
                demand = demands.max(axis=0)
            wish = load + seats * demand[:, None]
            layout = greedy.place(
                self.with_free(np.clip(wish, problem.free, self.most)),
                self._trials.budget,
                layout,
                self._rank(self._short_of(wish) - self._short_of(load)),
            )
        return None if problem.unplaced(layout) else layout

    def levelled(self) -> Iterator[Layout]:
        """Give every host the same little more, as little as will do.

        This serves the rules that a partial layout says nothing about.
        """
        problem, budget = self._problem, self._trials.budget
        if not any(map(_all_or_none, problem.hard)):
            return
        trials = Trials(problem, budget)
        largest = np.max([n.demand for n in problem.needs], axis=0)[:, None]
        found: dict[int, Layout] = {}

        def eased(parts: int) -> Problem:
            more = largest * parts // _PARTS
            return self.with_free(np.minimum(self._balance + more, self.most))

        def works(parts: int) -> bool:
            found[parts] = trials.solve(eased(parts)).layout or []
            return bool(found[parts])

        if parts := trials.least(4 * _PARTS, works, guess=_PARTS):
            yield found[parts]
            rank = self._rank(largest - np.minimum(self._balance, largest))
            thrifty = greedy.place(eased(parts), budget, rank=rank)
            if not problem.unplaced(thrifty):
                yield thrifty

    def trimmed(self, lack: Ints) -> Ints:
        """Take off each amount what another layout can do without."""
        demands = np.array([need.demand for need in self._problem.needs])
        steps = np.gcd.reduce(demands, axis=0)
        if np.count_nonzero(lack.any(axis=0)) > MOST_NAMES:
            return lack
        for host, row in np.argwhere(lack.T).tolist():
            while lack[row, host]:
                less = lack.copy()
                less[row, host] = max(0, lack[row, host] - steps[row])
                eased = self.with_free(self._balance + less)
                if (layout := self._trials.solve(eased).layout) is None:
                    break
                lack = self.lack(layout)
        return lack

    def _rank(self, lack: Ints) -> Floats:
        cost = self.cost(lack)
        return cost / (float(cost.max()) + 1e-9)

    def _short_of(self, load: Ints) -> Ints:
        return np.maximum(load - self._balance, 0) * (load > 0)


def _all_or_none(constraint: Constraint) -> bool:
    if isinstance(constraint, Band):
        return constraint.floored is not None
    return isinstance(constraint, Together)


def _free(
    request: Request, amounts: Mapping[str, Amounts], level: str
) -> Remedy:
    fleet = request.cloud.fleet

    def apply(request: Request) -> Request:
        used = {name: row.copy() for name, row in request.cloud.used.items()}
        for host, freed in amounts.items():
            for name, amount in freed.items():
                used[name][fleet.position[host]] -= amount
        return with_cloud(request, used=used)

    def said(freed: Amounts) -> str:
        return listed(f"{n} {name}" for name, n in freed.items())

    def on(host: str) -> str:
        what = said(amounts[host])
        domain = level != HOST and fleet[host].domain(level)
        return f"{what} on {host}" + (f", in {level} {domain}" * bool(domain))

    places = [on(host) for host in list(amounts)[:MOST_NAMES]]
    if rest := len(amounts) - len(places):
        total = sum(map(Counter, amounts.values()), Counter[str]())
        places.append(
            f"and more on {counted(rest, 'other host')}: {said(total)} in all"
        )
    changes = tuple({"host": h, "free": freed} for h, freed in amounts.items())
    message = f"Free {'; '.join(places)}."
    return Remedy(Fix("free-room", message, True, changes), apply)
