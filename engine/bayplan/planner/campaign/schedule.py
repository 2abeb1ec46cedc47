"""Plans one wave after another, each on the cloud that the last leaves."""

import copy
import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

from bayplan.model.awkward import Way
from bayplan.model.campaign import Campaign
from bayplan.model.moves import MovePlan, Purpose, Stranded
from bayplan.planner import unchecked
from bayplan.planner.budget import Budget
from bayplan.planner.campaign.scope import Scope, Service
from bayplan.planner.campaign.selection import Selection, moves_once
from bayplan.planner.moves import (
    awkward,
    bending,
    in_place,
    results,
    search,
    stranded_servers,
)
from bayplan.planner.moves.search_inputs import SearchInputs
from bayplan.planner.moves.search_state import SearchState
from bayplan.planner.moves.task import Task

# The longest that the thorough search spends on one host.
_SECONDS_FOR_A_HOST = 10.0
_LATE = "was not reached within the time limit"


class Strategy(NamedTuple):
    # Whether to fill hosts tightly. None follows the cloud's own policy.
    pack: bool | None
    # How many servers may move twice, only to make waves larger.
    detours: int = 0
    # The same for a wave that finds no room on any finished host.
    opening: float = math.inf
    # The services, by first host, that take servers as if they were finished.
    last: frozenset[int] = frozenset()


class _Failure(NamedTuple):
    task: Task
    servers: list[Stranded]
    # Whether some server has to stay, in any plan.
    proved: bool


