"""Chooses the fixes to try, and offers only those that are shown to work."""

import contextlib
import dataclasses
import functools
from collections.abc import Collection, Iterator, Sequence

from bayplan.model.fleet import HOST
from bayplan.model.plan import Fix
from bayplan.model.resources import PCPU
from bayplan.model.rule import Rule, RuleType
from bayplan.planner import quota
from bayplan.planner.budget import Budget, OutOfTime
from bayplan.planner.fit import misfit
from bayplan.planner.placement import greedy
from bayplan.planner.placement.compiler import compile_request
from bayplan.planner.placement.problem import Layout, Problem
from bayplan.planner.refusal import conflict
from bayplan.planner.refusal.fixes import (
    freed_capacity,
    more_hosts,
    operator_fixes,
    smaller_requests,
)
from bayplan.planner.refusal.fixes.remedy import Remedy, with_deployment
from bayplan.planner.refusal.trials import Trials
from bayplan.planner.request import Request

# At most this many rules, and this many groups, get a fix of their own.
_MAX_EACH = 3
# How many conflicts a combined fix may remove before its final change.
_MAX_COMBINED = 3
# More groups than this make each search slow.
_MANY_GROUPS = 20


def find(
    request: Request,
    problem: Problem,
    causes: Sequence[str],
    blamed: Sequence[int],
    budget: Budget,
) -> list[Remedy]:
    """Return the fixes found before the work allowance or time runs out."""
    found: list[Remedy] = []
    with contextlib.suppress(OutOfTime):
        finder = _FixFinder(request, problem, causes, budget)
        if len(problem.wanting) - len(blamed) > _MANY_GROUPS:
            # Find fixes for the blamed groups alone, then check them on all.
            part = _only(request, {problem.needs[g].name for g in blamed})
            smaller = compile_request(part, budget)
            few = _FixFinder(part, smaller, causes, budget)
            found += filter(finder.works, few.remedies())
        found += () if found else finder.remedies()
        if all(remedy.loses_data for remedy in found):
            found += _combined_fix(finder, budget)
        if not any(remedy.fix.code == "lower-count" for remedy in found):
            found += finder.scaled_down()
        # Last, since it costs money, and must not displace a tenant's fixes.
        found += filter(
            None, [more_hosts.for_layout(request, problem, budget)]
        )
    return found


def _only(request: Request, names: Collection[str]) -> Request:
    """Leave out the new servers of the other groups."""
    groups = {
        name: wanted.group
        if name in names
        else dataclasses.replace(wanted.group, count=len(wanted.existing))
        for name, wanted in request.groups.items()
        if name in names or wanted.existing
    }
    rules = tuple(
        dataclasses.replace(rule, members=members)
        for rule in request.deployment.rules
        if (members := tuple(name for name in rule.members if name in groups))
    )
    return with_deployment(request, groups=groups, rules=rules)


