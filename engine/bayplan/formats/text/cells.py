"""The cells and devices that servers get, and their order of arrival."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from bayplan.formats import Doc
from bayplan.formats.text import layout

_MAX_HOSTS = 12
_MAX_SERVERS = 12
_WORDS = {
    "cell": "cell",
    "pinned": "cpus",
    "emulator": "emulator",
    "page": "pages",
}
_ARRIVALS = ("create", "resize", "migrate", "evacuate")


def of(server: Doc) -> str | None:
    """Word a claim, such as "cell 0 cpus 4-7 pages 1G; pci 2"."""
    parts = [
        " ".join(
            f"{word} {cell[key]}"
            for key, word in _WORDS.items()
            if key in cell
        )
        for cell in server.get("cells", ())
    ]
    if pools := server.get("pci"):
        parts.append(f"pci {','.join(map(str, pools))}")
    return "; ".join(parts) or None


def with_claims(
    headings: Sequence[str],
    rows: Sequence[Sequence[object]],
    servers: Sequence[Doc],
) -> tuple[Sequence[str], Sequence[Sequence[object]]]:
    """Add a column to a table of these servers, if any has a claim."""
    claims = list(map(of, servers))
    if not any(claims):
        return headings, rows
    longer = [[*row, claim] for row, claim in zip(rows, claims, strict=True)]
    return [*headings, "CELLS AND DEVICES"], longer


def order(doc: Doc) -> Iterator[str]:
    """List the hosts on which several servers arrive one at a time."""
    claiming = {(s["id"], s["host"]) for s in doc["servers"] if of(s)}
    queues = defaultdict(list)
    for step in doc["steps"]:
        server, host = step["server"], step.get("host")
        if step["action"] in _ARRIVALS and (server, host) in claiming:
            queues[host].append(server.removeprefix(f"{doc['deployment']}/"))
    busy = sorted(each for each in queues.items() if len(each[1]) > 1)
    shown, more = layout.first(_MAX_HOSTS, busy)
    if shown:
        yield "Order of arrival, which decides the cells:"
    for host, servers in shown:
        some, rest = layout.first(_MAX_SERVERS, servers)
        lead = layout.escaped(f"  {host}: ")
        yield from layout.paragraph(", ".join([*some, *rest]), lead)
    yield from more
