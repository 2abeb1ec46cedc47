"""The refusal of an update, with fixes that are each shown to give steps."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from bayplan.model.deployment import Strategy
from bayplan.model.errors import InvalidInput
from bayplan.model.plan import Fix, Refusal
from bayplan.model.plan_options import PlanOptions
from bayplan.planner import quota, unchecked
from bayplan.planner.budget import Budget, OutOfTime
from bayplan.planner.formatting import listed, plural
from bayplan.planner.refusal import explain
from bayplan.planner.refusal.fixes import (
    more_hosts,
    operator_fixes,
    smaller_requests,
)
from bayplan.planner.refusal.fixes.new_hosts import ADD_HOSTS
from bayplan.planner.refusal.fixes.remedy import (
    FixCheck,
    Remedy,
    with_deployment,
)
from bayplan.planner.request import Request
from bayplan.planner.update import refusals, search
from bayplan.planner.update.attempt import Attempt
from bayplan.planner.update.diff import undecided_reasons
from bayplan.planner.update.diff.pairing import Diff
from bayplan.planner.update.move_selection import MoveSelection
from bayplan.planner.update.order import search_state
from bayplan.planner.update.order.target_state import TargetState
from bayplan.planner.update.resources.current import Unobtainable

# At most this many groups, and this many rules, get fixes of their own.
_MAX_EACH = 3
_PACE = ("canaries", "max_in_flight")
_FORCE = Fix(
    "force",
    "Force the change. What is on those servers' disks will be lost.",
    changes=({"force": True},),
)

# New values, by group and key of its `update`.
_Settings = Mapping[tuple[str, str], Any]


def refusal(
    found: Diff, attempt: Attempt, options: PlanOptions, budget: Budget
) -> Refusal:
    def works(remedy: Remedy, options: PlanOptions = options) -> bool:
        try:
            request = remedy.apply(found.request)
            cloud, deployment = request.cloud, request.deployment
            again = search.differences(cloud, deployment, options)
            if undecided_reasons.of(again, options):
                return False
            choices = MoveSelection(again, budget, options)
            result = search.decide(again, choices, options, budget)
        except (InvalidInput, OutOfTime, Unobtainable):
            return False
        if result is None or result.steps is None:
            return False
        return not unchecked.too_soon(cloud, result.steps)

    target = attempt.target
    refusal, suggested = attempt.explanation()
    refusal = refusals.of_one_choice(refusal, target.pairs)
    if all(pair.only_adds for pair in target.pairs):
        return explain.with_fixes(refusal, suggested)
    remedies = list(filter(works, suggested))
    if not (budget.quick or target.hands_off):
        remedies += _to_policies(target, works)
        tried = [remedy.fix for remedy in remedies]
        more = _to_limits(found.request, target, refusal)
        remedies += (r for r in more if r.fix not in tried and works(r))
    # Hosts that give the end state a layout may still leave it no order.
    has_layout = not attempt.unplaceable or _adds_hosts(suggested)
    may_help = has_layout and not (attempt.obstacle or target.overruns())
    if may_help and not (budget.quick or _adds_hosts(remedies)):
        with contextlib.suppress(OutOfTime):
            problem = target.problem(options, budget)
            hosts = more_hosts.for_order(
                target.request, problem, budget, works
            )
            remedies += filter(None, [hosts])
    force = Remedy(_FORCE, lambda request: request, loses_data=True)
    forced = dataclasses.replace(options, force=True)
    if refusal.code == "protected" and works(force, forced):
        remedies.append(force)
    return explain.with_fixes(refusal, remedies)


def _adds_hosts(remedies: Iterable[Remedy]) -> bool:
    return any(remedy.fix.code == ADD_HOSTS for remedy in remedies)


def _to_limits(
    request: Request, target: TargetState, refusal: Refusal
) -> Iterator[Remedy]:
    """Yield untested fixes to the quota and rules that hold steps up."""
    arrivals = [pair for pairs in target.arrivals.values() for pair in pairs]
    overruns = []
    for usage in () if target.overruns() else quota.usages(target.now):
        charges = (usage.charge(target.slot(p, "")) for p in arrivals)
        if (most := max(charges, default=0)) > usage.left:
            overruns.append(usage._replace(needed=most))
    if overruns:
        yield operator_fixes.raised_quota(overruns)
    rules = [r for r in request.deployment.rules if r.name in refusal.conflict]
    yield from map(smaller_requests.softened, rules[:_MAX_EACH])


def _to_policies(target: TargetState, works: FixCheck) -> Iterator[Remedy]:
    """Yield fixes to how groups are updated, changing as little as will do."""
    changing = {
        pair.member.group: pair
        for pair in target.pairs
        if pair.server and (pair.arrival or pair.interrupted)
    }
    # Settings that only allow more, each with the values to try in turn.
    looser: dict[tuple[str, str], list[Any]] = {}
    for name, pair in list(changing.items())[:_MAX_EACH]:
        policy, count = pair.group.update, pair.group.count
        values: dict[str, list[Any]] = {
            "canaries": [0] * bool(policy.canaries),
            "max_in_flight": _up_to(search_state.in_flight(pair), count),
            "strategy": ["auto"] * (policy.strategy is not Strategy.AUTO),
            "max_unavailable": _up_to(policy.max_unavailable, count),
        }
        looser |= {(name, key): v for key, v in values.items() if v}

    def enough(settings: _Settings) -> bool:
        return bool(settings) and works(_remedy(settings))

    if enough(loosest := {key: each[-1] for key, each in looser.items()}):
        alone = [{key: v} for key, v in loosest.items() if enough({key: v})]
        for settings in alone or [loosest]:
            yield _remedy(_least(settings, looser, enough))
    for name, pair in list(changing.items())[:_MAX_EACH]:
        replace = {(name, "replace"): not pair.group.update.replace}
        if enough(replace):
            yield _remedy(replace)


def _up_to(now: int, count: int) -> list[int]:
    """Return higher limits: the next few, and then one that holds no step."""
    some = range(now + 1, min(now + 4, count))
    return [*some, count] if count > now else []


def _least(
    settings: _Settings,
    values: Mapping[tuple[str, str], list[Any]],
    enough: Callable[[_Settings], bool],
) -> _Settings:
    """Leave out or lower each setting, as far as the rest allow."""
    for key in reversed(list(settings)):
        rest = {other: v for other, v in settings.items() if other != key}
        lower = ({**settings, key: value} for value in values[key][:-1])
        settings = next(filter(enough, [rest, *lower]), settings)
    return settings


def _remedy(settings: _Settings) -> Remedy:
    def apply(request: Request) -> Request:
        groups = dict(request.deployment.groups)
        for (name, key), shown in settings.items():
            value: Any = Strategy(shown) if key == "strategy" else shown
            policy = dataclasses.replace(groups[name].update, **{key: value})
            groups[name] = dataclasses.replace(groups[name], update=policy)
        return with_deployment(request, groups=groups)

    names = {each: "{}.update.{}".format(*each) for each in settings}
    which = (f"{names[k]} to {str(v).lower()}" for k, v in settings.items())
    message, blame = f"Set {listed(which)}.", ""
    if loses_data := any(value is True for value in settings.values()):
        message += " Its servers are then made anew, with empty disks."
    if pace := [names[k] for k in names if k[1] in _PACE]:
        verb = plural(len(pace), "lets", "let")
        blame = f"{listed(pace)} {verb} too few be deleted first."
    changes = tuple(
        {"group": name, f"update.{key}": value}
        for (name, key), value in settings.items()
    )
    fix = Fix("change-update", message, changes=changes)
    return Remedy(fix, apply, blame, blame, loses_data)
