"""YAML as plain lists, mappings and text, within limits.

PyYAML parses, but its constructor is not used. That would keep the last of
two equal keys, recurse without bound, and turn a rack named `no`, `010` or
`1.10` into something else. Here every scalar but null stays text, and the
reader that knows what a key means makes a number or a flag of it.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from bayplan.formats import fields

MAX_DEPTH = 32
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_TAGS = frozenset({None, "!"}) | {
    f"tag:yaml.org,2002:{tag}"
    for tag in ("str", "int", "float", "bool", "timestamp", "seq", "map")
}
_NULL_TAG = "tag:yaml.org,2002:null"
_SECRET = "user_data"
# What is hard to see, or is left over from a web page.
_CAUSES = (
    (re.compile(r" *\t"), "indented with a tab; use spaces"),
    (re.compile(r"( *|[^:]*:)\xa0"), "a no-break space; use a plain one"),
    (re.compile(r"```"), "a Markdown fence; remove it"),
)


class _Merge(str):
    """The key << where it is unquoted, and so not just text."""


_MERGE = _Merge("<<")


class Malformed(Exception):
    """The text is not YAML at all."""

    def __init__(self, problem: str, line: int) -> None:
        self.problem, self.line = problem, line


class Refused(Malformed):
    """The text is valid YAML, but uses something that is not supported."""


class OutOfBounds(ValueError):
    """The document is too deep, or has too many values."""


class Bounds:
    """Limits a document's depth and size. Each alias counts as a copy."""

    def __init__(self, max_depth: int, max_values: int) -> None:
        self._max_depth, self._max_values = max_depth, max_values
        self._values = 0
        # The size and height of each anchor; None while it is still open.
        self._anchors: dict[str | None, tuple[int, int] | None] = {}
        # For each open list or mapping: its anchor, its start and its height.
        self._open: list[tuple[str | None, int]] = []
        self._heights = [0]

    def count(self, event: Any, scalar_size: int = 1) -> None:
        sort, height = type(event), 0
        if sort is yaml.ScalarEvent:
            self._values += scalar_size
            if event.anchor:
                self._anchors[event.anchor] = scalar_size, 0
        elif sort is yaml.AliasEvent:
            if (target := self._anchors.get(event.anchor, (0, 0))) is None:
                raise ValueError(
                    "an alias inside its own anchor makes a cycle"
                )
            size, height = target
            self._values += size
        elif isinstance(event, yaml.CollectionStartEvent):
            self._anchors[event.anchor] = None
            self._open.append((event.anchor, self._values))
            self._heights.append(0)
            self._values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, start), height = self._open.pop(), self._heights.pop() + 1
            self._anchors[anchor] = self._values - start, height
        if height > self._heights[-1]:
            self._heights[-1] = height
        if len(self._open) + height > self._max_depth:
            raise OutOfBounds(
                f"nested deeper than the limit of {self._max_depth} levels"
            )
        if self._values > self._max_values:
            raise OutOfBounds(
                f"more than the limit of {self._max_values:,} values, "
                "counting each alias as a copy"
            )


@dataclass(slots=True)
class _Open:
    """A list or mapping whose end has not been reached."""

    value: Any
    anchor: str | None
    key: str | None = None
    inherited: list[dict[str, object]] | None = None


