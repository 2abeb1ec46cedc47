"""The planner's front door."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping

from bayplan.model import extra_specs
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment, Member
from bayplan.model.errors import UnsafePlan
from bayplan.model.fleet import Host
from bayplan.model.plan import Doubt, Outcome, Plan, PlannedServer
from bayplan.planner import diff, ordering, quota, verify
from bayplan.planner.budget import Budget, OutOfTime
from bayplan.planner.placement import search
from bayplan.planner.placement.compiler import compile_request
from bayplan.planner.placement.problem import Layout
from bayplan.planner.refusal import explain, words
from bayplan.planner.request import Request, misspellings, resolve


def plan(cloud: Cloud, deployment: Deployment, budget: Budget) -> Plan:
    """Place a deployment's missing servers, all of them or none.

    Raises InvalidInput if it names something that its project cannot use.
    """
    request = resolve(cloud, deployment)
    try:
        answer = _decide(request, budget)
    except OutOfTime:
        answer = _undecided(
            request,
            "time-limit",
            f"In {budget.seconds:g} s no layout was found, and none was "
            "ruled out. A longer time limit may decide it.",
        )
    warnings = [*misspellings(request), *_guesses(request, answer)]
    if deployment.key in cloud.ledger.holds:
        warnings.append(
            f"{deployment.name} already has a hold, whose room this plan "
            "counts as free."
        )
    return dataclasses.replace(answer, warnings=tuple(warnings))


def _decide(request: Request, budget: Budget) -> Plan:
    if changes := list(itertools.islice(diff.changes(request), 3)):
        return _undecided(
            request,
            "existing-servers",
            "Only new servers are planned, and existing ones would have to "
            f"change: {'; '.join(changes)}.",
        )
    if not any(wanted.missing for wanted in request.groups.values()):
        return _verified(request, [[] for _ in request.groups])
    refused = _empty(request, Outcome.REFUSED)
    if overruns := quota.overruns(request):
        refusal = explain.over_quota(request, overruns, budget)
        return dataclasses.replace(refused, refusal=refusal)

    problem = compile_request(request, budget)
    verdict = search.solve(problem, budget)
    if verdict.layout is not None:
        return _verified(request, verdict.layout)
    if verdict.impossible:
        refusal = explain.no_layout(request, problem, budget)
        return dataclasses.replace(refused, refusal=refusal)
    return _undecided(
        request,
        "search-incomplete",
        "The search found no layout, and could not rule one out.",
    )


def _verified(request: Request, layout: Layout) -> Plan:
    cloud, deployment = request.cloud, request.deployment
    hosts = {
        member: cloud.fleet.hosts[host]
        for wanted, chosen in zip(request.groups.values(), layout, strict=True)
        for member, host in zip(wanted.missing, sorted(chosen), strict=True)
    }
    answer = dataclasses.replace(
        _empty(request, Outcome.PLANNED if hosts else Outcome.UNCHANGED),
        servers=tuple(_end_state(request, hosts)),
        steps=ordering.steps(request, hosts),
    )
    if faults := verify.faults(cloud, deployment, answer):
        error = UnsafePlan("the layout that was found failed verification")
        # For the log only: faults name hosts, and a tenant may be asking.
        raise error from AssertionError("; ".join(faults))
    shortfalls = verify.shortfalls(cloud, deployment, answer)
    return dataclasses.replace(answer, shortfalls=shortfalls)


def _end_state(
    request: Request, new: Mapping[Member, Host]
) -> Iterator[PlannedServer]:
    for name in request.deployment.groups if request.groups else ():
        wanted = request.groups[name]
        hosts = {member: new[member] for member in wanted.missing}
        for server in wanted.existing:
            if server.member:
                hosts[server.member] = request.cloud.fleet[server.hosts[0]]
        for member in sorted(hosts):
            host = hosts[member]
            yield PlannedServer(
                str(member), wanted.flavor.name, host.name, host.topology
            )


def _guesses(request: Request, answer: Plan) -> Iterator[str]:
    """Warn of what Nova checks and we cannot."""
    hosts = {step.server: step.host for step in answer.steps}
    unjudged: dict[str, set[str]] = {}
    for wanted in request.groups.values() if hosts else ():
        demand = wanted.demand
        subjects = unjudged.setdefault(wanted.flavor.name, set())
        if wanted.missing and request.cloud.policy.aggregate_extra_specs:
            keys = extra_specs.passed_over(
                wanted.flavor.extra_specs, request.cloud.fleet.aggregate_keys
            )
            subjects.update(f"the extra spec {key!r}" for key in keys)
        for member in wanted.missing:
            host = request.cloud.fleet[hosts[str(member)] or ""]
            subjects.update(demand.unjudged)
            if not (
                host.nested_classes.isdisjoint(demand.resources)
                and host.traits >= demand.required_traits
                and host.nested_traits.isdisjoint(demand.forbidden_traits)
            ):
                subjects.add("nested or shared providers")
    for flavor, subjects in unjudged.items():
        if subjects:
            what = words.listed(sorted(subjects))
            yield (
                f"`{flavor}` also depends on {what}, which Bayplan cannot "
                "judge; Nova may turn a host down."
            )


def _undecided(request: Request, code: str, message: str) -> Plan:
    return dataclasses.replace(
        _empty(request, Outcome.UNDECIDED), doubt=Doubt(code, message)
    )


def _empty(request: Request, outcome: Outcome) -> Plan:
    return Plan(outcome, request.deployment.name, request.deployment.project)
