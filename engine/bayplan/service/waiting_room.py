"""Places the requests that are waiting, the oldest first, as room comes."""

import time

from oslo_log import log

from bayplan.model.cloud import Cloud
from bayplan.model.errand import NO_PROJECT
from bayplan.model.errors import Conflict, InvalidInput, UnsafePlan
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
        self._seen: Cloud | None = None
        self._tried_at = 0.0
        self._tried: set[str] = set()

    def serve(self) -> None:
        """One that does not fit keeps its place, and holds nobody up."""
        with self._books.locked():
            runs = [r for r in self._books.runs.values() if r.waiting]
        if not runs:
            self._seen = None
            return
        cloud, now = (
            self._adviser.view(NO_PROJECT, None).cloud,
            self._recorder.now(),
        )
        if (
            not self._seen
            or _roomier(self._seen, cloud)
            or now.timestamp() > self._tried_at + _IDLE
        ):
            self._tried, self._tried_at = set(), now.timestamp()
        self._seen = cloud
        for run in runs:
            assert run.waiting
            if now >= run.waiting.until:
                self._end(run, RunStatus.EXPIRED, "no room came in time")
            elif run.id not in self._tried:
                self._try(run)
                self._tried.add(run.id)
                if self._came_too_late(cloud):
                    return

    def _came_too_late(self, cloud: Cloud) -> bool:
        """Room that was freed meanwhile is for the oldest, so begin again."""
        return _roomier(cloud, self._adviser.view(NO_PROJECT, None).cloud)

    def _try(self, run: Run) -> None:
        assert run.waiting
        project = run.deployment.project
        ticket = Ticket(
            project,
            f"waited for {run.id}",
            None,
            run.request_id,
            serves=run.id,
        )

        def request() -> Request:
            return Request(
                run.deployment, time.monotonic() + _SEARCH, run.intent
            )

        try:
            if not self._adviser.answer(request()).fits:
                return
            if run.waiting.ttl is None:
                self._applier.apply(
                    ticket, Order(request(), run.user, run.on_failure)
                )
            else:
                self._committer.reserve(ticket, request(), run.waiting.ttl)
        except (NotItsTurn, Conflict, UnsafePlan) as error:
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
