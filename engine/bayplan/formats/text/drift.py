"""What has been changed by hand, and the servers that are not members."""

from collections.abc import Iterator

from bayplan.formats import Doc
from bayplan.formats.text.changes import value
from bayplan.formats.text.layout import listing, paragraph, sections

_MAX_ROWS = 24


def tables(doc: Doc) -> Iterator[str]:
    drift = [
        (
            each["id"],
            each["name"],
            value(each["expected"]),
            value(each["found"]),
            remedy(each),
        )
        for each in doc.get("drift", ())
    ]
    claimants = [
        (each["name"], each["uuid"], each.get("host"), each["id"])
        for each in doc.get("claimants", ())
    ]
    headings = "DRIFTED", "IN", "EXPECTED", "FOUND", "REMEDY"
    lead = "These servers are not on record, and are left alone:"
    others = listing(_MAX_ROWS, ["NAME", "UUID", "HOST", "CLAIMS"], claimants)
    return sections(
        listing(_MAX_ROWS, headings, drift),
        [*paragraph(lead), *others] if claimants else (),
    )


def remedy(drift: Doc) -> str:
    if drift["recreate"]:
        return f"stays; --recreate {drift['recreate']} would lose its disk"
    return "stays" if drift["way"] == "nothing" else str(drift["way"])
