"""A campaign's awkward servers: stopped in place, or moved by bending."""

import dataclasses
from collections.abc import Collection, Iterable, Sequence

from bayplan.model.awkward import Way
from bayplan.model.moves import Dependent, MovePlan, RuleKey, Stranded
from bayplan.model.plan import Outcome
from bayplan.planner.budget import Budget
from bayplan.planner.moves import (
    awkward,
    bending,
    in_place,
    results,
    stranded_servers,
)
from bayplan.planner.moves.search_inputs import SearchInputs
from bayplan.planner.moves.search_state import SearchState
from bayplan.planner.moves.task import Task


def could_help(
    task: Task, stranded: Sequence[Stranded], bend: Collection[RuleKey]
) -> bool:
    """Say whether the operator has allowed anything for such a host."""
    options = task.inputs.move_options
    return bool(bend) or any(
        options.allows(each.key, Way.STOP) or task.is_kept_in_place(each.key)
        for each in stranded
    )


def last_resort(
    task: Task, hosts: Sequence[str], bend: frozenset[RuleKey], budget: Budget
) -> SearchState | None:
    """Empty hosts by bending rules, but for those that may stay in place."""
    options = dataclasses.replace(task.inputs.move_options, bend=bend)
    state = bending.solve(task.cloud, hosts, options, budget).state
    staying = _staying(state)
    settled = in_place.among(state.task, staying)
    return state if len(settled) == len(staying) else None


def wave(state: SearchState, part: MovePlan) -> MovePlan:
    """Add the stops of the servers that a wave's moves leave behind."""
    part = dataclasses.replace(part, stranded=_staying(state))
    return results.with_ways_out(state.task, part)


def peers(inputs: SearchInputs, keys: Iterable[str]) -> set[object]:
    """Return the deployments and groups that stopping these would affect."""
    found = set[object]()
    for server in map(inputs.cloud.servers.__getitem__, keys):
        if in_place.is_running(server):
            found.update(filter(None, [server.deployment]))
            found.update(
                each.id for each in inputs.rules.groups_of(server.key)
            )
    return found


def with_skipped(inputs: SearchInputs, plan: MovePlan) -> MovePlan:
    """Also list the servers for whose sake hosts are skipped."""
    stranded: dict[str, list[Stranded]] = {}
    needing: dict[str, list[Dependent]] = {}
    for server in plan.stranded:
        stranded.setdefault(server.host, []).append(server)
    for each in plan.dependents:
        needing.setdefault(each.host, []).append(each)
    found = list(plan.awkward)
    for host in sorted({*stranded, *needing}):
        alone = MovePlan(
            Outcome.REFUSED,
            deployment="",
            project="",
            vacated=(host,),
            dependents=tuple(needing.get(host, ())),
        )
        task = Task(inputs, [host])
        found += awkward.listed(task, alone, stranded.get(host, ()))
    plan = dataclasses.replace(plan, awkward=tuple(found))
    warnings = dict.fromkeys([*plan.warnings, *awkward.unheeded(plan)])
    return dataclasses.replace(plan, warnings=tuple(warnings))


def _staying(state: SearchState) -> tuple[Stranded, ...]:
    keys = state.waiting()
    return tuple(stranded_servers.explained(state, k, True) for k in keys)
