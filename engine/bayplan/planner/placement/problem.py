"""A placement request reduced to numbers, for every tier of the search.

Hosts, groups, resource classes and domains are positions in arrays. Each
constraint and host filter names its `cause`, which a refusal reports.
"""

import dataclasses
import functools
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from bayplan.model.hardware.guest import Guest
from bayplan.model.hardware.state import Ordering
from bayplan.model.resources import Amounts
from bayplan.planner.fit import measures
from bayplan.planner.fit.columns import Ints, Mask
from bayplan.planner.fit.host_filters import HostFilter, passing
from bayplan.planner.fit.host_usage import HostUsage
from bayplan.planner.fit.measures import Measure
from bayplan.planner.fit.misfit import NUMA, PCI, PROVIDERS
from bayplan.planner.placement.stranding import FreeDevices
from bayplan.planner.rules.constraint_costs import tally_for
from bayplan.planner.rules.constraints import HARD, Band, Constraint

# For each group, the host of each of its new servers so far.
Layout = list[list[int]]
# The group and host of each guest, in an order of arrival that works.
Order = list[tuple[int, int]]


@dataclass(frozen=True)
class Verdict:
    """A layout, a proof that there is none, or neither."""

    layout: Layout | None = None
    impossible: bool = False
    # Of the layout's guests. Only `search.solve` gives it.
    order: Order = field(default_factory=list)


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
    # The groups that must be complete before it begins, however indirectly.
    after: frozenset[int] = frozenset()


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
    # False if other guests may arrive or leave among these. That changes
    # Nova's choice of cells, so no proof may then rest on the order.
    all_arrivals: bool = True
    # What packing must not strand, if anything.
    devices: FreeDevices | None = None
    # The answers of `arrival_order`, with their efforts. Copies share them.
    orders: dict[Hashable, tuple[Ordering, int]] = field(default_factory=dict)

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
    def guests(self) -> Mapping[int, Guest]:
        """By group: the guests to place, if any host's hardware is known."""
        groups = self.wanting if self.usage.knows_hardware else ()
        return {g: guest for g in groups if (guest := self.needs[g].guest)}

    @functools.cached_property
    def measures(self) -> tuple[Measure, ...]:
        found = map(measures.of, self.guests.values())
        return tuple({each: 0 for some in found for each in some})

    def asked(self, measure: Measure) -> Ints:
        """Return what one server of each group takes of a measure."""
        found = np.zeros(len(self.needs), np.int64)
        for group, guest in self.guests.items():
            found[group] = measures.asked(guest, measure).total
        return found

    @property
    def spare(self) -> Mapping[Measure, int]:
        """What a layout leaves of each measure, on all hosts together."""
        counts = [need.count for need in self.needs]
        found = {}
        for measure in self.measures:
            free = self.usage.table(measure)[0]
            if free.max(initial=0) < measures.UNLIMITED:
                found[measure] = int(free.sum() - self.asked(measure) @ counts)
        return found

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
        hardware = [NUMA] * any(g.cells for g in self.guests.values())
        hardware += [PCI] * any(g.pci for g in self.guests.values())
        hardware += [PROVIDERS] * any(g.groups for g in self.guests.values())
        # Hardware is tested first, so that sums are blamed if they suffice.
        return (*dict.fromkeys([*hardware, *rest]), *reversed(classes))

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
        if guest := self.guests.get(group):
            np.minimum(most, self.usage.guest_places(guest), out=most)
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
            guest = need.guest
            if guest and PCI not in kept:
                guest = guest._replace(pci=())
            if guest and NUMA not in kept:
                guest = guest._replace(cells=(), emulator=False, page=None)
            if guest and PROVIDERS not in kept:
                guest = guest._replace(groups=())
            needs.append(
                dataclasses.replace(
                    need,
                    demand=demand,
                    host_filters=filters,
                    guest=guest
                    if guest and (guest.cells or guest.pci or guest.groups)
                    else None,
                )
            )
        hard = tuple(c for c in self.hard if c.cause in kept)
        return dataclasses.replace(self, needs=tuple(needs), constraints=hard)

    def only(self, groups: Collection[int]) -> Self:
        """Leave out the other groups. If that has no layout, nor has this."""
        kept = set(groups)
        return dataclasses.replace(
            self,
            all_arrivals=self.all_arrivals and kept.issuperset(self.guests),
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
            devices=self.devices and self.devices.on(hosts),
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
