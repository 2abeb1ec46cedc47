"""Answers in pages, each well below a broker's limit on a message."""

import json
import threading
import time
import uuid
from collections.abc import Callable, Iterable

from bayplan.formats import Doc
from bayplan.model.deployment import DeploymentKey
from bayplan.model.errors import NotFound
from bayplan.service.rpc import arguments

DEFAULT_LIMIT = 200
# RabbitMQ 4 takes 16 MiB, and oslo.messaging's envelope escapes JSON twice.
MAX_BYTES = 2 * 2**20


def page(marked: Iterable[tuple[str, Doc]], limit: int) -> Doc:
    """Take the first items, each given with the marker that follows it."""
    items: list[Doc] = []
    size, last = 0, None
    for marker, item in marked:
        size += len(json.dumps(item))
        if items and (len(items) == limit or size > MAX_BYTES):
            return {"items": items, "next": last}
        items.append(item)
        last = marker
    return {"items": items, "next": None}


def of_deployments(
    keys: Iterable[DeploymentKey],
    project: str | None,
    marker: str | None,
    limit: int,
    show: Callable[[DeploymentKey], Doc],
) -> Doc:
    marked = sorted(
        (f"{key.project}/{key.name}", key)
        for key in keys
        if project in (None, key.project)
    )
    rows = ((at, show(key)) for at, key in marked if at > (marker or ""))
    return page(rows, limit)


def number(marker: str) -> int:
    if not (marker.isascii() and marker.isdigit() and len(marker) <= 18):
        raise arguments.bad_marker()
    return int(marker)


class Downloads:
    """Long texts, each kept for a while so as to be fetched in pieces."""

    _KEPT = 4
    _SECONDS = 300

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._texts: dict[str, tuple[float, str]] = {}

    def first(self, text: str) -> Doc:
        name = uuid.uuid4().hex
        if len(text) > MAX_BYTES:
            with self._lock:
                if len(self._texts) == self._KEPT:
                    del self._texts[next(iter(self._texts))]
                self._texts[name] = time.monotonic() + self._SECONDS, text
        return self._piece(name, text, 0)

    def next(self, marker: str) -> Doc:
        name, _, offset = marker.partition(":")
        start = number(offset)
        if (kept := self._texts.get(name)) is None:
            raise NotFound("that snapshot is no longer kept: ask for another")
        return self._piece(name, kept[1], start)

    def drop_abandoned(self) -> None:
        now = time.monotonic()
        with self._lock:
            self._texts = {k: v for k, v in self._texts.items() if v[0] > now}

    def _piece(self, name: str, text: str, start: int) -> Doc:
        end = start + MAX_BYTES
        if end < len(text):
            return {"items": [text[start:end]], "next": f"{name}:{end}"}
        with self._lock:
            self._texts.pop(name, None)
        return {"items": [text[start:]], "next": None}
