"""Tiny clouds, and every way to move their servers, one server at a time.

The rules are the judge's, which shares nothing with the planner.
"""

import itertools
from collections import Counter

from hypothesis import strategies as st

from tests.cases import answers
from tests.cases.replay import ALWAYS_HOLD, Copy, group_of
from tests.unit import builders as b

_KINDS = (*ALWAYS_HOLD, "affinity", "spread")


def _rules(pick, groups, most):
    rules = []
    for number in range(pick.randint(0, most)):
        kind = pick.choice(_KINDS)
        size = 2 if kind == "apart" else pick.choice([1, 1, 2])
        if size <= len(groups):
            members = pick.sample(sorted(groups), size)
            level = pick.choice(["host", "host", "rack"])
            rules.append(
                b.rule(kind, *members, level=level, name=f"r{number}")
            )
    return rules


def case(pick, verb):
    """Make up a crowded cloud, whose rules may well be broken."""
    names = [f"h{n}" for n in range(pick.randint(3, 4))]
    groups = {
        name: b.group(pick.randint(1, most), f"c{pick.randint(1, 3)}")
        for name, most in [("a", 3), ("b", 2)][: pick.randint(1, 2)]
    }
    ids = [
        (f"app/{name}-{n}", group["flavor"])
        for name, group in groups.items()
        for n in range(group["count"])
    ]
    ids += [(f"x{n}", f"c{pick.randint(1, 3)}") for n in range(5 - len(ids))]
    servers = [b.server(name, pick.choice(names), size) for name, size in ids]
    used = Counter()
    for server in servers:
        used[server["host"]] += int(server["flavor"][1:])
    hosts = {
        name: b.host(
            max(1, used[name] + pick.choice([0, 1, 1, 2, 3, 4])),
            rack=f"r{pick.randint(1, 3)}",
        )
        for name in names
    }
    manifest = b.manifest(*_rules(pick, groups, 2), **groups)
    cloud = b.snapshot(hosts, servers=servers, deployments=[manifest])
    if verb == "drain":
        drained = pick.sample(names, pick.choice([1, 1, 2]))
        return {"cloud": cloud, "command": [verb, *drained]}
    if verb == "repair":
        hosts[names[0]]["state"] = pick.choice(["up", "up", "down"])
        return {"cloud": cloud, "command": [verb]}
    wanted = {"w": b.group(pick.randint(1, 2), f"c{pick.randint(2, 4)}")}
    request = b.manifest(*_rules(pick, wanted, 1), name="new", **wanted)
    command = ["plan", "--make-room"]
    return {"cloud": cloud, "request": request, "command": command}


def cases(verb):
    """The judge has no measure of a broken affinity, so only fix those."""

    def judgeable(case):
        world = answers.world(case)
        return verb == "repair" or not any(
            world.broken(rule, world.initial())
            for rule in world.rules
            if rule["type"] not in ALWAYS_HOLD
        )

    made = st.randoms(use_true_random=True).map(lambda pick: case(pick, verb))
    return made.filter(judgeable)


def best(case):
    """Return the fewest left behind, and then the fewest moves; or None.

    Every rule that the command owes must hold at the end.
    """
    world = answers.world(case)
    start = world.initial()
    owed = [
        rule
        for rule in world.rules
        if rule["requested"] or rule["type"] not in ALWAYS_HOLD
    ]
    found, seen, states, moves = None, set(), [start], 0
    while states and not (found and found[0] == 0):
        for copies in states:
            left = sum(not world.usable(copy.host, "") for copy in copies)
            if (not found or left < found[0]) and any(
                not any(world.broken(rule, end) for rule in owed)
                for end in _with_request(world, copies)
            ):
                found = left, moves
        states = [s for copies in states for s in _moves(world, copies, seen)]
        moves += 1
    return found


def _moves(world, copies, seen):
    for at, host in itertools.product(
        range(len(copies)), world.cloud["hosts"]
    ):
        moved = Copy(copies[at].id, host, copies[at].flavor)
        after = [*copies[:at], moved, *copies[at + 1 :]]
        state = tuple(copy.host for copy in after)
        if state not in seen and _may_arrive(world, copies, moved):
            seen.add(state)
            yield after


def _with_request(world, copies):
    ends = [copies]
    for name, group in (world.request or {"groups": {}})["groups"].items():
        for number in range(group["count"]):
            key = f"{world.request['name']}/{name}-{number}"
            places = [
                Copy(key, h, group["flavor"]) for h in world.cloud["hosts"]
            ]
            ends = [
                [*end, new]
                for end in ends
                for new in places
                if _may_arrive(world, end, new)
            ]
    return ends


def _may_arrive(world, copies, new):
    sources = [copy.host for copy in copies if copy.id == new.id]
    during = [*copies, new]
    if new.host in sources or not world.usable(new.host, ""):
        return False
    return not world.overfull(during, new.host) and not any(
        world.broken(rule, during, only_at=new.host)
        for rule in world.rules
        if rule["type"] in ALWAYS_HOLD
        if group_of(new.id) in rule["members"] or rule["type"] == "exclusive"
        if world.domain(new.host, rule["level"])
        not in [world.domain(host, rule["level"]) for host in sources]
    )