@dataclass
class _Builder:
    documents: list[object] = field(default_factory=list)
    stack: list[_Open] = field(default_factory=list)
    anchors: dict[str, object] = field(default_factory=dict)

    def take(self, event: Any) -> None:
        sort = type(event)
        if sort is yaml.ScalarEvent:
            self._scalar(event)
        elif sort is yaml.MappingStartEvent or sort is yaml.SequenceStartEvent:
            _check_tag(event)
            empty: object = {} if sort is yaml.MappingStartEvent else []
            self.stack.append(_Open(empty, event.anchor))
        elif sort is yaml.MappingEndEvent or sort is yaml.SequenceEndEvent:
            self._close()
        elif sort is yaml.AliasEvent:
            # The message omits its name, which may be unquoted user data.
            if event.anchor not in self.anchors:
                raise ValueError("an alias with no anchor before it")
            self._add(self.anchors[event.anchor])

    def _scalar(self, event: Any) -> None:
        value = event.value
        if event.tag == _NULL_TAG:
            value = None
        elif event.tag is not None:
            _check_tag(event)
        elif value in _NULLS and not event.style and not self._at_key():
            value = None
        elif value == _MERGE and not event.style and self._at_key():
            value = _MERGE
        if event.anchor:
            self.anchors[event.anchor] = value
        self._add(value)

    def _close(self) -> None:
        done = self.stack.pop()
        for base in done.inherited or ():
            for key, value in base.items():
                done.value.setdefault(key, value)
        if done.anchor:
            self.anchors[done.anchor] = done.value
        self._add(done.value)

    def _at_key(self) -> bool:
        if not self.stack:
            return False
        top = self.stack[-1]
        return top.key is None and type(top.value) is dict

    def _add(self, value: object) -> None:
        if not self.stack:
            return self._finish(value)
        top = self.stack[-1]
        if type(top.value) is list:
            top.value.append(value)
        elif top.key is None:
            top.key = self._new_key(top, value)
        elif top.key is _MERGE:
            top.inherited, top.key = _bases(value), None
        else:
            top.value[top.key], top.key = value, None
        return None

    def _new_key(self, top: _Open, key: object) -> str:
        if not isinstance(key, str):
            raise ValueError(f"a key must be text, not {fields.kind(key)}")
        if key in top.value or (key is _MERGE and top.inherited is not None):
            path = [
                len(each.value) if each.key is None else each.key
                for each in self.stack[:-1]
            ] + [key]
            if _SECRET in path:
                del path[path.index(_SECRET) + 1 :]
            raise ValueError(str(fields.FieldError("duplicate key", *path)))
        return key

    def _finish(self, value: object) -> None:
        # A stray "---" at either end makes an empty document: no harm.
        if value is not None:
            if self.documents:
                raise ValueError("a second document; a file holds only one")
            self.documents.append(value)


def _check_tag(event: Any) -> None:
    if event.tag not in _TAGS:
        raise ValueError("a tag that is not read; quote text starting with !")


def _bases(value: object) -> list[dict[str, object]]:
    bases: list[Any] = value if isinstance(value, list) else [value]
    if not all(isinstance(base, dict) for base in bases):
        raise ValueError(f"{_MERGE} takes a mapping, or a list of them")
    return bases


def parse(text: str, max_values: int) -> object:
    bounds, builder = Bounds(MAX_DEPTH, max_values), _Builder()
    for event in _events(text):
        try:
            bounds.count(event)
            builder.take(event)
        except ValueError as error:
            raise Refused(str(error), event.start_mark.line + 1) from None
    return builder.documents[0] if builder.documents else None


def _events(text: str) -> Iterator[Any]:
    # An error's own text is never used, since it quotes the document.
    try:
        yield from iter(_LOADER(text).get_event, None)
    except yaml.MarkedYAMLError as error:
        raise _malformed(error, text) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, text.find(chr(int(error.character)))) + 1
        raise Malformed("a control character", line) from None


def _malformed(error: yaml.MarkedYAMLError, text: str) -> Malformed:
    problem = error.problem or "a syntax error"
    line = error.problem_mark.line if error.problem_mark else 0
    # Some builds of libyaml have a limit too, which they meet looking ahead.
    if "nesting depth" in problem:
        return Malformed(TOO_DEEP, line + 1)
    lines = text.split("\n", line + 1)[: line + 1]
    # The parser may notice a line late.
    for at in range(max(len(lines) - 2, 0), len(lines)):
        for sign, cause in _CAUSES:
            if sign.match(lines[at]):
                return Malformed(cause, at + 1)
    if error.context_mark and error.context_mark.line != line:
        problem += f", {error.context} from line {error.context_mark.line + 1}"
    return Malformed(problem, line + 1)


def line_of(text: str, message: str) -> int | None:
    """Find the key that a message starts with, or its nearest parent."""
    wanted, line, longest = f".{message}", None, 0
    try:
        for path, at in _paths(text):
            after = wanted[len(path) : len(path) + 2]
            if len(path) > longest and wanted.startswith(path):
                if after == ": ":
                    return at
                if after.startswith((".", "[")):
                    line, longest = at, len(path)
    except Malformed:
        return None
    return line


def _paths(text: str) -> Iterator[tuple[str, int]]:
    """Yield the path and line of each key and each list item."""
    # For each open container: its path, its sort, and its nodes so far.
    stack: list[tuple[str, bool, int]] = []
    path = ""
    for event in _events(text):
        if isinstance(event, yaml.CollectionEndEvent):
            stack.pop()
        elif isinstance(event, yaml.NodeEvent):
            if stack:
                parent, is_list, seen = stack[-1]
                stack[-1] = parent, is_list, seen + 1
                if is_list or seen % 2 == 0:
                    key = seen if is_list else getattr(event, "value", "")
                    path = parent + fields.step(key)
                    yield path, getattr(event.start_mark, "line", 0) + 1
            if isinstance(event, yaml.CollectionStartEvent):
                is_list = isinstance(event, yaml.SequenceStartEvent)
                stack.append((path, is_list, 0))
