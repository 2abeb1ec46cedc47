"""Which fixes to try. One is offered only if the request is then placed."""

import contextlib
import dataclasses
import functools
from collections.abc import Collection, Iterator, Sequence

from bayplan.model.fleet import HOST
from bayplan.model.plan import Fix
from bayplan.model.rule import Rule, RuleType
from bayplan.planner import quota
from bayplan.planner.budget import Budget, OutOfTime
from bayplan.planner.placement import greedy
from bayplan.planner.placement.compiler import compile_request
from bayplan.planner.placement.problem import Layout, Problem
from bayplan.planner.refusal import conflict
from bayplan.planner.refusal.fixes import (
    exclusive_hosts,
    freed_capacity,
    operator_fixes,
    smaller_requests,
)
from bayplan.planner.refusal.fixes.remedy import Remedy, with_deployment
from bayplan.planner.refusal.trials import Trials
from bayplan.planner.request import Request

# Of the rules and of the groups in a conflict, how many get a fix each.
_MOST_EACH = 3
# How many conflicts one fix may lift, before a last change mends the rest.
_MOST_LIFTED = 3
# So many groups make each search slow.
_MANY_GROUPS = 20


def find(
    request: Request,
    problem: Problem,
    causes: Sequence[str],
    blamed: Sequence[int],
    budget: Budget,
) -> list[Remedy]:
    """Return what is found before the work or the time runs out."""
    found: list[Remedy] = []
    with contextlib.suppress(OutOfTime):
        case = _Case(request, problem, causes, budget)
        if len(problem.wanting) - len(blamed) > _MANY_GROUPS:
            # Work the fixes out on the few, and only check them on all.
            part = _only(request, {problem.needs[g].name for g in blamed})
            small = _Case(part, compile_request(part, budget), causes, budget)
            for remedy in filter(case.works, small.remedies()):
                found.append(remedy)
        for remedy in () if found else case.remedies():
            found.append(remedy)
        if not found:
            found += _several(case, budget)
        if not any(remedy.fix.code == "lower-count" for remedy in found):
            found += case.scaled_down()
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


class _Case:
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
        self._wants_room = any(name in named for name in problem.classes)

    def remedies(self) -> Iterator[Remedy]:
        """Yield fixes that are one change each, the mildest kinds first."""
        for remedy in self._candidates():
            if remedy:
                yield remedy
            self._budget.check()

    def lifted(self) -> tuple[Remedy, Rule | None] | None:
        """Return a change that ends this conflict, if not every other."""
        if self._overruns:
            return operator_fixes.raised_quota(self._overruns), None
        if self._rules:
            return smaller_requests.softened(self._rules[0]), self._rules[0]
        if self._zoned:
            return smaller_requests.in_any_zone(self._zoned[0]), None
        unruled = self._problem.caused_by(self._problem.classes)
        layout = greedy.place(unruled, self._budget)
        if any(layout) and unruled.unplaced(layout):
            return smaller_requests.only_placed(self.request, layout), None
        return None

    def scaled_down(self) -> list[Remedy]:
        """Cut all the groups down at once, where no one of them will do."""
        if len(self._problem.unplaced(self._partial)) < 2:
            return []
        remedy = smaller_requests.only_placed(self.request, self._partial)
        return [remedy] if self.works(remedy) else []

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
        for rule in self._rules[:_MOST_EACH]:
            yield smaller_requests.relaxed(request, rule, trials())
        for name in self._zoned[:_MOST_EACH]:
            yield smaller_requests.in_more_zones(request, name, trials())
        yield operator_fixes.enabled_hosts(request, trials())
        if self._wants_room:
            level = self._rules[0].level if self._rules else HOST
            yield freed_capacity.freed_room(
                request, self._problem, self._partial, level, trials()
            )
        alone = (r for r in self._rules if r.type is RuleType.EXCLUSIVE)
        if exclusive := next(alone, None):
            yield exclusive_hosts.emptied_hosts(
                request, exclusive.level, trials()
            )
        for rule in self._rules[:_MOST_EACH]:
            yield self._checked(smaller_requests.softened(rule))
        for name, guess in self._to_shrink()[:_MOST_EACH]:
            yield smaller_requests.fewer(request, name, guess, trials())

    def _to_shrink(self) -> list[tuple[str, int]]:
        """List groups, likeliest first, with how many of each are stuck."""
        problem = self._problem
        bound = {name for rule in self._rules for name in rule.members}
        stuck = {
            need.name: need.count - len(hosts)
            for need, hosts in zip(problem.needs, self._partial, strict=True)
            if need.count
        }
        groups = self.request.groups
        if len(problem.unplaced(self._partial)) > _MANY_GROUPS:
            return []
        return sorted(
            stuck.items(),
            key=lambda item: (
                not item[1],
                item[0] not in bound,
                -len(groups[item[0]].missing),
            ),
        )

    @functools.cached_property
    def _partial(self) -> Layout:
        return greedy.place(self._problem, self._budget)

    def _checked(self, remedy: Remedy) -> Remedy | None:
        return remedy if self.works(remedy) else None


def _several(case: _Case, budget: Budget) -> list[Remedy]:
    """Lift one conflict after another, until a single change mends all."""
    first, request = case, case.request
    lifted: list[tuple[Remedy, Rule | None]] = []
    while len(lifted) < _MOST_LIFTED and (lift := case.lifted()):
        lifted.append(lift)
        request = lift[0].apply(request)
        problem = compile_request(request, budget)
        if not case.trials().solve(problem).impossible:
            break
        causes = conflict.find(problem, budget).causes
        case = _Case(request, problem, causes, budget)
        if last := next(case.remedies(), None):
            return [_joined(_milder(first, [*lifted, (last, None)]))]
    return []


def _milder(
    case: _Case, steps: Sequence[tuple[Remedy, Rule | None]]
) -> list[Remedy]:
    """Drop a step, or only relax its rule, where the others allow it."""
    kept: list[Remedy] = []
    for at, (remedy, rule) in enumerate(steps[:-1]):
        others = [*kept, *(later for later, _ in steps[at + 1 :])]
        request, trials = _joined(others).apply(case.request), case.trials()
        if not trials.fits(request):
            relaxed = rule and smaller_requests.relaxed(request, rule, trials)
            kept.append(relaxed or remedy)
    return [*kept, steps[-1][0]]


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
    return Remedy(fix, apply, remedies[-1].blame, remedies[-1].tenant_blame)
