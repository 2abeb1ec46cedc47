"""Whose hard search runs next: that of the project which has had least."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from bayplan.model.move_request import NO_PROJECT
from bayplan.tracker.recent import Recent

# In seconds: how long time that was used takes to count for a third as much.
_MEMORY = 60.0
# How often those who wait look for a search that has had more than its share.
_LOOK = 0.25
_PROJECTS = 10_000


@dataclass(eq=False)
class Grant:
    project: str
    began: float | None = None
    # Ends the search early. It is called until the turn is given back.
    stop: Callable[[], object] = lambda: None
    cut: bool = False


class FairShare:
    """Shares `size` workers. No project has them all, unless there is one.

    A project that is `lead` seconds ahead of another's use gives way to it.
    Plans for the whole cloud never do, being an operator's.
    """

    def __init__(
        self,
        size: int,
        lead: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._size, self._lead, self._clock = size, lead, clock
        self._changed = threading.Condition()
        self._running: list[Grant] = []
        self._waiting: list[Grant] = []
        # Seconds of searches that have ended, and when the last one did.
        self._used: Recent[str, tuple[float, float]] = Recent(_PROJECTS)

    def take(self, project: str, deadline: float) -> Grant | None:
        """Wait for a turn, which must be given back; or until too late."""
        turn = Grant(project)
        with self._changed:
            self._waiting.append(turn)
            self._deal()
            while turn.began is None:
                if (left := deadline - self._clock()) <= 0:
                    self._waiting.remove(turn)
                    return None
                self._make_way()
                self._changed.wait(min(left, _LOOK))
        return turn

    def give_back(self, turn: Grant) -> None:
        with self._changed:
            now = self._clock()
            used = self._past(turn.project) + self._length(turn)
            self._used.put(turn.project, (used, now))
            self._running.remove(turn)
            self._deal()

    def _deal(self) -> None:
        while len(self._running) < self._size and (turn := self._next()):
            self._waiting.remove(turn)
            self._running.append(turn)
            turn.began = self._clock()
            self._changed.notify_all()

    def _next(self) -> Grant | None:
        busy = [turn.project for turn in self._running]
        most = max(self._size - 1, 1)
        allowed = [t for t in self._waiting if busy.count(t.project) < most]
        use = self._uses(allowed)
        return min(allowed, key=lambda t: use[t.project], default=None)

    def _make_way(self) -> None:
        if leaving := next((t for t in self._running if t.cut), None):
            leaving.stop()
            return
        yielding = [t for t in self._running if t.project != NO_PROJECT]
        if not (yielding and (first := self._next())):
            return
        use = self._uses([first, *yielding])
        # Of one project's searches, the youngest has least to lose.
        greedy = max(reversed(yielding), key=lambda t: use[t.project])
        if use[greedy.project] > use[first.project] + self._lead:
            greedy.cut = True
            greedy.stop()

    def _uses(self, turns: list[Grant]) -> dict[str, float]:
        use = {turn.project: self._past(turn.project) for turn in turns}
        for turn in self._running:
            if turn.project in use:
                use[turn.project] += self._length(turn)
        return use

    def _past(self, project: str) -> float:
        now = self._clock()
        used, at = self._used.get(project) or (0.0, now)
        return used * math.exp((at - now) / _MEMORY)

    def _length(self, turn: Grant) -> float:
        return 0.0 if turn.began is None else self._clock() - turn.began
