"""From the moves that were found to a verified plan."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from bayplan.model import guards
from bayplan.model.cloud import Cloud
from bayplan.model.draft import Draft
from bayplan.model.errors import UnsafePlan
from bayplan.model.guards import Operation
from bayplan.model.moves import (
    Downtime,
    Move,
    MovePlan,
    Purpose,
    Stranded,
    Violation,
)
from bayplan.model.plan import (
    Outcome,
    PlannedServer,
    Refusal,
    Shortfall,
    UndecidedReason,
)
from bayplan.model.step import Action, Step
from bayplan.planner import formatting, inferred, planning, unchecked
from bayplan.planner.budget import Budget, OutOfTime
from bayplan.planner.fit import unjudged
from bayplan.planner.fit.host_usage import NOWHERE
from bayplan.planner.moves import (
    awkward,
    bounds,
    in_place,
    ordering,
    stranded_servers,
)
from bayplan.planner.moves.search import Found
from bayplan.planner.moves.search_state import SearchState, TrialMove
from bayplan.planner.moves.task import Task
from bayplan.planner.rules.broken_rules import broken, verdict
from bayplan.planner.rules.instances import RuleIndex, RuleInstance
from bayplan.planner.rules.rule_types import Kind
from bayplan.planner.verify import moves as verify

_MOST_MESSAGES = 3
# Each explanation looks at every host, so the rest yield to the time limit.
_ALWAYS_EXPLAINED = 100


def after(cloud: Cloud, moves: Iterable[Move]) -> Cloud:
    """Return the cloud as some moves would leave it."""
    draft = Draft(cloud)
    for move in moves:
        assert move.key and move.source and move.takes
        draft.allocate(move.source, move.key, {})
        takes = move.takes
        draft.allocate(takes.host, move.key, takes.resources, takes.claim)
        draft.put(dataclasses.replace(cloud.servers[move.key], host=move.host))
    return draft.build()


def of_moves(purpose: Purpose, state: SearchState) -> MovePlan:
    """Turn a search's moves into a plan that does all that was asked."""
    task, cloud, start = state.task, state.task.cloud, SearchState(state.task)
    repairs = {k: r for r in task.to_repair for k in start.violators(r)}

    def reason(move: TrialMove) -> str:
        if task.vacating[move.source]:
            why = "down" if task.down[move.source] else "being emptied"
            return f"{state.inputs.name(move.source)} is {why}"
        if purpose is Purpose.REBALANCE:
            return "to rebalance"
        if move.key in repairs:
            return f"to keep {repairs[move.key].label}"
        for instance in start.affinities(move.key):
            if not task.to_place.keys().isdisjoint(instance.sides):
                return f"to keep {instance.label}"
        return "to make room"

    steps, shelved = ordering.steps(task, state.of_existing(), reason)
    keys = dict.fromkeys([*(move.key for move in state.moves), *task.to_place])
    existing = [key for key in keys if state.inputs.home(key) != NOWHERE]
    return MovePlan(
        Outcome.PLANNED if steps else Outcome.UNCHANGED,
        deployment="",
        project="",
        servers=tuple(_planned(state, key) for key in existing),
        steps=tuple(steps),
        shortfalls=tuple(_shortfalls(start, state)),
        warnings=tuple(_unjudged_warnings(cloud, steps)),
        purpose=purpose,
        options=state.inputs.move_options,
        vacated=tuple(
            map(state.inputs.name, np.flatnonzero(task.vacating).tolist())
        ),
        downtime=(
            *(_downtime(state, instance) for instance in shelved),
            *(_cold(task, step) for step in steps if step.cold),
        ),
    )


def of_search(
    purpose: Purpose,
    found: Found,
    budget: Budget,
    deferred: Sequence[RuleInstance] = (),
) -> MovePlan:
    """Turn a search's result into a verified plan.

    `deferred` are broken rules that the search was not asked to repair.
    """
    state, task = found.state, found.state.task
    plan = of_moves(purpose, state)
    stranded = tuple(_stranded(found, budget))
    asked = [*task.to_repair, *deferred]
    still_broken = _still_broken(task.cloud, plan, asked) if asked else ()
    left = {violation.rule for violation in still_broken}
    plan = dataclasses.replace(
        plan,
        stranded=stranded,
        dependents=stranded_servers.dependents(task.cloud, plan.vacated)
        if purpose is Purpose.DRAIN
        else (),
        repaired=tuple(
            instance.key
            for instance in asked
            if instance.key not in left and not state.counts(instance).excess()
        ),
        still_broken=still_broken,
        fewest=found.is_best,
        warnings=(
            *plan.warnings,
            *stranded_servers.preventing_repair(task, still_broken),
        ),
    )
    if purpose is Purpose.DRAIN:
        plan = with_ways_out(task, plan)
        stranded = plan.stranded
    if not (stranded or still_broken or plan.dependents):
        return in_time(task.cloud, plan, budget)
    undecided = None
    if (stranded or still_broken) and not found.does_all_it_can:
        undecided = unproved(budget, found.out_of_time)
        if not found.out_of_time and _rests_on_inference(state):
            undecided = inferred.no_proof("No way to do it all was found.")
    if waiting := [each.label for each in deferred if each.key in left]:
        undecided = UndecidedReason(
            "server-state",
            f"Servers of {formatting.listed(waiting)} are being built or "
            "moved. Wait for that.",
        )
    outcome = Outcome.UNDECIDED if undecided else Outcome.REFUSED
    plan = dataclasses.replace(
        plan,
        outcome=Outcome.PARTIAL if plan.steps else outcome,
        refusal=None if undecided else _refusal(task.cloud, plan),
        undecided=undecided,
    )
    return in_time(task.cloud, plan, budget)


