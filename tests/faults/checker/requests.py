"""A request that was accepted takes effect, and does so once."""

import collections

from tests.faults.checker.facts import servers_of
from tests.faults.checker.room import HOLD_ENDINGS

RUN_ENDINGS = ("plan.completed", "plan.rolled_back", "plan.cancelled")


def lost(facts):
    for stall in facts["stall"]:
        yield stall["at"], stall["what"]
    for call in facts["call"]:
        # The others say that a call was turned away, or may be repeated.
        if call.get("error") in ("NotFound", "UnsafePlan", "BayplanError"):
            yield call["at"], f"{call['key']} broke: {call['text']}"
    yield from _not_in_the_cloud(facts)
    if facts.final:
        yield from _not_on_record(facts)
    else:
        yield facts.looks[-1].at, "the engine's records were never read"


def _not_on_record(facts):
    decided = {e.data["plan_id"]: e for e in facts.events_of("plan.decided")}
    over = {e.data["hold_id"] for e in facts.events_of(*HOLD_ENDINGS)}
    for call in facts.answers:
        answer, what = call["answer"], f"{call['method']} {call['key']}"
        if call["method"] == "release":
            recorded = answer["id"] in over
        elif recorded := answer["id"] in decided:
            data = decided[answer["id"]].data
            hold = answer["hold"] and answer["hold"]["id"]
            recorded = (data["outcome"], data["hold_id"]) == (
                answer["outcome"],
                hold,
            )
        if not recorded:
            yield call["at"], f"the answer to {what} is not on record"
    last = {e.data["plan_id"]: e for e in facts.events if "run" in e.data}
    for plan, event in last.items():
        if not event.data["run"]["ended"]:
            yield event.at, f"plan {plan} never ended"


def _not_in_the_cloud(facts):
    for name, manifest, look in facts.rests:
        for title, group in manifest.get("groups", {}).items():
            fit = {
                server["member"]
                for uuid, server in servers_of(
                    look.cloud, name, [title]
                ).items()
                if _as_asked(look.cloud, uuid, group)
            }
            if len(fit) < group["count"]:
                has = f"{len(fit)} of {group['count']} servers as asked for"
                yield look.at, f"{name}/{title} has {has}"


def _as_asked(cloud, uuid, group):
    server = cloud["servers"][uuid]
    wanted = {
        "state": "active",
        "flavor": group["flavor"],
        "image": group["image"],
        "user_data": group.get("user_data"),
        "release": group["metadata"]["release"],
    }
    needs = ["ports", "volumes"] if "disk" in group else ["ports"]
    return wanted.items() <= server.items() and all(
        any(each["server"] == uuid for each in cloud[kind].values())
        for kind in needs
    )


def twice(facts):
    answers = {}
    for call in facts.answers:
        if answers.setdefault(call["key"], call["answer"]) != call["answer"]:
            yield call["at"], f"{call['key']} has had two answers"
    keys, seen = {call["key"] for call in facts["call"]}, set()
    for event in facts.events:
        if (deed := _deed(event, keys)) in seen:
            yield event.at, f"{deed} twice"
        elif deed:
            seen.add(deed)
    yield from _built_twice(facts)


def _deed(event, keys):
    """Say what has happened, if that may happen only once."""
    data = event.data
    if event.type == "plan.decided" and not data["plan"].get("automation"):
        return (
            data["request_id"] in keys and f"{data['request_id']} was decided"
        )
    if event.type == "step.completed":
        return f"step {data['plan_id']}.{data['step']['id']} was completed"
    if event.type in RUN_ENDINGS:
        return f"plan {data['plan_id']} ended"
    if event.type in HOLD_ENDINGS:
        return f"hold {data['hold_id']} ended"
    return None


def built_by_step(facts):
    """By a step's tag: when each of its servers was last seen."""
    found = collections.defaultdict(dict)
    for look in facts.looks:
        for uuid, server in look.cloud["servers"].items():
            if server["mark"]:
                found[server["mark"]][uuid] = look.began
    return found


def _built_twice(facts):
    """Nova's boot takes no key, so a step may have to delete a duplicate."""
    built = built_by_step(facts)
    for event in facts.events_of("step.completed", "step.failed"):
        step = event.data["step"]
        mark = f"{event.data['plan_id']}.{step['id']}"
        seen = built[f"bayplan:{mark}"]
        left = [uuid for uuid, last in seen.items() if last > event.at]
        # What a failed step has built is for its rollback to remove.
        own = [step["uuid"]] if event.type == "step.completed" else left[:1]
        for uuid in sorted(set(left) - set(own)):
            duplicate = f"{step['server']} a second time, as {uuid}"
            yield event.at, f"step {mark} has built {duplicate}"
