"""Refusals that arise from changing existing servers."""

import dataclasses
from collections.abc import Sequence

from bayplan.model.deployment import Strategy
from bayplan.model.plan import HARDWARE, Refusal, Way
from bayplan.model.step import Action
from bayplan.planner import quota
from bayplan.planner.fit import misfit
from bayplan.planner.formatting import counted, listed, plural
from bayplan.planner.update.diff.pair import Pair
from bayplan.planner.update.order import search_state
from bayplan.planner.update.order.target_state import TargetState

_PARTICIPLES = {
    Way.REBUILD: "rebuilt",
    Way.REPLACE: "replaced",
    Way.DETACH: "detached",
}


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
    private = tuple(cause for cause in causes if cause in misfit.CAUSES)
    spare = (HARDWARE if cause in private else cause for cause in causes)
    message = (
        f"The servers of {listed(names)} would fit in the end, but there is "
        "no order in which each has somewhere to go"
        + (f": too little is spare of {listed(spare)}." if causes else ".")
    )
    if tied := [name for name in names if _spans_segments(target, name)]:
        message = (
            f"Each server of {listed(tied)} must be in the segment of its own "
            "addresses, and so there is no order in which each has a host."
        )
        causes.update(dict.fromkeys(f"{name}.networks" for name in tied))
    if reasons:
        message += f" None may be deleted first: {listed(reasons)}."
    if any(pair.arrival is not Action.CREATE for pair in arrivals):
        message += (
            " A server that is resized or moved needs room on another host "
            "while it keeps its own."
        )
    code = "quota" if list(causes) == [quota.QUOTA] else "capacity"
    conflict = (*settings, *causes)
    code = "availability" if settings else code
    return Refusal(code, message, message, conflict, private=private)


def _spans_segments(target: TargetState, name: str) -> bool:
    pairs = target.arrivals[name]
    return len({target.demand(pair).segments for pair in pairs}) > 1


def of_one_choice(refusal: Refusal, pairs: Sequence[Pair]) -> Refusal:
    """Say so, if a refusal describes one of several ways to keep rules."""
    moved = {
        str(pair.member): each.after
        for pair in pairs
        for each in pair.differences
        if each.name == "rules" and isinstance(each.after, list)
    }
    if not moved:
        return refusal
    rules = [name for names in moved.values() for name in names]
    start = (
        f"Servers must move to keep {listed(rules)}, and no choice of them "
        f"works. Take {listed(moved)}, for example."
    )
    return dataclasses.replace(
        refusal,
        message=f"{start} {refusal.message}",
        tenant_message=f"{start} {refusal.tenant_message}",
        conflict=tuple(dict.fromkeys([*rules, *refusal.conflict])),
        minimal=False,
    )


def _setting(group: str, name: str = "max_unavailable") -> str:
    return f"{group}.update.{name}"
