"""Writes a view model, its style and its scripts as one HTML file."""

import base64
import hashlib
import importlib.resources
import json
from typing import NamedTuple

from bayplan.formats import Doc
from bayplan.formats.text.layout import escaped

_SCRIPTS = "elements", "tables", "hosts", "steps", "main"


class Note(NamedTuple):
    # "bad", "warn" or "good".
    tone: str
    lead: str
    text: str


class ViewModel(NamedTuple):
    title: str
    verdict: str
    tone: str
    summary: str
    notes: list[Note]
    tables: list[Doc]
    hosts: Doc | None = None
    steps: list[list[Doc]] | None = None


def table(title: str, rows: list[list[object]], *headings: str) -> Doc:
    """Build a table. A list in a cell is of names, which a click searches."""
    filled = [
        at for at in range(len(headings)) if any(row[at] for row in rows)
    ]
    return {
        "title": title,
        "headings": [headings[at] for at in filled],
        "rows": [[row[at] for at in filled] for row in rows],
    }


def write(view: ViewModel, origin: str = "") -> str:
    """Return a page in ASCII, which any terminal's encoding can carry.

    `origin` says of which cloud and time it is.
    """
    style = _asset("page.css")
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    shown = view._asdict() | {"origin": origin}
    data = json.dumps(_printable(shown), separators=(",", ":"))
    return _asset("page.html").format(
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        # Only a < can end the element that this is in.
        view=data.replace("<", "\\u003c"),
    )


def _printable(value: object) -> object:
    if isinstance(value, str):
        return escaped(value)
    if isinstance(value, list | tuple):
        return list(map(_printable, value))
    if isinstance(value, dict):
        return {key: _printable(each) for key, each in value.items()}
    return value


def _asset(name: str) -> str:
    return (importlib.resources.files(__package__) / name).read_text("ascii")


def _hash(source: str) -> str:
    return base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
