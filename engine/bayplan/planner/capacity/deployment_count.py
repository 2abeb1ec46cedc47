"""Narrows the number of copies that fit between a lower and upper bound."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np

from bayplan.model.deployment import MAX_SERVERS, Deployment
from bayplan.model.fleet import HOST
from bayplan.model.rule import RuleType
from bayplan.planner import inferred, quota
from bayplan.planner.budget import Budget, OutOfTime
from bayplan.planner.capacity import guests, lower_bound
from bayplan.planner.fit.host_filters import HostFilter
from bayplan.planner.placement import bounds, search
from bayplan.planner.placement.compiler import compile_request
from bayplan.planner.placement.problem import Problem
from bayplan.planner.refusal import conflict
from bayplan.planner.refusal.fixes.remedy import with_deployment
from bayplan.planner.refusal.trials import Trials
from bayplan.planner.request import Request
from bayplan.planner.rules.constraints import (
    Band,
    Constraint,
    Separate,
    Together,
)

# Past this many groups in all, the copies are not searched together.
_MAX_GROUPS = 200


def between(
    request: Request, problem: Problem, budget: Budget
) -> tuple[int, int, Sequence[str]]:
    """Return how many fit at least and at most, and what rules out more."""
    copies = _CopyBounds(request, problem, budget)
    with contextlib.suppress(OutOfTime):
        copies.rule_out()
        if copies.high:
            copies.fill()
        copies.search()
    return copies.low, copies.high, copies.causes


class _CopyBounds:
    """`low` copies are known to fit; `causes` rule out more than `high`."""

    def __init__(
        self, request: Request, problem: Problem, budget: Budget
    ) -> None:
        self._request, self._problem, self._budget = request, problem, budget
        self._fleet = request.cloud.fleet
        self.low = 0
        self.high, scarcest = _by_totals(problem)
        self.causes: Sequence[str] = [scarcest]
        allowed = quota.copies(request)
        if allowed is not None and allowed < self.high:
            self.high, self.causes = allowed, [quota.QUOTA]

    def rule_out(self) -> None:
        problem = inferred.emptied(self._fleet, self._problem)
        before = self.high

        def too_many(copies: int, problem: Problem) -> bool:
            deployment = self._request.deployment
            return _rules_out(deployment, problem, copies, self._budget)

        possible = 0
        while possible < self.high:
            middle = (possible + self.high + 1) // 2
            if too_many(middle, problem):
                self.high, self.causes = middle - 1, problem.causes
            else:
                possible = middle
        if self.high < before:
            self.causes, _ = Trials(problem, self._budget).fewest(
                self.causes,
                lambda rest: too_many(
                    self.high + 1, conflict.core(problem, rest)
                ),
            )

    def fill(self) -> None:
        deployment = self._request.deployment
        # Packing wastes less room; spreading keeps more domains open.
        for pack in (True, False):
            problem = dataclasses.replace(_checked(self._problem), pack=pack)
            for placed in lower_bound.fill(deployment, problem, self._budget):
                self.low = max(self.low, min(self.high, placed))
                if self.low == self.high:
                    return

    def search(self) -> None:
        """Bisect with brief searches, then try each next count in full."""
        problem = self._problem
        by_groups = _MAX_GROUPS // len(problem.needs)
        top = most = max(1, min(by_groups, MAX_SERVERS // problem.servers))
        while self.low < (top := min(top, self.high)):
            middle = (self.low + top + 1) // 2
            self._decide(middle, brief=True)
            if self.low < middle:
                top = middle - 1
        while self.low < min(most, self.high):
            if not self._decide(self.low + 1, brief=False):
                return

    def _decide(self, copies: int, brief: bool) -> bool:
        request, settings = merged(self._request, copies)
        problem = compile_request(request, self._budget)
        problem = dataclasses.replace(problem, constraints=problem.hard)
        verdict = search.solve(sure := _checked(problem), self._budget, brief)
        if verdict.layout is not None:
            self.low = copies
            return True
        # More copies may fit where fewer do not, by steering Nova's choice.
        steers = len(set(problem.guests.values())) > 1
        bound = inferred.emptied(self._fleet, problem)
        if verdict.impossible and (steers or bound is not sure):
            problem = dataclasses.replace(bound, all_arrivals=False, orders={})
            verdict = search.solve(problem, self._budget, brief)
        if verdict.impossible:
            self.high = copies - 1
            causes = conflict.find(problem, self._budget).causes
            self.causes = list({settings.get(c, c): 0 for c in causes})
        return verdict.impossible


def _checked(problem: Problem) -> Problem:
    """Keep servers off the hosts where their fit could not be checked."""
    needs = list(problem.needs)
    for group, need in enumerate(problem.needs):
        if need.guest:
            known = guests.judged(problem.usage, need.guest, problem.hosts)
            if not known.all():
                filters = *need.host_filters, HostFilter("unchecked", known)
                needs[group] = dataclasses.replace(need, host_filters=filters)
    if tuple(needs) == problem.needs:
        return problem
    return dataclasses.replace(problem, needs=tuple(needs))


def merged(request: Request, copies: int) -> tuple[Request, dict[str, str]]:
    """Merge the copies into one request, and map its settings' names back.

    Each copy has rules over its own groups only. An exclusive rule then keeps
    the other copies out, as it does any group that it does not list.
    """
    deployment = request.deployment
    groups = {
        f"{copy}/{name}": dataclasses.replace(
            group,
            name=f"{copy}/{name}",
            depends_on=tuple(f"{copy}/{other}" for other in group.needs),
        )
        for copy in range(copies)
        for name, group in deployment.groups.items()
    }
    rules = tuple(
        dataclasses.replace(
            rule, members=tuple(f"{copy}/{name}" for name in rule.members)
        )
        for copy in range(copies)
        for rule in deployment.rules
    )
    settings = {
        f"{name}.{setting}": f"{name.partition('/')[2]}.{setting}"
        for name in groups
        for setting in ("zones", "flavor")
    }
    return with_deployment(request, groups=groups, rules=rules), settings


def _by_totals(problem: Problem) -> tuple[int, str]:
    """Bound the copies by total free room, and name the scarcest class."""
    most = problem.free.sum(axis=1) // problem.demand_of(problem.wanting)
    return int(most.min()), problem.classes[int(most.argmin())]


def _rules_out(
    deployment: Deployment, problem: Problem, copies: int, budget: Budget
) -> bool:
    """Say whether `copies` of a one-copy `problem` provably cannot fit."""
    types = {rule.name: rule.type for rule in deployment.rules}
    # The rest are Nova's server groups, which all the copies join.
    own = [c for c in problem.hard if c.cause in types]
    shared = [c for c in problem.hard if c.cause not in types]
    pooled = dataclasses.replace(
        problem,
        needs=tuple(
            dataclasses.replace(need, count=need.count * copies)
            for need in problem.needs
        ),
        constraints=(*shared, *_scaled(own, copies)),
    )
    if bounds.shortage(pooled, budget):
        return True
    for constraint in own:
        budget.check()
        if isinstance(constraint, Together):
            most = _affinity_bound(problem, pooled, constraint)
        elif types[constraint.cause] is RuleType.EXCLUSIVE:
            assert isinstance(constraint, Separate)
            most = min(_exclusive_bounds(problem, constraint), default=copies)
        else:
            continue
        if most < copies:
            return True
    return False


def _scaled(constraints: list[Constraint], copies: int) -> Iterator[Band]:
    """Scale each per-domain limit so that it covers all the copies."""
    for band in constraints:
        if isinstance(band, Band):
            low, high = band.floors[0] * copies, band.floors[-1] * copies
            width, floors = band.width * copies, range(low, high + 1)
            yield dataclasses.replace(band, width=width, floors=floors)


def _affinity_bound(one: Problem, pooled: Problem, together: Together) -> int:
    """Bound the copies by an affinity rule: each must fit in one domain."""
    level, groups = together.level, together.groups
    fits = [
        level.total(pooled.places(g)) // one.needs[g].count for g in groups
    ]
    fits += (
        level.total(free) // needed
        for free, needed in zip(one.free, one.demand_of(groups), strict=True)
        if needed
    )
    return int(np.min(fits, axis=0).sum())


def _exclusive_bounds(one: Problem, exclusive: Separate) -> Iterator[int]:
    """Bound the copies by an exclusive rule: no two may share a domain."""
    level = exclusive.level
    for group in (g for g, side in exclusive.side.items() if not side):
        places = level.total(one.places(group))
        caps = [
            band.ceiling
            for band in one.bands_of[group]
            if level.name in (HOST, band.level.name)
        ]
        most_in_one = max(1, min([int(places.max()), *caps]))
        each = math.ceil(one.needs[group].count / most_in_one)
        yield int(np.count_nonzero(places)) // each
