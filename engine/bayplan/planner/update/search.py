"""Finds a choice of servers to drop and move that works, or proves none does.

One choice's failure says nothing of another. So a refusal needs an obstacle
that all choices share, a relaxation with no layout, or the failure of each.
"""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment
from bayplan.model.plan_options import PlanOptions
from bayplan.planner.budget import Budget
from bayplan.planner.update import refusals, relaxation
from bayplan.planner.update.attempt import Attempt
from bayplan.planner.update.diff.pair import Pair
from bayplan.planner.update.diff.pairing import Diff, diff
from bayplan.planner.update.move_selection import MoveSelection
from bayplan.planner.update.order.target_state import TargetState
from bayplan.planner.update.resources.current import Unobtainable

_MAX_ATTEMPTS = 300


def differences(
    cloud: Cloud, deployment: Deployment, options: PlanOptions
) -> Diff:
    """A group that shrinks drops servers whose disk or address would fail."""
    while True:
        try:
            return diff(cloud, deployment, options)
        except Unobtainable as error:
            if error.key is None or error.key in options.drop_first:
                raise
            first = options.drop_first | {error.key}
            options = dataclasses.replace(options, drop_first=first)


def decide(
    found: Diff, choices: MoveSelection, options: PlanOptions, budget: Budget
) -> Attempt | None:
    """Return an attempt that has steps or, if none can, one to explain."""
    failed: list[Attempt] = []

    def targets() -> Iterator[TargetState]:
        for pairs in choices:
            tried = len(failed)
            yield from _targets(found, pairs, options)
            by_host = any(each.depends_on_hosts for each in failed[tried:])
            for others in choices.exchanges(pairs, by_host):
                yield from _targets(found, others, options)
                if not by_host and failed[-1].depends_on_hosts:
                    for more in choices.exchanges(others, by_host=True):
                        yield from _targets(found, more, options)

    for target in targets():
        if len(failed) == _MAX_ATTEMPTS:
            return None
        attempt = Attempt(target, options, budget)
        attempt.run()
        if attempt.steps is not None:
            return attempt
        failed.append(attempt)
        if len(failed) == 1 and (
            proof := _of_all_choices(found, choices, attempt, options, budget)
        ):
            return proof
    if failed and choices.complete and all(a.impossible for a in failed):
        return min(failed, key=lambda attempt: attempt.unplaceable)
    return None


def _targets(
    found: Diff, pairs: Sequence[Pair], options: PlanOptions
) -> Iterator[TargetState]:
    yield (usual := TargetState(found.request, pairs, options.hands_off))
    groups = usual.may_be_emptied()
    for size in range(len(groups), 0, -1):
        for some in itertools.combinations(groups, size):
            yield TargetState(found.request, pairs, emptied=some)


def _of_all_choices(
    found: Diff,
    choices: MoveSelection,
    first: Attempt,
    options: PlanOptions,
    budget: Budget,
) -> Attempt | None:
    """Return an impossible attempt, if all choices are shown to fail."""
    if not (open_ := choices.undetermined):
        return None
    if first.obstacle:
        protected = first.obstacle.code == "protected"
        if protected and _must_drop_protected(found, open_):
            return first
        shrinking = {p for p in open_ if p.member.group in found.surplus}
        pairs = [pair for pair in found.pairs if pair not in shrinking]
        target = TargetState(found.request, pairs, options.hands_off)
        if (shared := Attempt(target, options, budget)).obstacle:
            return first if shared.obstacle.code == "protected" else shared
    relaxed = relaxation.of(found, open_, options, budget)
    if relaxed is None:
        return None
    attempt = Attempt(relaxed, options, budget)
    attempt.rule_out()
    if not attempt.impossible:
        return None
    # Without some servers, its figures would not be those of the request.
    return first if relaxed.leaves_out and first.impossible else attempt


def _must_drop_protected(found: Diff, open_: Sequence[Pair]) -> bool:
    free = Counter(
        pair.member.group
        for pair in open_
        if pair.member.group in found.surplus
        and not refusals.protected([pair.dropped()])
    )
    return any(free[name] < count for name, count in found.surplus.items())
