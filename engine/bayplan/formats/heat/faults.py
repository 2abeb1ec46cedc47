"""What is wrong with a template, and where.

No message quotes a value: any of them may come from a hidden parameter.
"""

import contextlib
from collections.abc import Collection, Iterable, Iterator

from bayplan.formats import fields
from bayplan.formats.text.layout import escaped
from bayplan.model.errors import InvalidInput, suggestion

_LONGEST = 600


class Fault(InvalidInput):
    def __init__(self, problem: str, place: str = "") -> None:
        # Names in it are a tenant's, and may be of any length or character.
        parts = (escaped(_cut(part)) for part in (place, problem) if part)
        super().__init__(": ".join(parts))
        self.problem, self.place = problem, place


def _cut(text: str) -> str:
    if len(text) <= _LONGEST:
        return text
    return f"{text[: _LONGEST // 2]}...{text[-_LONGEST // 2 :]}"


class BadAttribute(Fault):
    """A get_attr names no resource. Heat checks that even in an output."""


class TooLarge(Fault):
    """A limit is exceeded. Unlike other faults, it is never just a warning."""


def check_keys(
    keys: Iterable[str], known: Collection[str], place: str = ""
) -> None:
    for key in keys:
        if key not in known:
            advice = suggestion(key, known)
            raise Fault(f"unknown key {fields.shown(key)}{advice}", place)


@contextlib.contextmanager
def at(place: str) -> Iterator[None]:
    """Add a location in the template to a fault that has none yet."""
    try:
        yield
    except Fault as fault:
        if fault.place:
            raise
        raise type(fault)(fault.problem, place) from None
