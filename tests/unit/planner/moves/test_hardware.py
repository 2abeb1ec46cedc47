"""Moves of servers that have cells, pinned CPUs, huge pages or devices."""

import dataclasses
import pickle

import testtools
from hypothesis import given, settings
from hypothesis import strategies as st

from bayplan.formats import manifest, move_plan, move_request, snapshot
from bayplan.formats.text import moves as text
from bayplan.model.move_request import MoveRequest
from bayplan.model.moves import MoveOptions, Purpose, RebalanceGoal
from bayplan.planner import moves
from bayplan.planner.budget import Budget
from bayplan.planner.verify import moves as verify
from tests.unit import builders as b
from tests.unit.planner.moves import numa
from tests.unit.planner.moves.numa import cloud, host
from tests.unit.planner.moves.story import MovesTest, drain, nova_group, repair

BOTH_SIZES = {"1G": 1, "2M": 512}


def make_room(cloud, *rules, **groups):
    wanted = manifest.read(b.manifest(*rules, **groups), cloud.default_project)
    return moves.make_room(cloud, wanted, b.endless())


def fragmented(count, *others, **more):
    """Each host has 3 CPUs free in each cell, behind servers of 1 and 4."""
    hosts = {f"h{n}": host(8, 8, **more) for n in range(1, count + 1)}
    servers = [
        (f"{name}-{size}{side}", name, f"p{size}")
        for name in hosts
        for size in (4, 1)
        for side in "ab"
    ]
    return cloud({"h0": host(8, 8)} | hosts, *servers, *others)


