"""Reads the measured load, with the moves that make some of it stale."""

import dataclasses
import datetime
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent import futures

from oslo_config import cfg

from bayplan.conf import balancing
from bayplan.executor import move_journal
from bayplan.formats import Doc
from bayplan.model.cloud import Cloud
from bayplan.model.errors import Conflict, InvalidInput, Unavailable
from bayplan.model.load import HostLoad, MeasuredLoad, RecentMove, Usage
from bayplan.model.move_request import NO_PROJECT, MoveRequest
from bayplan.model.moves import MovePlan, Purpose, RebalanceGoal
from bayplan.model.run import JournalEntry, Run, StepStatus
from bayplan.model.server import Server
from bayplan.openstack.prometheus import Prometheus
from bayplan.planner.verify import load as verify
from bayplan.service.state.region import Region
from bayplan.service.state.snapshot import RegionState
from bayplan.tracker.tracker import Tracker

# Seconds between looks for the moves that others make.
WATCH_INTERVAL = 10.0
# So that a Prometheus that hangs cannot take all of the RPC threads.
_MOST_READS = 3

_Reading = tuple[dict[str, HostLoad], dict[str, Usage]]
# When it ended, the server's key, and both hosts.
_Move = tuple[datetime.datetime, str, tuple[str, ...]]


def is_by_load(request: MoveRequest) -> bool:
    rebalances = request.purpose is Purpose.REBALANCE
    return rebalances and request.goal is RebalanceGoal.REAL_LOAD


def clashes(state: RegionState, plan: MovePlan, own: Run | None) -> list[str]:
    """Name the plan's hosts whose load another run has begun to change."""
    hosts = {name for move in plan.moves for name in (move.source, move.host)}
    return [
        f"plan {run_id} moves a server to or from {name}"
        for run_id in state.runs
        if not (own and own.id == run_id)
        for entry in move_journal.unfinished(state.journal(run_id))
        for name in (entry.step.source, entry.step.host)
        if name in hosts
    ]


class LoadReader:
    """Without Prometheus it has only the load of the engine's snapshot."""

    def __init__(
        self,
        conf: cfg.ConfigOpts,
        region: Region,
        tracker: Tracker,
        prometheus: Prometheus | None,
        fixed: MeasuredLoad | None = None,
    ) -> None:
        self._conf, self._region, self._tracker = conf, region, tracker
        self._prometheus, self._fixed = prometheus, fixed
        self._reads = threading.BoundedSemaphore(_MOST_READS)
        self._watching = threading.Lock()
        self._servers: Mapping[str, Server] = {}
        self._seen: list[_Move] = []

    @property
    def configured(self) -> bool:
        return bool(self._prometheus or self._fixed)

    @property
    def window(self) -> int:
        return int(self._conf.load.window)

    def read(
        self, deadline: float = float("inf"), own: Run | None = None
    ) -> MeasuredLoad:
        """Read it afresh. The moves that `own` has yet to begin are void."""
        if not self._prometheus:
            if self._fixed:
                return self._fixed
            raise InvalidInput("real-load needs [prometheus] url to be set")
        cloud, policy = self._tracker.snapshot(), balancing.policy(self._conf)
        hosts, servers = self._measure(self._prometheus, cloud, deadline)
        # Last, so that no move falls between the two.
        return MeasuredLoad(hosts, servers, self._recent_moves(own), policy)

    def for_plan(self, deadline: float, run: Run | None) -> MeasuredLoad:
        """A run ends if it cannot be read, and so holds no room meanwhile."""
        try:
            return self.read(deadline, run)
        except Unavailable as error:
            if run:
                raise Conflict(str(error)) from None
            raise

    def has_expired(self, doc: Doc) -> bool:
        """Say whether a stored plan's measurements are all of the past."""
        made = datetime.datetime.fromisoformat(doc["created_at"])
        return (self._region.now() - made).total_seconds() >= self.window

    def require_current(self, doc: Doc, plan: MovePlan) -> None:
        """Raise Conflict unless the load still calls for a stored plan."""
        faults = ["its load was measured too long ago"]
        if not self.has_expired(doc):
            load = self.read()
            cloud = dataclasses.replace(self._tracker.snapshot(), load=load)
            faults = verify.faults(cloud, plan.moves)
        if faults:
            raise Conflict(
                f"plan {doc['id']} is stale: {faults[0]}. Plan again"
            )

    def watch(self) -> None:
        """Note the servers whose host has changed, whoever moved them."""
        with self._watching:
            before, now = self._servers, self._region.now()
            self._servers = servers = self._tracker.snapshot().servers
            since = self._horizon()
            self._seen = [move for move in self._seen if move[0] > since]
            for key, server in (
                servers.items() if servers is not before else ()
            ):
                source = before[key].host if key in before else None
                if source and source != server.host:
                    hosts = tuple(filter(None, (source, server.host)))
                    self._seen.append((now, key, hosts))

    def _measure(
        self, prometheus: Prometheus, cloud: Cloud, deadline: float
    ) -> _Reading:
        """In a thread, since no socket's timeout bounds a slow answer."""
        seconds = max(min(prometheus.timeout, deadline - time.monotonic()), 0)
        deadline = time.monotonic() + seconds
        result: futures.Future[_Reading] = futures.Future()

        def ask() -> None:
            try:
                found = prometheus.read(cloud, self.window, deadline)
            except Exception as error:
                self._reads.release()
                result.set_exception(error)
            else:
                self._reads.release()
                result.set_result(found)

        if not self._reads.acquire(blocking=False):
            raise Unavailable("Prometheus has yet to answer earlier queries")
        threading.Thread(target=ask, name="Prometheus", daemon=True).start()
        try:
            return result.result(seconds)
        except TimeoutError:
            raise Unavailable(
                f"Prometheus did not answer within {seconds:.3g} s"
            ) from None

    def _horizon(self) -> datetime.datetime:
        seconds = max(self._conf.load.cooldown, self.window)
        return self._region.now() - datetime.timedelta(seconds=seconds)

    def _recent_moves(self, own: Run | None) -> tuple[RecentMove, ...]:
        self.watch()
        state, store = self._region.snapshot(), self._region.store.runs
        now, since = self._region.now(), self._horizon()
        moves = list(self._seen)
        for run_id in state.runs:
            entries: Iterable[JournalEntry]
            entries = state.journal(run_id).entries.values()
            if own and run_id == own.id:
                entries = (entry for entry in entries if entry.started_at)
            moves += _moves_in(entries, now)
        for run_id in store.ended_since(NO_PROJECT, since):
            moves += _moves_in(store.changes(run_id), now)
        return _latest([move for move in moves if move[0] > since], now)


def _moves_in(
    entries: Iterable[JournalEntry], now: datetime.datetime
) -> Iterator[_Move]:
    """One that failed counts too, unless Nova never began it."""
    for entry in entries:
        step = entry.step
        if (
            step.key
            and step.source
            and step.host not in (None, step.source)
            and entry.status is not StepStatus.DROPPED
            and not entry.notes.get(move_journal.REJECTED)
        ):
            hosts = step.source, step.host or ""
            yield entry.ended_at or now, step.key, hosts


def _latest(
    moves: Sequence[_Move], now: datetime.datetime
) -> tuple[RecentMove, ...]:
    """A run's move is also seen in the cloud, and is listed once."""
    times = {(key, hosts): at for at, key, hosts in sorted(moves)}
    return tuple(
        RecentMove(key, hosts, max(round((now - at).total_seconds()), 0))
        for (key, hosts), at in times.items()
    )
