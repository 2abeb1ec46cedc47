"""Finding broken rules, fixing them, and recovering from dead hosts."""

import dataclasses

from bayplan.model.moves import RuleKey
from bayplan.model.stack_record import NamedRule, StackPolicy
from bayplan.planner import moves
from tests.unit import builders as b
from tests.unit.planner.moves.story import (
    MovesTest,
    cloud,
    nova_group,
    pair,
    repair,
)

KEPT = RuleKey("default", "app", "kept")
GROUP = RuleKey("default", "", "server-group:g")


def _troubled():
    """h1 breaks a deployment's rule, h2 a Nova group, and h3 is down."""
    hosts = b.hosts(2, 2, 1, 8) | {"h3": b.host(1, state="down")}
    return cloud(
        hosts,
        *[("app/w-0", "h1"), ("app/w-1", "h1"), ("a", "h2"), ("b", "h2")],
        ("lost", "h3"),
        apps=[pair("anti-affinity")],
        server_groups=[nova_group("anti-affinity", "a", "b")],
    )


def _broken(cloud, **scope):
    found = moves.verdict(cloud, **scope).broken
    return [violation.rule for violation in found]


class ViolationsTest(MovesTest):
    def test_a_violation_names_its_servers_and_hosts(self):
        _, found = moves.verdict(_troubled()).broken

        self.assertEqual(
            (KEPT, 1, ("app/w-0", "app/w-1"), ("h1",)),
            (found.rule, found.excess, found.servers, found.hosts),
        )
        self.assertEqual(
            "app/kept is broken: over 1 of its members share host h1.",
            found.message,
        )

    def test_only_what_was_touched_is_looked_at(self):
        troubled = _troubled()

        self.assertEqual([GROUP], _broken(troubled, servers=["a", "deleted"]))
        self.assertEqual([KEPT], _broken(troubled, hosts=["h1"]))
        self.assertEqual([GROUP], _broken(troubled, rules=[GROUP]))
        self.assertEqual([], _broken(troubled, hosts=["h4"]))

    def test_a_non_member_concerns_the_exclusive_rack_that_it_is_in(self):
        servers = ("app/w-0", "r1-h1"), ("x", "r1-h2"), ("y", "r2-h1")
        app = pair("exclusive", level="rack")
        found = cloud(b.racks(2, 2), *servers, apps=[app])

        self.assertEqual([KEPT], _broken(found, servers=["x"]))
        self.assertEqual([], _broken(found, servers=["y"]))

    def test_a_server_and_its_replacement_are_one_member(self):
        copies = (
            b.server("app/w-0", "h1", uuid=key) for key in ("old", "new")
        )
        found = cloud(b.hosts(4), *copies, apps=[pair("anti-affinity")])

        self.assertEqual([], _broken(found))

    def test_an_operators_rule_binds_the_servers_of_all_stacks(self):
        stacks = [pair("anti-affinity") | {"name": f"heat:{n}"} for n in "ab"]
        servers = ("heat:a/w-0", "h1"), ("heat:b/w-0", "h1")
        found = cloud(b.hosts(4, 4), *servers, apps=stacks)
        (rule,) = next(iter(found.ledger.deployments.values())).rules
        heat = StackPolicy({"kept": NamedRule(rule)})
        shared = dataclasses.replace(found, heat=heat)

        self.assertEqual([], _broken(found))
        self.assertEqual([("", "", "kept")], _broken(shared))
        self.assert_moves(repair(shared), "heat:a/w-0 h1>h2")


class RepairTest(MovesTest):
    def moved(self, **limits):
        return sorted(m.server for m in repair(_troubled(), **limits).moves)

    def test_everything_is_put_right_together(self):
        troubled = _troubled()

        plan = repair(troubled)

        actions = sorted(step.action for step in plan.steps)
        self.assertEqual(["evacuate", "migrate", "migrate"], actions)
        self.assertEqual((GROUP, KEPT), plan.repaired)
        after = moves.after(troubled, plan.moves)
        self.assert_moves(repair(after), outcome="unchanged")

    def test_it_can_be_limited(self):
        self.assertEqual(["lost"], self.moved(rules=()))
        self.assertEqual(["lost"], self.moved(hosts=["h3"]))
        self.assertEqual(["app/w-0"], self.moved(hosts=["h1"]))
        self.assertEqual(["a"], self.moved(rules=[GROUP], fenced=frozenset()))

    def test_the_fewer_side_leaves_an_exclusive_host(self):
        servers = ("app/w-0", "h1"), ("app/w-1", "h1"), ("x", "h1")

        plan = repair(cloud(b.hosts(4, 4), *servers, apps=[pair("exclusive")]))

        self.assert_moves(plan, "x h1>h2")

    def test_a_member_leaves_a_host_that_has_lost_its_label(self):
        hosts = b.racks(2) | {"bare": b.host()}
        servers = ("app/w-0", "r1-h1"), ("app/w-1", "bare")
        app = pair("anti-affinity", level="rack")

        plan = repair(cloud(hosts, *servers, apps=[app]))

        self.assert_moves(plan, "app/w-1 bare>r2-h1")

    def test_a_rule_that_cannot_be_repaired_is_eased(self):
        app = pair("anti-affinity") | {"groups": {"w": b.group(3)}}
        servers = [(f"app/w-{n}", "h1") for n in range(3)]

        plan = repair(cloud(b.hosts(4, 4), *servers, apps=[app]))

        self.assert_moves(plan, "app/w-0 h1>h2", outcome="partial")
        self.assertEqual(("app/kept",), plan.refusal.conflict)

    def test_it_waits_for_a_move_that_may_fix_the_rule(self):
        leaving = b.server("app/w-1", "h2", also_on=["h3"])
        app = pair("affinity")

        plan = repair(
            cloud(b.hosts(4, 4, 4), ("app/w-0", "h3"), leaving, apps=[app])
        )

        self.assert_moves(plan, outcome="undecided")
        self.assertEqual("server-state", plan.undecided.code)

    def test_a_protected_disk_is_not_rebuilt_unasked(self):
        hosts = {"h1": b.host(state="down"), "h2": b.host()}
        on_volume = b.server("app/w-1", "h1", boot_from_volume=True)
        app = b.manifest(w=b.group(2, protected=True))
        dead = cloud(hosts, ("app/w-0", "h1"), on_volume, apps=[app])

        self.assert_stranded(repair(dead), "protected", "app/w-0")
        self.assertEqual("planned", repair(dead, move_protected=True).outcome)

    def test_nova_cannot_evacuate_a_whole_affinity_group(self):
        hosts = {"h1": b.host(state="down"), "h2": b.host()}
        group = nova_group("affinity", "a", "b")
        dead = cloud(hosts, ("a", "h1"), ("b", "h1"), server_groups=[group])

        plan = repair(dead, allow_downtime=True)

        self.assert_stranded(plan, "nova-affinity", "a", "b")
