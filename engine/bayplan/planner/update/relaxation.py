"""An end state that has a layout if any choice of servers to move has one.

Every server that might move is placed anew, and may return to its own host.
A server can stay where a new one could not go, as on a disabled or overfull
host. Such a server is left out.
"""

import dataclasses
from collections import Counter
from collections.abc import Collection, Sequence

from bayplan.model.plan import Way
from bayplan.model.plan_options import PlanOptions
from bayplan.model.rule import RuleType
from bayplan.model.server import GroupPolicy
from bayplan.planner.budget import Budget
from bayplan.planner.fit.columns import Mask
from bayplan.planner.fit.host_filters import HostFilter
from bayplan.planner.placement.partial_layout import PartialLayout
from bayplan.planner.update.diff.pair import Pair
from bayplan.planner.update.diff.pairing import Diff
from bayplan.planner.update.order.target_state import TargetState


class Relaxation(TargetState):
    """`left_out` counts, by group, the undetermined servers to go without."""

    def __init__(
        self,
        found: Diff,
        undetermined: Sequence[Pair],
        left_out: Counter[str],
        hands_off: bool,
    ) -> None:
        self.leaves_out = bool(left_out)
        spare, changed = Counter(found.surplus) + left_out, {}
        # Keep those that need the least, such as no more quota.
        for pair in sorted(undetermined, key=_need, reverse=True):
            spare[pair.member.group] -= 1
            if spare[pair.member.group] >= 0:
                changed[pair] = pair.dropped()
            else:
                ways = pair.ways | {Way.MIGRATE} if pair.stays else pair.ways
                changed[pair] = dataclasses.replace(pair, ways=ways)
        self._anywhere = set(changed.values())
        request = found.request
        # Fewer servers may be harder to spread.
        rules = tuple(
            rule
            for rule in request.deployment.rules
            if rule.type is not RuleType.SPREAD
            or left_out.keys().isdisjoint(rule.members)
        )
        deployment = dataclasses.replace(request.deployment, rules=rules)
        request = dataclasses.replace(request, deployment=deployment)
        pairs = [changed.get(pair, pair) for pair in found.pairs]
        joined = (wanted.server_group for wanted in request.groups.values())
        emptied = {group.id for group in joined if group}
        super().__init__(request, pairs, hands_off, emptied, undetermined)

    def _conditions(self, pair: Pair) -> tuple[list[Mask], list[str] | None]:
        if pair in self._anywhere:
            return [], None
        return super()._conditions(pair)

    def _reachable(self, pair: Pair) -> list[HostFilter]:
        return [] if pair in self._anywhere else super()._reachable(pair)


def of(
    found: Diff,
    undetermined: Sequence[Pair],
    options: PlanOptions,
    budget: Budget,
) -> Relaxation | None:
    """`undetermined` are the servers that a choice may drop or move."""
    stayers = [pair for pair in undetermined if pair.stays]
    request = found.request
    for name in {pair.member.group for pair in stayers}:
        group = request.groups[name].server_group
        affinity = group and group.policy is GroupPolicy.AFFINITY
        hosts = request.cloud.group_hosts(group) if group and affinity else ()
        if len(set(hosts)) > 1:
            # Its members may stay apart, but not be placed apart.
            return None
    # Another service frees nothing, but a server that stays needs no room.
    left_out = Counter(pair.member.group for pair in stayers)
    if not options.hands_off:
        all_kept = found._replace(surplus={})
        target = Relaxation(all_kept, undetermined, Counter(), False)
        left_out = _unable_to_return(target, stayers, options, budget)
    return Relaxation(found, undetermined, left_out, options.hands_off)


def _unable_to_return(
    target: TargetState,
    stayers: Collection[Pair],
    options: PlanOptions,
    budget: Budget,
) -> Counter[str]:
    problem = target.problem(options, budget)
    # The deployment's rules bind a server that stays as they do a new one.
    own = {rule.name for rule in target.now.deployment.rules}
    problem = problem.caused_by(set(problem.causes) - own)
    layout, unable = PartialLayout(problem), Counter[str]()
    allowed = {group: problem.allowed(group) for group in problem.wanting}
    for pair in stayers:
        budget.check()
        assert pair.old and pair.server
        group = target.number[name := pair.member.group]
        host = target.now.cloud.fleet.position[pair.old.host]
        demand, has = target.now.groups[name].demand, pair.old.resources
        if (
            all(has.get(c, 0) >= n for c, n in demand.resources.items())
            and target.now.cloud.charge_of(pair.server) == demand.charge
            and allowed[group][host]
            and layout.hosts_for(group)[host]
        ):
            layout.put(group, host)
        else:
            unable[name] += 1
    return unable


def _need(pair: Pair) -> tuple[bool, bool, bool]:
    return (
        pair.server is None or pair.ends,
        Way.RESIZE in pair.ways,
        (not pair.stays),
    )
