"""Small random updates, and the truth about them by trying everything."""

import itertools
from collections import Counter
from typing import NamedTuple

from hypothesis import strategies as st

from tests.cases import replay
from tests.unit import builders as b

_RULES = (
    "anti-affinity",
    "affinity",
    "spread",
    "quorum",
    "exclusive",
    "apart",
)


class Case(NamedTuple):
    snapshot: dict
    manifest: dict


@st.composite
def updates(draw, most=2):
    """A deployment anywhere that it fits, and any manifest to follow it."""
    hosts = {
        f"h{n}": b.host(
            draw(st.sampled_from([2, 3, 4, 6])),
            rack=f"r{n // 2}",
            zone=f"z{n // 2 % 2}",
        )
        for n in range(draw(st.integers(2, 4)))
    }
    free = {name: host["capacity"]["VCPU"] for name, host in hosts.items()}
    servers, before = [], {}
    for name in "ab"[: draw(st.integers(1, 2))]:
        size, count = draw(st.integers(1, 2)), 0
        for _ in range(draw(st.integers(1, most))):
            if able := [host for host in free if free[host] >= size]:
                free[host := draw(st.sampled_from(able))] -= size
                servers.append(
                    b.server(f"app/{name}-{count}", host, f"c{size}")
                )
                count += 1
        before[name] = b.group(count, f"c{size}", image="one")
    after = {name: draw(_changed(g)) for name, g in before.items()}
    if len(after) == 2:
        if not draw(st.integers(0, 5)):
            del after["a"]
        elif draw(st.booleans()):
            after["a"]["depends_on"] = ["b"]
    rules = draw(st.lists(_rule(sorted(after)), max_size=2))
    snapshot = b.snapshot(
        hosts, servers=servers, deployments=[b.manifest(**before)]
    )
    if not draw(st.integers(0, 3)):
        used = sum(int(server["flavor"][1:]) for server in servers)
        snapshot["quota"] = {"VCPU": used + draw(st.integers(0, 2))}
    return Case(snapshot, b.manifest(*rules, **after))


@st.composite
def drifted(draw):
    """An update of servers to which anything may have happened."""
    snapshot, manifest = draw(updates(most=3))
    servers, hosts = snapshot["servers"], sorted(snapshot["hosts"])
    for server in list(servers):
        other = draw(
            st.sampled_from([h for h in hosts if h != server["host"]])
        )
        changes = [
            *[{}] * 4,
            {"state": draw(st.sampled_from(["stopped", "paused", "error"]))},
            {"state": "error", "host": None},
            {"state": "resized", "also_on": [other]},
            {"state": "resized", "also_on": [other], "flavor": "c1"},
            {"also_on": [other]},
        ]
        if not draw(st.integers(0, 5)):
            duplicate = {"uuid": f"duplicate-{server['name']}", "host": other}
            servers.append(server | duplicate)
        server |= draw(st.sampled_from(changes))
    for name, group in manifest["groups"].items():
        group["state"] = draw(
            st.sampled_from([*["started"] * 4, "stopped", "detached"])
        )
        if group["count"] and not draw(st.integers(0, 4)):
            host = draw(st.sampled_from(hosts))
            servers.append(b.server(f"pet-{name}", host))
            group["servers"] = {7: {"adopt": f"pet-{name}"}}
    for rule in manifest["rules"]:
        rule["soft"] = not draw(st.integers(0, 3))
    return Case(snapshot, manifest)


@st.composite
def _changed(draw, group):
    changes = {
        "count": st.integers(max(0, group["count"] - 1), group["count"] + 1),
        "flavor": st.sampled_from(["c1", "c2", "c3"]),
        "image": st.just("two"),
        "user_data": st.just("new"),
        "zones": st.sampled_from([["z0"], ["z1"]]),
    }
    keys = draw(st.sets(st.sampled_from(sorted(changes)), max_size=2))
    update = {
        "strategy": draw(
            st.sampled_from(["auto", "auto", "surge", "delete-first"])
        ),
        "max_unavailable": draw(st.sampled_from([1, 1, 0, 2])),
        "max_in_flight": draw(st.integers(1, 3)),
        "canaries": draw(st.integers(0, 2)),
    }
    drawn = {key: draw(changes[key]) for key in sorted(keys)}
    return group | drawn | {"update": update}


