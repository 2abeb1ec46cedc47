"""Make a good use of a number of moves, with one module for each aim."""

import dataclasses

from bayplan.model.cloud import Cloud
from bayplan.model.moves import (
    DEFAULT_MOVE_OPTIONS,
    MoveOptions,
    MovePlan,
    Purpose,
    RebalanceGoal,
    RoomFor,
)
from bayplan.model.plan import Outcome, UndecidedReason
from bayplan.planner.budget import Budget, OutOfTime
from bayplan.planner.moves import results
from bayplan.planner.moves.rebalancing import room
from bayplan.planner.moves.rebalancing.balancer import Balancer
from bayplan.planner.moves.rebalancing.even_load import even_load
from bayplan.planner.moves.rebalancing.free_hosts import free_hosts
from bayplan.planner.moves.rebalancing.real_load import RealLoad
from bayplan.planner.moves.search_inputs import SearchInputs
from bayplan.planner.moves.search_state import SearchState
from bayplan.planner.moves.task import Task


def rebalance(
    cloud: Cloud,
    goal: RebalanceGoal,
    moves: int,
    budget: Budget,
    options: MoveOptions = DEFAULT_MOVE_OPTIONS,
    room_for: RoomFor | None = None,
) -> MovePlan:
    """Make a good use of so many moves at most. It may not be the best."""
    options = dataclasses.replace(options, allow_downtime=False)
    state = SearchState(Task(SearchInputs(cloud, options)))
    searching = budget.for_search(min(moves, len(cloud.servers)))
    balancer, undecided = Balancer(state, moves, searching), None
    by_load = RealLoad(balancer) if goal is RebalanceGoal.REAL_LOAD else None
    try:
        if goal is RebalanceGoal.FREE_HOSTS:
            free_hosts(balancer)
        elif by_load:
            by_load.run()
        elif goal is RebalanceGoal.ROOM:
            assert room_for
            room.make_most(balancer, room_for)
        else:
            even_load(balancer)
    except OutOfTime:
        state.undo(balancer.kept)
        undecided = UndecidedReason(
            "time-limit", "A longer time limit may find more moves."
        )
    plan = results.of_moves(Purpose.REBALANCE, state)
    if undecided and not plan.steps:
        plan = dataclasses.replace(plan, outcome=Outcome.UNDECIDED)
    vacated = tuple(sorted(map(state.inputs.name, balancer.freed)))
    plan = dataclasses.replace(plan, undecided=undecided, vacated=vacated)
    plan = by_load.finished(plan) if by_load else plan
    plan = results.in_time(cloud, plan, budget)
    return room.counted(cloud, plan, room_for) if room_for else plan
