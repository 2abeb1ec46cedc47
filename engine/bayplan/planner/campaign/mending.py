"""Mends the rules that a campaign has bent, and the spreads left uneven.

A spread is owed nothing by a domain that is out of service. So a wave that
empties a whole rack keeps the rule, which breaks when the rack comes back.
"""

import dataclasses
from collections.abc import Collection, Iterator

from bayplan.model.campaign import Campaign
from bayplan.model.moves import MovePlan, RuleKey
from bayplan.model.plan import Outcome
from bayplan.planner.budget import Budget
from bayplan.planner.moves import drain_and_repair
from bayplan.planner.moves.search_inputs import SearchInputs
from bayplan.planner.moves.search_state import SearchState
from bayplan.planner.moves.task import Task
from bayplan.planner.rules.broken_rules import verdict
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
    if not (maintained or campaign.done):
        return _NOTHING
    rules = {
        *_uneven(start, end, campaign),
        *_bent(start, end, campaign, bend),
    }
    if not rules:
        return _NOTHING
    options = dataclasses.replace(end.move_options, fenced=frozenset())
    return drain_and_repair.repair(
        end.cloud, budget.part(budget.left / 2), options, rules=rules
    )


def _uneven(
    start: SearchInputs, end: SearchInputs, campaign: Campaign
) -> Iterator[RuleKey]:
    spreads = {
        instance.key: instance
        for owner in end.cloud.members
        for instance in end.rules.of_deployment(owner)
        if instance.hard and instance.kind is Kind.SPREAD
    }
    if not spreads:
        return
    before, after = SearchState(Task(start)), SearchState(Task(end))
    closed = SearchState(Task(start, campaign.done))
    for key, instance in spreads.items():
        old = start.rules.called(key) or instance
        counts = before.counts(old)
        # The waves that are over may have broken it, if they did a domain.
        earlier = (counts.spread_over != closed.counts(old).spread_over).any()
        if after.counts(instance).excess() > (
            0 if earlier else counts.excess()
        ):
            yield key


def _bent(
    start: SearchInputs,
    end: SearchInputs,
    campaign: Campaign,
    bend: Collection[RuleKey],
) -> Iterator[RuleKey]:
    """After some waves, there is no telling what broke such a rule."""
    if not bend:
        return
    before = () if campaign.done else verdict(start.cloud, rules=bend).broken
    had = {each.rule: each.excess for each in before}
    for each in verdict(end.cloud, rules=bend).broken:
        if each.excess > had.get(each.rule, 0):
            yield each.rule
