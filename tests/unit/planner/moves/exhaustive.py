"""Tiny clouds, and every way to move their servers, one server at a time.

The rules are the judge's, which shares nothing with the planner.
"""

from collections import Counter

from hypothesis import strategies as st

from tests.cases import answers
from tests.cases.replay import ALWAYS_HOLD, HELD, Copy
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
    if pick.random() < 0.25:
        members = pick.sample([name for name, _ in ids], pick.randint(2, 3))
        group = {"name": "g@rack", "policy": "anti-affinity"}
        more = {"members": members, "max_per_host": pick.choice([1, 1, 2])}
        cloud["server_groups"] = [group | more]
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


def is_judgeable(case):
    """The judge has no measure of a broken affinity, so only fix those."""
    world = answers.world(case)
    start = world.initial()
    together = (g for g in world.server_groups if g["policy"] == "affinity")
    return case["command"] == ["repair"] or not (
        any(world.server_group_broken(group, start) for group in together)
        or any(
            world.broken(rule, start) and not rule["requested"]
            for rule in world.rules
            if rule["type"] not in ALWAYS_HOLD
        )
    )


def cases(verb):
    made = st.randoms(use_true_random=True).map(lambda pick: case(pick, verb))
    return made.filter(is_judgeable)


def best(case):
    """Return the fewest left behind, and then the fewest moves; or None.

    Every rule that the command owes must hold at the end.
    """
    world = answers.world(case)
    hosts = world.cloud["hosts"]
    emptied = {h for h in hosts if hosts[h].get("state") == "down"}
    emptied = emptied if world.repairing else set(world.draining)
    owed = [
        rule
        for rule in world.rules
        if rule["requested"] or rule["type"] not in ALWAYS_HOLD
    ]

    def keeps_rules(copies):
        return not any(world.broken(r, copies) for r in owed) and not any(
            world.server_group_broken(group, copies)
            for group in world.server_groups
            if world.repairing
        )

    found, seen, states, moves = None, set(), [world.initial()], 0
    while states:
        for copies in states:
            servers = (c for c in copies if not c.id.startswith(HELD))
            left = sum(copy.host in emptied for copy in servers)
            if (not found or left < found[0]) and any(
                map(keeps_rules, _with_request(world, copies))
            ):
                found = left, moves
                if not left:
                    return found
        states = [s for copies in states for s in _moves(world, copies, seen)]
        moves += 1
    return found


def _moves(world, copies, seen):
    hosts = [copy.host for copy in copies]
    for at, copy in enumerate(copies):
        for host in world.cloud["hosts"] if world.may_move(copy) else ():
            state = (*hosts[:at], host, *hosts[at + 1 :])
            if host == copy.host or state in seen:
                continue
            moved = Copy(copy.id, host, copy.flavor)
            if not world.objection(copies, moved):
                seen.add(state)
                yield [*copies[:at], moved, *copies[at + 1 :]]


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
                if not world.objection(end, new)
                and not world.over_quota([*end, new])
            ]
    return ends
