"""A plan's reserved addresses, disks, and what was attached by hand."""

from collections.abc import Iterator, Sequence

from bayplan.formats import Doc
from bayplan.formats.text.layout import ALARM, counted, listing

_MAX_ROWS = 16
_LOSSES = ("obsolete", "obsolete, DELETED")


def addresses(doc: Doc) -> Iterator[str]:
    rows: list[list[object]] = [
        [
            " ".join(each["addresses"]) or "(Neutron's choice)",
            each["server"],
            each["network"],
            each["status"],
        ]
        for each in doc.get("reservations", ())
    ]
    return _table(["ADDRESS", "SERVER", "NETWORK", "STATUS"], rows)


def volumes(doc: Doc) -> Iterator[str]:
    deletes = [s for s in doc["steps"] if s["action"] == "delete-volume"]
    erased = {step["server"] for step in deletes}

    def status(volume: Doc) -> str:
        if volume["status"] != "obsolete":
            return str(volume["status"])
        fate = "DELETED" if volume["server"] in erased else "kept"
        return f"obsolete, {fate}"

    listed = doc.get("volumes", ())
    yield from _table(
        ["VOLUME", "SERVER", "GB", "STATUS"],
        [[v["uuid"], v["server"], v["size_gb"], status(v)] for v in listed],
    )
    if lost := len(deletes):
        yield f"{ALARM} {counted(lost, 'persistent disk')} will be deleted."


def attachments(doc: Doc) -> Iterator[str]:
    fates = {"kept": "kept for its return", "left": "left in the project"}
    return _table(
        ["ATTACHED BY HAND", "SERVER", "STATUS"],
        [
            [
                f"{each['kind']} {each['name'] or each['uuid']}",
                each["server"],
                fates.get(each["status"], each["status"]),
            ]
            for each in doc.get("attachments", ())
        ],
    )


def _table(header: list[str], rows: Sequence[list[object]]) -> Iterator[str]:
    """List rows up to a limit. Unchanged rows are cut first, losses never."""
    ordered = sorted(rows, key=lambda row: row[-1] == "existing")
    shown = max(_MAX_ROWS, sum(row[-1] in _LOSSES for row in rows))
    if shown < len(rows):
        ordered.sort(key=lambda row: row[-1] not in _LOSSES)
    yield from listing(shown, header, ordered)
