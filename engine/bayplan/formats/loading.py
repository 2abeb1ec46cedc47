"""Loads YAML and JSON files as plain lists, mappings and scalars.

Numbers and flags may come out as text: read them with formats.fields.
"""

import contextlib
import json
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bayplan.formats import fields, yaml_tree
from bayplan.model.errors import InvalidInput

STDIN = "-"


class Limits(NamedTuple):
    mebibytes: int
    # Keys, scalars, lists and mappings.
    values: int


MANIFEST_LIMITS = Limits(mebibytes=16, values=1_000_000)
SNAPSHOT_LIMITS = Limits(mebibytes=512, values=30_000_000)

_LIKE_JSON = re.compile(r'\s*(\[|/[/*]|\{\s*["}/])')


@dataclass(frozen=True)
class File:
    """A loaded document that can say on which line a key is."""

    name: str
    doc: object = field(repr=False)
    text: str = field(repr=False)

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Add the file and line to an error that starts with a key here."""
        try:
            yield
        except InvalidInput as error:
            message = str(error).removeprefix(f"{self.name}: ")
            text = self.text
            if _LIKE_JSON.match(text):
                text = text.replace("\t", " ")
            if line := yaml_tree.line_of(text, message):
                raise InvalidInput(f"{self.name}:{line}: {message}") from None
            raise


def open_file(
    path: str | os.PathLike[str], limits: Limits = SNAPSHOT_LIMITS
) -> File:
    """Load a file, or standard input for "-"."""
    name, data = read_file(path, limits)
    return parse(data, name, limits)


def read_file(
    path: str | os.PathLike[str], limits: Limits
) -> tuple[str, bytes]:
    """Return a file's name for messages, and its bytes."""
    name = "standard input" if path == STDIN else os.fspath(path)
    enough = (limits.mebibytes << 20) + 1
    try:
        if path != STDIN:
            _check_size(os.path.getsize(path), name, limits)
            with open(path, "rb") as stream:
                data = stream.read(enough)
        else:
            data = sys.stdin.buffer.read(enough) if sys.stdin else b""
    except OSError as error:
        raise InvalidInput(f"{name}: {error.strerror}") from None
    _check_size(len(data), name, limits)
    return name, data


def load_file(
    path: str | os.PathLike[str], limits: Limits = SNAPSHOT_LIMITS
) -> object:
    return open_file(path, limits).doc


def load_bytes(
    data: bytes, source: str, limits: Limits = SNAPSHOT_LIMITS
) -> object:
    return parse(data, source, limits).doc


def parse(data: bytes, name: str, limits: Limits) -> File:
    _check_size(len(data), name, limits)
    try:
        text = _decode(data)
        return File(name, _document(text, limits), text)
    except yaml_tree.Malformed as error:
        raise InvalidInput(f"{name}:{error.line}: {error.problem}") from None
    except fields.FieldError as error:
        raise InvalidInput(f"{name}: {error}") from None


def _check_size(size: int, name: str, limits: Limits) -> None:
    if size > limits.mebibytes << 20:
        raise InvalidInput(
            f"{name}: larger than the limit of {limits.mebibytes} MiB"
        )


def _decode(data: bytes) -> str:
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        encoding = error.encoding
        line = error.object[: error.start].decode(encoding).count("\n") + 1
        raise yaml_tree.Malformed(
            f"not {encoding.upper()} text; save the file as UTF-8", line
        ) from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _document(text: str, limits: Limits) -> object:
    if not _LIKE_JSON.match(text):
        return yaml_tree.parse(text, limits.values)
    try:
        return _parse_json(text, limits)
    except ValueError as error:
        json_error = error
    # It may be YAML in braces. If not, YAML can say where a duplicate is.
    try:
        return yaml_tree.parse(text, limits.values)
    except yaml_tree.Refused:
        raise
    except yaml_tree.Malformed:
        if isinstance(json_error, json.JSONDecodeError):
            comment = text.startswith("/", json_error.pos)
            cause = "a comment" if comment else json_error.msg
            raise yaml_tree.Malformed(
                f"not JSON: {cause} (column {json_error.colno})",
                json_error.lineno,
            ) from None
        raise fields.FieldError(str(json_error)) from None


def _parse_json(text: str, limits: Limits) -> object:
    try:
        # A fraction stays as written, since 1.10 may be a rack's name.
        doc = json.loads(
            text,
            object_pairs_hook=distinct,
            parse_float=str,
            parse_constant=str,
        )
    except RecursionError:
        raise fields.FieldError(yaml_tree.TOO_DEEP) from None
    check_nesting(doc, yaml_tree.MAX_DEPTH, limits.values)
    return doc


def check_nesting(doc: Any, depth: int, most_values: int) -> None:
    """Refuse a JSON list or object that is too deep, or has too much."""
    level, values = [doc], 1
    for _ in range(depth):
        values += sum(len(c) * (2 if type(c) is dict else 1) for c in level)
        if values > most_values:
            raise fields.FieldError(
                f"more than the limit of {most_values:,} values"
            )
        level = [
            inner
            for outer in level
            for inner in (outer.values() if type(outer) is dict else outer)
            if type(inner) in (dict, list)
        ]
    if level:
        raise fields.FieldError(
            f"nested deeper than the limit of {depth} levels"
        )


def distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        twice = next(key for key, _ in pairs if found.pop(key, pairs) is pairs)
        raise ValueError(f"duplicate key {fields.shown(twice)}")
    return found
