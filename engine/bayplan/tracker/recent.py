"""A memory of bounded size."""

from typing import Generic, TypeVar

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class Recent(Generic[_Key, _Value]):
    """Keeps the last `size` entries for certain, and at most twice that."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._newer: dict[_Key, _Value] = {}
        self._older: dict[_Key, _Value] = {}

    def __contains__(self, key: _Key) -> bool:
        return key in self._newer or key in self._older

    def get(self, key: _Key) -> _Value | None:
        return self._newer.get(key, self._older.get(key))

    def put(self, key: _Key, value: _Value) -> None:
        if len(self._newer) >= self._size:
            self._older, self._newer = self._newer, {}
        self._newer[key] = value

    def forget(self, key: _Key) -> None:
        self._newer.pop(key, None)
        self._older.pop(key, None)
