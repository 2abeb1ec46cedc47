"""Cheap snapshots of a large dictionary: only recent changes are copied."""

from collections.abc import Iterator, Mapping
from typing import Generic, TypeVar

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")

# Once one entry in this many has changed, a whole copy is the cheaper way.
_COPY_RATIO = 128


class Snapshots(Generic[_Key, _Value]):
    """Snapshots a dictionary with no None values. Call `changed` on writes."""

    def __init__(self, live: dict[_Key, _Value]) -> None:
        self._live = live
        self._base: dict[_Key, _Value] | None = None
        self._changes: dict[_Key, _Value | None] = {}

    def changed(self, key: _Key) -> None:
        if self._base is not None:
            self._changes[key] = self._live.get(key)
            if len(self._changes) * _COPY_RATIO > len(self._live):
                self._base, self._changes = None, {}

    def take(self) -> Mapping[_Key, _Value]:
        if self._base is None:
            self._base = self._live.copy()
        if not self._changes:
            return self._base
        return _Layered(self._base, self._changes.copy(), len(self._live))


def overlaid(
    base: Mapping[_Key, _Value], changes: dict[_Key, _Value | None]
) -> Mapping[_Key, _Value]:
    """Return a view of `base` with changes applied. None removes a key."""
    grown = sum((v is not None) - (k in base) for k, v in changes.items())
    if not changes:
        return base
    size = len(base) + grown
    if isinstance(base, _Layered):
        # A long series of views would otherwise get slower with each one.
        return _Layered(base._base, base._changes | changes, size)
    return _Layered(base, changes, size)


class _Layered(Mapping[_Key, _Value]):
    """A shared base mapping with changes on top. None removes a key."""

    __slots__ = ("_base", "_changes", "_size")

    def __init__(
        self,
        base: Mapping[_Key, _Value],
        changes: dict[_Key, _Value | None],
        size: int,
    ) -> None:
        self._base, self._changes, self._size = base, changes, size

    def __getitem__(self, key: _Key) -> _Value:
        if key not in self._changes:
            return self._base[key]
        if (value := self._changes[key]) is None:
            raise KeyError(key)
        return value

    def __iter__(self) -> Iterator[_Key]:
        changes = self._changes
        yield from (key for key in self._base if key not in changes)
        yield from (key for key, v in changes.items() if v is not None)

    def __len__(self) -> int:
        return self._size


def differing(
    one: Mapping[_Key, _Value], other: Mapping[_Key, _Value]
) -> set[_Key]:
    """Return the keys whose values are not the same object."""
    keys, bases = set[_Key](), []
    for base in (one, other):
        while isinstance(base, _Layered):
            keys.update(base._changes)
            base = base._base
        bases.append(base)
    if (old := bases[0]) is not (new := bases[1]):
        keys.update(old.keys() - new.keys())
        keys.update(k for k, v in new.items() if old.get(k) is not v)
    return {key for key in keys if one.get(key) is not other.get(key)}
