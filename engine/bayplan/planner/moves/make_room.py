"""The fewest migrations that let a request fit."""

import dataclasses
import graphlib
from collections.abc import Sequence

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment
from bayplan.model.draft import Draft
from bayplan.model.moves import (
    DEFAULT_MOVE_OPTIONS,
    MoveOptions,
    MovePlan,
    Purpose,
)
from bayplan.model.plan import INFERRED, UNCHECKED, Outcome, Plan
from bayplan.model.plan_options import DEFAULT_OPTIONS, PlanOptions
from bayplan.model.rule import RuleType
from bayplan.model.server import Server
from bayplan.model.step import Step
from bayplan.planner import planning
from bayplan.planner.budget import Budget
from bayplan.planner.moves import results, search
from bayplan.planner.moves.search_inputs import SearchInputs
from bayplan.planner.moves.task import Task
from bayplan.planner.update.diff.pairing import Diff, diff

# The refusals that other servers' moves may lift.
_CROWDED = ("no-host", "capacity", "rule", "availability")


def make_room(
    cloud: Cloud,
    deployment: Deployment,
    budget: Budget,
    move_options: MoveOptions = DEFAULT_MOVE_OPTIONS,
    options: PlanOptions = DEFAULT_OPTIONS,
) -> MovePlan:
    """Plan a manifest as `planning.plan` does, after any moves it needs."""
    move_options = dataclasses.replace(move_options, allow_downtime=False)
    deployment = cloud.ledger.counted(deployment)
    plain = planning.plan(
        cloud, deployment, budget.part(budget.left / 3), options
    )
    unmoved = _as_move_plan(plain, deployment, move_options)
    crowded = plain.refusal and plain.refusal.code in _CROWDED
    if not crowded and (
        not plain.undecided or plain.undecided.code == "server-state"
    ):
        return dataclasses.replace(unmoved, fewest=True)
    changes = diff(cloud, deployment, options)
    # An update may find room in ways that placing new servers does not try.
    exact = not changes.surplus and all(p.only_adds for p in changes.pairs)
    task = _task_for(changes, move_options, options, exact)
    found = search.solve(task, budget.part(budget.left * 3 / 4))
    if found.state.score()[:2] == (0, 0):
        moves = results.of_moves(Purpose.MAKE_ROOM, found.state)
        moved = results.after(cloud, moves.moves)
        rest = planning.plan(moved, deployment, budget, options)
        if rest.fits:
            own = _as_move_plan(rest, deployment, move_options)
            plan = _joined(moves, own)
            plan = dataclasses.replace(plan, fewest=exact and found.is_best)
            return results.in_time(cloud, plan, budget)
        if rest.refusal and rest.refusal.code not in _CROWDED:
            return _as_move_plan(rest, deployment, move_options)
    if plain.refusal and exact and found.least[:2] > (0, 0):
        message = f"{plain.refusal.message} No migrations can make room."
        refusal = dataclasses.replace(plain.refusal, message=message)
        return dataclasses.replace(unmoved, refusal=refusal)
    if plain.undecided and plain.undecided.code in (INFERRED, UNCHECKED):
        return unmoved
    undecided = results.unproved(budget, found.out_of_time or budget.left <= 0)
    if plain.refusal:
        # The tenant also reads an undecided reason's only message.
        message = (
            f"{undecided.message} Without migrations it is refused: "
            f"{plain.refusal.tenant_message}"
        )
        undecided = dataclasses.replace(undecided, message=message)
    return dataclasses.replace(
        unmoved, outcome=Outcome.UNDECIDED, refusal=None, undecided=undecided
    )


def _task_for(
    changes: Diff,
    move_options: MoveOptions,
    options: PlanOptions,
    only_adds: bool,
) -> Task:
    """Put the new manifest in force, with no host yet for what it adds."""
    request = changes.request
    cloud, deployment = request.cloud, request.deployment
    draft, groups, arriving = Draft(cloud), dict(cloud.server_groups), []
    refused = set(move_options.refused)
    exclusive = {
        name
        for rule in deployment.rules
        if rule.type is RuleType.EXCLUSIVE
        for name in rule.members
    }
    for pair in changes.pairs:
        if pair.server and not only_adds:
            # Only the update may move it. One that leaves keeps its room to
            # the end, and its exclusive domain, but no other rule counts it.
            goes = pair.arrival or pair.ends
            counts = not goes or pair.member.group in exclusive
            member = pair.member if counts else None
            server = dataclasses.replace(pair.server, state="changing")
            draft.put(dataclasses.replace(server, member=member))
        if not pair.arrival or not pair.flavor:
            continue
        key = f"new {pair.member}"
        arriving.append(key)
        group = pair.member.group
        refused.update((key, h) for g, h in options.refused if g == group)
        draft.put(
            Server(
                key,
                pair.member.name,
                pair.flavor,
                project=deployment.project,
                member=pair.member,
                boot_from_volume=pair.group.boot_from_volume,
                pinned_zone=pair.zone,
                image=cloud.image(pair.group.image),
            )
        )
        if joins := request.groups[group].server_group:
            members = groups[joins.id].members | {key}
            groups[joins.id] = dataclasses.replace(joins, members=members)
    ledger = cloud.ledger.with_deployments(deployment)
    cloud = dataclasses.replace(
        draft.build(), ledger=ledger, server_groups=groups
    )
    move_options = dataclasses.replace(
        move_options, avoid=options.avoid, refused=frozenset(refused)
    )
    inputs = SearchInputs(cloud, move_options)
    own = [r for r in inputs.rules.of_deployment(deployment.key) if r.hard]
    needs = {name: group.needs for name, group in deployment.groups.items()}
    awaited: dict[str, set[str]] = {}
    for name in graphlib.TopologicalSorter(needs).static_order():
        awaited[name] = set(needs[name]).union(
            *map(awaited.__getitem__, needs[name])
        )
    return Task(inputs, to_repair=own, arriving=arriving, awaited=awaited)


def _as_move_plan(
    plan: Plan, manifest: Deployment, move_options: MoveOptions
) -> MovePlan:
    parts = {f.name: getattr(plan, f.name) for f in dataclasses.fields(plan)}
    parts |= {"options": move_options, "own": plan if plan.fits else None}
    return MovePlan(**parts, purpose=Purpose.MAKE_ROOM, manifest=manifest)


def _joined(moves: MovePlan, rest: MovePlan) -> MovePlan:
    own = {server.id for server in rest.servers}
    others = [server for server in moves.servers if server.id not in own]
    return dataclasses.replace(
        rest,
        outcome=Outcome.PLANNED if moves.steps else rest.outcome,
        servers=(*rest.servers, *others),
        steps=(*moves.steps, *_following(moves.steps, rest.steps)),
        shortfalls=rest.shortfalls + moves.shortfalls,
        warnings=tuple(dict.fromkeys(rest.warnings + moves.warnings)),
    )


def _following(first: Sequence[Step], rest: Sequence[Step]) -> list[Step]:
    awaited = {number for step in first for number in step.after}
    last = tuple(step.id for step in first if step.id not in awaited)
    return [s.following(len(first), last) if first else s for s in rest]
