"""Reserves room for a deployment's new servers, and releases it."""

import dataclasses
import datetime
import functools
import uuid

from bayplan.formats import Doc
from bayplan.formats import hold as hold_format
from bayplan.model.deployment import DeploymentKey
from bayplan.model.errors import Conflict, NotFound
from bayplan.model.ledger import Hold
from bayplan.model.plan import Outcome, Plan, UndecidedReason
from bayplan.planner import hold_slots
from bayplan.service.planning import decisions
from bayplan.service.planning.calls import KeyedCall, earlier_answer
from bayplan.service.planning.manager import Answer, PlanningManager, Request
from bayplan.service.planning.project_limits import ProjectLimits
from bayplan.service.state.reconciler import Reconciler
from bayplan.service.state.region import Region
from bayplan.service.state.snapshot import RegionState
from bayplan.service.state.transaction import Transaction
from bayplan.store.records import HoldRecord, HoldState

_AN_UPDATE = UndecidedReason(
    "existing-servers",
    "Room is reserved only for new servers, and existing ones would have to "
    "change. Apply the manifest instead.",
)


class HoldManager:
    def __init__(
        self,
        region: Region,
        planner: PlanningManager,
        limits: ProjectLimits,
        reconciler: Reconciler,
    ) -> None:
        self._region, self._planner = region, planner
        self._limits, self._reconciler = limits, reconciler

    def reserve(self, call: KeyedCall, request: Request, ttl: float) -> Doc:
        region, key = self._region, request.deployment.key
        with earlier_answer(region, call) as plan_id:
            if plan_id and (plan := region.store.plan(plan_id)):
                return plan
            if key in region.snapshot().ledger.holds:
                # That hold may have just been filled, or have expired.
                self._reconciler.settle(key)
            self._admit(region.snapshot(), call, key)
            return region.plan_and_commit(
                functools.partial(self._planner.answer, request),
                functools.partial(self._commit, call, request, ttl),
            )

    def release(self, call: KeyedCall, hold: Hold) -> HoldRecord:
        """End a hold, unless it has ended. Return it as it is now."""
        with earlier_answer(self._region, call) as repeated:
            if not repeated:
                self._release(call, hold)
        if (ended := self._region.store.hold(hold.id)) is None:
            raise NotFound(f"no hold {hold.id!r}")
        return ended

    def _admit(
        self, state: RegionState, call: KeyedCall, key: DeploymentKey
    ) -> None:
        if run := state.first_run(key):
            raise Conflict(
                f"plan {run.id} for {key.name} is {run.status}: wait for it"
            )
        if hold := state.ledger.holds.get(key):
            raise Conflict(
                f"deployment {key.name!r} already has the hold {hold.id}: "
                "release it first"
            )
        self._limits.check_deployment(state, call, key)

    def _commit(
        self,
        call: KeyedCall,
        request: Request,
        ttl: float,
        tx: Transaction,
        answer: Answer,
    ) -> Doc:
        deployment, key = request.deployment, request.deployment.key
        self._admit(tx.state, call, key)
        answer = self._planner.recheck(tx.state, request, answer)
        plan, cloud = answer.plan, answer.view.cloud
        if not hold_slots.only_adds(plan):
            plan = Plan(
                Outcome.UNDECIDED, key.name, key.project, undecided=_AN_UPDATE
            )
        self._limits.check_waiting(tx.state, call, plan)
        if not (slots := hold_slots.slots(plan)):
            return decisions.record(tx, call, plan)
        end = _whole_second(tx.now + datetime.timedelta(seconds=ttl))
        plan_id = str(uuid.uuid4())
        hold = Hold(str(uuid.uuid4()), deployment, slots, end, plan_id)
        self._limits.check_hold(call, cloud, hold)
        doc = decisions.record(
            tx, call, plan, plan_id, hold=hold_format.write_receipt(hold)
        )
        existing = cloud.members.get(key, frozenset()).union(
            cloud.claims.get(key, ())
        )
        record = HoldRecord(hold, call.request_id, counted=existing)
        tx.change.new_holds.append(record)
        tx.events.hold_changed(record, call.request_id)
        return doc

    def _release(self, call: KeyedCall, hold: Hold) -> None:
        key = hold.deployment.key
        # Servers that were built in the held room must be on record first.
        self._reconciler.settle(key)
        with self._region.transaction() as tx:
            record = tx.state.holds.get(key)
            if record and record.hold.id == hold.id:
                give_back(tx, record, call.request_id)
                recorded = tx.state.deployments.get(key)
                if recorded and not (recorded.servers or recorded.managed):
                    tx.change.deployments[key] = None
            tx.change.idempotency_record = call.record(hold.id)


def give_back(tx: Transaction, record: HoldRecord, request_id: str) -> None:
    record = dataclasses.replace(record, state=HoldState.RELEASED)
    tx.change.changed_holds.append(record)
    tx.events.hold_changed(record, request_id)


def _whole_second(moment: datetime.datetime) -> datetime.datetime:
    """Round up."""
    return moment + datetime.timedelta(
        microseconds=-moment.microsecond % 10**6
    )
