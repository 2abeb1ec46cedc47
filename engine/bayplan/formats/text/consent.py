"""What a person is shown before they agree to a loss or to downtime."""

from collections.abc import Iterator, Sequence

from bayplan.formats import Doc
from bayplan.formats.text import moves
from bayplan.formats.text.layout import ALARM, escaped, sections, table


def question(plan: Doc | None, impacts: Sequence[Doc]) -> Iterator[str]:
    return sections(moves.any_plan(plan) if plan else (), _listed(impacts))


def _listed(impacts: Sequence[Doc]) -> list[str]:
    """List every impact without truncation, since each needs consent."""
    by_message: dict[str, list[Doc]] = {}
    for each in impacts:
        by_message.setdefault(each["message"], []).append(each)
    lines = []
    for message, found in by_message.items():
        rows = table((), ([e["server"], e["uuid"] or ""] for e in found))
        lines.append(escaped(f"{ALARM} {message.capitalize()}:"))
        lines += (f"    {row}" for row in rows)
    return lines
