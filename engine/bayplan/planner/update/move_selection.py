"""Which servers a shrinking group drops, and which move to keep the rules.

No server moves merely to make room. It may move only if hard rules link it to
one that breaks a rule or has to change hosts anyway.
"""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from bayplan.model.fleet import ZONE
from bayplan.model.plan import Difference, Way
from bayplan.model.plan_options import PlanOptions
from bayplan.model.rule import Rule, RuleType
from bayplan.planner.budget import Budget
from bayplan.planner.fit.columns import Mask
from bayplan.planner.request import Request
from bayplan.planner.update.diff.pair import Pair
from bayplan.planner.update.diff.pairing import Diff
from bayplan.planner.update.ranking import DomainRoom, Ranking, connected
from bayplan.planner.update.violations import of_rules

# Up to this many servers that might leave, every choice is considered.
MOST_CANDIDATES = 12


def disturbs(request: Request) -> bool:
    """Say whether a request takes more than adding servers."""
    wanted = request.groups.values()
    if any(len(each.existing) > each.group.count for each in wanted):
        return True
    servers = [server for each in wanted for server in each.existing]
    everyone = np.ones(len(servers), np.bool_)
    return any(
        violations.offenders(everyone).any()
        for violations in of_rules(request, servers, request.deployment.rules)
        if not violations.rule.soft
    )


