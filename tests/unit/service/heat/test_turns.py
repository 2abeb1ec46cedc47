"""Heat begins a stack's pinned servers in any order, and some must wait."""

import random
import uuid

from tests.unit.planner import test_trees
from tests.unit.planner.trees import cards
from tests.unit.service.cells import CellsCase
from tests.unit.service.heat.test_stacks import (
    SERVICE,
    StackCase,
    scaling,
    server,
    template,
)

TIGHT = {"a": "p4", "b": "p4", "large": "p8"}


class TurnCase(CellsCase):
    def begin_with(self, flavors, **more):
        self.flavors = flavors
        servers = {path: server(flavor=f) for path, f in flavors.items()}
        self.assertEqual(
            "planned", self.begin(template(**servers), **more)["outcome"]
        )

    def starts(self, path, flavor=None):
        answer = self.client.start_stack_server(
            SERVICE, "id-shop", path, flavor
        )
        return answer["started"]

    def schedule(self, path, **more):
        """Return its UUID, and the hosts that the filter allows."""
        key = self.ids["shop"][path] = str(uuid.uuid4())
        size = self.size(self.flavors[path])
        return key, self.ask(path, key=key, size=size, **more)

    def arrive(self, path):
        key, (host, *_) = self.schedule(path)
        self.land(host, self.flavors[path], key=key, state="building")


class TurnTest(TurnCase):
    def setUp(self):
        super().setUp()
        self.start()

    def test_one_may_go_early_if_the_rest_still_fit_and_then_others_wait(self):
        self.begin_with(TIGHT)

        self.assertEqual(
            [True, False], [self.starts("a"), self.starts("large")]
        )
        self.arrive("a")
        self.assertEqual(
            [False, True], [self.starts("b"), self.starts("large")]
        )
        self.assertFalse(self.starts("b"))
        self.arrive("large")
        self.assertTrue(self.starts("b"))

    def test_a_build_that_has_started_has_not_made_its_claim_yet(self):
        self.begin_with(TIGHT)
        self.starts("large")
        key, _ = self.schedule("large")

        self.tell(None, "p8", None, key, "building", sender="h0")

        self.assertIsNotNone(self.claim("h0", key))
        self.assertFalse(self.starts("a"))

    def test_heat_ends_the_turn_of_a_server_that_meets_no_filter(self):
        self.begin_with(TIGHT)
        self.starts("large")
        key = self.land("h0", "p8")
        self.assertFalse(self.starts("a"))

        self.client.start_stack_server(SERVICE, "id-shop", "large", server=key)

        self.assertTrue(self.starts("a"))

    def test_like_servers_go_together(self):
        self.begin_with(dict.fromkeys("abcd", "p4"))

        self.assertEqual([True] * 4, list(map(self.starts, "dcba")))

    def test_nobody_waits_for_a_server_that_has_failed(self):
        self.begin_with(TIGHT)
        self.starts("large")
        key, _ = self.schedule("large")

        self.tell(None, "p8", None, key, "error")

        self.assertTrue(self.starts("a"))

    def test_nor_long_for_one_that_heat_has_begun_and_nova_never_sees(self):
        self.begin_with(TIGHT, ttl=3600)
        self.starts("large")

        self.wait(119)
        self.assertFalse(self.starts("a"))
        self.wait(2)
        self.assertTrue(self.starts("a"))

    def test_one_that_never_begins_costs_half_of_the_time_that_is_left(self):
        self.begin_with(TIGHT, ttl=600)
        self.starts("a")
        self.arrive("a")
        self.wait(200)

        self.assertFalse(self.starts("b"))
        self.wait(199)
        self.assertFalse(self.starts("b"))
        self.wait(1)
        self.assertTrue(self.starts("b"))

    def test_nobody_waits_once_the_operation_has_ended(self):
        self.begin_with(TIGHT)
        self.starts("large")

        self.end(complete=False)

        self.assertTrue(self.starts("a"))

    def test_a_new_engine_knows_whose_turn_it_is(self):
        self.begin_with(TIGHT)
        self.starts("large")

        self.start()

        self.assertEqual(
            [False, True], [self.starts("a"), self.starts("large")]
        )

    def test_an_update_that_is_no_resize_neither_waits_nor_takes_a_turn(self):
        self.begin_with(TIGHT)

        self.assertTrue(self.starts("a", "p4"))

        self.assertTrue(self.starts("large"))

    def test_a_scaling_groups_member_waits_under_its_new_name(self):
        self.begin(
            template(g=scaling(2, flavor="p4"), large=server(flavor="p8"))
        )
        self.flavors = {"large": "p8"}
        self.starts("large")

        self.assertFalse(self.starts("g/xyz"))
        self.arrive("large")
        self.assertTrue(self.starts("g/xyz"))


