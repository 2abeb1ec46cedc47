"""CP-SAT over moves, which can prove that no plan is better.

Servers move in waves, and during a wave they take room at both ends. With no
waves they arrive in an instant: no plan beats that, and one usually equals it.
It does not know which cells Nova chooses, so its waves are no plan until
`SearchState` admits them.

OR-Tools is slow to import, so this module is imported only when it is needed.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from ortools.sat.python import cp_model

from bayplan.model.fleet import HOST
from bayplan.model.hardware.claim import Claim
from bayplan.model.sharing import UNSHARED
from bayplan.planner.budget import Budget
from bayplan.planner.fit.columns import Level
from bayplan.planner.fit.cp_sat import add_pools
from bayplan.planner.fit.host_usage import NOWHERE
from bayplan.planner.moves.guests.exact_cells import HostCells
from bayplan.planner.moves.search_state import Score, SearchState
from bayplan.planner.moves.task import Task
from bayplan.planner.placement.exact import new_solver
from bayplan.planner.rules.domain_counts import DomainCounts
from bayplan.planner.rules.instances import RuleInstance
from bayplan.planner.rules.rule_types import Kind

_Sum = cp_model.LinearExpr.sum
_Count = cp_model.LinearExpr | int


class Solution(NamedTuple):
    # Each server's host, after each wave.
    waves: list[dict[str, int]]
    score: Score
    optimal: bool


class _Flow(NamedTuple):
    """Each is 0 or 1, for one server, domain and wave."""

    enters: _Count
    during: _Count
    after: _Count


class Model:
    """Only the servers in `choices` move, and only to the hosts given.

    Where its answer is to be a `proof`, it ignores inferred usage.
    """

    def __init__(
        self,
        task: Task,
        choices: Mapping[str, Sequence[int]],
        waves: int,
        budget: Budget,
        proof: bool,
    ) -> None:
        self._task, self._state, self._budget = task, SearchState(task), budget
        self._model, self._instant = cp_model.CpModel(), not waves
        self._hosts = task.inputs.columns.level(HOST)
        self._waves = range(max(1, waves))
        self._at = {k: self._places(k, hosts) for k, hosts in choices.items()}
        self._flows: dict[tuple[Level, int], dict[int, dict[str, _Flow]]] = {}
        rules = task.inputs.rules
        own = (instance for key in choices for instance in rules.of(key))
        instances = dict.fromkeys([*own, *rules.exclusive])
        # Those that leave and come back, to be given other cells.
        self._returning: list[_Count] = []
        self._unmoved: dict[str, _Count] = {}
        for wave in self._waves:
            self._keep_sums(wave)
            self._keep_hardware(wave, proof)
        for instance in (instance for instance in instances if instance.hard):
            budget.check()
            self._keep(instance)
        self._score = self._objective()

    def start_from(self, start: SearchState) -> None:
        for key, places in self._at.items():
            for host, there in places[-1].items():
                assert isinstance(there, cp_model.IntVar)
                self._model.add_hint(there, host == start.where(key))

    def solve(self, effort: float) -> Solution | None:
        solver = new_solver(effort, self._budget)
        solver.parameters.linearization_level = 2
        status = solver.solve(self._model)
        if status not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
            return None

        def chosen(places: Mapping[int, _Count]) -> int:
            return next(h for h, v in places.items() if solver.value(v))

        waves = [
            {key: chosen(at[wave + 1]) for key, at in self._at.items()}
            for wave in self._waves
        ]
        score = Score(*map(solver.value, self._score))
        return Solution(waves, score, status == cp_model.OPTIMAL)

    def exclude(self, solution: Solution) -> None:
        """Have some server with cells or devices go another way."""
        same = [
            self._at[key][wave][host]
            for wave, hosts in enumerate(solution.waves, 1)
            for key, host in hosts.items()
            if self._task.inputs.uses_hardware(key)
        ]
        self._model.add(_Sum(same) < len(same))

    def _places(
        self, key: str, hosts: Sequence[int]
    ) -> list[dict[int, _Count]]:
        """Return whether it is on each host, at first and after each wave."""
        self._budget.check()
        home = self._task.inputs.home(key)
        room, demand = self._task.allocation(key), self._task.demand(key)
        returns = home in hosts and demand.items() <= room.items()
        places: list[dict[int, _Count]] = [{home: 1}]
        for _ in self._waves:
            now = {h: self._model.new_bool_var("") for h in {home, *hosts}}
            self._model.add_exactly_one(now.values())
            if not returns:
                self._model.add(now[home] <= places[-1][home])
            places.append(dict(now))
        return places

    def _flow(self, level: Level, wave: int) -> dict[int, dict[str, _Flow]]:
        """Return the servers that may be in each domain in a wave."""
        if (level, wave) not in self._flows:
            found = self._flows[level, wave] = {}
            for key, at in self._at.items():
                self._budget.check()
                before, after = (
                    _by_domain(level, places) for places in at[wave : wave + 2]
                )
                for domain, there in after.items():
                    flow = self._passage(before.get(domain, 0), there)
                    found.setdefault(domain, {})[key] = flow
        return self._flows[level, wave]

    def _passage(self, before: _Count, after: _Count) -> _Flow:
        enters: _Count
        if isinstance(before, int):
            enters = 0 if before else after
        else:
            enters = self._model.new_bool_var("")
            self._model.add(enters >= after - before)
        during = after if self._instant else before + enters
        return _Flow(enters, during, after)

    def _limit(
        self, load: _Count, most: int, entries: Sequence[_Count], over: bool
    ) -> None:
        """Keep a limit or, if it is `over` at first, keep it on any entry."""
        if not (entries := [e for e in entries if not isinstance(e, int)]):
            return
        kept = self._model.add(load <= most)
        if over:
            entered = self._model.new_bool_var("")
            for enters in entries:
                self._model.add(enters <= entered)
            kept.only_enforce_if(entered)

    def _keep_sums(self, wave: int) -> None:
        task, shared = self._task, self._task.inputs.usage.shared
        pooled: dict[str, list[tuple[int, _Count]]] = {n: [] for n in shared}
        for host, flows in self._flow(self._hosts, wave).items():
            self._budget.check()
            existing = [key for key in flows if task.inputs.home(key) == host]
            rooms = {key: task.demand(key) for key in flows}
            rooms.update((key, task.allocation(key)) for key in existing)
            for name in sorted(set().union(*rooms.values())):
                users = [key for key in flows if name in rooms[key]]
                load = cp_model.LinearExpr.weighted_sum(
                    [flows[key].during for key in users],
                    [rooms[key][name] for key in users],
                )
                free = int(task.inputs.usage.free(name)[host])
                most = free + sum(rooms[key].get(name, 0) for key in existing)
                if name in shared and shared[name].pool_of[host] != UNSHARED:
                    pooled[name].append((host, load - (most - free)))
                    continue
                entries = [flows[key].enters for key in users]
                self._limit(load, most, entries, over=free < 0)
        for name, loads in pooled.items():
            add_pools(self._model, shared[name], loads)

    def _keep_hardware(self, wave: int, proof: bool) -> None:
        inputs = self._task.inputs
        for host, flows in self._flow(self._hosts, wave).items():
            if not (keys := list(filter(inputs.uses_hardware, flows))):
                continue
            self._budget.check()
            state = inputs.hardware(host)
            if not state.hardware or (proof and not state.hardware.exact):
                continue
            cells = HostCells(self._model, state)
            for key in keys:
                there = flows[key].during
                if inputs.home(key) == host:
                    unmoved = self._still_at_home(key, wave)
                    cells.leave(inputs.claim(key) or Claim(), 1 - unmoved)
                    there = there - unmoved
                if guest := inputs.guest(key):
                    cells.arrive(guest, there, self._task.kept_page(key))
            cells.limit()

    def _still_at_home(self, key: str, wave: int) -> _Count:
        """Return whether it has its first cells. Ask for each wave in turn."""
        home, at = self._task.inputs.home(key), self._at[key]
        unmoved: _Count = 1
        if self._instant or wave:
            unmoved = self._model.new_bool_var("")
            there = at[max(1, wave)][home]
            self._model.add(unmoved <= there)
            if self._instant:
                self._returning.append(there - unmoved)
            else:
                self._model.add(unmoved <= self._unmoved[key])
                self._model.add(unmoved >= self._unmoved[key] + there - 1)
        self._unmoved[key] = unmoved
        return unmoved

    def _keep(self, instance: RuleInstance) -> None:
        counts = self._state.counts(instance)
        if instance.holds_at_end:
            initial = self._state.initial_excess(instance)
            self._model.add(self._excess(counts) <= initial)
            if instance.nova_affinity:
                self._keep_nova_affinity(instance)
            return
        broken = counts.broken_domains()
        for wave in self._waves:
            for domain, sides in self._sides(counts, wave).items():
                for side, (_, flows) in sides.items():
                    capped = counts.kind is Kind.CAP
                    competitors = [
                        count
                        for other, (fixed, theirs) in sides.items()
                        if capped or other != side
                        for count in (fixed, *(f.during for f in theirs))
                    ]
                    self._limit(
                        _Sum(competitors),
                        instance.limit if capped else 0,
                        [flow.enters for flow in flows],
                        over=not capped or domain in broken,
                    )

    def _keep_nova_affinity(self, instance: RuleInstance) -> None:
        """Each member moves once at most, and to where all the others are."""
        home = self._task.inputs.home
        placed = [k for k in instance.sides if home(k) != NOWHERE]
        for key in (key for key in placed if key in self._at):
            entries = []
            for wave in self._waves:
                for host, flows in self._flow(self._hosts, wave).items():
                    if key not in flows:
                        continue
                    entries.append(enters := flows[key].enters)
                    for other in placed:
                        fixed = other not in self._at and home(other) == host
                        there = flows[other].after if other in flows else fixed
                        self._model.add(enters <= there)
            self._model.add(_Sum(entries) <= 1)

    def _sides(
        self, counts: DomainCounts, wave: int
    ) -> dict[int, dict[int, tuple[int, list[_Flow]]]]:
        """By domain and side: how many cannot move, and those that can."""
        instance, level = counts.instance, counts.level
        exclusive, found = counts.kind is Kind.EXCLUSIVE, {}
        everyone = self._flow(level, wave)
        for domain in sorted(
            {*everyone, *counts.by_domain} - {level.unlabelled}
        ):
            flows = everyone.get(domain, {})
            keys = [key for key in instance.sides if key in flows]
            if not keys and domain not in counts.by_domain:
                continue
            fixed, moving = (counts.sides_in(domain), dict[int, list[_Flow]]())
            for key in flows if exclusive else keys:
                side = instance.sides.get(key, 1)
                moving.setdefault(side, []).append(flows[key])
                if self._state.domain(level, key) == domain:
                    fixed[side] -= 1
            found[domain] = {
                side: (fixed.get(side, 0), moving.get(side, []))
                for side in sorted({*fixed, *moving})
            }
        return found

    def _excess(self, counts: DomainCounts) -> _Count:
        """Express DomainCounts.excess after the last wave."""
        instance, last = counts.instance, self._waves[-1]
        inside = {
            domain: [
                _Sum([fixed, *(flow.after for flow in flows)])
                for fixed, flows in sides.values()
            ]
            for domain, sides in self._sides(counts, last).items()
        }
        movers = [key for key in instance.sides if key in self._at]
        new = [key for key in movers if NOWHERE in self._at[key][0]]
        most = counts.total + len(new)
        total = most - _Sum([self._at[key][-1][NOWHERE] for key in new])
        members = {
            domain: sides[0] if counts.kind is Kind.EXCLUSIVE else _Sum(sides)
            for domain, sides in inside.items()
        }
        unlabelled = total - _Sum(list(members.values()))
        if counts.kind is Kind.CAP:
            top = instance.limit
            over = [self._beyond(n - top, most) for n in members.values()]
            return unlabelled + _Sum(over)
        if counts.kind is Kind.TOGETHER:
            return unlabelled + self._all_but_one(list(members.values()), most)
        if counts.kind is Kind.SPREAD:
            floors = counts.floors(len(new))
            floor = self._model.new_int_var(0, floors[-1], "")
            peak = floor + instance.limit
            over = [self._beyond(n - peak, most) for n in members.values()]
            owed = [n for d, n in members.items() if counts.spread_over[d]]
            under = _Sum([self._beyond(floor - n, most) for n in owed])
            empty = int(np.count_nonzero(counts.spread_over)) - len(owed)
            under += floor * empty
            worse = self._beyond(under, most)
            self._model.add(worse >= unlabelled + _Sum(over))
            return worse
        most = len(self._task.cloud.servers) + most
        minorities = (self._all_but_one(s, most) for s in inside.values())
        return unlabelled + _Sum(list(minorities))

    def _beyond(self, amount: _Count, most: int) -> cp_model.IntVar:
        """Return a variable that is at least the amount, and at least 0."""
        beyond = self._model.new_int_var(0, most, "")
        self._model.add(beyond >= amount)
        return beyond

    def _all_but_one(self, counts: Sequence[_Count], most: int) -> _Count:
        if len(counts) < 2:
            return 0
        kept = [self._model.new_bool_var("") for _ in counts]
        self._model.add_exactly_one(kept)
        pairs = zip(counts, kept, strict=True)
        return _Sum([self._beyond(n - most * k, most) for n, k in pairs])

    def _objective(self) -> tuple[_Count, _Count, _Count]:
        task, home = self._task, self._task.inputs.home
        at, keys = self._at, task.to_place
        stranded = _Sum([at[k][-1][home(k)] if k in at else 1 for k in keys])
        repairs = list(map(self._state.counts, task.to_repair))
        excess = _Sum(list(map(self._excess, repairs)))
        moves = _Sum(
            [
                flow.enters
                for wave in self._waves
                for flows in self._flow(self._hosts, wave).values()
                for key, flow in flows.items()
                if home(key) != NOWHERE
            ]
        )
        per_excess = len(self._at) * len(self._waves) + 1
        if self._returning:
            moves += 2 * _Sum(self._returning)
            per_excess += len(self._returning)
        worst = sum(len(c.instance.sides) + c.total for c in repairs) + 1
        self._model.minimize((stranded * worst + excess) * per_excess + moves)
        return stranded, excess, moves


def _by_domain(level: Level, places: dict[int, _Count]) -> dict[int, _Count]:
    found: dict[int, _Count] = {}
    for host, there in places.items():
        if host != NOWHERE:
            domain = int(level.codes[host])
            found[domain] = found[domain] + there if domain in found else there
    return found
