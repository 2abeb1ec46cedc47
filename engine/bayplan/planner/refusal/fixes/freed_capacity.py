"""Suggests capacity to free, or hosts to empty for an exclusive rule."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from bayplan.model.fleet import HOST, HostState
from bayplan.model.plan import Fix
from bayplan.model.resources import Amounts
from bayplan.planner.fit.columns import Floats, Ints
from bayplan.planner.fit.host_usage import HostUsage
from bayplan.planner.formatting import MAX_NAMES, amount_of, counted, listed
from bayplan.planner.placement import greedy
from bayplan.planner.placement.problem import Layout, Problem
from bayplan.planner.refusal.fixes.remedy import Remedy, with_cloud
from bayplan.planner.refusal.trials import Trials
from bayplan.planner.request import Request
from bayplan.planner.rules.constraints import Band, Constraint, Together

# For how many more servers room may be freed on a host, in each round.
_ROUNDS = (1, 1, 1, 2, 4, 16, 256)
# When room is freed evenly on all hosts, the step is 1/_PARTS of a server.
_PARTS = 8


def freed_room(
    request: Request,
    problem: Problem,
    partial: Layout,
    level: str,
    trials: Trials,
) -> Remedy | None:
    """Find room to free. The message names each host's domain at `level`."""
    room = _Room(request, problem, trials)
    layout = trials.solve(room.with_free(room.most)).layout
    if layout is None:
        return None
    layouts = filter(None, [room.completed(partial), *room.evened(), layout])
    deficit = min(map(room.of, layouts), key=lambda n: room.cost(n).sum())
    deficit = room.trimmed(deficit)
    hosts, amounts = request.cloud.fleet.hosts, {}
    for host in np.flatnonzero(deficit.any(axis=0)).tolist():
        lacks = zip(problem.classes, deficit[:, host].tolist(), strict=True)
        amounts[hosts[host].name] = {name: n for name, n in lacks if n}
    remedy = _free(request, amounts, level)
    # Check with a new allowance, since trimming may have spent the old one.
    checker = Trials(problem, trials.budget)
    return remedy if amounts and checker.fits(remedy.apply(request)) else None


class _Room:
    """Computes what a layout lacks. Arrays are indexed by class and host."""

    def __init__(
        self, request: Request, problem: Problem, trials: Trials
    ) -> None:
        self._problem, self._trials = problem, trials
        cloud, position = request.cloud, request.cloud.fleet.position
        usage = HostUsage.of(cloud)
        # Below zero where a host is overfull.
        self._balance: Ints = np.zeros_like(problem.free)
        movable = self._balance.copy()
        for row, name in enumerate(problem.classes):
            self._balance[row] = usage.free(name)
            movable[row] = cloud.used.get(name, 0)
            for server in cloud.servers_of(request.deployment.key):
                for host in filter(position.__contains__, server.hosts):
                    taken = cloud.allocations.get(host, {}).get(server.key, {})
                    movable[row, position[host]] -= taken.get(name, 0)
        # What would be free if all but the deployment's own servers left.
        self.most: Ints = np.maximum(self._balance + movable, 0)
        self._weights = 1 / problem.usable.max(axis=1, initial=1)

    def with_free(self, free: Ints) -> Problem:
        problem = self._problem
        rows = dict(zip(problem.classes, free, strict=True))
        usage, hard = problem.usage.with_free(rows), problem.hard
        return dataclasses.replace(problem, usage=usage, constraints=hard)

    def cost(self, deficit: Ints) -> Floats:
        """Return each host's deficit as one weighted number."""
        by_host: Floats = (deficit * self._weights[:, None]).sum(axis=0)
        return by_host

    def of(self, layout: Layout) -> Ints:
        return self._missing(self._problem.load(layout))

    def completed(self, layout: Layout) -> Layout | None:
        """Place the remaining servers where the least room must be freed."""
        problem = self._problem
        for servers in _ROUNDS:
            if not (unplaced := problem.unplaced(layout)):
                break
            load = problem.load(layout)
            demands = np.array([problem.needs[g].demand for g in unplaced])
            demand = demands[self.cost(demands.T).argmax()]
            if servers > 1:
                demand = demands.max(axis=0)
            target = load + servers * demand[:, None]
            layout = greedy.place(
                self.with_free(np.clip(target, problem.free, self.most)),
                self._trials.budget,
                layout,
                self._rank(self._missing(target) - self._missing(load)),
            )
        return None if problem.unplaced(layout) else layout

    def evened(self) -> Iterator[Layout]:
        """Yield layouts that fit if every host frees the same small amount.

        This handles spread and affinity, for which a partial layout is no use.
        """
        problem, budget = self._problem, self._trials.budget
        if not any(map(_is_spread_or_affinity, problem.hard)):
            return
        trials = Trials(problem, budget)
        largest = np.max([n.demand for n in problem.needs], axis=0)[:, None]
        found: dict[int, Layout] = {}

        def relaxed(parts: int) -> Problem:
            more = largest * parts // _PARTS
            return self.with_free(np.minimum(self._balance + more, self.most))

        def works(parts: int) -> bool:
            found[parts] = trials.solve(relaxed(parts)).layout or []
            return bool(found[parts])

        if parts := trials.least(4 * _PARTS, works, guess=_PARTS):
            yield found[parts]
            rank = self._rank(largest - np.minimum(self._balance, largest))
            cheapest = greedy.place(relaxed(parts), budget, rank=rank)
            if not problem.unplaced(cheapest):
                yield cheapest

    def trimmed(self, deficit: Ints) -> Ints:
        """Reduce each amount for as long as some layout still fits."""
        demands = np.array([need.demand for need in self._problem.needs])
        steps = np.gcd.reduce(demands, axis=0)
        if np.count_nonzero(deficit.any(axis=0)) > MAX_NAMES:
            return deficit
        for host, row in np.argwhere(deficit.T).tolist():
            while deficit[row, host]:
                less = deficit.copy()
                less[row, host] = max(0, deficit[row, host] - steps[row])
                relaxed = self.with_free(self._balance + less)
                if (layout := self._trials.solve(relaxed).layout) is None:
                    break
                deficit = self.of(layout)
        return deficit

    def _rank(self, deficit: Ints) -> Floats:
        cost = self.cost(deficit)
        return cost / (float(cost.max()) + 1e-9)

    def _missing(self, load: Ints) -> Ints:
        missing: Ints = np.maximum(load - self._balance, 0) * (load > 0)
        return missing


