"""The calls that change something. Each takes effect once for its key."""

import contextlib
import dataclasses
import datetime
import functools
import hashlib
import json
import threading
import time
import uuid
import weakref
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol, TypeVar

from oslo_log import log

from bayplan.formats import Doc
from bayplan.formats import hold as hold_format
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import DeploymentKey
from bayplan.model.errors import Conflict, NotFound
from bayplan.model.ledger import Hold
from bayplan.model.plan import Doubt, Outcome, Plan
from bayplan.planner import holding
from bayplan.service import waiting
from bayplan.service.adviser import Adviser, Answer, Request, written
from bayplan.service.books import Books
from bayplan.service.events import Announcer
from bayplan.service.keeper import Clock, Keeper
from bayplan.service.recorder import Recorder
from bayplan.service.warden import Warden
from bayplan.store.records import Change, HoldRecord, HoldState, Receipt

LOG = log.getLogger(__name__)

_AN_UPDATE = Doubt(
    "existing-servers",
    "Room is reserved only for new servers, and existing ones would have to "
    "change. Apply the manifest instead.",
)


class _Verdict(Protocol):
    @property
    def fits(self) -> bool: ...


_Answer = TypeVar("_Answer", bound=_Verdict)


class Ticket(NamedTuple):
    """What identifies a call, and tells a repeat from a key's reuse."""

    project: str
    key: str
    body: object
    request_id: str
    # How long it may wait for room; or the id of the request that has waited.
    patience: waiting.Patience | None = None
    serves: str | None = None
    # The automation that makes the call, if no person does.
    automation: str | None = None
    # Whether the limits on a project apply. An operator's calls are free.
    limited: bool = False

    @property
    def fingerprint(self) -> str:
        text = json.dumps(self.body, sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()

    def receipt(self, answer_id: str) -> Receipt:
        return Receipt(self.project, self.key, self.fingerprint, answer_id)


class Committer:
    def __init__(
        self,
        books: Books,
        adviser: Adviser,
        keeper: Keeper,
        announcer: Announcer,
        now: Clock,
        warden: Warden | None = None,
    ) -> None:
        self._warden = warden
        self._books = books
        self._adviser = adviser
        self._keeper = keeper
        self._announcer = announcer
        self._now = now
        self._recorder = Recorder(books, announcer, now)
        self._keys_in_use: weakref.WeakValueDictionary[
            tuple[str, str], threading.Lock
        ] = weakref.WeakValueDictionary()
        self._keys_lock = threading.Lock()

    def reserve(self, ticket: Ticket, request: Request, ttl: float) -> Doc:
        with self.earlier_answer(ticket) as plan_id:
            if plan_id and (plan := self._books.store.plan(plan_id)):
                return plan
            return self._reserve(ticket, request, ttl)

    def release(self, ticket: Ticket, hold: Hold) -> HoldRecord:
        """End a hold, unless it has ended. Return it as it is now."""
        with self.earlier_answer(ticket) as repeated:
            if not repeated:
                self._release(ticket, hold)
        if (ended := self._books.store.hold(hold.id)) is None:
            raise NotFound(f"no hold {hold.id!r}")
        return ended

    def admit(self, ticket: Ticket, key: DeploymentKey) -> None:
        """Raise unless a call may add to what the engine keeps."""
        if self._warden:
            self._warden.admit(key, ticket.limited)

    def allow(self, ticket: Ticket, cloud: Cloud, hold: Hold) -> None:
        """Raise unless a call may have this hold. Use it under the lock."""
        if self._warden and ticket.limited:
            self._warden.allow(cloud, hold)

    def allow_run(self, ticket: Ticket, plan: Plan) -> None:
        """The same, for a plan that holds room until it has built in it."""
        if self._warden and ticket.limited and holding.slots(plan):
            self._warden.let_take_room(plan.project)

    @contextlib.contextmanager
    def earlier_answer(self, ticket: Ticket) -> Iterator[str | None]:
        """Wait for any call with the same key, and yield its answer's id."""
        with self._keys_lock:
            turn = self._keys_in_use.setdefault(
                (ticket.project, ticket.key), threading.Lock()
            )
        with turn:
            self._books.catch_up()
            receipt = self._books.store.receipt(ticket.project, ticket.key)
            if receipt and receipt.fingerprint != ticket.fingerprint:
                raise Conflict(
                    f"the key {ticket.key!r} was used for a different request"
                )
            yield receipt.answer_id if receipt else None

    def decide(
        self,
        request: Request,
        answer: Answer,
        guard: Callable[[], None],
        commit: Callable[[Change, Answer], Doc],
    ) -> Doc:
        """Commit an answer once it is known to hold in the present state."""
        return self.conclude(
            answer,
            functools.partial(self._adviser.recheck, request),
            functools.partial(self._adviser.reconsider, request),
            request.deadline,
            commit,
            guard,
        )

    def conclude(
        self,
        answer: _Answer,
        recheck: Callable[[_Answer], _Answer],
        reconsider: Callable[[_Answer], _Answer],
        deadline: float,
        commit: Callable[[Change, _Answer], Doc],
        guard: Callable[[], None] = lambda: None,
    ) -> Doc:
        """Recheck under the lock and reconsider outside it, until sure."""
        last_round = False
        while True:
            with self._books.locked() as change:
                guard()
                considered = not answer.fits or last_round
                if answer.fits:
                    answer = recheck(answer)
                if answer.fits or considered:
                    return commit(change, answer)
            answer = reconsider(answer)
            last_round = time.monotonic() >= deadline

    def record(
        self,
        change: Change,
        ticket: Ticket,
        plan: Plan,
        plan_id: str | None = None,
        **more: object,
    ) -> Doc:
        """Put a plan, its event and the call's receipt into a change."""
        created_at = self._now().replace(microsecond=0)
        doc: Doc = written(plan) | {
            "id": plan_id or str(uuid.uuid4()),
            "request_id": ticket.request_id,
            "created_at": hold_format.write_time(created_at),
            "hold": None,
            **more,
        }
        if ticket.automation:
            doc["automation"] = ticket.automation
        self._announcer.plan_decided(change, doc)
        change.plans[change.sequence] = doc
        change.receipt = ticket.receipt(doc["id"])
        waiting.note(
            self._recorder, change, plan, doc, ticket.patience, ticket.serves
        )
        if self._warden and (waits := change.runs.get(doc["id"])):
            self._warden.let_wait(waits.deployment.key)
        LOG.info(
            "Plan %s for %s of project %s: %s",
            doc["id"],
            plan.deployment or doc.get("purpose"),
            plan.project or "(any)",
            plan.outcome,
        )
        return doc

    def _reserve(self, ticket: Ticket, request: Request, ttl: float) -> Doc:
        key = request.deployment.key
        if key in self._books.ledger().holds:
            self._keeper.settle(key)
            self._refuse_second_hold(key)
        self.admit(ticket, key)

        def guard() -> None:
            self._refuse_second_hold(key)
            self.admit(ticket, key)

        return self.decide(
            request,
            self._adviser.answer(request),
            guard,
            functools.partial(self._commit, ticket, request, ttl),
        )

    def _refuse_second_hold(self, key: DeploymentKey) -> None:
        if run := self._books.first_run(key):
            raise Conflict(
                f"plan {run.id} for {key.name} is {run.status}: wait for it"
            )
        if hold := self._books.ledger().holds.get(key):
            raise Conflict(
                f"deployment {key.name!r} already has the hold {hold.id}: "
                "release it first"
            )

    def _commit(
        self,
        ticket: Ticket,
        request: Request,
        ttl: float,
        change: Change,
        answer: Answer,
    ) -> Doc:
        deployment, plan = request.deployment, answer.plan
        if not holding.only_adds(plan):
            plan = Plan(
                Outcome.UNDECIDED,
                plan.deployment,
                plan.project,
                doubt=_AN_UPDATE,
            )
        plan_id, hold = str(uuid.uuid4()), None
        if slots := holding.slots(plan):
            end = self._now() + datetime.timedelta(seconds=ttl)
            hold_id = str(uuid.uuid4())
            hold = Hold(
                hold_id, deployment, slots, _whole_second(end), plan_id
            )
            self.allow(ticket, answer.view.cloud, hold)
        receipt = hold and hold_format.write_receipt(hold)
        doc = self.record(change, ticket, plan, plan_id, hold=receipt)
        if hold:
            cloud, key = answer.view.cloud, deployment.key
            existing = cloud.members.get(key, frozenset()).union(
                cloud.claims.get(key, ())
            )
            record = HoldRecord(hold, ticket.request_id, counted=existing)
            change.new_holds.append(record)
            self._announcer.hold_changed(change, record, ticket.request_id)
        self._books.commit(change)
        return doc

    def _release(self, ticket: Ticket, hold: Hold) -> None:
        key = hold.deployment.key
        # Servers that were built in the held room must be on record first.
        self._keeper.settle(key)
        with self._books.locked() as change:
            record = self._books.holds.get(key)
            if record and record.hold.id == hold.id:
                record = dataclasses.replace(record, state=HoldState.RELEASED)
                change.changed_holds.append(record)
                self._announcer.hold_changed(change, record, ticket.request_id)
                recorded = self._books.deployments.get(key)
                if recorded and not (recorded.servers or recorded.managed):
                    change.deployments[key] = None
            change.receipt = ticket.receipt(hold.id)
            self._books.commit(change)


def _whole_second(moment: datetime.datetime) -> datetime.datetime:
    """Round up."""
    return moment + datetime.timedelta(
        microseconds=-moment.microsecond % 10**6
    )
