"""The first tier: each server in turn takes the best host that is left.

Every hop is safe when it is made, so the hops are a safe order already.
"""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from bayplan.model.fleet import HOST
from bayplan.model.policy import Fill
from bayplan.model.resources import Amounts
from bayplan.model.rule import AT_THE_END, RuleType
from bayplan.planner.budget import Budget
from bayplan.planner.moves.rule_instances import CAPS, RuleInstance
from bayplan.planner.moves.search_inputs import NOWHERE
from bayplan.planner.moves.search_state import Hop, SearchState
from bayplan.planner.placement.problem import Floats, Ints, Level, Mask

# How many hosts or domains are tried for one server or group.
_TRIES = 12
# A host's own score is from 0 to 1. Each of these outweighs those before it.
_PREFERRED = 2
_SOFT = 1000
_MOVE = 1e8

_Ties = frozenset[RuleInstance]


class Greedy:
    """With `push`, a server that fits nowhere may move others out of its way.

    `loose` ties are those whose members are all on their way to one domain.
    """

    def __init__(
        self, state: SearchState, budget: Budget, pack: bool | None = None
    ) -> None:
        self._state, self._task, self._budget = state, state.task, budget
        self._inputs = state.inputs
        fill = state.task.cloud.policy.fill
        self._pack = fill is Fill.PACK if pack is None else pack
        self._worth: dict[str, float] = {}

    def run(self, push: bool, smallest_first: bool = False) -> None:
        state, everywhere = self._state, self._inputs.everywhere
        keys = sorted(state.waiting(), key=self._ease, reverse=smallest_first)
        for key in keys:
            if state.waits(key):
                self.relocate(key, everywhere, push)
        for instance in self._task.mending:
            self._mend(instance, push)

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

    def _ease(self, key: str) -> tuple[int, float]:
        self._budget.check()
        state, task = self._state, self._task
        choice = int(np.count_nonzero(task.allowed(key)))
        scarce = choice * 4 < len(task.cloud.fleet)
        company = max((len(t.sides) for t in state.binding(key)), default=1)
        return -scarce, -self.size(task.demand(key)) * company

    def _attempt(self, moves: Callable[[], bool], final: bool = False) -> bool:
        state, mark, kept = self._state, len(self._state.hops), False
        try:
            kept = moves() and not (final and state.worsened(mark))
        finally:
            # Also when time runs out, so that the board is always a plan.
            if not kept:
                state.undo(mark)
        return kept

    def _mend(self, instance: RuleInstance, push: bool) -> None:
        state, domain_counts = self._state, self._state.domain_counts(instance)
        level = domain_counts.level

        def helps(key: str) -> bool:
            before, own = domain_counts.excess(), state.domain(level, key)
            within = level.codes != own
            if domain_counts.type is RuleType.SPREAD:
                within &= (domain_counts.outlook(own) < before)[level.codes]
            elif domain_counts.type is RuleType.AFFINITY:
                within = self._inputs.everywhere
            return (
                self.relocate(key, within, push)
                and domain_counts.excess() < before
            )

        if not domain_counts.excess():
            return
        for key in sorted(state.suspects(instance), key=self._reluctance):
            if not domain_counts.excess():
                return
            if key not in state.moved:
                self._attempt(functools.partial(helps, key))

    def _reluctance(self, key: str) -> tuple[int, int, float]:
        """Prefer to move one that goes alone, mends most, and is small."""
        state = self._state
        broken = sum(
            state.domain(domain_counts.level, key) in domain_counts.troubled()
            for domain_counts in map(state.domain_counts, state.book.of(key))
            if domain_counts.instance.hard and domain_counts.excess()
        )
        size = self.size(self._task.demand(key))
        return len(state.unit(key)[0]), -broken, size

    def _shift(self, key: str, within: Mask, loose: _Ties, push: bool) -> bool:
        self._budget.check()
        state = self._state
        if key in state.moved or not self._task.allowed(key).any():
            return False
        wide = [
            instance
            for instance in state.binding(key)
            if instance.rule.level != HOST and instance not in loose
        ]
        if wide:
            instance = min(
                wide, key=lambda t: state.domain_counts(t).level.size
            )
            if self._gather(instance, within, loose | {instance}, push):
                return True
        unit, instances = state.unit(key)
        if self._seat(unit, within, loose | instances, push):
            return True
        # A group that cannot be reunited should not keep this one back.
        divided = any(state.ceiling(instance) for instance in instances)
        if divided and not any(instance.cohort for instance in instances):
            return self._seat([key], within, loose, push)
        return False

    def _gather(
        self, instance: RuleInstance, within: Mask, loose: _Ties, push: bool
    ) -> bool:
        """Bring an affinity's members into one rack, or other wide domain."""
        state, level = self._state, self._state.domain_counts(instance).level
        members = [
            key
            for key in instance.sides
            if state.waits(key) or self._placed(key)
        ]
        members.sort(key=self._ease)

        def bring(inside: Mask) -> bool:
            for key in members:
                host = state.where(key)
                settled = not state.waits(key) and inside[host]
                if not settled and not self._shift(key, inside, loose, push):
                    return False
            return True

        for domain in self._domains_for(members, level, within):
            if self._attempt(
                functools.partial(bring, within & (level.codes == domain))
            ):
                return True
        return False

    def _placed(self, key: str) -> bool:
        return self._state.where(key) != NOWHERE

    def _domains_for(
        self, members: Sequence[str], level: Level, within: Mask
    ) -> list[int]:
        """Rank domains by the moves that they need, and then by their room."""
        state, task = self._state, self._task
        cost = np.zeros(level.size)
        for key in members:
            self._budget.check()
            able = task.allowed(key) & within
            fitting = able & _fits(state.left_after([key]))
            for gate in state.gates(key):
                fitting &= gate.passes
            seats = level.total(fitting)
            own = np.where(seats, _MOVE - seats, 2 * _MOVE)
            own[level.total(able) == 0] = np.inf
            if not state.waits(key) and within[state.where(key)]:
                own[state.domain(level, key)] = 0
            cost += own
        return _best(cost[:-1])

    def _seat(
        self, unit: Sequence[str], within: Mask, loose: _Ties, push: bool
    ) -> bool:
        """Put some servers on one host."""
        state = self._state
        able, clear = within.copy(), self._inputs.everywhere.copy()
        cost = np.zeros(len(able))
        homes = {state.where(key) for key in unit}
        for key in unit:
            allowed = self._task.allowed(key) & (key not in state.moved)
            for host_filter in state.bearings(key, loose):
                allowed &= host_filter.passes
            if self._placed(key):
                home = state.where(key)
                allowed[home] = len(homes) > 1 and not state.waits(key)
                cost[home] -= _MOVE
            able &= allowed
            for gate in state.gates(key):
                clear &= gate.passes
            for price in self._prices(key):
                cost += price
        left = state.left_after(unit)
        for name, amounts in left.items():
            worth = self._worth_of(name) / len(left)
            cost += amounts * (worth if self._pack else -worth)
        cost[~(able & clear & _fits(left))] = np.inf
        for _ in range(_TRIES):
            if not len(cost) or cost[host := int(cost.argmin())] == np.inf:
                break
            if self._attempt(functools.partial(self._enter, unit, host)):
                return True
            cost[host] = np.inf
        if not push:
            return False
        lack = np.where(able, ~clear / 2, np.inf)
        for name, amounts in left.items():
            lack -= np.minimum(amounts, 0) * self._worth_of(name)
            needed = sum(self._task.demand(key).get(name, 0) for key in unit)
            lack[self._inputs.usable(name) < needed] = np.inf
        return self._push(unit, _best(lack))

    def _prices(self, key: str) -> Iterator[Ints]:
        """Yield what soft rules, and hard ones' wishes, think of each host."""
        state = self._state
        for instance in state.book.of(key):
            domain_counts, kind = (
                state.domain_counts(instance),
                instance.rule.type,
            )
            weight = _PREFERRED if instance.hard else _SOFT
            if instance.hard and kind is RuleType.ANTI_AFFINITY:
                continue
            counts = domain_counts.as_array()
            if (
                own := state.domain(domain_counts.level, key)
            ) in domain_counts.counts:
                counts[own] -= 1
            if kind is RuleType.AFFINITY:
                counts = (counts < counts.max()).astype(np.int64)
            elif kind is RuleType.ANTI_AFFINITY:
                counts = np.maximum(counts + 1 - instance.limit, 0)
            elif kind is RuleType.EXCLUSIVE and instance.hard:
                # Each further domain that it takes is lost to all others.
                counts = (counts == 0).astype(np.int64)
            elif kind not in (*CAPS, *AT_THE_END):
                yield np.where(state.passes(instance, key), 0, weight)
                continue
            counts[-1] = counts.max() + 1
            yield (counts * weight)[domain_counts.level.codes]
        if (shunned := self._shunned) is not None:
            owned = any(t in state.book.exclusive for t in state.book.of(key))
            yield shunned * np.int64(0 if owned else _SOFT)

    @functools.cached_property
    def _shunned(self) -> Mask | None:
        """The hosts that soft exclusive rules would keep to themselves."""
        state = self._state
        masks = [
            (domain_counts.as_array() > 0)[domain_counts.level.codes]
            for instance in state.book.exclusive
            if not instance.hard
            and (domain_counts := state.domain_counts(instance))
        ]
        return np.logical_or.reduce(masks) if masks else None

    def _enter(self, unit: Sequence[str], host: int) -> bool:
        state = self._state
        for key in unit:
            if state.where(key) != host:
                if len(unit) > 1 and not state.admits(key, host):
                    return False
                state.move(key, host)
        return True

    def _push(self, unit: Sequence[str], hosts: Sequence[int]) -> bool:
        """Take whichever of these hosts is cleared in the fewest moves."""
        state, mark = self._state, len(self._state.hops)
        best: list[Hop] = []
        for host in hosts:
            if self._attempt(functools.partial(self._clear, unit, host)):
                if not best or len(state.hops) - mark < len(best):
                    best = state.hops[mark:]
                state.undo(mark)
                if len(best) <= len(unit) + 1:
                    break
        for hop in best:
            state.move(hop.key, hop.host)
        return bool(best)

    def _clear(self, unit: Sequence[str], host: int) -> bool:
        state, none = self._state, frozenset[RuleInstance]()
        movers = [key for key in unit if state.where(key) != host]
        for key in movers:
            for rival, level in self._rivals(key, host):
                if rival not in unit:
                    outside = level.codes != level.codes[host]
                    self._shift(rival, outside, none, push=False)
        elsewhere = np.arange(len(self._inputs.everywhere)) != host
        others = [k for k in self._inputs.residents(host) if k not in unit]
        while lack := {
            name: -int(left[host])
            for name, left in state.left_after(unit).items()
            if left[host] < 0
        }:
            if not others:
                return False
            other = min(others, key=functools.partial(self._still, lack, host))
            others.remove(other)
            self._shift(other, elsewhere, none, push=False)
        admitted = all(state.admits(key, host) for key in movers)
        return admitted and self._enter(unit, host)

    def _still(
        self, lack: Amounts, host: int, key: str
    ) -> tuple[float, int, float]:
        """Rank a server by what would still be lacking without it."""
        room = self._task.room(key, host)
        rest = {
            name: max(0, n - room.get(name, 0)) for name, n in lack.items()
        }
        return self.size(rest), len(self._state.unit(key)[0]), self.size(room)

    def _rivals(self, key: str, host: int) -> Iterator[tuple[str, Level]]:
        """Yield servers that a rule keeps it from, until the rule does not."""
        state = self._state
        for instance in state.book.of(key):
            if not instance.hard or instance.rule.type in AT_THE_END:
                continue
            level, side = (
                state.domain_counts(instance).level,
                instance.sides[key],
            )
            for other in state.servers_in(level, int(level.codes[host])):
                theirs = instance.sides.get(other)
                if instance.rule.type is RuleType.EXCLUSIVE:
                    rival = theirs is None
                else:
                    capped = instance.rule.type in CAPS
                    rival = theirs is not None and (capped or theirs != side)
                if rival and not state.passes(instance, key)[host]:
                    yield other, level


def _fits(left: dict[str, Ints]) -> Mask | bool:
    fits: Mask | bool = True
    for amounts in left.values():
        fits = fits & (amounts >= 0)
    return fits


def _best(cost: Floats) -> list[int]:
    order = np.argsort(cost, kind="stable")[:_TRIES]
    return [at for at in order.tolist() if cost[at] < np.inf]
