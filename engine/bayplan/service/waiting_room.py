"""Places the requests that are waiting, the oldest first, as room comes."""

import time

from oslo_log import log

from bayplan.model.cloud import Cloud
from bayplan.model.errand import NO_PROJECT
from bayplan.model.errors import (
    BayplanError,
    Conflict,
    InvalidInput,
    UnsafePlan,
)
from bayplan.model.run import Failure, Run, RunStatus
from bayplan.service.adviser import Adviser, Request
from bayplan.service.applier import Applier, Order
from bayplan.service.committer import Committer, Ticket
from bayplan.service.recorder import Recorder
from bayplan.service.waiting import NotItsTurn

LOG = log.getLogger(__name__)

# In seconds: for each request's search, so that the others are not kept long.
_SEARCH = 2.0
# Between tries when no room is seen to come: a quota may have been raised.
_IDLE = 60.0
# A busy cloud frees room all the time. After each round the engine rests this
# many times as long as that took, for up to so many seconds.
_REST = 4
_LONGEST_REST = 30.0


class WaitingRoom:
    def __init__(
        self,
        recorder: Recorder,
        adviser: Adviser,
        committer: Committer,
        applier: Applier,
    ) -> None:
        self._recorder, self._books = recorder, recorder.books
        self._adviser, self._committer, self._applier = (
            adviser,
            committer,
            applier,
        )
        self._tried_at = 0.0
        # By request: the very cloud in which it last found no room.
        self._tried: dict[str, Cloud] = {}
        # Those whose last try ended in an error.
        self._faulty: set[str] = set()
        self._began_again = False
        self._rests_until = 0.0

    def serve(self) -> None:
        """One that does not fit keeps its place, and holds nobody up."""
        with self._books.locked():
            runs = [r for r in self._books.runs.values() if r.waiting]
        runs = [run for run in runs if not self._expires(run)]
        self._faulty &= {run.id for run in runs}
        if not runs:
            self._tried = {}
            return
        if (began := self._now()) < self._rests_until or self._adviser.stale:
            return
        cloud = self._cloud()
        if began > self._tried_at + _IDLE:
            self._tried, self._tried_at = {}, began
        self._tried = {
            run_id: seen
            for run_id, seen in self._tried.items()
            if not _roomier(seen, cloud)
        }
        self._round([run for run in runs if run.id not in self._tried], cloud)
        rest = min((self._now() - began) * _REST, _LONGEST_REST)
        self._rests_until = self._now() + rest

    def _round(self, runs: list[Run], cloud: Cloud) -> None:
        """Room that is freed meanwhile is for the oldest, so begin again.

        But not twice running: in a busy cloud, the rest would have no turn.
        """
        for run in runs:
            if not self._expires(run):
                self._try_guarded(run)
            self._tried.setdefault(run.id, cloud)
            if not self._began_again and _roomier(cloud, self._cloud()):
                self._began_again = True
                return
        self._began_again = False

    def _expires(self, run: Run) -> bool:
        assert run.waiting
        if late := self._recorder.now() >= run.waiting.until:
            self._end(run, RunStatus.EXPIRED, "no room came in time")
        return late

    def _try_guarded(self, run: Run) -> None:
        """A passing fault costs it no turn; a lasting one blocks nobody."""
        try:
            self._try(run)
        except Exception as error:
            if run.id not in self._faulty:
                self._faulty.add(run.id)
                raise
            LOG.warning(
                "Request %s cannot be tried: %s",
                run.id,
                error,
                exc_info=not isinstance(error, BayplanError),
            )
        else:
            self._faulty.discard(run.id)

    def _cloud(self) -> Cloud:
        return self._adviser.view(NO_PROJECT, None).cloud

    def _now(self) -> float:
        return self._recorder.now().timestamp()

    def _try(self, run: Run) -> None:
        assert run.waiting
        project = run.deployment.project
        ticket = Ticket(
            project,
            f"waited for {run.id}",
            None,
            run.request_id,
            serves=run.id,
            limited=True,
        )

        def request() -> Request:
            return Request(
                run.deployment, time.monotonic() + _SEARCH, run.intent
            )

        try:
            if not (answer := self._adviser.answer(request())).fits:
                self._tried[run.id] = answer.view.cloud
                return
            if run.waiting.ttl is None:
                self._applier.apply(
                    ticket, Order(request(), run.user, run.on_failure)
                )
            else:
                self._committer.reserve(ticket, request(), run.waiting.ttl)
        except NotItsTurn:
            # What took its room may be gone again by the next look.
            self._tried_at = 0.0
        except (Conflict, UnsafePlan) as error:
            LOG.info("Request %s goes on waiting: %r", run.id, error)
        except InvalidInput as error:
            self._end(run, RunStatus.FAILED, str(error))

    def _end(self, run: Run, status: RunStatus, why: str) -> None:
        with self._books.locked() as change:
            if run.id in self._books.runs:
                failure = Failure(why, self._recorder.now())
                self._recorder.end(change, run, status, failure=failure)
                self._books.commit(change)


def _roomier(before: Cloud, after: Cloud) -> bool:
    if (
        before.fleet is not after.fleet
        or before.ledger.holds.keys() - after.ledger.holds.keys()
    ):
        return True
    return before.used is not after.used and any(
        name not in after.used or (after.used[name] < amounts).any()
        for name, amounts in before.used.items()
    )