def _is_spread_or_affinity(constraint: Constraint) -> bool:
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

    def text(freed: Amounts) -> str:
        return listed(amount_of(n, name) for name, n in freed.items())

    def on(host: str) -> str:
        what = text(amounts[host])
        domain = level != HOST and fleet[host].domain(level)
        return f"{what} on {host}" + (f", in {level} {domain}" * bool(domain))

    places = [on(host) for host in list(amounts)[:MAX_NAMES]]
    if rest := len(amounts) - len(places):
        total = sum(map(Counter, amounts.values()), Counter[str]())
        places.append(
            f"and more on {counted(rest, 'other host')}: {text(total)} in all"
        )
    changes = tuple({"host": h, "free": freed} for h, freed in amounts.items())
    message = f"Free {'; '.join(places)}."
    return Remedy(Fix("free-room", message, True, changes), apply)


def emptied_hosts(
    request: Request, level: str, trials: Trials
) -> Remedy | None:
    """Find domains to empty, among those that have the fewest servers."""
    domains = [name for _, name in sorted(_occupied(request, level))]

    def enough(some: Sequence[str]) -> bool:
        return bool(some) and trials.fits(
            _empty(request, level, some).apply(request)
        )

    count = trials.least(len(domains), lambda n: enough(domains[:n]))
    if count is None:
        return None
    needed, _ = trials.fewest(domains[:count][::-1], enough)
    return _empty(request, level, sorted(needed))


def _occupied(request: Request, level: str) -> Iterator[tuple[int, str]]:
    """Yield the server count and name of each domain that can be emptied."""
    # An update's end state lacks servers that are still on their hosts.
    request = request.whole or request
    cloud = request.cloud
    # Moving one of these would change the request itself.
    staying = set(cloud.members.get(request.deployment.key, ()))
    for wanted in request.groups.values():
        if wanted.server_group:
            staying.update(wanted.server_group.members)
    for name, hosts in cloud.fleet.domains(level).items():
        occupants = set[str]().union(*(cloud.occupants(h.name) for h in hosts))
        usable = any(host.state is HostState.UP for host in hosts)
        if occupants and usable and staying.isdisjoint(occupants):
            yield len(occupants), name


def _empty(request: Request, level: str, domains: Sequence[str]) -> Remedy:
    fleet = request.cloud.fleet
    hosts = [
        host.name
        for name in domains
        for host in fleet.domains(level)[name]
        if request.cloud.occupants(host.name)
    ]

    def apply(request: Request) -> Request:
        cloud = request.cloud
        allocations, residents = dict(cloud.allocations), dict(cloud.residents)
        used = {name: column.copy() for name, column in cloud.used.items()}
        claims = dict(cloud.hardware_claims)
        for host in hosts:
            claims.pop(host, None)
            allocations.pop(host, None)
            residents.pop(host, None)
            for column in used.values():
                column[fleet.position[host]] = 0
        return with_cloud(
            request,
            allocations=allocations,
            residents=residents,
            used=used,
            hardware_claims=claims,
        )

    which = listed(d if level == HOST else f"{level} {d}" for d in domains)
    changes = tuple({"host": host, "empty": True} for host in hosts)
    return Remedy(Fix("empty-hosts", f"Empty {which}.", True, changes), apply)