def _stranded(found: Found, budget: Budget) -> Iterator[Stranded]:
    state = found.state
    fewest_stay = state.score().stranded <= found.least.stranded
    cut_short = found.out_of_time and not fewest_stay
    for at, key in enumerate(state.waiting()):
        if cut_short and at >= _ALWAYS_EXPLAINED and budget.left <= 0:
            yield stranded_servers.unexamined(state.task.cloud.servers[key])
        else:
            proved = fewest_stay or bounds.fits_nowhere(state, key)
            yield stranded_servers.explained(state, key, proved)


def with_ways_out(task: Task, plan: MovePlan) -> MovePlan:
    """Stop servers in place last, so that they are off for the least time."""
    needed = [each.host for each in plan.dependents]
    keys = in_place.among(task, plan.stranded, needed)
    first, last = len(plan.steps) + 1, in_place.last_of(plan.steps)
    stops, staying = (
        in_place.stops(task.cloud, keys, first, last),
        plan.stranded,
    )
    settled = set(keys)
    plan = dataclasses.replace(
        plan,
        outcome=Outcome.PLANNED if stops else plan.outcome,
        steps=(*plan.steps, *stops),
        stranded=tuple(each for each in staying if each.key not in settled),
        downtime=(*plan.downtime, *in_place.downtime(stops)),
        in_place=keys,
        bent=bent(task.cloud, plan),
    )
    plan = dataclasses.replace(
        plan, awkward=awkward.listed(task, plan, staying)
    )
    warnings = *plan.warnings, *awkward.unheeded(plan)
    return dataclasses.replace(plan, warnings=warnings)


def bent(cloud: Cloud, plan: MovePlan) -> tuple[Violation, ...]:
    """Return the rules that may be bent, and that the moves make worse."""
    if not (keys := plan.options.bend):
        return ()
    was = {v.rule: v.excess for v in verdict(cloud, rules=keys).broken}
    now = verdict(after(cloud, plan.moves), rules=keys).broken
    return tuple(each for each in now if each.excess > was.get(each.rule, 0))


def _rests_on_inference(state: SearchState) -> bool:
    task, inputs = state.task, state.inputs
    return any(
        (task.allowed(key) & inputs.room.inferred).any()
        for key in filter(inputs.guest, state.waiting())
    )


def unproved(budget: Budget, out_of_time: bool) -> UndecidedReason:
    if out_of_time:
        return UndecidedReason(
            "time-limit",
            f"In {budget.seconds:g} s no way to do it all was found, and none "
            "was ruled out. A longer time limit may decide it.",
        )
    return UndecidedReason(
        "search-incomplete",
        "The search found no way to do it all, and could not rule one out.",
    )


def in_time(cloud: Cloud, plan: MovePlan, budget: Budget) -> MovePlan:
    """Verify a plan, or return `undecided` if the time runs out first."""
    if not plan.steps:
        return verified(cloud, plan)
    try:
        return verified(cloud, plan, budget.for_verifier().check)
    except OutOfTime:
        return MovePlan(
            Outcome.UNDECIDED,
            plan.deployment,
            plan.project,
            undecided=planning.unverified(budget),
            fingerprint=plan.fingerprint,
            purpose=plan.purpose,
            options=plan.options,
            manifest=plan.manifest,
            # A rebalance lists hosts that it frees, not those it was given.
            vacated=() if plan.purpose is Purpose.REBALANCE else plan.vacated,
        )


def verified(
    cloud: Cloud, plan: MovePlan, check: Callable[[], None] = lambda: None
) -> MovePlan:
    safe = unchecked.guarded(cloud, plan, _irrevocable(cloud, plan.steps))
    if plan.steps and not safe.steps:
        return dataclasses.replace(
            safe,
            repaired=(),
            downtime=(),
            stranded=(),
            awkward=(),
            in_place=(),
            bent=(),
        )
    if safe.steps is not plan.steps:
        steps = ordering.within_limit(safe.steps, plan.options.per_host)
        safe = dataclasses.replace(safe, steps=steps)
    if faults := verify.faults(cloud, safe, check):
        error = UnsafePlan("the plan that was found failed verification")
        raise error from AssertionError("; ".join(faults))
    return safe


