"""Tries every plan, in a cloud so small that there are few."""

import math
from collections.abc import Callable

import numpy as np

from bayplan.planner.fit.columns import Mask
from bayplan.planner.moves.rebalancing.balancer import Balancer

_MOST_LAYOUTS = 2500


def improve(
    balancer: Balancer,
    targets: Mask,
    gain: Callable[[], int],
    adopted: Callable[[], None] = lambda: None,
) -> None:
    """Adopt any plan that gains more, or as much in fewer moves."""
    state, inputs = balancer.state, balancer.inputs
    servers, hosts = len(inputs.cloud.servers), int(targets.sum())
    depth, layouts = 0, 1
    while depth < min(balancer.max_moves, servers):
        depth += 1
        layouts += math.comb(servers, depth) * max(1, hosts - 1) ** depth
        if layouts > _MOST_LAYOUTS:
            depth -= 1
            break
    if not depth:
        return
    choices = [
        (key, host)
        for home in range(len(targets))
        for key in inputs.residents(home)
        # Where such a member may go depends on which others have left.
        if not any(each.nova_affinity for each in inputs.rules.of(key))
        for host in np.flatnonzero(targets & state.task.allowed(key)).tolist()
        if host != home
    ]
    best, seen = (gain(), -balancer.kept), set[frozenset[tuple[str, int]]]()

    def visit() -> None:
        nonlocal best
        balancer.budget.check()
        mark, made = len(state.moves), frozenset(state.moved.items())
        if (score := (gain(), -mark)) > best and not state.worsened():
            best = score
            balancer.adopt()
            adopted()
        for key, host in choices if mark < depth else ():
            if key in state.moved or (layout := made | {(key, host)}) in seen:
                continue
            if balancer.admits(key, host):
                seen.add(layout)
                state.move(key, host)
                visit()
                state.undo(mark)

    with balancer.afresh():
        visit()
