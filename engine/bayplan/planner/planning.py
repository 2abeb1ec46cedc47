"""The planner's front door."""

import dataclasses
from collections.abc import Iterator, Sequence

from bayplan.model import extra_specs, scope
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment, DeploymentKey
from bayplan.model.errors import InvalidInput, UnsafePlan
from bayplan.model.intent import PLAIN, Intent
from bayplan.model.plan import (
    Claimant,
    Doubt,
    Drift,
    Outcome,
    Plan,
    PlannedServer,
    Refusal,
    Way,
)
from bayplan.planner import basis, reach, verify, words
from bayplan.planner.budget import Budget, OutOfTime
from bayplan.planner.refusal.remedy import Remedy
from bayplan.planner.request import Request, misspellings
from bayplan.planner.update import doubts, furnishing, refusing
from bayplan.planner.update.attempt import Attempt
from bayplan.planner.update.diff import Diff, diff, trouble
from bayplan.planner.update.pair import Pair
from bayplan.planner.update.staying import Choices
from bayplan.planner.update.stock import Unobtainable

# How many choices of who leaves are tried, before giving up.
_MOST_ATTEMPTS = 300
# No plan waits longer to say whether groups could reach their max.
_REACH_SECONDS = 2.0


def plan(
    cloud: Cloud,
    deployment: Deployment,
    budget: Budget,
    intent: Intent = PLAIN,
) -> Plan:
    """Plan the way from what exists to a manifest: all of it, or none.

    Raises InvalidInput if it names something that its project cannot use.
    """
    deployment = cloud.ledger.counted(deployment)
    answer = _plan(cloud, deployment, budget, intent)
    if answer.fits:
        brief = budget.part(_REACH_SECONDS)
        found = reach.of(
            scope.narrowed(cloud, deployment, intent.scope)[1],
            lambda grown: _plan(cloud, grown, brief, intent),
        )
        answer = dataclasses.replace(answer, reach=tuple(found))
    return dataclasses.replace(
        answer,
        basis=basis.of(cloud, deployment, intent),
        claimants=tuple(claimants(cloud, deployment.key)),
    )


def claimants(cloud: Cloud, key: DeploymentKey) -> Iterator[Claimant]:
    for member, servers in sorted(cloud.claimants_of(key).items()):
        for server in servers:
            yield Claimant(member, server.key, server.name, server.host)


def _plan(
    cloud: Cloud, deployment: Deployment, budget: Budget, intent: Intent
) -> Plan:
    cloud, deployment = scope.narrowed(cloud, deployment, intent.scope)
    try:
        found = diff(cloud, deployment, intent)
    except Unobtainable as error:
        name, project = deployment.name, deployment.project
        return Plan(Outcome.REFUSED, name, project, refusal=error.refusal)
    request = found.request
    try:
        answer = _decide(cloud, found, intent, budget)
    except OutOfTime:
        answer = _undecided(
            request,
            "time-limit",
            f"In {budget.seconds:g} s no layout was found, and none was "
            "ruled out. A longer time limit may decide it.",
        )
    warnings = [
        *misspellings(request),
        *_guesses(request, answer),
        *(
            furnishing.warnings(found.stock, found.pairs)
            if answer.steps
            else ()
        ),
    ]
    if hold := cloud.ledger.holds.get(deployment.key):
        warnings.append(
            f"Another plan for {deployment.name} is being carried out."
            if hold.running
            else f"{deployment.name} already has a hold, whose room this plan "
            "counts as free."
        )
    drift = tuple(_drift(found, answer, intent))
    return dataclasses.replace(answer, warnings=tuple(warnings), drift=drift)


def _drift(found: Diff, answer: Plan, intent: Intent) -> Iterator[Drift]:
    """What goes with a server, or with its disk, is left out."""
    ways = {change.key: change.way for change in answer.changes}
    for pair in found.pairs:
        way = ways.get(pair.key) if pair.key else None
        for each in pair.drift:
            if way in (Way.DELETE, Way.DETACH, Way.REPLACE) or (
                way is Way.REBUILD and each.name == "image"
            ):
                continue
            left = intent.partial and each.key is not None
            yield dataclasses.replace(each, out_of_scope=left)


def _decide(cloud: Cloud, found: Diff, intent: Intent, budget: Budget) -> Plan:
    request = found.request
    if doubt := doubts.of(found, intent):
        return _undecided(request, doubt.code, doubt.message)
    choices = Choices(found, budget, intent)
    attempt = _search(found, choices, intent, budget)
    if not attempt and (doubt := doubts.of_broken_rules(choices)):
        return _undecided(request, doubt.code, doubt.message)
    if attempt is None:
        return _undecided(
            request,
            "search-incomplete",
            "The search found no layout with a safe order of steps, and "
            "could not rule one out.",
        )
    if attempt.steps is not None:
        return _verified(cloud, attempt, intent)
    refusal = _explained(found, attempt, intent, budget)
    return dataclasses.replace(
        _empty(request, Outcome.REFUSED), refusal=refusal
    )


