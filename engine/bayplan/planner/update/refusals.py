"""Refusals, and their fixes, that arise from changing existing servers."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from bayplan.model.deployment import Strategy
from bayplan.model.plan import Fix, Refusal, Way
from bayplan.model.step import Action
from bayplan.planner import quota
from bayplan.planner.formatting import counted, listed, plural
from bayplan.planner.refusal.fixes import operator_fixes
from bayplan.planner.refusal.fixes.remedy import Remedy, with_deployment
from bayplan.planner.request import Request
from bayplan.planner.update.diff.pair import Pair
from bayplan.planner.update.order import search_state
from bayplan.planner.update.order.target_state import TargetState

_PARTICIPLES = {
    Way.REBUILD: "rebuilt",
    Way.REPLACE: "replaced",
    Way.DETACH: "detached",
}
_MAX_GROUPS = 3


def protected(pairs: Sequence[Pair]) -> Refusal | None:
    hit = [pair for pair in pairs if pair.group.protected and pair.loses_data]
    if not hit:
        return None
    names = dict.fromkeys(pair.member.group for pair in hit)
    verbs = listed((_PARTICIPLES.get(p.way, "deleted") for p in hit), "or")
    causes = listed(d.name for pair in hit for d in pair.differences)
    why = f"{listed(names)} {plural(len(names), 'is', 'are')} protected"
    if all(pair.adopted for pair in hit):
        why = (
            "a server that was adopted or booted into a hold is protected "
            "unless its group says `protected: false`"
        )
    message = (
        f"{listed(str(pair.member) for pair in hit)} would be {verbs}"
        f"{f' ({causes})' if causes else ''}, and {why}."
    )
    conflict = tuple(f"{name}.protected" for name in names)
    return Refusal(
        "protected", message, message, conflict, minimal=len(names) == 1
    )


FORCE = Fix(
    "force",
    "Force the change. What is on those servers' disks will be lost.",
    changes=({"force": True},),
)


def unavailable(target: TargetState) -> Refusal | None:
    """Refuse a change that stops a server, where none may be down."""
    slack = search_state.slack(target)
    slack.update(pair.member.group for pair in target.pairs if pair.recovers)
    for pair in target.pairs:
        name, policy = pair.member.group, pair.group.update
        delete_first = policy.strategy is Strategy.DELETE_FIRST
        deleted_first = (
            delete_first and pair.ends and pair.serving and pair.wanted_up
        )
        if slack[name] > 0 or not (pair.interrupted or deleted_first):
            continue
        limit, conflict = policy.max_unavailable, [_setting(name)]
        what = f"a {pair.way}"
        if pair.stops_first:
            what = "a replacement that takes over its addresses or disk"
        elif not pair.restarts:
            what = "a change of address behind a load balancer"
        if deleted_first:
            what = "a replacement that deletes first"
            conflict.append(_setting(name, "strategy"))
        down = limit - slack[name]
        message = (
            f"{pair.member} needs {what}, which takes it down, and {name} has "
            f"max_unavailable {limit}"
            + (f" with {counted(down, 'server')} down." if down else ".")
        )
        return Refusal(
            "availability", message, message, tuple(conflict), minimal=True
        )
    return None


def no_order(target: TargetState, start: search_state.SearchState) -> Refusal:
    """Refuse an update whose end state fits but has no safe order."""
    causes: dict[str, None] = {}
    arrivals = [pair for pairs in target.arrivals.values() for pair in pairs]
    for pair in {pair.member.group: pair for pair in arrivals}.values():
        limits = start.limits(pair)
        short = [cause for cause, allowed in limits if not allowed.any()]
        short = short or [c for c, allowed in limits if not allowed.all()]
        causes.update(dict.fromkeys(short))
    names = list(dict.fromkeys(pair.member.group for pair in arrivals))
    settings, reasons = [], []
    for name in names:
        pairs = target.arrivals[name]
        policy = pairs[0].group.update
        if not any(pair.ends and pair.serving for pair in pairs):
            continue
        if policy.strategy is Strategy.SURGE:
            settings.append(_setting(name, "strategy"))
            reasons.append(f"{name} has the strategy surge")
        elif search_state.slack(target)[name] < 1:
            settings.append(_setting(name))
            limit = policy.max_unavailable
            reasons.append(f"{name} has max_unavailable {limit}")
    message = (
        f"The servers of {listed(names)} would fit in the end, but there is "
        "no order in which each has somewhere to go"
        + (f": too little is spare of {listed(causes)}." if causes else ".")
    )
    if reasons:
        message += f" None may be deleted first: {listed(reasons)}."
    if any(pair.arrival is not Action.CREATE for pair in arrivals):
        message += (
            " A server that is resized or moved needs room on another host "
            "while it keeps its own."
        )
    code = "quota" if list(causes) == [quota.QUOTA] else "capacity"
    conflict = (*settings, *causes)
    return Refusal(
        "availability" if settings else code, message, message, conflict
    )


def remedies(target: TargetState) -> Iterator[Remedy]:
    """Yield untested fixes to the groups' update policies and to quota."""
    changing: dict[str, list[Pair]] = {}
    for pair in target.pairs:
        if pair.server and (pair.arrival or pair.interrupted):
            changing.setdefault(pair.member.group, []).append(pair)
    slack = search_state.slack(target)
    for name, pairs in list(changing.items())[:_MAX_GROUPS]:
        policy = pairs[0].group.update
        if policy.strategy is not Strategy.AUTO:
            yield _policy_fix(name, "strategy", Strategy.AUTO, "auto")
        if slack[name] < 1:
            more = policy.max_unavailable + 1 - slack[name]
            yield _policy_fix(name, "max_unavailable", more, more)
        if not policy.replace and not all(pair.ends for pair in pairs):
            loss = " Its servers are then made anew, with empty disks."
            yield _policy_fix(name, "replace", True, True, loss)
    arrivals = [pair for pairs in target.arrivals.values() for pair in pairs]
    overruns = []
    for usage in quota.usages(target.now):
        charges = (usage.charge(target.slot(p, "")) for p in arrivals)
        if (most := max(charges, default=0)) > usage.left:
            overruns.append(usage._replace(needed=most))
    if overruns:
        yield operator_fixes.raised_quota(overruns)


def _policy_fix(
    name: str, setting: str, value: Any, shown: object, more: str = ""
) -> Remedy:
    def apply(request: Request) -> Request:
        groups = request.deployment.groups
        policy = dataclasses.replace(groups[name].update, **{setting: value})
        group = dataclasses.replace(groups[name], update=policy)
        return with_deployment(request, groups={**groups, name: group})

    message = f"Set {_setting(name, setting)} to {str(shown).lower()}.{more}"
    changes = ({"group": name, f"update.{setting}": shown},)
    return Remedy(Fix("change-update", message, changes=changes), apply)


def _setting(group: str, name: str = "max_unavailable") -> str:
    return f"{group}.update.{name}"
