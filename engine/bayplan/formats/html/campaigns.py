"""What a campaign adds to a plan's page: its waves, and what is in none."""

import bisect
from collections.abc import Iterator

from bayplan.formats import Doc
from bayplan.formats.html import page
from bayplan.formats.html.hosts import Marks
from bayplan.formats.html.page import Note


def mark(doc: Doc, marks: Marks) -> None:
    for number, wave in enumerate(doc.get("waves", ()), 1):
        marks.waves |= dict.fromkeys(wave["hosts"], number)
    for each in doc.get("skipped", ()):
        marks.alerts[each["host"]].append("Skipped")


def steps(doc: Doc) -> list[Doc]:
    """Return a plan's steps, each with its wave if it is a campaign's."""
    if not (ends := [wave["last_step"] for wave in doc.get("waves", ())]):
        return list(doc["steps"])
    return [
        {**step, "wave": bisect.bisect_left(ends, step["id"]) + 1}
        for step in doc["steps"]
    ]


def notes(doc: Doc) -> Iterator[Note]:
    for each in doc.get("skipped", ()):
        yield Note("bad", "Skipped", each["message"])
    for each in doc.get("bent", ()):
        yield Note("warn", "Bent", each["message"])


def waves(doc: Doc) -> Doc:
    rows: list[list[object]] = [
        [[f"wave {n}"], wave["hosts"] or "to mend rules", f"{wave['moves']:,}"]
        for n, wave in enumerate(doc.get("waves", ()), 1)
    ]
    return page.table("Waves", rows, "Wave", "Hosts", "Moves")


def awkward_servers(doc: Doc) -> Doc:
    rows: list[list[object]] = [
        [
            [each["id"]],
            [each["host"]],
            each["message"],
            each["chosen"],
            "; ".join(f"{way['way']}: {way['cost']}" for way in each["ways"]),
        ]
        for each in doc.get("awkward", ())
    ]
    headings = "Server", "Host", "Why", "Chosen", "Ways out"
    return page.table("Awkward servers", rows, *headings)
