"""Lines and tables. Whatever a user wrote is escaped on its way out."""

import textwrap
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

WIDTH = 79
NONE = "-"
# Starts a line that warns of a loss.
ALARM = "!"

_T = TypeVar("_T")


def escaped(value: object) -> str:
    """Escape any character that could move the cursor or disguise a line."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def paragraph(text: str, lead: str = "") -> list[str]:
    return textwrap.wrap(
        escaped(text),
        WIDTH,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )


def table(
    headings: Sequence[str], rows: Iterable[Sequence[object]]
) -> Iterator[str]:
    """Align rows under their headings, if there are any."""
    cells = [
        [NONE if cell is None else escaped(cell) for cell in row]
        for row in (headings, *rows)
        if row
    ]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(
            cell + " " * (width - _width(cell))
            for cell, width in zip(row, widths, strict=True)
        ).rstrip()


def _width(cell: str) -> int:
    if cell.isascii():
        return len(cell)
    return sum(
        2 if unicodedata.east_asian_width(c) in "WF" else 1
        for c in cell
        if not unicodedata.combining(c)
    )


def first(limit: int, items: Sequence[_T]) -> tuple[Sequence[_T], list[str]]:
    """Return the items to show, and a line about the others, if any."""
    if len(items) <= limit:
        return items, []
    return items[:limit], [f"... and {len(items) - limit:,} more (-f json)"]


def listing(
    limit: int, headings: Sequence[str], rows: Sequence[Sequence[object]]
) -> list[str]:
    """Return a table of the first rows, or nothing if there are none."""
    shown, more = first(limit, rows)
    return [*table(headings, shown), *more] if rows else []


def notes(limit: int, lead: str, sentences: Sequence[str]) -> Iterator[str]:
    shown, more = first(limit, sentences)
    for sentence in shown:
        yield from paragraph(sentence, lead)
    yield from more


def moment(stamp: str) -> str:
    """Shorten a time in UTC to whole seconds."""
    return f"{stamp[:10]} {stamp[11:19]} UTC"


def levels(topologies: Iterable[Iterable[str]]) -> list[str]:
    """Order the topology levels in use: zone, then the rest by name."""
    found = set[str]().union(*topologies)
    return sorted(found, key=lambda level: (level != "zone", level))


def sections(*parts: Iterable[str]) -> Iterator[str]:
    """Join runs of lines, with a blank line between those that have any."""
    for at, lines in enumerate(filter(None, map(list, parts))):
        yield from ["", *lines] if at else lines
