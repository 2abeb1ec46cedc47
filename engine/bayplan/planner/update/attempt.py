"""One choice of who leaves, tried to the end."""

from collections.abc import Iterator, Sequence

from bayplan.model.intent import Intent
from bayplan.model.plan import Refusal, Way
from bayplan.model.step import Step
from bayplan.planner.budget import Budget
from bayplan.planner.placement import search
from bayplan.planner.placement.problem import Layout, Problem
from bayplan.planner.refusal import explain
from bayplan.planner.refusal.remedy import Proof
from bayplan.planner.request import Request, check_flavor, check_image
from bayplan.planner.update import (
    exhaustive,
    handover,
    ordering,
    refusing,
    sequence,
)
from bayplan.planner.update.accounts import Accounts
from bayplan.planner.update.aim import Aim, gentle_layout
from bayplan.planner.update.ending import Ending
from bayplan.planner.update.pair import Pair
from bayplan.planner.update.stage import Stage, Turn


class Attempt:
    """Afterwards it has `steps`, or is `impossible`, or neither."""

    def __init__(
        self,
        request: Request,
        pairs: Sequence[Pair],
        intent: Intent,
        budget: Budget,
    ) -> None:
        self.ending = Ending(request, pairs, intent.hands_off)
        self._intent, self._budget = intent, budget
        self.turns: list[Turn] = []
        self.steps: tuple[Step, ...] | None = None
        # Whether there is no layout, whatever the order.
        self.unplaceable = False
        self._problem: Problem | None = None
        self._accounts: Accounts | None = None
        self._overruns = self.ending.overruns()
        self.protected = None if intent.force else refusing.protected(pairs)
        self._refusal = (
            self.protected
            or handover.refusal(self.ending)
            or refusing.unavailable(self.ending)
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
            for pairs in self.ending.arrivals.values()
        )

    def run(self) -> None:
        ending = self.ending
        self._check_names()
        if self.impossible:
            return
        turns: list[Turn] | None = []
        if any(ending.arrivals.values()):
            self._problem = ending.problem(self._intent.avoid, self._budget)
            # Without a departure or a zone of its own, any order will do.
            bound = ending.frees or any(pair.zone for pair in ending.pairs)
            order = self._in_turn if bound else self._all_at_once
            turns = order(self._problem)
        if turns is not None:
            self.turns = turns
            self.steps = ordering.steps(
                ending, self._accounts, turns, self._intent
            )

    def rule_out(self) -> None:
        """Find out only whether there is a layout."""
        if any(self.ending.arrivals.values()):
            self._problem = self.ending.problem(
                self._intent.avoid, self._budget
            )
            self.protected, self._refusal, self._overruns = None, None, []
            self._solved(self._problem)

    def refusal(self, proof: Proof | None) -> Refusal:
        """Explain an impossible attempt. `proof` tries a fix on the whole."""
        ending, budget = self.ending, self._budget
        if self._refusal:
            refusal = self._refusal
        elif self._overruns:
            refusal = explain.over_quota(
                ending.request, self._overruns, budget, proof
            )
        elif self.unplaceable:
            assert self._problem
            refusal = explain.no_layout(
                ending.request, self._problem, budget, proof
            )
        else:
            refusal = refusing.no_order(ending, self._stage())
        if proof is None or budget.quick or refusal is self.protected:
            return refusal
        if ending.hands_off:
            return refusal
        known = {fix.code for fix in refusal.fixes}
        more = (
            r for r in refusing.remedies(ending) if r.fix.code not in known
        )
        return explain.with_fixes(refusal, filter(proof, more))

    def _check_names(self) -> None:
        """Servers that exist outlive their image and a disabled flavor."""
        for pair in self.ending.pairs:
            if pair.server and pair.flavor:
                if pair.ways & {Way.REPLACE, Way.RESIZE}:
                    check_flavor(pair.group, pair.flavor)
                if pair.ways & {Way.REPLACE, Way.REBUILD}:
                    check_image(self.ending.now.cloud, pair.group)

    def _solved(self, problem: Problem) -> Layout | None:
        verdict = search.solve(problem, self._budget)
        self.impossible = self.unplaceable = verdict.impossible
        return verdict.layout

    def _all_at_once(self, problem: Problem) -> list[Turn] | None:
        if (layout := self._solved(problem)) is None:
            return None
        ending, hosts = self.ending, self.ending.now.cloud.fleet.hosts
        return [
            Turn(pair, hosts[host].name)
            for name in ending.order
            for pair, host in zip(
                ending.arrivals[name],
                sorted(layout[ending.number[name]]),
                strict=True,
            )
        ]

    def _in_turn(self, problem: Problem) -> list[Turn] | None:
        ending, budget = self.ending, self._budget
        self._accounts = Accounts(ending)
        for layout in self._layouts(problem):
            for new_first in (True, False):
                aim = Aim(ending, problem, layout)
                stage = self._stage()
                if turns := sequence.find(
                    ending, stage, aim, new_first, budget
                ):
                    return turns
        if self.impossible or budget.quick:
            return None
        verdict = exhaustive.search(ending, self._stage(), problem, budget)
        self.impossible = verdict.impossible
        return verdict.turns

    def _layouts(self, problem: Problem) -> Iterator[Layout]:
        if layout := gentle_layout(self.ending, problem, self._budget):
            yield layout
        if layout := self._solved(problem):
            yield layout

    def _stage(self) -> Stage:
        assert self._accounts and self._problem
        return Stage(self.ending, self._accounts, self._problem)
