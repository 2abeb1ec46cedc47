"""Finds a choice of servers to drop and move that works, or proves none does.

One choice's failure says nothing of another. So a refusal needs an obstacle
that all choices share, a relaxation with no layout, or the failure of each.
"""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment, Member
from bayplan.model.guards import Operation
from bayplan.model.plan_options import PlanOptions
from bayplan.model.step import Action
from bayplan.planner.budget import Budget
from bayplan.planner.fit import reachable
from bayplan.planner.fit.host_filters import HostFilter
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
    """Return an attempt that has steps or, if none can, one to explain.

    Only a cold migration reaches an older hypervisor, and that is tried last.
    """

    def stopping(some: Collection[Member]) -> Attempt | None:
        pairs = [p.only_cold() if p.member in some else p for p in found.pairs]
        cold = found._replace(pairs=pairs)
        selection = MoveSelection(cold, budget, options)
        return _first_to_work(cold, selection, options, budget)

    live = _first_to_work(found, choices, options, budget)
    if _works(live) or options.hands_off or options.partial:
        return live
    cloud = found.request.cloud
    migrating = (p for p in found.pairs if p.arrival is Action.MIGRATE)
    barred = {
        pair.member: hosts
        for pair in (*migrating, *choices.undetermined)
        if (hosts := _reached_only_cold(cloud, pair))
    }
    if not barred:
        return live
    if (cold := stopping(barred)) is None:
        return None
    if not _works(cold):
        return live if live is None or cold.obstacle else cold
    # Stop only those that have to be.
    needed = {
        pair.member
        for pair, host, _ in cold.arrivals
        for each in barred.get(pair.member, ())
        if host and not each.passes[cloud.fleet.position[host]]
    }
    fewer = stopping(needed) if len(needed) < len(barred) else None
    return fewer if _works(fewer) else cold


def _works(attempt: Attempt | None) -> bool:
    return attempt is not None and attempt.steps is not None


def _reached_only_cold(cloud: Cloud, pair: Pair) -> list[HostFilter]:
    """Return the filters that stopping a server would lift, if it may stop."""
    live, cold = Operation.LIVE_MIGRATION, Operation.COLD_MIGRATION
    may_stop = pair.wanted_up and pair.group.update.max_unavailable
    host = pair.host or ""
    if not (may_stop and pair.migration is live and host in cloud.fleet):
        return []
    source = cloud.fleet[host]
    both = {each.label for each in reachable.filters(cloud, cold, source)}
    found = reachable.filters(cloud, live, source)
    return [each for each in found if each.label not in both]


def _first_to_work(
    found: Diff, choices: MoveSelection, options: PlanOptions, budget: Budget
) -> Attempt | None:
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
