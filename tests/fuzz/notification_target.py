"""Notifications, which are never refused: only skipped, and counted."""

import json
from collections import Counter

from tests.fuzz import checks, corpus
from tests.unit.tracker import fakes
from tests.unit.tracker.test_captures import MESSAGES, Replay

_LEGACY = [
    {
        "event_type": event_type,
        "publisher_id": "compute.az1-r1-h1",
        "payload": {"instance_id": "a", "host": "az1-r1-h2", "name": "b"},
    }
    for event_type in ("compute.instance.create.end", "aggregate.create.end")
]
SAMPLES = [{"messages": each} for each in (*corpus.stories(), _LEGACY) if each]
# Enough for there to be servers, groups and flavors to change.
_EARLIER = [
    message | {"message_id": None}
    for message in MESSAGES
    if message["event_type"].endswith((".create", ".create.end"))
]


def hear(data):
    try:
        messages = [dict(each) for each in json.loads(data)["messages"]]
    except (LookupError, RecursionError, TypeError, ValueError):
        raise checks.Refused("the bus drops what is not a message") from None
    replay = Replay()
    tracker, before = replay.tracker, replay.send(_EARLIER)
    reasons, reject = [], tracker.reject
    tracker.reject = lambda event, why: (
        reasons.append(why),
        reject(event, why),
    )
    for message in messages:
        skipped = len(reasons)
        told = map(message.get, ("event_type", "publisher_id", "payload"))
        tracker.notify(*told, message)
        after = tracker.snapshot()
        if len(reasons) > skipped:
            assert not reasons[-1].startswith("unexpected"), reasons[-1]
            assert after is before, "a skipped message changed the model"
        before = after
    counts = checks.as_json(tracker.status())["notifications"]
    assert counts["malformed"] == len(reasons), "a skip was not counted"
    assert sum(counts.values()) == len(_EARLIER) + len(messages)
    _check_totals(before)
    checks.cloud_survives(before)
    checks.can_be_looked_after(before)

    replay.reach_final_state()
    tracker.sync()
    mended = tracker.snapshot().allocations
    truth = {h: used for h, used in replay.cloud.placement.items() if used}
    assert {h: mended.get(h) for h in truth} == truth, "a sync fixes nothing"
    if reasons:
        raise checks.Refused(reasons[0])


def _check_totals(cloud):
    counted = {}
    for host in cloud.fleet.position:
        total = sum(
            map(Counter, cloud.allocations.get(host, {}).values()), Counter()
        )
        if total:
            counted[host] = dict(total)
    assert counted == fakes.usage(cloud), "totals differ from allocations"
