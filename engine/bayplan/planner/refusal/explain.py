"""Builds the refusal for a request that has been proved impossible.

Running out of time only makes the refusal less specific. With a quick budget
it has only a message: there is no search for a conflict, or for fixes.
"""

import contextlib
import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from bayplan.model.plan import HARDWARE, Funnel, Refusal
from bayplan.planner.budget import Budget, OutOfTime
from bayplan.planner.fit import misfit
from bayplan.planner.formatting import listed, plural
from bayplan.planner.placement import bounds
from bayplan.planner.placement.compiler import compile_request
from bayplan.planner.placement.problem import Problem
from bayplan.planner.quota import QUOTA, Usage
from bayplan.planner.refusal import conflict, funnels, hardware, wording
from bayplan.planner.refusal.fixes import selection
from bayplan.planner.refusal.fixes.remedy import Remedy
from bayplan.planner.request import Request


class Explanation(NamedTuple):
    refusal: Refusal
    # Each is shown to give a layout, but not yet an order of steps.
    remedies: Sequence[Remedy] = ()


def over_quota(
    request: Request, overruns: Sequence[Usage], budget: Budget
) -> Explanation:
    message = " ".join(map(wording.of_quota, overruns))
    refusal = Refusal("quota", message, message, (QUOTA,))
    if budget.quick:
        return Explanation(refusal)
    try:
        problem = compile_request(request, budget)
    except OutOfTime:
        return Explanation(refusal)
    # If no host is eligible, the quota is not the only cause.
    minimal = not conflict.no_eligible_host(problem)
    refusal = dataclasses.replace(refusal, minimal=minimal)
    remedies = selection.find(
        request, problem, (QUOTA,), problem.wanting, budget
    )
    return Explanation(refusal, remedies)


def no_layout(
    request: Request, problem: Problem, budget: Budget
) -> Explanation:
    found, minimal = conflict.find(problem, budget)
    # Rules and settings, then classes with VCPU first.
    causes = (
        *(cause for cause in found if cause not in problem.classes),
        *(name for name in problem.classes if name in found),
    )
    shortage = None
    with contextlib.suppress(OutOfTime):
        shortage = bounds.shortage(conflict.core(problem, causes), budget)
    # Keep every constraint except the rules that are outside the conflict.
    unrelated = _rule_names(request).difference(causes, problem.classes)
    known = problem.caused_by(set(problem.causes) - unrelated)
    groups = shortage.groups if shortage else problem.wanting
    tightest = funnels.tightest(known, groups)

    code = _code(request, problem, causes)
    private = tuple(c for c in causes if c in misfit.CAUSES and problem.guests)
    if absence := wording.of_absence(request, problem, causes):
        code = "rule" if code == "rule" else "no-host"
        message = tenant_message = absence
    elif not causes:
        message = _no_host_message(funnels.of_group(known, groups[0]))
        tenant_message = "No host is open to this request."
    elif private:
        code = "rule" if code == "rule" else "capacity"
        public = [*(c for c in causes if c not in private), HARDWARE]
        message = tenant_message = wording.of_hardware(known, public, shortage)
        if not shortage:
            message = hardware.of_search(known, budget) or message
        details = hardware.details(request.cloud.fleet, known, groups)
        message = " ".join([message, *details])
    elif shortage:
        message = tenant_message = wording.of_shortage(known, causes, shortage)
    else:
        message = tenant_message = wording.of_search(known, causes)
    refusal = Refusal(
        code, message, tenant_message, causes, (), tightest, minimal, private
    )
    if budget.quick:
        return Explanation(refusal)
    remedies = selection.find(request, problem, causes, groups, budget)
    return Explanation(refusal, remedies)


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


def _no_host_message(funnel: Funnel) -> str:
    if len(funnel.removed) == 1:
        hosts = plural(funnel.hosts, "The only host is", "Every host is")
        return f"{hosts} {funnel.removed[0][0]}."
    why = listed(
        f"{count} {plural(count, 'is', 'are')} {label}"
        for label, count in funnel.removed
    )
    return f"No host is open to this request: {why}."


def with_fixes(refusal: Refusal, remedies: Iterable[Remedy]) -> Refusal:
    """Add fixes, with those that lose data last."""
    distinct = {remedy.fix.message: remedy for remedy in remedies}
    found = sorted(distinct.values(), key=lambda remedy: remedy.loses_data)
    messages = [refusal.message, *(remedy.blame for remedy in found)]
    public = [refusal.tenant_message, *(r.tenant_blame for r in found)]
    return dataclasses.replace(
        refusal,
        message=" ".join(filter(None, messages)),
        tenant_message=" ".join(filter(None, public)),
        fixes=tuple(remedy.fix for remedy in found),
    )
