"""How many of a tie's members each domain has, and what follows from it."""

from collections import Counter
from collections.abc import Callable
from typing import assert_never

import numpy as np

from bayplan.model.rule import RuleType
from bayplan.planner.moves.rule_instances import CAPS, RuleInstance
from bayplan.planner.placement import host_filters
from bayplan.planner.placement.columns import Columns
from bayplan.planner.placement.problem import Ints, Level, Mask


class DomainCounts:
    """`crowd` counts all the servers in a domain, members or not."""

    def __init__(
        self,
        instance: RuleInstance,
        columns: Columns,
        in_service: Mask,
        crowd: Callable[[Level, int], int],
    ) -> None:
        self.instance, self.type, self._crowd = (
            instance,
            instance.rule.type,
            crowd,
        )
        self.level = columns.level(instance.rule.level)
        # Hosts without the label have this number, and are in no domain.
        self.unlabelled = self.level.size - 1
        self.total = 0
        # Both have only the domains with a member.
        self.counts: dict[int, int] = {}
        self._sides: dict[int, dict[int, int]] = {}
        # For a spread: the domains that are owed their share.
        self.owed: Mask = np.zeros(0, np.bool_)
        if self.type is RuleType.SPREAD:
            if instance.zones:
                in_service = in_service & host_filters.in_zones(
                    columns, instance.zones
                )
            self.owed = self.level.total(in_service) > 0
            self.owed[-1] = False

    def put(self, side: int, domain: int, count: int = 1) -> None:
        self.total += count
        if domain == self.unlabelled:
            return
        sides = self._sides.setdefault(domain, {})
        sides[side] = sides.get(side, 0) + count
        self.counts[domain] = self.counts.get(domain, 0) + count
        if not self.counts[domain]:
            del self.counts[domain], self._sides[domain]

    def sides_in(self, domain: int) -> dict[int, int]:
        """Count each side. To an exclusive rule, strangers are side 1."""
        if self.type is not RuleType.EXCLUSIVE:
            return dict(self._sides.get(domain, {}))
        members = self.counts.get(domain, 0)
        return {0: members, 1: self._crowd(self.level, domain) - members}

    def excess(self) -> int:
        """Return the fewest servers that would have to be elsewhere."""
        sizes = self.counts.values()
        astray = self.total - sum(sizes)
        match self.type:
            case RuleType.AFFINITY:
                return self.total - max(sizes, default=0)
            case RuleType.SPREAD:
                return self._unevenness(astray)
            case RuleType.ANTI_AFFINITY | RuleType.QUORUM:
                limit = self.instance.limit
                return astray + sum(n - limit for n in sizes if n > limit)
            case RuleType.APART | RuleType.EXCLUSIVE:
                return astray + sum(map(self._minority, self.counts))
            case _:
                assert_never(self.type)

    def troubled(self) -> set[int]:
        """Return the domains in which a broken rule shows."""
        if self.type in CAPS:
            found = {
                d for d, n in self.counts.items() if n > self.instance.limit
            }
        elif self.type in (RuleType.APART, RuleType.EXCLUSIVE):
            found = set(filter(self._minority, self.counts))
        else:
            found = set(self.counts)
        if self.total > sum(self.counts.values()):
            found.add(self.unlabelled)
        return found

    def shut(self, side: int) -> list[int]:
        """Return the domains that a cap or `apart` lets no such member in."""
        if self.type in CAPS:
            return [
                d for d, n in self.counts.items() if n >= self.instance.limit
            ]
        return [
            domain
            for domain, count in self.counts.items()
            if count > self._sides[domain].get(side, 0)
        ]

    def floors(self, arriving: int = 0) -> range:
        """Return what a spread's emptiest domain could have."""
        domains = np.count_nonzero(self.owed)
        return range((self.total + arriving) // domains + 1 if domains else 1)

    def as_array(self) -> Ints:
        counts = np.zeros(self.level.size, np.int64)
        counts[list(self.counts)] = list(self.counts.values())
        return counts

    def outlook(self, source: int | None) -> Ints:
        """Return an affinity's or spread's excess, by where a member goes."""
        if source is not None:
            self.put(0, source, -1)
        # Domains differ only in their count, and in whether they are owed.
        kinds = self.as_array() * 2
        if self.type is RuleType.SPREAD:
            kinds += self.owed
        excess = np.zeros(self.level.size, np.int64)
        for kind in {0, 1, *kinds[list(self.counts)].tolist()}:
            alike = kinds == kind
            if alike[domain := int(alike.argmax())]:
                self.put(0, domain)
                excess[alike] = self.excess()
                self.put(0, domain, -1)
        if source is not None:
            self.put(0, source)
        return excess

    def _minority(self, domain: int) -> int:
        sizes = self.sides_in(domain).values()
        return sum(sizes) - max(sizes)

    def _unevenness(self, astray: int) -> int:
        """One move can take from a surplus and give to a lack."""
        skew, sizes = (
            self.instance.rule.max_skew,
            Counter(self.counts.values()),
        )
        owed = Counter(n for d, n in self.counts.items() if self.owed[d])
        owed[0] = int(np.count_nonzero(self.owed)) - owed.total()
        return min(
            max(
                astray
                + sum(max(0, n - floor - skew) * k for n, k in sizes.items()),
                sum(max(0, floor - n) * k for n, k in owed.items()),
            )
            for floor in self.floors()
        )
