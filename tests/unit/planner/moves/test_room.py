"""Making room for a request, rebalancing, and the audit."""

from bayplan.formats import manifest
from bayplan.model.moves import Orphan, RebalanceGoal
from bayplan.planner import moves, planning
from tests.unit import builders as b
from tests.unit.planner.moves.story import (
    MovesTest,
    cloud,
    nova_group,
    pair,
    ticking,
)

HALVES = ("a", "h1", "c2"), ("b", "h2", "c2")


def _make_room(cloud, *rules, **groups):
    request = manifest.read(b.manifest(*rules, **groups), "default")
    return moves.make_room(cloud, request, b.endless())


class MakeRoomTest(MovesTest):
    def test_the_request_is_built_after_the_moves(self):
        plan = _make_room(cloud(b.hosts(4, 4), *HALVES), w=b.group(1, "c4"))

        self.assertEqual(
            [("migrate", "h2", ()), ("create", "h1", (1,))],
            [(step.action, step.host, step.after) for step in plan.steps],
        )
        self.assertEqual(["create"], [step.action for step in plan.own.steps])

    def test_nobody_moves_for_a_request_that_fits(self):
        plan = _make_room(cloud(b.hosts(4, 4), *HALVES), w=b.group(1, "c2"))

        self.assert_moves(plan)

    def test_a_host_is_cleared_for_an_exclusive_rule(self):
        found = cloud(b.hosts(8, 8), *HALVES, ("c", "h1"))

        plan = _make_room(found, b.rule("exclusive", "w"), w=b.group())

        self.assert_moves(plan, "b h2>h1")

    def test_room_is_made_for_a_resize(self):
        app = b.manifest(w=b.group())
        found = cloud(b.hosts(4, 4, 1), *HALVES, ("app/w-0", "h3"), apps=[app])

        plan = _make_room(found, w=b.group(1, "c4"))

        actions = [step.action for step in plan.steps if step.takes]
        self.assertEqual(["migrate", "resize"], actions)

    def test_protected_servers_stay_and_so_the_request_is_refused(self):
        app = b.manifest(name="db", w=b.group(2, "c2", protected=True))
        servers = ("db/w-0", "h1", "c2"), ("db/w-1", "h2", "c2")
        found = cloud(b.hosts(4, 4), *servers, apps=[app])

        plan = _make_room(found, w=b.group(1, "c4"))

        self.assert_moves(plan, outcome="refused")
        self.assertIn("No migrations can make room.", plan.refusal.message)

    def test_a_new_server_is_never_migrated(self):
        # Here the search seats one, and later finds it a better host.
        hosts = {
            "h1": b.host(7),
            "h2": b.host(6, rack="r1"),
            "h3": b.host(10, rack="r2"),
            "h4": b.host(6, rack="r3"),
            "h5": b.host(10, rack="r3"),
        }
        db = b.manifest(
            b.rule("quorum", "a", "b", level="host"),
            b.rule("exclusive", "a", "b", level="rack"),
            name="db",
            a=b.group(2, "c3"),
            b=b.group(1, "c2"),
        )
        members = ("db/a-1", "h3", "c3"), ("db/b-0", "h2", "c2")
        others = ("x", "h1", "c3"), ("y", "h5", "c2")
        found = cloud(hosts, *members, *others, apps=[db])
        rule = b.rule("anti-affinity", "b", level="rack")

        plan = _make_room(found, rule, a=b.group(3), b=b.group(2, "c3"))

        self.assertEqual("planned", plan.outcome)
        self.assertTrue(all(move.key in found.servers for move in plan.moves))

    def test_a_undecided_reason_tells_no_more_than_a_tenant_may_know(self):
        hosts = {name: b.host(state="disabled") for name in ("h1", "h2")}
        app = b.manifest(w=b.group())
        found = cloud(hosts, ("app/w-0", "h1"), apps=[app])
        request = manifest.read(b.manifest(w=b.group(1, "c2")), "default")
        refusal = planning.plan(found, request, b.endless()).refusal

        plan = moves.make_room(found, request, b.endless())

        self.assertIn(refusal.tenant_message, plan.undecided.message)
        self.assertNotIn(refusal.message, plan.undecided.message)

    def test_no_move_lifts_a_quota(self):
        found = cloud(b.hosts(4, 4), *HALVES, quota={"VCPU": 1})

        plan = _make_room(found, w=b.group(1, "c4"))

        self.assertEqual(("quota", ()), (plan.refusal.code, plan.steps))


