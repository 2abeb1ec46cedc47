"""A host's cells and devices, as servers arrive and leave one at a time."""

import sys
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from bayplan.model.hardware import candidates, fit
from bayplan.model.hardware.claim import Claim, Usage
from bayplan.model.hardware.guest import Guest, PageSize, ThreadPolicy
from bayplan.model.hardware.host import Hardware
from bayplan.model.hardware.tree import TooMany, Tree
from bayplan.model.resources import OF_ROOTS, Amounts

# With more possibilities than this, no server is known to fit.
_MOST_POSSIBLE = 1000


class _Possible(NamedTuple):
    usage: Usage
    # How many servers of each hold have arrived.
    arrived: tuple[int, ...]


class Ordering(NamedTuple):
    """An order of arrival, a proof that there is none, or neither."""

    # For each arrival, the position of its kind among those given.
    kinds: tuple[int, ...] | None = None
    impossible: bool = False


class HardwareState(NamedTuple):
    """Every usage that a host might have by now, the likeliest first.

    There are several where Nova's choice cannot be foretold, or where the held
    servers of other plans may have arrived. A server fits only if it does so
    in all of them, and the held servers still do after it.
    """

    # None if it is not known. Only `tree` may then keep a server out.
    hardware: Hardware | None
    ratios: fit.Ratios | None
    possible: tuple[_Possible, ...]
    # The servers of each hold, in their order of arrival.
    held: tuple[tuple[Guest, ...], ...]
    # None if the host has no providers but its root.
    tree: Tree | None = None

    @classmethod
    def of(
        cls,
        hardware: Hardware | None,
        ratios: fit.Ratios | None = None,
        claims: Iterable[Claim] = (),
        held: Iterable[Sequence[Guest]] = (),
        tree: Tree | None = None,
        unread: Iterable[Amounts] = (),
    ) -> "HardwareState":
        """`unread` has what is allocated in the tree, and is in no claim."""
        holds = tuple(map(tuple, held))
        usage = Usage.of(hardware or Hardware(), claims)
        for amounts in unread:
            assert tree
            usage = usage._replace(tree=usage.tree.with_unread(tree, amounts))
        now = _Possible(usage, (0,) * len(holds))
        return cls(hardware, ratios, (now,), holds, tree)

    @property
    def usage(self) -> Usage:
        """The likeliest, before any held server arrives."""
        return self.possible[0].usage

    def judges(self, guest: Guest) -> bool:
        """Say whether enough is known to tell if a server fits."""
        return guest.known and (
            self.hardware is not None or not guest.needs_hardware
        )

    def claim_for(self, guest: Guest) -> Claim | None:
        """Return a server's likeliest claim, if it is sure to fit now."""
        if self.after(guest) is None:
            return None
        return self._outcomes(self.usage, guest)[0]

    def after(self, guest: Guest) -> "HardwareState | None":
        """Return the state once a server has arrived; None if it may fail."""
        try:
            return self._after(guest)
        except TooMany:
            return None

    def keeps_pages(self, guest: Guest, had: Claim | None) -> bool:
        """Say whether a server that fits may arrive by live migration.

        Nova fits it afresh, as for any move. It then rejects the host if the
        first cell's page size has changed, though the old one would fit too.
        """
        if not (had and had.cells and isinstance(guest.page, PageSize)):
            return True
        try:
            possible = self._with_held(self.possible)
        except TooMany:
            return False
        return all(
            cell.page_kb == had.cells[0].page_kb
            for each in possible
            for claim in self._outcomes(each.usage, guest)
            for cell in claim.cells[:1]
        )

    def without(self, claim: Claim) -> "HardwareState":
        """Return the state once a server has left."""
        try:
            possible = self._with_held(self.possible) or self.possible
        except TooMany:
            possible = self.possible
        hardware = self.hardware or Hardware()
        return self._replace(
            possible=tuple(
                _Possible(usage.plus(hardware, claim, -1), arrived)
                for usage, arrived in possible
            )
        )

    def order(
        self,
        guests: Sequence[Guest],
        counts: Sequence[int],
        needs: Sequence[Collection[int]] = (),
        effort: int = sys.maxsize,
    ) -> Ordering:
        """Search for an order in which so many of each kind of server fit.

        A kind comes after all those whose positions its `needs` lists.
        `effort` limits the number of arrivals that are tried.
        """
        kinds = sorted(range(len(guests)), key=lambda k: _size(guests[k]))
        threads = any(
            guest.threads is not ThreadPolicy.PREFER
            for each in (guests, *self.held)
            for guest in each
        )
        left, path = list(counts), list[int]()
        seen: set[Hashable] = set()

        def choices(state: HardwareState) -> Iterator[int]:
            key = state.summary(threads), tuple(left)
            if key not in seen and state._has_cpus(guests, left):
                seen.add(key)
                for kind in reversed(kinds):
                    awaited = needs[kind] if needs else ()
                    if left[kind] and not any(left[k] for k in awaited):
                        yield kind

        stack, complete = [(self, choices(self))], True
        while any(left):
            state, untried = stack[-1]
            if (kind := next(untried, None)) is None:
                if not path:
                    return Ordering(impossible=complete)
                stack.pop()
                left[path.pop()] += 1
                continue
            if (effort := effort - 1) < 0:
                return Ordering()
            try:
                after = state._after(guests[kind])
            except TooMany:
                after, complete = None, False
            if after:
                left[kind] -= 1
                path.append(kind)
                stack.append((after, choices(after)))
        return Ordering(tuple(path))

    def summary(self, threads: bool = True) -> Hashable:
        """Return what decides which servers fit, given the same hardware.

        Without `threads`, that holds only under the thread policy `prefer`.
        """
        keys = frozenset(self._key(each, threads) for each in self.possible)
        return keys, self.tree

    def _key(self, possible: _Possible, threads: bool = True) -> Hashable:
        usage, cells = possible.usage, (self.hardware or Hardware()).cells
        found = []
        for cell, used in zip(cells, usage.cells, strict=True):
            free = used.free_cpus(cell)
            cores = cell.siblings if threads else (free,)
            counts = tuple(len(core & free) for core in cores)
            found.append(used._replace(pinned=counts))
        key = Usage(tuple(found), usage.pci, usage.tree.summary)
        return key, possible.arrived

    def _has_cpus(self, guests: Sequence[Guest], left: Sequence[int]) -> bool:
        """Rule out an order early: pinned CPUs cannot straddle cells."""
        if self.hardware is None:
            return True
        cells = zip(self.hardware.cells, self.usage.cells, strict=True)
        free = [len(used.free_cpus(cell)) for cell, used in cells]
        wanted = [
            (cell.pinned, count)
            for guest, count in zip(guests, left, strict=True)
            for cell in guest.cells
            if count and cell.pinned
        ]
        # Bit n is set if some of them add up to n. The rest of a cell is lost.
        sums, most = 1, max(free, default=0)
        for size, count in wanted:
            for _ in range(min(count, most // size)):
                sums = (sums | sums << size) % (2 << most)
        free = [(sums % (2 << each)).bit_length() - 1 for each in free]
        return all(
            sum(count * (size // unit) for size, count in wanted)
            <= sum(each // unit for each in free)
            for unit in {1, *(size for size, _ in wanted)}
        )

    def _outcomes(self, usage: Usage, guest: Guest) -> tuple[Claim, ...]:
        return tuple(claim for claim, _ in self._arrivals(usage, guest))

    def _arrivals(
        self, usage: Usage, guest: Guest
    ) -> Sequence[candidates.Arrival]:
        hardware, ratios = self.hardware, self.ratios
        return candidates.arrivals(hardware, self.tree, ratios, usage, guest)

    def _arrive(self, usage: Usage, guest: Guest) -> list[Usage]:
        return [after for _, after in self._arrivals(usage, guest)]

    def _after(self, guest: Guest) -> "HardwareState | None":
        found: list[_Possible] = []
        for usage, arrived in self._with_held(self.possible):
            if not (usages := self._arrive(usage, guest)):
                return None
            found += (_Possible(each, arrived) for each in usages)
        possible = self._with_held(found)
        return self._replace(possible=possible) if possible else None

    def _with_held(self, start: Sequence[_Possible]) -> tuple[_Possible, ...]:
        """Add all that held servers may lead to. Empty if one could fail."""
        if len(start) == 1 and not self.held:
            return tuple(start)
        found: dict[Hashable, _Possible] = {}
        queue = list(start)
        for each in queue:
            if found.setdefault(self._key(each), each) is not each:
                continue
            if len(found) > _MOST_POSSIBLE:
                raise TooMany
            for at, done in enumerate(each.arrived):
                if done == len(self.held[at]):
                    continue
                if not (
                    usages := self._arrive(each.usage, self.held[at][done])
                ):
                    return ()
                arrived = (
                    *each.arrived[:at],
                    done + 1,
                    *each.arrived[at + 1 :],
                )
                queue += (_Possible(usage, arrived) for usage in usages)
        return tuple(found.values())


def _size(guest: Guest) -> tuple[int, ...]:
    """Servers that have the least choice of cells are tried first."""
    ram_mb = sum(cell.ram_mb for cell in guest.cells)
    # A small amount may go where it leaves no provider room for a large one.
    amounts = (one for group in guest.groups for one in group.resources)
    most = max((n for name, n in amounts if name not in OF_ROOTS), default=0)
    return bool(guest.pci), guest.isolate, most, guest.pinned, ram_mb
