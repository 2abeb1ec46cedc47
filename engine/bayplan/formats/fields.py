"""Checked reading of a document's values, which may be of any shape.

A reader takes a value and returns it validated, or raises FieldError. Readers
of containers add their key as the error passes, so that a path costs nothing
until something is wrong.
"""

import contextlib
import decimal
import enum
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, TypeVar

from bayplan.formats import VERSION
from bayplan.model.errors import InvalidInput, suggestion
from bayplan.model.fleet import HOST
from bayplan.model.resources import MAX_AMOUNT

MAX_NAME = 255
MAX_TEXT = 4096
MAX_ITEMS = 10_000
# Top-level keys with this prefix are ignored, so they can hold YAML anchors.
EXTENSION = "x-"

_T = TypeVar("_T")
_Choice = TypeVar("_Choice", bound=enum.StrEnum)
Reader = Callable[[object], _T]
Readers = Mapping[str, Reader[Any]]
Key = str | int

_NUMBER = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", re.A)
_ONE_OR_THOUSAND = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_SURROGATE = re.compile("[\ud800-\udfff]")
_SEPARATORS = re.compile(r"[-_\s]")
# Invisible, but some scripts and emoji cannot be written without them.
_JOINERS = "\N{ZERO WIDTH JOINER}\N{ZERO WIDTH NON-JOINER}"
_FLAGS = {
    **dict.fromkeys(("true", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "no", "n", "off", "0"), False),
}


class FieldError(Exception):
    """What is wrong with a value, and the keys that lead to it."""

    def __init__(self, problem: str, *path: Key) -> None:
        self.problem, self.path = problem, path

    def under(self, *keys: Key) -> "FieldError":
        return FieldError(self.problem, *keys, *self.path)

    def __str__(self) -> str:
        where = "".join(map(step, self.path)).removeprefix(".")
        return f"{where}: {self.problem}" if where else self.problem


def step(key: Key) -> str:
    """Format one step of a path such as rules[0].type."""
    if isinstance(key, int):
        return f"[{key}]"
    plain = key.isprintable() and 0 < len(key) <= MAX_NAME
    return f".{key if plain else shown(key)}"


@contextlib.contextmanager
def reading(source: str) -> Iterator[None]:
    """Turn a FieldError into an InvalidInput that names the source."""
    try:
        yield
    except FieldError as error:
        raise InvalidInput(f"{source}: {error}") from None


def shown(value: object) -> str:
    """Quote a value briefly for a message, but never a container's items."""
    if isinstance(value, str):
        return repr(value if len(value) <= 60 else value[:57] + "...")
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return repr(value) if not abs(value) > 1e30 else "a huge number"
    return kind(value)


def kind(value: object) -> str:
    """Describe a value without showing it, as it may be a secret."""
    match value:
        case None:
            return "nothing"
        case dict():
            return "a mapping"
        case list() | tuple():
            return "a list"
        case str() | int() | float():
            return "a single value"
    return f"a {type(value).__name__} object"


def text(value: object) -> str:
    """Read short text. An integer or a boolean is converted back to text."""
    if isinstance(value, str):
        if len(value) > MAX_TEXT:
            raise FieldError(
                f"longer than the limit of {MAX_TEXT:,} characters"
            )
        return value if value.isascii() else encodable(value)
    if isinstance(value, int) and abs(value) < 1e30:
        return str(value).lower()
    advice = "; put it in quotes" if isinstance(value, float) else ""
    raise FieldError(f"expected text, found {shown(value)}{advice}")


def any_text(value: object) -> str:
    """Read text that is only displayed, whatever its length or content."""
    return value if isinstance(value, str) else text(value)


def is_encodable(value: str) -> bool:
    """Check for lone surrogates, which JSON allows but UTF-8 cannot hold."""
    return value.isascii() or not _SURROGATE.search(value)


def encodable(value: str) -> str:
    if not is_encodable(value):
        raise FieldError("has half of a surrogate pair")
    return value


def identifier(value: object) -> str:
    """Read a name or id from the cloud: any non-empty text, unchanged."""
    if not (word := text(value)):
        raise FieldError("a name cannot be empty")
    return word


def name(value: object) -> str:
    """Read a name: one short line, without the spaces around it."""
    # Another program's YAML parser has turned no, on or the like into this.
    if isinstance(value, bool):
        raise FieldError(f"expected a name, found {shown(value)}; use quotes")
    word = identifier(text(value).strip())
    if len(word) > MAX_NAME:
        raise FieldError(f"longer than the limit of {MAX_NAME} characters")
    if not word.isprintable() and any(map(_is_control, word)):
        raise FieldError(f"{shown(word)} has a control character")
    return word


def _is_control(character: str) -> bool:
    return (
        unicodedata.category(character) in ("Cc", "Cf", "Zl", "Zp")
        and character not in _JOINERS
    )


def level(value: object) -> str:
    """Read a topology level, whose case does not matter."""
    return name(name(value).lower())


def level_above_host(value: object) -> str:
    if (found := level(value)) == HOST:
        raise FieldError("every host is its own domain at this level")
    return found


def flag(value: object) -> bool:
    if isinstance(value, bool):
        return value
    if isinstance(value, str | int):
        found = _FLAGS.get(text(value).strip().lower())
        if found is not None:
            return found
    raise FieldError(f"expected true or false, found {shown(value)}")


def _decimal(value: object, wanted: str) -> decimal.Decimal:
    if isinstance(value, str):
        if len(value) < 64 and _NUMBER.fullmatch(value.strip()):
            return decimal.Decimal(value)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        found = decimal.Decimal(value)
        if found.is_finite():
            return found
    raise FieldError(f"expected {wanted}, found {shown(value)}")


