"""Finds hosts for the servers that Heat is about to build or resize."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from bayplan.model.cloud import Cloud
from bayplan.model.ledger import Slot
from bayplan.model.plan import Outcome, Plan, PlannedServer, Refusal
from bayplan.model.resources import GROUP_MEMBERS
from bayplan.model.rule import Rule
from bayplan.model.server import ServerGroup
from bayplan.planner import planning, quota, verify
from bayplan.planner.budget import Budget
from bayplan.planner.refusal import wording
from bayplan.planner.stacks.posing import Posed, Situation, pose
from bayplan.planner.update import staying
from bayplan.planner.update.diff import diff
from bayplan.planner.update.ending import Ending
from bayplan.planner.words import listed, plural


class Berthing(NamedTuple):
    """The plan is in the planner's terms; `paths` gives the stack's."""

    plan: Plan
    posed: Posed

    @property
    def slots(self) -> dict[str, Slot]:
        paths = self.posed.paths
        return {
            paths[s.server or ""]: s.takes for s in self.plan.steps if s.takes
        }

    @property
    def servers(self) -> Iterator[PlannedServer]:
        for server in self.plan.servers:
            path = self.posed.paths[server.id]
            if not path.startswith("/"):
                yield dataclasses.replace(server, id=path)


def berth(
    cloud: Cloud,
    situation: Situation,
    budget: Budget,
    new_rules: Collection[str] = (),
) -> Berthing:
    """Plan a stack's arrivals.

    Heat moves nobody, so a rule that is broken already cannot be mended. That
    is a refusal if it is one of `new_rules`; otherwise it must get no worse.
    """
    policy = dataclasses.replace(cloud.policy, fill=situation.setting.fill)
    posed = pose(dataclasses.replace(cloud, policy=policy), situation)
    if refusal := _too_many_members(cloud, situation):
        return _refused_with(posed, refusal)
    broken = _broken(posed)
    if unmet := [name for name in broken if posed.origins[name] in new_rules]:
        return _refused(
            posed,
            unmet,
            f"Servers that exist already break {listed(unmet)}, and Heat "
            "moves none. Migrate or replace them first.",
        )
    rules = tuple(_softened(rule, broken) for rule in posed.deployment.rules)
    deployment = dataclasses.replace(posed.deployment, rules=rules)
    posed = posed._replace(deployment=deployment)
    plan = planning.plan(posed.cloud, deployment, budget, posed.intent)
    if worse := [
        s.rule
        for s in plan.shortfalls
        if s.servers > broken.get(s.rule, s.servers)
    ]:
        verb = plural(len(worse), "is", "are")
        message = (
            f"{listed(worse)} {verb} broken already, and would get worse."
        )
        return _refused(posed, worse, message)
    if plan.refusal:
        refusal = _for_heat(plan.refusal, situation.setting.named)
        plan = dataclasses.replace(plan, refusal=refusal)
    return Berthing(plan, posed)


def _too_many_members(cloud: Cloud, situation: Situation) -> Refusal | None:
    """The planner counts only the server groups that Nova has already."""
    limit = cloud.quotas.get(situation.key.project, {}).get(GROUP_MEMBERS)
    if limit is None:
        return None
    sizes = Counter(place.spec.server_group for place in situation.places)
    growing = {p.spec.server_group for p in situation.places if p.arrival}
    overruns = [
        quota.Account(
            GROUP_MEMBERS,
            limit,
            used=0,
            held=0,
            needed=sizes[group.path],
            group=ServerGroup("", group.path, "", group.policy),
        )
        for group in situation.stack.server_groups
        if situation.nova_groups.get(group.path) not in cloud.server_groups
        and group.path in growing
        and sizes[group.path] > limit
    ]
    if not overruns:
        return None
    message = " ".join(map(wording.of_quota, overruns))
    return Refusal("quota", message, message, (quota.QUOTA,))


def _for_heat(refusal: Refusal, named: Collection[str]) -> Refusal:
    """A template has no update policy, and cannot ease an operator's rule."""
    fixes = tuple(
        dataclasses.replace(fix, operator_only=True)
        if any(change.get("rule") in named for change in fix.changes)
        else fix
        for fix in refusal.fixes
        if not any(k.startswith("update.") for c in fix.changes for k in c)
    )
    refusal = dataclasses.replace(refusal, fixes=fixes)
    if refusal.code != "availability":
        return refusal
    causes = tuple(c for c in refusal.conflict if ".update." not in c)
    message = (
        "The servers would fit in the end, but Heat builds each replacement "
        "before it deletes the original"
        + (f": too little is spare of {listed(causes)}." if causes else ".")
    )
    return Refusal("capacity", message, message, causes, fixes=fixes)


def _broken(posed: Posed) -> Mapping[str, int]:
    """Return the hard rules that those who stay break, and by how many."""
    found = diff(posed.cloud, posed.deployment, posed.intent)
    rest = Ending(found.request, found.pairs).request
    if not staying.disturbs(rest):
        return {}
    counts = {}
    for rule in rest.deployment.rules:
        alone = dataclasses.replace(rest.deployment, rules=(rule,))
        if staying.disturbs(dataclasses.replace(rest, deployment=alone)):
            soft = dataclasses.replace(
                alone, rules=(_softened(rule, [rule.name]),)
            )
            nothing = Plan(Outcome.UNCHANGED, soft.name, soft.project)
            short = verify.shortfalls(rest.cloud, soft, nothing)
            counts[rule.name] = sum(each.servers for each in short)
    return counts


def _softened(rule: Rule, names: Collection[str]) -> Rule:
    return dataclasses.replace(rule, soft=True) if rule.name in names else rule


def _refused(posed: Posed, rules: list[str], message: str) -> Berthing:
    refusal = Refusal("rule", message, message, tuple(rules))
    return _refused_with(posed, refusal)


def _refused_with(posed: Posed, refusal: Refusal) -> Berthing:
    name, project = posed.deployment.name, posed.deployment.project
    return Berthing(
        Plan(Outcome.REFUSED, name, project, refusal=refusal), posed
    )