class DrainTest(MovesTest):
    def test_a_host_whose_free_cpus_are_in_two_cells_is_passed_over(self):
        hosts = {"h0": host(8), "h1": host(3, 3), "h2": host(8, 8)}

        plan = drain(cloud(hosts, ("vm", "h0", "p5")), "h0")

        self.assert_moves(plan, "vm h0>h2")

    def test_servers_arrive_in_turn_in_an_order_that_fits(self):
        hosts = {"h0": host(8, 8, fill="pack"), "h1": host(8, 8)}
        servers = ("a", "h0", "p4"), ("b", "h0", "p4"), ("c", "h0", "p8")

        steps = move_plan.write(drain(cloud(hosts, *servers), "h0"))["steps"]

        self.assertEqual(
            [
                ("c", [], [{"cell": 0, "pinned": "0-7"}]),
                ("a", [1], [{"cell": 1, "pinned": "8-11"}]),
                ("b", [1, 2], [{"cell": 1, "pinned": "12-15"}]),
            ],
            [(s["server"], s["after"], s["cells"]) for s in steps],
        )

    def test_the_largest_does_not_always_go_first(self):
        hosts = {"h0": host(8, 8), "h1": host(6, 4)}
        servers = ("a", "h0", "p4"), ("b", "h0", "p3"), ("c", "h0", "p3")

        plan = drain(cloud(hosts, *servers), "h0")

        self.assert_moves(plan, "b h0>h1", "a h0>h1", "c h0>h1")

    def test_ordinary_servers_do_not_wait_for_pinned_ones(self):
        hosts = {"h0": host(8), "h1": host(8)}
        servers = ("a", "h0", "p4"), ("b", "h0", "p4"), ("c", "h0", "c1")

        plan = drain(cloud(hosts, *servers), "h0", per_host=3)

        self.assertEqual([(), (1,), ()], [s.after for s in plan.steps])

    def test_another_server_moves_to_free_a_cell(self):
        plan = drain(fragmented(40, ("vm", "h0", "p4")), "h0")

        self.assert_moves(plan, "h1-1a h1>h10", "vm h0>h1")
        self.assertTrue(plan.fewest)

    def test_counting_shows_that_two_servers_need_a_third_to_move(self):
        hosts = {"h0": host(8), "h1": host(6, 4), "h2": host(2, 2)}
        servers = ("a", "h0", "p4"), ("b", "h0", "p4"), ("x", "h1", "wide2")

        plan = moves.drain(cloud(hosts, *servers), ["h0"], b.endless(True))

        self.assertEqual((3, True), (len(plan.moves), plan.fewest))

    def test_cpus_are_freed_beside_a_free_gpu_among_many_taken_ones(self):
        hosts = {f"h{n}": host(4, 4, gpus=[0]) for n in range(30)}
        holders = [(f"g{n}", f"h{n}", "g2") for n in range(29)]
        blocker = b.server(
            "p", "h29", "p3", cells=[{"cell": 0, "pinned": "0-2"}]
        )
        tight = cloud(hosts, *holders, blocker)

        plan = moves.drain(tight, ["h0"], b.endless(quick=True))

        self.assert_moves(plan, "p h29>h1", "g0 h0>h29")

    def test_one_gpu_too_few_is_proved_by_counting(self):
        hosts = {f"h{n}": host(4, 4, gpus=[0, 1]) for n in range(30)}
        servers = [(f"g{n}", f"h{n // 2}", "g1") for n in range(59)]

        plan = moves.drain(cloud(hosts, *servers), ["h0"], b.endless(True))

        self.assert_stranded(plan, "capacity", "g1")
        self.assertIn("29 with no `gpu` free", plan.refusal.message)

    def test_a_stranded_server_is_told_of_cells(self):
        hosts = {"h0": host(8), "h1": host(8, 8)}
        servers = [(f"s{n}", f"h{min(n, 1)}", "p5") for n in range(3)]

        plan = drain(cloud(hosts, *servers), "h0")

        self.assert_stranded(plan, "capacity", "s0")
        self.assertIn(
            "h1 has 6 pinned CPUs free, 3 in each cell", plan.refusal.message
        )

    def test_inferred_usage_proves_nothing(self):
        def with_unknown_user(**numa):
            return cloud(
                {"h0": host(4), "h1": host(4, 2, **numa)},
                ("vm", "h0", "p4"),
                hardware_claims={
                    "h1": {
                        "unread-usage": {"cells": [{"cell": 0, "pinned": 0}]}
                    }
                },
            )

        exact = drain(with_unknown_user(), "h0")
        inferred = drain(with_unknown_user(inferred=True), "h0")

        self.assert_stranded(exact, "capacity", "vm")
        self.assertEqual("undecided", inferred.outcome)
        self.assertIn("partly inferred", inferred.undecided.message)

    def test_a_host_of_unknown_hardware_takes_a_server_unchecked(self):
        hosts = {"h0": host(4), "h1": host(4) | {"numa": "unknown"}}

        plan = drain(cloud(hosts, ("vm", "h0", "p4")), "h0")

        self.assert_moves(plan, "vm h0>h1")
        self.assertEqual(("vm",), plan.unchecked)

    def test_what_an_unread_image_asked_for_is_seen_in_the_claim(self):
        paged = host(4, pages={"1G": 1})
        known = cloud(
            {"h0": paged, "h1": host(4), "h2": paged},
            b.server("vm", "h0", "c1", cells=[{"cell": 0, "page": "1G"}]),
        )
        doc = snapshot.write(known)
        for each in doc["hosts"].values():
            each["numa"]["cells"][0]["shared"] = "8-9"

        plan = drain(snapshot.read(doc), "h0")

        self.assert_moves(plan, "vm h0>h2")
        self.assertEqual(("vm",), plan.unchecked)

    def test_a_shelved_group_is_unshelved_in_an_order_that_fits(self):
        together = cloud(
            {"h0": host(8, 8), "h1": host(6, 4)},
            *(("a", "h0", "p4"), ("b", "h0", "p3"), ("c", "h0", "p3")),
            server_groups=[nova_group("affinity", "a", "b", "c")],
        )

        plan = drain(together, "h0", allow_downtime=True)

        self.assert_moves(plan, "b h0>h1", "a h0>h1", "c h0>h1")

    def on_cards(self, *servers, **sizes):
        hosts = {
            name: b.host(providers=numa.cards(*each))
            for name, each in sizes.items()
        }
        return cloud(hosts, *servers)

    def test_a_vgpu_request_is_served_by_one_card(self):
        servers = ("vm", "h0", "v2"), ("a", "h1", "v1"), ("b", "h1", "v1")
        halves = self.on_cards(*servers, h0=[2], h1=[2, 1, 1])
        whole = self.on_cards(*servers, h0=[2], h1=[2, 1, 1], h2=[2])

        stays = drain(halves, "h0")

        self.assertIn("VGPU", stays.stranded[0].message)
        self.assert_moves(drain(whole, "h0"), "vm h0>h2")

    def test_a_large_vgpu_goes_before_those_that_could_split_its_card(self):
        servers = ("a", "h0", "v1"), ("b", "h0", "v1"), ("c", "h0", "v2")

        plan = drain(self.on_cards(*servers, h0=[4], h1=[2, 2]), "h0")

        self.assert_moves(plan, "c h0>h1", "a h0>h1", "b h0>h1")

    def test_a_worker_finds_the_same_plan_for_cells_and_cards(self):
        def offload(search, problem, budget):
            sent.append(pickle.dumps((search, problem)))
            search, problem = pickle.loads(sent[-1])
            return search(problem, b.endless())

        cards = {"providers": numa.cards(2, 2)}
        tight = cloud(
            {"h0": host(8, 8) | cards, "h1": host(6, 4) | cards},
            *((name, "h0", name) for name in ("p4", "v1")),
            *((name, "h0", "p3") for name in "ab"),
        )
        sent = []

        plan = moves.drain(tight, ["h0"], Budget(9, lambda: 0, False, offload))

        self.assertEqual((1, 4), (len(sent), len(plan.moves)))
        self.assertEqual(drain(tight, "h0"), plan)

    def test_a_held_cell_is_left_to_its_plan(self):
        hosts = {"h0": host(4), "h1": host(4, 2, 2), "h2": host(8, 8)}
        slot = b.slot("w", "h1") | {
            "guest": {"cells": [{"shared": 0, "pinned": 4, "ram_mb": 1024}]}
        }
        held = b.hold(b.manifest(w=b.group(1, "p4")), slot)

        plan = drain(cloud(hosts, ("vm", "h0", "p4"), holds=[held]), "h0")

        self.assert_moves(plan, "vm h0>h2")


