"""Emptying hosts."""

import pickle

from bayplan.model.errors import InvalidInput
from bayplan.model.moves import MoveOptions
from bayplan.planner import moves
from bayplan.planner.budget import Budget
from bayplan.planner.moves import candidates
from bayplan.planner.moves.search_inputs import SearchInputs
from bayplan.planner.moves.task import Task
from bayplan.planner.verify import moves as verify
from tests.unit import builders as b
from tests.unit.planner.moves.story import (
    MovesTest,
    cloud,
    drain,
    nova_group,
    pair,
    ticking,
)


def _in_the_way(**more):
    """Only h2 could take `big`, once `small` has left it."""
    app = b.manifest(w=b.group(1, "c2", **more))
    servers = ("big", "h1", "c4"), ("app/w-0", "h2", "c2")
    return cloud(b.hosts(4, 4, 2), *servers, apps=[app])


def _to_be_swapped(spare):
    """`x` fits only on h2, once `a` and `b` have changed places."""
    hosts = b.hosts(2, 5, 4, *[3] * spare)
    for name in hosts.keys() - {"h1", "h2"}:
        hosts[name]["topology"] = {"zone": "az2"}
    hosts["h2"]["topology"] = {"zone": "az1"}
    leaver = b.server("x", "h1", "c2", pinned_zone="az1")
    return cloud(hosts, leaver, ("a", "h2", "c4"), ("b", "h3", "c3"))


class DrainTest(MovesTest):
    def test_a_server_moves_within_a_rack_whose_rule_is_broken(self):
        hosts = {
            "h1": b.host(8, rack="r1"),
            "h2": b.host(3, rack="r1"),
            "h3": b.host(8, rack="r2"),
        }
        hosts["h3"]["state"] = "disabled"
        app = b.manifest(
            b.rule("exclusive", "w", level="rack"), w=b.group(1, "c1")
        )
        servers = ("x", "h1", "c2"), ("y", "h1", "c2"), ("app/w-0", "h2")
        task = Task(
            SearchInputs(cloud(hosts, *servers, apps=[app]), MoveOptions()),
            ["h1"],
        )

        choices = candidates.everything(task, b.endless())

        self.assertEqual(([1], [1]), (choices["x"], choices["y"]))

    def test_an_affinity_is_no_worse_however_a_members_move_ends(self):
        racks = {"h1": "r1", "h2": "r1", "h3": "r2"}
        for here, there in (("h2", "h3"), ("h3", "h2")):
            hosts = {name: b.host(4, rack=r) for name, r in racks.items()}
            hosts["h2"] = b.host(1, rack="r1")
            moving = b.server("app/w-1", here, also_on=[there])
            app = pair("affinity", level="rack")
            found = cloud(hosts, ("app/w-0", "h1"), moving, apps=[app])
            unruled = cloud(
                hosts,
                ("app/w-0", "h1"),
                moving,
                apps=[pair("affinity", level="rack", soft=True)],
            )

            self.assertEqual((), drain(found, "h1").moves)
            self.assertEqual(
                ["app/kept would be broken"],
                verify.faults(found, drain(unruled, "h1")),
            )

    def test_a_step_tells_an_executor_all_that_it_needs(self):
        db = b.server(
            "db", "h1", "c2", uuid="u1", project="p", state="stopped"
        )

        (step,) = drain(cloud(b.hosts(4, 4), db), "h1").steps

        self.assertEqual(
            ("migrate", "u1", "p", "stopped"),
            (step.action, step.key, step.project, step.state),
        )
        room = {"VCPU": 2, "MEMORY_MB": 2048}
        self.assertEqual(("h2", room), (step.takes.host, step.takes.resources))
        self.assertEqual(("h1", room), (step.frees.host, step.frees.resources))

    def test_a_third_server_makes_way_first(self):
        plan = drain(_in_the_way(), "h1")

        self.assert_moves(plan, "app/w-0 h2>h3", "big h1>h2")
        self.assertEqual((1,), plan.steps[1].after)
        self.assertTrue(plan.fewest)

    def test_a_protected_server_makes_way_only_if_asked(self):
        protected = _in_the_way(protected=True)

        self.assert_stranded(drain(protected, "h1"), "capacity", "big")
        self.assertEqual(
            2, len(drain(protected, "h1", move_protected=True).moves)
        )
        self.assert_moves(drain(protected, "h2"), "app/w-0 h2>h3")

    def test_servers_change_places_by_way_of_a_spare_host(self):
        plan = drain(_to_be_swapped(spare=1), "h1")

        self.assert_moves(plan, "b h3>h4", "a h2>h3", "x h1>h2")

    def test_a_layout_that_no_order_reaches_is_refused(self):
        plan = drain(_to_be_swapped(spare=0), "h1")

        self.assert_moves(plan, outcome="refused")
        self.assertEqual(
            "x cannot move: of 3 hosts, 1 to be emptied, 1 outside its zone, "
            "az1, 1 with too little VCPU free. No plan does more.",
            plan.refusal.message,
        )

    def test_as_many_as_can_go_do(self):
        servers = ("a", "h1", "c4"), ("b", "h1", "c2"), ("c", "h1", "c2")

        plan = drain(cloud(b.hosts(8, 4), *servers), "h1")

        self.assertEqual(("partial", 2), (plan.outcome, len(plan.moves)))
        self.assert_stranded(plan, "capacity", "a")

    def test_servers_that_only_just_fit_are_packed(self):
        sizes = [5, 4, 3, 3, 3, 2] * 6
        servers = [(f"s{n}", "h1", f"c{size}") for n, size in enumerate(sizes)]

        plan = drain(cloud(b.hosts(120, *[10] * 12), *servers), "h1")

        self.assertEqual(("planned", 36), (plan.outcome, len(plan.moves)))

    def test_moves_in_flight_are_limited_on_each_host(self):
        full = cloud(b.hosts(8, 8), *((name, "h1") for name in "abcde"))

        after = [step.after for step in drain(full, "h1", per_host=2).steps]

        self.assertEqual([(), (), (1,), (2,), (3,)], after)

    def test_a_group_leaves_its_rack_together_if_one_has_to(self):
        hosts = b.racks(2, 2, vcpus=2)
        servers = ("app/w-0", "r1-h1", "c2"), ("app/w-1", "r1-h2", "c2")
        app = pair("affinity", "c2", level="rack")

        plan = drain(cloud(hosts, *servers, apps=[app]), "r1-h1")

        self.assert_moves(plan, "app/w-0 r1-h1>r2-h1", "app/w-1 r1-h2>r2-h2")
        self.assertEqual("to keep app/kept", plan.steps[1].reason)

    def test_holds_traits_and_exclusive_hosts_are_respected(self):
        hosts = {
            f"h{n}": b.host(4, traits=["CUSTOM_FAST"]) for n in range(1, 6)
        }
        hosts["h2"]["traits"] = []
        fast = b.FLAVORS["c1"] | {
            "extra_specs": {"trait:CUSTOM_FAST": "required"}
        }
        coming = b.manifest(name="coming", w=b.group(1, "c4"))
        found = cloud(
            hosts,
            ("x", "h1", "fast"),
            ("app/w-0", "h4"),
            apps=[pair("exclusive")],
            flavors={"fast": fast},
            holds=[b.hold(coming, b.slot("w", "h3", "c4"))],
        )

        self.assert_moves(drain(found, "h1"), "x h1>h5")

    def test_a_soft_rule_is_kept_if_it_can_be_and_else_reported(self):
        servers = ("app/w-0", "h1"), ("app/w-1", "h2")
        apps = [pair("anti-affinity", soft=True)]

        roomy = drain(cloud(b.hosts(4, 4, 4), *servers, apps=apps), "h1")
        cramped = drain(cloud(b.hosts(4, 4), *servers, apps=apps), "h1")

        self.assert_moves(roomy, "app/w-0 h1>h3")
        self.assertEqual(["app/kept"], [s.rule for s in cramped.shortfalls])

    def test_servers_that_nova_would_not_migrate_stay(self):
        broken = b.server("a", "h1", state="error")
        moving = b.server("b", "h1", also_on=["h2"])

        plan = drain(cloud(b.hosts(4, 4), broken, moving), "h1")

        self.assert_stranded(plan, "server-state", "a", "b")

    def test_a_misspelt_host_is_bad_input(self):
        error = self.assertRaises(InvalidInput, drain, _in_the_way(), "h11")

        self.assertEqual("no host 'h11'; did you mean 'h1'?", str(error))


