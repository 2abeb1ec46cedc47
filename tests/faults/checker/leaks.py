"""Nothing is left that nobody wants: after each run, and at the end."""

import collections

from tests.faults.checker.facts import owner, servers_of
from tests.faults.checker.room import HOLD_ENDINGS


def holds(facts):
    if not (final := facts.final):
        return
    ended = {e.data["hold_id"] for e in facts.events_of(*HOLD_ENDINGS)}
    made = {e.data["hold_id"] for e in facts.events_of("hold.created")}
    for hold in sorted(made - ended | set(final["holds"])):
        yield final["at"], f"hold {hold} never ended"
    for host, held in final["held"].items():
        if any(held.values()):
            yield final["at"], f"room is still held on {host}"


def servers(facts):
    for name, manifest, look in facts.rests:
        found = servers_of(look.cloud, name).values()
        counts = collections.Counter(owner(s["member"])[1] for s in found)
        for title, count in counts.items():
            group = manifest.get("groups", {}).get(title, {"count": 0})
            if count > group["count"]:
                has = f"{count} servers, and not {group['count']}"
                yield look.at, f"{name}/{title} has {has}"
    yield from _left(facts, "servers", "member")
    if facts.final:
        last = facts.look_before(facts.final["at"])
        if last.cloud["used"] != facts.looks[0].cloud["used"]:
            yield last.at, "Placement's usage is not what it was at first"


def ports(facts):
    return _belongings(facts, "ports")


def volumes(facts):
    return _belongings(facts, "volumes")


def _belongings(facts, kind):
    """Those that Bayplan makes are named for their member."""
    for name, manifest, look in facts.rests:
        for uuid, thing in look.cloud[kind].items():
            attached = thing["server"] in look.cloud["servers"]
            # A rollback keeps the disks that it finds made, until a removal.
            kept = thing.get("orphan") and "groups" in manifest
            if owner(thing["name"])[0] == name and not (attached or kept):
                yield look.at, f"{uuid} ({thing['name']}) is left"
    yield from _left(facts, kind, "name")


def _left(facts, kind, label):
    if facts.final:
        last = facts.look_before(facts.final["at"])
        for uuid, thing in last.cloud[kind].items():
            if uuid not in facts.looks[0].cloud[kind]:
                yield last.at, f"{uuid} ({thing[label]}) is left"
