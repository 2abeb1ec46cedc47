"""Stacks that build at once, while Nova uses any host that it is allowed."""

import os
import random
import uuid
from collections import Counter

from tests.unit.service.heat.test_stacks import (
    StackCase,
    rule,
    server,
    template,
)
from tests.unit.service.story import cloud_doc

CASES = int(os.environ.get("BAYPLAN_PARALLEL_CASES", 4))
ROOM = 2
# A rule's type, its level, and the most servers that a domain may have.
RULES = (
    None,
    ("anti-affinity", "host", 1),
    ("anti-affinity", "host", 2),
    ("anti-affinity", "rack", 1),
    ("affinity", "rack", None),
)


class ParallelBuildTest(StackCase):
    def test_no_planned_host_is_lost_and_no_rule_is_broken(self):
        self.start(cloud_doc(hosts=8, room=ROOM))
        for seed in range(CASES):
            chance = random.Random(seed)
            names = (f"s{seed}-{n}" for n in range(chance.randint(2, 5)))
            rules = {name: chance.choice(RULES) for name in names}
            self.held_for = {
                (name, path): host
                for name, kind in rules.items()
                for path, host in self.plan_one(name, kind, chance).items()
            }

            hosts = self.build_all(chance)

            for name, kind in rules.items():
                own = [h for (stack, _), h in hosts.items() if stack == name]
                self.assertTrue(self.keeps(kind, own), (seed, kind, own))
                self.end(name, key="last", deleted=True)
            for (name, path), host in hosts.items():
                self.delete(host, None, self.ids[name][path])

    def plan_one(self, name, kind, chance):
        paths = "abcd"[: chance.randint(2, 4)]
        resources = {path: server() for path in paths}
        if kind:
            more = {"level": kind[1]} | ({"max": kind[2]} if kind[2] else {})
            resources["r"] = rule(kind[0], *paths, **more)
        plan = self.begin(template(**resources), name)
        return {} if plan["refusal"] else self.planned

    def build_all(self, chance):
        """Interleave the steps of all the builds at random."""
        hosts = {}
        builds = [self.steps(each, hosts, chance) for each in self.held_for]
        while builds:
            if next(build := chance.choice(builds), None) is None:
                builds.remove(build)
        return hosts

    def steps(self, own, hosts, chance):
        def full():
            return {h for h, n in Counter(hosts.values()).items() if n >= ROOM}

        name, path = own
        key = self.ids[name][path] = str(uuid.uuid4())
        allowed = self.ask(path, name, key=key, without=full())
        self.assertIn(self.held_for[own], allowed, own)
        chance.shuffle(allowed)
        hosts[own] = allowed.pop()
        yield "claimed"
        self.boot(hosts[own], key=key, state="building")
        self.engine.stacks.settle()
        yield "building"
        spare = sorted(set(allowed) - full())
        if spare and chance.random() < 0.5:
            hosts[own] = chance.choice(spare)
            yield "rescheduled"
        self.boot(hosts[own], key=key)
        self.engine.stacks.settle()

    def keeps(self, kind, hosts):
        if not kind or not hosts:
            return True
        _, level, most = kind
        domains = Counter(map(self.rack, hosts) if level == "rack" else hosts)
        return max(domains.values()) <= most if most else len(domains) == 1
