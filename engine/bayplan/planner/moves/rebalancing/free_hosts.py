"""Free the most hosts, and then in the fewest moves.

Emptying one host after another is quick, and enough while room is plentiful.
Otherwise whole sets of hosts are tried, with all their servers placed largest
first. Each trial shows which servers are costly, and so guides the next set.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from bayplan.planner.fit.columns import Floats
from bayplan.planner.moves.greedy import Greedy
from bayplan.planner.moves.rebalancing import every_plan
from bayplan.planner.moves.rebalancing.balancer import Balancer
from bayplan.planner.moves.rebalancing.evictions import Evictor, Shape

# Limits the search in Balancer.work, so that the clock does not decide a plan.
_EFFORT = 25_000
# How many sets in a row may free no more hosts, and then save no moves.
_MISSES, _RETRIES = 12, 5
# A plan of more moves than this is slow to make again, so if it is short only
# of moves, no sets are tried for less than this share of the hosts freed.
_LONG, _WORTHWHILE = 500, 0.1
# What a server that found no host counts for, in moves.
_FAILED = 8
# The moves that a host of the usual capacity counts for, by turns. A small
# host leaves more room for the servers of others.
_CAPACITY_PRICES = 0, 10, 60
# Likewise for Evictor.stranding: a closer packing takes more moves.
_FOR_ROOM, _FOR_MOVES = (6, 16, 16, 24), (0, 2, 0, 5)


def free_hosts(balancer: Balancer) -> None:
    search = _Search(balancer)
    search.one_by_one()
    spent = balancer.max_moves <= balancer.kept * (1 + _WORTHWHILE)
    close = search.most <= len(balancer.freed) * (1 + _WORTHWHILE)
    if not (spent and close and balancer.kept > _LONG):
        search.improve()
        search.try_every_plan()


class _Search:
    def __init__(self, balancer: Balancer) -> None:
        self._balancer, self._state = balancer, balancer.state
        self._inputs = inputs = balancer.inputs
        # An empty host is no target, or freeing another would gain nothing.
        self._in_use = balancer.task.in_service & (inputs.server_counts > 0)
        self._evictor = Evictor(balancer, self._in_use)
        order = np.lexsort((balancer.load(), inputs.server_counts))
        able = self._in_use & ~inputs.with_orphans
        able &= inputs.server_counts <= balancer.max_moves
        self._hosts: list[int] = order[able[order]].tolist()
        self._prices: dict[Shape, float] = {}
        self._failures: dict[int, int] = defaultdict(int)
        self._tried: set[frozenset[int]] = set()
        self._limit = 0.0
        # Whether it was for want of moves that a server last found no host.
        self._short_of_moves = False
        # By class: what freeing each host takes of the room that all have.
        self._takes, self._spare = {}, {}
        for name in sorted(inputs.cloud.used):
            if name not in inputs.usage.shared:
                free = inputs.usage.free(name)
                self._takes[name] = inputs.usable(name)
                self._spare[name] = int(
                    np.maximum(free, 0)[self._in_use].sum()
                )

    @property
    def most(self) -> int:
        """How many hosts the moves and the free room could free at most."""
        limits = [(self._inputs.server_counts, self._balancer.max_moves)]
        limits += ((self._takes[c], n) for c, n in self._spare.items())
        return min(
            int((np.sort(takes[self._hosts]).cumsum() <= spare).sum())
            for takes, spare in limits
        )

    def one_by_one(self) -> None:
        """Empty the hosts with the fewest servers into room that is free."""
        balancer, state, inputs = self._balancer, self._state, self._inputs
        greedy = Greedy(state, balancer.budget, pack=True)
        targets, took = self._in_use.copy(), set[int]()
        for host in self._hosts:
            mark = balancer.kept
            if mark + inputs.server_counts[host] > balancer.max_moves:
                return
            if host in took or self._is_held(host):
                continue
            targets[host] = False
            keys = inputs.residents(host)
            keys.sort(key=lambda key: -greedy.size(inputs.demand(key)))
            gone = (
                key in state.moved or balancer.relocate(greedy, key, targets)
                for key in keys
            )
            if balancer.keep(all(gone)):
                balancer.freed.append(host)
                took.update(move.host for move in state.moves[mark:])
            else:
                targets[host] = True

    def improve(self) -> None:
        balancer = self._balancer
        self._limit = balancer.work + _EFFORT
        if self._is_best():
            return
        self._hosts = [
            host
            for host in self._hosts
            if not self._is_held(host)
            and all(map(balancer.may_move, self._inputs.residents(host)))
        ]
        most, misses, turn = self.most, 0, 0
        step = (most - len(balancer.freed) + 1) // 2
        while (freed := len(balancer.freed)) < most and misses < _MISSES:
            if balancer.work > self._limit - _EFFORT / 4:
                break
            wanted = min(most, freed + step)
            prices = _FOR_MOVES if self._short_of_moves else _FOR_ROOM
            self._evictor.stranding = prices[turn % len(prices)]
            self._try(self._choose(wanted, turn))
            if len(balancer.freed) < wanted:
                step, turn = max(1, step // 2), turn + 1
            else:
                step = max(1, min(step, (most - wanted + 1) // 2))
            misses = 0 if len(balancer.freed) > freed else misses + 1
        self._evictor.stranding = _FOR_MOVES[0]
        self._extend(most)
        counts = np.sort(self._inputs.server_counts[self._hosts])
        for retry in range(_RETRIES):
            freed = len(balancer.freed)
            fewest = balancer.kept <= counts[:freed].sum()
            if fewest or balancer.work > self._limit:
                break
            self._evictor.stranding = _FOR_MOVES[-retry % len(_FOR_MOVES)]
            if retry:
                self._try(self._choose(freed, turn * (retry % 2)))
            else:
                self._try(balancer.freed)

    def try_every_plan(self) -> None:
        balancer, counts = self._balancer, self._inputs.server_counts
        if self._is_best():
            return

        def emptied() -> list[int]:
            moves = self._state.moves
            left = Counter(move.source for move in moves)
            took = {move.host for move in moves}
            return [
                host
                for host in self._hosts
                if left[host] == counts[host] and host not in took
            ]

        def adopted() -> None:
            balancer.freed = emptied()

        every_plan.improve(
            balancer, self._in_use, lambda: len(emptied()), adopted
        )

    def _is_best(self) -> bool:
        freed, counts = len(self._balancer.freed), self._inputs.server_counts
        fewest = np.sort(counts[self._hosts])[:freed].sum()
        return freed == self.most and bool(self._balancer.kept == fewest)

    def _is_held(self, host: int) -> bool:
        """A slot that is held for a plan cannot be moved."""
        inputs = self._inputs
        return bool(len(inputs.residents(host)) < inputs.server_counts[host])

    def _costs(self, turn: int) -> Floats:
        """Return about how many moves each host that may be freed takes."""
        evictor, hosts = self._evictor, self._hosts
        self._balancer.work += len(hosts) / 100
        costs = np.array(
            [
                self._failures[host]
                + sum(
                    self._prices.get(each.shape, 1 + 4 * each.size)
                    for each in evictor.residents(host)
                )
                for host in hosts
            ]
        )
        sizes = np.zeros(len(hosts))
        for name, takes in self._takes.items():
            sizes += takes[hosts] * evictor.worth(name)
        price = _CAPACITY_PRICES[turn % len(_CAPACITY_PRICES)]
        found: Floats = costs + price * sizes / (sizes.mean() or 1)
        return found

    def _ranked(self, turn: int) -> list[int]:
        order = np.argsort(self._costs(turn), kind="stable")
        return [self._hosts[at] for at in order.tolist()]

    def _choose(self, count: int, turn: int) -> list[int]:
        """Return the cheapest hosts that the moves and the room allow."""
        chosen, spare = list[int](), dict(self._spare)
        counts, moves = self._inputs.server_counts, self._balancer.max_moves
        fewest = np.sort(counts[self._hosts]).cumsum()
        for host in self._ranked(turn):
            if (rest := count - len(chosen) - 1) < 0:
                break
            left = {c: n - int(self._takes[c][host]) for c, n in spare.items()}
            needed = counts[host] + (fewest[rest - 1] if rest else 0)
            if needed <= moves and min(left.values(), default=0) >= 0:
                chosen.append(host)
                spare, moves = left, moves - int(counts[host])
        return chosen

    def _try(self, hosts: Sequence[int]) -> None:
        """Empty these hosts afresh, and keep the result if it is the best."""
        balancer, state, evictor = self._balancer, self._state, self._evictor
        if len(hosts) < len(balancer.freed):
            return
        if frozenset(hosts) in self._tried:
            for host in hosts[-1:]:
                self._failures[host] += _FAILED // 2
            return
        self._tried.add(frozenset(hosts))
        targets, freed = self._in_use.copy(), dict.fromkeys(hosts)
        targets[list(hosts)] = False
        servers = [
            (r, host) for host in hosts for r in evictor.residents(host)
        ]
        servers.sort(key=lambda each: -each[0].size)
        costs: dict[Shape, list[int]] = defaultdict(list)
        evictor.stuck.clear()
        with balancer.afresh():
            for server, host in servers:
                if host not in freed:
                    continue
                mark = len(state.moves)
                if evictor.send(server.key, targets):
                    costs[server.shape].append(len(state.moves) - mark or 1)
                    continue
                del freed[host]
                targets[host] = True
                evictor.stuck.clear()
                self._failures[host] += _FAILED // 4
                self._short_of_moves = mark + _FAILED > balancer.max_moves
                if mark < balancer.max_moves:
                    costs[server.shape].append(_FAILED)
                late = balancer.work > self._limit + _EFFORT
                if late or len(freed) < len(balancer.freed):
                    break
            else:
                self._offer(list(freed))
        for shape, found in costs.items():
            mean = fmean(found)
            self._prices[shape] = (self._prices.get(shape, mean) + mean) / 2

    def _offer(self, freed: list[int]) -> None:
        balancer, state = self._balancer, self._state
        emptied = set(freed)
        balancer.prune(lambda: True, lambda move: move.source in emptied)
        score = len(freed), -len(state.moves)
        if score > (len(balancer.freed), -balancer.kept):
            balancer.freed = freed
            balancer.adopt()

    def _extend(self, most: int) -> None:
        """Free further hosts one by one, now with others making room."""
        balancer, state, evictor = self._balancer, self._state, self._evictor
        targets, misses = self._in_use.copy(), 0
        targets[balancer.freed] = False
        took = {move.host for move in state.moves}
        for host in self._ranked(0) if self._hosts else ():
            if len(balancer.freed) >= most or misses > _MISSES:
                return
            keys = [each.key for each in evictor.residents(host)]
            keys = [key for key in keys if key not in state.moved]
            mark = balancer.kept
            if host in took or not targets[host]:
                continue
            if mark + len(keys) > balancer.max_moves:
                continue
            if balancer.work > self._limit:
                return
            targets[host] = False
            evictor.stuck.clear()
            if balancer.keep(all(evictor.send(key, targets) for key in keys)):
                balancer.freed.append(host)
                took.update(move.host for move in state.moves[mark:])
                misses = 0
            else:
                targets[host], misses = True, misses + 1
