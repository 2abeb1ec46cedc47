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
from bayplan.service.leadership.locks import Locks
from bayplan.service.leadership.sharing import share_out
from bayplan.service.leadership.term import Builder, Term
from bayplan.store.seats import Roll, Seat, Seats

LOG = log.getLogger(__name__)

# In seconds: between ticks, and so between two signs of life.
TICK = 1.0
# A lock can be lost with a connection. Only with this silence is it a death.
_MISSED = 3.0
# What the engine whose turn it is gets, before the others try.
_HEAD_START = 3.0
# For building an engine, and the rest after one that could not serve.
_BUILDING = 60.0
_REST = 60.0


class Means(NamedTuple):
    seats: Seats
    locks: Locks
    build: Builder
    reaches_broker: Callable[[], bool]
    clock: Callable[[], float] = time.monotonic
    new_term: Callable[[str, int, Builder], Term] = Term


class Candidate:
    """One thread calls `tick`, which waits only for the database."""

    def __init__(self, conf: cfg.ConfigOpts, name: str, means: Means) -> None:
        self.conf, self.region, self.name = conf, conf.region, name
        self.term: Term | None = None
        self._means = means
        self._lease: float = conf.coordination.lease
        # When each condition that now holds began to.
        self._since: dict[str, float] = {}
        self._in_touch_since = -math.inf
        # When the last tick that succeeded began.
        self._ticked_at: float | None = None
        self._resting_until = -math.inf
        self._leaving = False
        self._turn = threading.Lock()

    @property
    def engine(self) -> Engine | None:
        """The one that serves the region, if that is in this process."""
        term = self.term
        return term.engine if term and not term.ending.is_set() else None

    @property
    def reaches_broker(self) -> bool:
        return self._means.reaches_broker()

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
        self._clear_ended_term()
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

    def _clear_ended_term(self) -> None:
        if self.term and not self.term.is_alive():
            if self.term.failed:
                self._rest()
            self.term = None
            self._since.clear()
            self._means.locks.release()

    def _lead(self, term: Term, roll: Roll) -> None:
        if roll.epoch(self.region) > term.epoch:
            if engine := term.engine:
                engine.store.deposed.set()
            term.end("a newer engine has taken over")
            return
        if self._leaving:
            term.ending.set()
        elif not term.engine and term.age > _BUILDING:
            term.end("its engine could not be made in time")
            self._means.seats.leave(self.region, self.name)
            return
        self._means.seats.take(self.region, self.name, term.epoch)
        self._means.locks.hold(term.epoch)
        self._consider_giving_way(term, roll)

    def _consider_giving_way(self, term: Term, roll: Roll) -> None:
        delay = self.conf.coordination.handover_delay
        relieved = any(s.silence < _MISSED for s in self._others(roll))
        cut_off = relieved and not self.reaches_broker
        blind = relieved and bool(term.engine and term.engine.blind)
        due = share_out(roll, _MISSED).get(self.region, self.name)
        if self._lasting("cut off", cut_off) >= _MISSED:
            term.end("another engine can reach its broker, and this cannot")
        elif self._lasting("blind", blind) >= delay:
            term.end("its cloud cannot be read from here")
            self._rest()
        elif self._lasting("overdue", due != self.name) >= delay:
            term.end(f"{due} leads fewer regions")

    def _stand_by(self, roll: Roll) -> None:
        means = self._means
        if self._lasting("standing by", True) == 0 and not self._leaving:
            LOG.info("Standing by for %s", self.region)
        able = self.reaches_broker and not self._leaving
        rested = means.clock() >= self._resting_until
        if able and rested:
            means.seats.take(self.region, self.name, 0)
        else:
            means.seats.leave(self.region, self.name)
        leaders = [seat for seat in self._others(roll) if roll.leads(seat)]
        vacancy = self._lasting("vacant", all(map(self._is_gone, leaders)))
        if vacancy < 0 or not able:
            return
        # Better an engine that has just failed than none.
        overdue = vacancy >= self._lease
        turn = rested and (vacancy >= _HEAD_START or self._is_next(roll))
        epoch = roll.epoch(self.region) + 1
        if (turn and means.locks.hold(epoch)) or overdue:
            means.seats.take(self.region, self.name, epoch)
            self.term = means.new_term(self.region, epoch, means.build)
            self.term.start()

    def _is_gone(self, leader: Seat) -> bool:
        listening = self._means.clock() - self._in_touch_since
        return min(leader.silence, listening) >= self._lease or (
            leader.silence >= _MISSED
            and listening >= self._lease
            and self._means.locks.is_free(leader.epoch)
        )

    def _is_next(self, roll: Roll) -> bool:
        due = share_out(roll, _MISSED).get(self.region, self.name)
        return due == self.name

    def _others(self, roll: Roll) -> list[Seat]:
        return [
            seat
            for seat in roll.seats
            if seat.region == self.region and seat.engine != self.name
        ]

    def _rest(self) -> None:
        self._resting_until = self._means.clock() + _REST

    def _lasting(self, condition: str, holds: bool) -> float:
        """Return for how long it has held: 0 the first time, or -1 if not."""
        if not holds:
            self._since.pop(condition, None)
            return -1
        now = self._means.clock()
        return now - self._since.setdefault(condition, now)
