"""Reports server states that a user must resolve before planning."""

import itertools
from collections import Counter

from bayplan.model.plan import UndecidedReason, Way
from bayplan.model.plan_options import PlanOptions
from bayplan.planner.formatting import listed, plural
from bayplan.planner.update.diff.pairing import Diff, why_blocked
from bayplan.planner.update.move_selection import MoveSelection

_MAX_REPORTED = 3


def of(found: Diff, options: PlanOptions) -> UndecidedReason | None:
    if options.partial and _exceeds_scope(found, options):
        message = "It has more than its manifest asks for. Apply a manifest."
        if options.scope:
            message = (
                f"An unfinished plan has left {options.scope} changed. Apply "
                "a manifest, or roll that plan back."
            )
        return UndecidedReason("existing-servers", message)
    return _of_claimants(found) or _of_states(found, options)


def of_broken_rules(choices: MoveSelection) -> UndecidedReason | None:
    """Explain a search that had to leave servers where they break a rule."""
    rules, fixed = choices.in_the_way
    if not fixed:
        return None
    remedy = "A repair can."
    if stuck := [pair.member.name for pair in fixed if not pair.migration]:
        remedy = (
            f"Nova migrates no server such as {stuck[0]}: --recreate "
            f"{stuck[0]} replaces it, and loses what is on its root disk."
        )
    elif any(pair.moves_cold for pair in fixed):
        remedy = "A repair with --allow-downtime can."
    return UndecidedReason(
        "server-state",
        f"{listed(rules)} {plural(len(rules), 'is', 'are')} broken, and this "
        f"request cannot move {listed(str(p.member) for p in fixed)}. "
        + remedy,
    )


def _exceeds_scope(found: Diff, options: PlanOptions) -> bool:
    """Say whether a partial request would remove more than it asks to."""
    if options.missing_only:
        return bool(found.surplus) or any(not p.spec for p in found.pairs)
    copies = Counter(pair.member for pair in found.pairs if pair.server)
    return any(
        copies[pair.member] > 1
        or pair.way in (Way.REPLACE, Way.DETACH)
        or (pair.spec and pair.loses_data)
        for pair in found.pairs
    )


def _of_claimants(found: Diff) -> UndecidedReason | None:
    """Report rival claimants: a new server would take the real one's data."""
    request = found.request
    claimants = request.cloud.claimants_of(request.deployment.key)
    for pair in found.pairs:
        if pair.lost and len(some := claimants.get(pair.member, [])) > 1:
            return UndecidedReason(
                "existing-servers",
                f"{len(some)} servers claim to be {pair.member}, and nothing "
                f"shows which is: {listed(s.key for s in some)}. Adopt the "
                "right one by its UUID, or take the key bayplan:server from "
                "the others.",
            )
    return None


def _of_states(found: Diff, options: PlanOptions) -> UndecidedReason | None:
    cloud = found.request.cloud
    reasons = ((pair, why_blocked(cloud, pair)) for pair in found.pairs)
    some = list(itertools.islice((t for t in reasons if t[1]), _MAX_REPORTED))
    if not some:
        return None
    flags = " ".join(f"--recreate {pair.member.name}" for pair, _ in some)
    return UndecidedReason(
        "server-state",
        f"{'; '.join(str(why) for _, why in some)}. Put that right, or "
        f"{'apply' if options.partial else 'plan again'} with {flags}, which "
        "loses what is on the root disk.",
    )
