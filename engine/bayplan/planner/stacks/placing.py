"""Finds hosts for the servers that Heat is about to build or resize."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from bayplan.model.cloud import Cloud
from bayplan.model.ledger import Slot
from bayplan.model.plan import (
    Outcome,
    Plan,
    PlannedServer,
    Refusal,
    UndecidedReason,
)
from bayplan.model.resources import GROUP_MEMBERS
from bayplan.model.server import GROUP_RULE
from bayplan.planner import planning, quota, verify
from bayplan.planner.budget import Budget
from bayplan.planner.formatting import listed, plural
from bayplan.planner.refusal import wording
from bayplan.planner.rules import broken_rules
from bayplan.planner.stacks import host_order, naming
from bayplan.planner.stacks.own_resources import Made
from bayplan.planner.stacks.stack_state import StackState
from bayplan.planner.stacks.translation import Translation, translate
from bayplan.planner.update import move_selection
from bayplan.planner.update.diff.pairing import diff
from bayplan.planner.update.order.target_state import TargetState

# How many layouts are tried, for one whose order Heat can follow.
_MOST_LAYOUTS = 12
_NO_ORDER = UndecidedReason(
    "server-order",
    "The servers fit only if they arrive in certain orders, and none was "
    "found that agrees with the template's dependencies and batches, and with "
    "what the update deletes.",
)


class StackPlacement(NamedTuple):
    """A plan by member id, and the translation back to resource paths."""

    plan: Plan
    translation: Translation
    made: Made = Made()
    # By path, in Heat's order on each host, which need not be the steps'.
    slots: Mapping[str, Slot] = {}
    # What was added to StackState.apart, for the sake of that order.
    apart: tuple[Sequence[Sequence[str]], ...] = ()

    @property
    def servers(self) -> Iterator[PlannedServer]:
        for server in self.plan.servers:
            path = self.translation.paths[server.id]
            if not path.startswith("/"):
                slot = self.slots.get(path)
                claim = slot.claim if slot else server.claim
                yield dataclasses.replace(server, id=path, claim=claim)


def still_holds(
    cloud: Cloud, state: StackState, placement: StackPlacement
) -> bool:
    """Say whether a placement is still valid on a later snapshot."""
    plan, then, made, slots, apart = placement
    cloud = made.applied_to(cloud, state.key.project)
    now = translate(cloud, state._replace(apart=apart))
    return (
        now.paths == then.paths
        and not verify.faults(now.cloud, then.deployment, plan, now.options)
        and all(
            host_order.replayed(now.cloud, own, state.leaving) == own
            for own in host_order.by_host(now.cloud, slots).values()
        )
    )


def place_servers(
    cloud: Cloud,
    state: StackState,
    budget: Budget,
    new_rules: Collection[str] = (),
) -> StackPlacement:
    """Find hosts, and an order on each, for the servers that need them."""
    first = found = _find_hosts(cloud, state, budget, new_rules)
    for _ in range(_MOST_LAYOUTS):
        if not found.plan.fits:
            break
        paths, steps = found.translation.paths, found.plan.steps
        slots = {paths[s.server or ""]: s.takes for s in steps if s.takes}
        order = host_order.of_all_hosts(
            found.translation.cloud, slots, state.requires, state.leaving
        )
        if not isinstance(order, host_order.NoOrder):
            return found._replace(slots=order, apart=state.apart)
        if order.sides:
            state = state._replace(apart=(*state.apart, order.sides))
        else:
            state = state._replace(avoid=state.avoid | {order.host})
        found = _find_hosts(cloud, state, budget, new_rules)
    if not first.plan.fits:
        return first
    # The later searches left layouts out, so their refusal proves nothing.
    name, project = first.plan.deployment, first.plan.project
    plan = Plan(Outcome.UNDECIDED, name, project, undecided=_NO_ORDER)
    return first._replace(plan=plan)


def _find_hosts(
    cloud: Cloud, state: StackState, budget: Budget, new_rules: Collection[str]
) -> StackPlacement:
    """Heat migrates no servers, so a broken rule cannot be repaired.

    It is refused if in `new_rules`; otherwise it must get no worse.
    """
    policy = dataclasses.replace(cloud.policy, fill=state.setting.fill)
    translation = translate(dataclasses.replace(cloud, policy=policy), state)
    if refusal := _check_policies(cloud, state) or _check_member_quota(
        cloud, state
    ):
        return _refused_with(translation, refusal)
    broken = _broken_rules(translation)
    if unmet := [r for r in broken if translation.origins[r] in new_rules]:
        return _refused(
            translation,
            unmet,
            f"{_breaking(translation, unmet)} already break {listed(unmet)}, "
            "and Heat moves none. Migrate or replace them first.",
        )
    rules = tuple(
        dataclasses.replace(r, soft=True) if r.name in broken else r
        for r in translation.deployment.rules
    )
    deployment = dataclasses.replace(translation.deployment, rules=rules)
    translation = translation._replace(deployment=deployment)
    plan = planning.plan(
        translation.cloud, deployment, budget, translation.options
    )
    if worse := [
        s.rule
        for s in plan.shortfalls
        if s.servers > broken.get(s.rule, s.servers)
    ]:
        verb = plural(len(worse), "is", "are")
        message = (
            f"{listed(worse)} {verb} broken already, and would get worse."
        )
        return _refused(translation, worse, message)
    plan = naming.reworded(plan, translation, state.setting.named)
    return StackPlacement(plan, translation)


def _check_policies(cloud: Cloud, state: StackState) -> Refusal | None:
    """Check that Nova is set to keep the stack's own server groups."""
    growing = {p.spec.server_group for p in state.places if p.arrival}
    for group in state.stack.server_groups:
        lacking = cloud.policy.lacks_for(group.policy)
        if lacking and group.path in growing:
            message = (
                f"Nova runs no {lacking}, so it builds no server in "
                f"{group.path}, whose policy is {group.policy}."
            )
            causes = (GROUP_RULE + group.path,)
            return Refusal("rule", message, message, causes)
    return None


