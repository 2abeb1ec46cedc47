"""Small clouds with all that gets in a move's way, made up at random."""

from bayplan.model.server import Device
from tests.unit import builders as b

_KINDS = (
    "anti-affinity",
    "quorum",
    "exclusive",
    "apart",
    "affinity",
    "spread",
)
_POLICIES = (
    "affinity",
    "anti-affinity",
    "soft-affinity",
    "soft-anti-affinity",
)


def cloud(pick, size=5):
    def rarely(value, otherwise=None):
        return value if pick.random() < 0.12 else otherwise

    def server(name, flavor):
        host, other = pick.sample(sorted(hosts), 2)
        odd = [
            {"state": "stopped"},
            {"state": "error"},
            {"also_on": [other]},
            {"pinned_zone": "az1"},
        ]
        more = rarely(pick.choice(odd), {})
        if guarded and pick.random() < 0.3:
            more["devices"] = [pick.choice(list(Device)).value]
        return b.server(name, host, flavor, **more)

    def manifest(name):
        groups = {
            group: b.group(
                pick.randint(1, 3),
                f"c{pick.randint(1, 3)}",
                protected=rarely(True, False),
                zones=rarely(["az1"], []),
            )
            for group in "ab"
        }
        rules = [
            b.rule(
                kind,
                *pick.sample(
                    "ab", 2 if kind == "apart" else pick.randint(1, 2)
                ),
                level=pick.choice(["host", "host", "rack", "zone"]),
                soft=rarely(True, False),
            )
            for kind in pick.sample(_KINDS, pick.randint(0, 2))
        ]
        return b.manifest(*rules, name=name, **groups)

    # Whether Nova's guards on servers and hosts come into it.
    guarded = pick.random() < 0.5
    hosts = {
        f"h{n}": b.host(
            pick.randint(4, 10),
            rack=rarely(None, f"r{n // 2}"),
            zone=f"az{n // 4 + 1}",
            state=rarely(pick.choice(["down", "disabled"]), "up"),
        )
        for n in range(size)
    }
    for host in hosts.values() if guarded else ():
        host["topology"]["cell"] = rarely("two", "one")
        host["hypervisor_version"] = pick.randint(1, 2)
    manifests = [manifest(f"app{n}") for n in range(size // 3)]
    loose = [server(f"x{n}", f"c{pick.randint(1, 3)}") for n in range(size)]
    groups = []
    for n in range(0, size - 1, 3):
        policy, pair = pick.choice(_POLICIES), loose[n : n + 2]
        if policy == "affinity" and not rarely(True):
            pair[1] = b.server(pair[1]["name"], pair[0]["host"])
            loose[n + 1] = pair[1]
        members = [each["name"] for each in pair]
        name = f"g{n}" + "@rack" * (n % 2)
        groups.append({"name": name, "policy": policy, "members": members})
    members = [
        server(f"{each['name']}/{name}-{number}", group["flavor"])
        for each in manifests
        for name, group in each["groups"].items()
        for number in range(group["count"])
    ]
    holds = [
        b.hold(each, b.slot("a", pick.choice(sorted(hosts))))
        for each in manifests
        if rarely(True)
    ]
    doc = b.snapshot(
        hosts,
        servers=loose + members,
        deployments=manifests,
        server_groups=groups,
        holds=holds,
    )
    return doc, manifest(rarely("app0", "new"))
