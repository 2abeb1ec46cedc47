"""The fixes of seeded stacks' refusals, each made in the template itself."""

import copy
import random
import re

from bayplan.planner.refusal.fixes.new_hosts import NewHost, Site, added
from tests.unit.formats.heat.stacks import group, hot, of_type, ref
from tests.unit.planner.stacks.previews import PreviewTest, cloud, plan, server

SEEDS = 30


def case(seed):
    """Return a cloud, a template, and perhaps a smaller one before it."""
    pick = random.Random(seed)
    resources = {"g": of_type("OS::Nova::ServerGroup")}
    for name in ("db", "web")[: pick.randint(1, 2)]:
        more = pick.choice(
            [
                {},
                {"scheduler_hints": {"group": ref("g")}},
                {"availability_zone": "az1"},
            ]
        )
        member = server(pick.choice(["small", "large"]), **more)
        resources[name] = group(pick.randint(2, 7), member)
        if pick.random() < 0.4:
            resources[f"{name}_rule"] = of_type(
                "OS::Bayplan::Rule",
                type=pick.choice(["anti-affinity", "affinity", "quorum"]),
                level=pick.choice(["host", "zone"]),
                members=[ref(name)],
            )
    new, old = hot(**resources), None
    if pick.random() < 0.5:
        old = counted(new, {"db": pick.randint(1, 2), "web": 1})
    quota = {"quota": {"VCPU": pick.randint(3, 9)}} if seed % 4 == 0 else {}
    return cloud(pick.randint(2, 4), pick.randint(2, 5), **quota), new, old


def counted(template, counts):
    template = copy.deepcopy(template)
    for name in counts.keys() & template["resources"].keys():
        template["resources"][name]["properties"]["count"] = counts[name]
    return template


class FixTest(PreviewTest):
    def test_a_count_names_a_group_of_the_template_and_is_the_most(self):
        checked = 0
        for seed in range(SEEDS):
            where, new, old = case(seed)
            if old and not plan(where, old).fits:
                continue
            if refusal := plan(where, new, old).refusal:
                self.assertIsNone(re.search(r"#\d|\.server", repr(refusal)))
                for fix in refusal.fixes:
                    checked += self.check(fix, where, new, old)

        self.assertLess(SEEDS // 4, checked)

    def test_a_zone_is_removed_unless_that_would_replace_a_server(self):
        where, member = cloud(3, 1), server(availability_zone="az1")
        new = hot(db=group(3, member))

        created = plan(where, new).refusal.fixes
        updated = plan(where, new, counted(new, {"db": 1})).refusal.fixes

        add, lower = "Add 1 host like h1 in zone az1.", "Lower db.count to 2."
        self.assertEqual(
            [add, "Remove the availability_zone of db.", lower],
            [fix.message for fix in created],
        )
        self.assertEqual([add, lower], [fix.message for fix in updated])
        self.assert_fits(plan(where, hot(db=group(3, server()))))

    def check(self, fix, where, new, old):
        if fix.code == "add-hosts":
            hosts = [
                NewHost(each["like"], Site(tuple(each["topology"].items())))
                for each in fix.changes
                for _ in range(each["hosts"])
            ]
            larger, _ = added(where, hosts)
            self.assert_fits(plan(larger, new, old))
        counts = {c["group"]: c["count"] for c in fix.changes if "count" in c}
        if counts:
            self.assert_fits(plan(where, counted(new, counts), old))
        for name, count in counts.items():
            self.assertLess(0, count)
            self.assertIn(f"{name}.count to {count}", fix.message)
            larger = counted(new, counts | {name: count + 1})
            self.assertFalse(plan(where, larger, old).fits, fix.message)
        return bool(counts)