class NovaAffinityTest(MovesTest):
    def pair_on(self, *hosts):
        servers = zip("ab", hosts, strict=True)
        group = nova_group("affinity", "a", "b")
        return cloud(b.hosts(4, 1, 2), *servers, server_groups=[group])

    def test_it_stays_unless_downtime_is_allowed(self):
        plan = drain(self.pair_on("h1", "h1"), "h1")

        self.assert_stranded(plan, "nova-affinity", "a", "b")

    def test_all_are_shelved_before_any_is_unshelved(self):
        plan = drain(self.pair_on("h1", "h1"), "h1", allow_downtime=True)

        self.assert_moves(plan, "a h1>h3", "b h1>h3")
        self.assertEqual(
            [
                ("stop", ()),
                ("stop", ()),
                ("migrate", (1, 2)),
                ("migrate", (1, 2)),
            ],
            [(step.action, step.after) for step in plan.steps if step.shelved],
        )
        self.assertEqual([("a", "b")], [d.servers for d in plan.downtime])

    def test_a_stray_member_rejoins_the_others_live(self):
        plan = drain(self.pair_on("h2", "h1"), "h2")

        self.assert_moves(plan, "a h2>h1")
        self.assertEqual((), plan.downtime)

    def test_it_is_not_shelved_to_make_way_for_others(self):
        found = cloud(
            b.hosts(4, 4, 2),
            *[("big", "h1", "c4"), ("a", "h2"), ("b", "h2")],
            server_groups=[nova_group("affinity", "a", "b")],
        )

        plan = drain(found, "h1", allow_downtime=True)

        self.assert_stranded(plan, "capacity", "big")


class BudgetTest(MovesTest):
    def test_whenever_time_runs_out_nothing_is_said_to_be_impossible(self):
        servers = ("a", "h1", "c4"), ("b", "h1"), ("c", "h2", "c2")
        found = cloud(b.hosts(5, 4, 3), *servers)

        plans = [
            moves.drain(found, ["h1"], ticking(n)) for n in range(1, 120, 3)
        ]

        self.assertEqual(
            {"undecided", "partial", "planned"}, {p.outcome for p in plans}
        )
        for plan in (plan for plan in plans if plan.stranded):
            self.assertEqual("time-limit", plan.undecided.code)
            self.assertFalse(any(server.proved for server in plan.stranded))

    def test_a_hard_search_can_be_sent_to_a_worker(self):
        sent = []

        def offload(search, problem, budget):
            sent.append(pickle.dumps((search, problem)))
            search, problem = pickle.loads(sent[-1])
            return search(problem, b.endless())

        budget = Budget(600, lambda: 0.0, offload=offload)
        plan = moves.drain(_to_be_swapped(spare=1), ["h1"], budget)

        self.assertEqual((1, 3), (len(sent), len(plan.moves)))
