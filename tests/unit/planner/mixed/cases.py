"""Updates, drains, repairs and requests for room, with every feature mixed.

A seed gives one case: a `cloud`, a `command` and perhaps a `request`.
"""

import copy
import random

from tests.cases import answers, replay
from tests.unit import builders as b
from tests.unit.planner import strategies
from tests.unit.planner.moves import exhaustive

# Two of them are out of proportion, so that either class may run out.
_FLAVORS = b.FLAVORS | {
    "ram": {"vcpus": 1, "ram_mb": 3072},
    "cpu": {"vcpus": 3, "ram_mb": 1024},
}
_SIZES = ("c1", "c1", "c2", "c2", "c3", "ram", "cpu")
_VERBS = ("update", "update", "update", "drain", "repair", "room")


def of(seed):
    pick = random.Random(seed)
    verb = pick.choice(_VERBS)
    while True:
        case = _Maker(pick, verb).case()
        if case and (verb == "update" or exhaustive.is_judgeable(case)):
            return case


class _Maker:
    def __init__(self, pick, verb):
        self.pick, self.verb, self.rules = pick, verb, 0
        self.hosts = {}
        for n in range(pick.choice([2, 3, 3, 4, 4, 5])):
            rack = pick.randrange(3)
            self.hosts[f"h{n}"] = b.host(
                pick.choice([3, 4, 4, 6, 8]),
                rack=f"r{rack}",
                zone=f"z{rack % 2}",
            )
        self.policy = self.one_in(3) and pick.choice(
            ["anti-affinity", *strategies.POLICIES]
        )

    def one_in(self, n):
        return not self.pick.randrange(n)

    def host(self):
        return self.pick.choice(sorted(self.hosts))

    def zones(self):
        return [self.hosts[self.host()]["topology"]["zone"]]

    def case(self):
        pick, cloud = self.pick, self.cloud()
        if not self.scatter(cloud):
            return None
        if self.one_in(6):
            self.hosts[self.host()]["state"] = "disabled"
        case = {"cloud": cloud, "command": [self.verb]}
        match self.verb:
            case "drain":
                case["command"] += sorted({self.host(), self.host()})[
                    : pick.choice([1, 1, 2])
                ]
            case "repair" if self.one_in(2):
                self.hosts[self.host()]["state"] = "down"
            case "room":
                size = pick.choice(["c2", "c3", "c4", "ram", "cpu"])
                groups = {"w": self.group(2) | {"flavor": size}}
                case["request"] = self.manifest("new", groups, 1)
                case["command"] = ["plan", "--make-room"]
            case "update":
                case["request"] = self.changed(cloud["deployments"][0])
                case["command"] = ["plan"]
        if self.one_in(4):
            self.limit_quota(case)
        return case

    def cloud(self):
        pick = self.pick
        groups = {"a": self.group(3), "b": self.group(2)}
        if self.one_in(3):
            del groups["b"]
        manifests = [self.manifest("app", groups, 2)]
        if self.one_in(3):
            manifests.append(self.manifest("other", {"o": self.group(2)}, 1))
        servers, members = [], []
        for manifest in manifests:
            for name, group in manifest["groups"].items():
                for n in range(group["count"]):
                    key = f"{manifest['name']}/{name}-{n}"
                    servers.append(b.server(key, "", group["flavor"]))
                    members += [key] * ("server_group" in group)
        for n in range(min(pick.randint(0, 2), 6 - len(servers))):
            servers.append(b.server(f"x{n}", "", pick.choice(_SIZES)))
            members += [f"x{n}"] * self.one_in(3)
        cloud = b.snapshot(
            self.hosts,
            flavors=_FLAVORS,
            servers=servers,
            deployments=manifests,
            policy={"fill": pick.choice(["pack", "spread"])},
            holds=[],
        )
        if self.policy:
            name = pick.choice(["sg", "sg@rack", "sg@rack", "sg@prod"])
            group = {"name": name, "policy": self.policy, "members": members}
            cloud["server_groups"] = [{"id": "sg", **group}]
            if self.one_in(3):
                cloud["policy"]["spread_server_groups"] = "rack"
        if self.one_in(4):
            size = pick.choice(["c1", "c2"])
            held = b.manifest(name="held", s=b.group(1, size))
            cloud["holds"].append(b.hold(held, b.slot("s", self.host(), size)))
        return cloud

    def group(self, most):
        size = self.pick.choice(_SIZES)
        group = b.group(self.pick.randint(1, most), size, image="one")
        if self.one_in(7):
            group["zones"] = self.zones()
        if self.one_in(9):
            group["protected"] = True
        if self.policy and self.one_in(2):
            group["server_group"] = "sg"
        return group

    def manifest(self, name, groups, most_rules):
        count = self.pick.randint(0, most_rules)
        rules = [self.rule(sorted(groups)) for _ in range(count)]
        return b.manifest(*rules, name=name, **groups)

    def rule(self, names):
        pick, self.rules = self.pick, self.rules + 1
        kinds = strategies.RULE_TYPES[: 6 if len(names) > 1 else 5]
        kind = pick.choice(["anti-affinity", *kinds])
        size = 2 if kind == "apart" else pick.randint(1, len(names))
        rule = b.rule(
            kind,
            *pick.sample(names, size),
            name=f"rule{self.rules}",
            level=pick.choice(["host", "host", "rack", "zone"]),
            soft=self.one_in(5),
        )
        if kind == "anti-affinity" and self.one_in(4):
            rule["max"] = 2
        return rule

    def scatter(self, cloud):
        """Put the servers where they fit, and mostly where rules hold."""
        world = replay.World(cloud, None)
        careless = self.one_in(2 if self.verb == "repair" else 6)
        for _ in range(30):
            for server in cloud["servers"]:
                server["host"] = self.host()
            copies = world.initial()
            if any(world.overfull(copies, host) for host in self.hosts) or any(
                not world.usable(c.host, replay.group_of(c.id)) for c in copies
            ):
                continue
            rules = [r for r in world.rules if world.broken(r, copies)]
            # No room is ever held in a domain that is exclusive to others.
            held = [c for c in copies if c.id.startswith(replay.HELD)]
            if any(
                world.broken(rule, [member, *held])
                for rule in rules
                for member in copies
                if rule["type"] == "exclusive"
            ):
                continue
            groups = [
                group["policy"]
                for group in world.server_groups
                if world.server_group_broken(group, copies)
            ]
            # An update mends neither of these, and does not build on them.
            foreign = "affinity" in groups or any(
                r["type"] == "exclusive" and "other/o" in r["members"]
                for r in rules
            )
            if not (rules or groups) or (
                careless and not (foreign and self.verb == "update")
            ):
                return True
        return False

    def changed(self, manifest):
        pick, manifest = self.pick, copy.deepcopy(manifest)
        groups, rules = manifest["groups"], manifest["rules"]
        for _ in range(pick.randint(1, 3)):
            group = groups[pick.choice(sorted(groups))]
            match pick.randrange(11):
                case 0 | 1:
                    group["flavor"] = pick.choice(_SIZES)
                case 2 | 3:
                    count = group["count"] + pick.choice([-1, -1, 1, 2])
                    group["count"] = min(max(count, 0), 4)
                case 4 | 5:
                    group["user_data"] = "new"
                case 6:
                    group["zones"] = self.zones()
                case 7:
                    group["image"] = "two"
                case _:
                    del rules[: self.one_in(3)]
                    rules.append(self.rule(sorted(groups)))
        for group in groups.values():
            if self.one_in(2):
                group["update"] = {
                    "strategy": pick.choice(
                        ["auto", "auto", "surge", "delete-first"]
                    ),
                    "canaries": pick.randint(0, 1),
                    "max_in_flight": pick.randint(1, 3),
                    "max_unavailable": pick.choice([0, 1, 1, 2, 3]),
                    "replace": self.one_in(5),
                }
        if "b" in groups and self.one_in(6):
            groups["a"]["depends_on"] = ["b"]
        return manifest

    def limit_quota(self, case):
        """Allow little more than the project has now, or will in the end."""
        world = answers.world(case)
        held = sum(slot["charge"]["VCPU"] for slot in world.held)
        own = (copy for copy in world.initial() if "/" in copy.id)
        now = sum(_FLAVORS[copy.flavor]["vcpus"] for copy in own)
        end = sum(
            _FLAVORS[group["flavor"]]["vcpus"] * group["count"]
            for group in world.groups.values()
        )
        limit = max(now, end + self.pick.randint(-1, 3))
        case["cloud"]["quota"] = {"VCPU": held + limit}
