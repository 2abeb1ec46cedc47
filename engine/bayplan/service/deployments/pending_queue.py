"""Places waiting requests, oldest first, as capacity becomes free."""

import time

from oslo_log import log

from bayplan.model.cloud import Cloud
from bayplan.model.errors import (
    BayplanError,
    Conflict,
    InvalidInput,
    UnsafePlan,
)
from bayplan.model.run import Failure, Run, RunStatus
from bayplan.service.deployments.apply import ApplyManager, ApplyRequest
from bayplan.service.deployments.delegations import Delegations
from bayplan.service.deployments.holds import HoldManager
from bayplan.service.planning import decisions
from bayplan.service.planning.calls import KeyedCall
from bayplan.service.planning.manager import PlanningManager, Request
from bayplan.service.state.region import Region

LOG = log.getLogger(__name__)

# The time limit of each request's search, so that others do not wait long.
_SEARCH = 2.0
# Seconds between tries when no capacity is freed, as a quota may have risen.
_IDLE = 60.0
# A busy cloud frees capacity all the time. After each round the engine pauses
# this many times as long as the round took, up to the limit in seconds.
_REST = 4
_LONGEST_REST = 30.0


class PendingQueue:
    def __init__(
        self,
        region: Region,
        planner: PlanningManager,
        holds: HoldManager,
        apply_manager: ApplyManager,
        delegations: Delegations,
    ) -> None:
        self._region, self._planner = region, planner
        self._holds, self._apply_manager = holds, apply_manager
        self._delegations = delegations
        self._tried_at = 0.0
        # By request: the cluster model in which it last did not fit.
        self._tried: dict[str, Cloud] = {}
        # Those whose last try ended in an error.
        self._faulty: set[str] = set()
        self._began_again = False
        self._rests_until = 0.0

    def serve(self) -> None:
        """Try each request. One that does not fit blocks no other."""
        runs = [r for r in self._region.snapshot().runs.values() if r.waiting]
        runs = [run for run in runs if not self._expires(run)]
        self._faulty &= {run.id for run in runs}
        if not runs:
            self._tried = {}
            return
        if (began := self._now()) < self._rests_until or self._planner.stale:
            return
        cloud = self._planner.cloud()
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
        """Try the queue once, and start again if capacity is freed meanwhile.

        That gives the oldest request the first chance. It never restarts twice
        in a row, or in a busy cloud the other requests would never be tried.
        """
        for run in runs:
            if not self._expires(run):
                self._try_guarded(run)
            self._tried.setdefault(run.id, cloud)
            if not self._began_again and _roomier(
                cloud, self._planner.cloud()
            ):
                self._began_again = True
                return
        self._began_again = False

    def _expires(self, run: Run) -> bool:
        assert run.waiting
        if late := self._region.now() >= run.waiting.until:
            self._end(run, RunStatus.EXPIRED, "no room came in time")
        return late

    def _try_guarded(self, run: Run) -> None:
        """After an error it keeps its place, and blocks no other."""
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

    def _now(self) -> float:
        return self._region.now().timestamp()

    def _try(self, run: Run) -> None:
        assert run.waiting
        project = run.deployment.project
        call = KeyedCall(
            project,
            f"waited for {run.id}",
            None,
            run.request_id,
            serves=run.id,
            limited=True,
        )

        def request() -> Request:
            return Request(
                run.deployment, time.monotonic() + _SEARCH, run.options
            )

        try:
            if not (answer := self._planner.answer(request())).fits:
                self._tried[run.id] = answer.view.cloud
                return
            if run.waiting.ttl is None:
                self._delegations.require(run.deployment.key)
                asked = ApplyRequest(request(), run.user, run.on_failure)
                self._apply_manager.apply(call, asked)
            else:
                self._holds.reserve(call, request(), run.waiting.ttl)
        except decisions.NotPlaced:
            # Whatever took its capacity may be gone by the next round.
            self._tried_at = 0.0
        except (Conflict, UnsafePlan) as error:
            LOG.info("Request %s goes on waiting: %r", run.id, error)
        except InvalidInput as error:
            self._end(run, RunStatus.FAILED, str(error))

    def _end(self, run: Run, status: RunStatus, why: str) -> None:
        with self._region.transaction() as tx:
            if run.id in tx.state.runs:
                failure = Failure(why, tx.now)
                tx.runs.end(run, status, failure=failure)


def _roomier(before: Cloud, after: Cloud) -> bool:
    released = before.ledger.holds.keys() - after.ledger.holds.keys()
    if before.fleet is not after.fleet or released:
        return True
    for name, room in before.shared_room.items():
        if (after.shared_room[name].left > room.left).any():
            return True
    return before.used is not after.used and any(
        name not in after.used or (after.used[name] < amounts).any()
        for name, amounts in before.used.items()
    )
