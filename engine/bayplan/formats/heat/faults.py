"""What is wrong with a template, and where.

No message quotes a value: any of them may come from a hidden parameter.
"""

import contextlib
from collections.abc import Iterator

from bayplan.model.errors import InvalidInput


class Fault(InvalidInput):
    def __init__(self, problem: str, place: str = "") -> None:
        super().__init__(f"{place}: {problem}" if place else problem)
        self.problem, self.place = problem, place


class TooLarge(Fault):
    """Past a limit. Unlike other faults, it is never let off as a warning."""


@contextlib.contextmanager
def at(place: str) -> Iterator[None]:
    """Give a place to a fault that has none yet."""
    try:
        yield
    except Fault as fault:
        if fault.place:
            raise
        raise type(fault)(fault.problem, place) from None
