"""Counts a rule instance's servers by domain, and judges the result.

This says where a server may arrive, whether a rule is broken and by whom.
"""

from collections import Counter
from collections.abc import Callable
from typing import assert_never

import numpy as np

from bayplan.model.fleet import HostState
from bayplan.planner.fit import host_filters
from bayplan.planner.fit.columns import Columns, Ints, Mask
from bayplan.planner.rules.instances import RuleInstance
from bayplan.planner.rules.rule_types import Kind


def spread_domains(
    instance: RuleInstance, columns: Columns, in_service: Mask | None = None
) -> Mask:
    """Return the domains with a host in service in the members' zones."""
    if in_service is None:
        in_service = columns.in_state(HostState.UP)
    if zones := instance.zones:
        in_service = in_service & host_filters.in_zones(columns, zones)
    domains = columns.level(instance.rule.level).total(in_service) > 0
    domains[-1] = False
    return domains


class DomainCounts:
    """Starts empty, and is filled with `put`.

    An exclusive rule must know of other servers too. Either put them on side
    1, or give `servers_on`, which counts all the servers on each given host.
    """

    def __init__(
        self,
        instance: RuleInstance,
        columns: Columns,
        in_service: Mask | None = None,
        servers_on: Callable[[Ints | slice], Ints] | None = None,
    ) -> None:
        self.instance, self.kind = instance, instance.kind
        self.level = columns.level(instance.rule.level)
        self._exclusive = self.kind is Kind.EXCLUSIVE
        self._servers_on = servers_on if self._exclusive else None
        # The members: all, those on unlabelled hosts, and the rest by domain.
        self.total = self.unlabelled = 0
        self.by_domain: dict[int, int] = {}
        self._sides: dict[int, dict[int, int]] = {}
        self.spread_over: Mask = np.zeros(0, np.bool_)
        if self.kind is Kind.SPREAD:
            self.spread_over = spread_domains(instance, columns, in_service)

    def put(self, side: int, domain: int, count: int = 1) -> None:
        """Add servers to a domain or, with a negative count, remove them."""
        members = 0 if side and self._exclusive else count
        self.total += members
        if domain == self.level.unlabelled:
            self.unlabelled += members
            return
        sides = self._sides.setdefault(domain, {})
        sides[side] = sides.get(side, 0) + count
        self.by_domain[domain] = self.by_domain.get(domain, 0) + members
        if not self.by_domain[domain]:
            del self.by_domain[domain]
            if not any(sides.values()):
                del self._sides[domain]

    def sides_in(self, domain: int) -> dict[int, int]:
        """Count the servers of each side in a domain."""
        if self._servers_on is None:
            return dict(self._sides.get(domain, {}))
        members = self.by_domain.get(domain, 0)
        everyone = int(self._servers_on(self.level.hosts_in(domain)).sum())
        return {0: members, 1: everyone - members}

    def as_array(self) -> Ints:
        """Return the members in each domain, with 0 for unlabelled hosts."""
        counts, found = np.zeros(self.level.size, np.int64), self.by_domain
        domains = np.fromiter(found, np.int64, len(found))
        counts[domains] = np.fromiter(found.values(), np.int64, len(found))
        return counts

    def headroom(self, side: int = 0) -> Ints:
        """Return each domain's limit, less the servers that count against it.

        Under a cap all members do. Otherwise the limit is 0, and the servers
        of the other sides do.
        """
        if self.kind is Kind.CAP:
            counts = self.as_array()
            counts[-1] = self.unlabelled
            return self.instance.limit - counts
        if self._servers_on:
            everyone = self.level.total(self._servers_on(slice(None)))
            return self.as_array() - everyone
        headroom = np.zeros(self.level.size, np.int64)
        for domain, sides in self._sides.items():
            headroom[domain] = sides.get(side, 0) - sum(sides.values())
        return headroom

    def open_domains(self, side: int, source: int | None) -> Mask:
        """Return where a rule that holds throughout lets a member arrive."""
        domains = self.headroom(side) >= int(self.kind is Kind.CAP)
        # A move within a domain makes nothing worse there.
        if source is not None:
            domains[source] = True
        return domains

    def excess(self) -> int:
        """Return the fewest servers that must move for the rule to hold."""
        sizes, limit = self.by_domain.values(), self.instance.limit
        match self.kind:
            case Kind.TOGETHER:
                return self.total - max(sizes, default=0)
            case Kind.SPREAD:
                return self._unevenness()
            case Kind.CAP:
                over = sum(n - limit for n in sizes if n > limit)
            case Kind.APART | Kind.EXCLUSIVE:
                over = sum(map(self._minority, self.by_domain))
            case _:
                assert_never(self.kind)
        return self.unlabelled + over

    def excess_by_target(self, source: int | None) -> Ints:
        """Return an affinity's or spread's excess, by where a member goes."""
        if source is not None:
            self.put(0, source, -1)
        # Domains differ only in their count, and in whether a spread has them.
        classes = self.as_array() * 2
        if self.kind is Kind.SPREAD:
            classes += self.spread_over
        excess = np.zeros(self.level.size, np.int64)
        for each in {0, 1, *classes[list(self.by_domain)].tolist()}:
            alike = classes == each
            if alike[domain := int(alike.argmax())]:
                self.put(0, domain)
                excess[alike] = self.excess()
                self.put(0, domain, -1)
        if source is not None:
            self.put(0, source)
        return excess

    def broken_domains(self) -> set[int]:
        """Return the domains that are involved, if the rule is broken."""
        if self.kind is Kind.CAP:
            limit = self.instance.limit
            found = {d for d, n in self.by_domain.items() if n > limit}
        elif self.instance.separates:
            found = set(filter(self._minority, self.by_domain))
        else:
            found = set(self.by_domain)
        return found | {self.level.unlabelled} if self.unlabelled else found

    def misplaced(self, domains: Ints, sides: Ints) -> Mask:
        """Say of each counted server whether removing it would help the rule.

        Members that are not counted yet are taken to go where they help most.
        """
        counts, wrong = self.as_array(), domains == self.level.unlabelled
        if self._exclusive:
            wrong &= sides == 0
        match self.kind:
            case Kind.CAP:
                wrong |= counts[domains] > self.instance.limit
            case Kind.TOGETHER:
                wrong |= domains != counts.argmax()
            case Kind.SPREAD:
                if self._cannot_even_out(counts):
                    wrong |= counts[domains] == counts.max()
            case Kind.APART | Kind.EXCLUSIVE:
                # The largest side stays, or the first of equally large ones.
                stays = np.full(self.level.size, -1)
                for domain, sizes in self._sides.items():
                    if len(sizes) > 1:
                        largest = max(sorted(sizes), key=sizes.__getitem__)
                        stays[domain] = largest
                wrong |= (stays[domains] >= 0) & (stays[domains] != sides)
            case _:
                assert_never(self.kind)
        found: Mask = wrong
        return found

    def penalties(self, side: int, source: int | None) -> Ints | None:
        """Rank the domains for a member that moves, with 0 as the best."""
        instance = self.instance
        plain_cap = self.kind is Kind.CAP and not instance.prefers_fewer
        if plain_cap and instance.hard:
            return None
        if instance.separates and not (self._exclusive and instance.hard):
            return (~self.open_domains(side, source)).astype(np.int64)
        counts = self.as_array()
        if source in self.by_domain:
            counts[source] -= 1
        if self.kind is Kind.TOGETHER:
            counts = (counts < counts.max()).astype(np.int64)
        elif plain_cap:
            counts = np.maximum(counts + 1 - instance.limit, 0)
        elif self._exclusive:
            # Each further domain that it takes is lost to all other servers.
            counts = (counts == 0).astype(np.int64)
        counts[-1] = counts.max() + 1
        return counts

    def floors(self, arriving: int = 0) -> range:
        """Return the counts that a spread's emptiest domain could have."""
        domains = np.count_nonzero(self.spread_over)
        return range((self.total + arriving) // domains + 1 if domains else 1)

    def _minority(self, domain: int) -> int:
        sizes = self.sides_in(domain).values()
        return sum(sizes) - max(sizes)

    def _cannot_even_out(self, counts: Ints) -> bool:
        """Say whether too few members are still to come to even a spread."""
        floor = max(0, int(counts.max()) - self.instance.limit)
        lacking = int(np.maximum(floor - counts[self.spread_over], 0).sum())
        return lacking > max(0, self.instance.size - int(counts.sum()))

    def _unevenness(self) -> int:
        """Count the surplus or the lack, since one move reduces both."""
        skew, counts = self.instance.limit, self.by_domain
        sizes = Counter(counts.values())
        inside = Counter(n for d, n in counts.items() if self.spread_over[d])
        inside[0] = int(np.count_nonzero(self.spread_over)) - inside.total()
        return min(
            max(
                self.unlabelled
                + sum(max(0, n - floor - skew) * k for n, k in sizes.items()),
                sum(max(0, floor - n) * k for n, k in inside.items()),
            )
            for floor in self.floors()
        )
