"""Gives drained hosts back, and undoes what was done to empty them."""

import dataclasses
from collections.abc import Collection

from bayplan.model.cloud import Cloud
from bayplan.model.fleet import HostState
from bayplan.model.moves import Move, MoveOptions, MovePlan, Purpose, RuleKey
from bayplan.model.plan import Outcome
from bayplan.model.step import Action, Step
from bayplan.planner import formatting
from bayplan.planner.budget import Budget
from bayplan.planner.moves import drain_and_repair, in_place
from bayplan.planner.rules.broken_rules import verdict


def undrain(
    cloud: Cloud, hosts: Collection[str], budget: Budget, options: MoveOptions
) -> MovePlan:
    """Plan the hosts' return or, once that is over, the mending of rules."""
    hosts = [name for name in hosts if name in cloud.fleet]
    out = {n for n in hosts if cloud.fleet[n].state is not HostState.UP}
    homes = {each.host for each in options.stopped}
    steps: list[Step] = []
    for host in hosts:
        due = host in homes and restarts(cloud, options, host, 1, ())
        if host not in options.returned and (host in out or due):
            number, why = len(steps) + 1, "it is given back"
            steps.append(Step(number, Action.ENABLE, None, host, (), why))
            steps += restarts(cloud, options, host, number + 1, (number,))
        elif due:
            steps += restarts(cloud, options, host, len(steps) + 1, ())
    rules = {rule for rule, host in options.bent_for if host in hosts}
    if steps:
        return MovePlan(
            Outcome.PLANNED,
            deployment="",
            project="",
            steps=tuple(steps),
            purpose=Purpose.UNDRAIN,
            options=options,
            bent=verdict(cloud, rules=rules).broken,
        )
    plan = mending(cloud, rules, budget, options)
    if out:
        warning = (
            f"Not in service: {formatting.listed(sorted(out))}. Bayplan "
            "enables only what it has disabled itself."
        )
        plan = dataclasses.replace(plan, warnings=(*plan.warnings, warning))
    return dataclasses.replace(plan, purpose=Purpose.UNDRAIN)


def restarts(
    cloud: Cloud,
    options: MoveOptions,
    host: str,
    first: int,
    after: tuple[int, ...],
) -> list[Move]:
    """Return the steps that start what is on record as stopped on a host."""
    states = sorted(
        (each.key, each.state)
        for each in options.stopped
        if each.host == host and (server := cloud.servers.get(each.key))
        if server.state == "stopped"
    )
    return in_place.starts(cloud, states, first, after)


def mending(
    cloud: Cloud,
    rules: Collection[RuleKey],
    budget: Budget,
    options: MoveOptions,
) -> MovePlan:
    """Repair bent rules. One may stay bent while a host of its is away."""
    strict = dataclasses.replace(options, bend=frozenset(), fenced=frozenset())
    plan = drain_and_repair.repair(cloud, budget, strict, rules=rules)
    waiting = still_bent(cloud, options.bent_for)
    if not plan.still_broken or any(
        each.rule not in waiting for each in plan.still_broken
    ):
        return plan
    return dataclasses.replace(
        plan,
        outcome=Outcome.PLANNED if plan.steps else Outcome.UNCHANGED,
        refusal=None,
        undecided=None,
        bent=plan.still_broken,
        still_broken=(),
    )


def still_bent(
    cloud: Cloud, bent_for: Collection[tuple[RuleKey, str]]
) -> set[RuleKey]:
    """Return the rules that were bent for a host that is not back yet."""
    fleet = cloud.fleet
    return {
        rule
        for rule, host in bent_for
        if host in fleet and fleet[host].state is not HostState.UP
    }
