"""The first tier: each server in turn takes the best host that is left.

Every move is safe when it is made, so the moves are already in a safe order.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from bayplan.model.fleet import HOST
from bayplan.model.guards import Operation
from bayplan.model.policy import Fill
from bayplan.model.resources import Amounts
from bayplan.planner.budget import Budget
from bayplan.planner.fit.columns import Floats, Level, Mask
from bayplan.planner.fit.host_filters import passing
from bayplan.planner.fit.host_usage import NOWHERE
from bayplan.planner.moves.evictions import Evictions
from bayplan.planner.moves.guests.hardware_room import LACK_COSTS, Lack
from bayplan.planner.moves.penalties import MOVE, Penalties
from bayplan.planner.moves.search_state import SearchState, TrialMove
from bayplan.planner.rules.instances import RuleInstance
from bayplan.planner.rules.rule_types import Kind

# How many hosts or domains are tried for one server or group.
_TRIES = 12

_Instances = frozenset[RuleInstance]


class Greedy:
    """With `push`, a server that fits nowhere may move others out of its way.

    `exempt` holds the affinities whose members are all being moved to one
    domain, and which are therefore not checked after each single move.
    """

    def __init__(
        self, state: SearchState, budget: Budget, pack: bool | None = None
    ) -> None:
        self._state, self._task, self._budget = state, state.task, budget
        self._inputs, self._penalties = state.inputs, Penalties(state)
        fill = state.task.cloud.policy.fill
        self._pack, self._packs_stacks = fill is Fill.PACK, False
        if pack is not None:
            self._pack = self._packs_stacks = pack
        self._worth: dict[str, float] = {}
        self._evictions, self._evicting = Evictions(state), False

    def run(self, push: bool, smallest_first: bool = False) -> None:
        state, everywhere = self._state, self._inputs.everywhere
        keys = sorted(
            state.waiting(), key=self._difficulty, reverse=smallest_first
        )
        for key in keys:
            if state.waits(key):
                self.relocate(key, everywhere, push)
        for instance in self._task.to_repair:
            self._repair(instance, push)

    def relocate(self, key: str, within: Mask, push: bool = False) -> bool:
        """Move a server, with any that must go too, or change nothing."""
        return self._attempt(
            lambda: self._shift(key, within, frozenset(), push), final=True
        )

    def size(self, amounts: Amounts) -> float:
        return sum(n * self._worth_of(name) for name, n in amounts.items())

    def _worth_of(self, name: str) -> float:
        if name not in self._worth:
            most = self._inputs.usable(name).max(initial=1)
            self._worth[name] = 1 / int(most)
        return self._worth[name]

    def _difficulty(self, key: str) -> tuple[int, int, float]:
        self._budget.check()
        state, task = self._state, self._task
        choice = int(np.count_nonzero(task.allowed(key)))
        scarce = choice * 4 < len(task.cloud.fleet)
        sizes = (len(each.sides) for each in state.affinities(key))
        size = self.size(task.demand(key)) * max(sizes, default=1)
        guest = self._inputs.uses_hardware(key) and self._inputs.guest(key)
        return -scarce, -bool(guest and guest.pci), -size

    def _attempt(self, moves: Callable[[], bool], final: bool = False) -> bool:
        """Keep some moves if they succeed, and undo them if not."""
        state, mark, kept = self._state, len(self._state.moves), False
        try:
            kept = moves() and not (final and state.worsened(mark))
        finally:
            # Also when time runs out, so that the state is always a plan.
            if not kept:
                state.undo(mark)
        return kept

    def _repair(self, instance: RuleInstance, push: bool) -> None:
        state, counts = self._state, self._state.counts(instance)
        level = counts.level

        def helps(key: str) -> bool:
            before, own = counts.excess(), state.domain(level, key)
            within = level.codes != own
            if counts.kind is Kind.SPREAD:
                within &= (counts.excess_by_target(own) < before)[level.codes]
            elif counts.kind is Kind.TOGETHER:
                within = self._inputs.everywhere
            moved = self.relocate(key, within, push)
            return moved and counts.excess() < before

        if not counts.excess():
            return
        for key in sorted(state.violators(instance), key=self._repair_rank):
            if not counts.excess():
                return
            if key not in state.moved:
                self._attempt(functools.partial(helps, key))

    def _repair_rank(self, key: str) -> tuple[bool, int, int, float]:
        """Prefer one that stays up, moves alone, repairs most and is small."""
        state = self._state
        broken = sum(
            state.domain(counts.level, key) in counts.broken_domains()
            for counts in map(state.counts, state.rules.of(key))
            if counts.instance.hard and counts.excess()
        )
        size = self.size(self._task.demand(key))
        together = state.colocated(key)[0]
        stops = any(map(self._task.must_stop, together))
        return stops, len(together), -broken, size

    def _shift(
        self, key: str, within: Mask, exempt: _Instances, push: bool
    ) -> bool:
        """Move a server, and those that affinities bind to it."""
        self._budget.check()
        state = self._state
        if key in state.moved or not self._task.allowed(key).any():
            return False
        wide = [
            each
            for each in state.affinities(key)
            if each.rule.level != HOST and each not in exempt
        ]
        if wide:
            instance = min(wide, key=lambda t: state.counts(t).level.size)
            if self._gather(instance, within, exempt | {instance}, push):
                return True
        keys, instances = state.colocated(key)
        if self._place(keys, within, exempt | instances, push):
            return True
        # If a split affinity cannot be rejoined, move this server alone.
        divided = any(state.initial_excess(instance) for instance in instances)
        if divided and not any(each.nova_affinity for each in instances):
            return self._place([key], within, exempt, push)
        return False

    def _gather(
        self,
        instance: RuleInstance,
        within: Mask,
        exempt: _Instances,
        push: bool,
    ) -> bool:
        """Bring an affinity's members into one rack, or other wide domain."""
        state, level = self._state, self._state.counts(instance).level
        members = [k for k in instance.sides if state.takes_part(k)]
        members.sort(key=self._difficulty)

        def bring(inside: Mask) -> bool:
            for key in members:
                host = state.where(key)
                settled = not state.waits(key) and inside[host]
                if not settled and not self._shift(key, inside, exempt, push):
                    return False
            return True

        for domain in self._domains_for(members, level, within):
            inside = within & (level.codes == domain)
            if self._attempt(functools.partial(bring, inside)):
                return True
        return False

    def _domains_for(
        self, members: Sequence[str], level: Level, within: Mask
    ) -> list[int]:
        """Rank domains by the moves that they need, and then by their room."""
        state, task = self._state, self._task
        cost = np.zeros(level.size)
        for key in members:
            self._budget.check()
            able = task.allowed(key) & within
            fitting = able & state.fits([key])[0]
            fitting = passing(fitting, state.rule_filters(key))
            places = level.total(fitting)
            own = np.where(places, MOVE - places, 2 * MOVE)
            own[level.total(able) == 0] = np.inf
            if not state.waits(key) and within[state.where(key)]:
                own[state.domain(level, key)] = 0
            cost += own
        return _best(cost[:-1])

    def _place(
        self, keys: Sequence[str], within: Mask, exempt: _Instances, push: bool
    ) -> bool:
        """Put some servers on one host."""
        state = self._state
        able, unblocked = within.copy(), self._inputs.everywhere
        cost = np.zeros(len(able))
        homes = {state.where(key) for key in keys}
        for key in keys:
            allowed = self._task.allowed(key) & (key not in state.moved)
            allowed = passing(allowed, state.end_state_filters(key, exempt))
            if (home := state.where(key)) != NOWHERE:
                allowed[home] = len(homes) > 1 and not state.waits(key)
                cost[home] -= MOVE
            able &= allowed
            unblocked = passing(unblocked, state.rule_filters(key))
            for price in self._penalties.of(key):
                cost += price
        fits, left = state.fits(keys)
        spreads = self._penalties.spreads(keys[0])
        pack = self._packs_stacks if spreads else self._pack
        # Room is scarce, so what is evicted leaves the larger gaps to others.
        pack |= self._evicting
        for name, amounts in left.items():
            worth = self._worth_of(name) / len(left)
            cost += amounts * (worth if pack else -worth)
        cost[~(able & unblocked & fits)] = np.inf
        hosts, hardware = _cheapest(cost), self._uses_hardware(keys)
        if hardware:
            hosts = self._with_cells(keys, cost)
        for host in itertools.islice(hosts, _TRIES):
            if self._attempt(functools.partial(self._enter, keys, host)):
                return True
        if not push:
            return False
        lack = np.where(able, ~unblocked / 2, np.inf)
        if hardware:
            lack += LACK_COSTS[state.hardware.lacks(keys)]
        for name, amounts in left.items():
            lack -= np.minimum(amounts, 0) * self._worth_of(name)
            needed = sum(self._task.demand(key).get(name, 0) for key in keys)
            lack[self._inputs.usable(name) < needed] = np.inf
        if hardware:
            return self._push(keys, [[(0, host) for host in _best(lack)]])
        weights = {name: self._worth_of(name) for name in left}
        batches = self._evictions.batches(lack, ~unblocked, left, weights)
        return self._push(keys, batches)

    def _uses_hardware(self, keys: Sequence[str]) -> bool:
        return any(map(self._inputs.uses_hardware, keys))

    def _with_cells(self, keys: Sequence[str], cost: Floats) -> Iterator[int]:
        """Yield the hosts whose cells and devices would do, cheapest first.

        Those that would change a page size come last, as that needs downtime.
        """
        state, cold = self._state, []
        for tried, host in enumerate(_cheapest(cost)):
            self._budget.check()
            movers = [key for key in keys if state.where(key) != host]
            if tried == _TRIES and len(movers) == len(keys):
                # Most drains end before it pays to look at every host.
                cost[state.hardware.lacks(keys) > Lack.NONE] = np.inf
            if state.hardware.order(movers, host) is None:
                continue
            changing = [
                state.operation(key, host)
                for key in movers
                if not state.hardware.keeps_pages(key, host)
            ]
            if None in changing:
                continue
            if Operation.COLD_MIGRATION in changing:
                cold.append(host)
            else:
                yield host
        yield from cold

    def _enter(self, keys: Sequence[str], host: int) -> bool:
        state, hardware = self._state, self._uses_hardware(keys)
        movers = [key for key in keys if state.where(key) != host]
        if hardware:
            movers = state.hardware.order(movers, host) or movers
        for key in movers:
            if (hardware or len(keys) > 1) and not state.admits(key, host):
                return False
            state.move(key, host)
        return True

    def _push(
        self, keys: Sequence[str], batches: Iterable[list[tuple[int, int]]]
    ) -> bool:
        """Take whichever of these hosts takes them in the fewest moves.

        Each host is paired with the evictions that it is likely to need.
        """
        state, mark = self._state, len(self._state.moves)
        best: list[TrialMove] = []
        for batch in batches:
            self._budget.check()
            for likely, host in batch[:_TRIES]:
                if best and len(best) <= len(keys) + max(1, likely):
                    break
                if self._attempt(functools.partial(self._clear, keys, host)):
                    if not best or len(state.moves) - mark < len(best):
                        best = state.moves[mark:]
                    state.undo(mark)
            if best:
                break
        for move in best:
            state.move(move.key, move.host)
        return bool(best)

    def _clear(self, keys: Sequence[str], host: int) -> bool:
        self._evicting = True
        try:
            return self._evict_for(keys, host)
        finally:
            self._evicting = False

    def _evict_for(self, keys: Sequence[str], host: int) -> bool:
        """Move other servers away until these can enter a host."""
        state, none = self._state, frozenset[RuleInstance]()
        movers = [key for key in keys if state.where(key) != host]
        for key in movers:
            for competitor, level in self._competitors(key, host):
                if competitor not in keys:
                    outside = level.codes != level.codes[host]
                    self._shift(competitor, outside, none, push=False)
        elsewhere = np.arange(len(self._inputs.everywhere)) != host
        others = [k for k in self._inputs.residents(host) if k not in keys]
        hardware = self._uses_hardware(movers)
        while hardware and (
            blocking := state.hardware.in_the_way(
                movers, host, (k for k in others if k not in state.moved)
            )
        ):
            others.remove(blocking[-1])
            self._shift(blocking[-1], elsewhere, none, push=False)
        while lack := {
            name: -int(left[host])
            for name, left in state.fits(keys)[1].items()
            if left[host] < 0
        }:
            others = [k for k in others if self._could_free(k, lack, host)]
            if not others:
                return False
            rank = functools.partial(self._eviction_rank, lack)
            other = min(others, key=rank)
            others.remove(other)
            self._shift(other, elsewhere, none, push=False)
        admitted = hardware or all(state.admits(k, host) for k in movers)
        return admitted and self._enter(keys, host)

    def _could_free(self, key: str, lack: Amounts, host: int) -> bool:
        """Say whether a server has some of what lacks, and room elsewhere."""
        if not any(map(self._task.allocation(key).get, lack)):
            return False
        fits = self._state.usage.fits(self._task.demand(key))
        fits[host] = False
        return bool(fits.any())

    def _eviction_rank(
        self, lack: Amounts, key: str
    ) -> tuple[float, int, float]:
        """Rank a server by what would still be lacking without it."""
        room = self._task.allocation(key)
        rest = {c: max(0, n - room.get(c, 0)) for c, n in lack.items()}
        together = len(self._state.colocated(key)[0])
        return self.size(rest), together, self.size(room)

    def _competitors(self, key: str, host: int) -> Iterator[tuple[str, Level]]:
        """Yield servers to move away until the rules admit it to a host."""
        state = self._state
        for instance in state.rules.of(key):
            if not instance.holds_throughout:
                continue
            level = state.counts(instance).level
            for other in state.servers_in(level, int(level.codes[host])):
                competitor = instance.competes(key, other)
                if competitor and not state.passes(instance, key)[host]:
                    yield other, level


def _cheapest(cost: Floats) -> Iterator[int]:
    """Yield hosts in turn, and raise the cost of each to infinity."""
    while len(cost) and cost[host := int(cost.argmin())] < np.inf:
        yield host
        cost[host] = np.inf


def _best(cost: Floats) -> list[int]:
    order = np.argsort(cost, kind="stable")[:_TRIES]
    return [at for at in order.tolist() if cost[at] < np.inf]
