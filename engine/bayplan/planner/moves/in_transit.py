"""Judges an affinity or spread as it will be once Nova's own moves end.

A member that Nova is moving counts at both ends, but will be at only one.
"""

import contextlib
from collections.abc import Iterator, Sequence

from bayplan.planner.fit.columns import Mask
from bayplan.planner.fit.host_usage import NOWHERE
from bayplan.planner.moves.task import Task
from bayplan.planner.rules.domain_counts import DomainCounts


class Ending:
    """A rule's counts, less one member for each of the domains in `left`."""

    def __init__(self, counts: DomainCounts, left: Sequence[int]) -> None:
        self._counts, self._left = counts, left
        with self._ended():
            self._initial = counts.excess()

    def is_worse(self) -> bool:
        with self._ended():
            return self._counts.excess() > self._initial

    def open_domains(self, source: int | None) -> Mask:
        with self._ended():
            return self._counts.excess_by_target(source) <= self._initial

    @contextlib.contextmanager
    def _ended(self) -> Iterator[None]:
        for domain in self._left:
            self._counts.put(0, domain, -1)
        yield
        for domain in self._left:
            self._counts.put(0, domain)


def endings(task: Task, counts: DomainCounts) -> list[Ending]:
    """Return the endings in which all such members stay, and all leave."""
    inputs, codes = task.inputs, counts.level.codes
    staying, leaving = list[int](), list[int]()
    for key in counts.instance.sides:
        server = task.cloud.servers[key]
        if not server.also_on or (home := inputs.home(key)) == NOWHERE:
            continue
        ends = codes[[home, *inputs.other_hosts(server)]].tolist()
        # A simulated failure moves even a server that Nova is moving.
        if len(set(ends)) > 1 and task.immovable(key):
            staying += set(ends) - {ends[0]}
            leaving += set(ends) - {ends[-1]}
    return [Ending(counts, left) for left in (staying, leaving) if left]
