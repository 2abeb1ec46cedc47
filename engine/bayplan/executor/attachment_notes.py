"""A step's notes of the attachments that it has taken, and has given."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from bayplan.model.attachments import Attachment, Attachments, Kind

_TAKEN, _GIVEN = "taken", "given"


def write(taken: Attachments, given: Iterable[str]) -> dict[str, Any]:
    """Return notes to go under FOUND. `given` are the keys of attachments."""
    rows = [dataclasses.asdict(e) | {"kind": e.kind.value} for e in taken]
    return {_TAKEN: rows, _GIVEN: sorted(given)}


def taken(found: Mapping[str, Any]) -> Attachments:
    return tuple(
        Attachment(**row | {"kind": Kind(row["kind"])})
        for row in found.get(_TAKEN, ())
    )


def given(found: Mapping[str, Any]) -> set[str]:
    return set(found.get(_GIVEN, ()))


def ungiven(found: Mapping[str, Any], items: Attachments) -> Attachments:
    keys = given(found)
    return tuple(each for each in items if each.key not in keys)
