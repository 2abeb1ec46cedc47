"""Plans, stores and starts drains, repairs, rebalances and campaigns."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple, TypeVar

from oslo_concurrency import lockutils

from bayplan.executor import move_journal as journals
from bayplan.formats import Doc
from bayplan.formats import move_plan as moves_format
from bayplan.formats import move_request as request_format
from bayplan.model import consent
from bayplan.model.campaign import Progress, host_waves
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment, OnFailure
from bayplan.model.errors import Conflict
from bayplan.model.fleet import HostState
from bayplan.model.move_request import NO_PROJECT, MoveRequest
from bayplan.model.moves import MoveOptions, MovePlan, Purpose
from bayplan.model.plan import Outcome
from bayplan.model.plan_options import PlanOptions
from bayplan.model.run import JournalEntry, Run, RunStatus
from bayplan.model.step import Action
from bayplan.planner.moves import move_requests
from bayplan.planner.verify import campaigns
from bayplan.planner.verify import moves as verify
from bayplan.service.maintenance.load import LoadReader, clashes, is_by_load
from bayplan.service.planning import decisions
from bayplan.service.planning.calls import KeyedCall, earlier_answer
from bayplan.service.planning.manager import PlanningManager
from bayplan.service.state import drain_records
from bayplan.service.state.region import Outdated, Region
from bayplan.service.state.snapshot import RegionState
from bayplan.service.state.transaction import Transaction
from bayplan.tracker.tracker import Tracker

# A drain of more hosts than this does not read them again first.
_MOST_REREAD = 100


class Exclusions(NamedTuple):
    """What a run has learned to avoid, which no snapshot shows."""

    run: Run | None = None
    # Servers that Nova failed to move.
    stuck: Collection[str] = ()
    # Hosts that its campaign has disabled, and enables if a plan needs them.
    disabled: Collection[str] = ()


_NONE = Exclusions()
_Result = TypeVar("_Result")


class MoveManager:
    def __init__(
        self,
        region: Region,
        planner: PlanningManager,
        tracker: Tracker,
        load: LoadReader,
    ) -> None:
        self.load = load
        self._region, self._planner, self._tracker = region, planner, tracker

    def cloud(self) -> Cloud:
        return self._tracker.snapshot()

    def plan(
        self, request: MoveRequest, deadline: float, known: Exclusions = _NONE
    ) -> MovePlan:
        self._tracker.require_fresh()
        self._tracker.refresh(thorough=True)
        if request.purpose is Purpose.DRAIN:
            self._reread(request.hosts or ())
        if request.purpose is Purpose.UNDRAIN:
            state = self._region.snapshot()
            for why in _other_drain(state, request, known.run):
                raise Conflict(f"{why}: wait for it, or cancel it")
            self._tracker.check_services()
        request = dataclasses.replace(request, options=self._options(request))
        load = is_by_load(request) and self.load.for_plan(deadline, known.run)
        budget = self._planner.budget(deadline, grace=True)
        facts = self._planner.server_facts()
        while True:
            cloud = self._cloud(self._region.snapshot(), request, known)
            cloud = dataclasses.replace(cloud, load=load) if load else cloud
            plan = move_requests.plan(facts.added(cloud), request, budget)
            stuck = (each.key for each in plan.stranded)
            if not facts.learn(cloud, plan.steps, stuck):
                return plan

    def decide(
        self,
        call: KeyedCall,
        request: MoveRequest,
        deadline: float,
        act: bool,
        agreed: consent.Consent = None,
    ) -> Doc:
        """Store a plan and announce it. Unless `act`, it is a proposal."""

        def commit(tx: Transaction, plan: MovePlan) -> str:
            narrowed = _narrowed(request, plan)
            if act:
                consent.require(
                    agreed, plan.steps, lambda: moves_format.write(plan)
                )
            proposal = (
                None if act else request_format.dump_plan(plan, narrowed)
            )
            changed = act and bool(plan.steps)
            doc = decisions.record(
                tx, call, plan, changed=changed, errand=proposal
            )
            # An empty host has to be disabled too.
            closes = (
                plan.purpose is Purpose.DRAIN
                and plan.outcome is Outcome.UNCHANGED
                and not request.automation
            )
            if act and (plan.steps or closes):
                self._start(tx, call, doc, plan, narrowed, agreed)
            return str(doc["id"])

        with earlier_answer(self._region, call) as plan_id:
            return self._region.plan_with_run(
                plan_id or self.plan_and_commit(request, deadline, commit)
            )

    def carry_out(
        self, call: KeyedCall, doc: Doc, agreed: consent.Consent = None
    ) -> Doc:
        """Carry a stored plan out just as it is, or raise Conflict."""
        plan, request = request_format.load_plan(doc)
        name = f"plan {doc['id']}"
        with (
            earlier_answer(self._region, call) as repeated,
            # Or another call's run could begin and end before the commit.
            lockutils.internal_lock(name),
        ):
            if not repeated:
                self._tracker.require_fresh()
                self._tracker.refresh(thorough=True)
                if self._region.run(doc["id"]):
                    raise Conflict(f"{name} has been carried out already")
                if is_by_load(request):
                    self.load.require_current(doc, plan)
                self._planner.ports.require(NO_PROJECT, plan.steps)
                with self._region.transaction() as tx:
                    self._require_sound(tx.state, name, plan, request)
                    consent.require(agreed, plan.steps, lambda: doc)
                    self._start(tx, call, doc, plan, request, agreed)
                    tx.change.idempotency_record = call.record(doc["id"])
        return self._region.plan_with_run(doc["id"])

    def is_stale(self, doc: Doc) -> bool:
        """Say whether `carry_out` would now refuse a stored plan."""
        plan, request = request_format.load_plan(doc)
        if is_by_load(request) and self.load.has_expired(doc):
            return True
        state = self._region.snapshot()
        return bool(self._faults(state, plan, request, _NONE))

    def plan_and_commit(
        self,
        request: MoveRequest,
        deadline: float,
        commit: Callable[[Transaction, MovePlan], _Result],
        known: Exclusions = _NONE,
    ) -> _Result:
        def recheck(tx: Transaction, plan: MovePlan) -> _Result:
            if plan.steps and self._faults(tx.state, plan, request, known):
                raise Outdated
            if request.purpose is Purpose.UNDRAIN:
                hosts, cloud = (
                    set(request.hosts or ()),
                    self._tracker.snapshot(),
                )
                drain_records.forget_settled(
                    tx.state, tx.change, cloud, hosts, plan
                )
            return commit(tx, plan)

        return self._region.plan_and_commit(
            lambda _: self.plan(request, deadline, known), recheck
        )

    def _reread(self, hosts: Collection[str]) -> None:
        """Read hosts again: one reported empty will be powered off."""
        if len(hosts) > _MOST_REREAD:
            return
        self._tracker.reread((), hosts)
        cloud = self._tracker.snapshot()
        self._tracker.reread(
            key
            for host in hosts
            for key in cloud.residents.get(host, ())
            if cloud.servers[key].host != host
        )

    def _require_sound(
        self,
        state: RegionState,
        name: str,
        plan: MovePlan,
        request: MoveRequest,
    ) -> None:
        if not plan.steps:
            raise Conflict(f"{name} is {plan.outcome}, and has no steps")
        if faults := self._faults(state, plan, request, _NONE):
            raise Conflict(f"{name} is stale: {faults[0]}. Plan again")

    def _faults(
        self,
        state: RegionState,
        plan: MovePlan,
        request: MoveRequest,
        known: Exclusions,
    ) -> list[str]:
        plan = dataclasses.replace(plan, options=self._options(request))
        cloud = self._cloud(state, request, known)
        if request.campaign:
            return campaigns.first_wave_faults(cloud, plan)
        reopened = move_requests.reopened(cloud, request)
        reopened = reopened.intersection(plan.vacated)
        return [
            *(f"{name} has been enabled again" for name in sorted(reopened)),
            *_other_drain(state, request, known.run),
            *verify.faults(cloud, plan),
            *(clashes(state, plan, known.run) if is_by_load(request) else ()),
        ]

    def _options(self, request: MoveRequest) -> MoveOptions:
        """Return a request's options, with what is fenced and stopped now."""
        fenced = self._tracker.fenced()
        if request.options.fenced is not None:
            fenced &= request.options.fenced
        state = self._region.last_known
        return dataclasses.replace(
            request.options,
            fenced=fenced,
            stopped=drain_records.stopped(state),
            bent_for=drain_records.bent_for(state),
        )

    def _cloud(
        self, state: RegionState, request: MoveRequest, known: Exclusions
    ) -> Cloud:
        cloud = self._planner.cloud(state=state)
        states = dict(self._in_other_runs(state, cloud, known.run))
        if known.run:
            ledger = cloud.ledger.without_hold(known.run.deployment.key)
            cloud = dataclasses.replace(cloud, ledger=ledger)
        if enabled := {
            name: HostState.UP
            for name in known.disabled
            if name in cloud.fleet
            and cloud.fleet[name].state is HostState.DISABLED
        }:
            fleet = cloud.fleet.with_states(enabled)
            cloud = dataclasses.replace(cloud, fleet=fleet)
        if request.automation and request.purpose is Purpose.DRAIN:
            states |= _protected(cloud, request.hosts or ())
        states |= dict.fromkeys(known.stuck, "stuck")
        return move_requests.with_exclusions(cloud, states)

    def _in_other_runs(
        self, state: RegionState, cloud: Cloud, own: Run | None
    ) -> Iterator[tuple[str, str]]:
        """Yield the servers that other plans are still able to move."""
        for run in state.runs.values():
            if own and run.id == own.id:
                continue
            for entry in journals.unfinished(state.journal(run.id)):
                step, fleet = entry.step, cloud.fleet
                down = (
                    step.source in fleet
                    and fleet[step.source or ""].state is HostState.DOWN
                )
                if step.key and down == (step.action is Action.EVACUATE):
                    yield step.key, f"waiting for plan {run.id}"

    def _start(
        self,
        tx: Transaction,
        call: KeyedCall,
        doc: Doc,
        plan: MovePlan,
        request: MoveRequest,
        agreed: consent.Consent,
    ) -> None:
        now, name = tx.now, f"{plan.purpose}-{doc['id']}"
        run = Run(
            id=doc["id"],
            sequence=tx.change.sequence + 1,
            request_id=call.request_id,
            user=None,
            # The run belongs to no deployment, but its hold needs a name.
            deployment=Deployment(name, NO_PROJECT, absent=True),
            previous=None,
            options=PlanOptions(consent=agreed),
            on_failure=OnFailure.PAUSE,
            status=RunStatus.RUNNING,
            created_at=now,
            updated_at=now,
            move_request=request,
        )
        if request.campaign:
            _require_no_campaign(tx.state)
            # It has no steps yet: each wave is planned as it becomes due.
            progress = Progress(waves_left=host_waves(plan.waves))
            tx.runs.update(run, ["started"], campaign=progress)
            return
        fleet = self._tracker.snapshot().fleet
        entries = map(JournalEntry, journals.first_steps(plan, request, fleet))
        tx.runs.put_steps(run, journals.with_cohorts(entries, plan))
        drain_records.note_plan(tx.state, tx.change, plan)
        tx.runs.update(run, ["started"])


