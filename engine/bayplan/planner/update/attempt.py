"""One choice of who leaves, tried to the end."""

from collections.abc import Iterator, Sequence

from bayplan.model.plan import Refusal, Way
from bayplan.model.plan_options import PlanOptions
from bayplan.model.step import Step
from bayplan.planner.budget import Budget
from bayplan.planner.placement import search
from bayplan.planner.placement.problem import Layout, Problem
from bayplan.planner.refusal import explain
from bayplan.planner.refusal.fixes.remedy import Proof
from bayplan.planner.request import Request, check_flavor, check_image
from bayplan.planner.update import refusals
from bayplan.planner.update.diff.pair import Pair
from bayplan.planner.update.order import exhaustive, sequence
from bayplan.planner.update.order.accounts import Accounts
from bayplan.planner.update.order.search_state import Arrival, SearchState
from bayplan.planner.update.order.target_hosts import (
    TargetHosts,
    gentle_layout,
)
from bayplan.planner.update.order.target_state import TargetState
from bayplan.planner.update.resources import handover
from bayplan.planner.update.steps import ordering


class Attempt:
    """Afterwards it has `steps`, or is `impossible`, or neither."""

    def __init__(
        self,
        request: Request,
        pairs: Sequence[Pair],
        options: PlanOptions,
        budget: Budget,
    ) -> None:
        self.target = TargetState(request, pairs, options.hands_off)
        self._intent, self._budget = options, budget
        self.turns: list[Arrival] = []
        self.steps: tuple[Step, ...] | None = None
        # Whether there is no layout, whatever the order.
        self.unplaceable = False
        self._problem: Problem | None = None
        self._accounts: Accounts | None = None
        self._overruns = self.target.overruns()
        self.protected = None if options.force else refusals.protected(pairs)
        self._refusal = (
            self.protected
            or handover.refusal(self.target)
            or refusals.unavailable(self.target)
        )
        self.impossible = bool(self._refusal or self._overruns)

    @property
    def hangs_on_who_goes(self) -> bool:
        """Whether other servers of the same groups might fare better."""
        if self._refusal or self._overruns:
            return False
        if not self.unplaceable:
            return True
        # Only a pinned zone, or one host that all must leave, bars a host.
        return any(
            any(pair.zone for pair in pairs)
            or len({None if p.ends else p.host for p in pairs} | {None}) == 2
            for pairs in self.target.arrivals.values()
        )

    def run(self) -> None:
        target = self.target
        self._check_names()
        if self.impossible:
            return
        turns: list[Arrival] | None = []
        if any(target.arrivals.values()):
            self._problem = target.problem(self._intent.avoid, self._budget)
            # Without a departure or a zone of its own, any order will do.
            bound = target.frees or any(pair.zone for pair in target.pairs)
            order = self._in_turn if bound else self._all_at_once
            turns = order(self._problem)
        if turns is not None:
            self.turns = turns
            self.steps = ordering.steps(
                target, self._accounts, turns, self._intent
            )

    def rule_out(self) -> None:
        """Find out only whether there is a layout."""
        if any(self.target.arrivals.values()):
            self._problem = self.target.problem(
                self._intent.avoid, self._budget
            )
            self.protected, self._refusal, self._overruns = None, None, []
            self._solved(self._problem)

    def refusal(self, proof: Proof | None) -> Refusal:
        """Explain an impossible attempt. `proof` tries a fix on the whole."""
        target, budget = self.target, self._budget
        if self._refusal:
            refusal = self._refusal
        elif self._overruns:
            refusal = explain.over_quota(
                target.request, self._overruns, budget, proof
            )
        elif self.unplaceable:
            assert self._problem
            refusal = explain.no_layout(
                target.request, self._problem, budget, proof
            )
        else:
            refusal = refusals.no_order(target, self._state())
        if proof is None or budget.quick or refusal is self.protected:
            return refusal
        if target.hands_off:
            return refusal
        known = {fix.code for fix in refusal.fixes}
        more = (
            r for r in refusals.remedies(target) if r.fix.code not in known
        )
        return explain.with_fixes(refusal, filter(proof, more))

    def _check_names(self) -> None:
        """Servers that exist outlive their image and a disabled flavor."""
        for pair in self.target.pairs:
            if pair.server and pair.flavor:
                if pair.ways & {Way.REPLACE, Way.RESIZE}:
                    check_flavor(pair.group, pair.flavor)
                if pair.ways & {Way.REPLACE, Way.REBUILD}:
                    check_image(self.target.now.cloud, pair.group)

    def _solved(self, problem: Problem) -> Layout | None:
        verdict = search.solve(problem, self._budget)
        self.impossible = self.unplaceable = verdict.impossible
        return verdict.layout

    def _all_at_once(self, problem: Problem) -> list[Arrival] | None:
        if (layout := self._solved(problem)) is None:
            return None
        target, hosts = self.target, self.target.now.cloud.fleet.hosts
        return [
            Arrival(pair, hosts[host].name)
            for name in target.order
            for pair, host in zip(
                target.arrivals[name],
                sorted(layout[target.number[name]]),
                strict=True,
            )
        ]

    def _in_turn(self, problem: Problem) -> list[Arrival] | None:
        target, budget = self.target, self._budget
        self._accounts = Accounts(target)
        for layout in self._layouts(problem):
            for new_first in (True, False):
                target_hosts = TargetHosts(target, problem, layout)
                state = self._state()
                if turns := sequence.find(
                    target, state, target_hosts, new_first, budget
                ):
                    return turns
        if self.impossible or budget.quick:
            return None
        verdict = exhaustive.search(target, self._state(), problem, budget)
        self.impossible = verdict.impossible
        return verdict.turns

    def _layouts(self, problem: Problem) -> Iterator[Layout]:
        if layout := gentle_layout(self.target, problem, self._budget):
            yield layout
        if layout := self._solved(problem):
            yield layout

    def _state(self) -> SearchState:
        assert self._accounts and self._problem
        return SearchState(self.target, self._accounts, self._problem)
