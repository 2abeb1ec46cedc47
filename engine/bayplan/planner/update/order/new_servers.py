"""The order of servers that only arrive, from the search's own answer."""

from collections import defaultdict

from bayplan.planner.placement.problem import Layout, Order, Problem
from bayplan.planner.update.order.search_state import Arrival
from bayplan.planner.update.order.target_state import TargetState


def in_order(
    target: TargetState, problem: Problem, layout: Layout, guests: Order
) -> list[Arrival]:
    """Keep the guests' order, and put each group after those that it needs."""
    hosts = target.now.cloud.fleet.hosts
    ordinary: dict[int, list[Arrival]] = defaultdict(list)
    on_host: dict[tuple[int, int], list[Arrival]] = defaultdict(list)
    for name in target.order:
        group, pairs = target.number[name], target.arrivals[name]
        for pair, host in zip(pairs, sorted(layout[group]), strict=True):
            pinned = group in problem.guests
            queue = on_host[group, host] if pinned else ordinary[group]
            queue.append(Arrival(pair, hosts[host].name))
    found = []
    for group, host in guests:
        for each in [g for g in ordinary if g in problem.needs[group].after]:
            found += ordinary.pop(each)
        found.append(on_host[group, host].pop(0))
    return found + [each for rest in ordinary.values() for each in rest]
