"""The peak use of a quota while a plan runs."""

from collections.abc import Mapping, Sequence

from ortools.graph.python import max_flow

from bayplan.model.step import Step

_SOURCE, _SINK = 0, 1


def of(
    steps: Sequence[Step], takes: Mapping[int, int], frees: Mapping[int, int]
) -> int:
    """Return the peak over every order that the steps may run in.

    Amounts are by step id, taken at a step's start and freed at its end. The
    worst moment is the heaviest set of starts and ends that includes all that
    must come before each, which is found by a minimum cut.
    """
    total = sum(takes.values())
    if not total or not any(frees.values()):
        return total
    flow = max_flow.SimpleMaxFlow()
    for step in steps:
        start, end = 2 * step.id, 2 * step.id + 1
        flow.add_arc_with_capacity(_SOURCE, start, takes.get(step.id, 0))
        flow.add_arc_with_capacity(end, _SINK, frees.get(step.id, 0))
        flow.add_arc_with_capacity(end, start, total)
        for earlier in step.after:
            flow.add_arc_with_capacity(start, 2 * earlier + 1, total)
    status = flow.solve(_SOURCE, _SINK)
    assert status == flow.OPTIMAL
    return total - int(flow.optimal_flow())
