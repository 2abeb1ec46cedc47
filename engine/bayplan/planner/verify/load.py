"""Checks the moves of a rebalance against the measured load."""

from collections.abc import Iterator, Sequence

from bayplan.model.cloud import Cloud
from bayplan.model.moves import Move

_NAMES = "CPU", "memory"
# Sums that are made in another order may differ by this share.
_ROUNDING = 1e-9


def faults(cloud: Cloud, moves: Sequence[Move]) -> list[str]:
    """Return why the load does not call for the moves, or not allow them."""
    return list(_unknowns(cloud, moves)) or list(_limits(cloud, moves))


def _unknowns(cloud: Cloud, moves: Sequence[Move]) -> Iterator[str]:
    load = cloud.load
    assert load
    keys = {move.key: move.server for move in moves}
    ends = {name for m in moves for name in (m.source, m.host) if name}
    for key in keys:
        if key not in load.servers:
            yield f"the load of {keys[key]} is not known"
    for name in sorted(ends):
        if not cloud.shared_load(name):
            yield f"the load of {name} is not known"
        for key in sorted(cloud.residents.get(name, ())):
            if cloud.servers[key].also_on:
                yield f"a server is moving to or from {name}"
    for past in load.moves:
        if past.server in keys and past.seconds_ago < load.policy.cooldown:
            yield f"{keys[past.server]} has been moved too recently"
        if past.seconds_ago < load.policy.window:
            for name in sorted(ends.intersection(past.hosts)):
                yield f"the load of {name} was measured across a move"


def _limits(cloud: Cloud, moves: Sequence[Move]) -> Iterator[str]:
    load = cloud.load
    assert load
    limits = load.policy.thresholds
    for move in moves:
        source = cloud.shared_load(move.source or "")
        target = cloud.shared_load(move.host or "")
        assert source and target
        if all(
            source.usage[n].sustained / source.size[n] <= limits[n]
            for n in range(len(limits))
        ):
            yield f"{move.source} is not busy"
        for n, name in enumerate(_NAMES):
            peak = target.usage[n].peak
            for other in moves:
                own = load.servers[other.key or ""][n]
                if other.host == move.host and other.id <= move.id:
                    peak += own.peak
                elif other.source == move.host and other.id in move.after:
                    peak -= own.sustained
            if peak / target.size[n] > limits[n] + _ROUNDING:
                yield f"{move.server} would leave {move.host} short of {name}"
