"""The kinds of host that could help a request, and where they could stand."""

import math
import weakref
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bayplan.model import host_hardware
from bayplan.model.fleet import CELL, HOST, ZONE, Fleet, Host, HostState
from bayplan.model.hardware.host import Hardware
from bayplan.planner.budget import Budget
from bayplan.planner.fit.columns import Columns, Floats, Ints, Mask
from bayplan.planner.fit.host_filters import for_group, for_project, passing
from bayplan.planner.placement.problem import Problem
from bayplan.planner.refusal.fixes.new_hosts import NewHost, Site, unused_names
from bayplan.planner.request import Request
from bayplan.planner.rules import instances
from bayplan.planner.rules.constraints import Band, Separate, Together

# No more hosts than this are suggested.
MOST_HOSTS = 2_000
# Only so many kinds are compared, the commonest first.
_MOST_KINDS = 64
# So many kinds are tried alone, if none suits every group.
_MOST_ALONE = 3
_MOST_NEW_SITES = 4_000
# This many sites could take all of a group's new hosts, and the rest a part.
_WHOLE_SITES = 3

_models = weakref.WeakKeyDictionary[Fleet, Ints]()


class _Kind(NamedTuple):
    # The positions of its hosts.
    hosts: Ints
    # By wanting group: how many of its servers an empty one would take.
    takes: Ints


class _Spot(NamedTuple):
    # The position of a host that stands there, or beside the new site.
    at: int
    new: Site | None
    # By wanting group: the part of its new hosts that may have to stand there.
    parts: Floats


class Candidate(NamedTuple):
    kind: int
    host: NewHost


