"""An order for the arrivals, found by taking the next one that can go."""

import functools

from bayplan.model.fleet import ZONE
from bayplan.planner.budget import Budget
from bayplan.planner.update.diff.pair import Pair
from bayplan.planner.update.order.search_state import Arrival, SearchState
from bayplan.planner.update.order.target_hosts import TargetHosts
from bayplan.planner.update.order.target_state import TargetState


def find(
    target: TargetState,
    state: SearchState,
    target_hosts: TargetHosts,
    new_first: bool,
    budget: Budget,
) -> list[Arrival] | None:
    """Order servers that are down first, then one zone after another."""
    hosts = target.now.cloud.fleet.hosts
    rank = {name: at for at, name in enumerate(target.order)}

    def priority(pair: Pair) -> tuple[object, ...]:
        new = pair.server is None
        zone = hosts[target_hosts.host_of[pair]].domain(ZONE) if new else None
        return (
            new and not new_first,
            rank[pair.member.group],
            not pair.down,
            not new,
            zone or target.zone_of(pair) or "",
            pair.member.number,
        )

    def leaves_room(pair: Pair, host: int) -> bool:
        return state.leaves_room(
            pair, host, target_hosts.others_on(host, pair)
        )

    def arrive(pair: Pair, keep_soft: bool) -> bool | None:
        """Return None if it fits, but others must reach its host first."""
        own = target_hosts.host_of[pair]

        @functools.cache
        def fits(host: int) -> bool:
            return state.fits(pair, host) and leaves_room(pair, host)

        is_open = state.is_open(pair, own)
        if not (is_open and fits(own)):
            if keep_soft and is_open and state.fits(pair, own):
                return None
            open_now = state.hosts_for(pair)
            if not target_hosts.redirect(pair, open_now, fits, keep_soft):
                return False
        state.take(Arrival(pair, hosts[target_hosts.arrive(pair)].name))
        return True

    def go(pair: Pair, keep_soft: bool) -> bool:
        budget.check()
        if not state.may_begin(pair):
            return False
        if not state.must_delete_first(pair) and (
            (arrived := arrive(pair, keep_soft)) is not False
        ):
            return bool(arrived)
        if not state.may_delete_first(pair):
            return False
        state.take(Arrival(pair, None))
        if arrive(pair, keep_soft):
            return True
        state.undo()
        return False

    waiting = sorted(target_hosts.host_of, key=priority)
    keep_soft = True
    while waiting:
        stuck = [pair for pair in waiting if not go(pair, keep_soft)]
        if len(stuck) == len(waiting):
            if not keep_soft:
                return None
            keep_soft = False
        waiting = stuck
    return state.sequence