class Schedule:
    def __init__(
        self,
        inputs: SearchInputs,
        scope: Scope,
        campaign: Campaign,
        budget: Budget,
        strategy: Strategy,
    ) -> None:
        self._campaign, self._budget = campaign, budget
        self._pack, self._detours, self._opening, self._last = strategy
        # A rule is bent only for a host that could not be emptied otherwise.
        self._options = inputs.move_options
        if self._options.bend:
            strict = dataclasses.replace(self._options, bend=frozenset())
            inputs = SearchInputs(inputs.cloud, strict)
        self.staying = set(scope.staying)
        # How many servers went to unfinished hosts, for want of any other.
        self.opened_with = 0
        # Those of the cloud as the waves so far leave it.
        self._start = self.inputs = inputs
        # A drain for each wave.
        self.parts: list[MovePlan] = []
        # By its place among those: what a wave spent of `Strategy.detours`.
        self.spent: dict[int, int] = {}
        # The services that are in no wave, and why, if that is known.
        self.waiting = dict(scope.services)
        self._failed: dict[Service, _Failure] = {}
        # Those that a thorough search has failed to empty, at any time.
        self._searched: set[Service] = set()
        self.unchecked: list[Service] = []
        self.out_of_time = False
        while self.waiting and budget.left > 0:
            staying = len(self.staying)
            if state := self._next_wave():
                self._add(state)
            elif len(self.staying) == staying:
                if not self._last:
                    break
                self._last = frozenset()
        self.out_of_time |= bool(self.waiting) and budget.left <= 0

    @property
    def score(self) -> tuple[int, int, int, int]:
        """Less is better."""
        return (
            len(self.waiting) + len(self.unchecked),
            sum(len(each.servers) for p in self.parts for each in p.downtime),
            len(self.parts),
            sum(len(part.moves) for part in self.parts),
        )

    def skip_the_rest(self, scope: Scope) -> None:
        """Say why each host that is in no wave was left out."""
        for service in self.waiting.values():
            if failure := self._failed.get(service):
                scope.strand(service, *failure)
            else:
                scope.skip(service, "time-limit", _LATE, proved=False)
        for service in self.unchecked:
            why = "has servers to shelve, whose new cells cannot be checked"
            scope.skip(service, "unchecked", why, proved=False)

    def _next_wave(self) -> SearchState | None:
        due = {h: s for h, s in self.waiting.items() if h not in self._last}
        if not due:
            return None
        wave = Selection(
            self.inputs,
            due,
            self.staying,
            self._campaign,
            self._budget,
            self._pack,
        )
        if self._detours and wave.can_open_without_detours():
            wave.fill_gaps_first(self._detours)
        wave.fill()
        if not wave:
            # No finished host has room, so some servers have to move twice.
            wave.fill(self._opening)
            if not wave and self._opening < math.inf:
                wave.fill(math.inf)
            self.opened_with = max(self.opened_with, wave.detours)
        elif self._detours:
            wave.fill(self._detours)
            self.spent[len(self.parts)] = wave.detours
            self._detours -= min(wave.detours, self._detours)
        if state := wave.result():
            return state
        return self._one_service([self.waiting[host] for host in wave.order])

    def _one_service(self, services: list[Service]) -> SearchState | None:
        """Empty any one of them, by the mildest means that will do.

        Other servers make room. Failing that, some are added to `staying`, or
        else a rule is bent.
        """
        quick = self._quick()
        for service in self._cheapest_first(services):
            if self._budget.left <= 0:
                return None
            if state := self._drained(service, quick):
                return state
        undecided = [s for s in services if not self._failed[s].proved]
        again = [each for each in undecided if each in self._searched]
        new = [each for each in undecided if each not in self._searched]
        if state := self._thoroughly(new):
            return state
        if self._stop_in_place(services):
            return None
        return (
            self._stopping_cold_movers(services)
            or self._bending(services)
            or self._thoroughly(again)
        )

    def _thoroughly(self, services: list[Service]) -> SearchState | None:
        for at, service in enumerate(() if self._budget.quick else services):
            if (left := self._budget.left) <= 0:
                return None
            self._searched.add(service)
            share = min(left / (len(services) - at), _SECONDS_FOR_A_HOST)
            if state := self._drained(service, self._budget.part(share)):
                return state
        return None

    def _stop_in_place(self, services: list[Service]) -> bool:
        before = len(self.staying)
        for service in services:
            task, servers, _ = self._failed[service]
            if len(keys := in_place.among(task, servers)) == len(servers):
                self.staying.update(keys)
            elif self.parts and self._budget.left > 0:
                self.staying.update(self._stopped_at_first(service))
        return len(self.staying) > before

    def _stopped_at_first(self, service: Service) -> tuple[str, ...]:
        """Return those that a drain before any wave would stop in place.

        A rule held them then, though now they may seem only to lack room.
        """
        task = Task(self._start, list(map(self._start.name, service)))
        if not any(in_place.is_chosen(task, key) for key in task.to_place):
            return ()
        state = search.solve(task, self._quick()).state
        servers = [
            stranded_servers.explained(state, key, True)
            for key in state.waiting()
        ]
        keys = in_place.among(task, servers)
        return keys if len(keys) == len(servers) else ()

    def _stopping_cold_movers(
        self, services: list[Service]
    ) -> SearchState | None:
        """Leave the room to the servers that may not be stopped in place."""
        for service in services:
            failure = self._failed[service]
            task, options = failure.task, self.inputs.move_options
            keys = {
                key
                for key in task.to_place
                if key in self.staying
                or (task.must_stop(key) and in_place.is_chosen(task, key))
            }
            if not any(task.allowed(key).any() for key in keys):
                continue
            chosen = options.chosen | {(key, Way.STOP) for key in keys}
            inputs = copy.copy(self.inputs)
            inputs.move_options = dataclasses.replace(options, chosen=chosen)
            rest = Task(inputs, list(map(inputs.name, service)))
            found = search.solve(rest, self._quick())
            if keys.issuperset(found.state.waiting()):
                self.staying.update(found.state.waiting())
                return found.state
            # As in `_drained`, an earlier wave might have taken the room.
            if self.parts or found.least.stranded <= len(keys):
                self._failed[service] = failure._replace(proved=False)
        return None

    def _bending(self, services: list[Service]) -> SearchState | None:
        for service in services if self._options.bend else ():
            if self._budget.left <= 0:
                return None
            names = list(map(self.inputs.name, service))
            cloud, options = self.inputs.cloud, self._options
            state = bending.solve(cloud, names, options, self._quick()).state
            if self.staying.issuperset(state.waiting()):
                return state
        return None

    def _drained(self, service: Service, budget: Budget) -> SearchState | None:
        task = self._task(service)
        staying = len(self.staying.intersection(task.to_place))
        found = search.solve(task, budget, any_plan=not staying)
        if self.staying.issuperset(keys := found.state.waiting()):
            return found.state
        self.out_of_time |= found.out_of_time
        proved = found.least.stranded > staying
        others = self._others_may_stay(task, keys)
        if proved and self.parts:
            # An earlier wave might have taken the room that it needs.
            first = Task(self._start, list(map(self._start.name, service)))
            at_first = search.solve(first, budget, any_plan=not staying)
            proved = at_first.least.stranded > staying
            others |= self._others_may_stay(first, at_first.state.waiting())
        fewest = proved and len(keys) <= found.least.stranded
        proved = proved and not others
        servers = [
            stranded_servers.explained(found.state, key, fewest)
            for key in keys
            if key not in self.staying
        ]
        self._failed[service] = _Failure(self._task(service), servers, proved)
        return None

    def _others_may_stay(self, task: Task, keys: list[str]) -> bool:
        """Say whether a rule might hold others, to be stopped, instead."""
        rules = task.inputs.rules
        return any(
            in_place.is_chosen(task, key)
            and any(rule.hard for rule in (*rules.of(key), *rules.exclusive))
            for key in task.to_place.keys() - keys
        )

    def _quick(self) -> Budget:
        quick = copy.copy(self._budget)
        quick.quick = True
        return quick

    def _task(self, service: Service) -> Task:
        return Task(self.inputs, [self.inputs.name(host) for host in service])

    def _cheapest_first(self, services: list[Service]) -> Iterator[Service]:
        """Put last those with servers that should move only once."""
        costly = []
        for service in services:
            state = SearchState(self._task(service))
            if any(moves_once(state, key) for key in state.waiting()):
                costly.append(service)
            else:
                yield service
        yield from costly

    def _add(self, state: SearchState) -> None:
        cloud, options = self.inputs.cloud, self.inputs.move_options
        part = _as_plan(state)
        if unchecked.arrivals(cloud, part.steps):
            safe = results.verified(cloud, part)
            if not safe.steps:
                self._leave_out_shelving(part)
                return
            part = safe
        self.parts.append(part)
        self._failed, self.out_of_time = {}, False
        for name in part.vacated:
            self.waiting.pop(cloud.fleet.position[name], None)
        self.inputs = SearchInputs(results.after(cloud, part.moves), options)

    def _leave_out_shelving(self, part: MovePlan) -> None:
        """Shelve no server whose arrival Nova might then refuse."""
        cloud = self.inputs.cloud
        doubtful = {step.key for step in unchecked.arrivals(cloud, part.steps)}
        shelved = [move for move in part.moves if move.shelved]
        risked = [move for move in shelved if move.key in doubtful] or shelved
        names = {move.source for move in risked}.intersection(part.vacated)
        hosts = {cloud.fleet.position[n] for n in names or part.vacated if n}
        for first, service in list(self.waiting.items()):
            if hosts.intersection(service):
                self.unchecked.append(self.waiting.pop(first))


def _as_plan(state: SearchState) -> MovePlan:
    """Return a wave's drain. The servers that do not move stay in place."""
    task, keys = state.task, state.waiting()
    plan = results.of_moves(Purpose.DRAIN, state)
    stops = in_place.stops(task.cloud, keys, len(plan.steps) + 1, ())
    plan = dataclasses.replace(
        plan,
        steps=(*plan.steps, *stops),
        downtime=(*plan.downtime, *in_place.downtime(stops)),
        in_place=tuple(keys),
        bent=results.bent(task.cloud, plan),
    )
    staying = [stranded_servers.explained(state, key, True) for key in keys]
    return dataclasses.replace(
        plan, awkward=awkward.listed(task, plan, staying)
    )
