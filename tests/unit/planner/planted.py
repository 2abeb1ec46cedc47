"""Tight requests, too large for the oracle, that are known to have a layout.

Servers are scattered over hosts first. Rules that the scatter happens to keep
are then written down, and each host is given little more than it holds.
"""

import math
import random
from collections import Counter

from tests.unit import builders as b

KINDS = ("affinity", "anti-affinity", "quorum", "spread", "exclusive", "apart")


def request(seed, racks=6, hosts_each=4, groups=20, spare=0.05, kinds=KINDS):
    """Return a snapshot and a manifest."""
    rng = random.Random(seed)
    places = [
        {"host": f"r{r}-h{h}", "rack": f"r{r}", "zone": f"z{r % 3}"}
        for r in range(racks)
        for h in range(hosts_each)
    ]
    flavors = {
        f"f{n}": {
            "vcpus": rng.randint(1, 12),
            "ram_mb": 1024 * rng.randint(1, 24),
        }
        for n in range(8)
    }
    specs, layout, rules = {}, {}, []
    for name in (f"g{n}" for n in range(groups)):
        kind, level = rng.choice(kinds), rng.choice(("host", "rack", "zone"))
        layout[name] = _scatter(rng, places, kind, level)
        specs[name] = b.group(len(layout[name]), rng.choice(list(flavors)))
        rules.append((kind, level, name))

    hosts = {}
    for place in places:
        here = [
            flavors[specs[name]["flavor"]]
            for name, chosen in layout.items()
            for each in chosen
            if each is place
        ]
        hosts[place["host"]] = {
            "topology": {"rack": place["rack"], "zone": place["zone"]},
            "capacity": {
                name: 1 + int(sum(f[key] for f in here) * (1 + spare))
                for name, key in (("VCPU", "vcpus"), ("MEMORY_MB", "ram_mb"))
            },
        }
    kept = [_kept(layout, places, *rule) for rule in rules]
    return b.snapshot(hosts, flavors=flavors), b.manifest(
        *(rule | {"name": f"r{n}"} for n, rule in enumerate(kept) if rule),
        **specs,
    )


def _scatter(rng, places, kind, level):
    domains = sorted({place[level] for place in places})
    rng.shuffle(domains)
    count = rng.randint(2, 7)
    if kind in ("affinity", "exclusive", "apart"):
        domains = domains[:1]
    return [
        rng.choice(
            [p for p in places if p[level] == domains[n % len(domains)]]
        )
        for n in range(count)
    ]


def _kept(layout, places, kind, level, name):
    """Return the rule, as strict as the layout allows, if it holds."""
    sizes = Counter(place[level] for place in layout[name])
    non_members = [
        other
        for other, chosen in layout.items()
        if sizes.keys().isdisjoint(place[level] for place in chosen)
    ]
    fullest, members, more = max(sizes.values()), [name], {}
    if kind == "anti-affinity":
        more["max"] = fullest
    elif kind == "quorum":
        if fullest > max(1, math.ceil(sizes.total() / 2) - 1):
            return None
    elif kind == "exclusive":
        if len(non_members) < len(layout) - 1:
            return None
    elif kind == "apart":
        if not non_members:
            return None
        members.append(non_members[0])
    return b.rule(kind, *members, level=level, **more)