@st.composite
def _rule(draw, names):
    kind = draw(st.sampled_from(_RULES if len(names) > 1 else _RULES[:-1]))
    members = draw(st.sets(st.sampled_from(names), min_size=1))
    members = names if kind == "apart" else sorted(members)
    level = draw(st.sampled_from(["host", "host", "rack"]))
    return b.rule(kind, *members, level=level)


def fewest_moves(case, movable):
    """Return the fewest migrations of any plan, or None if there is no plan.

    Only the groups in `movable` may migrate for a rule's sake. The plans that
    are tried change one server at a time, and the judge alone says which of
    them are right.
    """
    world = replay.World(*case)
    before = case.snapshot["deployments"][0]["groups"]
    groups, old = case.manifest["groups"], world.initial()
    best = None
    for kept in itertools.product(
        *(
            itertools.combinations(own, min(len(own), groups[name]["count"]))
            for name in groups
            for own in [[c for c in old if _group(c.id) == name]]
        )
    ):
        kept = [copy for some in kept for copy in some]
        gone = [_step("delete", c.id, c.host) for c in old if c not in kept]
        ways = [_ways(world, c, before, groups, movable) for c in kept]
        have = Counter(_group(copy.id) for copy in kept)
        ways += (
            [
                [_step("create", f"app/{name}-{9 + n}", h)]
                for h in _hosts(world)
            ]
            for name, group in groups.items()
            for n in range(group["count"] - have[name])
        )
        for chosen in itertools.product(*ways):
            moves = sum(s["action"] == "migrate" for c in chosen for s in c)
            if (best is None or moves < best) and _can_be_ordered(
                world, kept, gone, [chain for chain in chosen if chain]
            ):
                best = moves
    return best


def _ways(world, copy, before, groups, movable):
    name = _group(copy.id)
    group, hosts = groups[name], _hosts(world)
    if "user_data" in group:
        delete = _step("delete", copy.id, copy.host)
        strategy = group["update"]["strategy"]
        creates = [_step("create", copy.id, host) for host in hosts]
        return [
            *([c, delete] for c in creates if strategy != "delete-first"),
            *([delete, c] for c in creates if strategy != "surge"),
        ]
    last = []
    if group["image"] != before[name]["image"]:
        last = [_step("rebuild", copy.id, copy.host)]
    resized = group["flavor"] != copy.flavor
    if (last or resized) and not group["update"]["max_unavailable"]:
        return []
    outside = not world.usable(copy.host, f"app/{name}")
    action = "resize" if resized else "migrate"
    moves = [[_step(action, copy.id, h)] for h in hosts if h != copy.host]
    if resized or outside:
        return moves
    return [[], *(moves if name in movable else [])]


def _can_be_ordered(world, kept, gone, chains):
    groups = world.request["groups"]
    where = {copy.id: copy.host for copy in kept}
    for step in (step for chain in chains for step in chain):
        if step["action"] != "delete":
            where[step["server"]] = step["host"]
    end = [
        replay.Copy(i, h, groups[_group(i)]["flavor"])
        for i, h in where.items()
    ]
    if any(world.overfull(end, host) for host in _hosts(world)) or any(
        world.broken(rule, end) for rule in world.rules
    ):
        return False
    for order in itertools.permutations(chains):
        names = [_group(chain[0]["server"]) for chain in order]
        if (
            groups.get("a", {}).get("depends_on")
            and names != sorted(names)[::-1]
        ):
            continue
        if any(
            chain[0]["action"] == "delete"
            and not groups[name]["update"]["max_unavailable"]
            for name, chain in zip(names, order, strict=True)
        ):
            return False
        steps = [*gone, *(step for chain in order for step in chain)]
        plan = {
            "outcome": "planned",
            "servers": [vars(copy) for copy in end],
            "steps": [
                step | {"id": at + 1, "after": [at] if at else []}
                for at, step in enumerate(steps)
            ],
        }
        try:
            replay.judge(world, plan, orders=1)
        except replay.Wrong:
            continue
        return True
    return False


def _step(action, server, host):
    return {"action": action, "server": server, "host": host}


def _group(server):
    return replay.group_of(server).removeprefix("app/")


def _hosts(world):
    return list(world.cloud["hosts"])
