"""Small random updates."""

import contextlib
from typing import NamedTuple

from hypothesis import strategies as st

from bayplan.formats import hold as hold_format
from bayplan.formats import snapshot as snapshot_format
from bayplan.model.errors import InvalidInput
from bayplan.planner import hold_slots
from tests.unit import builders as b
from tests.unit.planner import cells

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


def pinned_update(rng, most=2):
    """An update of servers in cells, which are often too full for it."""

    def flavor():
        kind = rng.choice("ppppggc")
        return f"{kind}{rng.randint(1, 4)}"

    def host(zone):
        sizes = [rng.randint(2, 6) for _ in range(rng.choice([1, 2, 2, 2]))]
        gpus = [cell for cell in range(len(sizes)) if rng.random() < 0.6]
        found = cells.host(*sizes, gpus=gpus, zone=zone)
        found["numa"]["fill"] = rng.choice(["spread", "spread", "pack"])
        found["capacity"]["VCPU"] = 100
        return found

    hosts = [host(f"z{n % 2}") for n in range(rng.randint(1, 3))]
    snapshot, before = cells.snapshot(*hosts, servers=[]), {}
    for name in "ab"[: rng.randint(1, 2)]:
        group = before[name] = b.group(0, flavor(), image="one")
        for _ in range(rng.randint(1, most)):
            where = rng.choice(list(snapshot["hosts"]))
            member = f"app/{name}-{group['count']}"
            servers = [
                *snapshot["servers"],
                b.server(member, where, group["flavor"]),
            ]
            try:
                snapshot_format.read(snapshot | {"servers": servers})
            except InvalidInput:
                continue
            snapshot["servers"] = servers
            group["count"] += 1
    snapshot["deployments"] = [b.manifest(**before)]
    after = before | {"n": b.group(rng.randint(0, 1), flavor(), image="one")}
    for name, group in after.items():
        changes = {
            "count": max(0, group["count"] + rng.choice([-1, -1, 1])),
            "flavor": flavor(),
            "user_data": "new",
            "zones": [rng.choice(["z0", "z0", "z1"])],
        }
        keys = rng.sample([*changes, "count", "user_data"], rng.randint(0, 2))
        update = {
            "strategy": rng.choice(["auto"] * 3 + ["surge", "delete-first"]),
            "max_unavailable": rng.randint(1, 2),
            "max_in_flight": rng.randint(1, 2),
            "canaries": rng.randint(0, 1),
        }
        after[name] = (
            group | {k: changes[k] for k in keys} | {"update": update}
        )
    if rng.random() < 0.4:
        later, first = rng.sample(sorted(after), 2)
        after[later]["depends_on"] = [first]
    rules = [b.rule("anti-affinity", "a")] * (rng.random() < 0.15)
    return Case(snapshot, b.manifest(*rules, **after))


def awkward_pinned_update(rng):
    """One with a rebuild, a quota, another's hold or an unconfirmed resize."""
    snapshot, manifest = pinned_update(rng, most=4)
    hosts, servers = list(snapshot["hosts"]), snapshot["servers"]
    snapshot["policy"] = {"allow_resize_to_same_host": rng.random() < 0.5}
    for group in manifest["groups"].values():
        group["image"] = rng.choice(["one", "one", "one", "two"])
    if rng.random() < 0.3:
        snapshot["quota"] = {"instances": len(servers) + rng.randint(0, 2)}
    if rng.random() < 0.3:
        other = b.manifest(name="other", x=b.group(2, "p1"))
        if (plan := b.plan(snapshot, other, quick=True)).fits:
            slots = map(hold_format.write_slot, hold_slots.slots(plan))
            snapshot["holds"] = [b.hold(other, *slots)]
    if servers and hosts[1:] and rng.random() < 0.3:
        source = next(h for h in hosts if h != servers[0]["host"])
        resized = servers[0] | {"state": "resized", "also_on": [source]}
        then = snapshot | {"servers": [resized, *servers[1:]]}
        with contextlib.suppress(InvalidInput):
            snapshot_format.read(then)
            snapshot = then
    return Case(snapshot, manifest)
