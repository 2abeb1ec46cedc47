"""Holds for pinned servers, and the filter that keeps others out of them."""

from tests.unit.service.cells import CellsCase
from tests.unit.service.story import ADMIN, ALPHA

PINNED = {"hw_cpu_policy": "dedicated"}


def shop(name="shop", **counts):
    groups = {f: {"flavor": f, "count": n} for f, n in counts.items()}
    return {"version": 1, "name": name, "groups": groups}


class HoldTest(CellsCase):
    def setUp(self):
        super().setUp()
        self.start()
        self.decision = self.reserve(shop(p4=2, p8=1))

    def slots(self):
        return [
            (
                slot["group"],
                "claim" in slot and slot["claim"]["cells"][0]["cell"],
            )
            for slot in self.hold(self.decision)["slots"]
        ]

    def test_filled_in_its_order_each_server_gets_its_claim(self):
        numbers = {"p4": iter("01"), "p8": iter("0")}

        for group, cell in self.slots():
            key = self.land(
                "h0", group, f"shop/{group}-{next(numbers[group])}"
            )
            self.assertEqual(cell, self.claim("h0", key).cells[0].cell)

        self.assertEqual(["hold.created", "hold.filled"], self.history()[1:3])

    def test_a_tenant_sees_the_order_and_no_cells(self):
        shown = self.client.get_hold(ALPHA, self.decision["hold"]["id"])

        self.assertEqual(
            [{"group": group, "flavor": group} for group, _ in self.slots()],
            shown["slots"],
        )

    def test_out_of_order_the_rest_get_new_claims(self):
        self.land("h0", "p4", "shop/p4-0")

        self.assertEqual([("p8", 1), ("p4", 0)], self.slots())

    def test_the_owner_is_told_when_the_rest_no_longer_fit(self):
        self.land("h0", "p4", "shop/p4-0")
        self.land("h0", "p4", "shop/p4-1")

        shown = self.client.get_hold(ALPHA, self.decision["hold"]["id"])
        self.assertEqual(
            (["p8"], [("p8", False)]), (shown["unfit"], self.slots())
        )
        self.assertIn("hold.changed", self.history())


class FilterTest(CellsCase):
    def setUp(self):
        super().setUp()
        self.start()

    def allows(self, flavor, **more):
        return bool(self.ask(project="beta", size=self.size(flavor), **more))

    def test_servers_that_ask_together_cannot_spoil_a_held_cell(self):
        self.reserve(shop(p8=1))

        self.assertEqual([True, False], [self.allows("p4"), self.allows("p4")])

    def test_an_image_may_be_what_pins_them(self):
        self.reserve(shop(p5=2))

        self.assertFalse(self.allows("plain4", image_properties=PINNED))
        self.assertTrue(self.allows("plain4", image_properties={}))

    def test_a_held_gpu_is_kept(self):
        self.reserve(shop(g2=2))

        self.assertEqual([False, True], [self.allows("g2"), self.allows("p2")])

    def test_another_plan_keeps_off_held_cells_too(self):
        self.reserve(shop(p5=2))

        other = self.client.plan(ADMIN, shop("other", p4=1), project="beta")

        self.assertEqual([], other["servers"])

    def test_a_member_moves_only_to_cells_that_it_fits(self):
        self.start(hosts=3)
        (planned,) = self.reserve(shop(p6=1))["servers"]
        key = self.land(planned["host"], "p6", "shop/p6-0")
        stranded, empty = set(self.cloud["hosts"]) - {planned["host"]}
        self.land(stranded, "p4")
        self.land(stranded, "p4")

        hosts = self.ask(
            key=key, size=self.size("p6"), without=[planned["host"]]
        )

        self.assertEqual([empty], hosts)

    def test_nova_has_the_last_word_if_a_member_seems_to_fit_nowhere(self):
        self.start(hosts=2)
        (planned,) = self.reserve(shop(p6=1))["servers"]
        key = self.land(planned["host"], "p6", "shop/p6-0")
        (other,) = set(self.cloud["hosts"]) - {planned["host"]}
        self.land(other, "p4")
        self.land(other, "p4")

        hosts = self.ask(
            key=key, size=self.size("p6"), without=[planned["host"]]
        )

        self.assertEqual([other], hosts)