class Candidates:
    """More hosts than the request can need, from which a search chooses."""

    def __init__(
        self, request: Request, problem: Problem, budget: Budget
    ) -> None:
        self._request, self._problem, self._budget = request, problem, budget
        self._fleet = request.cloud.fleet
        self._columns = Columns(self._fleet)
        self._counts = np.array([n.count for n in problem.needs])[
            list(problem.wanting)
        ]
        self._kinds = list(self._useful_kinds())
        # Sets of kinds to try, the most ordinary first.
        self.menus = self._menus() if self._kinds else []
        self._wide = [c for c in problem.hard if c.level.name != HOST]
        self._levels = sorted({ZONE, *(c.level.name for c in self._wide)})
        # By host: a number for its domains at those levels.
        self._places = np.zeros(len(self._fleet), np.int64)
        for level in map(self._columns.level, self._levels):
            combined = self._places * level.size + level.codes
            self._places = np.unique(combined, return_inverse=True)[1]
        # By host: from 0 where new hosts are best put, up to 1.
        self.preference = np.zeros(len(self._fleet))

    def tiers(self) -> Iterator[tuple[tuple[str, ...], list[Candidate]]]:
        """Yield levels with new domains, and candidates: first with none."""
        if not self.menus:
            return
        here = list(self._at(self._existing_sites()))
        if here:
            yield (), here
        wanted = self._new_domains()
        narrow = [level for level in wanted if level != ZONE]
        choices: list[tuple[str, ...]] = [(level,) for level in narrow]
        choices += [tuple(narrow), tuple(wanted)]
        for levels in filter(None, dict.fromkeys(choices)):
            count = min(MOST_HOSTS, max(wanted[level] for level in levels))
            yield levels, [*here, *self._at(self._new_sites(levels, count))]

    def _useful_kinds(self) -> Iterator[_Kind]:
        """Hosts are of one kind if alike, and open to the same groups."""
        codes, suited = _models_of(self._fleet), list(self._suited())
        distinct = {mask.tobytes(): mask for mask in suited}.values()
        for mask in distinct:
            codes = np.unique(codes * 2 + mask, return_inverse=True)[1]
        useful = np.logical_or.reduce(list(distinct))
        sizes = np.bincount(codes[useful])
        up = self._columns.in_state(HostState.UP)
        for code in np.argsort(-sizes, kind="stable")[:_MOST_KINDS]:
            self._budget.check()
            if not sizes[code]:
                break
            hosts = np.flatnonzero(codes == code)
            hosts = hosts[np.argsort(~up[hosts], kind="stable")]
            takes = [
                self._takes(group, hosts[0]) if mask[hosts[0]] else 0
                for group, mask in zip(
                    self._problem.wanting, suited, strict=True
                )
            ]
            if any(takes):
                yield _Kind(hosts, np.array(takes, np.int64))

    def _suited(self) -> Iterator[Mask]:
        """Yield each group's hosts, whatever their place, state and use."""
        request, problem = self._request, self._problem
        cloud, project = request.cloud, request.deployment.project
        for group in problem.wanting:
            self._budget.check()
            need = problem.needs[group]
            wanted = request.groups[need.name]
            policy = cloud.policy.for_choice(wanted.group.hosts)
            filters = (
                *for_project(self._columns, policy, project),
                *for_group(self._columns, cloud, wanted),
            )
            large = problem.usable >= need.demand[:, None]
            yield passing(
                np.logical_and.reduce(large),
                (
                    each
                    for each in filters
                    if each.label not in tuple(HostState)
                    and each.cause != f"{need.name}.zones"
                ),
            )

    def _takes(self, group: int, at: int) -> int:
        problem, need = self._problem, self._problem.needs[group]
        asked = need.demand > 0
        by_sums = problem.usable[asked, at] // need.demand[asked]
        caps = (b for b in problem.bands_of[group] if b.level.name == HOST)
        most = min([need.count, *by_sums.tolist(), *(b.ceiling for b in caps)])
        if guest := problem.guests.get(group):
            host, policy = self._fleet.hosts[at], self._request.cloud.policy
            state = host_hardware.state(host, policy, {}, {}, ())
            for count in range(most):
                if (after := state.after(guest)) is None:
                    return count
                state = after
        return int(most)

    def _menus(self) -> list[tuple[int, ...]]:
        """Offer the commonest kind, the largest, and each group's largest."""
        takes = np.array([kind.takes for kind in self._kinds])
        needed = (self._counts / np.maximum(takes, 1)).sum(axis=1)
        for_all = np.flatnonzero(takes.all(axis=1)).tolist()
        best = takes.argmax(axis=0)[takes.any(axis=0)].tolist()
        menus = [(kind,) for kind in for_all[:1]]
        if for_all:
            menus.append((min(for_all, key=lambda kind: needed[kind]),))
        else:
            # The groups that it does not suit may have room already.
            menus += [(kind,) for kind in sorted(set(best))[:_MOST_ALONE]]
        menus.append(tuple(sorted(set(best))))
        return list(dict.fromkeys(menus))

    def _existing_sites(self) -> list[_Spot]:
        """Return a site in each set of hosts that the rules tell apart."""
        problem, places = self._problem, self._places
        request = self._request
        rules = list(request.deployment.rules)
        for wanted in request.groups.values():
            if wanted.server_group:
                rules += request.cloud.group_rules(wanted.server_group)
        wide = {rule.name for rule in rules if rule.level != HOST}
        first = np.unique(places, return_index=True)[1]
        room, open_to = np.zeros(len(first)), []
        for group in problem.wanting:
            self._budget.check()
            need = problem.needs[group]
            by_place = (
                each
                for each in need.host_filters
                if each.cause in wide or each.cause == f"{need.name}.zones"
            )
            everywhere = np.ones(len(places), np.bool_)
            open_to.append(passing(everywhere, by_place)[first])
            room += np.bincount(places, problem.places(group))
        # Servers that stay together need the least where most fit already.
        if any(isinstance(each, Together) for each in self._wide):
            room = -room
        groups = np.sum(open_to, axis=0)
        order = np.lexsort((first, room, -groups))
        self.preference = np.argsort(order)[places] / len(order)
        parts = np.zeros((len(first), len(open_to)))
        for column, inside in enumerate(open_to):
            sites = order[inside[order]]
            parts[sites, column] = _part_among(len(sites))
            parts[sites[:_WHOLE_SITES], column] = 1
        return [
            _Spot(int(first[place]), None, parts[place])
            for place in order[groups[order] > 0].tolist()
        ]

    def _new_domains(self) -> dict[str, int]:
        """Say by level how many more domains the rules could use."""
        wanted = Counter[str]()
        for each in self._wide:
            if isinstance(each, Band):
                servers = self._problem.count_of(each.groups)
                most = math.ceil(servers / max(1, each.width))
                # A spread is kept by filling its domains, not by more.
                wanted[each.level.name] += most * (each.floored is None)
            elif isinstance(each, Separate):
                wanted[each.level.name] += len(set(each.side.values()))
        for _, rule, _ in instances.exclusive_rules(self._request.cloud):
            if not rule.soft:
                wanted[rule.level] += 1
        levels = self._fleet.levels - {HOST}
        return {n: wanted[n] for n in sorted(+wanted) if n in levels}

    def _new_sites(self, levels: Sequence[str], count: int) -> list[_Spot]:
        """Return so many new domains beside a host of each zone."""
        fleet = self._fleet
        new = (
            *levels,
            *(n for n in sorted(fleet.levels) if self._is_inside(n, levels)),
        )
        names = {n: unused_names(n, fleet.domains(n)) for n in new}
        kept = [level for level in self._levels if level not in new]
        beside: dict[Hashable, int] = {}
        for at in np.unique(self._places, return_index=True)[1].tolist():
            if fleet.hosts[at].topology.keys() >= set(levels):
                beside.setdefault(tuple(map(fleet.hosts[at].domain, kept)), at)
        count = min(count, max(1, _MOST_NEW_SITES // max(1, len(beside))))
        spots, whole = [], np.ones(len(self._counts))
        for at in beside.values():
            for number in range(count):
                labels = dict(fleet.hosts[at].topology)
                own = tuple(level for level in new if level in labels)
                labels |= {level: next(names[level]) for level in own}
                site = Site(tuple(sorted(labels.items())), own)
                part = _part_among(count) if number else 1
                spots.append(_Spot(at, site, whole * part))
        return spots

    def _is_inside(self, level: str, others: Sequence[str]) -> bool:
        """Say whether a new domain of the others needs a new one of it."""
        if level in (HOST, ZONE, CELL, *others):
            return False
        inner = self._columns.level(level)
        for outer in map(self._columns.level, others):
            pairs = np.unique(inner.codes * outer.size + outer.codes)
            labelled = np.count_nonzero(pairs < inner.unlabelled * outer.size)
            wider = outer.name == ZONE or outer.size < inner.size
            if wider and labelled == inner.unlabelled:
                return True
        return False

    def _at(self, spots: Sequence[_Spot]) -> Iterator[Candidate]:
        hosts = self._fleet.hosts
        zones = self._columns.level(ZONE).codes
        for number in sorted({kind for menu in self.menus for kind in menu}):
            own, takes = self._kinds[number]
            enough = np.ceil(self._counts / np.maximum(takes, 1)) * (takes > 0)
            enough *= min(1, MOST_HOSTS / enough.sum())
            # A host that is there already has the aggregates of that place.
            here, near = _first(self._places, own), _first(zones, own)
            for at, site, parts in spots:
                self._budget.check()
                local = here.get(self._places[at])
                like = near.get(zones[at], own[0]) if local is None else local
                labels = hosts[at if local is None else local].topology
                host = NewHost(
                    hosts[like].name,
                    site or Site(tuple(sorted(labels.items()))),
                )
                yield from [Candidate(number, host)] * math.ceil(
                    enough @ parts
                )


def _part_among(sites: int) -> float:
    """Twice an even share, since the sites differ in what they lack."""
    return 2 / max(2, sites)


def _first(codes: Ints, hosts: Ints) -> dict[int, int]:
    """Return the first of the hosts that has each code."""
    found, at = np.unique(codes[hosts], return_index=True)
    return dict(zip(found.tolist(), hosts[at].tolist(), strict=True))


def _models_of(fleet: Fleet) -> Ints:
    """Give hosts the same number if their room and hardware are alike."""
    if fleet.origin not in _models:
        numbers: dict[Hashable, int] = {}
        models = map(_model, fleet.hosts)
        found = [numbers.setdefault(each, len(numbers)) for each in models]
        _models[fleet.origin] = np.array(found, np.int64)
    return _models[fleet.origin]


def _model(host: Host) -> Hashable:
    """Sums over providers, and the order of pools, vary with what is used."""
    room = host.providers or frozenset(host.inventories.items())
    cells, pools, *_ = host.hardware or Hardware()
    return room, host.traits, cells, frozenset(pools)
