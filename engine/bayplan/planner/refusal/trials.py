"""Trial searches on modified requests, within a fixed allowance of work.

Work is counted and never timed, so a refusal reads the same on any machine.
"""

import copy
from collections.abc import Callable, Sequence
from typing import TypeVar

from bayplan.planner import quota
from bayplan.planner.budget import Budget, OutOfTime
from bayplan.planner.placement import bounds, search
from bayplan.planner.placement.compiler import compile_request
from bayplan.planner.placement.problem import Layout, Problem, Verdict
from bayplan.planner.request import Request
from bayplan.planner.update import move_selection

_Item = TypeVar("_Item")

# A unit of work takes about a microsecond.
_WORK = 300_000
# The allowance covers this many searches, however large the problem.
_MIN_SEARCHES = 3
# How many searches may go past the greedy search and the counting bounds.
_DEEP_SEARCHES = 6
# Above this many server-host pairs, a deep search is slow and seldom decides,
# so only one is allowed.
_SMALL = 20_000
# Halving a list that is no longer than this saves nothing.
_FEW = 6


class Trials:
    """Runs trials. Once work or time runs out, each trial is undecided."""

    def __init__(
        self, problem: Problem, budget: Budget, shares: int = 1
    ) -> None:
        self.budget = budget
        self._quick_budget = copy.copy(budget)
        self._quick_budget.quick = True
        whole = _work_on_groups(problem) + _work_on_servers(problem)
        self._work = shares * max(_WORK, _MIN_SEARCHES * whole)
        small = problem.servers * problem.hosts <= _SMALL
        self._deep = shares * (_DEEP_SEARCHES if small else 1)

    @property
    def spent(self) -> bool:
        return self._work <= 0 or self.budget.left <= 0

    def solve(self, problem: Problem) -> Verdict:
        if self.spent:
            return Verdict()
        try:
            self._work -= _work_on_groups(problem)
            if bounds.shortage(problem, self.budget):
                return Verdict(impossible=True)
            self._work -= _work_on_servers(problem)
            verdict = search.solve(problem, self._quick_budget, brief=True)
            if verdict.layout is None and self._deep:
                self._deep -= 1
                verdict = search.solve(problem, self.budget, brief=True)
        except OutOfTime:
            return Verdict()
        return verdict

    def layout(self, request: Request) -> Layout | None:
        """Return a layout only if planning the request would place it."""
        if (
            self.spent
            or not any(wanted.missing for wanted in request.groups.values())
            or move_selection.disturbs(request)
            or quota.overruns(request)
        ):
            return None
        try:
            return self.solve(compile_request(request, self.budget)).layout
        except OutOfTime:
            return None

    def fits(self, request: Request) -> bool:
        return self.layout(request) is not None

    def fewest(
        self,
        items: Sequence[_Item],
        enough: Callable[[list[_Item]], bool | None],
    ) -> tuple[list[_Item], bool]:
        """Shrink `items` while still `enough`; say if it is then minimal.

        Items are dropped in chunks that halve, so a few among thousands are
        found in a few dozen trials. A chunk is dropped only if the rest are
        shown to be enough, so the result is valid whenever this stops.
        """
        kept, chunk = list(items), len(items)
        while True:
            chunk = min(chunk, len(kept)) // 2 if len(kept) > _FEW else 1
            chunk, at, certain = max(chunk, 1), 0, True
            while at < len(kept):
                if self.spent:
                    return kept, False
                rest = kept[:at] + kept[at + chunk :]
                if answer := enough(rest):
                    kept = rest
                else:
                    certain &= answer is not None
                    at += chunk
            if chunk == 1:
                return kept, certain

    def least(
        self, most: int, works: Callable[[int], bool], guess: int = 1
    ) -> int | None:
        """Return the least number from 1 to `most` that is found to work."""
        if most < 1:
            return None
        failed, best = 0, min(max(guess, 1), most)
        if works(best):
            probe = best - 1
        elif best < most and works(most):
            failed, best, probe = best, most, best + 1
        else:
            return None
        while failed < probe < best and not self.spent:
            if works(probe):
                best = probe
            else:
                failed = probe
            probe = (failed + best) // 2
        return best


def _work_on_groups(problem: Problem) -> int:
    parts = len(problem.wanting) + len(problem.hard)
    return 200 + parts * (100 + problem.hosts // 20)


def _work_on_servers(problem: Problem) -> int:
    return problem.servers * (20 + problem.hosts // 1000)
