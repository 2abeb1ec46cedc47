"""Ranks the servers that are to leave their hosts next, dropped or moved."""

import functools
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from bayplan.model.cloud import Cloud
from bayplan.model.fleet import HostState
from bayplan.model.resources import Amounts
from bayplan.planner.fit.columns import Columns, Ints, Mask
from bayplan.planner.fit.host_usage import HostUsage
from bayplan.planner.rules.rule_types import Kind
from bayplan.planner.update.diff.pair import Pair
from bayplan.planner.update.violations import Violations


def connected(sets: Sequence[Iterable[Hashable]]) -> list[list[int]]:
    """Divide the sets' positions into parts that share no member."""
    holders: dict[Hashable, list[int]] = {}
    for at, members in enumerate(sets):
        for member in members:
            holders.setdefault(member, []).append(at)
    parts, seen = [], set()
    for first in range(len(sets)):
        if first in seen:
            continue
        seen.add(first)
        part = [first]
        for at in part:
            for member in sets[at]:
                new = [n for n in holders.pop(member, ()) if n not in seen]
                seen.update(new)
                part += dict.fromkeys(new)
        parts.append(sorted(part))
    return parts


class DomainRoom:
    """Chooses where broken affinities gather, so that not all choose alike."""

    def __init__(
        self, cloud: Cloud, stayers: Sequence[Pair], free: Sequence[bool]
    ) -> None:
        self._cloud, self._stayers, self._free = cloud, stayers, free

    @functools.cached_property
    def _usage(self) -> HostUsage:
        return HostUsage.of(self._cloud).fork()

    def gather(self, rule: Violations) -> int | None:
        """Choose a domain with members, and count the others' room as used.

        It has those that may not move, room for the rest, and the most.
        """
        level, servers = rule.level, rule.servers.tolist()
        inside: dict[int, list[int]] = {}
        for at, domain in zip(servers, rule.domains.tolist(), strict=True):
            inside.setdefault(domain, []).append(at)
        inside.pop(level.unlabelled, None)
        if len(inside) < 2:
            return None
        largest: dict[str, int] = {}
        for at in servers:
            for name, amount in self._room(at).items():
                largest[name] = max(amount, largest.get(name, 0))

        def rank(domain: int) -> tuple[int, bool, int, int, int]:
            there = inside[domain]
            places = int(self._places(largest, level.hosts_in(domain)).sum())
            fixed = sum(not self._free[at] for at in there)
            enough = places + len(there) >= len(servers)
            return fixed, enough, len(there), places, -domain

        best = max(inside, key=rank)
        hosts = level.hosts_in(best)
        for at in sorted(set(servers).difference(inside[best])):
            room = self._room(at)
            host = hosts[self._places(room, hosts).argmax()]
            self._usage.claim(room, int(host))
        return best

    def _room(self, at: int) -> Amounts:
        old = self._stayers[at].old
        return old.resources if old else {}

    def _places(self, room: Amounts, hosts: Ints) -> Ints:
        places: Ints = self._in_service[hosts] * np.int64(len(self._stayers))
        for name in filter(room.get, room):
            fitting = self._usage.free(name)[hosts] // room[name]
            places = np.minimum(places, fitting)
        return np.maximum(places, 0)

    @functools.cached_property
    def _in_service(self) -> Mask:
        return Columns(self._cloud.fleet).in_state(HostState.UP)


class _Scores:
    """One rule's part in the ranking of the classes that it binds."""

    def __init__(
        self, rule: Violations, rows: dict[int, int], home: int | None
    ) -> None:
        self.rule, self._home = rule, home
        # Each class, and the row of one of its servers in the rule.
        self._classes = np.array(list(rows), np.int64)
        self._rows = np.array(list(rows.values()), np.int64)
        self._domains = rule.domains[self._rows]
        # The domains that have members, and how many each has now.
        known, self._counts = np.unique(rule.domains, return_counts=True)
        self._slots = np.searchsorted(known, rule.domains)
        self._home_slot = np.searchsorted(known, home or 0)
        self._offending = np.zeros(len(rows), np.int64)
        self._crowding = np.zeros(len(rows), np.int64)

    def remove(self, row: int) -> None:
        self.rule.remove(row)
        self._counts[self._slots[row]] -= 1

    def update(self, scores: Ints) -> None:
        rule, classes = self.rule, self._classes
        if self._home is not None and self._counts[self._home_slot]:
            offending = (self._domains != self._home).astype(np.int64)
        else:
            offending = rule.misplaced(self._rows).astype(np.int64)
        scores[int(rule.rule.soft), classes] += offending - self._offending
        self._offending = offending
        if rule.kind in (Kind.CAP, Kind.SPREAD):
            crowding = self._counts[self._slots[self._rows]]
            scores[2, classes] += crowding - self._crowding
            self._crowding = crowding