class LiveMigrationTest(MovesTest):
    def on_small_pages(self, **pages):
        hosts = {name: host(4, pages=sizes) for name, sizes in pages.items()}
        first = {"h0": host(4, pages={"2M": 512})}
        return cloud(first | hosts, ("vm", "h0", "large"))

    def test_it_avoids_a_host_that_would_choose_larger_pages(self):
        hosts = self.on_small_pages(h1=BOTH_SIZES, h2={"2M": 512})

        for allowed in (False, True):
            plan = drain(hosts, "h0", allow_downtime=allowed)

            self.assert_moves(plan, "vm h0>h2")
            self.assertEqual((), plan.downtime)

    def test_another_page_size_needs_a_cold_migration(self):
        for sizes in (BOTH_SIZES, {"1G": 1}):
            hosts = self.on_small_pages(h1=sizes)

            live = drain(hosts, "h0")
            cold = drain(hosts, "h0", allow_downtime=True)

            self.assert_stranded(live, "needs-downtime", "vm")
            self.assertIn("another page size", cold.downtime[0].message)

    def test_it_waits_until_the_larger_pages_are_taken(self):
        hosts = {name: host(4, pages=BOTH_SIZES) for name in ("h0", "h1")}
        servers = ("z", "h0", "1g"), ("a", "h0", "large")

        plan = drain(cloud(hosts, *servers), "h0")

        self.assert_moves(plan, "z h0>h1", "a h0>h1")

    def test_a_device_moves_live_only_if_it_and_its_alias_say_so(self):
        hosts = {name: host(4, gpus=[0]) for name in ("h0", "h1")}
        vm = b.server(
            "vm", "h0", "g2", cells=[{"cell": 0, "pinned": "0-1"}], pci=[0]
        )
        older = hosts | {"h0": hosts["h0"] | {"pci": [{"device": numa.GPU}]}}

        self.assert_moves(drain(cloud(hosts, vm), "h0"), "vm h0>h1")
        for each in (cloud(hosts, vm, live_gpus=False), cloud(older, vm)):
            self.assert_stranded(drain(each, "h0"), "needs-downtime", "vm")
            (step,) = drain(each, "h0", allow_downtime=True).steps
            self.assertEqual((True, (0,)), (step.cold, step.takes.claim.pci))


class OtherPurposesTest(MovesTest):
    def test_an_evacuation_may_change_a_page_size(self):
        down = host(4, pages={"2M": 512}) | {"state": "down"}
        hosts = {"h0": down, "h1": host(4, pages={"1G": 1})}

        plan = repair(cloud(hosts, ("vm", "h0", "large")))

        self.assert_moves(plan, "vm h0>h1")

    def test_room_is_made_in_a_cell_though_the_sums_suffice(self):
        hosts = {"h1": host(4, 4), "h2": host(2)}
        servers = ("a", "h1", "p1"), ("b", "h1", "p3")

        plan = make_room(cloud(hosts, *servers), w=b.group(1, "p4"))

        self.assert_moves(plan, "a h1>h2")
        self.assertTrue(plan.fewest)

    def test_no_room_is_made_where_no_two_fit_one_cell(self):
        full = cloud({"h1": host(8, 8)}, ("a", "h1", "p5"), ("b", "h1", "p5"))

        plan = make_room(full, w=b.group(1, "p5"))

        self.assertIn("No migrations can make room", plan.refusal.message)

    def test_a_host_is_freed_only_if_cells_take_its_servers(self):
        def freed(*cells):
            hosts = {"h0": host(4), "h1": host(*cells)}
            both = cloud(hosts, ("a", "h0", "p4"), ("b", "h1", "p2"))
            goal = RebalanceGoal.FREE_HOSTS
            return moves.rebalance(both, goal, 5, b.endless()).vacated

        self.assertEqual(((), ("h0",)), (freed(3, 3), freed(6)))

    def test_an_audit_knows_which_hosts_have_cells_to_fail_over_to(self):
        hosts = {"h0": host(8), "h1": host(3, 3, 3)}
        both = cloud(hosts, ("a", "h0", "p4"), ("b", "h1", "p2"))

        h0, h1 = moves.audit(both, b.endless(), ["host"]).headroom

        self.assertEqual(("no", "yes"), (h0.answer, h1.answer))
        self.assertIn("too few pinned CPUs", h0.message)

    def test_an_audit_promises_nothing_of_unknown_hardware(self):
        hosts = {"h0": host(4), "h1": host(4) | {"numa": "unknown"}}

        found = moves.audit(cloud(hosts, ("vm", "h0", "p4")), b.endless())

        (h0,) = found.headroom
        self.assertEqual(("undecided", "unchecked"), (h0.answer, h0.code))
        self.assertIn(
            "Undecided: host h0: The fit of vm",
            "\n".join(text.audit(move_plan.write_audit(found))),
        )


class VerifierTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.hosts = {"h0": host(8, 8), "h1": host(8, 8)}
        self.servers = ("a", "h0", "p8"), ("b", "h0", "p4")
        self.cloud = cloud(self.hosts, *self.servers)
        self.plan = drain(self.cloud, "h0")

    def test_two_arrivals_may_not_overlap(self):
        steps = [dataclasses.replace(s, after=()) for s in self.plan.steps]
        loose = dataclasses.replace(self.plan, steps=tuple(steps))

        (fault,) = verify.faults(self.cloud, loose)

        self.assertIn("could overlap in the cells and devices of h1", fault)

    def test_a_stored_plan_is_stale_once_its_cells_are_taken(self):
        doc = move_plan.write(self.plan)
        request = MoveRequest(Purpose.DRAIN, MoveOptions(), ("h0",))
        doc["errand"] = move_request.dump_plan(self.plan, request)
        stored, _ = move_request.load_plan(doc)
        later = cloud(self.hosts, *self.servers, ("x", "h1", "wide2"))

        self.assertEqual([], verify.faults(self.cloud, stored))
        self.assertEqual(
            ["a would not fit the cells and devices of h1"],
            verify.faults(later, stored),
        )


class RandomCloudTest(testtools.TestCase):
    def assert_nova_agrees(self, cloud, plan, pick):
        stated = {s.id: s.takes.claim for s in plan.steps if s.takes}
        for _ in range(3):
            self.assertEqual(stated, numa.replayed(cloud, plan, pick))

    @given(st.randoms(use_true_random=True))
    def test_a_drain_leaves_the_fewest_behind_in_the_fewest_moves(self, pick):
        cloud = numa.crowded(pick)

        plan = drain(cloud, "h0")

        self.assert_nova_agrees(cloud, plan, pick)
        self.assertEqual(
            (*numa.best_drain(cloud, "h0"), None),
            (len(plan.stranded), len(plan.moves), plan.undecided),
        )

    @given(st.randoms(use_true_random=True))
    def test_room_is_made_if_it_can_be_in_the_fewest_moves(self, pick):
        cloud = numa.crowded(pick, hosts=2, servers=4)
        flavor, count = numa.flavor(pick), pick.randint(1, 2)

        plan = make_room(cloud, w=b.group(count, flavor))

        self.assert_nova_agrees(cloud, plan, pick)
        self.assertEqual(
            (numa.fewest_for_room(cloud, flavor, count), None),
            (len(plan.moves) if plan.fits else None, plan.undecided),
        )

    @given(
        st.randoms(use_true_random=True),
        st.sampled_from(["free-hosts", "even-load"]).map(RebalanceGoal),
    )
    def test_a_rebalance_gets_the_cells_that_it_states(self, pick, goal):
        cloud = numa.crowded(pick, hosts=5, servers=8)

        plan = moves.rebalance(cloud, goal, 5, b.endless())

        self.assert_nova_agrees(cloud, plan, pick)

    @settings(max_examples=settings().max_examples // 3)
    @given(st.randoms(use_true_random=True), st.booleans())
    def test_every_kind_of_plan_passes_the_verifier(self, pick, downtime):
        cloud, request = numa.awkward_cloud(pick)
        options, budget = MoveOptions(2, downtime), b.endless(quick=True)

        plans = [
            moves.drain(cloud, ["h0"], budget, options),
            moves.repair(cloud, budget, options),
            moves.make_room(cloud, request, budget, options),
        ]

        for plan in (each for each in plans if each.steps):
            self.assertEqual([], verify.faults(cloud, plan))
