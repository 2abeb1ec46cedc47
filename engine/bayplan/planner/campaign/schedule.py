"""Plans one wave after another, each on the cloud that the last leaves."""

import copy
import math
from collections.abc import Iterator
from typing import NamedTuple

from bayplan.model.campaign import Campaign
from bayplan.model.moves import MovePlan, Purpose, Stranded
from bayplan.planner import unchecked
from bayplan.planner.budget import Budget
from bayplan.planner.campaign import ways_out
from bayplan.planner.campaign.scope import Scope, Service
from bayplan.planner.campaign.selection import Selection, moves_once
from bayplan.planner.moves import results, search, stranded_servers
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


class _Failure(NamedTuple):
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
        self._pack, self._detours = strategy
        self._bend, self._staying = scope.bend, scope.staying
        # Those of the cloud as the waves so far leave it.
        self._start = self.inputs = inputs
        # A drain for each wave.
        self.parts: list[MovePlan] = []
        # The services that are in no wave, and why, if that is known.
        self.waiting = dict(scope.services)
        self._failed: dict[Service, _Failure] = {}
        self.unchecked: list[Service] = []
        self.out_of_time = False
        while self.waiting and budget.left > 0:
            if not (state := self._next_wave()):
                break
            self._add(state)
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
        wave = Selection(
            self.inputs,
            self.waiting,
            self._campaign,
            self._budget,
            self._pack,
            self._staying,
        )
        wave.fill()
        if not wave:
            # No finished host has room, so some servers have to move twice.
            wave.fill(math.inf)
        elif self._detours:
            wave.fill(self._detours)
            self._detours -= min(wave.detours, self._detours)
        if state := wave.result():
            return state
        services = [self.waiting[host] for host in wave.order]
        return self._one_service(services) or self._last_resort(services)

    def _last_resort(self, services: list[Service]) -> SearchState | None:
        """Bend a rule or stop servers, for one service to a wave."""
        for service in services:
            if self._budget.left <= 0 or service not in self._failed:
                return None
            task, stranded = self._task(service), self._failed[service].servers
            if ways_out.could_help(task, stranded, self._bend):
                hosts = [self.inputs.name(host) for host in service]
                seconds = min(self._budget.left / 2, _SECONDS_FOR_A_HOST)
                if state := ways_out.last_resort(
                    task, hosts, self._bend, self._budget.part(seconds)
                ):
                    return state
        return None

    def _one_service(self, services: list[Service]) -> SearchState | None:
        """Empty any one of them, moving other servers to make room."""
        undecided, quick = [], self._quick()
        for service in self._cheapest_first(services):
            if self._budget.left <= 0:
                return None
            if state := self._drained(service, quick):
                return state
            if not self._failed[service].proved:
                undecided.append(service)
        for at, service in enumerate(() if self._budget.quick else undecided):
            if (left := self._budget.left) <= 0:
                return None
            share = min(left / (len(undecided) - at), _SECONDS_FOR_A_HOST)
            if state := self._drained(service, self._budget.part(share)):
                return state
        return None

    def _drained(self, service: Service, budget: Budget) -> SearchState | None:
        found = search.solve(self._task(service), budget, any_plan=True)
        if not (keys := found.state.waiting()):
            return found.state
        self.out_of_time |= found.out_of_time
        proved = found.least.stranded > 0
        if proved and self.parts:
            # An earlier wave might have taken the room that it needs.
            task = Task(self._start, list(map(self._start.name, service)))
            at_first = search.solve(task, budget, any_plan=True)
            proved = at_first.least.stranded > 0
        fewest = proved and len(keys) <= found.least.stranded
        self._failed[service] = _Failure(
            [stranded_servers.explained(found.state, k, fewest) for k in keys],
            proved,
        )
        return None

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
        part = ways_out.wave(state, results.of_moves(Purpose.DRAIN, state))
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
