"""Even out the shares of CPU and memory that hosts have allocated."""

import numpy as np

from bayplan.planner.moves.greedy import Greedy
from bayplan.planner.moves.rebalancing.balancer import Balancer

# A move that takes less than this share off a host is not worth its risk.
_LEAST_GAIN = 0.02


def even_load(balancer: Balancer) -> None:
    """Relieve the fullest host, for as long as some host can be."""
    greedy = Greedy(balancer.state, balancer.budget, pack=False)
    progress = True
    while progress:
        before = balancer.kept
        improvable = balancer.task.in_service.copy()
        while balancer.kept < balancer.max_moves and improvable.any():
            host = int(np.where(improvable, balancer.load(), -1).argmax())
            improvable[host] = _relieve(balancer, greedy, host)
        # Later moves make room that earlier choices lacked. What is not put
        # right here, a second rebalance would move again.
        progress = before < balancer.kept < balancer.max_moves
        for move in balancer.state.moves[:]:
            progress |= _redirect(balancer, greedy, move.key)


def _redirect(balancer: Balancer, greedy: Greedy, key: str) -> bool:
    """Leave a moved server at home, or send it elsewhere, if that gains."""
    balancer.budget.check()
    state = balancer.state
    if key not in state.moved:
        return False
    keys, host = state.colocated(key)[0], state.where(key)
    bar = balancer.load()[host] - _LEAST_GAIN
    better = balancer.load(keys) < bar
    home = balancer.inputs.home(key)
    if balancer.load(keys, -1)[host] >= bar or not (
        better[home] or (better & balancer.task.allowed(key)).any()
    ):
        return False

    def gains() -> bool:
        mark = len(state.moves)
        if not (better[home] or balancer.relocate(greedy, key, better)):
            return False
        ends = [host, *(move.host for move in state.moves[mark:])]
        within = len(state.moves) <= balancer.max_moves
        return within and bool(balancer.load()[ends].max() < bar)

    with balancer.afresh(keeping=True):
        balancer.drops(set(keys), gains)
        if changed := state.where(key) != host:
            balancer.adopt()
    return changed


def _relieve(balancer: Balancer, greedy: Greedy, host: int) -> bool:
    """Make the move after which the fuller of its ends is least full."""
    balancer.budget.check()
    state, before, choices = balancer.state, balancer.load(), []
    bar = before[host] - _LEAST_GAIN
    for key in balancer.inputs.residents(host):
        if key not in state.moved:
            colocated = state.colocated(key)[0]
            there = balancer.load(colocated)
            here = balancer.load(colocated, -1)[host]
            least = there[balancer.task.allowed(key)].min(initial=np.inf)
            if max(here, least) < bar:
                choices.append((max(here, least), key, there))
    for worst, key, there in sorted(choices, key=lambda each: each[:2]):
        for within in (there <= worst, there < bar):
            if balancer.relocate(greedy, key, within):
                ends = [move.host for move in state.moves[balancer.kept :]]
                if balancer.keep(bool(balancer.load()[ends].max() < bar)):
                    return True
    return False
