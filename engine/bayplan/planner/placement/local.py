"""The second tier: move and swap servers until nothing is violated.

Every server is placed from the start, overfilling hosts and breaking rules
if need be. Each step takes one violation and makes the best move or swap
that eases it. When none does, the violation's weight goes up, so that what
stays violated comes to outweigh the damage of fixing it.
"""

import random

import numpy as np
import numpy.typing as npt

from bayplan.planner.budget import Budget
from bayplan.planner.fit.columns import Ints
from bayplan.planner.placement.problem import Layout, Problem
from bayplan.planner.placement.rule_penalties import (
    RulePenalties,
    WeightedRule,
)
from bayplan.planner.rules.constraints import Separate, Together

Costs = npt.NDArray[np.float32]

# A step looks at this many of an overfull host's servers, or at fewer if
# that would price more than _MOST_PRICES swaps and classes.
_SAMPLE = 6
_MOST_PRICES = 40_000
# For how many steps a server that has moved is not swapped again.
_TENURE = 3
# What being overfull costs at all, beside the excess itself.
_FIXED_COST = np.float32(0.1)
_DECAY, _DECAY_EVERY = 0.9, 1000
# How often single moves may fail to repair a rule before a whole side moves,
# and among how many of the best domains it then chooses.
_PATIENCE = 5
_BEST_DOMAINS = 3
# The fixed cost of a step, counted in prices.
_STEP_WORK = 8000


