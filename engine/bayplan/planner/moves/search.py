"""The tiers of the search for moves, cheapest first.

Tiers are given amounts of work, and the clock only stops them. The best plan
so far is always safe, so a search that runs out of time still has an answer.
"""

import contextlib
import functools
from collections.abc import Sequence
from typing import NamedTuple

from bayplan.planner.budget import Budget, OutOfTime
from bayplan.planner.moves import bounds, candidates, exhaustive, packing
from bayplan.planner.moves.greedy import Greedy
from bayplan.planner.moves.search_state import Score, SearchState, TrialMove
from bayplan.planner.moves.task import Task
from bayplan.planner.moves.waves import followed

_WIDTHS = (8, 24)
_WAVES = (2, 4, 8)
_EFFORTS = (1.0, 4.0, 16.0)
# How many of CP-SAT's answers are tried, if Nova would choose other cells.
_ANSWERS = 6
# Servers times hosts. A larger model takes CP-SAT too long to load.
_MOST_CHOICES = 30_000
# Reserved to order, explain and verify one server's move after the search.
_SECONDS_TO_WRITE = 0.0003


class Found(NamedTuple):
    state: SearchState
    # No plan has a lower score.
    least: Score
    out_of_time: bool

    @property
    def does_all_it_can(self) -> bool:
        return self.state.score()[:2] <= self.least[:2]

    @property
    def is_best(self) -> bool:
        return self.state.score() <= self.least


def solve(task: Task, budget: Budget, any_plan: bool = False) -> Found:
    """With `any_plan`, ask only whether all of the task can be done."""
    kept_back = min(budget.left / 2, len(task.to_place) * _SECONDS_TO_WRITE)
    budget = budget.part(budget.left - kept_back)
    search, out_of_time = _Search(task, budget, any_plan), False
    try:
        search.quickly()
        if not search.over and not budget.quick:
            so_far = search.best.moves, search.least
            deep = functools.partial(_deep, any_plan, *so_far)
            moves, least, out_of_time = budget.run(deep, task)
            search.resume(moves, least)
    except OutOfTime:
        out_of_time = True
    return Found(search.best, search.least, out_of_time)


def _deep(
    any_plan: bool,
    moves: Sequence[TrialMove],
    least: Score,
    task: Task,
    budget: Budget,
) -> tuple[list[TrialMove], Score, bool]:
    # A worker that is still searching at the limit loses what it has found.
    budget = budget.part(budget.left * 0.9)
    search = _Search(task, budget, any_plan)
    search.resume(moves, least)
    with contextlib.suppress(OutOfTime):
        search.deeply()
    return search.best.moves, search.least, budget.left <= 0


class _Search:
    def __init__(self, task: Task, budget: Budget, any_plan: bool) -> None:
        self._task, self._budget, self._any_plan = task, budget, any_plan
        self.best, self.least = SearchState(task), Score(0, 0, 0)

    @property
    def over(self) -> bool:
        score = self.best.score()
        if self._any_plan:
            return score[:2] == (0, 0) or self.least[:2] > (0, 0)
        return score <= self.least

    def resume(self, moves: Sequence[TrialMove], least: Score) -> None:
        self.best, self.least = SearchState(self._task).replay(moves), least

    def quickly(self) -> None:
        task, budget = self._task, self._budget
        greedy = Greedy(self.best, budget)
        greedy.run(push=False)
        self.least = bounds.least(task, self.best.score(), budget)
        if not self.over:
            greedy.run(push=True)
        if not self.over and not self._any_plan and not self.least.stranded:
            moves = bounds.with_evictions(task, budget)
            self.least = max(self.least, self.least._replace(moves=moves))
        if not self.over and self.best.waiting():
            # If some must stay, more can go when the small ones go first.
            greedy = Greedy(state := SearchState(task), budget, pack=True)
            greedy.run(push=False, smallest_first=True)
            greedy.run(push=True, smallest_first=True)
            self._offer(state)

    def deeply(self) -> None:
        task, budget = self._task, self._budget
        hosts = len(task.cloud.fleet)
        if task.to_place and (packed := packing.hosts_for(task, budget)):
            if state := followed(task, [packed], budget):
                Greedy(state, budget).run(push=True)
            self._offer(state)
        for width in _WIDTHS:
            if not self.over and hosts > 3 * width:
                choices = candidates.around(self.best, width, budget)
                self._exactly(choices, _EFFORTS[0], whole=False)
        if self.over or len(task.cloud.servers) * hosts > 20 * _MOST_CHOICES:
            return
        choices = candidates.everything(task, budget)
        if task.inputs.room.inferred.any():
            self._exactly(choices, _EFFORTS[0], whole=False)
        for effort in _EFFORTS:
            if self._exactly(choices, effort, whole=True) or self.over:
                break
        if not self.over and (
            state := exhaustive.best(task, choices, self.least, budget)
        ):
            self._offer(state)
            if not state.hardware.doubtful:
                self.least = state.score()

    def _exactly(
        self, choices: candidates.Choices, effort: float, whole: bool
    ) -> bool:
        """Return whether more effort would be of no use."""
        from bayplan.planner.moves.exact import Model, Solution

        hardware = any(map(self._task.inputs.uses_hardware, choices))
        size, ideal = sum(map(len, choices.values())), Score(0, 0, 0)
        for waves in (0, *_WAVES):
            if size * max(1, waves) > _MOST_CHOICES:
                break
            model = Model(self._task, choices, waves, self._budget, whole)
            model.start_from(self.best)
            if (found := model.solve(effort)) is None:
                return False
            self._offer(followed(self._task, found.waves, self._budget))
            other: Solution | None = found
            for _ in range(_ANSWERS - 1) if hardware else ():
                if not other or self.over or self.best.score() <= other.score:
                    break
                model.exclude(other)
                if other := model.solve(effort):
                    self._offer(
                        followed(self._task, other.waves, self._budget)
                    )
            best = self.best.score()
            if not found.optimal:
                return False
            if not waves:
                ideal = found.score
            elif best[:2] == ideal[:2] and waves >= best.moves - 1:
                # Any shorter plan would fit in these waves, a move to each.
                ideal = min(best, found.score)
            if whole:
                self.least = max(self.least, ideal)
            if best <= ideal or self.over:
                break
        return True

    def _offer(self, state: SearchState | None) -> None:
        if state and state.score() < self.best.score():
            self.best = state
