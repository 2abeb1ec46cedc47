"""From a campaign's request to its verified plan."""

import dataclasses
from collections.abc import Collection, Iterator

from bayplan.model.campaign import Campaign
from bayplan.model.cloud import Cloud
from bayplan.model.errors import InvalidInput, UnsafePlan
from bayplan.model.fleet import HOST
from bayplan.model.move_request import MoveRequest
from bayplan.model.moves import MovePlan
from bayplan.model.plan import Outcome, Refusal
from bayplan.model.policy import Fill
from bayplan.planner.budget import Budget
from bayplan.planner.campaign import bounds, mending, steps, ways_out
from bayplan.planner.campaign.schedule import Schedule, Strategy
from bayplan.planner.campaign.scope import Scope
from bayplan.planner.moves import drain_and_repair, results
from bayplan.planner.moves.search_inputs import SearchInputs
from bayplan.planner.verify import campaigns as verify

# The share of the servers that may move twice, if that saves a wave.
_DETOURS = 0.04
# The share of the time that is for searching. The rest is for the verifier.
_SEARCHING = 0.7
_MOST_MESSAGES = 3


def plan(cloud: Cloud, request: MoveRequest, budget: Budget) -> MovePlan:
    """Raises InvalidInput for an unknown host or level, or a limit below 1."""
    campaign = request.campaign or Campaign()
    names = _checked(cloud, request, campaign)
    searching = budget.part(budget.left * _SEARCHING)
    bend = request.options.bend
    strict = dataclasses.replace(request.options, bend=frozenset())
    inputs = SearchInputs(cloud, strict)
    scope = Scope(inputs, names, campaign, searching, bend)
    hosts = scope.names(scope.services.values())
    least = bounds.least_waves(inputs, hosts, campaign, scope.staying, bend)
    best: Schedule | None = None
    for strategy in _strategies(cloud, hosts):
        found = Schedule(inputs, scope, campaign, searching, strategy)
        if best is None or found.score < best.score:
            best = found
        if searching.left <= 0 or (
            not best.waiting and len(best.parts) <= least
        ):
            break
    assert best
    best.skip_the_rest(scope)
    maintained = [host for part in best.parts for host in part.vacated]
    staying = {key for part in best.parts for key in part.in_place}
    if len(maintained) < len(hosts) or staying != scope.staying:
        least = bounds.least_waves(inputs, maintained, campaign, staying, bend)
    repair = mending.plan(
        inputs, best.inputs, maintained, campaign, budget, bend
    )
    parts = [*best.parts, repair] if repair.steps else best.parts
    whole = dataclasses.replace(
        steps.joined(cloud.fleet, parts),
        options=request.options,
        least_waves=least,
        skipped=tuple(sorted(scope.skipped, key=lambda each: each.host)),
        stranded=tuple(scope.stranded),
        dependents=tuple(scope.dependents),
        repaired=repair.repaired,
        still_broken=repair.still_broken,
    )
    whole = ways_out.with_skipped(best.inputs, whole)
    whole = _with_outcome(whole, repair, budget, best.out_of_time)
    if faults := verify.faults(cloud, whole, request):
        error = UnsafePlan("the plan that was found failed verification")
        raise error from AssertionError("; ".join(faults))
    return whole


def _checked(
    cloud: Cloud, request: MoveRequest, campaign: Campaign
) -> list[str]:
    limits = [("--max-hosts", campaign.max_hosts)]
    for level, most in campaign.max_per:
        drain_and_repair.check_level(cloud.fleet, level)
        limits.append((f"--max-per {level}", most))
    for name, limit in limits:
        if limit is not None and limit < 1:
            raise InvalidInput(f"{name} must be at least 1, not {limit}")
    # A host that is done may have left the cloud since.
    rest = [name for name in request.hosts or () if name not in campaign.done]
    return drain_and_repair.hosts_in(cloud.fleet, HOST, rest)


def _strategies(cloud: Cloud, hosts: Collection[str]) -> Iterator[Strategy]:
    """A later one is used only if it does better, as by saving a wave."""
    yield Strategy(pack=None)
    if cloud.policy.fill is Fill.SPREAD:
        yield Strategy(pack=True)
    servers = sum(len(cloud.residents.get(host, ())) for host in hosts)
    if detours := int(servers * _DETOURS):
        yield Strategy(pack=True, detours=detours)


def _with_outcome(
    plan: MovePlan, repair: MovePlan, budget: Budget, out_of_time: bool
) -> MovePlan:
    if not (plan.skipped or plan.still_broken):
        return plan
    undecided, refusal = repair.undecided, None
    if doubtful := [each for each in plan.skipped if not each.proved]:
        late = out_of_time or any(s.code == "time-limit" for s in doubtful)
        undecided = results.unproved(budget, late)
    if not undecided:
        refusal = _refusal(plan)
    outcome = Outcome.UNDECIDED if undecided else Outcome.REFUSED
    return dataclasses.replace(
        plan,
        outcome=Outcome.PARTIAL if plan.steps else outcome,
        refusal=refusal,
        undecided=undecided,
    )


def _refusal(plan: MovePlan) -> Refusal:
    messages = [each.message for each in plan.skipped]
    messages += (each.message for each in plan.still_broken)
    if (more := len(messages) - _MOST_MESSAGES) > 0:
        messages[_MOST_MESSAGES:] = [f"There are {more:,} more."]
    code = "server-state" if plan.dependents else "no-host"
    code = code if plan.skipped else "rule"
    conflict = (name for each in plan.stranded for name in each.conflict)
    return Refusal(
        plan.stranded[0].code if plan.stranded else code,
        " ".join(messages),
        "Some hosts cannot be maintained.",
        tuple(dict.fromkeys(conflict)),
    )
