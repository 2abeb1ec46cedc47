"""This engine's part in one region's election: standby, leader, step-down."""

import contextlib
import math
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from oslo_config import cfg
from oslo_log import log

from bayplan.model.errors import Unavailable
from bayplan.service.engine import Engine
from bayplan.service.leadership.connectivity import Connectivity
from bayplan.service.leadership.locks import Locks
from bayplan.service.leadership.region_assignment import share_out
from bayplan.service.leadership.term import Builder, Term
from bayplan.store.service_records import (
    ServiceList,
    ServiceRecord,
    ServiceRecords,
)

LOG = log.getLogger(__name__)

# Seconds between ticks, and so between heartbeats.
TICK = 1.0
# A lock can be lost with a connection, so the leader counts as dead only if it
# has also sent no heartbeat for this long.
_MISSED = 3.0
# The preferred engine's head start over the others.
_HEAD_START = 3.0
# Time allowed to build an engine, or for one to answer its last calls.
_BUILDING = 60.0
_ENDING = 30.0
# The back-off after an engine failed to start. It doubles each time.
_FIRST_REST = 60.0
_LONGEST_REST = 86_400.0


class CandidateContext(NamedTuple):
    records: ServiceRecords
    locks: Locks
    build: Builder
    connectivity: Connectivity
    clock: Callable[[], float] = time.monotonic
    new_term: Callable[[str, int, Builder], Term] = Term


