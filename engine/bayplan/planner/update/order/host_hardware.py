"""One host's cells and devices, partway through an update."""

import functools
import itertools
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from bayplan.model.hardware.claim import Claim
from bayplan.model.hardware.guest import Guest
from bayplan.model.hardware.state import HardwareState
from bayplan.model.ledger import Slot

# How many arrivals to try, in looking for one host's order.
EFFORT = 20_000


class HostHardware(NamedTuple):
    state: HardwareState
    # Those in `state` that are no longer needed, and may go at any time.
    spare: tuple[Slot, ...] = ()

    def keeping(self, kept: Iterable[Slot] = ()) -> "HostHardware":
        """Return the host once all its other spare servers have gone."""
        kept = tuple(kept)
        gone = (s for s in self.spare if not any(s is k for k in kept))
        return HostHardware(without(self.state, gone), kept)

    def claim_for(self, guest: Guest, live: Claim | None) -> Claim | None:
        """`live` is what it has now, if it comes by live migration."""
        state = self.state
        return (
            state.claim_for(guest) if state.keeps_pages(guest, live) else None
        )

    def after(self, guest: Guest) -> "HostHardware":
        state = self.state.after(guest)
        assert state
        return self._replace(state=state)

    def subsets(self) -> Iterator[tuple[Slot, ...]]:
        """Yield each choice of spare servers to keep, the largest first."""
        for size in range(len(self.spare), -1, -1):
            yield from itertools.combinations(self.spare, size)

    def summary(self) -> Hashable:
        claims = Counter(slot.claim for slot in self.spare)
        return self.state.summary(), frozenset(claims.items())


def without(state: HardwareState, slots: Iterable[Slot]) -> HardwareState:
    claims = (slot.claim for slot in slots if slot.claim)
    return functools.reduce(HardwareState.without, claims, state)
