"""How long one request may take."""

from collections.abc import Callable


class OutOfTime(Exception):
    """The budget is spent. It never leaves the planner."""


class Budget:
    """Starts when it is made.

    The clock only ever stops a search and never steers it, so a request
    that ends in time has the same answer on any machine.
    """

    def __init__(
        self, seconds: float, clock: Callable[[], float], quick: bool = False
    ) -> None:
        self.seconds = seconds
        # Only the greedy tier and the counting bounds may run.
        self.quick = quick
        self._clock = clock
        self._ends_at = clock() + seconds

    @property
    def left(self) -> float:
        return self._ends_at - self._clock()

    def check(self) -> None:
        if self.left <= 0:
            raise OutOfTime