class RebalanceTest(MovesTest):
    def rebalance(self, cloud, goal, most):
        return moves.rebalance(cloud, goal, most, b.endless())

    def test_the_hosts_that_take_fewest_moves_are_freed(self):
        homes = ["h1", "h1", "h1", "h2", "h2", "h3"]
        found = cloud(b.hosts(8, 8, 8, 8), *zip("abcdef", homes, strict=True))

        two = self.rebalance(found, RebalanceGoal.FREE_HOSTS, 2)
        three = self.rebalance(found, RebalanceGoal.FREE_HOSTS, 3)

        self.assert_moves(two, "f h3>h1")
        self.assertEqual(("h2", "h3"), three.vacated)

    def test_no_host_is_freed_at_the_cost_of_a_rule(self):
        group = nova_group("anti-affinity", "a", "b")
        found = cloud(b.hosts(8, 8), *HALVES, server_groups=[group])

        plan = self.rebalance(found, RebalanceGoal.FREE_HOSTS, 5)

        self.assert_moves(plan, outcome="unchanged")

    def test_load_is_evened_and_no_further(self):
        found = cloud(b.hosts(8, 8, 8), *((n, "h1") for n in "abcdef"))

        plan = self.rebalance(found, RebalanceGoal.EVEN_LOAD, 10)

        self.assertEqual([2, 2], b.shares(plan))
        self.assertEqual(
            3, len(self.rebalance(found, RebalanceGoal.EVEN_LOAD, 3).moves)
        )

    def test_a_second_evening_moves_no_server_again(self):
        sizes = {"a": "c1", "b": "c2", "c": "c2", "d": "c2"}
        servers = [(name, "h1", flavor) for name, flavor in sizes.items()]
        found = cloud(b.hosts(16, 8, 16), *servers)

        plan = self.rebalance(found, RebalanceGoal.EVEN_LOAD, 10)
        evened = moves.after(found, plan.moves)

        self.assert_moves(plan, "b h1>h3", "a h1>h2")
        self.assertEqual(
            (), self.rebalance(evened, RebalanceGoal.EVEN_LOAD, 10).steps
        )

    def test_protected_servers_stay(self):
        app = b.manifest(w=b.group(2, protected=True))
        found = cloud(
            b.hosts(2, 2), ("app/w-0", "h1"), ("app/w-1", "h1"), apps=[app]
        )

        self.assertEqual(
            (), self.rebalance(found, RebalanceGoal.EVEN_LOAD, 5).steps
        )


class AuditTest(MovesTest):
    def test_orphans_and_missing_labels_are_listed(self):
        hosts = b.racks(2) | {"bare": b.host()}
        moving = b.server("a", "r2-h1", also_on=["r1-h1"])
        allocations = {
            "bare": {"ghost": {"VCPU": 2}},
            "r1-h1": {"a": {}, "its-migration": {"VCPU": 1}},
        }

        audit = moves.audit(
            cloud(hosts, moving, allocations=allocations), b.endless()
        )

        self.assertEqual(
            (Orphan("bare", "ghost", {"VCPU": 2}),), audit.orphans
        )
        self.assertEqual({"bare": ("rack",)}, audit.unlabelled)

    def two_racks(self):
        servers = ("app/w-0", "r1-h1"), ("app/w-1", "r2-h1")
        app = pair("anti-affinity", level="rack")
        return cloud(b.racks(2, 2), *servers, apps=[app])

    def test_hosts_could_fail_and_racks_could_not(self):
        headroom = moves.audit(self.two_racks(), b.endless()).headroom

        self.assertEqual(
            {"r1-h1": "yes", "r2-h1": "yes", "r1": "no", "r2": "no"},
            {each.domain: each.answer for each in headroom},
        )
        self.assertIn("ruled out by app/kept", headroom[-1].message)

    def test_what_there_was_no_time_for_is_undecided(self):
        headroom = moves.audit(self.two_racks(), ticking(1)).headroom

        self.assertEqual(["undecided"] * 4, [each.answer for each in headroom])
