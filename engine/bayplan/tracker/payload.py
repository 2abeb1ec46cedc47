"""Checked access to a notification's payload, which may hold anything."""

from datetime import UTC, datetime
from typing import Any, TypeGuard

from bayplan.formats.fields import is_encodable
from bayplan.model.resources import MAX_AMOUNT

DATA = "nova_object.data"
# Nova's own limit on names, ids and metadata.
MAX_TEXT = 255


class Malformed(Exception):
    """A bad payload. The message names the field, and never its value."""


class Fields:
    __slots__ = ("data",)

    def __init__(self, data: object, name: str = "payload") -> None:
        if not isinstance(data, dict):
            raise Malformed(f"{name} is not an object")
        self.data: dict[Any, Any] = data

    def versioned(self) -> "Fields":
        return Fields(self.data.get(DATA), DATA)

    def child(self, key: str) -> "Fields":
        return Fields(self.data.get(key), key).versioned()

    def text(self, key: str) -> str:
        value = self.data.get(key)
        if not value or not _is_text(value):
            raise Malformed(f"{key} is not a name")
        return value

    def optional_text(self, key: str) -> str | None:
        return None if self.data.get(key) in (None, "") else self.text(key)

    def nullable_text(self, key: str) -> str | None:
        """Read text that may be null, but whose key must be present."""
        if key not in self.data:
            raise Malformed(f"{key} is missing")
        return self.optional_text(key)

    def amount(self, key: str, null: int | None = None) -> int:
        value = self.data.get(key)
        value = null if value is None else value
        if type(value) is not int or not 0 <= value <= MAX_AMOUNT:
            raise Malformed(f"{key} is not an amount")
        return value

    def flag(self, key: str) -> bool:
        value = self.data.get(key)
        if type(value) is not bool:
            raise Malformed(f"{key} is not true or false")
        return value

    def time(self, key: str) -> float:
        """Read a time in UTC; 0 if there is none."""
        if not (text := self.optional_text(key)):
            return 0.0
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            raise Malformed(f"{key} is not a time") from None
        if moment.tzinfo is None:
            moment = moment.replace(tzinfo=UTC)
        return moment.timestamp()

    def names(self, key: str) -> frozenset[str] | None:
        if (value := self.data.get(key)) is None:
            return None
        if type(value) is not list or not all(map(_is_text, value)):
            raise Malformed(f"{key} is not a list of names")
        return frozenset(value)

    def mapping(self, key: str) -> dict[str, str] | None:
        if (value := self.data.get(key)) is None:
            return None
        pairs = Fields(value, key).data.items()
        for name, text in pairs:
            if not (_is_text(name) and (text is None or _is_text(text))):
                raise Malformed(f"{key} holds something that is not text")
        return {name: text or "" for name, text in pairs}


def _is_text(value: object) -> TypeGuard[str]:
    """Say whether Nova's database could have held it."""
    return (
        type(value) is str and len(value) <= MAX_TEXT and is_encodable(value)
    )
