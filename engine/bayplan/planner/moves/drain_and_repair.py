"""Draining hosts, evacuating those that are down, and repairing rules."""

import copy
import dataclasses
from collections.abc import Collection, Sequence

from bayplan.model.awkward import Way
from bayplan.model.cloud import Cloud
from bayplan.model.errors import InvalidInput, suggestion
from bayplan.model.fleet import HOST, Fleet, HostState
from bayplan.model.moves import (
    DEFAULT_MOVE_OPTIONS,
    MoveOptions,
    MovePlan,
    Purpose,
    RuleKey,
)
from bayplan.planner import formatting
from bayplan.planner.budget import Budget
from bayplan.planner.moves import bending, results, search
from bayplan.planner.moves.search_inputs import SearchInputs
from bayplan.planner.moves.search_state import SearchState
from bayplan.planner.moves.task import Task
from bayplan.planner.rules.broken_rules import broken, concerned
from bayplan.planner.rules.instances import RuleInstance


def drain(
    cloud: Cloud,
    hosts: Collection[str],
    budget: Budget,
    options: MoveOptions = DEFAULT_MOVE_OPTIONS,
) -> MovePlan:
    """Empty some hosts. Raises InvalidInput if one is not in the cloud."""
    names = hosts_in(cloud.fleet, HOST, hosts)
    found = bending.solve(cloud, names, options, budget)
    plan = _planned(Purpose.DRAIN, found, budget)
    plan = dataclasses.replace(plan, options=options)
    if not (shared := cloud.fleet.sharing_a_service(names)):
        return plan
    warning = (
        f"Nova may still build on {formatting.listed(shared)}: a compute "
        "service is not disabled while it has other nodes. Put a bare-metal "
        "node into maintenance in Ironic."
    )
    return dataclasses.replace(plan, warnings=(*plan.warnings, warning))


def repair(
    cloud: Cloud,
    budget: Budget,
    options: MoveOptions = DEFAULT_MOVE_OPTIONS,
    *,
    hosts: Collection[str] | None = None,
    rules: Collection[RuleKey] | None = None,
) -> MovePlan:
    """Evacuate the hosts that are down and fenced, and repair rules.

    `hosts` limits both to those hosts, and `rules` limits the repairs. With no
    rules this only evacuates, and with no fenced hosts it only repairs.
    """
    inputs, fleet = SearchInputs(cloud, options), cloud.fleet
    names = fleet.position if hosts is None else hosts_in(fleet, HOST, hosts)
    dead = [
        name
        for name in names
        if fleet[name].state is HostState.DOWN and inputs.is_fenced(name)
    ]
    if hosts is not None:
        instances = concerned(cloud, inputs.rules, (), hosts)
        if rules is not None:
            instances = [each for each in instances if each.key in rules]
    elif rules is not None:
        instances = list(filter(None, map(inputs.rules.called, set(rules))))
    else:
        instances = inputs.rules.all()
    # Where held slots or Nova's own moves alter the count, defer the repair.
    state = SearchState(Task(inputs))
    to_repair, deferred = list[RuleInstance](), list[RuleInstance]()
    for instance, violation in broken(cloud, instances):
        servers = map(cloud.servers.__getitem__, violation.servers)
        agreed = state.counts(instance).excess() == violation.excess
        settled = agreed and not any(map(inputs.other_hosts, servers))
        (to_repair if settled else deferred).append(instance)
    found = search.solve(Task(inputs, dead, to_repair), budget)
    return _planned(Purpose.REPAIR, found, budget, deferred)


def _planned(
    purpose: Purpose,
    found: search.Found,
    budget: Budget,
    deferred: Sequence[RuleInstance] = (),
) -> MovePlan:
    """Stop no server if more moves, all of them live, would do as much."""
    task = found.state.task
    plan = results.of_search(purpose, found, budget, deferred)
    if not any(step.cold for step in plan.steps):
        return plan
    inputs = copy.copy(task.inputs)
    inputs.move_options = dataclasses.replace(
        plan.options,
        allow_downtime=False,
        chosen=frozenset(
            (key, Way.SKIP if way is Way.COLD else way)
            for key, way in plan.options.chosen
        ),
    )
    live = search.solve(Task(inputs, plan.vacated, task.to_repair), budget)
    if live.state.score()[:2] > found.state.score()[:2]:
        return plan
    better = results.of_search(purpose, live, budget, deferred)
    if not better.steps or len(better.bent) > len(plan.bent):
        return plan
    return dataclasses.replace(better, options=plan.options)


def hosts_in(fleet: Fleet, level: str, domains: Collection[str]) -> list[str]:
    """Return the hosts of some racks, zones or other domains."""
    check_level(fleet, level)
    known = fleet.position if level == HOST else fleet.domains(level)
    if unknown := [name for name in domains if name not in known]:
        hint = suggestion(unknown[0], known)
        raise InvalidInput(f"no {level} {unknown[0]!r}{hint}")
    if level == HOST:
        return list(domains)
    return [h.name for name in domains for h in fleet.domains(level)[name]]


def check_level(fleet: Fleet, level: str) -> None:
    if level not in fleet.levels:
        hint = suggestion(level, fleet.levels)
        raise InvalidInput(f"no host has a {level!r} label{hint}")
