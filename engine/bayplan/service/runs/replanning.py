"""Plans the rest of a run again, or a queued run for the first time."""

import dataclasses
import time

from bayplan.executor import refused_hosts
from bayplan.executor.journal import Journal
from bayplan.model import consent
from bayplan.model.deployment import Member
from bayplan.model.errors import InvalidInput, UnsafePlan
from bayplan.model.plan import Plan
from bayplan.model.plan_options import PlanOptions
from bayplan.model.run import Failure, Run, RunStatus, StepStatus
from bayplan.model.step import Action
from bayplan.service.planning.manager import Request, still_holds
from bayplan.service.runs.step_failures import after_failure, failure_of
from bayplan.service.runs.step_runner import RunContext
from bayplan.service.state.region import Outdated
from bayplan.service.state.transaction import Transaction

_RESTARTS = (Action.RESTART, Action.RESIZE, Action.REBUILD, Action.DELETE)


def replan(context: RunContext, run: Run, time_limit: float) -> None:
    journal = context.region.snapshot().journal(run.id)
    failures = journal.failures_in_a_row()
    options = _remaining(context, run, journal)

    def plan(_: object) -> Plan | str:
        if failures >= refused_hosts.MOST_FAILURES_IN_A_ROW:
            return f"Nova turned down {failures} hosts in a row."
        return _plan(context, run, options, time_limit)

    def commit(tx: Transaction, found: Plan | str) -> None:
        if tx.state.runs.get(run.id) != run:
            return
        if isinstance(found, str):
            _give_up(tx, run, found)
            return
        cloud = context.planner.cloud(run.deployment.project, tx.state)
        if not still_holds(cloud, Request(run.deployment, 0, options), found):
            raise Outdated
        _follow(tx, run, found)

    context.region.plan_and_commit(plan, commit)


def _follow(tx: Transaction, run: Run, plan: Plan) -> None:
    journal = tx.state.journal(run.id)
    entries = journal.continued(plan.steps)
    tx.runs.put_steps(run, [*journal.pending_as_dropped(), *entries])
    queued = run.status is RunStatus.QUEUED
    recorded = tx.state.deployments.get(run.deployment.key)
    last = recorded.manifest if recorded else None
    if queued and recorded:
        texts = {**recorded.deployment.user_data, **run.deployment.user_data}
        manifest = dataclasses.replace(run.deployment, user_data=texts)
        run = dataclasses.replace(run, deployment=manifest)
    tx.runs.update(
        run,
        ["started" if queued else "replanned"],
        status=RunStatus.RUNNING,
        stopping=None,
        replans=run.replans + (not queued),
        first_step=entries[0].step.id if entries else run.first_step,
        previous=last if queued else run.previous,
    )


def _remaining(context: RunContext, run: Run, journal: Journal) -> PlanOptions:
    """Ask for no restart, recreation or refused host a second time."""
    cloud, done = context.tracker.snapshot(), journal.having(StepStatus.DONE)
    if room := run.options.make_room:
        refused = refused_hosts.by_server(journal)
        room = dataclasses.replace(room, refused=refused)
    there = cloud.members.get(run.deployment.key, frozenset())
    restarted = {e.server for e in done if e.step.action in _RESTARTS}
    deleted = (e.step for e in done if e.step.action is Action.DELETE)
    built = (e.server for e in done if e.step.action is Action.CREATE)
    return dataclasses.replace(
        run.options,
        restart=(run.options.restart & there) - restarted,
        recreate=run.options.recreate & there,
        consent=consent.covering(run.options.consent, filter(None, built)),
        refused=refused_hosts.by_group(journal),
        make_room=room,
        owed=frozenset(
            filter(None, (Member.parse(s.server or "") for s in deleted))
        ),
    )


def _plan(
    context: RunContext, run: Run, options: PlanOptions, time_limit: float
) -> Plan | str:
    context.tracker.refresh(thorough=True)
    # A host that failed one step is the last choice for the others.
    for avoid in dict.fromkeys([options.avoid, frozenset()]):
        asked = dataclasses.replace(options, avoid=avoid)
        request = Request(run.deployment, time.monotonic() + time_limit, asked)
        try:
            answer = context.planner.answer(request)
            consent.require(options.consent, answer.plan.steps)
        except (InvalidInput, UnsafePlan) as error:
            return f"{error}."
        if answer.fits:
            return answer.plan
    plan = answer.plan
    if plan.refusal:
        return plan.refusal.tenant_message
    return plan.undecided.message if plan.undecided else ""


def _give_up(tx: Transaction, run: Run, why: str) -> None:
    failure = Failure(why, tx.now)
    if run.status is RunStatus.QUEUED:
        tx.runs.end(run, RunStatus.FAILED, failure=failure)
        return
    for entry in tx.state.journal(run.id).failures(run)[-1:]:
        message = (
            f"{entry.error}, and the rest could not be planned again: {why}"
        )
        failure = dataclasses.replace(
            failure_of(entry), message=message, at=failure.at
        )
    tx.runs.stop(run, after_failure(run), failure=failure)
