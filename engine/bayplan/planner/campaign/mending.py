"""Mends the rules that a campaign has bent, and the spreads left uneven.

A spread is owed nothing by a domain that is out of service. So a wave that
empties a whole rack keeps the rule, which breaks when the rack comes back.
"""

import dataclasses
from collections.abc import Collection

from bayplan.model.campaign import Campaign
from bayplan.model.moves import MovePlan, RuleKey
from bayplan.model.plan import Outcome
from bayplan.planner.budget import Budget
from bayplan.planner.moves import drain_and_repair
from bayplan.planner.moves.search_inputs import SearchInputs
from bayplan.planner.moves.search_state import SearchState
from bayplan.planner.moves.task import Task
from bayplan.planner.rules.instances import RuleInstance
from bayplan.planner.rules.rule_types import Kind

_NOTHING = MovePlan(Outcome.UNCHANGED, "", "")


def plan(
    start: SearchInputs,
    end: SearchInputs,
    maintained: Collection[str],
    campaign: Campaign,
    bend: Collection[RuleKey],
    budget: Budget,
) -> MovePlan:
    """Return the repair that is to follow the last wave, if any is needed."""
    spreads = {
        instance.key: instance
        for owner in end.cloud.members
        for instance in end.rules.of_deployment(owner)
        if instance.hard and instance.kind is Kind.SPREAD
    }
    bent = {key: end.rules.called(key) for key in sorted(bend)}
    suspects = spreads | {key: each for key, each in bent.items() if each}
    if not suspects or not (maintained or campaign.done):
        return _NOTHING
    before, after = SearchState(Task(start)), SearchState(Task(end))
    closed = SearchState(Task(start, campaign.done))

    def is_ours(instance: RuleInstance) -> bool:
        old = start.rules.called(instance.key) or instance
        counts = before.counts(old)
        # The waves that are over may have broken it, if they did a domain.
        earlier = (counts.spread_over != closed.counts(old).spread_over).any()
        if earlier or (campaign.done and instance.key in bend):
            return after.counts(instance).excess() > 0
        return after.counts(instance).excess() > counts.excess()

    if not (rules := [key for key, each in suspects.items() if is_ours(each)]):
        return _NOTHING
    options = dataclasses.replace(end.move_options, fenced=frozenset())
    return drain_and_repair.repair(
        end.cloud, budget.part(budget.left / 2), options, rules=rules
    )
