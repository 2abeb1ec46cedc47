"""Finds the fewest hosts to add, of kinds that the cloud has already."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from bayplan.model.fleet import ZONE, HostState
from bayplan.planner import quota
from bayplan.planner.budget import Budget
from bayplan.planner.placement import bounds, greedy
from bayplan.planner.placement.compiler import compile_request
from bayplan.planner.placement.problem import Layout, Problem
from bayplan.planner.refusal.fixes import new_hosts
from bayplan.planner.refusal.fixes.host_candidates import (
    MOST_HOSTS,
    Candidate,
    Candidates,
)
from bayplan.planner.refusal.fixes.new_hosts import NewHost
from bayplan.planner.refusal.fixes.remedy import FixCheck, Remedy, with_cloud
from bayplan.planner.refusal.trials import Trials
from bayplan.planner.request import Request

# Among more hosts than this, only those with the least load are left out.
_FEW = 12
# How often a whole update may be planned again, for one choice of kinds.
_REPLANS = 12


def for_layout(
    request: Request, problem: Problem, budget: Budget
) -> Remedy | None:
    """Return hosts with which the request is shown to have a layout."""
    hosts = fewest(request, problem, budget)
    return new_hosts.remedy(hosts) if hosts else None


def fewest(
    request: Request, problem: Problem, budget: Budget
) -> list[NewHost] | None:
    """Return None if no hosts were found to help, and [] if none is needed."""
    if not problem.wanting or quota.overruns(request):
        return None
    candidates = Candidates(request, problem, budget)

    def choices(
        pool: Sequence[Candidate], most: int
    ) -> Iterator[list[NewHost]]:
        enlarged = _Enlarged(request, pool, candidates)
        for menu in candidates.menus:
            offered = [n for n, each in enumerate(pool) if each.kind in menu]
            chosen = enlarged.needed(offered, Trials(problem, budget))
            if chosen is None or len(chosen) > most:
                continue
            # Check with a new allowance: the search may have spent its own.
            if Trials(problem, budget).fits(enlarged.with_only(chosen)):
                most = len(chosen) - 1
                yield [pool[number].host for number in sorted(chosen)]

    return _best(candidates, choices)


def for_order(
    request: Request, problem: Problem, budget: Budget, works: FixCheck
) -> Remedy | None:
    """Return hosts with which an update has a safe order of steps too.

    No layout says what its steps need on the way, so each trial is a plan.
    """
    if not problem.wanting:
        return None
    candidates = Candidates(request, problem, budget)

    def choices(
        pool: Sequence[Candidate], most: int
    ) -> Iterator[list[NewHost]]:
        for menu in candidates.menus:
            offered = _in_turn([c.host for c in pool if c.kind in menu])
            hosts = _by_replanning(offered, Trials(problem, budget), works)
            if hosts and len(hosts) <= most:
                most = len(hosts) - 1
                yield hosts

    hosts = _best(candidates, choices)
    return new_hosts.remedy(hosts) if hosts else None


def _best(
    candidates: Candidates,
    choices: Callable[[Sequence[Candidate], int], Iterator[list[NewHost]]],
) -> list[NewHost] | None:
    """Take the fewest hosts, but a new zone only if nothing else will do.

    `choices` yields ever fewer hosts, and no more than the number given.
    """
    best: list[NewHost] | None = None
    for levels, pool in candidates.tiers():
        if best and ZONE in levels:
            break
        for hosts in choices(pool, len(best) - 1 if best else MOST_HOSTS):
            best = hosts
            if len(best) <= 1:
                return best
    return best


def _in_turn(hosts: Sequence[NewHost]) -> list[NewHost]:
    """Put a host at each site before a second at any."""
    counts = Counter(hosts)
    rounds = range(max(counts.values(), default=0))
    return [h for n in rounds for h, count in counts.items() if n < count]


def _by_replanning(
    hosts: Sequence[NewHost], trials: Trials, works: FixCheck
) -> list[NewHost] | None:
    known: dict[tuple[NewHost, ...], bool] = {(): False}

    def enough(some: Sequence[NewHost]) -> bool:
        key = tuple(some)
        if key not in known and len(known) <= _REPLANS:
            known[key] = works(new_hosts.remedy(some))
        return known.get(key, False)

    count = trials.least(len(hosts), lambda n: enough(hosts[:n]))
    return (
        trials.fewest(hosts[:count][::-1], enough)[0][::-1] if count else None
    )


class _Enlarged:
    """The request in a cloud with every candidate, each known by number."""

    def __init__(
        self, request: Request, pool: Sequence[Candidate], of: Candidates
    ) -> None:
        cloud, self._names = new_hosts.added(
            request.cloud, [each.host for each in pool], HostState.DOWN
        )
        self._request = dataclasses.replace(request, cloud=cloud)
        at = [cloud.fleet.position[name] for name in self._names]
        self._number = {host: number for number, host in enumerate(at)}
        # Existing hosts are filled first, and then the candidates in order.
        self._rank = np.zeros(len(cloud.fleet))
        self._rank[at] = 0.5 + np.arange(len(at)) / (2 * len(at) or 1)
        self._rank[self._rank == 0] = of.preference * 0.4

    def needed(
        self, offered: Sequence[int], trials: Trials
    ) -> list[int] | None:
        """Place the request with all that is offered, then do with less."""
        budget = trials.budget
        problem = self._problem(offered, budget)
        if bounds.shortage(problem, budget):
            return None
        layout: Layout | None = greedy.place(problem, budget, rank=self._rank)
        if problem.unplaced(layout or []):
            layout = trials.solve(problem).layout
        if layout is None:
            return None
        load = (
            problem.load(layout)
            / problem.usable.max(axis=1, initial=1)[:, None]
        )
        share = load.sum(axis=0)
        hosts = {
            host for some in layout for host in some
        } & self._number.keys()
        ranked = sorted(hosts, key=lambda h: (-share[h], self._number[h]))
        used = [self._number[host] for host in ranked]

        def enough(some: Sequence[int]) -> bool:
            if trials.spent or not some:
                return False
            problem = self._problem(some, budget)
            return trials.solve(problem).layout is not None

        count = len(used)
        least = trials.least(
            count, lambda n: n == count or enough(used[:n]), count
        )
        used = used[: least or 0]
        if 1 < len(used) <= _FEW:
            used, _ = trials.fewest(used[::-1], enough)
        return used

    def with_only(self, numbers: Sequence[int]) -> Request:
        """The rest stay down, so that all trials share the fleet's columns."""
        up = {self._names[number]: HostState.UP for number in numbers}
        fleet = self._request.cloud.fleet.with_states(up)
        return with_cloud(self._request, fleet=fleet)

    def _problem(self, numbers: Sequence[int], budget: Budget) -> Problem:
        problem = compile_request(self.with_only(numbers), budget)
        return dataclasses.replace(problem, constraints=problem.hard)