def whole(low: int = 0, high: int = MAX_AMOUNT) -> Reader[int]:
    def read(value: object) -> int:
        if type(value) is int and low <= value <= high:
            return value
        if isinstance(value, str) and _ONE_OR_THOUSAND.fullmatch(value):
            raise FieldError(
                f"{value!r} is ambiguous; write it without the dot"
            )
        found = _decimal(value, "a whole number")
        if not low <= found <= high:
            raise FieldError(
                f"must be from {low:,} to {high:,}, not {shown(value)}"
            )
        if found != int(found):
            raise FieldError(f"expected a whole number, found {shown(value)}")
        return int(found)

    return read


def number(below: float) -> Reader[float]:
    def read(value: object) -> float:
        found = float(_decimal(value, "a number"))
        if not 0 <= found < below:
            raise FieldError(
                f"must be at least 0 and below {below:,}, not {shown(value)}"
            )
        return found

    return read


def choice(options: Mapping[str, _T]) -> Reader[_T]:
    """Read one of a few words, in any case and with any separators."""
    folded = {_fold(word): meaning for word, meaning in options.items()}

    def read(value: object) -> _T:
        word = text(value)
        if word in options:
            return options[word]
        if _fold(word) in folded:
            return folded[_fold(word)]
        raise FieldError(
            f"{shown(word)} is not one of {', '.join(options)}"
            + suggestion(word, options)
        )

    return read


def member_of(options: type[_Choice], **aliases: _Choice) -> Reader[_Choice]:
    others = {word.replace("_", "-"): to for word, to in aliases.items()}
    return choice({option.value: option for option in options} | others)


def _fold(word: str) -> str:
    return _SEPARATORS.sub("", unicodedata.normalize("NFKC", word)).casefold()


def version(value: object) -> int:
    if (found := whole()(value)) != VERSION:
        raise FieldError(f"this release reads version {VERSION}, not {found}")
    return found


def anything(value: object) -> object:
    """Pass a value through, to be read once others are known."""
    return value


def known(word: str, among: Collection[str], what: str, *path: Key) -> str:
    if word in among or (word := word.strip()) in among:
        return word
    raise FieldError(
        f"no {what} {shown(word)}{suggestion(word, among)}", *path
    )


def mapping(value: object) -> dict[Any, object]:
    if not isinstance(value, dict):
        raise FieldError(f"expected keys with values, found {kind(value)}")
    return value


def list_of(item: Reader[_T], limit: int = MAX_ITEMS) -> Reader[list[_T]]:
    def read(value: object) -> list[_T]:
        if not isinstance(value, list | tuple):
            raise FieldError(f"expected a list, found {kind(value)}")
        _within(limit, value)
        found: list[_T] = []
        try:
            for each in value:
                found.append(item(each))
        except FieldError as error:
            raise error.under(len(found)) from None
        return found

    return read


def words(
    item: Reader[str] = name, limit: int = MAX_ITEMS
) -> Reader[tuple[str, ...]]:
    """Read a list of words, or a lone one, and keep each once."""
    many = list_of(item, limit)

    def read(value: object) -> tuple[str, ...]:
        if isinstance(value, str | int):
            return (item(value),)
        return tuple(dict.fromkeys(many(value)))

    return read


def word_set(
    item: Reader[str] = text, limit: int = MAX_ITEMS
) -> Reader[frozenset[str]]:
    read = words(item, limit)
    return lambda value: frozenset(read(value))


def table(
    key: Reader[str], item: Reader[_T], limit: int = MAX_ITEMS
) -> Reader[dict[str, _T]]:
    """Read a mapping whose keys the author chooses."""

    def read(value: object) -> dict[str, _T]:
        entries = mapping(value)
        _within(limit, entries)
        found: dict[str, _T] = {}
        for written, each in entries.items():
            try:
                if (clean := key(written)) in found:
                    raise FieldError("duplicate key")
                found[clean] = item(each)
            except FieldError as error:
                raise error.under(_key_text(written)) from None
        return found

    return read


def record(value: object, readers: Readers, *required: str) -> dict[str, Any]:
    """Read a mapping of known keys. A key with no value is left out."""
    found = {}
    for key, each in mapping(value).items():
        if (reader := readers.get(key)) is None:
            raise _unknown(_key_text(key), readers)
        if each is not None:
            try:
                found[key] = reader(each)
            except FieldError as error:
                raise error.under(key) from None
    for key in required:
        if key not in found:
            raise FieldError("is required", key)
    return found


def document(
    value: object, readers: Readers, *required: str
) -> dict[str, Any]:
    """Read a document's top level, ignoring the keys that start with x-."""
    if value is None:
        raise FieldError("the document is empty")
    top = {
        key: each
        for key, each in mapping(value).items()
        if not _key_text(key).startswith(EXTENSION)
    }
    for key in top:
        if key not in readers:
            hint = f" (keep YAML anchors under a key starting {EXTENSION})"
            raise _unknown(_key_text(key), readers, hint)
    return record(top, readers, *required)


def _unknown(key: str, among: Collection[str], hint: str = "") -> FieldError:
    advice = suggestion(key, among) or (
        f"; the keys here are {', '.join(among)}{hint}"
    )
    return FieldError(f"unknown key{advice}", key)


def _key_text(key: object) -> str:
    return key if isinstance(key, str) else shown(key)


def _within(limit: int, items: Collection[object]) -> None:
    if len(items) > limit:
        raise FieldError(f"{len(items):,} entries; the limit is {limit:,}")
