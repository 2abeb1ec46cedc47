"""Tries to plan one selection of servers to delete, move and create."""

from collections.abc import Iterator

from bayplan.model.plan import Way
from bayplan.model.plan_options import PlanOptions
from bayplan.model.step import Action, Step
from bayplan.planner.budget import Budget
from bayplan.planner.placement import search
from bayplan.planner.placement.problem import Layout, Problem, Verdict
from bayplan.planner.refusal import explain, hardware
from bayplan.planner.refusal.explain import Explanation
from bayplan.planner.request import check_flavor, check_image, check_ports
from bayplan.planner.update import refusals
from bayplan.planner.update.order import exhaustive, new_servers, sequence
from bayplan.planner.update.order.limits import Limits
from bayplan.planner.update.order.search_state import Arrival, SearchState
from bayplan.planner.update.order.target_hosts import (
    TargetHosts,
    layout_in_free_room,
)
from bayplan.planner.update.order.target_state import TargetState
from bayplan.planner.update.resources import handover
from bayplan.planner.update.steps import ordering


class Attempt:
    """After `run`, it has `steps`, is `impossible`, or is undecided."""

    def __init__(
        self, target: TargetState, options: PlanOptions, budget: Budget
    ) -> None:
        self.target, pairs = target, target.pairs
        self._options, self._budget = options, budget
        self.arrivals: list[Arrival] = []
        self.steps: tuple[Step, ...] | None = None
        # Whether there is no layout, whatever the order.
        self.unplaceable = False
        self._problem: Problem | None = None
        self._limits: Limits | None = None
        self._overruns = self.target.overruns()
        # What forbids a server's change, wherever there is room.
        self.obstacle = (
            (None if options.force else refusals.protected(pairs))
            or handover.refusal(target)
            or refusals.unavailable(target)
        )
        self.impossible = bool(self.obstacle or self._overruns)

    @property
    def depends_on_hosts(self) -> bool:
        """Whether dropping like servers on other hosts might succeed."""
        if self.obstacle:
            return self.obstacle.code not in ("protected", "availability")
        if self.unplaceable:
            open_to = map(self.target.open_to_group, self.target.arrivals)
            return any(hosts is not None for hosts in open_to)
        return not self._overruns

    def run(self) -> None:
        target = self.target
        self._check_names()
        if self.impossible:
            return
        arrivals: list[Arrival] | None = []
        if any(target.arrivals.values()):
            self._problem = target.problem(self._options, self._budget)
            arrivals = self._ordered(self._problem)
        if arrivals is not None:
            self.arrivals = arrivals
            self.steps = ordering.steps(
                target, self._limits, arrivals, self._options
            )

    def rule_out(self) -> None:
        """Find out only whether the end state has a layout and the quota."""
        self.obstacle, self.impossible = None, bool(self._overruns)
        if not self.impossible and any(self.target.arrivals.values()):
            self._problem = self.target.problem(self._options, self._budget)
            self._solve(self._problem)

    def explanation(self) -> Explanation:
        """Explain an impossible attempt."""
        target, budget = self.target, self._budget
        if self.obstacle:
            return Explanation(self.obstacle)
        if self._overruns:
            return explain.over_quota(target.request, self._overruns, budget)
        assert self._problem
        if self.unplaceable:
            return explain.no_layout(target.request, self._problem, budget)
        refusal = refusals.no_order(target, self._state())
        cloud = target.now.cloud
        return Explanation(hardware.of_order(refusal, cloud, self._problem))

    def _check_names(self) -> None:
        """Check the flavor and image only where a step will use them."""
        for pair in self.target.pairs:
            if pair.server and pair.flavor:
                if pair.ways & {Way.REPLACE, Way.RESIZE}:
                    check_flavor(pair.group, pair.flavor)
                if pair.ways & {Way.REPLACE, Way.REBUILD}:
                    check_image(self.target.now.cloud, pair.group)
        # A port that a member has already may serve the network.
        connected = {
            pair.member.group: pair.group
            for pair in self.target.pairs
            if pair.arrival is Action.CREATE or pair.is_rewired
            if not (pair.kept or pair.resource_diff.attached)
        }
        for group in connected.values():
            check_ports(self.target.now.cloud, group)

    def _solve(self, problem: Problem) -> Verdict:
        verdict = search.solve(problem, self._budget)
        self.impossible = self.unplaceable = verdict.impossible
        return verdict

    def _ordered(self, problem: Problem) -> list[Arrival] | None:
        target = self.target
        mixed = any(each.mixed for each in target.request.groups.values())
        if target.frees or mixed or any(pair.zone for pair in target.pairs):
            return self._one_at_a_time(problem)
        verdict = self._solve(problem)
        if (layout := verdict.layout) is None:
            return None
        servers = zip(problem.amounts, layout, strict=True)
        if not problem.usage.fits_in_any_order(servers):
            return self._one_at_a_time(problem)
        return new_servers.in_order(target, problem, layout, verdict.order)

    def _one_at_a_time(self, problem: Problem) -> list[Arrival] | None:
        target, budget = self.target, self._budget
        self._limits = Limits(target)
        for layout in self._layouts(problem):
            for new_first in (True, False):
                hosts = TargetHosts(target, problem, layout)
                state = self._state()
                if found := sequence.find(
                    target, state, hosts, new_first, budget
                ):
                    return found
        if self.impossible or budget.quick:
            return None
        verdict = exhaustive.search(target, self._state(), problem, budget)
        self.impossible = verdict.impossible
        return verdict.arrivals

    def _layouts(self, problem: Problem) -> Iterator[Layout]:
        if layout := layout_in_free_room(self.target, problem, self._budget):
            yield layout
        if layout := self._solve(problem).layout:
            yield layout

    def _state(self) -> SearchState:
        assert self._limits and self._problem
        return SearchState(self.target, self._limits, self._problem)
