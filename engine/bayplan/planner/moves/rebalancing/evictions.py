"""Moves a server to a full host, by first moving smaller ones out of it.

Those may in turn displace still smaller ones, which is how scattered room is
put to use. Each move is safe when it is made, and no server moves twice.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bayplan.model.resources import Amounts
from bayplan.planner.fit.columns import Floats, Ints, Mask
from bayplan.planner.fit.host_filters import passing
from bayplan.planner.moves.greedy import Greedy
from bayplan.planner.moves.guests.hardware_room import LACK_COSTS
from bayplan.planner.moves.penalties import Penalties
from bayplan.planner.moves.rebalancing.balancer import Balancer

# How many hosts are tried for a server, for one that it displaces, and so on.
_TRIES = 4, 2, 1
# The best of so many hosts are tried, if they are among the first looked at.
_COMPARED, _LOOKED_AT = 30, 60
# On so many of the best, other choices of servers are compared too.
_VARIED = 15
# The moves that a server is expected to cost if no host has room for it.
_DISPLACING = 3.5
_NEVER = 1000
# How much a closer fit counts beside stranded room, when a host is chosen.
_CLOSENESS = 0.1

Shape = tuple[tuple[str, int], ...]


class Resident(NamedTuple):
    key: str
    frees: Amounts
    shape: Shape
    size: float


class Eviction(NamedTuple):
    """Servers whose leaving gives a host enough room."""

    # About how many moves it takes.
    cost: float
    host: int
    keys: list[str]


class Evictor:
    def __init__(self, balancer: Balancer, among: Mask) -> None:
        """The scarcer a class is `among` some hosts, the more it weighs."""
        self._balancer, self._among = balancer, among
        self._state, self._task = balancer.state, balancer.task
        self._greedy = Greedy(self._state, balancer.budget, pack=True)
        self._penalties = Penalties(self._state)
        self._average: dict[str, float] = {}
        self._worth: dict[str, float] = {}
        self._residents: dict[int, list[Resident]] = {}
        # What it costs, in moves, to strand the room of an average server.
        self.stranding = 6
        # Those that found no host, which are not asked to make room again.
        self.stuck: set[str | Shape] = set()
        # By class and host, the free room that no server may take.
        self.reserved: Mapping[str, Ints] = {}
        # Says whether a host that has just taken a server may keep it.
        self.keeps: Callable[[int], bool] = lambda host: True

    def worth(self, name: str) -> float:
        if name not in self._worth:
            inputs, among = self._balancer.inputs, self._among
            usable = inputs.usable(name)[among]
            free = inputs.usage.free(name)[among]
            used = 1 - free.sum() / max(1, usable.sum())
            most = usable.max(initial=1)
            self._worth[name] = float(max(used, 0.1) ** 2 / most)
        return self._worth[name]

    def size(self, amounts: Amounts) -> float:
        return sum(n * self.worth(name) for name, n in amounts.items())

    def residents(self, host: int) -> list[Resident]:
        """Return the servers that began on a host, the largest first."""
        if host not in self._residents:
            found = []
            for key in self._balancer.inputs.residents(host):
                demand = self._task.demand(key)
                shape, frees = (
                    tuple(demand.items()),
                    self._task.allocation(key),
                )
                found.append(Resident(key, frees, shape, self.size(demand)))
            self._residents[host] = sorted(found, key=lambda r: -r.size)
        return self._residents[host]

    def send(self, key: str, within: Mask, depth: int = 0) -> bool:
        """Move a server to one of these hosts, or change nothing."""
        state, balancer = self._state, self._balancer
        if key in state.moved or self._directly(key, within):
            return True
        mark = len(state.moves)
        if depth >= len(_TRIES) or mark + 2 > balancer.max_moves:
            return False
        for each in self._evictions(key, within)[: _TRIES[depth]]:
            if (
                self._clear_rivals(key, each.host, within, depth)
                and self.evict(each, within, depth + 1)
                and (key in state.moved or self._directly(key, within))
            ):
                return True
            state.undo(mark)
        return False

    def evict(self, eviction: Eviction, within: Mask, depth: int = 0) -> bool:
        """Send servers away. If one finds no host, the caller must undo."""
        state, elsewhere = self._state, within.copy()
        elsewhere[eviction.host] = False
        for key in eviction.keys:
            if not self.send(key, elsewhere, depth):
                shape = tuple(self._task.demand(key).items())
                allowed = self._task.allowed(key)[elsewhere].all()
                plain = allowed and not state.rules.of(key)
                plain = plain and not state.inputs.uses_hardware(key)
                spent = len(state.moves) + 2 > self._balancer.max_moves
                self.stuck.add(shape if plain and not spent else key)
                return False
        return True

    def pricing(self, within: Mask) -> Callable[[Resident], float]:
        """Return what it is expected to cost to send a server away now."""
        prices: dict[Shape, float] = {}

        def price(server: Resident) -> float:
            if server.shape not in prices:
                fits = self._fitting(dict(server.shape), within).any()
                prices[server.shape] = 1 if fits else _DISPLACING
            return prices[server.shape]

        return price

    def cheapest(
        self,
        host: int,
        lack: Amounts,
        price: Callable[[Resident], float],
        first: Collection[str] = (),
    ) -> Eviction | None:
        """Choose servers that free what a host lacks, with those `first`."""
        self._balancer.work += 0.25
        here = self.residents(host)
        forced = [each for each in here if each.key in first]
        lack = _without(lack, forced)
        whole = self.size(lack)
        costs = {
            # What is sent away takes room that others could have used.
            each.key: price(each) + each.size / (each.size + whole or 1)
            for each in here
            if each.key in first or self._free(each)
        }
        others = [r for r in here if r.key in costs and r.key not in first]
        if _without(lack, others):
            return None
        chosen: list[Resident] = []
        while rest := _without(lack, chosen):
            worth = [(c, n, self.worth(c)) for c, n in rest.items()]
            gains = [
                sum(min(n, r.frees.get(c, 0)) * w for c, n, w in worth)
                / costs[r.key]
                for r in others
            ]
            chosen.append(others.pop(gains.index(max(gains))))
        for each in list(chosen):
            if not _without(lack, [r for r in chosen if r is not each]):
                chosen.remove(each)
        keys = [r.key for r in here if r in chosen or r in forced]
        return Eviction(sum(costs[key] for key in keys), host, keys)

    def movable(self, host: int) -> list[str]:
        return [each.key for each in self.residents(host) if self._free(each)]

    def _free(self, server: Resident) -> bool:
        """Say whether a server may be asked to make room."""
        return not (
            server.key in self._state.moved
            or server.key in self.stuck
            or server.shape in self.stuck
            or not self._balancer.may_move(server.key)
        )

    def _room(self, name: str) -> Ints:
        free = self._state.usage.free(name)
        return free - self.reserved[name] if name in self.reserved else free

    def _fitting(self, demand: Amounts, within: Mask) -> Mask:
        for name, amount in demand.items():
            within = within & (self._room(name) >= amount)
        return within

    def _directly(self, key: str, within: Mask) -> bool:
        state, balancer = self._state, self._balancer
        mark = len(state.moves)
        balancer.budget.check()
        if mark >= balancer.max_moves:
            return False
        within = self._fitting(self._task.demand(key), within).copy()
        for _ in range(_TRIES[0] * 2 if within.any() else 0):
            if not any(
                balancer.relocate(self._greedy, key, hosts)
                for hosts in self._preferred(key, within)
            ):
                return False
            hosts = {move.host for move in state.moves[mark:]}
            spoiled = [host for host in hosts if not self.keeps(host)]
            if not spoiled and len(state.moves) <= balancer.max_moves:
                return True
            state.undo(mark)
            if not spoiled:
                break
            within[spoiled] = False
        return False

    def _preferred(self, key: str, within: Mask) -> Iterator[Mask]:
        """Yield the host where it strands the least room, and then all."""
        state, demand = self._state, self._task.demand(key)
        if not state.affinities(key):
            able = within & self._task.allowed(key)
            able = passing(able, state.rule_filters(key))
            able[state.where(key)] = False
            if not (hosts := np.flatnonzero(able)).size:
                return
            before, after = self._usable(demand, hosts)
            cost = (before - after + _CLOSENESS * after) / (1 + before.max())
            for penalty in self._penalties.of(key):
                cost += penalty[hosts]
            yield np.arange(len(able)) == hosts[cost.argmin()]
        yield within

    def _usable(self, taken: Amounts, hosts: Ints) -> tuple[Floats, Floats]:
        """Count the average servers that fit, before and after a change.

        Memory on a host whose CPUs are all taken is stranded, and the reverse.
        """
        before, after = np.full((2, len(hosts)), np.inf if taken else 0.0)
        for name, amount in taken.items():
            room, unit = self._room(name)[hosts], self._unit(name)
            np.minimum(before, room / unit, out=before)
            np.minimum(after, (room - amount) / unit, out=after)
        return before, after

    def _unit(self, name: str) -> float:
        """Return what the average server has of a class, where it is used."""
        if name not in self._average:
            inputs = self._balancer.inputs
            used = inputs.usable(name) - inputs.usage.free(name)
            servers = inputs.server_counts[used > 0].sum()
            total = used[used > 0].sum()
            self._average[name] = float(max(1, total) / max(1, servers))
        return self._average[name]

    def _stranded(self, need: Amounts, way: Eviction) -> float:
        """Return how many average servers' room an exchange would strand."""
        net = dict(need)
        for key in way.keys:
            for name in net:
                net[name] -= self._task.allocation(key).get(name, 0)
        before, after = self._usable(net, np.array([way.host]))
        used = [amount / self._unit(name) for name, amount in net.items()]
        return float(before[0] - after[0]) - sum(used) / max(1, len(used))

    def _evictions(self, key: str, within: Mask) -> list[Eviction]:
        """Return ways to make room for a server, the cheapest first."""
        state, inputs = self._state, self._state.inputs
        keys, instances = state.colocated(key)
        able = self._balancer.uncrowded(key, within)
        unblocked, need = inputs.everywhere, dict[str, int]()
        for each in keys:
            able = able & self._task.allowed(each)
            able = passing(able, state.end_state_filters(each, instances))
            unblocked = passing(unblocked, state.rule_filters(each))
            for name, amount in self._task.demand(each).items():
                need[name] = need.get(name, 0) + amount
        lacks = {c: np.maximum(n - self._room(c), 0) for c, n in need.items()}
        far: Floats = np.where(able, 1.0 * ~unblocked, np.inf)
        far[state.where(key)] = np.inf
        for name, amounts in lacks.items():
            far += amounts * self.worth(name)
            far[inputs.usable(name) < need[name]] = np.inf
        if hardware := any(map(inputs.uses_hardware, keys)):
            far += LACK_COSTS[state.hardware.lacks(keys)]
        price, size, found = self.pricing(within), self.size(need), []

        def below(server: Resident) -> float:
            """A server that is no smaller may only go where there is room."""
            cost = price(server)
            return cost if server.size < size or cost == 1 else _NEVER

        def way_on(host: int, first: Sequence[str]) -> Eviction | None:
            lack = {c: int(n[host]) for c, n in lacks.items() if n[host]}
            way = self.cheapest(host, lack, below, first)
            if not way or way.cost >= _NEVER:
                return None
            if unblocked[host] and not way.keys:
                return None
            more = _DISPLACING * (not unblocked[host])
            more += self.stranding * self._stranded(need, way)
            return way._replace(cost=way.cost + more)

        for host in nearest(far, _LOOKED_AT):
            first: Sequence[str] | None = ()
            if hardware:
                self._balancer.work += 2
                movers = [k for k in keys if state.where(k) != host]
                others = [k for k in self.movable(host) if k not in keys]
                first = state.hardware.in_the_way(movers, host, others)
            if first is not None and (way := way_on(host, first)):
                found.append(way)
                if len(found) == _COMPARED:
                    break
        found.sort()
        # Servers of other shapes may leave CPUs and memory better matched.
        for at, way in enumerate(() if hardware else found[:_VARIED]):
            here = filter(self._free, self.residents(way.host))
            shapes = {each.shape: each.key for each in here}
            ways = (way_on(way.host, [other]) for other in shapes.values())
            found[at] = min([way, *filter(None, ways)])
        return sorted(found)

    def _clear_rivals(
        self, key: str, host: int, within: Mask, depth: int
    ) -> bool:
        """Send away the servers that a rule will not have beside it."""
        state = self._state
        for instance in state.rules.of(key):
            if not instance.holds_throughout:
                continue
            level = state.counts(instance).level
            domain = int(level.codes[host])
            if state.passes(instance, key)[host]:
                continue
            outside = within & (level.codes != domain)
            for other in state.servers_in(level, domain):
                if instance.competes(key, other):
                    self.send(other, outside, max(depth + 1, len(_TRIES) - 1))
                    if state.passes(instance, key)[host]:
                        break
            else:
                return False
        return True


def nearest(far: Floats, most: int) -> Iterator[int]:
    """Yield the hosts of the least finite figures, and the first of equals."""
    bar = np.partition(far, most)[most] if len(far) > most else np.inf
    hosts = np.flatnonzero((far <= bar) & (far < np.inf))
    yield from hosts[np.argsort(far[hosts], kind="stable")[:most]].tolist()


def _without(lack: Amounts, leaving: Sequence[Resident]) -> Amounts:
    rest = {}
    for name, amount in lack.items():
        for each in leaving:
            amount -= each.frees.get(name, 0)
        if amount > 0:
            rest[name] = amount
    return rest
