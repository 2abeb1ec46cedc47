"""Small random clouds and requests, as documents that the oracle can judge.

Choices are listed simplest first, and repeated to make them likelier.
"""

from typing import NamedTuple

from hypothesis import strategies as st

from tests.unit import builders as b

RULE_TYPES = (
    "anti-affinity",
    "affinity",
    "quorum",
    "spread",
    "exclusive",
    "apart",
)
POLICIES = ("anti-affinity", "affinity", "soft-anti-affinity", "soft-affinity")
MOST_NEW_SERVERS = 6

# Two sizes that are out of proportion, so that either class may run out.
_FLAVORS = {
    "c1": b.FLAVORS["c1"],
    "c2": b.FLAVORS["c2"],
    "c3": b.FLAVORS["c3"],
    "ram": {"vcpus": 1, "ram_mb": 3072},
    "cpu": {"vcpus": 3, "ram_mb": 1024},
}


class Case(NamedTuple):
    snapshot: dict
    manifest: dict


def _pick(draw, *choices):
    return draw(st.sampled_from(choices))


def _one_in(draw, n):
    return _pick(draw, *[False] * (n - 1), True)


def _some(draw, names, least=1):
    choice = st.sampled_from(sorted(names))
    return draw(st.lists(choice, min_size=least, unique=True))


def _hosts(draw):
    return {
        f"h{n}": b.host(
            _pick(draw, 8, 16, 6, 5, 4, 3),
            rack=_pick(draw, *["r1", "r2", "r3"] * 3, None),
            zone=_pick(draw, *["z1", "z2"] * 4, None),
            state=_pick(draw, *["up"] * 12, "disabled", "down"),
        )
        for n in range(1, _pick(draw, 1, 2, 3, 3, 4, 4, 4, 5, 5) + 1)
    }


def _rule(draw, name, groups, soft):
    kind = _pick(draw, *RULE_TYPES[: 6 if len(groups) > 1 else 5])
    rule = b.rule(
        kind,
        *_some(draw, groups, 2 if kind == "apart" else 1),
        name=name,
        level=_pick(draw, "host", "host", "rack", "rack", "zone"),
        soft=soft,
    )
    if kind == "anti-affinity":
        rule["max"] = _pick(draw, 1, 1, 2, 3)
    if kind == "spread":
        rule["max_skew"] = _pick(draw, 1, 1, 2, 0)
    return rule


def _groups(draw, hosts, servers):
    groups, left = {}, MOST_NEW_SERVERS
    for name in "abc"[: _pick(draw, 1, 2, 2, 3, 3)]:
        new = min(left, _pick(draw, 1, 1, 2, 2, 2, 3, 3, 4, 5, 0))
        left -= new
        old = _pick(draw, 0, 0, 0, 0, 0, 1, 1, 2)
        group = groups[name] = b.group(new + old, _pick(draw, "c1", *_FLAVORS))
        if _one_in(draw, 6):
            group["zones"] = _some(draw, ["z1", "z2"])
        servers += (
            b.server(f"app/{name}-{n}", _pick(draw, *hosts), group["flavor"])
            for n in range(old)
        )
    return groups


def _add_neighbour(draw, snapshot, soft):
    """Add a deployment, built or held, that wants to be left alone."""
    level = _pick(draw, "host", "host", "rack", "zone")
    other = b.manifest(
        b.rule("exclusive", "x", level=level, soft=soft),
        name="other",
        x=b.group(),
        y=b.group(),
    )
    x, y = (_pick(draw, *snapshot["hosts"]) for _ in "xy")
    if _one_in(draw, 2):
        snapshot["holds"].append(b.hold(other, b.slot("x", x), b.slot("y", y)))
    else:
        snapshot["deployments"] = [other]
        snapshot["servers"] += (
            b.server("other/x-0", x),
            b.server("other/y-0", y),
        )


def _add_server_group(draw, snapshot, groups, policies):
    name = _pick(draw, "sg", "sg@rack", "sg@rack", "sg@zone", "sg@prod")
    group = {"id": "sg", "name": name, "policy": _pick(draw, *policies)}
    if group["policy"] == "anti-affinity":
        group["max_per_host"] = _pick(draw, 1, 2)
    joined = _some(draw, groups)
    for name in joined:
        groups[name]["server_group"] = "sg"
    group["members"] = [
        "/".join(filter(None, [server.get("deployment"), server["name"]]))
        for server in snapshot["servers"]
        if server["name"][0] in joined or _one_in(draw, 3)
    ]
    for hold in snapshot["holds"]:
        if _one_in(draw, 2):
            hold["slots"][0]["server_group"] = "sg"
    snapshot["server_groups"] = [group]


@st.composite
def cases(draw, soft_rules=None):
    """With `soft_rules`, the request has that many and nothing else is soft.

    They are the first of its rules.
    """
    mixed = soft_rules is None
    hosts, servers = _hosts(draw), []
    groups = _groups(draw, hosts, servers)
    softness = [True] * (soft_rules or 0) + [
        mixed and _one_in(draw, 4)
        for _ in range(
            _pick(draw, 0, 1, 1, 2, 2, 3) if mixed else _pick(draw, 0, 0, 1)
        )
    ]
    rules = [
        _rule(draw, f"rule{n}", groups, s) for n, s in enumerate(softness)
    ]
    snapshot = b.snapshot(hosts, flavors=_FLAVORS, servers=servers, holds=[])

    for n in range(_pick(draw, 0, 0, 1, 2)):
        servers.append(
            b.server(f"legacy{n}", _pick(draw, *hosts), _pick(draw, *_FLAVORS))
        )
    if _one_in(draw, 5):
        _add_neighbour(draw, snapshot, soft=mixed and _one_in(draw, 4))
    if _one_in(draw, 5):
        # A deployment's own hold is replaced by the plan, so it is free room.
        held = b.manifest(name=_pick(draw, "held", "app"), h=b.group(1, "c2"))
        slot = b.slot("h", _pick(draw, *hosts), "c2")
        snapshot["holds"].append(b.hold(held, slot))
    if _one_in(draw, 4):
        _add_server_group(
            draw, snapshot, groups, POLICIES[: 4 if mixed else 2]
        )
    for server in servers:
        others = [host for host in hosts if host != server["host"]]
        if others and _one_in(draw, 6):
            server["also_on"] = [_pick(draw, *others)]
    if _one_in(draw, 8):
        name = _pick(draw, "VCPU", "instances")
        snapshot["quota"] = {name: _pick(draw, 12, 9, 6, 4, 2)}
    snapshot["policy"] = {
        "fill": _pick(draw, "pack", "spread"),
        "standby": _pick(draw, 0, 0, 0, 0, 0.1, 0.25),
    }
    if mixed and "server_groups" in snapshot and _one_in(draw, 3):
        snapshot["policy"]["spread_server_groups"] = "rack"
    return Case(snapshot, b.manifest(*rules, **groups))


def layouts(case, missing):
    """Any hosts at all, good or bad, for each group's missing servers."""
    host = st.sampled_from(sorted(case.snapshot["hosts"]))
    return st.fixed_dictionaries(
        {
            name: st.lists(host, min_size=count, max_size=count)
            for name, count in missing.items()
        }
    )
