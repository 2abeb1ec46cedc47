"""What every host's cells and devices have free, as NumPy columns.

The fit is too slow to run on every host for a request. These say which hosts
are worth trying, and are brought up to date only where usage has changed.
"""

import operator
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bayplan.model.cloud import Cloud
from bayplan.model.fleet import Fleet
from bayplan.model.hardware.claim import Claim
from bayplan.model.hardware.guest import Guest
from bayplan.model.hardware.state import HardwareState
from bayplan.model.layered_dict import differing
from bayplan.model.policy import Filter
from bayplan.model.resources import Amounts
from bayplan.planner.fit import measures
from bayplan.planner.fit.columns import Ints
from bayplan.planner.fit.measures import UNLIMITED, Measure

# A table has a column for each host: its total, and then each of its cells.
Tables = Callable[[Measure], Ints]

# An image can name any page size, so only so many tables are kept.
_MOST_TABLES = 64
_NONE: Mapping[str, Mapping[str, Amounts]] = {}


class _Latest(NamedTuple):
    claims: Mapping[str, Mapping[str, Claim]]
    # With child providers, what is allocated before it is claimed counts too.
    allocations: Mapping[str, Mapping[str, Amounts]]
    held: Mapping[str, Sequence[Sequence[Guest]]]
    has_ratios: bool
    states: list[HardwareState]
    # Each with the states that it was made from.
    tables: dict[Measure, tuple[list[HardwareState], Ints]]


# Threads share these, so a list or an array is replaced and never changed.
_latest: weakref.WeakKeyDictionary[Fleet, _Latest] = (
    weakref.WeakKeyDictionary()
)


def of_cloud(cloud: Cloud, measure: Measure) -> Ints:
    *_, states, tables = _up_to_date(cloud)
    if not (known := tables.get(measure)):
        table = of_states(states, measure)
    elif known[0] is states:
        return known[1]
    else:
        changed = np.flatnonzero(list(map(operator.is_not, states, known[0])))
        changes = {at: states[at] for at in changed.tolist()}
        table = updated(known[1], changes, measure)
    if len(tables) >= _MOST_TABLES:
        tables.clear()
    tables[measure] = states, table
    return table


def of_states(states: Sequence[HardwareState], measure: Measure) -> Ints:
    """A host of unknown hardware has no limit to its total, and no cells."""
    rooms = [measures.free(state, measure) for state in states]
    cells = max([1, *(len(room.cells) for room in rooms)])
    rows = [(n, *each, *[0] * (cells - len(each))) for n, each in rooms]
    return np.array(rows, np.int64).reshape(-1, 1 + cells).T.copy()


def updated(
    table: Ints, changes: Mapping[int, HardwareState], measure: Measure
) -> Ints:
    if not changes:
        return table
    new = of_states(list(changes.values()), measure)
    both = np.zeros((max(len(table), len(new)), table.shape[1]), np.int64)
    both[: len(table)] = table
    both[:, list(changes)] = 0
    both[: len(new), list(changes)] = new
    return both


def places(tables: Tables, guest: Guest) -> Ints:
    """Return a number of such guests that each host cannot exceed."""
    known = tables(measures.KNOWN)[0] < UNLIMITED
    most = np.full(len(known), UNLIMITED)
    own = [(tables(m), measures.asked(guest, m)) for m in measures.of(guest)]
    for table, asked in own:
        np.minimum(most, table[0] // asked.total, out=most)
    by_totals = most.copy()

    def in_cells(part: Sequence[int]) -> Ints:
        pairs = zip(own, part, strict=True)
        fits = [table[1:] // n for (table, _), n in pairs if n]
        found: Ints = np.minimum.reduce(fits or [tables(measures.KNOWN)[1:]])
        return found

    parts = measures.parts(guest, measures.of(guest))
    for part, times in Counter(parts).items():
        np.minimum(most, in_cells(part).sum(axis=0) // times, out=most)
    if len(parts) > 1:
        # Each takes at most one place in a cell, however many that has.
        least = in_cells(list(map(min, zip(*parts, strict=True))))
        sums = np.sort(least, axis=0).cumsum(axis=0)[::-1]
        for skipped in range(len(parts)):
            rest = sums[skipped] if skipped < len(sums) else 0
            np.minimum(most, rest // (len(parts) - skipped), out=most)
    return np.where(known, most, by_totals)


def _up_to_date(cloud: Cloud) -> _Latest:
    fleet, claims = cloud.fleet, cloud.hardware_claims
    held, has_ratios = cloud.ledger.held_guests, cloud.policy.runs(Filter.NUMA)
    allocations = cloud.allocations if fleet.nested else _NONE
    last = _latest.get(fleet.origin)
    if last is None or last.has_ratios != has_ratios:
        states, tables = list(map(cloud.hardware_state, fleet.position)), {}
    elif (
        last.claims is claims
        and last.held is held
        and last.allocations is allocations
    ):
        return last
    else:
        states, tables = last.states, last.tables
        changed = differing(last.claims, claims)
        changed |= differing(last.allocations, allocations)
        changed.update(
            name
            for name in held.keys() | last.held.keys()
            if held.get(name) != last.held.get(name)
        )
        if changed := changed & fleet.position.keys():
            states = states.copy()
            for name in changed:
                states[fleet.position[name]] = cloud.hardware_state(name)
    latest = _Latest(claims, allocations, held, has_ratios, states, tables)
    _latest[fleet.origin] = latest
    return latest
