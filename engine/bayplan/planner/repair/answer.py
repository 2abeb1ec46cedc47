"""From the moves that were found to a verified plan."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from bayplan.model.cloud import Cloud
from bayplan.model.draft import Draft
from bayplan.model.errors import UnsafePlan
from bayplan.model.moves import Downtime, Move, MovePlan, Purpose, Violation
from bayplan.model.plan import (
    Doubt,
    Outcome,
    PlannedServer,
    Refusal,
    Shortfall,
)
from bayplan.planner import words
from bayplan.planner.budget import Budget
from bayplan.planner.repair import bounds, dependents, ordering, stranding
from bayplan.planner.repair.board import Board, Hop
from bayplan.planner.repair.ground import NOWHERE
from bayplan.planner.repair.inspection import broken
from bayplan.planner.repair.search import Found
from bayplan.planner.repair.ties import Rulebook, Tie
from bayplan.planner.verify import moves as verify

_MOST_TOLD = 3


def after(cloud: Cloud, moves: Iterable[Move]) -> Cloud:
    """Return the cloud as some moves would leave it."""
    draft = Draft(cloud)
    for move in moves:
        assert move.key and move.source and move.takes
        draft.allocate(move.source, move.key, {})
        draft.allocate(move.takes.host, move.key, move.takes.resources)
        draft.put(dataclasses.replace(cloud.servers[move.key], host=move.host))
    return draft.build()


def of_moves(purpose: Purpose, board: Board) -> MovePlan:
    """Write a board's hops down, as a plan that does all that was asked."""
    task, cloud, start = board.task, board.task.cloud, Board(board.task)
    mends = {k: tie for tie in task.mending for k in start.suspects(tie)}

    def reason(hop: Hop) -> str:
        if task.vacating[hop.source]:
            state = "down" if task.down[hop.source] else "being emptied"
            return f"{board.ground.name(hop.source)} is {state}"
        if purpose is Purpose.REBALANCE:
            return "to rebalance"
        if hop.key in mends:
            return f"to keep {mends[hop.key].key}"
        for tie in start.binding(hop.key):
            if not task.leavers.keys().isdisjoint(tie.sides):
                return f"to keep {tie.key}"
        return "to make room"

    steps, shelved = ordering.steps(task, board.moves(), reason)
    keys = dict.fromkeys([*(hop.key for hop in board.hops), *task.leavers])
    homed = [key for key in keys if board.ground.home(key) != NOWHERE]
    return MovePlan(
        Outcome.PLANNED if steps else Outcome.UNCHANGED,
        deployment="",
        project="",
        servers=tuple(_planned(board, key) for key in homed),
        steps=tuple(steps),
        shortfalls=tuple(_shortfalls(start, board)),
        warnings=tuple(_guesses(cloud, steps)),
        purpose=purpose,
        terms=board.ground.terms,
        vacated=tuple(
            map(board.ground.name, np.flatnonzero(task.vacating).tolist())
        ),
        downtime=tuple(_downtime(board, tie) for tie in shelved),
    )


def of_search(
    purpose: Purpose, found: Found, budget: Budget, put_off: Sequence[Tie] = ()
) -> MovePlan:
    """`put_off` are broken ties that the search was not asked to mend."""
    board, task = found.board, found.board.task
    plan = of_moves(purpose, board)
    fewest_stay = board.score().stranded <= found.least.stranded
    stranded = tuple(
        stranding.explained(
            board, key, fewest_stay or bounds.hopeless(board, key)
        )
        for key in board.waiting()
    )
    asked = [*task.mending, *put_off]
    unmended = _still_broken(task.cloud, plan, asked) if asked else ()
    left = {violation.rule for violation in unmended}
    plan = dataclasses.replace(
        plan,
        stranded=stranded,
        dependents=dependents.of(task.cloud, plan.vacated)
        if purpose is Purpose.DRAIN
        else (),
        mended=tuple(
            tie.key
            for tie in asked
            if tie.key not in left and not board.census(tie).excess()
        ),
        unmended=unmended,
        fewest=found.is_best,
    )
    if not (stranded or unmended or plan.dependents):
        return verified(task.cloud, plan)
    doubt = None
    if (stranded or unmended) and not found.does_all_it_can:
        doubt = unproved(budget, found.out_of_time)
    if waiting := [str(tie.key) for tie in put_off if tie.key in left]:
        doubt = Doubt(
            "server-state",
            f"Servers of {words.listed(waiting)} are being built or moved. "
            "Wait for that.",
        )
    outcome = Outcome.UNDECIDED if doubt else Outcome.REFUSED
    plan = dataclasses.replace(
        plan,
        outcome=Outcome.PARTIAL if plan.steps else outcome,
        refusal=None if doubt else _refusal(plan),
        doubt=doubt,
    )
    return verified(task.cloud, plan)


