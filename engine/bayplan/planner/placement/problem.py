"""A placement request reduced to numbers, for every tier of the search.

Hosts, groups, resource classes and domains are positions in arrays. Each
constraint and host filter names its `cause`, which a refusal reports.
"""

import dataclasses
import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from bayplan.model.hardware.guest import Guest
from bayplan.model.resources import Amounts
from bayplan.planner.fit.columns import Ints, Mask
from bayplan.planner.fit.host_filters import HostFilter, passing
from bayplan.planner.fit.host_usage import HostUsage
from bayplan.planner.rules.constraint_costs import tally_for
from bayplan.planner.rules.constraints import HARD, Band, Constraint

# For each group, the host of each of its new servers so far.
Layout = list[list[int]]


@dataclass(frozen=True)
class Verdict:
    """A layout, a proof that there is none, or neither."""

    layout: Layout | None = None
    impossible: bool = False


@dataclass(frozen=True, eq=False)
class Need:
    """The new servers of one group."""

    name: str
    flavor: str
    count: int
    # Of each resource class, for one server.
    demand: Ints
    host_filters: tuple[HostFilter, ...]
    guest: Guest | None = None


@dataclass(frozen=True, eq=False)
class Problem:
    classes: tuple[str, ...]
    # Shared, so fork it to claim from it.
    usage: HostUsage
    # By class, then host: what an empty host would have free.
    usable: Ints
    needs: tuple[Need, ...]
    constraints: tuple[Constraint, ...]
    # Whether to prefer the fullest hosts or the emptiest.
    pack: bool = True
    # False if some of its servers exist, and are to be resized or migrated.
    all_new: bool = True

    def __getstate__(self) -> dict[str, object]:
        """Leave the cloud behind when it is sent to a worker."""
        guests = any(need.guest for need in self.needs)
        usage = self.usage.detached(self.classes, guests)
        return self.__dict__ | {"usage": usage}

    @property
    def hosts(self) -> int:
        return int(self.usable.shape[1])

    @functools.cached_property
    def free(self) -> Ints:
        """The sums by class and host, which every layout must be within."""
        rows = [self.usage.free(name) for name in self.classes]
        return np.array(rows, np.int64).reshape(self.usable.shape)

    @property
    def servers(self) -> int:
        return sum(need.count for need in self.needs)

    @functools.cached_property
    def hard(self) -> tuple[Constraint, ...]:
        return tuple(c for c in self.constraints if c.weight == HARD)

    @functools.cached_property
    def bands_of(self) -> Sequence[Sequence[Band]]:
        """For each group, the hard bands that it is in."""
        bands: list[list[Band]] = [[] for _ in self.needs]
        for constraint in self.hard:
            if isinstance(constraint, Band):
                for group in constraint.groups:
                    bands[group].append(constraint)
        return bands

    @functools.cached_property
    def wanting(self) -> tuple[int, ...]:
        """The groups that have servers to place."""
        return tuple(g for g, need in enumerate(self.needs) if need.count)

    @functools.cached_property
    def causes(self) -> tuple[str, ...]:
        """The possible causes of a conflict, in the order to test them."""
        needs = [self.needs[group] for group in self.wanting]
        asked = self.demand_of(self.wanting)
        causes = [
            *(c.cause for c in self.hard),
            *(s.cause for need in needs for s in need.host_filters if s.cause),
        ]
        classes = [c for c, n in zip(self.classes, asked, strict=True) if n]
        rest = (cause for cause in causes if cause not in self.classes)
        return (*dict.fromkeys(rest), *reversed(classes))

    @functools.cached_property
    def amounts(self) -> Sequence[Amounts]:
        """The demand of one server of each group, by resource class."""
        return [
            dict(zip(self.classes, need.demand.tolist(), strict=True))
            for need in self.needs
        ]

    def count_of(self, groups: Collection[int]) -> int:
        return sum(self.needs[group].count for group in groups)

    def demand_of(self, groups: Collection[int]) -> Ints:
        total = np.zeros(len(self.classes), np.int64)
        for group in groups:
            total += self.needs[group].demand * self.needs[group].count
        return total

    def allowed(self, group: int) -> Mask:
        """Return the hosts that pass all the filters of a group."""
        everywhere = np.ones(self.hosts, np.bool_)
        return passing(everywhere, self.needs[group].host_filters)

    def places(self, group: int, usage: HostUsage | None = None) -> Ints:
        """Return how many of a group's servers each host has room for."""
        most = self.allowed(group) * np.int64(self.needs[group].count)
        return (usage or self.usage).places(self.amounts[group], most)

    def unplaced(self, layout: Layout) -> list[int]:
        return [
            g for g in self.wanting if len(layout[g]) < self.needs[g].count
        ]

    def load(self, layout: Layout) -> Ints:
        load = np.zeros_like(self.free)
        for need, hosts in zip(self.needs, layout, strict=True):
            if hosts:
                np.add.at(load.T, hosts, need.demand)
        return load

    def caused_by(self, causes: Collection[str]) -> Self:
        """Keep only the hard limits that have one of these causes."""
        kept = {*causes, None}
        counted = np.array([name in kept for name in self.classes], np.int64)
        needs = []
        for need in self.needs:
            filters = tuple(f for f in need.host_filters if f.cause in kept)
            demand = need.demand * counted
            needs.append(
                dataclasses.replace(need, demand=demand, host_filters=filters)
            )
        hard = tuple(c for c in self.hard if c.cause in kept)
        return dataclasses.replace(self, needs=tuple(needs), constraints=hard)

    def only(self, groups: Collection[int]) -> Self:
        """Leave out the other groups. If that has no layout, nor has this."""
        kept = set(groups)
        return dataclasses.replace(
            self,
            needs=tuple(
                need if group in kept else dataclasses.replace(need, count=0)
                for group, need in enumerate(self.needs)
            ),
            constraints=tuple(
                c
                for c in self.constraints
                if kept.issuperset(c.groups)
                # A floor counts on every member's arrival.
                or not (
                    kept.isdisjoint(c.groups)
                    or (isinstance(c, Band) and c.floored is not None)
                )
            ),
        )

    def on(self, hosts: Sequence[int] | Ints) -> Self:
        """Leave out the other hosts. Domains keep their numbers."""
        used = {each for need in self.needs for each in need.host_filters}
        cut = {f: dataclasses.replace(f, passes=f.passes[hosts]) for f in used}
        levels = {
            level: dataclasses.replace(level, codes=level.codes[hosts])
            for level in {c.level for c in self.constraints}
        }
        return dataclasses.replace(
            self,
            usage=self.usage.select(self.classes, hosts),
            usable=self.usable[:, hosts],
            needs=tuple(
                dataclasses.replace(
                    need, host_filters=tuple(cut[f] for f in need.host_filters)
                )
                for need in self.needs
            ),
            constraints=tuple(
                dataclasses.replace(c, level=levels[c.level])
                for c in self.constraints
            ),
        )


def soft_cost(problem: Problem, layout: Layout) -> int:
    return sum(
        each.weight * tally_for(each, layout).cost()
        for each in problem.constraints
        if each.weight
    )
