"""Plans an errand, and judges each of its moves when its turn comes."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping

from bayplan.model.cloud import Cloud
from bayplan.model.draft import Draft
from bayplan.model.errors import InvalidInput, suggestion
from bayplan.model.fleet import HostState
from bayplan.model.move_request import MoveRequest
from bayplan.model.moves import Move, MovePlan, Purpose, RebalanceGoal
from bayplan.model.policy import Fill, PlacementPolicy
from bayplan.model.rule import AT_THE_END
from bayplan.model.step import Action
from bayplan.planner import moves
from bayplan.planner.budget import Budget


def plan(cloud: Cloud, move_request: MoveRequest, budget: Budget) -> MovePlan:
    terms = move_request.terms
    if move_request.purpose is Purpose.DRAIN:
        spared = reopened(cloud, move_request)
        hosts = [
            name for name in move_request.hosts or () if name not in spared
        ]
        return moves.drain(cloud, hosts, budget, terms)
    if move_request.purpose is Purpose.REBALANCE:
        return moves.rebalance(
            cloud, move_request.aim, move_request.max_moves, budget, terms
        )
    return moves.repair(
        cloud,
        budget,
        terms,
        hosts=move_request.hosts,
        rules=move_request.rules,
    )


def reopened(cloud: Cloud, move_request: MoveRequest) -> set[str]:
    """A drain that nobody asked for lasts while its hosts stay disabled."""
    if (
        not move_request.automation
        or move_request.purpose is not Purpose.DRAIN
    ):
        return set()
    fleet = cloud.fleet
    return {
        name
        for name in move_request.hosts or ()
        if name in fleet and fleet[name].state is HostState.UP
    }


def hampered(
    cloud: Cloud, states: Mapping[str, str], avoid: Collection[str] = ()
) -> Cloud:
    """Return the cloud with some servers pinned, and some hosts closed.

    Each server is given a state that says why.
    """
    draft, fleet = Draft(cloud), cloud.fleet
    for key in states.keys() & cloud.servers.keys() if states else ():
        draft.put(dataclasses.replace(cloud.servers[key], state=states[key]))
    closed = [
        n for n in avoid if n in fleet and fleet[n].state is HostState.UP
    ]
    if closed:
        fleet = fleet.with_states(dict.fromkeys(closed, HostState.DISABLED))
    return dataclasses.replace(draft.build(), fleet=fleet)


def objections(
    cloud: Cloud, move: Move, under_way: Iterable[Move]
) -> Iterator[str]:
    """Say why a move no longer suits. Its room is Placement's to judge."""
    server, fleet = cloud.servers.get(move.key or ""), cloud.fleet
    if server is None or server.host != move.source:
        yield f"it is no longer on {move.source}"
        return
    others = [each for each in under_way if each.takes]
    hold = server.deployment and cloud.ledger.holds.get(server.deployment)
    if (hold and hold.running) or any(each.key == move.key for each in others):
        yield "another plan is changing it"
    down = (
        move.source in fleet
        and fleet[move.source or ""].state is HostState.DOWN
    )
    if down != (move.action is Action.EVACUATE):
        yield f"{move.source} has {'gone down' if down else 'come back'}"
    if not move.takes:
        return
    if (
        move.host not in fleet
        or fleet[move.host or ""].state is not HostState.UP
    ):
        yield f"{move.host} is out of service"
        return
    before = moves.after(cloud, (m for m in others if m.key in cloud.servers))
    had = {
        each.rule: each.excess
        for each in moves.violations(
            before, servers=[server.key], hosts=[move.takes.host]
        )
    }
    for each in moves.violations(
        moves.after(before, [move]), servers=[server.key]
    ):
        if each.type not in AT_THE_END and each.excess > had.get(each.rule, 0):
            yield f"{each.rule} would be broken on {move.host}"


def mending(
    cloud: Cloud, move_request: MoveRequest, names: Collection[str]
) -> MoveRequest:
    """Limit a repair to some broken rules, named as an audit names them."""
    broken = [each.rule for each in moves.violations(cloud)]
    known = list(map(str, broken))
    for name in sorted(set(names).difference(known)):
        raise InvalidInput(f"no broken rule {name!r}{suggestion(name, known)}")
    return dataclasses.replace(
        move_request,
        terms=dataclasses.replace(move_request.terms, fenced=frozenset()),
        rules=tuple(key for key in broken if str(key) in names),
    )


def usual_aim(policy: PlacementPolicy) -> RebalanceGoal:
    return (
        RebalanceGoal.FREE_HOSTS
        if policy.fill is Fill.PACK
        else RebalanceGoal.EVEN_LOAD
    )
