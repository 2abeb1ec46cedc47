"""Gives the next worker to the project that has used workers least."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from cachetools import FIFOCache

from bayplan.model.move_request import NO_PROJECT

# Seconds after which used time counts for about a third as much.
_MEMORY = 60.0
# How often waiting callers check for a search that has exceeded its share.
_CHECK_INTERVAL = 0.25
_PROJECTS = 10_000


@dataclass(eq=False)
class Grant:
    project: str
    began: float | None = None
    # Ends the search early. It is called until the grant is given back.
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
        self._used: FIFOCache[str, tuple[float, float]] = FIFOCache(_PROJECTS)

    def take(self, project: str, deadline: float) -> Grant | None:
        """Wait until the deadline for a grant, which must be given back."""
        grant = Grant(project)
        with self._changed:
            self._waiting.append(grant)
            self._deal()
            while grant.began is None:
                if (left := deadline - self._clock()) <= 0:
                    self._waiting.remove(grant)
                    return None
                self._make_way()
                self._changed.wait(min(left, _CHECK_INTERVAL))
        return grant

    def give_back(self, grant: Grant) -> None:
        with self._changed:
            now = self._clock()
            used = self._past(grant.project) + self._length(grant)
            self._used[grant.project] = used, now
            self._running.remove(grant)
            self._deal()

    def _deal(self) -> None:
        while len(self._running) < self._size and (grant := self._next()):
            self._waiting.remove(grant)
            self._running.append(grant)
            grant.began = self._clock()
            self._changed.notify_all()

    def _next(self) -> Grant | None:
        busy = [grant.project for grant in self._running]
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

    def _uses(self, grants: list[Grant]) -> dict[str, float]:
        use = {grant.project: self._past(grant.project) for grant in grants}
        for grant in self._running:
            if grant.project in use:
                use[grant.project] += self._length(grant)
        return use

    def _past(self, project: str) -> float:
        now = self._clock()
        used, at = self._used.get(project) or (0.0, now)
        return used * math.exp((at - now) / _MEMORY)

    def _length(self, grant: Grant) -> float:
        return 0.0 if grant.began is None else self._clock() - grant.began
