"""This engine's part in one region: it stands by, leads, and gives way."""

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
from bayplan.service.leadership.sharing import share_out
from bayplan.service.leadership.term import Builder, Term
from bayplan.store.service_records import (
    ServiceList,
    ServiceRecord,
    ServiceRecords,
)

LOG = log.getLogger(__name__)

# In seconds: between ticks, and so between two signs of life.
TICK = 1.0
# A lock can be lost with a connection. Only with this silence is it a death.
_MISSED = 3.0
# What the engine whose turn it is gets, before the others try.
_HEAD_START = 3.0
# For building an engine, and for one that stops to answer its last calls.
_BUILDING = 60.0
_ENDING = 30.0
# After an engine that could not be built. It doubles with each in a row.
_FIRST_REST = 60.0
_LONGEST_REST = 86_400.0


class CandidateContext(NamedTuple):
    seats: ServiceRecords
    locks: Locks
    build: Builder
    reach: Connectivity
    clock: Callable[[], float] = time.monotonic
    new_term: Callable[[str, int, Builder], Term] = Term


class Candidate:
    """One thread calls `tick`, which waits only for the database."""

    def __init__(
        self, conf: cfg.ConfigOpts, name: str, means: CandidateContext
    ) -> None:
        self.conf, self.region, self.name = conf, conf.region, name
        self.term: Term | None = None
        self.reach, self._means = means.reach, means
        self._lease: float = conf.coordination.lease
        # When each condition that now holds began to.
        self._since: dict[str, float] = {}
        self._in_touch_since = -math.inf
        # When the last tick that succeeded began.
        self._ticked_at: float | None = None
        self._resting_until, self._rest = -math.inf, _FIRST_REST
        self._leaving = False
        self._turn = threading.Lock()

    @property
    def engine(self) -> Engine | None:
        """The one that serves the region, if that is in this process."""
        term = self.term
        return term.engine if term and not term.ending.is_set() else None

    @property
    def reaches_database(self) -> bool:
        last = self._ticked_at
        return last is not None and self._means.clock() - last < self._lease

    def tick(self) -> None:
        with self._turn:
            self._tick()

    def resign(self) -> None:
        """Begin to stop for good. Ticks keep the lease until the term ends."""
        self._leaving = True
        if term := self.term:
            term.ending.set()

    def leave(self) -> None:
        """Once the term is over: let the next leader start at once."""
        with self._turn, contextlib.suppress(Unavailable):
            self.term = None
            self._means.locks.release()
            self._means.seats.leave(self.region, self.name)

    def _tick(self) -> None:
        began = self._means.clock()
        if self.term and not self.term.is_alive():
            self._step_down(self.term.failed)
        try:
            roll = self._means.seats.roll()
            if self._ticked_at is not None and not self.reaches_database:
                self._back_in_touch()
            if self.term:
                self._lead(self.term, roll)
            else:
                self._stand_by(roll)
        except Unavailable as error:
            if self._lasting("out of touch", True) == 0:
                LOG.warning("Cannot keep a seat in %s: %s", self.region, error)
            self._back_in_touch()
        else:
            self._lasting("out of touch", False)
            self._ticked_at = began

    def _back_in_touch(self) -> None:
        """The others may have been cut off too, and locks lost."""
        self._in_touch_since = self._means.clock()
        self._means.locks.release()

    def _step_down(self, failed: bool) -> None:
        self.term = None
        self._since.clear()
        self._means.locks.release()
        if failed:
            self._resting_until = self._means.clock() + self._rest
        self._rest = (
            min(self._rest * 2, _LONGEST_REST) if failed else _FIRST_REST
        )

    def _lead(self, term: Term, roll: ServiceList) -> None:
        if self._leaving:
            term.ending.set()
        relieved = any(s.silence < _MISSED for s in self._others(roll))
        if reason := self._emergency(term, roll, relieved):
            # Its thread may wait for a broker for ever. The region must not.
            unbuilt = term.engine is None
            term.abandon(reason)
            self._step_down(failed=unbuilt)
            self._stand_by(roll)
            return
        roll = self._sit(roll, term.epoch)
        self._means.locks.hold(term.epoch)
        delay = self.conf.coordination.handover_delay
        due = self._due(roll)
        if self._lasting("blind", relieved and not self.reach.cloud) >= delay:
            term.end("another engine can reach its cloud, and this cannot")
        elif self._lasting("overdue", due != self.name) >= delay:
            term.end(f"{due} leads fewer regions")

    def _emergency(
        self, term: Term, roll: ServiceList, relieved: bool
    ) -> str | None:
        cut_off = relieved and not self.reach.broker
        if roll.epoch(self.region) > term.epoch:
            return "a newer engine has taken over"
        if self._lasting("cut off", cut_off) >= _MISSED:
            return "another engine can reach its broker, and this cannot"
        if self._lasting("ending", term.ending.is_set()) >= _ENDING:
            return "it is too slow to stop"
        if not (term.engine or term.ending.is_set()) and term.age > _BUILDING:
            return "its engine could not be made in time"
        return None

    def _stand_by(self, roll: ServiceList) -> None:
        means = self._means
        if self._lasting("standing by", True) == 0 and not self._leaving:
            LOG.info("Standing by for %s", self.region)
        able = self.reach.broker and not self._leaving
        rested = means.clock() >= self._resting_until
        # With no seat it is handed nothing, but may yet fill a vacancy.
        offering = able and rested and self.reach.cloud
        roll = self._sit(roll, 0 if offering else None)
        leaders = [seat for seat in self._others(roll) if roll.leads(seat)]
        vacancy = self._lasting("vacant", all(map(self._is_gone, leaders)))
        if vacancy < 0 or not able:
            return
        # Better an engine that has just failed than none.
        overdue = vacancy >= self._lease
        turn = rested and (
            vacancy >= _HEAD_START or self._due(roll) == self.name
        )
        epoch = roll.epoch(self.region) + 1
        if (turn and means.locks.hold(epoch)) or overdue:
            self._sit(roll, epoch)
            self.term = means.new_term(self.region, epoch, means.build)
            self.term.start()

    def _sit(self, roll: ServiceList, epoch: int | None) -> ServiceList:
        """Take or leave our seat, and return the roll as it now is."""
        ours = self.region, self.name
        seats = [s for s in roll.seats if (s.region, s.engine) != ours]
        if epoch is None:
            self._means.seats.leave(*ours)
        else:
            self._means.seats.take(*ours, epoch)
            seats.append(ServiceRecord(*ours, epoch, silence=0))
        return roll._replace(seats=tuple(seats))

    def _is_gone(self, leader: ServiceRecord) -> bool:
        if self._means.clock() - self._in_touch_since < self._lease:
            return False
        return leader.silence >= self._lease or (
            leader.silence >= _MISSED
            and self._means.locks.is_free(leader.epoch)
        )

    def _due(self, roll: ServiceList) -> str:
        return share_out(roll, _MISSED).get(self.region, self.name)

    def _others(self, roll: ServiceList) -> list[ServiceRecord]:
        return [
            seat
            for seat in roll.seats
            if seat.region == self.region and seat.engine != self.name
        ]

    def _lasting(self, condition: str, holds: bool) -> float:
        """Return for how long it has held: 0 the first time, or -1 if not."""
        if not holds:
            self._since.pop(condition, None)
            return -1
        now = self._means.clock()
        return now - self._since.setdefault(condition, now)
