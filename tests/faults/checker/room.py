"""No host is overbooked: what is used and what is promised fit together."""

import collections
import math
from typing import NamedTuple

from tests.faults.checker.facts import moment

HOLD_ENDINGS = ("hold.released", "hold.expired", "hold.filled")
_FREEING = ("delete", "migrate", "resize")


class Promise(NamedTuple):
    """Room for a server that surely has none in Placement yet."""

    deployment: str
    host: str
    flavor: str
    since: float
    until: float


def overbooked(facts):
    held = list(_held(facts))
    promises = [*held, *_planned(facts, held)]
    for look in facts.looks:
        standing = [
            p for p in promises if p.since < look.began and look.at < p.until
        ]
        for host in facts.setup["hosts"]:
            here = [each for each in standing if each.host == host]
            if short := _short(facts, look, host, [p.flavor for p in here]):
                names = ", ".join(sorted({p.deployment for p in here}))
                whom = f"its servers and {names}" if names else "its servers"
                yield look.at, f"{host} has too little {short} for {whom}"
    yield from _turned_down(facts)


def _short(facts, look, host, flavors):
    """Return a resource that would not do, with these servers added."""
    wanted = collections.Counter(look.cloud["used"].get(host, {}))
    for flavor in flavors:
        wanted.update(facts.setup["flavors"][flavor])
    capacity = facts.setup["hosts"][host]["capacity"]
    return next((r for r in sorted(wanted) if wanted[r] > capacity[r]), None)


def _held(facts):
    """A slot stands until its hold ends, or its caller boots a server."""
    ends = {e.data["hold_id"]: e.at for e in facts.events_of(*HOLD_ENDINGS)}
    boots = collections.defaultdict(list)
    for boot in facts["boot"]:
        boots[boot["hold"], boot["host"], boot["flavor"]].append(boot["at"])
    for event in facts.events_of("hold.created"):
        hold = event.data["hold"]
        end = min(ends.get(hold["id"], math.inf), moment(hold["expires_at"]))
        for slot in hold["slots"]:
            where = slot["host"], slot["flavor"]
            booted = boots[hold["id"], *where]
            until = min(end, booted.pop()) if booted else end
            yield Promise(hold["deployment"], *where, event.at, until)


def _planned(facts, held):
    """A server to create stands until its step starts, or its run turns."""
    starts, turns = {}, {}
    for event in facts.events:
        plan = event.data.get("plan_id")
        if event.type == "step.started":
            starts.setdefault((plan, event.data["step"]["id"]), event.at)
        elif event.type.startswith("plan.") and "run" in event.data:
            turns.setdefault(plan, []).append(event.at)
    # An apply takes over its deployment's hold, in the same commit.
    handed_over = {promise.deployment: promise.until for promise in held}
    for event in facts.events_of("plan.decided"):
        plan = event.data["plan"]
        steps, name = plan["steps"], plan["deployment"]
        # A plan that frees room on its way may be counting on that room.
        if plan["id"] not in turns or any(
            step["action"] in _FREEING and not step["final"] for step in steps
        ):
            continue
        began, turned, *_ = *turns[plan["id"]], math.inf
        since = max(began, handed_over.get(name, 0))
        flavors = {each["id"]: each["flavor"] for each in plan["servers"]}
        for step in steps:
            if step["action"] == "create":
                until = min(
                    turned, starts.get((plan["id"], step["id"]), turned)
                )
                flavor = flavors[step["server"]]
                yield Promise(name, step["host"], flavor, since, until)


def _turned_down(facts):
    """Placement lets no host overflow: it is a boot that fails instead."""
    seen = {}
    for look in facts.looks:
        for uuid, server in look.cloud["servers"].items():
            if server["state"] == "error" and not server["host"]:
                seen.setdefault(uuid, (look.at, server["member"]))
    for uuid, (at, member) in seen.items():
        if uuid not in facts.looks[0].cloud["servers"]:
            yield at, f"Nova found no room for {member}, as {uuid}"