class MoveSelection:
    """Each choice is all the pairs, with some dropped and some moved."""

    def __init__(
        self, diff: Diff, budget: Budget, options: PlanOptions
    ) -> None:
        self._diff, self._budget = diff, budget
        request = diff.request
        moving = not (options.hands_off or options.missing_only)
        self._stayers = [pair for pair in diff.pairs if pair.stays]
        self._everyone = np.ones(len(self._stayers), np.bool_)
        rules = request.deployment.on_hosts().rules
        # Other things being equal, a group shrinks in its fullest zone.
        balance = (
            Rule("", RuleType.SPREAD, (name,), ZONE, True, max_skew=2**31)
            for name in diff.surplus
        )
        servers = [pair.server for pair in self._stayers if pair.server]
        self._violations = of_rules(request, servers, [*rules, *balance])
        self._hard = [s for s in self._violations if not s.rule.soft]
        self._broken = [
            s.rule for s in self._hard if s.offenders(self._everyone).any()
        ]
        # A move is planned for the group's flavor, so it needs that flavor.
        self._fixed = {
            pair
            for pair in self._stayers
            if (options.scope and pair.left_alone)
            or pair.keeps_drifted("flavor")
            or pair.resized_by_hand
        }
        recorded = request.cloud.ledger.deployments.get(request.deployment.key)
        new = set(self._broken).difference(recorded.rules if recorded else ())
        # Whether it is the manifest that makes servers move, and not drift.
        self._asked = not options.partial and bool(new or not self._broken)
        self._fixed.update(
            pair
            for pair in self._stayers
            if (options.partial and pair.moves_cold)
            or not (pair.migration or (self._asked and pair.is_replaceable))
        )
        self._named = {
            (name, each.number)
            for name in diff.surplus
            for each in request.groups[name].group.servers
        }
        # The servers that may be dropped and leave their hosts in any case.
        self._leavers: dict[str, list[Pair]] = {n: [] for n in diff.surplus}
        for pair in sorted(diff.pairs, key=_drop_order):
            if self._droppable(pair) and not pair.stays:
                self._leavers[pair.member.group].append(pair)
        # Whether some choice among those has been passed over.
        self._skipped = False
        self._first = self._greedy()
        self._movable = self._linked_groups(rules) if moving else set()
        self._candidates = [
            at
            for at, pair in enumerate(self._stayers)
            if self._may_move(pair) or self._droppable(pair)
        ]

    @property
    def complete(self) -> bool:
        """Whether every choice that there is has been yielded."""
        return self._enumerable and not self._skipped

    @property
    def _enumerable(self) -> bool:
        few = len(self._candidates) <= MOST_CANDIDATES
        return not self._candidates or (few and not self._budget.quick)

    @property
    def undetermined(self) -> list[Pair]:
        """The servers that some choices drop or move, and others do not."""
        stayers = (self._stayers[at] for at in self._candidates)
        return [*itertools.chain(*self._leavers.values()), *stayers]

    @property
    def in_the_way(self) -> tuple[list[str], list[Pair]]:
        """The broken rules, and the servers in them that may not move."""
        names = {name for rule in self._broken for name in rule.members}
        fixed = [pair for pair in self._fixed if pair.member.group in names]
        fixed.sort(key=lambda pair: pair.member)
        return [rule.name for rule in self._broken], fixed

    def __iter__(self) -> Iterator[list[Pair]]:
        """Yield choices, those with the fewest moves first."""
        for leaving in self._choices():
            dropped, moved = self._divide(leaving)
            if self._fixed.isdisjoint(moved):
                yield self._pairs(dropped, moved)

    def _choices(self) -> Iterator[list[int]]:
        first = self._first
        if not self._moves(first) or not self._enumerable:
            yield first
            others = self._all() if self._enumerable else self._wider(first)
            tried = self._signature(first)
            for leaving in others:
                if self._signature(leaving) != tried:
                    yield leaving
            return
        found = {self._signature(each): each for each in self._all()}
        found.pop(self._signature(first), None)
        yield from sorted([first, *found.values()], key=self._moves)

    def exchanges(
        self, pairs: Sequence[Pair], by_host: bool
    ) -> Iterator[list[Pair]]:
        """Yield a choice again, dropping others of the servers that leave.

        Without `by_host`, servers that differ only in their hosts are alike.
        """
        now = dict(zip(self._diff.pairs, pairs, strict=True))
        leaving = {p for p in self._stayers if not now[p].stays}
        pools = {name: list(some) for name, some in self._leavers.items()}
        for pair in filter(leaving.__contains__, self._stayers):
            if self._droppable(pair):
                pools[pair.member.group].append(pair)

        def kind(p: Pair) -> object:
            changes = p.ways, p.interrupted, p.deletes_first, p in self._fixed
            facts = p.zone, p.serving, p.wanted_up, p.adopted, p.loses_data
            moves = p.migration, p.built_from
            return changes, facts, moves, by_host and _position(p)

        ways = []
        for pool in pools.values():
            usual = [pair for pair in pool if now[pair].spec is None]
            rest = [pair for pair in pool if now[pair].spec is not None]
            ways.append(self._drops(usual, rest, kind))
        for some in itertools.islice(itertools.product(*ways), 1, None):
            dropped = set().union(*some)
            moved = leaving - dropped
            if all(now[p].spec or self._may_move(p) for p in moved):
                yield self._pairs(dropped, moved)

    def _drops(
        self,
        usual: list[Pair],
        rest: list[Pair],
        kind: Callable[[Pair], object],
    ) -> list[set[Pair]]:
        """Return the ways to drop as many as `usual`, with that one first."""
        kinds: dict[object, list[Pair]] = {}
        for pair in (*usual, *rest):
            kinds.setdefault(kind(pair), []).append(pair)
        if not usual or not rest or len(kinds) == 1:
            return [set(usual)]
        *others, commonest = sorted(kinds.values(), key=len)
        counts = [range(len(alike) + 1) for alike in others]
        many = math.prod(map(len, counts)) > 2**MOST_CANDIDATES
        if many or self._budget.quick:
            self._skipped = True
            return [set(usual), set([*usual, *rest][-len(usual) :])]
        found = [set(usual)]
        for taken in itertools.product(*counts):
            if 0 <= (more := len(usual) - sum(taken)) <= len(commonest):
                parts = zip([*others, commonest], [*taken, more], strict=True)
                some = {pair for alike, n in parts for pair in alike[:n]}
                found += [some] * (some != found[0])
        return found

    def _linked_groups(self, rules: Sequence[Rule]) -> set[str]:
        pairs = self._diff.pairs
        names = {p.member.group for p in pairs if p.old and p.arrival}
        # Dropping servers can break a spread that holds now.
        names.update(p.member.group for p in self._divide(self._first)[1])
        names.update(name for rule in self._broken for name in rule.members)
        if any(rule.type is RuleType.EXCLUSIVE for rule in self._broken):
            names.update(self._diff.request.groups)
        bound = set(names if self._broken else ())
        hard = [rule.members for rule in rules if not rule.soft]
        for part in connected(hard):
            members = {name for at in part for name in hard[at]}
            if not members.isdisjoint(names):
                bound |= members
        return bound

    def _may_move(self, pair: Pair) -> bool:
        return pair.member.group in self._movable and pair not in self._fixed

    def _droppable(self, pair: Pair) -> bool:
        return (
            pair.spec is not None
            and pair.member.group in self._diff.surplus
            and (pair.member.group, pair.member.number) not in self._named
        )

    def _greedy(self) -> list[int]:
        """Drop the surplus servers, then move those that break a rule."""
        if not self._diff.surplus and not self._broken:
            return []
        stayers, spare = self._stayers, Counter(self._diff.surplus)
        droppable = list(map(self._droppable, stayers))
        free = [pair not in self._fixed for pair in stayers]
        room, leaving = DomainRoom(self._diff.request.cloud, stayers, free), []

        def take(ranking: Ranking, among: Mask) -> None:
            self._budget.check()
            leaving.append(at := ranking.take(among))
            name = stayers[at].member.group
            if droppable[at] and spare[name] > 0:
                spare[name] -= 1
                if not spare[name]:
                    ranking.droppable[ranking.in_group(name)] = False

        rank = {name: at for at, name in enumerate(self._leavers)}
        for part in connected([v.servers.tolist() for v in self._violations]):
            self._budget.check()
            rules = [self._violations[at] for at in part]
            ranking = Ranking(stayers, rules, droppable, free, room)
            for name in sorted(
                ranking.groups & rank.keys(), key=rank.__getitem__
            ):
                members = ranking.in_group(name)
                while spare[name] > len(self._leavers[name]):
                    take(ranking, ranking.droppable & members)
            while (offending := ranking.offending()).any():
                movable = offending & ranking.free
                choices = movable & ranking.live, movable, offending
                take(ranking, next(each for each in choices if each.any()))
        return leaving

    def _wider(self, first: list[int]) -> Iterator[list[int]]:
        """Move one more server, then two, then four."""
        gone = set(first)
        rest = [
            at
            for at in reversed(self._candidates)
            if at not in gone and self._may_move(self._stayers[at])
        ]
        count = 0
        while count < len(rest):
            count = max(1, count * 2)
            yield first + rest[:count]

    def _all(self) -> Iterator[list[int]]:
        found: dict[object, list[int]] = {}
        for size in range(len(self._candidates) + 1):
            for some in itertools.combinations(self._candidates[::-1], size):
                self._budget.check()
                signature = self._signature(some)
                if signature not in found and self._allowed(some):
                    found[signature] = list(some)
        return iter(sorted(found.values(), key=self._moves))

    def _allowed(self, leaving: Sequence[int]) -> bool:
        dropped, moved = self._divide(leaving)
        staying = self._everyone.copy()
        staying[list(leaving)] = False
        return (
            len(dropped) == sum(self._diff.surplus.values())
            and all(map(self._may_move, moved))
            and not any(s.offenders(staying).any() for s in self._hard)
        )

    def _signature(self, leaving: Sequence[int]) -> object:
        """A group's servers in the same position are as good as each other."""
        kinds: Counter[object] = Counter()
        for p in (self._stayers[at] for at in leaving):
            facts = p.member.group, _position(p), p.adopted, p.ways
            free = self._droppable(p), p in self._fixed
            kinds[facts, free, p.built_from] += 1
        return frozenset(kinds.items())

    def _divide(self, leaving: Sequence[int]) -> tuple[set[Pair], set[Pair]]:
        spare = Counter(self._diff.surplus)
        dropped, moved = set(), set()
        pairs = [self._stayers[at] for at in leaving]
        for pair in sorted(pairs, key=lambda pair: pair not in self._fixed):
            if spare[pair.member.group] and self._droppable(pair):
                spare[pair.member.group] -= 1
                dropped.add(pair)
            else:
                moved.add(pair)
        for name, leavers in self._leavers.items():
            dropped.update(leavers[: spare[name]])
        return dropped, moved

    def _moves(self, leaving: Sequence[int]) -> int:
        return len(self._divide(leaving)[1])

    def _pairs(self, dropped: set[Pair], moved: set[Pair]) -> list[Pair]:
        return [
            pair.dropped()
            if pair in dropped
            else pair.needing(Way.MIGRATE, self._why(pair), self._asked)
            if pair in moved
            else pair
            for pair in self._diff.pairs
        ]

    def _why(self, pair: Pair) -> Difference:
        everyone, by_group = self._reasons
        names = by_group.get(pair.member.group, everyone)
        return Difference("rules", None, list(names))

    @functools.cached_property
    def _reasons(self) -> tuple[list[str], dict[str, list[str]]]:
        """The names of the rules that make servers move: all, and by group."""
        rules = self._broken or [violations.rule for violations in self._hard]
        by_group: dict[str, list[str]] = {}
        for rule in rules:
            for name in rule.members:
                by_group.setdefault(name, []).append(rule.name)
        return [rule.name for rule in rules], by_group


def _position(pair: Pair) -> object:
    allocation = pair.old.resources.items() if pair.old else ()
    claim = pair.old and pair.old.claim
    place = pair.host, pair.zone, frozenset(allocation), claim
    # What is attached to a server may keep it from being replaced.
    own = pair.member if pair.resource_diff.attached else None
    return place, pair.serving, pair.wanted_up, pair.migration, own


def _drop_order(pair: Pair) -> tuple[bool, bool, bool, int]:
    """Order servers so that the best ones to drop come first."""
    existed = pair.was is not None
    return pair.adopted, pair.serving, existed, -pair.member.number
