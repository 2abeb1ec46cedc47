"""How long one request may take, and where its hard searches run."""

from collections.abc import Callable
from typing import Protocol, TypeVar

_Input = TypeVar("_Input")
_Result = TypeVar("_Result")


class OutOfTime(Exception):
    """The budget is spent. It never leaves the planner."""


class Offload(Protocol):
    """Runs a search somewhere that holds up no other request.

    The search and its input can be pickled. It is given a budget for the
    time that is left, and OutOfTime is raised if that ends first.
    """

    def __call__(
        self,
        search: "Callable[[_Input, Budget], _Result]",
        problem: _Input,
        budget: "Budget",
    ) -> _Result: ...


class Budget:
    """Starts when it is made.

    The clock only ever stops a search and never steers it, so a request
    that ends in time has the same answer on any machine.
    """

    def __init__(
        self,
        seconds: float,
        clock: Callable[[], float],
        quick: bool = False,
        offload: Offload | None = None,
    ) -> None:
        self.seconds = seconds
        # Only the greedy tier and the counting bounds may run.
        self.quick = quick
        self._offload = offload
        self._clock = clock
        self._ends_at = clock() + seconds

    @property
    def left(self) -> float:
        return self._ends_at - self._clock()

    def part(self, seconds: float) -> "Budget":
        """Return a budget for an aside, within what is left of this one."""
        seconds = min(seconds, self.left)
        return Budget(seconds, self._clock, self.quick, self._offload)

    def check(self) -> None:
        if self.left <= 0:
            raise OutOfTime

    def run(
        self, search: "Callable[[_Input, Budget], _Result]", problem: _Input
    ) -> _Result:
        if self._offload is None:
            return search(problem, self)
        return self._offload(search, problem, self)
