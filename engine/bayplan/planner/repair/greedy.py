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
from bayplan.planner.placement.problem import Floats, Ints, Level, Mask
from bayplan.planner.repair.board import Board, Hop
from bayplan.planner.repair.ground import NOWHERE
from bayplan.planner.repair.ties import CAPS, Tie

# How many hosts or domains are tried for one server or group.
_TRIES = 12
# A host's own score is from 0 to 1. Each of these outweighs those before it.
_PREFERRED = 2
_SOFT = 1000
_MOVE = 1e8

_Ties = frozenset[Tie]


class Greedy:
    """With `push`, a server that fits nowhere may move others out of its way.

    `loose` ties are those whose members are all on their way to one domain.
    """

    def __init__(
        self, board: Board, budget: Budget, pack: bool | None = None
    ) -> None:
        self._board, self._task, self._budget = board, board.task, budget
        self._ground = board.ground
        fill = board.task.cloud.policy.fill
        self._pack = fill is Fill.PACK if pack is None else pack
        self._worth: dict[str, float] = {}

    def run(self, push: bool, smallest_first: bool = False) -> None:
        board, everywhere = self._board, self._ground.everywhere
        keys = sorted(board.waiting(), key=self._ease, reverse=smallest_first)
        for key in keys:
            if board.waits(key):
                self.relocate(key, everywhere, push)
        for tie in self._task.mending:
            self._mend(tie, push)

    def relocate(self, key: str, within: Mask, push: bool = False) -> bool:
        """Move a server, with any that must go too, or change nothing."""
        return self._attempt(
            lambda: self._shift(key, within, frozenset(), push), final=True
        )

    def size(self, amounts: Amounts) -> float:
        return sum(n * self._worth_of(name) for name, n in amounts.items())

    def _worth_of(self, name: str) -> float:
        if name not in self._worth:
            most = self._ground.usable(name).max(initial=1)
            self._worth[name] = 1 / int(most)
        return self._worth[name]

    def _ease(self, key: str) -> tuple[int, float]:
        self._budget.check()
        board, task = self._board, self._task
        choice = int(np.count_nonzero(task.allowed(key)))
        scarce = choice * 4 < len(task.cloud.fleet)
        company = max((len(t.sides) for t in board.binding(key)), default=1)
        return -scarce, -self.size(task.demand(key)) * company

    def _attempt(self, moves: Callable[[], bool], final: bool = False) -> bool:
        board, mark, kept = self._board, len(self._board.hops), False
        try:
            kept = moves() and not (final and board.worsened(mark))
        finally:
            # Also when time runs out, so that the board is always a plan.
            if not kept:
                board.undo(mark)
        return kept

    def _mend(self, tie: Tie, push: bool) -> None:
        board, census = self._board, self._board.census(tie)
        level = census.level

        def helps(key: str) -> bool:
            before, own = census.excess(), board.domain(level, key)
            within = level.codes != own
            if census.type is RuleType.SPREAD:
                within &= (census.outlook(own) < before)[level.codes]
            elif census.type is RuleType.AFFINITY:
                within = self._ground.everywhere
            return (
                self.relocate(key, within, push) and census.excess() < before
            )

        if not census.excess():
            return
        for key in sorted(board.suspects(tie), key=self._reluctance):
            if not census.excess():
                return
            if key not in board.moved:
                self._attempt(functools.partial(helps, key))

    def _reluctance(self, key: str) -> tuple[int, int, float]:
        """Prefer to move one that goes alone, mends most, and is small."""
        board = self._board
        broken = sum(
            board.domain(census.level, key) in census.troubled()
            for census in map(board.census, board.book.of(key))
            if census.tie.hard and census.excess()
        )
        size = self.size(self._task.demand(key))
        return len(board.unit(key)[0]), -broken, size

    def _shift(self, key: str, within: Mask, loose: _Ties, push: bool) -> bool:
        self._budget.check()
        board = self._board
        if key in board.moved or not self._task.allowed(key).any():
            return False
        wide = [
            tie
            for tie in board.binding(key)
            if tie.rule.level != HOST and tie not in loose
        ]
        if wide:
            tie = min(wide, key=lambda t: board.census(t).level.size)
            if self._gather(tie, within, loose | {tie}, push):
                return True
        unit, ties = board.unit(key)
        if self._seat(unit, within, loose | ties, push):
            return True
        # A group that cannot be reunited should not keep this one back.
        divided = any(board.ceiling(tie) for tie in ties)
        if divided and not any(tie.cohort for tie in ties):
            return self._seat([key], within, loose, push)
        return False

    def _gather(
        self, tie: Tie, within: Mask, loose: _Ties, push: bool
    ) -> bool:
        """Bring an affinity's members into one rack, or other wide domain."""
        board, level = self._board, self._board.census(tie).level
        members = [
            key for key in tie.sides if board.waits(key) or self._placed(key)
        ]
        members.sort(key=self._ease)

        def bring(inside: Mask) -> bool:
            for key in members:
                host = board.where(key)
                settled = not board.waits(key) and inside[host]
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
        return self._board.where(key) != NOWHERE

    def _domains_for(
        self, members: Sequence[str], level: Level, within: Mask
    ) -> list[int]:
        """Rank domains by the moves that they need, and then by their room."""
        board, task = self._board, self._task
        cost = np.zeros(level.size)
        for key in members:
            self._budget.check()
            able = task.allowed(key) & within
            fitting = able & _fits(board.left_after([key]))
            for gate in board.gates(key):
                fitting &= gate.passes
            seats = level.total(fitting)
            own = np.where(seats, _MOVE - seats, 2 * _MOVE)
            own[level.total(able) == 0] = np.inf
            if not board.waits(key) and within[board.where(key)]:
                own[board.domain(level, key)] = 0
            cost += own
        return _best(cost[:-1])

    def _seat(
        self, unit: Sequence[str], within: Mask, loose: _Ties, push: bool
    ) -> bool:
        """Put some servers on one host."""
        board = self._board
        able, clear = within.copy(), self._ground.everywhere.copy()
        cost = np.zeros(len(able))
        homes = {board.where(key) for key in unit}
        for key in unit:
            allowed = self._task.allowed(key) & (key not in board.moved)
            for screen in board.bearings(key, loose):
                allowed &= screen.passes
            if self._placed(key):
                home = board.where(key)
                allowed[home] = len(homes) > 1 and not board.waits(key)
                cost[home] -= _MOVE
            able &= allowed
            for gate in board.gates(key):
                clear &= gate.passes
            for price in self._prices(key):
                cost += price
        left = board.left_after(unit)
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
            lack[self._ground.usable(name) < needed] = np.inf
        return self._push(unit, _best(lack))

    def _prices(self, key: str) -> Iterator[Ints]:
        """Yield what soft rules, and hard ones' wishes, think of each host."""
        board = self._board
        for tie in board.book.of(key):
            census, kind = board.census(tie), tie.rule.type
            weight = _PREFERRED if tie.hard else _SOFT
            if tie.hard and kind is RuleType.ANTI_AFFINITY:
                continue
            counts = census.as_array()
            if (own := board.domain(census.level, key)) in census.counts:
                counts[own] -= 1
            if kind is RuleType.AFFINITY:
                counts = (counts < counts.max()).astype(np.int64)
            elif kind is RuleType.ANTI_AFFINITY:
                counts = np.maximum(counts + 1 - tie.limit, 0)
            elif kind is RuleType.EXCLUSIVE and tie.hard:
                # Each further domain that it takes is lost to all others.
                counts = (counts == 0).astype(np.int64)
            elif kind not in (*CAPS, *AT_THE_END):
                yield np.where(board.passes(tie, key), 0, weight)
                continue
            counts[-1] = counts.max() + 1
            yield (counts * weight)[census.level.codes]
        if (shunned := self._shunned) is not None:
            owned = any(t in board.book.exclusive for t in board.book.of(key))
            yield shunned * np.int64(0 if owned else _SOFT)

    @functools.cached_property
    def _shunned(self) -> Mask | None:
        """The hosts that soft exclusive rules would keep to themselves."""
        board = self._board
        masks = [
            (census.as_array() > 0)[census.level.codes]
            for tie in board.book.exclusive
            if not tie.hard and (census := board.census(tie))
        ]
        return np.logical_or.reduce(masks) if masks else None

    def _enter(self, unit: Sequence[str], host: int) -> bool:
        board = self._board
        for key in unit:
            if board.where(key) != host:
                if len(unit) > 1 and not board.admits(key, host):
                    return False
                board.move(key, host)
        return True

    def _push(self, unit: Sequence[str], hosts: Sequence[int]) -> bool:
        """Take whichever of these hosts is cleared in the fewest moves."""
        board, mark = self._board, len(self._board.hops)
        best: list[Hop] = []
        for host in hosts:
            if self._attempt(functools.partial(self._clear, unit, host)):
                if not best or len(board.hops) - mark < len(best):
                    best = board.hops[mark:]
                board.undo(mark)
                if len(best) <= len(unit) + 1:
                    break
        for hop in best:
            board.move(hop.key, hop.host)
        return bool(best)

    def _clear(self, unit: Sequence[str], host: int) -> bool:
        board, none = self._board, frozenset[Tie]()
        movers = [key for key in unit if board.where(key) != host]
        for key in movers:
            for rival, level in self._rivals(key, host):
                if rival not in unit:
                    outside = level.codes != level.codes[host]
                    self._shift(rival, outside, none, push=False)
        elsewhere = np.arange(len(self._ground.everywhere)) != host
        others = [k for k in self._ground.residents(host) if k not in unit]
        while lack := {
            name: -int(left[host])
            for name, left in board.left_after(unit).items()
            if left[host] < 0
        }:
            if not others:
                return False
            other = min(others, key=functools.partial(self._still, lack, host))
            others.remove(other)
            self._shift(other, elsewhere, none, push=False)
        admitted = all(board.admits(key, host) for key in movers)
        return admitted and self._enter(unit, host)

    def _still(
        self, lack: Amounts, host: int, key: str
    ) -> tuple[float, int, float]:
        """Rank a server by what would still be lacking without it."""
        room = self._task.room(key, host)
        rest = {
            name: max(0, n - room.get(name, 0)) for name, n in lack.items()
        }
        return self.size(rest), len(self._board.unit(key)[0]), self.size(room)

    def _rivals(self, key: str, host: int) -> Iterator[tuple[str, Level]]:
        """Yield servers that a rule keeps it from, until the rule does not."""
        board = self._board
        for tie in board.book.of(key):
            if not tie.hard or tie.rule.type in AT_THE_END:
                continue
            level, side = board.census(tie).level, tie.sides[key]
            for other in board.servers_in(level, int(level.codes[host])):
                theirs = tie.sides.get(other)
                if tie.rule.type is RuleType.EXCLUSIVE:
                    rival = theirs is None
                else:
                    capped = tie.rule.type in CAPS
                    rival = theirs is not None and (capped or theirs != side)
                if rival and not board.passes(tie, key)[host]:
                    yield other, level


def _fits(left: dict[str, Ints]) -> Mask | bool:
    fits: Mask | bool = True
    for amounts in left.values():
        fits = fits & (amounts >= 0)
    return fits


def _best(cost: Floats) -> list[int]:
    order = np.argsort(cost, kind="stable")[:_TRIES]
    return [at for at in order.tolist() if cost[at] < np.inf]
