"""Placeholders for values that exist only once the stack is built.

A placeholder is a short run of characters that no template uses. Being text,
it passes through joins, replacements and nested stacks' parameters as the
real value will, and can be found again in whatever comes out.
"""

import hashlib
import json
import re
from dataclasses import dataclass

from bayplan.formats.heat.limits import Meter
from bayplan.model.stack import ATTRIBUTE

# Two of Unicode's noncharacters: one starts an id, one any other value.
_ID, _VALUE = "\ufdd0", "\ufdd1"
_PRIVATE_USE = 0xF0000
_LENGTH = 10
_PATTERN = re.compile(f"[{_ID}{_VALUE}][\U000f0000-\U000f00ff]{{{_LENGTH}}}")


class NotYet(Exception):
    """The result depends on what is unknown until the stack is built."""


@dataclass(frozen=True, slots=True)
class _Meaning:
    # The same each time the stack is read, unless an update changes the value.
    digest: str
    references: frozenset[str]
    # The path of the resource that it names.
    target: str | None


def as_json(value: object) -> str:
    """Write JSON in which placeholders can still be found."""
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def is_unknown(value: object) -> bool:
    """Say whether nothing is known of a value, not even its type."""
    return (
        isinstance(value, str)
        and value.startswith(_VALUE)
        and _PATTERN.fullmatch(value) is not None
    )


def has_unknown(value: object) -> bool:
    """Say whether a part of a value is unknown, other than an id."""
    return _VALUE in as_json(value)


def is_settled(value: object) -> bool:
    """Say whether all of a value is known, with no id in it either."""
    return _PATTERN.search(as_json(value)) is None


def _sha256(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()


class Placeholders:
    """The placeholders that are made while one stack is read."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._meanings: dict[str, _Meaning] = {}

    def id_of(self, path: str, identity: object) -> str:
        """Return a placeholder for an id that changes when `identity` does."""
        return self._make(_ID, identity, [path], path)

    def unknown(
        self,
        inputs: object,
        source: str | None = None,
        target: str | None = None,
        attribute: object = None,
    ) -> str:
        """Return a placeholder for what `source` makes from `inputs`."""
        sources = [] if source is None else [source]
        if isinstance(attribute, str):
            sources.append(f"{source}{ATTRIBUTE}{attribute}")
        return self._make(_VALUE, inputs, sources, target)

    def target(self, value: object) -> str | None:
        meaning = self._meanings.get(value) if isinstance(value, str) else None
        return meaning.target if meaning else None

    def trace(self, value: object) -> tuple[str, frozenset[str]]:
        """Return a value's digest, and the resources that it depends on."""
        references: set[str] = set()

        def to_digest(match: re.Match[str]) -> str:
            if (meaning := self._meanings.get(match[0])) is None:
                return match[0]
            self._meter.spend(1 + len(meaning.references) // 16)
            references.update(meaning.references)
            return meaning.digest

        self._meter.weigh(value)
        digest = _sha256(_PATTERN.sub(to_digest, as_json(value)))
        return digest[:16].hex(), frozenset(references)

    def _make(
        self,
        sort: str,
        inputs: object,
        sources: list[str],
        target: str | None,
    ) -> str:
        digest, references = self.trace(inputs)
        references = references.union(sources)
        key = _sha256(as_json([inputs, sources, target]))[:_LENGTH]
        placeholder = sort + "".join(chr(_PRIVATE_USE + byte) for byte in key)
        self._meanings[placeholder] = _Meaning(digest, references, target)
        return placeholder
