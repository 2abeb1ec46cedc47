"""The CPUs of one host cell that Nova pins a guest cell to."""

from typing import NamedTuple

from bayplan.model.hardware.guest import ThreadPolicy
from bayplan.model.hardware.host import Cell


class Pins(NamedTuple):
    pinned: frozenset[int] = frozenset()
    emulator: frozenset[int] = frozenset()


def choose(
    cell: Cell,
    free: frozenset[int],
    count: int,
    policy: ThreadPolicy,
    emulator: bool,
) -> Pins | None:
    if count + emulator > len(free):
        return None
    # Nova too takes a core's threads in the order of a Python set. That is
    # certain only if their numbers differ modulo 8, but no fit depends on it.
    cores = [list(left) for core in cell.siblings if (left := core & free)]
    pinned = _pinned(cell, cores, count, policy)
    if pinned is None or not emulator:
        return None if pinned is None else Pins(pinned)
    if policy is ThreadPolicy.ISOLATE:
        cores = [core for core in cores if pinned.isdisjoint(core)]
    spare = [cpu for core in cores for cpu in core if cpu not in pinned]
    return Pins(pinned, frozenset(spare[:1])) if pinned and spare else None


def siblings(cell: Cell, cpus: frozenset[int]) -> frozenset[int]:
    """Return the other threads of the cores that these CPUs are in."""
    cores = (core for core in cell.siblings if core & cpus)
    return frozenset().union(*cores) - cpus


def _pinned(
    cell: Cell, cores: list[list[int]], count: int, policy: ThreadPolicy
) -> frozenset[int] | None:
    threads = cell.threads
    if policy is ThreadPolicy.ISOLATE:
        # Where the two CPU sets are configured, it needs a host without SMT.
        if not count or (threads > 1 and cell.dedicated != cell.shared):
            return None
        choices = [[core[0] for core in cores if len(core) == threads]]
    else:
        # The same number of threads from each core, and as many as can be.
        least = 2 if policy is ThreadPolicy.REQUIRE else 1
        choices = [
            [cpu for core in cores if len(core) >= n for cpu in core[:n]]
            for n in range(max(map(len, cores), default=0), least - 1, -1)
        ]
        if policy is ThreadPolicy.PREFER:
            choices.append([cpu for core in cores for cpu in core])
    enough = (cpus for cpus in choices if len(cpus) >= count)
    return next((frozenset(cpus[:count]) for cpus in enough), None)