def _other_drain(
    state: RegionState, request: MoveRequest, own: Run | None
) -> Iterator[str]:
    """Say which runs are still at work on hosts that are to be given back."""
    if request.purpose is not Purpose.UNDRAIN:
        return
    hosts = set(request.hosts or ())
    for run in state.runs.values():
        other = run.move_request
        if other and not (own and own.id == run.id):
            for host in sorted(hosts.intersection(other.hosts or ()))[:1]:
                yield f"plan {run.id} ({other.purpose}) is at work on {host}"


def _require_no_campaign(state: RegionState) -> None:
    """Two would exceed each other's limits, and fill each other's hosts."""
    for run in state.runs.values():
        if run.campaign:
            raise Conflict(
                f"the campaign of plan {run.id} is {run.status}, and a region "
                "has one at a time: follow it with 'bayplan wait', or resume "
                "or cancel it"
            )


def _narrowed(request: MoveRequest, plan: MovePlan) -> MoveRequest:
    """Limit a repair to its first rules, for when it is planned again."""
    if request.purpose is not Purpose.REPAIR:
        return request
    rules = (*plan.repaired, *(each.rule for each in plan.still_broken))
    options = dataclasses.replace(
        request.options, fenced=frozenset(plan.vacated)
    )
    return dataclasses.replace(
        request, options=options, hosts=None, rules=rules
    )


def _protected(cloud: Cloud, hosts: Collection[str]) -> Mapping[str, str]:
    """Return the protected servers, which no automatic drain moves."""
    keys = (key for host in hosts for key in cloud.residents.get(host, ()))
    return {
        k: "protected" for k in keys if cloud.is_protected(cloud.servers[k])
    }