def unproved(budget: Budget, out_of_time: bool) -> Doubt:
    if out_of_time:
        return Doubt(
            "time-limit",
            f"In {budget.seconds:g} s no way to do it all was found, and none "
            "was ruled out. A longer time limit may decide it.",
        )
    return Doubt(
        "search-incomplete",
        "The search found no way to do it all, and could not rule one out.",
    )


def verified(cloud: Cloud, plan: MovePlan) -> MovePlan:
    if faults := verify.faults(cloud, plan):
        error = UnsafePlan("the plan that was found failed verification")
        raise error from AssertionError("; ".join(faults))
    return plan


def _still_broken(
    cloud: Cloud, plan: MovePlan, ties: Sequence[Tie]
) -> tuple[Violation, ...]:
    cloud = after(cloud, plan.moves)
    book = Rulebook(cloud)
    again = filter(None, (book.called(tie.key) for tie in ties))
    return tuple(violation for _, violation in broken(cloud, again))


def _refusal(plan: MovePlan) -> Refusal:
    told = [server.message for server in plan.stranded]
    told += (each.message for each in plan.dependents)
    told += (violation.message for violation in plan.unmended)
    if len(told) > _MOST_TOLD:
        told[_MOST_TOLD:] = [f"There are {len(told) - _MOST_TOLD:,} more."]
    conflict = [name for server in plan.stranded for name in server.conflict]
    conflict += (str(violation.rule) for violation in plan.unmended)
    code = "server-state" if plan.dependents else "rule"
    return Refusal(
        plan.stranded[0].code if plan.stranded else code,
        " ".join([*told, "No plan does more."]),
        "Some servers cannot be moved.",
        tuple(dict.fromkeys(conflict)),
    )


def _planned(board: Board, key: str) -> PlannedServer:
    cloud = board.task.cloud
    server, host = cloud.servers[key], cloud.fleet.hosts[board.where(key)]
    return PlannedServer(
        server.label, server.flavor.name, host.name, host.topology
    )


def _downtime(board: Board, tie: Tie) -> Downtime:
    keys = tuple(key for key in tie.sides if key in board.moved)
    names = words.listed(board.task.cloud.servers[k].label for k in keys)
    return Downtime(
        tie.key,
        keys,
        f"{tie.key} is shelved to be moved: {names} will be off from the "
        "first stop until each is unshelved.",
    )


def _shortfalls(start: Board, end: Board) -> Iterator[Shortfall]:
    """Tell of the soft rules that the moves make worse."""
    ties = [tie for key in end.moved for tie in end.book.of(key)]
    for tie in dict.fromkeys([*ties, *end.book.exclusive]):
        count = 0 if tie.hard else end.census(tie).excess()
        if count and count > start.census(tie).excess():
            yield Shortfall(
                str(tie.key),
                count,
                f"{tie.key} is not fully kept: {count} of its servers would "
                "have to be elsewhere.",
            )


def _guesses(cloud: Cloud, steps: Sequence[Move]) -> Iterator[str]:
    """Warn of what Nova checks and we cannot."""
    servers = (cloud.servers[step.key or ""] for step in steps)
    for flavor, subjects in sorted(
        {(s.flavor.name, s.demand.unjudged) for s in servers}
    ):
        if subjects:
            yield (
                f"`{flavor}` also depends on {words.listed(subjects)}, which "
                "Bayplan cannot judge; Nova may turn a host down."
            )