class Candidate:
    """One thread calls `tick`, which waits only for the database."""

    def __init__(
        self, conf: cfg.ConfigOpts, name: str, context: CandidateContext
    ) -> None:
        self.conf, self.region, self.name = conf, conf.region, name
        self.term: Term | None = None
        self.connectivity, self._context = context.connectivity, context
        self._lease: float = conf.coordination.lease
        # Since when each current condition has held.
        self._since: dict[str, float] = {}
        self._in_touch_since = -math.inf
        # When the last tick that succeeded began.
        self._ticked_at: float | None = None
        self._backoff_until, self._rest = -math.inf, _FIRST_REST
        self._leaving = False
        self._lock = threading.Lock()

    @property
    def engine(self) -> Engine | None:
        """Return the region's engine, if this process leads the region."""
        term = self.term
        return term.engine if term and not term.ending.is_set() else None

    @property
    def reaches_database(self) -> bool:
        last = self._ticked_at
        return last is not None and self._context.clock() - last < self._lease

    def tick(self) -> None:
        with self._lock:
            self._tick()

    def resign(self) -> None:
        """Begin to stop for good. Ticks keep the lease until the term ends."""
        self._leaving = True
        if term := self.term:
            term.ending.set()

    def leave(self) -> None:
        """Give up the lease, so that the next leader can start at once."""
        with self._lock, contextlib.suppress(Unavailable):
            self.term = None
            self._context.locks.release()
            self._context.records.leave(self.region, self.name)

    def _tick(self) -> None:
        began = self._context.clock()
        if self.term and not self.term.is_alive():
            self._step_down(self.term.failed)
        try:
            services = self._context.records.list_all()
            if self._ticked_at is not None and not self.reaches_database:
                self._after_outage()
            if self.term:
                self._lead(self.term, services)
            else:
                self._stand_by(services)
        except Unavailable as error:
            if self._lasting("out of touch", True) == 0:
                LOG.warning("Cannot keep a seat in %s: %s", self.region, error)
            self._after_outage()
        else:
            self._lasting("out of touch", False)
            self._ticked_at = began

    def _after_outage(self) -> None:
        """Start afresh after an outage, which may have cut off others too."""
        self._in_touch_since = self._context.clock()
        self._context.locks.release()

    def _step_down(self, failed: bool) -> None:
        self.term = None
        self._since.clear()
        self._context.locks.release()
        if failed:
            self._backoff_until = self._context.clock() + self._rest
        self._rest = (
            min(self._rest * 2, _LONGEST_REST) if failed else _FIRST_REST
        )

    def _lead(self, term: Term, services: ServiceList) -> None:
        if self._leaving:
            term.ending.set()
        relieved = any(s.silence < _MISSED for s in self._others(services))
        if reason := self._emergency(term, services, relieved):
            # Its thread may be stuck on a broker, and the region cannot wait.
            unbuilt = term.engine is None
            term.abandon(reason)
            self._step_down(failed=unbuilt)
            self._stand_by(services)
            return
        services = self._heartbeat(services, term.epoch)
        self._context.locks.hold(term.epoch)
        delay = self.conf.coordination.handover_delay
        due = self._due(services)
        if (
            self._lasting("blind", relieved and not self.connectivity.cloud)
            >= delay
        ):
            term.end("another engine can reach its cloud, and this cannot")
        elif self._lasting("overdue", due != self.name) >= delay:
            term.end(f"{due} leads fewer regions")

    def _emergency(
        self, term: Term, services: ServiceList, relieved: bool
    ) -> str | None:
        cut_off = relieved and not self.connectivity.broker
        if services.epoch(self.region) > term.epoch:
            return "a newer engine has taken over"
        if self._lasting("cut off", cut_off) >= _MISSED:
            return "another engine can reach its broker, and this cannot"
        if self._lasting("ending", term.ending.is_set()) >= _ENDING:
            return "it is too slow to stop"
        if not (term.engine or term.ending.is_set()) and term.age > _BUILDING:
            return "its engine could not be made in time"
        return None

    def _stand_by(self, services: ServiceList) -> None:
        context = self._context
        if self._lasting("standing by", True) == 0 and not self._leaving:
            LOG.info("Standing by for %s", self.region)
        able = self.connectivity.broker and not self._leaving
        rested = context.clock() >= self._backoff_until
        # With no service record it is assigned no region, but may still take
        # over one that has no leader.
        offering = able and rested and self.connectivity.cloud
        services = self._heartbeat(services, 0 if offering else None)
        leaders = [
            record
            for record in self._others(services)
            if services.leads(record)
        ]
        vacancy = self._lasting("vacant", all(map(self._is_gone, leaders)))
        if vacancy < 0 or not able:
            return
        # Better an engine that has just failed than none.
        overdue = vacancy >= self._lease
        lock = rested and (
            vacancy >= _HEAD_START or self._due(services) == self.name
        )
        epoch = services.epoch(self.region) + 1
        if (lock and context.locks.hold(epoch)) or overdue:
            self._heartbeat(services, epoch)
            self.term = context.new_term(self.region, epoch, context.build)
            self.term.start()

    def _heartbeat(
        self, services: ServiceList, epoch: int | None
    ) -> ServiceList:
        """Update our service record, and return those of all engines."""
        ours = self.region, self.name
        records = [s for s in services.records if (s.region, s.engine) != ours]
        if epoch is None:
            self._context.records.leave(*ours)
        else:
            self._context.records.heartbeat(*ours, epoch)
            records.append(ServiceRecord(*ours, epoch, silence=0))
        return services._replace(records=tuple(records))

    def _is_gone(self, leader: ServiceRecord) -> bool:
        if self._context.clock() - self._in_touch_since < self._lease:
            return False
        return leader.silence >= self._lease or (
            leader.silence >= _MISSED
            and self._context.locks.is_free(leader.epoch)
        )

    def _due(self, services: ServiceList) -> str:
        return share_out(services, _MISSED).get(self.region, self.name)

    def _others(self, services: ServiceList) -> list[ServiceRecord]:
        return [
            record
            for record in services.records
            if record.region == self.region and record.engine != self.name
        ]

    def _lasting(self, condition: str, holds: bool) -> float:
        """Return for how long a condition has held, or -1 if it does not."""
        if not holds:
            self._since.pop(condition, None)
            return -1
        now = self._context.clock()
        return now - self._since.setdefault(condition, now)
