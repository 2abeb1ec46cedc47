"""Finds invisible characters that YAML reads as text, to a writer's surprise.

An editor shows them as spaces, or not at all. Between the words of a value,
in quotes, in a block of text and in a description they do no harm.
"""

import contextlib
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

import yaml

from bayplan.formats.heat import limits
from bayplan.formats.heat.faults import Fault

_SPACES = "\xa0\u1680\u2000-\u200a\u202f\u205f\u3000"
_NO_WIDTH = "\xad\u200b-\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufeff"
_ANY = re.compile(f"[{_SPACES}{_NO_WIDTH}]")
# In a value: at an end, where YAML's syntax has a space, or within one word.
_HARMFUL = re.compile(
    f"^[-&]?{_ANY.pattern}|{_ANY.pattern}(#|$)|:{_ANY.pattern}"
    f"|^[^ {_NO_WIDTH}]*[{_NO_WIDTH}][^ ]*$"
)
_PROSE = re.compile("description|label", re.IGNORECASE)
_LINE_END = re.compile("\r\n|[\r\n\x85\u2028\u2029]")


def check(text: str, name: str, loader: Any) -> None:
    if not _ANY.search(text):
        return
    # A syntax error is reported when the text is parsed.
    with contextlib.suppress(yaml.YAMLError):
        for event, key in _scalars(text, loader):
            value = event.value
            if event.style or not _ANY.sub("", value).isascii():
                continue
            if (_ANY if key is None else _HARMFUL).search(value) and not (
                key and _PROSE.search(key)
            ):
                raise _named(text, name, event.start_mark.line, value)


def _scalars(text: str, loader: Any) -> Iterator[tuple[Any, str | None]]:
    """Yield each scalar with its key, or with None if it is a key."""
    # For each open container: a mapping's nodes so far, or None for a list.
    counts: list[int | None] = [None]
    key = ""
    for event in yaml.parse(text, loader):
        if len(counts) > limits.MAX_DEPTH:
            return
        if isinstance(event, yaml.CollectionEndEvent):
            counts.pop()
        elif isinstance(event, yaml.NodeEvent):
            seen = counts[-1]
            counts[-1] = None if seen is None else seen + 1
            if isinstance(event, yaml.MappingStartEvent):
                counts.append(0)
            elif isinstance(event, yaml.SequenceStartEvent):
                counts.append(None)
            elif isinstance(event, yaml.ScalarEvent):
                if seen is not None and seen % 2 == 0:
                    key = event.value
                    yield event, None
                else:
                    yield event, "" if seen is None else key


def _named(text: str, name: str, first: int, value: str) -> Fault:
    character = _ANY.findall(value)[0]
    lines = enumerate(_LINE_END.split(text)[first:], first + 1)
    line = next((n for n, each in lines if character in each), first + 1)
    what = unicodedata.name(character).lower()
    article = "an" if what[0] in "aeiou" else "a"
    is_space = unicodedata.category(character) == "Zs"
    fix = "use a plain one" if is_space else "remove it"
    return Fault(f"{article} {what}; {fix}", f"{name}:{line}")