class SchedulingTest(TurnCase):
    def test_a_tight_stack_is_built_in_whatever_order_heat_works(self):
        self.start(hosts=2)
        flavors = {f"{f}-{n}": f for f in ("g5", "p3") for n in range(4)}
        for seed in range(3):
            self.begin_with(flavors)
            heat, states = random.Random(seed), dict.fromkeys(flavors, "new")

            for _ in range(500):
                path = heat.choice(sorted(states))
                if states[path] == "begun":
                    self.arrive(path)
                    del states[path]
                elif self.starts(path):
                    states[path] = "begun"
                if not states:
                    break

            self.assertEqual({}, states)
            self.end(deleted=True)
            for path, key in self.ids.pop("shop").items():
                self.tell(
                    self.planned[path], flavors[path], None, key, "deleted"
                )

    def test_one_that_heat_did_not_hold_back_goes_where_it_does_no_harm(self):
        self.start(hosts=2)
        self.land("h1", "p8")
        self.land("h1", "p8")
        self.begin_with(TIGHT)
        for key in list(self.engine.tracker.snapshot().servers):
            self.tell("h1", "p8", None, key, "deleted")
        self.arrive("a")

        self.assertEqual("h1", self.schedule("b")[1][0])

    def test_one_that_scaling_adds_leaves_the_planned_order_alone(self):
        self.start()
        self.begin_with({"a": "p4", "large": "p8"})
        self.flavors["late"] = "p4"

        _, hosts = self.schedule("late")

        self.assertEqual(["h0"], hosts)
        self.assertFalse(self.starts("large"))

    def test_a_host_that_failed_a_build_costs_no_server_its_turn(self):
        self.start()
        self.begin_with({"a": "g5", "b": "g5", "c": "p3", "d": "p3"})
        self.patch(self.engine.tracker, "failing_hosts", lambda: ("h0",))

        for path in "abcd":
            self.assertTrue(self.starts(path))
            self.arrive(path)

    def test_vgpus_wait_for_their_turn_though_no_cells_are_known(self):
        StackCase.start(self, test_trees.snapshot(cards(2, 2)))
        self.begin_with({"a": "v1", "b": "v1", "large": "v2"})

        self.assertEqual(
            [True, False], [self.starts("large"), self.starts("a")]
        )

    def test_an_alternate_has_cells_for_it(self):
        self.start(hosts=3)
        self.land("h0", "p4")
        self.land("h0", "p4")
        self.begin_with({"a": "p6"})

        self.assertEqual({"h1", "h2"}, set(self.schedule("a")[1]))

    def test_an_image_that_the_plan_did_not_know_has_it_placed_again(self):
        self.start(hosts=2)
        self.begin_with({"a": "plain6"})
        planned = self.planned["a"]
        self.land(planned, "p4")
        self.land(planned, "p4")

        pinned = {"hw_cpu_policy": "dedicated"}
        _, hosts = self.schedule("a", image_properties=pinned)

        self.assertEqual({"h0", "h1"} - {planned}, set(hosts))
