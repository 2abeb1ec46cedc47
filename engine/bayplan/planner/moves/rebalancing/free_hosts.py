"""Free whole hosts."""

import numpy as np

from bayplan.planner.moves.greedy import Greedy
from bayplan.planner.moves.rebalancing.balancer import Balancer


def free_hosts(balancer: Balancer) -> None:
    """Empty the hosts with the fewest servers onto others in use."""
    state, inputs = balancer.state, balancer.inputs
    greedy = Greedy(state, balancer.budget, pack=True)
    in_use = balancer.task.in_service & (inputs.server_counts > 0)
    order = np.lexsort((balancer.load(), inputs.server_counts))
    for host in order[in_use[order]].tolist():
        keys = inputs.residents(host)
        if balancer.kept + inputs.server_counts[host] > balancer.max_moves:
            return
        # Neither a held slot nor an unknown consumer can be moved.
        held = len(keys) < inputs.server_counts[host]
        if held or inputs.with_orphans[host]:
            continue
        if host in state.moved.values():
            continue
        in_use[host] = False
        keys.sort(key=lambda key: -greedy.size(balancer.task.demand(key)))
        gone = (
            key in state.moved or balancer.relocate(greedy, key, in_use)
            for key in keys
        )
        if balancer.keep(all(gone)):
            balancer.freed.append(host)
        else:
            in_use[host] = True
