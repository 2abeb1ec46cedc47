"""Events are numbered without a gap, and the bus tells what is stored."""

import math


def gaps(facts):
    if not facts.final:
        return
    expected = 1
    for event in facts.events:
        if event.sequence != expected:
            yield event.at, f"event {event.sequence} follows {expected - 1}"
        expected = event.sequence + 1
    stored = {(event.sequence, event.message_id) for event in facts.events}
    for heard in facts["heard"]:
        if heard["at"] < facts.final["began"] and (
            (heard["sequence"], heard["message_id"]) not in stored
        ):
            yield heard["at"], f"event {heard['sequence']} is not as stored"
    for event in unheard(facts):
        if not _lost_with_its_queue(facts, event):
            yield event.at, f"event {event.sequence} was never heard"


def unheard(facts):
    heard = {each["sequence"] for each in facts["heard"]}
    return [event for event in facts.events if event.sequence not in heard]


def _lost_with_its_queue(facts, event):
    """Only a queue that is not durable may lose what the broker confirmed."""
    later = (h["at"] for h in facts["heard"] if h["sequence"] > event.sequence)
    overtaken = min(later, default=math.inf)
    return facts.setup["queues"] == "classic" and any(
        fault["name"] == "restart-broker"
        and event.at < fault["at"]
        and fault["began"] < overtaken
        for fault in facts["fault"]
    )
