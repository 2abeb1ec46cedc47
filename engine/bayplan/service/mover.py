"""Drains, repairs and rebalances: planned, stored, and set going."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from bayplan.executor import errands as journals
from bayplan.formats import Doc
from bayplan.formats import errand as errand_format
from bayplan.formats import moves as moves_format
from bayplan.model import consent
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment, OnFailure
from bayplan.model.errand import NO_PROJECT, Errand
from bayplan.model.errors import Conflict
from bayplan.model.fleet import HostState
from bayplan.model.intent import Intent
from bayplan.model.moves import MovePlan, Purpose, Terms
from bayplan.model.plan import Outcome
from bayplan.model.run import Entry, Run, RunStatus
from bayplan.model.step import Action
from bayplan.planner import errands
from bayplan.planner.verify import moves as verify
from bayplan.service.adviser import Adviser
from bayplan.service.committer import Committer, Ticket
from bayplan.service.recorder import Recorder
from bayplan.store.records import Change
from bayplan.tracker.tracker import Tracker

# How often a plan is made again because the cloud changed under it.
_MOST_RACES = 5
# A drain of more hosts than this is planned on the tracker's picture alone.
_MOST_REREAD = 100


class Hindrances(NamedTuple):
    """What a run has learned that no snapshot tells."""

    run: Run | None = None
    # Servers that Nova failed to move, and hosts that it turned down.
    stuck: Collection[str] = ()
    avoid: Collection[str] = ()


_NONE = Hindrances()


class Mover:
    def __init__(
        self,
        committer: Committer,
        recorder: Recorder,
        adviser: Adviser,
        tracker: Tracker,
    ) -> None:
        self._committer, self._recorder = committer, recorder
        self._books, self._adviser = recorder.books, adviser
        self._tracker = tracker

    def plan(
        self, errand: Errand, deadline: float, known: Hindrances = _NONE
    ) -> MovePlan:
        self._tracker.require_fresh()
        self._tracker.refresh(thorough=True)
        if errand.purpose is Purpose.DRAIN:
            self._reread(errand.hosts or ())
        errand = dataclasses.replace(errand, terms=self._today(errand.terms))
        budget = self._adviser.budget(deadline, patient=True)
        return errands.plan(self._cloud(errand, known), errand, budget)

    def decide(
        self,
        ticket: Ticket,
        errand: Errand,
        deadline: float,
        act: bool,
        agreed: consent.Consent = None,
    ) -> Doc:
        """Store a plan and announce it. Unless `act`, it is a proposal."""
        with self._committer.earlier_answer(ticket) as plan_id:
            if plan_id:
                return self._books.plan_with_run(plan_id)
            with self.sure_plan(errand, deadline) as (change, plan):
                if act:
                    consent.require(
                        agreed, plan.steps, lambda: moves_format.write(plan)
                    )
                doc = self._record(change, ticket, plan, errand, act)
                closes = (
                    plan.purpose is Purpose.DRAIN
                    and plan.outcome is Outcome.UNCHANGED
                    and not errand.automation
                )
                if act and (plan.steps or closes):
                    self._start(
                        change,
                        ticket,
                        doc,
                        plan,
                        _narrowed(errand, plan),
                        agreed,
                    )
                self._books.commit(change)
            return self._books.plan_with_run(doc["id"])

    def carry_out(
        self, ticket: Ticket, doc: Doc, agreed: consent.Consent = None
    ) -> Doc:
        """Carry a stored plan out just as it is, or raise Conflict."""
        plan, errand = errand_format.load_plan(doc)
        with self._committer.earlier_answer(ticket) as repeated:
            if not repeated:
                self._tracker.require_fresh()
                self._tracker.refresh(thorough=True)
                with self._books.locked() as change:
                    self._require_sound(doc, plan, errand)
                    consent.require(agreed, plan.steps, lambda: doc)
                    self._start(change, ticket, doc, plan, errand, agreed)
                    change.receipt = ticket.receipt(doc["id"])
                    self._books.commit(change)
        return self._books.plan_with_run(doc["id"])

    @contextlib.contextmanager
    def sure_plan(
        self, errand: Errand, deadline: float, known: Hindrances = _NONE
    ) -> Iterator[tuple[Change, MovePlan]]:
        """Yield a plan under the books' lock, once it is known to hold."""
        for _ in range(_MOST_RACES):
            plan = self.plan(errand, deadline, known)
            with self._books.locked() as change:
                if not (plan.steps and self._faults(plan, errand, known)):
                    yield change, plan
                    return
        raise Conflict(
            "its servers keep changing, so no plan holds: try again"
        )

    def _reread(self, hosts: Collection[str]) -> None:
        """A host is switched off on this word, and notifications get lost."""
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

    def _require_sound(self, doc: Doc, plan: MovePlan, errand: Errand) -> None:
        if self._books.run(doc["id"]):
            raise Conflict(f"plan {doc['id']} has been carried out already")
        if not plan.steps:
            raise Conflict(
                f"plan {doc['id']} is {plan.outcome}, and has no steps"
            )
        if faults := self._faults(plan, errand, _NONE):
            raise Conflict(
                f"plan {doc['id']} is stale: {faults[0]}. Plan again"
            )

    def _faults(
        self, plan: MovePlan, errand: Errand, known: Hindrances
    ) -> list[str]:
        plan = dataclasses.replace(plan, terms=self._today(errand.terms))
        cloud = self._cloud(errand, known)
        reopened = errands.reopened(cloud, errand).intersection(plan.vacated)
        return [
            *(f"{name} has been enabled again" for name in sorted(reopened)),
            *verify.faults(cloud, plan),
        ]

    def _today(self, terms: Terms) -> Terms:
        fenced = self._tracker.fenced()
        return dataclasses.replace(
            terms,
            fenced=fenced if terms.fenced is None else fenced & terms.fenced,
        )

    def _cloud(self, errand: Errand, known: Hindrances) -> Cloud:
        with self._books.locked():
            cloud = self._adviser.view(NO_PROJECT, None).cloud
            states = dict(self._spoken_for(cloud, known.run))
        if known.run:
            ledger = cloud.ledger.without_hold(known.run.deployment.key)
            cloud = dataclasses.replace(cloud, ledger=ledger)
        if errand.automation and errand.purpose is Purpose.DRAIN:
            states |= _protected(cloud, errand.hosts or ())
        states |= dict.fromkeys(known.stuck, "stuck")
        return errands.hampered(cloud, states, known.avoid)

    def _spoken_for(
        self, cloud: Cloud, own: Run | None
    ) -> Iterator[tuple[str, str]]:
        """Yield the servers that other plans are still able to move."""
        for run in self._books.runs.values():
            if own and run.id == own.id:
                continue
            for entry in journals.unfinished(self._books.journal(run.id)):
                step, fleet = entry.step, cloud.fleet
                down = (
                    step.source in fleet
                    and fleet[step.source or ""].state is HostState.DOWN
                )
                if step.key and down == (step.action is Action.EVACUATE):
                    yield step.key, f"waiting for plan {run.id}"

    def _record(
        self,
        change: Change,
        ticket: Ticket,
        plan: MovePlan,
        errand: Errand,
        act: bool,
    ) -> Doc:
        return self._committer.record(
            change,
            ticket,
            plan,
            changed=act and bool(plan.steps),
            errand=None
            if act
            else errand_format.dump_plan(plan, _narrowed(errand, plan)),
        )

    def _start(
        self,
        change: Change,
        ticket: Ticket,
        doc: Doc,
        plan: MovePlan,
        errand: Errand,
        agreed: consent.Consent,
    ) -> None:
        now, name = self._recorder.now(), f"{plan.purpose}-{doc['id']}"
        run = Run(
            id=doc["id"],
            sequence=change.sequence + 1,
            request_id=ticket.request_id,
            user=None,
            # It is no deployment's, but its hold needs a name.
            deployment=Deployment(name, NO_PROJECT, absent=True),
            previous=None,
            intent=Intent(consent=agreed),
            on_failure=OnFailure.PAUSE,
            status=RunStatus.RUNNING,
            created_at=now,
            updated_at=now,
            errand=errand,
        )
        entries = map(Entry, journals.first_steps(plan, errand))
        self._recorder.steps(change, run, journals.briefed(entries, plan))
        self._recorder.run(change, run, ["started"])


def _narrowed(errand: Errand, plan: MovePlan) -> Errand:
    """When it is planned again, a repair takes on nothing new."""
    if errand.purpose is not Purpose.REPAIR:
        return errand
    rules = (*plan.mended, *(each.rule for each in plan.unmended))
    terms = dataclasses.replace(errand.terms, fenced=frozenset(plan.vacated))
    return dataclasses.replace(errand, terms=terms, hosts=None, rules=rules)


def _protected(cloud: Cloud, hosts: Collection[str]) -> Mapping[str, str]:
    """A drain that nobody asked for moves none of them."""
    keys = (key for host in hosts for key in cloud.residents.get(host, ()))
    return {
        k: "protected" for k in keys if cloud.is_protected(cloud.servers[k])
    }
