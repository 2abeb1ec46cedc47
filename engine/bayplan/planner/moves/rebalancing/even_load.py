"""Even out the shares of CPU and memory that hosts have allocated."""

import numpy as np

from bayplan.planner.moves.greedy import Greedy
from bayplan.planner.moves.rebalancing.balancer import Balancer

# A move that takes less than this share off a host is not worth its risk.
_LEAST_GAIN = 0.02


def even_load(balancer: Balancer) -> None:
    """Relieve the fullest host, for as long as some host can be."""
    greedy = Greedy(balancer.state, balancer.budget, pack=False)
    improvable = balancer.task.in_service.copy()
    while balancer.kept < balancer.max_moves and improvable.any():
        host = int(np.where(improvable, balancer.load(), -1).argmax())
        improvable[host] = _relieve(balancer, greedy, host)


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
