"""Check that a saved plan is still valid, and restore its full steps."""

import dataclasses
from collections.abc import Iterable

from bayplan.model import scope
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment, DeploymentKey
from bayplan.model.errors import Conflict
from bayplan.model.plan import Plan
from bayplan.model.plan_options import PlanOptions
from bayplan.model.step import Action, Step
from bayplan.planner import unchecked, verify
from bayplan.planner.verify import hardware

_Signature = tuple[str, str, str, bool, bool]


def restore(
    cloud: Cloud,
    deployment: Deployment,
    options: PlanOptions,
    saved: Plan,
    fresh: Plan,
) -> Plan:
    """Return a plan that does just what the saved one says, or raise Conflict.

    All that a step does comes from the fresh plan. The saved one gives only
    hosts and an order, and is then verified like any other.
    """
    if saved.fingerprint != fresh.fingerprint:
        raise _stale("the manifest, the options or its servers have changed")
    if saved.outcome is not fresh.outcome:
        raise _stale(f"the request is now {fresh.outcome}")
    if _signatures(saved.steps) != _signatures(fresh.steps):
        raise _stale("the cloud has changed, and other steps are needed now")
    if not any(step.host for step in saved.steps):
        return fresh
    alike: dict[object, list[Step]] = {}
    for step in reversed(fresh.steps):
        alike.setdefault(_signature(step), []).append(step)
    steps = []
    for step in saved.steps:
        full = Step(
            0, Action.WAIT, None, None, (), step.reason, final=step.final
        )
        if step.action is not Action.WAIT:
            full = alike[_signature(step)].pop()
        takes = full.takes and dataclasses.replace(
            full.takes, host=step.host or "", claim=None
        )
        steps.append(
            dataclasses.replace(
                full, id=step.id, after=step.after, host=step.host, takes=takes
            )
        )
    plan = dataclasses.replace(
        fresh, servers=saved.servers, steps=tuple(steps)
    )
    if cloud.fleet.has_claims:
        plan = _with_claims(cloud, plan, fresh)
    # Its hosts and its order may differ from the fresh plan's.
    plan = unchecked.guarded(cloud, plan)
    if plan.undecided:
        raise _stale("it destroys something before an unchecked arrival")
    if faults := verify.faults(cloud, deployment, plan, options):
        raise _stale(faults[0])
    cloud, deployment = scope.narrowed(cloud, deployment, options.scope)
    shortfalls = verify.shortfalls(cloud, deployment, plan)
    return dataclasses.replace(plan, shortfalls=shortfalls)


def _with_claims(cloud: Cloud, plan: Plan, fresh: Plan) -> Plan:
    """Work out what Nova will choose, given the saved hosts and order."""
    key = DeploymentKey(plan.project, plan.deployment)
    cloud = dataclasses.replace(cloud, ledger=cloud.ledger.without_hold(key))
    changes = hardware.by_host(cloud, hardware.stated(cloud, plan.steps))
    given = {
        change.step.id: claim
        for host, chain in changes.items()
        for change, claim in hardware.replay(cloud, host, chain)
    }
    steps, claims = [], {}
    for step in plan.steps:
        if step.takes:
            claims[step.server] = claim = given.get(step.id)
            takes = dataclasses.replace(step.takes, claim=claim)
            step = dataclasses.replace(step, takes=takes)
        steps.append(step)
    had = {each.id: each.claim for each in fresh.servers}
    servers = tuple(
        dataclasses.replace(each, claim=claims.get(each.id, had.get(each.id)))
        for each in plan.servers
    )
    return dataclasses.replace(plan, servers=servers, steps=tuple(steps))


def _signature(step: Step) -> _Signature:
    stops = step.action is Action.MIGRATE and step.cold
    return step.action, step.server or "", step.key or "", step.final, stops


def _signatures(steps: Iterable[Step]) -> list[_Signature]:
    return sorted(_signature(s) for s in steps if s.action is not Action.WAIT)


def _stale(why: str) -> Conflict:
    return Conflict(f"the saved plan is stale: {why}. Plan again")