class _FixFinder:
    """A refused request, and the fixes that its conflict suggests."""

    def __init__(
        self,
        request: Request,
        problem: Problem,
        causes: Sequence[str],
        budget: Budget,
    ) -> None:
        self.request, self._problem, self._budget = request, problem, budget
        self._overruns = quota.overruns(request)
        named = () if self._overruns else set(causes)
        self._rules = [r for r in request.deployment.rules if r.name in named]
        self._zoned = [n for n in request.groups if f"{n}.zones" in named]
        # Freeing an amount of these says nothing of the cells that it is in.
        in_cells = {*misfit.CAUSES, PCPU} if problem.guests else set()
        self._lacks_cells = not in_cells.isdisjoint(named)
        self._lacks_room = any(name in named for name in problem.classes)

    def remedies(self) -> Iterator[Remedy]:
        """Yield fixes that are one change each, the mildest kinds first."""
        for remedy in self._candidates():
            if remedy:
                yield remedy
            self._budget.check()

    def partial_fix(self) -> tuple[Remedy, Rule | None] | None:
        """Return a change that removes this conflict; others may remain."""
        if self._overruns:
            return operator_fixes.raised_quota(self._overruns), None
        if self._rules:
            return smaller_requests.softened(self._rules[0]), self._rules[0]
        if self._zoned:
            return smaller_requests.in_any_zone(self._zoned[0]), None
        without_rules = self._problem.caused_by(
            [*self._problem.classes, *misfit.CAUSES]
        )
        layout = greedy.place(without_rules, self._budget)
        if any(layout) and without_rules.unplaced(layout):
            remedy = smaller_requests.only_placed(self.request, layout)
            return (remedy, None) if remedy else None
        return None

    def scaled_down(self) -> list[Remedy]:
        """Lower all counts at once, if several groups do not fit."""
        if len(self._problem.unplaced(self._partial)) < 2:
            return []
        remedy = smaller_requests.only_placed(self.request, self._partial)
        return [remedy] if remedy and self.works(remedy) else []

    def works(self, remedy: Remedy) -> bool:
        return self.trials().fits(remedy.apply(self.request))

    def trials(self) -> Trials:
        """Each fix has its own allowance, so that none starves another."""
        return Trials(self._problem, self._budget)

    def _candidates(self) -> Iterator[Remedy | None]:
        request, trials = self.request, self.trials
        yield operator_fixes.removed_orphans(request, trials())
        yield operator_fixes.released_holds(request, trials())
        if self._overruns:
            yield self._checked(operator_fixes.raised_quota(self._overruns))
        for rule in self._rules[:_MAX_EACH]:
            yield smaller_requests.relaxed(request, rule, trials())
        for name in self._zoned[:_MAX_EACH]:
            yield smaller_requests.in_more_zones(request, name, trials())
        yield operator_fixes.enabled_hosts(request, trials())
        if self._lacks_cells:
            yield operator_fixes.moved_servers(
                request, self._problem, trials()
            )
        elif self._lacks_room:
            level = self._rules[0].level if self._rules else HOST
            yield freed_capacity.freed_room(
                request, self._problem, self._partial, level, trials()
            )
        alone = (r for r in self._rules if r.type is RuleType.EXCLUSIVE)
        if exclusive := next(alone, None):
            yield freed_capacity.emptied_hosts(
                request, exclusive.level, trials()
            )
        for rule in self._rules[:_MAX_EACH]:
            yield self._checked(smaller_requests.softened(rule))
        for name, guess in self._to_shrink()[:_MAX_EACH]:
            yield smaller_requests.fewer(request, name, guess, trials())

    def _to_shrink(self) -> list[tuple[str, int]]:
        """List groups, likeliest first, each with its unplaced count."""
        problem = self._problem
        bound = {name for rule in self._rules for name in rule.members}
        if len(problem.unplaced(self._partial)) > _MANY_GROUPS:
            return []
        new = {need.name: need.count for need in problem.needs}
        placed = zip(new, self._partial, strict=True)
        return sorted(
            ((name, new[name] - len(on)) for name, on in placed if new[name]),
            key=lambda g: (not g[1], g[0] not in bound, -new[g[0]]),
        )

    @functools.cached_property
    def _partial(self) -> Layout:
        return greedy.place(self._problem, self._budget)

    def _checked(self, remedy: Remedy) -> Remedy | None:
        return remedy if self.works(remedy) else None


def _combined_fix(finder: _FixFinder, budget: Budget) -> list[Remedy]:
    """Combine fixes: remove conflicts in turn until one change is enough."""
    first, request = finder, finder.request
    applied: list[tuple[Remedy, Rule | None]] = []
    while len(applied) < _MAX_COMBINED and (fix := finder.partial_fix()):
        applied.append(fix)
        request = fix[0].apply(request)
        problem = compile_request(request, budget)
        if not finder.trials().solve(problem).impossible:
            break
        causes = conflict.find(problem, budget).causes
        finder = _FixFinder(request, problem, causes, budget)
        if last := next(finder.remedies(), None):
            return [_joined(_minimized(first, [*applied, (last, None)]))]
    return []


def _minimized(
    finder: _FixFinder, changes: Sequence[tuple[Remedy, Rule | None]]
) -> list[Remedy]:
    """Omit a change, or only relax its rule, if the others then suffice."""
    kept: list[Remedy] = []
    for at, (remedy, rule) in enumerate(changes[:-1]):
        others = [*kept, *(later for later, _ in changes[at + 1 :])]
        request = _joined(others).apply(finder.request)
        trials = finder.trials()
        if not trials.fits(request):
            relaxed = rule and smaller_requests.relaxed(request, rule, trials)
            kept.append(relaxed or remedy)
    return [*kept, changes[-1][0]]


def _joined(remedies: Sequence[Remedy]) -> Remedy:
    if len(remedies) == 1:
        return remedies[0]

    def apply(request: Request) -> Request:
        for remedy in remedies:
            request = remedy.apply(request)
        return request

    fixes = [remedy.fix for remedy in remedies]
    fix = Fix(
        "several",
        " ".join(["Do all of these.", *(fix.message for fix in fixes)]),
        any(fix.operator_only for fix in fixes),
        tuple(change for fix in fixes for change in fix.changes),
    )
    loses_data = any(remedy.loses_data for remedy in remedies)
    return dataclasses.replace(
        remedies[-1], fix=fix, apply=apply, loses_data=loses_data
    )
