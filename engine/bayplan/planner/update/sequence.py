"""An order for the arrivals, found by taking the next one that can go."""

from bayplan.model.fleet import ZONE
from bayplan.planner.budget import Budget
from bayplan.planner.update.aim import Aim
from bayplan.planner.update.ending import Ending
from bayplan.planner.update.pair import Pair
from bayplan.planner.update.stage import Stage, Turn


def find(
    ending: Ending, stage: Stage, aim: Aim, new_first: bool, budget: Budget
) -> list[Turn] | None:
    """Those that are down go first, and then one zone after another."""
    hosts = ending.now.cloud.fleet.hosts
    rank = {name: at for at, name in enumerate(ending.order)}

    def place_in_line(pair: Pair) -> tuple[object, ...]:
        new = pair.server is None
        zone = hosts[aim.host_of[pair]].domain(ZONE) if new else None
        return (
            new and not new_first,
            rank[pair.member.group],
            not pair.down,
            not new,
            zone or ending.zone_of(pair) or "",
            pair.member.number,
        )

    def arrive(pair: Pair, keep_soft: bool) -> bool:
        if not aim.redirect(pair, stage.hosts_for(pair), keep_soft):
            return False
        stage.take(Turn(pair, hosts[aim.arrive(pair)].name))
        return True

    def go(pair: Pair, keep_soft: bool) -> bool:
        budget.check()
        if not stage.may_begin(pair):
            return False
        if not stage.must_clear(pair) and arrive(pair, keep_soft):
            return True
        if not stage.may_clear(pair):
            return False
        stage.take(Turn(pair, None))
        if arrive(pair, keep_soft):
            return True
        stage.undo()
        return False

    waiting = sorted(aim.host_of, key=place_in_line)
    keep_soft = True
    while waiting:
        stuck = [pair for pair in waiting if not go(pair, keep_soft)]
        if len(stuck) == len(waiting):
            if not keep_soft:
                return None
            keep_soft = False
        waiting = stuck
    return stage.turns
