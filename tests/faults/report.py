"""The counts of a trial, and what the checker has found."""

import collections
import datetime
import statistics

from tests.faults import checker
from tests.faults.checker import events, requests
from tests.faults.checker.facts import Facts


def counts(records):
    """By heading, then by kind."""
    facts, count = Facts(records), collections.Counter
    heard = [each["sequence"] for each in facts["heard"]]
    built = requests.built_by_step(facts).values()
    answers = {call["key"]: call for call in facts.answers}.values()
    return {
        "faults": count(fault["name"] for fault in facts["fault"]),
        "faults left out": count(facts.setup["left_out"]),
        "tries": count(c.get("error", "answered") for c in facts["call"]),
        "requests": count(
            f"{call['method']} {call['answer']['outcome'] or 'done'}"
            for call in answers
        ),
        "runs": count(told["status"] for told in facts["told"]),
        "holds": count(
            event.type.removeprefix("hold.")
            for event in facts.events_of(*requests.HOLD_ENDINGS)
        ),
        "made": {
            kind: len(_ever(facts, kind))
            for kind in ("servers", "ports", "volumes")
        },
        "events": {
            "stored": len(facts.events),
            "heard again": len(heard) - len(set(heard)),
            "not heard": len(events.unheard(facts)),
        },
        "other": {
            "looks at the cloud": len(facts.looks),
            "duplicates built": sum(len(servers) - 1 for servers in built),
            "engines that exited": len(facts["exit"]),
        },
    }


def text(records):
    facts = Facts(records)
    minutes = (records[-1]["at"] - facts.setup["at"]) / 60
    lines = [
        f"Seed {facts.setup['seed']}, {facts.setup['queues']} queues, "
        f"{len(facts['fault'])} faults in {minutes:.1f} minutes"
    ]
    for heading, row in counts(records).items():
        if row:
            cells = (f"{n} {kind}" for kind, n in sorted(row.items()))
            lines.append(f"{heading}: {', '.join(cells)}")
    if waits := [fault["recovery"] for fault in facts["fault"]]:
        lines.append(
            f"recovery: median {statistics.median(waits):.1f} s, "
            f"longest {max(waits):.1f} s"
        )
    violations = checker.check(records)
    for invariant, at, what in violations:
        when = datetime.datetime.fromtimestamp(at)
        lines.append(f"{when:%H:%M:%S} {invariant}: {what}")
    return "\n".join([*lines, f"violations: {len(violations)}"])


def _ever(facts, kind):
    seen = {uuid for look in facts.looks for uuid in look.cloud[kind]}
    return seen - facts.looks[0].cloud[kind].keys()
