"""Reads documents into the model, and writes the model as documents."""

from collections.abc import Iterable, Mapping
from typing import Any

# Plain JSON.
Doc = dict[str, Any]

VERSION = 1


def filled(doc: Mapping[str, object]) -> Doc:
    """Leave out each key whose value is null, false, zero or empty."""
    return {key: value for key, value in doc.items() if value}


def only(keys: Iterable[str], doc: Doc) -> Doc:
    return {key: doc[key] for key in keys if key in doc}
