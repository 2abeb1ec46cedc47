"""A plan's awkward servers, each with its ways out."""

from collections.abc import Iterator

from bayplan.formats import Doc
from bayplan.formats.text import layout

_MAX_SERVERS = 10
_FOR_OWNERS = ("rescued", "unconfirmed-resize")


def listing(doc: Doc) -> Iterator[str]:
    """Leave out a server whose only way out is the one that Stays implies."""
    entries = [
        each
        for each in doc.get("awkward", ())
        if len(each["ways"]) > 1 or each["code"] in _FOR_OWNERS
    ]
    for each in entries[:_MAX_SERVERS]:
        why = f"{each['id']}, on {each['host']}: {each['message']}."
        yield from layout.paragraph(why, "Awkward: ")
        for way in each["ways"]:
            mark = "*" if way["way"] == each["chosen"] else " "
            cost = f"{way['cost']}."
            if way["way"] == "bend":
                cost = f"{way['cost']} ({way['option']})."
            yield from layout.paragraph(cost, f"  {mark} {way['way']:<7}")
    if (more := len(entries) - _MAX_SERVERS) > 0:
        yield f"... and {more:,} more, which -f json lists."
    if entries:
        yield "* is chosen. Choose with --awkward WAY or --awkward SERVER=WAY."
