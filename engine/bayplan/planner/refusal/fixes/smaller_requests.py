"""Fixes that ask for less: an easier rule, more zones or fewer servers."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from bayplan.model.fleet import ZONE
from bayplan.model.plan import Fix
from bayplan.model.rule import Rule, RuleType
from bayplan.planner.formatting import listed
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
        return _lower_counts({name: wanted.group.count - less})

    def works(less: int) -> bool:
        return trials.fits(remedy(less).apply(request))

    alone = sum(bool(w.missing) for w in request.groups.values()) == 1
    most = len(wanted.missing) - alone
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


def only_placed(request: Request, layout: Layout) -> Remedy:
    """Lower each group's count to what a partial layout has placed."""
    counts = {}
    for wanted, hosts in zip(request.groups.values(), layout, strict=True):
        if unplaced := len(wanted.missing) - len(hosts):
            counts[wanted.group.name] = wanted.group.count - unplaced
    return _lower_counts(counts)


def _lower_counts(counts: Mapping[str, int]) -> Remedy:
    which = listed(f"{name}.count to {n}" for name, n in counts.items())
    settings = {name: {"count": count} for name, count in counts.items()}
    return _edit_groups("lower-count", f"Lower {which}.", settings)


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
