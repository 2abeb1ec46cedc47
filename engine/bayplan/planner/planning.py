"""The planner's entry point: diff, search, verify, and explain a refusal."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from bayplan.model import scope
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment, DeploymentKey
from bayplan.model.errors import UnsafePlan
from bayplan.model.plan import (
    Claimant,
    Drift,
    Outcome,
    Plan,
    PlannedServer,
    UndecidedReason,
    Way,
)
from bayplan.model.plan_options import DEFAULT_OPTIONS, PlanOptions
from bayplan.model.step import Step
from bayplan.planner import (
    failing_hosts,
    fingerprint,
    formatting,
    growth,
    inferred,
    unchecked,
    verify,
)
from bayplan.planner.budget import Budget, OutOfTime
from bayplan.planner.fit import unjudged
from bayplan.planner.placement import bounds
from bayplan.planner.request import Request, misspellings
from bayplan.planner.rules import ignored
from bayplan.planner.update import fixes, search
from bayplan.planner.update.attempt import Attempt
from bayplan.planner.update.diff import undecided_reasons
from bayplan.planner.update.diff.pair import Pair
from bayplan.planner.update.diff.pairing import Diff
from bayplan.planner.update.move_selection import MoveSelection
from bayplan.planner.update.resources import resource_planning
from bayplan.planner.update.resources.current import Unobtainable

# The time limit for checking whether groups could reach their max.
_GROWTH_SECONDS = 2.0


def plan(
    cloud: Cloud,
    deployment: Deployment,
    budget: Budget,
    options: PlanOptions = DEFAULT_OPTIONS,
) -> Plan:
    """Plan all the changes that a manifest needs, or none of them.

    Raises InvalidInput if it names something that its project cannot use.
    """
    deployment = cloud.ledger.counted(deployment)
    answer = _plan(cloud, deployment, budget, options)
    if answer.fits:
        search = functools.partial(_plan, cloud, deployment)
        answer = failing_hosts.avoided(cloud, answer, budget, options, search)
        brief = budget.part(_GROWTH_SECONDS)
        found = growth.of(
            scope.narrowed(cloud, deployment, options.scope)[1],
            lambda grown: _plan(cloud, grown, brief, options),
        )
        answer = dataclasses.replace(answer, growth=tuple(found))
    return dataclasses.replace(
        answer,
        fingerprint=fingerprint.of(cloud, deployment, options),
        claimants=tuple(claimants(cloud, deployment.key)),
    )


def claimants(cloud: Cloud, key: DeploymentKey) -> Iterator[Claimant]:
    for member, servers in sorted(cloud.claimants_of(key).items()):
        for server in servers:
            yield Claimant(member, server.key, server.name, server.host)


def _plan(
    cloud: Cloud, deployment: Deployment, budget: Budget, options: PlanOptions
) -> Plan:
    cloud, deployment = scope.narrowed(cloud, deployment, options.scope)
    try:
        found = search.differences(cloud, deployment, options)
    except Unobtainable as error:
        name, project = deployment.name, deployment.project
        return Plan(Outcome.REFUSED, name, project, refusal=error.refusal)
    request = found.request
    try:
        answer = _decide(cloud, found, options, budget)
    except OutOfTime:
        answer = _undecided(
            request,
            "time-limit",
            f"In {budget.seconds:g} s no layout was found, and none was "
            "ruled out. A longer time limit may decide it.",
        )
    warnings = [*misspellings(request), *_unjudged(request, answer)]
    joined = dict.fromkeys(w.server_group for w in request.groups.values())
    warnings += (i.message for i in ignored.among(cloud, filter(None, joined)))
    if answer.steps:
        warnings += resource_planning.warnings(
            cloud, found.current, found.pairs
        )
    if hold := cloud.ledger.holds.get(deployment.key):
        warnings.append(
            f"Another plan comes first, as {hold.plan_status}."
            if hold.running
            else f"{deployment.name} already has a hold, whose room this plan "
            "counts as free."
        )
    drift = tuple(_drift(found, answer, options))
    return dataclasses.replace(answer, warnings=tuple(warnings), drift=drift)


def _drift(found: Diff, answer: Plan, options: PlanOptions) -> Iterator[Drift]:
    """Yield drift, except where its server or root disk is discarded."""
    ways = {change.key: change.way for change in answer.changes}
    for pair in found.pairs:
        way = ways.get(pair.key) if pair.key else None
        for each in pair.drift:
            if way in (Way.DELETE, Way.DETACH, Way.REPLACE) or (
                way is Way.REBUILD and each.name == "image"
            ):
                continue
            out_of_scope = options.partial and each.key is not None
            yield dataclasses.replace(each, out_of_scope=out_of_scope)


def _decide(
    cloud: Cloud, found: Diff, options: PlanOptions, budget: Budget
) -> Plan:
    request = found.request
    if undecided := undecided_reasons.of(found, options):
        return _undecided(request, undecided.code, undecided.message)
    choices = MoveSelection(found, budget, options)
    searching = budget.for_search(len(found.pairs))
    attempt = search.decide(found, choices, options, searching)
    if not attempt and (
        undecided := undecided_reasons.of_broken_rules(choices)
    ):
        return _undecided(request, undecided.code, undecided.message)
    if attempt is None:
        return _undecided(
            request,
            "search-incomplete",
            "The search found no layout with a safe order of steps, and "
            "could not rule one out.",
        )
    if attempt.steps is not None:
        try:
            return _verified(cloud, attempt, options, budget)
        except OutOfTime:
            reason = unverified(budget)
            return _answer(request, Outcome.UNDECIDED, undecided=reason)
    if _rests_on_inference(found, attempt, options, budget):
        finding = attempt.explanation().refusal
        reason = inferred.no_proof(finding.tenant_message)
        return _answer(request, Outcome.UNDECIDED, undecided=reason)
    refusal = fixes.refusal(found, attempt, options, budget)
    return _answer(request, Outcome.REFUSED, refusal=refusal)


def unverified(budget: Budget) -> UndecidedReason:
    return UndecidedReason(
        "time-limit",
        f"A plan was found, but {budget.seconds:g} s was too short "
        "to verify it. A longer time limit may decide it.",
    )


def _rests_on_inference(
    found: Diff, attempt: Attempt, options: PlanOptions, budget: Budget
) -> bool:
    """Say whether a request might fit, if inferred usage is wrong."""
    cloud, target = found.request.cloud, attempt.target
    guests = (target.guest(pair) for pair in target.pairs if pair.arrival)
    asked = any(guest and guest.needs_hardware for guest in guests)
    if not (asked and inferred.hosts(cloud.fleet)):
        return False
    if not found.surplus and all(pair.only_adds for pair in target.pairs):
        problem = target.problem(options, budget)
        if bounds.shortage(inferred.emptied(cloud.fleet, problem), budget):
            return False
    request = dataclasses.replace(found.request, cloud=inferred.by_sums(cloud))
    found = found._replace(request=request)
    choices = MoveSelection(found, budget, options)
    again = search.decide(found, choices, options, budget)
    return again is None or again.steps is not None


def _verified(
    cloud: Cloud, attempt: Attempt, options: PlanOptions, budget: Budget
) -> Plan:
    request, pairs = attempt.target.now, attempt.target.pairs
    steps = attempt.steps or ()
    answer = _answer(
        request,
        Outcome.PLANNED if steps else Outcome.UNCHANGED,
        servers=tuple(_end_state(request, pairs, steps)),
        steps=steps,
        changes=tuple(p.change() for p in pairs if p.way is not Way.NOTHING),
        reservations=tuple(resource_planning.reservations(pairs)),
        volumes=tuple(resource_planning.volumes(pairs)),
    )
    answer = unchecked.guarded(cloud, answer)
    if answer.undecided:
        return answer
    if faults := verify.faults(
        cloud, request.deployment, answer, options, budget.for_verifier().check
    ):
        if moving := [str(pair.member) for pair in pairs if pair.in_transit]:
            # A migration holds room on a second host, which no step can free.
            message = (
                f"Nova is moving {formatting.listed(moving)}. Wait for that."
            )
            return _undecided(request, "server-state", message)
        error = UnsafePlan("the plan that was found failed verification")
        # For the log only: faults name hosts, and a tenant may be asking.
        raise error from AssertionError("; ".join(faults))
    shortfalls = verify.shortfalls(cloud, request.deployment, answer)
    return dataclasses.replace(answer, shortfalls=shortfalls)


def _end_state(
    request: Request, pairs: Sequence[Pair], steps: Sequence[Step]
) -> Iterator[PlannedServer]:
    taken = {step.server: step.takes for step in steps if step.takes}
    rank = {name: at for at, name in enumerate(request.deployment.groups)}
    placed = (pair for pair in pairs if pair.arrival or pair.stays)
    for pair in sorted(placed, key=lambda p: (rank[p.member.group], p.member)):
        slot = taken[str(pair.member)] if pair.arrival else pair.old
        flavor = pair.flavor
        if pair.server and pair.keeps_drifted("flavor"):
            flavor = pair.server.flavor
        assert slot and flavor
        host = request.cloud.fleet[slot.host]
        yield PlannedServer(
            str(pair.member), flavor.name, host.name, host.topology, slot.claim
        )


def _unjudged(request: Request, answer: Plan) -> Iterator[str]:
    """Warn of conditions that Nova checks and the planner cannot."""
    slots = [step.takes for step in answer.steps if step.takes]
    counts = Counter(slot.host for slot in slots)
    hosts: dict[str, dict[str, int]] = {}
    for slot in slots:
        hosts.setdefault(slot.group, {})[slot.host] = counts[slot.host]
    by_flavor: dict[str, set[str]] = {}
    for name, arrivals in hosts.items():
        wanted, project = request.groups[name], request.deployment.project
        found = unjudged.of_group(request.cloud, project, wanted, arrivals)
        by_flavor.setdefault(wanted.flavor.name, set()).update(found)
    for flavor, subjects in sorted(by_flavor.items()):
        if subjects:
            yield formatting.unjudged(flavor, sorted(subjects))


def _undecided(request: Request, code: str, message: str) -> Plan:
    reason = UndecidedReason(code, message)
    return _answer(request, Outcome.UNDECIDED, undecided=reason)


def _answer(request: Request, outcome: Outcome, **more: Any) -> Plan:
    deployment = request.deployment
    return Plan(outcome, deployment.name, deployment.project, **more)
