"""Writes large documents as JSON or YAML, a piece at a time."""

import json
from collections.abc import Iterator

import yaml

from bayplan.formats import Doc

_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


def as_json(doc: Doc) -> Iterator[str]:
    """Give each host or server a line, for the sake of grep and diff."""
    yield "{"
    for at, (key, value) in enumerate(doc.items()):
        yield f"{',' if at else ''}\n  {json.dumps(key)}: "
        if isinstance(value, dict):
            pairs = (json.dumps({k: v})[1:-1] for k, v in value.items())
            yield from _lines("{", pairs, "}")
        elif isinstance(value, list):
            yield from _lines("[", map(json.dumps, value), "]")
        else:
            yield json.dumps(value)
    yield "\n}\n"


def _lines(start: str, items: Iterator[str], end: str) -> Iterator[str]:
    yield start
    for at, item in enumerate(items):
        yield f"{',' if at else ''}\n    {item}"
    yield f"\n  {end}"


def as_yaml(doc: Doc) -> Iterator[str]:
    for key, value in doc.items():
        flow = None if isinstance(value, dict | list) else False
        yield yaml.dump(
            {key: value},
            Dumper=_DUMPER,
            sort_keys=False,
            default_flow_style=flow,
        )
