"""A lower bound on the number of copies, found by placing them greedily."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from bayplan.model.deployment import Deployment
from bayplan.model.hardware.guest import Guest
from bayplan.model.hardware.state import HardwareState
from bayplan.model.rule import RuleType
from bayplan.planner.budget import Budget
from bayplan.planner.fit.columns import Ints, Mask
from bayplan.planner.fit.host_filters import HostFilter
from bayplan.planner.placement import greedy
from bayplan.planner.placement.guests import arrival_order
from bayplan.planner.placement.problem import Layout, Problem
from bayplan.planner.rules.constraint_costs import tally_for
from bayplan.planner.rules.constraints import Band, Separate, Together

# A copy is first tried on this many hosts, which is far quicker than on all.
_WINDOW = 512


def fill(
    deployment: Deployment, problem: Problem, budget: Budget
) -> Iterator[int]:
    """Yield the running total of placed copies, until one does not fit."""
    filling = _Filling(deployment, problem)
    # Shuffle, since adjacent hosts share a rack and a window needs many racks.
    hosts = np.random.default_rng(0).permutation(problem.hosts)
    size, total = _WINDOW, 0
    while len(hosts := hosts[filling.with_room()[hosts]]):
        window = np.sort(hosts[:size])
        before = total
        for copies in filling.fill(window, budget):
            total += copies
            yield total
        if size >= len(hosts):
            return
        # The room left in this window may be usable together with other hosts.
        hosts = np.roll(hosts, -size)
        size = size if total > before else size * 2


class _Filling:
    def __init__(self, deployment: Deployment, problem: Problem) -> None:
        types = {rule.name: rule.type for rule in deployment.rules}
        shared = [c for c in problem.hard if c.cause not in types]
        self._affinity = [c for c in shared if isinstance(c, Together)]
        self._exclusive = [
            c
            for c in problem.hard
            if isinstance(c, Separate)
            and types.get(c.cause) is RuleType.EXCLUSIVE
            and 0 in c.side.values()
        ]
        caps = [c for c in shared if isinstance(c, Band)]
        # Treat a Nova anti-affinity group's per-host limit as a resource.
        places = {
            f"cap {n}": (cap.width - tally_for(cap).counts)[cap.level.codes]
            for n, cap in enumerate(caps)
        }
        self._usage = problem.usage.with_free(places)
        # For each group, the hosts that earlier copies have not excluded.
        self._allowed = [problem.allowed(g) for g in range(len(problem.needs))]
        self._problem = Problem(
            (*problem.classes, *places),
            self._usage,
            np.vstack([problem.usable, *places.values()]),
            tuple(
                dataclasses.replace(
                    need,
                    demand=np.array(
                        [*need.demand, *(g in cap.groups for cap in caps)]
                    ),
                )
                for g, need in enumerate(problem.needs)
            ),
            tuple(c for c in problem.hard if c not in caps),
            problem.pack,
        )

    def with_room(self) -> Mask:
        problem = self._next_problem()
        useful = np.zeros(problem.hosts, np.bool_)
        for group in problem.wanting:
            useful |= problem.places(group) > 0
        return useful

    def fill(self, hosts: Ints, budget: Budget) -> Iterator[int]:
        """Place copies on these hosts, each layout as often as it fits."""
        part = self._next_problem().on(hosts)
        while not part.unplaced(layout := greedy.place(part, budget)):
            placed, copies = [hosts[chosen].tolist() for chosen in layout], 1
            servers = list(zip(part.amounts, placed, strict=True))
            if not self._exclusive:
                copies = self._usage.repeats(servers)
            if part.guests:
                order = arrival_order.find(part, layout, budget)
                if order is None:
                    return
                arrivals = [(part.guests[g], int(hosts[h])) for g, h in order]
                copies = self._arrive(arrivals, copies)
            for demand, chosen in servers:
                for host in chosen:
                    self._usage.claim(demand, host, copies)
            usage = self._usage.select(part.classes, hosts)
            part = dataclasses.replace(part, usage=usage)
            if self._exclusive or self._affinity:
                self._exclude(placed)
                part = self._next_problem().on(hosts)
            yield copies

    def _arrive(self, arrivals: list[tuple[Guest, int]], most: int) -> int:
        """Repeat an order of guests while it fits, and return how often."""
        for copies in range(most):
            states: dict[int, HardwareState] = {}
            for guest, host in arrivals:
                state = states.get(host) or self._usage.hardware(host)
                if (after := state.after(guest)) is None:
                    return copies
                states[host] = after
            for host, state in states.items():
                self._usage.set_hardware(host, state)
        return most

    def _next_problem(self) -> Problem:
        filters = [(HostFilter("closed", hosts),) for hosts in self._allowed]
        needs = tuple(
            dataclasses.replace(need, host_filters=filters[group])
            for group, need in enumerate(self._problem.needs)
        )
        return dataclasses.replace(self._problem, needs=needs)

    def _exclude(self, layout: Layout) -> None:
        """Exclude the hosts that this copy's rules deny to later copies."""
        for together in self._affinity:
            codes, first = together.level.codes, together.groups[0]
            for group in together.groups:
                self._allowed[group] &= codes == codes[layout[first][0]]
        for rule in self._exclusive:
            codes = rule.level.codes
            members = [g for g, side in rule.side.items() if not side]
            own = [host for group in members for host in layout[group]]
            theirs = np.isin(codes, [codes[host] for host in own])
            used = np.isin(codes, [codes[h] for on in layout for h in on])
            for group, allowed in enumerate(self._allowed):
                allowed &= ~(used if group in members else theirs)
