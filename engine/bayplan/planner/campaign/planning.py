"""From a campaign's request to its verified plan."""

import dataclasses
from collections.abc import Iterable, Iterator

from bayplan.model.awkward import Awkward
from bayplan.model.campaign import Campaign
from bayplan.model.cloud import Cloud
from bayplan.model.errors import InvalidInput, UnsafePlan
from bayplan.model.fleet import HOST
from bayplan.model.move_request import MoveRequest
from bayplan.model.moves import MovePlan
from bayplan.model.plan import Outcome, Refusal
from bayplan.model.policy import Fill
from bayplan.planner.budget import Budget
from bayplan.planner.campaign import bounds, mending, steps
from bayplan.planner.campaign.schedule import Schedule, Strategy
from bayplan.planner.campaign.scope import Scope
from bayplan.planner.moves import awkward, drain_and_repair, results
from bayplan.planner.moves.search_inputs import SearchInputs
from bayplan.planner.moves.task import Task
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
    inputs = SearchInputs(cloud, request.options)
    scope = Scope(inputs, names, campaign, searching)
    hosts = scope.names(scope.services.values())
    least = bounds.least_waves(inputs, hosts, scope.staying, campaign)
    best = _best(inputs, scope, campaign, searching, least)
    best.skip_the_rest(scope)
    maintained = [host for part in best.parts for host in part.vacated]
    if len(maintained) < len(hosts) or best.staying != scope.staying:
        least = bounds.least_waves(inputs, maintained, best.staying, campaign)
    bend = request.options.bend
    repair = mending.plan(
        inputs, best.inputs, maintained, campaign, bend, budget
    )
    parts = [*best.parts, repair] if repair.steps else best.parts
    whole = steps.joined(cloud.fleet, parts, best.spent)
    whole = dataclasses.replace(
        whole,
        awkward=(*_awkward(inputs, scope, budget), *whole.awkward),
        options=request.options,
        least_waves=least,
        skipped=tuple(sorted(scope.skipped, key=lambda each: each.host)),
        stranded=tuple(scope.stranded),
        dependents=tuple(scope.dependents),
        repaired=repair.repaired,
        still_broken=repair.still_broken,
    )
    warnings = *whole.warnings, *awkward.unheeded(whole)
    whole = dataclasses.replace(whole, warnings=warnings)
    whole = _with_outcome(whole, repair, budget, best.out_of_time)
    if faults := verify.faults(cloud, whole, request):
        error = UnsafePlan("the plan that was found failed verification")
        raise error from AssertionError("; ".join(faults))
    return whole


def _checked(
    cloud: Cloud, request: MoveRequest, campaign: Campaign
) -> list[str]:
    limits = [("--max-hosts", campaign.max_hosts)]
    if campaign.within:
        drain_and_repair.check_level(cloud.fleet, campaign.within)
    for level, most in campaign.max_per:
        drain_and_repair.check_level(cloud.fleet, level)
        limits.append((f"--max-per {level}", most))
    for name, limit in limits:
        if limit is not None and limit < 1:
            raise InvalidInput(f"{name} must be at least 1, not {limit}")
    # A host that is done may have left the cloud since.
    rest = [name for name in request.hosts or () if name not in campaign.done]
    return drain_and_repair.hosts_in(cloud.fleet, HOST, rest)


def _best(
    inputs: SearchInputs,
    scope: Scope,
    campaign: Campaign,
    budget: Budget,
    least: int,
) -> Schedule:
    """Try a few strategies, for fewer waves and then for fewer moves."""
    cloud = inputs.cloud
    best = Schedule(inputs, scope, campaign, budget, chosen := Strategy(None))

    def attempt(strategy: Strategy) -> bool:
        nonlocal best, chosen
        if budget.left <= 0:
            return False
        found = Schedule(inputs, scope, campaign, budget, strategy)
        # One that ran out of time may lack the proofs that the best has.
        late = found.out_of_time > best.out_of_time
        late &= found.score[0] >= best.score[0]
        if better := found.score < best.score and not late:
            best, chosen = found, strategy
        return better

    def could_be_shorter() -> bool:
        return len(best.parts) > (0 if best.waiting else least)

    # A server that goes to a host that is never emptied moves only once.
    if best.waiting and len(best.parts) > 1 and not best.out_of_time:
        attempt(Strategy(None, last=frozenset(best.waiting)))
    if cloud.policy.fill is Fill.SPREAD and could_be_shorter():
        attempt(Strategy(pack=True, last=chosen.last))
    # The first wave may have moved more servers twice than was of any use.
    while best.opened_with > 1 and _ends_early(best):
        if not attempt(chosen._replace(opening=best.opened_with // 2)):
            break
    detours = _detours(cloud, scope, campaign)
    if detours > 0 and could_be_shorter():
        pack = True if cloud.policy.fill is Fill.SPREAD else None
        attempt(Strategy(pack, detours, last=chosen.last))
    return best


def _detours(cloud: Cloud, scope: Scope, campaign: Campaign) -> int:
    """A run plans again after each wave, but has the share only once."""

    def share(hosts: Iterable[str]) -> float:
        return _DETOURS * sum(len(cloud.residents.get(h, ())) for h in hosts)

    waiting = share(scope.names(scope.services.values()))
    return int(waiting + min(0, share(campaign.done) - campaign.detours))


def _ends_early(schedule: Schedule) -> bool:
    """Say whether the last wave could have taken many more hosts."""
    sizes = [len(part.vacated) for part in schedule.parts]
    return len(sizes) > 1 and sizes[-1] < 0.8 * max(sizes)


def _awkward(
    inputs: SearchInputs, scope: Scope, budget: Budget
) -> Iterator[Awkward]:
    """List the servers that keep hosts out, with their ways out."""
    empty = MovePlan(Outcome.UNCHANGED, "", "", options=inputs.move_options)
    for task, servers in scope.stuck:
        if budget.left > 0:
            yield from awkward.listed(task, empty, servers)
    stranded = {server.key for server in scope.stranded}
    needing = tuple(d for d in scope.dependents if d.key not in stranded)
    needed = dataclasses.replace(empty, dependents=needing)
    yield from awkward.listed(Task(inputs), needed, ())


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