def _irrevocable(
    cloud: Cloud, steps: Sequence[Step]
) -> Callable[[Step], bool]:
    """Return a test for the moves that a later failure would make a loss.

    A shelved server gives its room up. An evacuation discards a disk only
    once Nova has claimed the new room, so it rests on no other arrival but
    those that have to join it.
    """
    doubtful = {step.key for step in unchecked.arrivals(cloud, steps)}
    rules = RuleIndex(cloud) if doubtful else None

    def destroys(step: Step) -> bool:
        if not (rules and isinstance(step, Move) and step.key):
            return False
        if step.action is not Action.EVACUATE:
            return step.action is Action.STOP and step.shelved
        return not cloud.is_volume_backed(cloud.servers[step.key]) and any(
            doubtful.intersection(each.sides) - {step.key}
            for each in rules.of(step.key)
            if each.hard and each.kind is Kind.TOGETHER
        )

    return destroys


def _still_broken(
    cloud: Cloud, plan: MovePlan, instances: Sequence[RuleInstance]
) -> tuple[Violation, ...]:
    cloud = after(cloud, plan.moves)
    rules = RuleIndex(cloud)
    again = filter(None, (rules.called(each.key) for each in instances))
    return tuple(violation for _, violation in broken(cloud, again))


def _refusal(cloud: Cloud, plan: MovePlan) -> Refusal:
    messages = [server.message for server in plan.stranded]
    messages += (each.message for each in plan.dependents)
    messages += (violation.message for violation in plan.still_broken)
    if (more := len(messages) - _MOST_MESSAGES) > 0:
        messages[_MOST_MESSAGES:] = [f"There are {more:,} more."]
    conflict = [name for server in plan.stranded for name in server.conflict]
    conflict += (v.rule.label(cloud.server_groups) for v in plan.still_broken)
    code = "server-state" if plan.dependents else "rule"
    return Refusal(
        plan.stranded[0].code if plan.stranded else code,
        " ".join([*messages, "No plan does more."]),
        "Some servers cannot be moved.",
        tuple(dict.fromkeys(conflict)),
    )


def _planned(state: SearchState, key: str) -> PlannedServer:
    cloud = state.task.cloud
    server, host = cloud.servers[key], cloud.fleet.hosts[state.where(key)]
    return PlannedServer(
        server.label,
        server.flavor.name,
        host.name,
        host.topology,
        state.hardware.claim(key),
    )


def _downtime(state: SearchState, instance: RuleInstance) -> Downtime:
    keys = tuple(key for key in instance.sides if key in state.moved)
    names = formatting.listed(state.task.cloud.servers[k].label for k in keys)
    return Downtime(
        instance.key,
        keys,
        f"{instance.label} is shelved to be moved: {names} will be off from "
        "the first stop until each is unshelved.",
    )


def _cold(task: Task, move: Move) -> Downtime:
    assert move.key and move.source and move.host
    live, fleet = Operation.LIVE_MIGRATION, task.cloud.fleet
    far = guards.between(
        task.cloud, live, fleet[move.source], fleet[move.host]
    )
    why = f"is {far}" if far else "gives it another page size"
    because = task.refusal(move.key, live) or f"{move.host} {why}"
    return Downtime(
        None,
        (move.key,),
        f"{move.server} is cold-migrated, and will be off while it moves: "
        f"{because}.",
    )


def _shortfalls(start: SearchState, end: SearchState) -> Iterator[Shortfall]:
    """Yield the soft rules that the moves make worse."""
    instances = [each for key in end.moved for each in end.rules.of(key)]
    for instance in dict.fromkeys([*instances, *end.rules.exclusive]):
        hard = instance.hard or instance.key in end.inputs.move_options.bend
        count = 0 if hard else end.counts(instance).excess()
        if count and count > start.counts(instance).excess():
            yield Shortfall(
                instance.label,
                count,
                f"{instance.label} is not fully kept: {count} of its servers "
                "would have to be elsewhere.",
            )


def _unjudged_warnings(cloud: Cloud, steps: Sequence[Move]) -> Iterator[str]:
    """Warn of what Nova checks and we cannot."""
    found: dict[str, set[str]] = {}
    for step in steps:
        server = cloud.servers[step.key or ""]
        if step.takes:
            subjects = unjudged.of_move(cloud, server, step.takes.host)
            found.setdefault(server.flavor.name, set()).update(subjects)
    for flavor, subjects in sorted(found.items()):
        if subjects:
            yield formatting.unjudged(flavor, sorted(subjects))