def refused(
    cloud: Cloud, state: StackState, refusal: Refusal
) -> StackPlacement:
    """Refuse an operation before any host is looked for."""
    return _refused_with(translate(cloud, state._replace(places=())), refusal)


def _check_member_quota(cloud: Cloud, state: StackState) -> Refusal | None:
    """Check the member quota of server groups that Nova does not have yet."""
    limit = cloud.quotas.get(state.key.project, {}).get(GROUP_MEMBERS)
    if limit is None:
        return None
    sizes = Counter(place.spec.server_group for place in state.places)
    growing = {p.spec.server_group for p in state.places if p.arrival}
    unused = quota.Usage(GROUP_MEMBERS, limit, used=0, held=0, needed=0)
    overruns = [
        unused._replace(
            needed=sizes[group.path],
            group=group.in_nova(),
        )
        for group in state.stack.server_groups
        if state.nova_groups.get(group.path) not in cloud.server_groups
        and group.path in growing
        and sizes[group.path] > limit
    ]
    if not overruns:
        return None
    message = " ".join(map(wording.of_quota, overruns))
    return Refusal("quota", message, message, (quota.QUOTA,))


def _broken_rules(translation: Translation) -> Mapping[str, int]:
    """Count the remaining servers that break each hard rule."""
    found = diff(
        translation.cloud, translation.deployment, translation.options
    )
    rest = TargetState(found.request, found.pairs).request
    if not move_selection.disturbs(rest):
        return {}
    counts = {}
    for rule in rest.deployment.rules:
        alone = dataclasses.replace(rest.deployment, rules=(rule,))
        request = dataclasses.replace(rest, deployment=alone)
        if move_selection.disturbs(request):
            rules = (dataclasses.replace(rule, soft=True),)
            soft = dataclasses.replace(alone, rules=rules)
            nothing = Plan(Outcome.UNCHANGED, soft.name, soft.project)
            short = verify.shortfalls(rest.cloud, soft, nothing)
            counts[rule.name] = sum(each.servers for each in short)
    return counts


def _breaking(translation: Translation, rules: Collection[str]) -> str:
    """Name the stack's own servers that break these rules."""
    cloud, deployment = translation.cloud, translation.deployment
    ledger = cloud.ledger.with_deployments(deployment)
    paths = {
        server.key: translation.paths.get(str(server.member), "/")
        for server in cloud.servers_of(deployment.key)
    }
    cloud = dataclasses.replace(cloud, ledger=ledger)
    own = sorted(
        {
            paths[key]
            for each in broken_rules.verdict(cloud, paths).broken
            for key in each.servers
            if each.rule.name in rules and paths.get(key, "/")[0] != "/"
        }
    )
    return "Servers that exist" + (f" ({listed(own)})" if own else "")


def _refused(
    translation: Translation, rules: list[str], message: str
) -> StackPlacement:
    refusal = Refusal("rule", message, message, tuple(rules))
    return _refused_with(translation, refusal)


def _refused_with(
    translation: Translation, refusal: Refusal
) -> StackPlacement:
    name, project = translation.deployment.name, translation.deployment.project
    plan = Plan(Outcome.REFUSED, name, project, refusal=refusal)
    return StackPlacement(plan, translation)