class LocalSearch:
    """Each host has one dummy server, and a move is a swap with that."""

    def __init__(
        self, problem: Problem, start: Layout, budget: Budget
    ) -> None:
        self._problem, self._budget = problem, budget
        self._random = random.Random(0)
        needs, hosts = problem.needs, problem.hosts
        self._servers = problem.servers
        blank = len(needs)
        self._group: Ints = np.repeat(
            np.arange(blank + 1), [*(need.count for need in needs), hosts]
        )
        self._host: Ints = np.concatenate(
            [np.full(self._servers, -1), np.arange(hosts)]
        )
        demands = np.zeros((len(problem.classes), blank + 1), np.int64)
        self._barred = np.zeros((blank + 1, hosts), np.float32)
        for group in problem.wanting:
            budget.check()
            demands[:, group] = needs[group].demand
            self._barred[group, problem.places(group) == 0] = np.inf
        self._any_barred = bool(self._barred.any())
        # This decides which hosts are overfull. The floats below only steer.
        self._usage = problem.usage.fork()
        self._nothing = dict.fromkeys(problem.classes, 0)
        self._overfull: dict[int, None] = {}
        # A class counts in units of an average server's demand.
        mean = problem.demand_of(problem.wanting) / self._servers
        self._unit = (1 / np.maximum(mean, 1)).astype(np.float32)[:, None]
        self._size = demands.take(self._group, 1).astype(np.float32)
        self._size *= self._unit
        self._over = (-problem.free).astype(np.float32) * self._unit
        self._weight = np.ones(self._over.shape, np.float32)
        self._penalties = RulePenalties(problem, self._group)
        self._moved_at = np.full(len(self._host), -1000)
        self._steps = self._work = 0
        self._sample = min(_SAMPLE, 1 + _MOST_PRICES // (1 + self._size.size))
        self._begin(start)

    @staticmethod
    def cells(problem: Problem) -> int:
        """Return how large a search's tables would be."""
        levels = {constraint.level for constraint in problem.hard}
        per_group = problem.hosts + 2 * sum(level.size for level in levels)
        per_rule = 4 * sum(c.level.size for c in problem.hard)
        return len(problem.needs) * per_group + per_rule

    def run(self, work: int) -> Layout | None:
        """Go on from where the last run stopped."""
        self._work = work
        while violations := len(self._overfull) + len(self._penalties.broken):
            if self._work <= 0:
                return None
            self._budget.check()
            self._work -= self._step(self._random.randrange(violations))
        layout: Layout = [[] for _ in self._problem.needs]
        for server in range(self._servers):
            layout[self._group[server]].append(int(self._host[server]))
        return layout

    def _begin(self, start: Layout) -> None:
        first = np.searchsorted(self._group, np.arange(len(start)))
        for group, hosts in enumerate(start):
            self._budget.check()
            for server, host in enumerate(hosts, first[group]):
                self._move(server, host)
        self._penalties.refresh(self._budget)
        unplaced = np.flatnonzero(self._host < 0)
        self._insert(unplaced, np.arange(self._problem.hosts))

    def _insert(self, servers: Ints, hosts: Ints) -> None:
        """Put each server, largest first, where it costs least."""
        sizes = self._size[:, servers].sum(axis=0)
        for server in servers[np.argsort(-sizes, kind="stable")].tolist():
            self._budget.check()
            cost = self._host_costs(server)[hosts]
            self._move(server, int(hosts[cost.argmin()]))
            self._penalties.refresh(self._budget)

    def _host_costs(self, server: int) -> Costs:
        """Price each host for a server that has none."""
        group, size = self._group[server], self._size[:, server, None]
        added = np.maximum(self._over + size, 0) - np.maximum(self._over, 0)
        cost: Costs = (added * self._weight).sum(axis=0)
        cost += self._barred[group] + self._penalties.entry(group)
        return cost

    def _move_together(self, rule: WeightedRule) -> None:
        """Move servers that must stay together to another domain at once.

        Single moves never do, because the first to leave is moved back.
        """
        level, servers = rule.level, rule.sides[0].servers
        admitting = np.ones(level.size, np.bool_)
        for group in np.unique(self._group[servers]).tolist():
            self._budget.check()
            admitting &= level.total(self._barred[group] == 0) > 0
        # A shortlist may lack every domain that admits them all.
        if not admitting.any():
            return
        former = level.codes[self._host[servers]]
        self._lift(servers)
        cost = np.zeros(level.size)
        for server in servers.tolist():
            self._budget.check()
            least = np.full(level.size, np.inf)
            np.minimum.at(least, level.codes, self._host_costs(server))
            cost += least
        needs = self._size[:, servers].sum(axis=1)
        for over, need in zip(self._over, needs, strict=True):
            room = np.bincount(level.codes, np.maximum(-over, 0), level.size)
            cost += np.maximum(need - room, 0)
        cost[np.bincount(former).argmax()] += 1e6
        best = np.argsort(cost, kind="stable")[:_BEST_DOMAINS]
        best = best[cost[best] < 1e6] if cost[best[0]] < 1e6 else best[:1]
        domain = self._random.choice(best.tolist())
        self._insert(servers, level.hosts_in(domain))

    def _evict(self, rule: WeightedRule, host: int) -> None:
        """Clear one side, even the larger, out of a host's domain."""
        codes = rule.level.codes
        inside = (
            side.servers[codes[self._host[side.servers]] == codes[host]]
            for side in rule.sides
        )
        if sides := [servers for servers in inside if len(servers)]:
            servers = self._random.choice(sides)
            self._lift(servers)
            self._insert(servers, np.arange(self._problem.hosts))

    def _lift(self, servers: Ints) -> None:
        for server in servers.tolist():
            self._move(server, -1)
        self._penalties.refresh(self._budget)

    def _step(self, violation: int) -> int:
        self._steps += 1
        rule = None
        if violation < len(self._overfull):
            host = self._overfull_at(violation)
            servers = np.flatnonzero(self._host[: self._servers] == host)
            if len(servers) > self._sample:
                picks = self._random.sample(range(len(servers)), self._sample)
                servers = servers[picks]
        else:
            broken = list(self._penalties.broken)
            rule = broken[violation - len(self._overfull)]
            violators = self._penalties.violators(rule, self._host)
            servers = violators[[self._random.randrange(len(violators))]]
            host = int(self._host[servers[0]])

        change = self._changes(host, servers)
        change[:, self._moved_at > self._steps - _TENURE] = np.inf
        which, other = divmod(int(change.argmin()), change.shape[1])
        best = change[which, other]
        if best > -1e-5:
            if rule is None:
                self._raise_weights(host)
            else:
                self._penalties.raise_weight(rule)
        if best < 1e-5:
            self._swap(int(servers[which]), other)
        self._penalties.refresh(self._budget)
        if best > -1e-5 and rule and rule.weight % _PATIENCE == 0:
            if isinstance(rule.tally.constraint, Together):
                self._move_together(rule)
            elif isinstance(rule.tally.constraint, Separate):
                self._evict(rule, host)
        if self._steps % _DECAY_EVERY == 0:
            self._weight = 1 + (self._weight - 1) * _DECAY
        work = _STEP_WORK + change.size * len(self._over)
        return work * 3 if self._problem.hard else work

    def _overfull_at(self, violation: int) -> int:
        return list(self._overfull)[violation]

    def _raise_weights(self, host: int) -> None:
        self._weight[self._over[:, host] > 0, host] += 1

    def _swap(self, server: int, other: int) -> None:
        host = int(self._host[server])
        self._move(server, int(self._host[other]))
        self._moved_at[server] = self._steps
        if other < self._servers:
            self._move(other, host)
            self._moved_at[other] = self._steps

    def _gain(self, host: int, servers: Ints) -> Costs:
        """By class, server that leaves the host, and server that arrives."""
        return self._size[:, None, :] - self._size[:, servers, None]

    def _changes(self, host: int, servers: Ints) -> Costs:
        """Price the swap of each of these servers with everything else."""
        where, gain = self._host, self._gain(host, servers)
        here = self._penalty(self._over[:, host, None, None] + gain)
        here *= self._weight[:, host, None, None]
        there = self._penalty(self._over.take(where, axis=1)[:, None] - gain)
        there *= self._weight.take(where, axis=1)[:, None]
        here += there
        now = (self._penalty(self._over.copy()) * self._weight).sum(axis=0)
        change: Costs = here.sum(axis=0)
        change -= now[where] + now[host]
        groups = self._group[servers]
        if self._any_barred:
            change += self._barred[groups][:, where]
            change += self._barred[:, host][self._group]
        self._penalties.add_changes(change, host, servers, where)
        change[:, where == host] = np.inf
        change[groups[:, None] == self._group] = np.inf
        return change

    @staticmethod
    def _penalty(over: Costs) -> Costs:
        np.maximum(over, 0, out=over)
        over += (over > 1e-6) * _FIXED_COST
        return over

    def _move(self, server: int, target: int) -> None:
        group, source = int(self._group[server]), int(self._host[server])
        self._host[server] = target
        for host, count in ((source, -1), (target, 1)):
            if host < 0:
                continue
            self._claim(group, host, count)
            self._penalties.put(group, host, count)

    def _claim(self, group: int, host: int, count: int) -> None:
        self._usage.claim(self._problem.amounts[group], host, count)
        excess = [-self._usage.free(name)[host] for name in self._nothing]
        self._over[:, host] = excess * self._unit[:, 0]
        if self._usage.fits_on(self._nothing, host):
            self._overfull.pop(host, None)
        else:
            self._overfull[host] = None
