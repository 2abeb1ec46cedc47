"""Breaks named hard rules, but only for servers that could not move else."""

import contextlib
import dataclasses
from collections.abc import Collection

from bayplan.model.cloud import Cloud
from bayplan.model.errors import InvalidInput, suggestion
from bayplan.model.moves import MoveOptions, RuleKey
from bayplan.planner.budget import Budget, OutOfTime
from bayplan.planner.moves import bounds, search
from bayplan.planner.moves.greedy import Greedy
from bayplan.planner.moves.search_inputs import SearchInputs
from bayplan.planner.moves.search_state import Score, SearchState
from bayplan.planner.moves.task import Task
from bayplan.planner.rules.instances import RuleIndex


def with_rules(
    cloud: Cloud, options: MoveOptions, names: Collection[str]
) -> MoveOptions:
    """Allow some rules to be bent, named as an audit names them."""
    instances = RuleIndex(cloud).all() if names else []
    keys = set[RuleKey]()
    for name in names:
        found = [
            each
            for each in instances
            if name in (each.label, str(each.key), "/".join(each.key))
        ]
        if not found:
            hint = suggestion(name, [each.label for each in instances])
            raise InvalidInput(f"no rule {name[:255]!r}{hint}")
        hard = {each.key for each in found if each.hard and not each.nova}
        if not hard and any(each.hard for each in found):
            raise InvalidInput(
                f"{name} cannot be bent: Nova itself enforces a hard server "
                "group on every move. Its servers can be stopped in place"
            )
        if not hard:
            raise InvalidInput(f"{name} is soft, so it stops no move")
        if len(hard) > 1:
            raise InvalidInput(
                f"{len(hard)} projects have a rule {name}: name it as "
                f"{'/'.join(min(hard))}"
            )
        keys |= hard
    return dataclasses.replace(options, bend=options.bend | keys)


def solve(
    cloud: Cloud, hosts: Collection[str], options: MoveOptions, budget: Budget
) -> search.Found:
    """Empty hosts within every rule, then bend rules for what is left."""
    strict = dataclasses.replace(options, bend=frozenset())
    first = budget.part(budget.left / 2) if options.bend else budget
    kept = search.solve(Task(SearchInputs(cloud, strict), hosts), first)
    if not (options.bend and kept.state.waiting()):
        return kept
    task = Task(SearchInputs(cloud, options), hosts)
    state = SearchState(task).replay(kept.state.moves)
    least, late = Score(0, 0, 0), True
    with contextlib.suppress(OutOfTime):
        Greedy(state, budget).run(push=False)
        least, late = bounds.least(task, state.score(), budget), False
    found = search.Found(state, least, late)
    if not found.does_all_it_can:
        afresh = search.solve(task, budget)
        if afresh.state.score().stranded < state.score().stranded:
            return afresh
        return found._replace(
            least=afresh.least, out_of_time=afresh.out_of_time
        )
    return found
