"""Drift, and servers that only claim to be members, as JSON."""

from collections.abc import Iterable

from bayplan.formats import Doc, only
from bayplan.model.plan import Claimant, Drift, Way

_PUBLIC_DRIFT = ("id", "uuid", "name", "expected", "found", "way", "recreate")
_PUBLIC_CLAIMANT = ("id", "uuid", "name")


def write(drift: Iterable[Drift], claimants: Iterable[Claimant]) -> Doc:
    """Return the two keys that a plan and a deployment share."""
    return {
        "drift": [
            {
                "id": str(each.member),
                "uuid": each.key,
                "name": each.name,
                "expected": each.expected,
                "found": each.found,
                "way": (Way.NOTHING if each.stays else each.way).value,
                "recreate": each.member.name if each.costs_data else None,
            }
            for each in drift
        ],
        "claimants": [
            {
                "id": str(each.member),
                "uuid": each.key,
                "name": each.name,
                "host": each.host,
            }
            for each in claimants
        ],
    }


def for_tenant(doc: Doc) -> Doc:
    """Hide the hosts. A plan stored by an earlier release has neither key."""
    keys = {"drift": _PUBLIC_DRIFT, "claimants": _PUBLIC_CLAIMANT}
    return {
        key: [only(shown, each) for each in doc[key]]
        for key, shown in keys.items()
        if key in doc
    }
