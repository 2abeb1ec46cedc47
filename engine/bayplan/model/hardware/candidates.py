"""What Nova may give a server, from each of Placement's candidates.

With PCI in Placement the candidate fixes the devices, and the cells follow.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from bayplan.model.hardware import devices, fit, tree_usage
from bayplan.model.hardware import tree as trees
from bayplan.model.hardware.claim import Claim, Usage
from bayplan.model.hardware.guest import Guest
from bayplan.model.hardware.host import Hardware
from bayplan.model.hardware.tree import Request, Tree

# These tell one device from another, but no alias can name them.
_OWN_TAGS = ("address", "parent_ifname", "rp_uuid")
_MOST_COMBINATIONS = 2000

# Positions of pools that differ only in their addresses.
_Like = tuple[int, ...]


class Arrival(NamedTuple):
    claim: Claim
    # The host's, afterwards.
    usage: Usage


def arrivals(
    hardware: Hardware | None,
    tree: Tree | None,
    ratios: fit.Ratios | None,
    usage: Usage,
    guest: Guest,
) -> tuple[Arrival, ...]:
    """Return what may happen, the likeliest first; nothing if it may fail.

    Choices among like providers count as one. Raises TooMany.
    """
    if (found := _arrivals(hardware, tree, ratios, usage, guest)) is None:
        raise trees.TooMany
    return found


# The search, the steps and the verifier all ask about the same arrivals, and
# those with too many possibilities cost the most.
@functools.lru_cache(maxsize=16384)
def _arrivals(
    hardware: Hardware | None,
    tree: Tree | None,
    ratios: fit.Ratios | None,
    usage: Usage,
    guest: Guest,
) -> tuple[Arrival, ...] | None:
    try:
        if tree and guest.groups:
            return _from_tree(hardware, tree, ratios, usage, guest)
        if hardware is None:
            return (Arrival(Claim(), usage),)
        claims = fit.outcomes(hardware, ratios, usage, guest)
    except trees.TooMany:
        return None
    return tuple(Arrival(c, usage.plus(hardware, c)) for c in claims)


def _from_tree(
    hardware: Hardware | None,
    tree: Tree,
    ratios: fit.Ratios | None,
    usage: Usage,
    guest: Guest,
) -> tuple[Arrival, ...]:
    whole, free = (
        trees.request_of(tree, guest),
        tree.free(usage.tree.likeliest),
    )
    if trees.first(tree, whole, free) is None or (
        usage.tree.open and not tree_usage.always_fits(tree, usage.tree, whole)
    ):
        return ()
    numbered = (group for group in guest.groups if group.numbered)
    # By part: the position of the PCI request that it stands for.
    asks = {
        at: group.pci
        for at, group in enumerate(numbered)
        if group.pci is not None and group.pci < len(guest.pci)
    }
    ties = _Ties(hardware, tree, usage, guest, asks if hardware else {})
    found = []
    for kinds in ties.combinations(whole):
        request = ties.narrowed(whole, kinds)
        chosen = trees.first(tree, request, free)
        if chosen is None or (pools := ties.pools(kinds, chosen)) is None:
            continue
        claims: Sequence[Claim] = (Claim(),)
        if hardware:
            claims = fit.outcomes(hardware, ratios, usage, guest, pools)
        if not claims and ratios is None:
            # Without NUMATopologyFilter, nothing skips this candidate.
            return ()
        shares = tree.shares(request, chosen)
        now = usage._replace(tree=usage.tree.opened(tree, request, chosen))
        for claim in claims:
            after = now.plus(hardware or Hardware(), claim)
            found.append(Arrival(claim._replace(providers=shares), after))
    return tuple(found)


class _Ties:
    """Ties the parts of a request that stand for devices to their pools."""

    def __init__(
        self,
        hardware: Hardware | None,
        tree: Tree,
        usage: Usage,
        guest: Guest,
        asks: dict[int, int],
    ) -> None:
        self._hardware = hardware or Hardware()
        self._tree, self._guest, self._asks = tree, guest, asks
        self._free = usage.free_devices(self._hardware)
        # By pool. None if it is not known, when it may be any.
        self._provider = [
            tree.position.get(pool.provider) if pool.provider else None
            for pool in self._hardware.pci
        ]

    def combinations(self, request: Request) -> Iterator[dict[int, _Like]]:
        """Yield each way to give the parts their kinds of pool."""
        parts: dict[int, list[int]] = {}
        for part, ask in self._asks.items():
            parts.setdefault(ask, []).append(part)
        ways = (
            itertools.combinations_with_replacement(
                self._kinds(ask, request.parts[own[0]].providers), len(own)
            )
            for ask, own in parts.items()
        )
        lazy = (
            itertools.islice(each, _MOST_COMBINATIONS + 1) for each in ways
        )
        for number, way in enumerate(itertools.product(*lazy)):
            if number == _MOST_COMBINATIONS:
                raise trees.TooMany
            keys, kinds = (
                itertools.chain(*parts.values()),
                itertools.chain(*way),
            )
            if self._has_devices(found := dict(zip(keys, kinds, strict=True))):
                yield found

    def narrowed(self, request: Request, kinds: dict[int, _Like]) -> Request:
        parts = list(request.parts)
        for number, like in kinds.items():
            own = {self._provider[pool] for pool in like}
            able = (p for p in parts[number].providers if own & {p, None})
            parts[number] = parts[number]._replace(providers=tuple(able))
        return request._replace(parts=tuple(parts))

    def pools(
        self, kinds: dict[int, _Like], chosen: trees.Candidate
    ) -> list[list[int]] | None:
        """Return each PCI request's pools; None if one has no device left."""
        found, left = [list[int]() for _ in self._guest.pci], list(self._free)
        for part, like in kinds.items():
            own = (
                p for p in like if self._provider[p] in (None, chosen[part])
            )
            if (pool := next((p for p in own if left[p]), None)) is None:
                return None
            left[pool] -= 1
            found[self._asks[part]].append(pool)
        return found

    def _kinds(self, ask: int, providers: Sequence[int]) -> list[_Like]:
        found: dict[Hashable, list[int]] = {}
        for at, pool in enumerate(self._hardware.pci):
            provider = self._provider[at]
            if (
                self._free[at]
                and devices.serves(pool, self._guest.pci[ask])
                and (provider in providers or not any(self._provider))
            ):
                tags = frozenset(t for t in pool.tags if t[0] not in _OWN_TAGS)
                kind = provider and self._tree.kinds[provider]
                found.setdefault((pool.cell, tags, kind), []).append(at)
        return list(map(tuple, found.values()))

    def _has_devices(self, kinds: dict[int, _Like]) -> bool:
        return all(
            count <= sum(self._free[pool] for pool in like)
            for like, count in Counter(kinds.values()).items()
        )