class Ranking:
    """Covers the servers of some rules, and is updated as each one leaves.

    Servers that no rule tells apart form a class, and the masks are by class.
    """

    def __init__(
        self,
        stayers: Sequence[Pair],
        rules: Sequence[Violations],
        droppable: Sequence[bool],
        free: Sequence[bool],
        room: DomainRoom,
    ) -> None:
        self._stayers = stayers
        # By server: each of its rules, and its row there.
        self._rows: dict[int, list[tuple[int, int]]] = {}
        places: dict[int, list[tuple[int, int]]] = {}
        for number, rule in enumerate(rules):
            rule.count_all()
            table = np.transpose([rule.servers, rule.domains, rule.sides])
            for row, (at, domain, side) in enumerate(table.tolist()):
                self._rows.setdefault(at, []).append((number, row))
                places.setdefault(at, []).append((domain, side))
        classes: dict[Hashable, list[int]] = {}
        in_turn = sorted(places, key=self._tie_break)
        for at in in_turn:
            pair = stayers[at]
            facts = droppable[at], free[at], pair.adopted, pair.moves_cold
            kind = pair.member.group, facts, tuple(places[at])
            classes.setdefault(kind, []).append(at)
        # The servers of each class. The last is the next to leave.
        self._queues = list(classes.values())
        heads = [queue[-1] for queue in self._queues]
        pairs = [stayers[at] for at in heads]
        self._names = np.array([p.member.group for p in pairs], np.str_)
        self.groups = {pair.member.group for pair in pairs}
        self.droppable = np.array([droppable[at] for at in heads], np.bool_)
        self.free = np.array([free[at] for at in heads], np.bool_)
        self.live = np.array([not p.moves_cold for p in pairs], np.bool_)
        self._made = np.array([not p.adopted for p in pairs], np.bool_)
        self._left = np.ones(len(heads), np.bool_)
        self._turn = {at: n for n, at in enumerate(in_turn)}
        self._next = np.array([self._turn[at] for at in heads], np.int64)
        rows: list[dict[int, int]] = [{} for _ in rules]
        for each, at in enumerate(heads):
            for number, row in self._rows[at]:
                rows[number][each] = row
        # Broken hard rules, broken soft rules and crowding.
        self._scores = np.zeros((3, len(heads)), np.int64)
        self._rules = []
        for rule, own in zip(rules, rows, strict=True):
            gathers = rule.kind is Kind.TOGETHER and not rule.rule.soft
            home = room.gather(rule) if gathers else None
            self._rules.append(_Scores(rule, own, home))
            self._rules[-1].update(self._scores)

    def in_group(self, name: str) -> Mask:
        found: Mask = self._names == name
        return found

    def offending(self) -> Mask:
        """Return the classes whose servers break a hard rule."""
        found: Mask = self._left & (self._scores[0] > 0)
        return found

    def take(self, among: Mask) -> int:
        """Take the best server to leave, and return its place in the list."""
        found = np.flatnonzero(among & self._left)
        hard, soft, crowding = self._scores
        keys = hard, self.droppable, self._made, soft, crowding, self._next
        for key in keys:
            if len(found) > 1:
                values = key[found]
                found = found[values == values.max()]
        queue = self._queues[best := int(found[0])]
        at = queue.pop()
        if queue:
            self._next[best] = self._turn[queue[-1]]
        else:
            self._left[best] = False
        for number, row in self._rows[at]:
            self._rules[number].remove(row)
            self._rules[number].update(self._scores)
        return at

    def _tie_break(self, at: int) -> tuple[bool, int, int]:
        pair = self._stayers[at]
        return not pair.serving, pair.member.number, -at
