"""Fixes that ask for less: an easier rule, more zones or fewer servers."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from bayplan.model.fleet import ZONE
from bayplan.model.plan import Fix
from bayplan.model.rule import Rule, RuleType
from bayplan.planner.formatting import counted, listed
from bayplan.planner.placement.problem import Layout
from bayplan.planner.refusal.fixes.remedy import Remedy, with_deployment
from bayplan.planner.refusal.trials import Trials
from bayplan.planner.request import Request

# How many lower counts to try one by one, where bisection could miss one.
_SCANNED = 8


def relaxed(request: Request, rule: Rule, trials: Trials) -> Remedy | None:
    """Find the smallest higher `max` or `max_skew`."""
    if rule.type not in (RuleType.ANTI_AFFINITY, RuleType.SPREAD):
        return None

    def remedy(more: int) -> Remedy:
        if rule.type is RuleType.SPREAD:
            skew = rule.max_skew + more
            message = f"Allow a skew of {skew} in {rule.name}."
            return _edit_rule("relax-rule", message, rule, max_skew=skew)
        most = rule.max + more
        message = f"Allow {most} per {rule.level} in {rule.name}."
        return _edit_rule("relax-rule", message, rule, max=most)

    members = sum(request.groups[name].group.count for name in rule.members)
    more = trials.least(
        members, lambda more: trials.fits(remedy(more).apply(request))
    )
    return remedy(more) if more else None


def softened(rule: Rule) -> Remedy:
    message = f"Make {rule.name} soft."
    return _edit_rule("soften-rule", message, rule, soft=True)


def in_any_zone(name: str) -> Remedy:
    message = f"Allow {name} in any zone."
    return _edit_groups("allow-zones", message, {name: {"zones": ()}})


def in_more_zones(
    request: Request, name: str, trials: Trials
) -> Remedy | None:
    """Find the fewest zones to add to a group's."""
    own, fleet = request.groups[name].group.zones, request.cloud.fleet

    def remedy(more: Sequence[str]) -> Remedy:
        message = f"Allow {name} in {listed(more)} as well."
        zones = {name: {"zones": (*own, *more)}}
        return _edit_groups("allow-zones", message, zones)

    def enough(more: Sequence[str]) -> bool:
        return bool(more) and trials.fits(remedy(more).apply(request))

    anywhere = in_any_zone(name)
    if layout := trials.layout(anywhere.apply(request)):
        hosts = layout[list(request.groups).index(name)]
        used = {fleet.hosts[host].domain(ZONE) for host in hosts}
        more = sorted(zone for zone in used if zone and zone not in own)
        if not enough(more):
            return anywhere
        return remedy(trials.fewest(more, enough)[0])
    # Allowing all zones can fail a spread if one is full, so try them singly.
    others = [zone for zone in fleet.domains(ZONE) if zone not in own]
    return next((remedy([z]) for z in others[:_SCANNED] if enough([z])), None)


def fewer(
    request: Request, name: str, guess: int, trials: Trials
) -> Remedy | None:
    """Find a group's largest count that fits, first trying `guess` fewer."""
    wanted = request.groups[name]

    def remedy(less: int) -> Remedy:
        return _lower_counts(request, {name: less})

    def works(less: int) -> bool:
        return trials.fits(remedy(less).apply(request))

    alone = sum(bool(w.missing) for w in request.groups.values()) == 1
    most = min(len(wanted.missing) - alone, _dispensable(request, name))
    # Three voters may fit where four do not, and five again.
    uneven = any(
        rule.type in (RuleType.QUORUM, RuleType.SPREAD)
        and name in rule.members
        and not rule.soft
        for rule in request.deployment.rules
    )
    scanned = range(1, min(most, _SCANNED) + 1) if uneven else ()
    less = next(filter(works, scanned), None)
    less = less or trials.least(most, works, guess)
    return remedy(less) if less else None


def only_placed(request: Request, layout: Layout) -> Remedy | None:
    """Lower each group's count towards what a partial layout has placed."""
    fewer = {}
    for (name, w), hosts in zip(request.groups.items(), layout, strict=True):
        less = min(len(w.missing) - len(hosts), _dispensable(request, name))
        if less > 0:
            fewer[name] = less
    return _lower_counts(request, fewer) if fewer else None


def _count(request: Request, name: str) -> int:
    """Return a group's count as a manifest gives it, detached members too."""
    whole = (request.whole or request).groups[name].group
    detached = whole.count - whole.attached if request.whole else 0
    return request.groups[name].group.count + detached


def _dispensable(request: Request, name: str) -> int:
    """Return by how much a count can fall, and leave a valid group in use."""
    whole = (request.whole or request).groups[name].group
    least = max(len(whole.servers), whole.scaling.min if whole.scaling else 0)
    attached = request.groups[name].group.count
    return min(attached - 1, _count(request, name) - least)


def _lower_counts(request: Request, fewer: Mapping[str, int]) -> Remedy:
    def apply(request: Request) -> Request:
        deployment = request.deployment
        for name, less in fewer.items():
            count = deployment.groups[name].count - less
            deployment = deployment.with_count(name, count)
        return with_deployment(request, groups=deployment.groups)

    counts, lost = {}, 0
    for name, less in fewer.items():
        counts[name] = _count(request, name) - less
        had = len((request.whole or request).groups[name].existing)
        left = request.groups[name].group.count - less
        lost += min(less, max(0, had - left))
    which = listed(f"{name}.count to {n}" for name, n in counts.items())
    message = f"Lower {which}."
    if lost:
        message += f" That deletes {counted(lost, 'existing server')}."
    changes = tuple({"group": name, "count": n} for name, n in counts.items())
    fix = Fix("lower-count", message, changes=changes)
    return Remedy(fix, apply, loses_data=bool(lost))


def _edit_rule(code: str, message: str, rule: Rule, **setting: Any) -> Remedy:
    def apply(request: Request) -> Request:
        rules = tuple(
            dataclasses.replace(r, **setting) if r.name == rule.name else r
            for r in request.deployment.rules
        )
        return with_deployment(request, rules=rules)

    change = {"rule": rule.name, **setting}
    return Remedy(Fix(code, message, changes=(change,)), apply)


def _edit_groups(
    code: str, message: str, settings: Mapping[str, Mapping[str, Any]]
) -> Remedy:
    def apply(request: Request) -> Request:
        groups = dict(request.deployment.groups)
        for name, setting in settings.items():
            groups[name] = dataclasses.replace(groups[name], **setting)
        return with_deployment(request, groups=groups)

    changes = tuple({"group": name, **s} for name, s in settings.items())
    return Remedy(Fix(code, message, changes=changes), apply)
