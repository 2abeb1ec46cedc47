"""Turn a move request into a plan, whatever its purpose."""

import dataclasses
from collections.abc import Callable, Collection, Mapping

from bayplan.model.cloud import Cloud
from bayplan.model.draft import Draft
from bayplan.model.errors import InvalidInput, suggestion
from bayplan.model.fleet import HostState
from bayplan.model.move_request import MoveRequest
from bayplan.model.moves import MovePlan, Purpose, RebalanceGoal, RoomFor
from bayplan.model.policy import Fill, PlacementPolicy
from bayplan.planner import campaign, moves
from bayplan.planner.budget import Budget
from bayplan.planner.moves import awkward, bending, undraining


def plan(cloud: Cloud, request: MoveRequest, budget: Budget) -> MovePlan:
    options = request.options
    if request.purpose is Purpose.MAINTAIN:
        return campaign.plan(cloud, request, budget)
    if request.purpose is Purpose.DRAIN:
        enabled = reopened(cloud, request)
        hosts = [name for name in request.hosts or () if name not in enabled]
        return moves.drain(cloud, hosts, budget, options)
    if request.purpose is Purpose.UNDRAIN:
        return undraining.undrain(cloud, request.hosts or (), budget, options)
    if request.purpose is Purpose.REBALANCE:
        goal, most = request.goal, request.max_moves
        return moves.rebalance(
            cloud, goal, most, budget, options, room_for=request.room_for
        )
    return moves.repair(
        cloud, budget, options, hosts=request.hosts, rules=request.rules
    )


def reopened(cloud: Cloud, request: MoveRequest) -> set[str]:
    """Return the hosts of an automatic drain that are enabled again.

    Such a drain lasts only while its hosts stay disabled.
    """
    if not request.automation or request.purpose is not Purpose.DRAIN:
        return set()
    fleet = cloud.fleet
    return {
        name
        for name in request.hosts or ()
        if name in fleet and fleet[name].state is HostState.UP
    }


def with_exclusions(cloud: Cloud, states: Mapping[str, str]) -> Cloud:
    """Return the cloud with some servers immovable.

    Each server is given a state that says why it may not move.
    """
    draft = Draft(cloud)
    for key in states.keys() & cloud.servers.keys() if states else ():
        draft.put(dataclasses.replace(cloud.servers[key], state=states[key]))
    return draft.build()


def with_ways_out(
    cloud: Cloud,
    request: MoveRequest,
    choices: Collection[str],
    bend: Collection[str],
) -> MoveRequest:
    """Add what an operator wrote after --awkward and --bend."""
    hosts = frozenset(request.hosts or ())
    options = awkward.with_choices(cloud, request.options, hosts, choices)
    options = bending.with_rules(cloud, options, bend)
    return dataclasses.replace(request, options=options)


def limited_to_rules(
    cloud: Cloud, request: MoveRequest, names: Collection[str]
) -> MoveRequest:
    """Limit a repair to some broken rules, named as an audit names them."""
    broken = [each.rule for each in moves.verdict(cloud).broken]
    words = {k: {str(k), k.label(cloud.server_groups)} for k in broken}
    known = sorted(set[str]().union(*words.values()))
    for name in sorted(set(names).difference(known)):
        raise InvalidInput(f"no broken rule {name!r}{suggestion(name, known)}")
    return dataclasses.replace(
        request,
        options=dataclasses.replace(request.options, fenced=frozenset()),
        rules=tuple(key for key in broken if words[key] & set(names)),
    )


def room_for(
    goal: RebalanceGoal, flavor: str | None, project: Callable[[], str]
) -> RoomFor | None:
    """Check that a flavor is named if, and only if, the aim is room."""
    if goal is not RebalanceGoal.ROOM:
        if flavor:
            raise InvalidInput(f"a flavor goes with the aim room, not {goal}")
        return None
    if not flavor:
        raise InvalidInput("the aim room needs a flavor to make room for")
    return RoomFor(flavor, project())


def default_goal(policy: PlacementPolicy) -> RebalanceGoal:
    packs = policy.fill is Fill.PACK
    return RebalanceGoal.FREE_HOSTS if packs else RebalanceGoal.EVEN_LOAD
