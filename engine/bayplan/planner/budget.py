"""A request's time limit, and the hook that offloads its searches."""

from collections.abc import Callable
from typing import Protocol, TypeVar

_Input = TypeVar("_Input")
_Result = TypeVar("_Result")

# Kept back from a search for each server, to write its steps and verify.
_SECONDS_TO_VERIFY = 0.0002
# How long past the limit the verifier may go, rather than lose a plan.
_OVERRUN_SECONDS = 1.0


class OutOfTime(Exception):
    """The time limit has passed. Always caught inside the planner."""


class Offload(Protocol):
    """Runs a search elsewhere, so that it delays no other request.

    The search and its input can be pickled. The search gets a budget for the
    remaining time, and OutOfTime is raised if that runs out.
    """

    def __call__(
        self,
        search: "Callable[[_Input, Budget], _Result]",
        problem: _Input,
        budget: "Budget",
    ) -> _Result: ...


class Budget:
    """A time limit that starts when the object is created.

    The clock can stop a search but never influences it, so a request that
    finishes in time has the same answer on any machine.
    """

    def __init__(
        self,
        seconds: float,
        clock: Callable[[], float],
        quick: bool = False,
        offload: Offload | None = None,
    ) -> None:
        self.seconds = seconds
        # If true, only the greedy search and the counting bounds may run.
        self.quick = quick
        self._offload = offload
        self._clock = clock
        self._ends_at = clock() + seconds

    @property
    def left(self) -> float:
        return self._ends_at - self._clock()

    def part(self, seconds: float) -> "Budget":
        """Return a shorter budget that ends no later than this one."""
        seconds = min(seconds, self.left)
        return Budget(seconds, self._clock, self.quick, self._offload)

    def for_search(self, servers: int) -> "Budget":
        """Return the part that leaves time to verify so many servers."""
        left = self.left
        return self.part(left - min(left / 4, servers * _SECONDS_TO_VERIFY))

    def for_verifier(self) -> "Budget":
        """Return a budget that ends a little after this one, or after now."""
        return Budget(max(0, self.left) + _OVERRUN_SECONDS, self._clock)

    def check(self) -> None:
        if self.left <= 0:
            raise OutOfTime

    def run(
        self, search: "Callable[[_Input, Budget], _Result]", problem: _Input
    ) -> _Result:
        if self._offload is None:
            return search(problem, self)
        return self._offload(search, problem, self)
