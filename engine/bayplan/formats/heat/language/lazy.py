"""Parts of a template that are evaluated only if something needs them.

Most of a template has no bearing on placement, and a mistake there is for
Heat to report.
"""

import enum
from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar

from bayplan.formats import fields
from bayplan.formats.heat.faults import Fault, at
from bayplan.formats.heat.language import pending

_T = TypeVar("_T")


class Mark(enum.Enum):
    # What `if` gives when its condition is false and it has no other value.
    OMITTED = enum.auto()
    UNEVALUATED = enum.auto()
    EVALUATING = enum.auto()


class once(Generic[_T]):
    """A cached property with no lock.

    Before Python 3.12, all instances share the lock of a cached_property, so
    two threads that read different stacks could wait on each other for ever.
    """

    def __init__(self, compute: Callable[[Any], _T]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type | None = None) -> _T:
        value = vars(instance)[self._compute.__name__] = self._compute(
            instance
        )
        return value


class Evaluates(Protocol):
    def evaluate(self, snippet: object) -> object: ...

    def is_call(self, snippet: object) -> bool: ...


class Lazy:
    def __init__(self, work: Callable[[], object], place: str) -> None:
        self._work, self.place = work, place
        self._result: object = Mark.UNEVALUATED
        self._entries: dict[str, Lazy] | None = None

    def result(self) -> Any:
        if self._result is Mark.EVALUATING:
            raise Fault("depends on itself", self.place)
        if self._result is Mark.UNEVALUATED:
            self._result = Mark.EVALUATING
            try:
                with at(self.place):
                    self._result = self._work()
            finally:
                if self._result is Mark.EVALUATING:
                    self._result = Mark.UNEVALUATED
        return self._result

    @property
    def omitted(self) -> bool:
        return self.result() is Mark.OMITTED

    def value(self) -> Any:
        return None if self.omitted else self.result()

    def parameter(self) -> str | None:
        """Return the parameter's name, if it is written as just one."""
        return None

    def entries(self) -> dict[str, "Lazy"]:
        """Return a mapping's entries, still unevaluated where possible."""
        if self._entries is None:
            self._entries = self._split_entries()
        return self._entries

    def __getitem__(self, key: str) -> "Lazy":
        found = self.entries().get(key)
        return found or given(Mark.OMITTED, self.place + fields.step(key))

    def _split_entries(self) -> dict[str, "Lazy"]:
        value = self.value()
        if pending.is_unknown(value):
            raise pending.NotYet
        if not isinstance(value, dict | None):
            problem = f"expected keys with values, found {fields.kind(value)}"
            raise Fault(problem, self.place)
        return {
            key: given(each, self.place + fields.step(key))
            for key, each in (value or {}).items()
        }


def given(value: object, place: str) -> Lazy:
    return Lazy(lambda: value, place)


class Written(Lazy):
    """A snippet of a template."""

    def __init__(self, snippet: object, by: Evaluates, place: str) -> None:
        super().__init__(lambda: by.evaluate(snippet), place)
        self._snippet, self._by = snippet, by

    def parameter(self) -> str | None:
        match self._snippet:
            case {"get_param": str(name)} | {"Ref": str(name)}:
                return name
        return None

    def _split_entries(self) -> dict[str, Lazy]:
        snippet = self._snippet
        if not isinstance(snippet, dict) or self._by.is_call(snippet):
            return super()._split_entries()
        return {
            key: Written(each, self._by, self.place + fields.step(key))
            for key, each in snippet.items()
        }


class Altered(Lazy):
    """A lazy value with a function applied to each of its parts."""

    def __init__(self, source: Lazy, change: Callable[[Any], object]) -> None:
        super().__init__(lambda: change(source.result()), source.place)
        self._source, self._change = source, change

    def _split_entries(self) -> dict[str, Lazy]:
        return {
            key: Altered(each, self._change)
            for key, each in self._source.entries().items()
        }


class Assembled(Lazy):
    """A mapping put together from parts."""

    def __init__(self, parts: dict[str, Lazy], place: str) -> None:
        super().__init__(
            lambda: {k: v.value() for k, v in parts.items() if not v.omitted},
            place,
        )
        self._entries = parts


class UnlessNull(Lazy):
    """A value that counts as left out if it is null."""

    def __init__(self, source: Lazy) -> None:
        super().__init__(
            lambda: Mark.OMITTED if source.value() is None else source.value(),
            source.place,
        )
        self._source = source

    def _split_entries(self) -> dict[str, Lazy]:
        return self._source.entries()