def _search(
    found: Diff, choices: Choices, intent: Intent, budget: Budget
) -> Attempt | None:
    """Return an attempt that has steps, or that proves there can be none."""
    failed: list[Attempt] = []

    def offers() -> Iterator[list[Pair]]:
        for pairs in choices:
            yield pairs
            if failed[-1].hangs_on_who_goes:
                yield from choices.exchanges(pairs)

    for pairs in offers():
        if len(failed) == _MOST_ATTEMPTS:
            return None
        if len(failed) == 1 and (loosest := choices.loosest()):
            attempt = Attempt(found.request, loosest, intent, budget)
            attempt.rule_out()
            if attempt.unplaceable:
                return attempt
        attempt = Attempt(found.request, pairs, intent, budget)
        unavoidable = attempt.impossible and not failed and not found.surplus
        attempt.run()
        if attempt.steps is not None or unavoidable:
            return attempt
        failed.append(attempt)
    if not failed:
        return None
    if choices.complete and all(attempt.impossible for attempt in failed):
        return min(failed, key=lambda attempt: attempt.unplaceable)
    # Whoever is dropped, the rest are protected alike.
    return failed[0] if failed[0].protected else None


def _explained(
    found: Diff, attempt: Attempt, intent: Intent, budget: Budget
) -> Refusal:
    def planned(request: Request, intent: Intent) -> bool:
        try:
            again = diff(request.cloud, request.deployment, intent)
            if any(trouble(request.cloud, pair) for pair in again.pairs):
                return False
            choices = Choices(again, budget, intent)
            result = _search(again, choices, intent, budget)
        except (InvalidInput, OutOfTime, Unobtainable):
            return False
        return result is not None and result.steps is not None

    def proof(remedy: Remedy) -> bool:
        return planned(remedy.apply(found.request), intent)

    only_adds = all(
        p.way in (Way.NOTHING, Way.CREATE) for p in attempt.ending.pairs
    )
    refusal = attempt.refusal(None if only_adds else proof)
    forced = dataclasses.replace(intent, force=True)
    if attempt.protected and planned(found.request, forced):
        return dataclasses.replace(refusal, fixes=(refusing.FORCE,))
    return refusal


def _verified(cloud: Cloud, attempt: Attempt, intent: Intent) -> Plan:
    request, pairs = attempt.ending.now, attempt.ending.pairs
    steps = attempt.steps or ()
    answer = dataclasses.replace(
        _empty(request, Outcome.PLANNED if steps else Outcome.UNCHANGED),
        servers=tuple(_end_state(request, pairs, dict(attempt.turns))),
        steps=steps,
        changes=tuple(p.change() for p in pairs if p.way is not Way.NOTHING),
        reservations=tuple(furnishing.reservations(pairs)),
        volumes=tuple(furnishing.volumes(pairs)),
    )
    if faults := verify.faults(cloud, request.deployment, answer, intent):
        if moving := [str(pair.member) for pair in pairs if pair.in_transit]:
            # Its far end is in the way, and no step of ours can remove that.
            message = f"Nova is moving {words.listed(moving)}. Wait for that."
            return _undecided(request, "server-state", message)
        error = UnsafePlan("the plan that was found failed verification")
        # For the log only: faults name hosts, and a tenant may be asking.
        raise error from AssertionError("; ".join(faults))
    shortfalls = verify.shortfalls(cloud, request.deployment, answer)
    return dataclasses.replace(answer, shortfalls=shortfalls)


def _end_state(
    request: Request, pairs: Sequence[Pair], hosts: dict[Pair, str | None]
) -> Iterator[PlannedServer]:
    rank = {name: at for at, name in enumerate(request.deployment.groups)}
    placed = (pair for pair in pairs if pair.arrival or pair.stays)
    for pair in sorted(placed, key=lambda p: (rank[p.member.group], p.member)):
        name = hosts.get(pair) or pair.host
        flavor = pair.flavor
        if pair.server and pair.keeps_drifted("flavor"):
            flavor = pair.server.flavor
        assert name and flavor
        host = request.cloud.fleet[name]
        yield PlannedServer(
            str(pair.member), flavor.name, host.name, host.topology
        )


def _guesses(request: Request, answer: Plan) -> Iterator[str]:
    """Warn of what Nova checks and we cannot."""
    hosts: dict[str, set[str]] = {}
    for slot in filter(None, (step.takes for step in answer.steps)):
        hosts.setdefault(slot.group, set()).add(slot.host)
    unjudged: dict[str, set[str]] = {}
    for name, arrivals in hosts.items():
        wanted = request.groups[name]
        demand = wanted.demand
        subjects = unjudged.setdefault(wanted.flavor.name, set())
        if request.cloud.policy.aggregate_extra_specs:
            keys = extra_specs.passed_over(
                wanted.flavor.extra_specs, request.cloud.fleet.aggregate_keys
            )
            subjects.update(f"the extra spec {key!r}" for key in keys)
        for host in (request.cloud.fleet[each] for each in arrivals):
            subjects.update(demand.unjudged)
            if not (
                host.nested_classes.isdisjoint(demand.resources)
                and host.traits >= demand.required_traits
                and host.nested_traits.isdisjoint(demand.forbidden_traits)
            ):
                subjects.add("nested or shared providers")
    for flavor, subjects in sorted(unjudged.items()):
        if subjects:
            what = words.listed(sorted(subjects))
            yield (
                f"`{flavor}` also depends on {what}, which Bayplan cannot "
                "judge; Nova may turn a host down."
            )


def _undecided(request: Request, code: str, message: str) -> Plan:
    return dataclasses.replace(
        _empty(request, Outcome.UNDECIDED), doubt=Doubt(code, message)
    )


def _empty(request: Request, outcome: Outcome) -> Plan:
    return Plan(outcome, request.deployment.name, request.deployment.project)
