"""A proved failure, as a refusal.

The proof is in hand, so running out of time only makes a refusal vaguer. A
quick budget gets the sentence alone: no search for a conflict, and no fixes.
"""

import contextlib
import dataclasses
from collections.abc import Iterable, Sequence

from bayplan.model.plan import Funnel, Refusal
from bayplan.planner.budget import Budget, OutOfTime
from bayplan.planner.placement import bounds
from bayplan.planner.placement.compiler import compile_request
from bayplan.planner.placement.problem import Problem
from bayplan.planner.quota import QUOTA, Account
from bayplan.planner.refusal import conflict, funnels, wording
from bayplan.planner.refusal.fixes import selection
from bayplan.planner.refusal.fixes.remedy import Proof, Remedy
from bayplan.planner.request import Request
from bayplan.planner.words import listed, plural


def over_quota(
    request: Request,
    overruns: Sequence[Account],
    budget: Budget,
    proof: Proof | None = None,
) -> Refusal:
    message = " ".join(map(wording.of_quota, overruns))
    refusal = Refusal("quota", message, message, (QUOTA,))
    if budget.quick:
        return refusal
    try:
        problem = compile_request(request, budget)
    except OutOfTime:
        return refusal
    # With no host at all to go to, the quota is beside the point.
    minimal = not conflict.all_closed(problem)
    refusal = dataclasses.replace(refusal, minimal=minimal)
    remedies = selection.find(
        request, problem, (QUOTA,), problem.wanting, budget
    )
    return with_fixes(refusal, filter(proof, remedies))


def no_layout(
    request: Request,
    problem: Problem,
    budget: Budget,
    proof: Proof | None = None,
) -> Refusal:
    """`proof` tries a fix further, where a layout alone is not enough."""
    found, minimal = conflict.find(problem, budget)
    # Rules and settings, then classes with VCPU first.
    causes = (
        *(cause for cause in found if cause not in problem.classes),
        *(name for name in problem.classes if name in found),
    )
    shortage = None
    with contextlib.suppress(OutOfTime):
        shortage = bounds.shortage(conflict.core(problem, causes), budget)
    # All that a host must meet, less the rules that are not to blame.
    acquitted = _rule_names(request).difference(causes, problem.classes)
    facts = problem.caused_by(set(problem.causes) - acquitted)
    groups = shortage.groups if shortage else problem.wanting
    tightest = funnels.tightest(facts, groups)

    code = _code(request, problem, causes)
    if absence := wording.of_absence(request, problem, causes):
        code = "rule" if code == "rule" else "no-host"
        message = tenant_message = absence
    elif not causes:
        message = _all_closed(funnels.of_group(facts, groups[0]))
        tenant_message = "No host is open to this request."
    elif shortage:
        message = tenant_message = wording.of_shortage(facts, causes, shortage)
    else:
        message = tenant_message = wording.of_search(facts, causes)
    refusal = Refusal(
        code, message, tenant_message, causes, (), tightest, minimal
    )
    if budget.quick:
        return refusal
    remedies = selection.find(request, problem, causes, groups, budget)
    return with_fixes(refusal, filter(proof, remedies))


def _rule_names(request: Request) -> set[str]:
    joined = (wanted.server_group for wanted in request.groups.values())
    return {
        *(rule.name for rule in request.deployment.rules),
        *(group.cause for group in joined if group),
    }


def _code(request: Request, problem: Problem, causes: Sequence[str]) -> str:
    if not _rule_names(request).isdisjoint(causes):
        return "rule"
    return "capacity" if set(causes) & set(problem.classes) else "no-host"


def _all_closed(funnel: Funnel) -> str:
    if len(funnel.removed) == 1:
        hosts = plural(funnel.hosts, "The only host is", "Every host is")
        return f"{hosts} {funnel.removed[0][0]}."
    why = listed(
        f"{count} {plural(count, 'is', 'are')} {label}"
        for label, count in funnel.removed
    )
    return f"No host is open to this request: {why}."


def with_fixes(refusal: Refusal, remedies: Iterable[Remedy]) -> Refusal:
    found = list(remedies)
    told = [refusal.message, *(remedy.blame for remedy in found)]
    shared = [refusal.tenant_message, *(r.tenant_blame for r in found)]
    return dataclasses.replace(
        refusal,
        message=" ".join(filter(None, told)),
        tenant_message=" ".join(filter(None, shared)),
        fixes=(*refusal.fixes, *(remedy.fix for remedy in found)),
    )
