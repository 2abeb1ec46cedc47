"""Plans put the servers of a host in an order that suits Nova's choices."""

import dataclasses

from bayplan.formats import plan as plan_format
from bayplan.formats import saved_plan
from bayplan.model.errors import Conflict
from bayplan.model.plan_options import PlanOptions
from bayplan.planner import hold_slots, saved_plans, verify
from tests.unit import builders as b
from tests.unit.planner.cells import host, snapshot, unknown
from tests.unit.planner.update.story import UpdateCase, app

TIGHT = b.manifest(a=b.group(2, "p4"), z=b.group(1, "p8"))


class HardwareCase(UpdateCase):
    def cloud(self, hosts, applied=None, *servers, **sections):
        """Each server is its name, host and flavor, and perhaps its cells."""
        self.snapshot = snapshot(
            *hosts,
            servers=[
                b.server(*each[:3], **{"cells": each[3]} if each[3:] else {})
                for each in servers
            ],
            deployments=[applied] if applied else [],
            **sections,
        )

    def cells(self):
        return {
            each["id"][4:]: [cell["cell"] for cell in each["cells"]]
            for each in plan_format.write(self.found)["servers"]
            if "cells" in each
        }


class NewDeploymentTest(HardwareCase):
    def setUp(self):
        super().setUp()
        self.cloud([host(8, 8)])

    def test_the_large_server_goes_first_and_the_others_in_turn(self):
        self.plan(TIGHT)

        self.assert_before("create z-0", "create a-0", "create a-1")
        self.assertEqual({"z-0": [0], "a-0": [1], "a-1": [1]}, self.cells())
        slots = hold_slots.slots(self.found)
        self.assertEqual(["z", "a", "a"], [slot.group for slot in slots])

    def test_ordinary_servers_and_other_hosts_do_not_wait(self):
        self.cloud([host(4), host(4)])

        self.plan(b.manifest(a=b.group(2, "p4"), w=b.group(4)))

        self.assertEqual(6, self.most_at_once("create"))

    def test_a_dependency_that_forces_the_bad_order_is_refused(self):
        late = b.group(1, "p8", depends_on=["a"])

        plan = self.plan(b.manifest(a=b.group(2, "p4"), z=late))

        self.assertEqual("refused", plan.outcome)

    def altered(self, name, **fields):
        """Return the verifier's faults, once a step has been changed."""
        plan, old = self.plan(TIGHT), self.step(name)
        new = dataclasses.replace(old, **fields)
        steps = tuple(new if step is old else step for step in plan.steps)
        plan = dataclasses.replace(plan, steps=steps)
        return verify.faults(*b.read(self.snapshot, TIGHT), plan)

    def test_the_verifier_rejects_arrivals_that_could_overlap(self):
        self.assertEqual(
            ["steps 2 and 3 could overlap in the cells and devices of h1"],
            self.altered("create a-1", after=(1,)),
        )

    def test_the_verifier_rejects_other_pins_than_nova_s(self):
        self.plan(TIGHT)

        found = self.altered("create a-1", takes=self.step("create a-0").takes)

        self.assertIn("step 3 misstates its cells and devices", found)

    def restored(self, doc):
        cloud, deployment = b.read(self.snapshot, TIGHT)
        saved, fresh = saved_plan.read(doc), self.plan(TIGHT)
        return saved_plans.restore(
            cloud, deployment, PlanOptions(), saved, fresh
        )

    def test_a_saved_plan_gets_the_cells_that_its_own_order_leads_to(self):
        doc = plan_format.write(self.plan(TIGHT))
        _, second, third = doc["steps"]
        second["server"], third["server"] = third["server"], second["server"]

        claims = {s.id: s.claim for s in self.restored(doc).servers}

        self.assertEqual(
            self.step("create a-0").takes.claim, claims["app/a-1"]
        )

    def test_one_that_was_saved_without_cells_holds_until_they_are_known(self):
        self.cloud([unknown(16)])
        doc = plan_format.write(self.plan(TIGHT))
        self.assertEqual(self.found.steps, self.restored(doc).steps)
        self.cloud([host(8, 8)])

        error = self.assertRaises(Conflict, self.restored, doc)

        self.assertIn("could overlap", str(error))

    def test_a_saved_plan_in_an_order_that_fails_is_stale(self):
        doc = plan_format.write(self.plan(TIGHT))
        first, _, third = doc["steps"]
        first["server"], third["server"] = third["server"], first["server"]

        error = self.assertRaises(Conflict, self.restored, doc)

        self.assertIn("app/z-0 would not fit the cells", str(error))


class UpdateTest(HardwareCase):
    def test_servers_that_stay_or_are_rebuilt_keep_their_cells(self):
        cells = [{"cell": 1, "pinned": "102-103"}]
        hosts, applied = [host(4, 4)], app(1, flavor="p2")
        self.cloud(hosts, applied, ("app/w-0", "h1", "p2", cells))

        told = self.told(app(2, flavor="p2", image="two"))

        self.assertCountEqual(["create w-1", "rebuild w-0"], told)
        first = plan_format.write(self.found)["servers"][0]
        self.assertEqual(cells, first["cells"])

    def test_its_cells_show_what_an_unknown_image_asked_for(self):
        pins = {"hw_cpu_policy": "dedicated"}
        images = [
            "one",
            {"name": "plain"},
            {"name": "pins", "properties": pins},
        ]
        pinned = [[{"cell": 0, "pinned": "0-1"}]]
        for at, cells, image, rebuilt in (
            (host(4, 4), [], "plain", True),
            (host(4, 4), [], "pins", False),
            (host(4, 4), pinned, "plain", False),
            (host(4, 4), pinned, "pins", True),
            (unknown(8), [], "pins", True),
        ):
            server = "app/w-0", "h1", "c2", *cells
            self.cloud([at], app(1), server, images=images)

            told = self.told(app(1, image=image))

            self.assertEqual(rebuilt, "rebuild w-0" in told, (cells, image))

    def test_they_show_nothing_of_a_rebuild_that_follows_a_resize(self):
        pins = {"name": "pins", "properties": {"hw_cpu_policy": "dedicated"}}
        hosts, server = [host(4, 4)] * 2, ("app/w-0", "h1", "c2")
        self.cloud(hosts, app(1), server, images=["one", pins])

        told = self.told(app(1, flavor="p2", image="pins"))

        self.assertIn("rebuild w-0", told)

    def test_an_original_stays_to_the_end_if_its_replacement_fits(self):
        hosts, applied = [host(4, 4)], app(1, flavor="p3")
        self.cloud(hosts, applied, ("app/w-0", "h1", "p3"))

        told = self.told(app(1, flavor="p3", user_data="new"))

        self.assertEqual(["create w-0", "stop w-0", "[delete w-0]"], told)
        self.assertEqual({"w-0": [1]}, self.cells())

    def test_it_goes_first_if_only_the_sum_has_room_beside_it(self):
        hosts, applied = [host(5, 5)], app(2, flavor="p3")
        self.cloud(hosts, applied, *[(f"app/w-{n}", "h1", "p3") for n in "01"])

        self.plan(app(2, flavor="p3", user_data="new"))

        self.assert_before("delete w-0", "create w-0", "delete w-1")
        self.assertEqual({"w-0": [0], "w-1": [1]}, self.cells())

    def test_of_obsolete_servers_only_the_one_with_the_gpu_goes_early(self):
        applied = b.manifest(a=b.group(1, "p2"), g=b.group(1, "g2"))
        servers = ("app/a-0", "h1", "p2"), ("app/g-0", "h1", "g2")
        self.cloud([host(8, 8, gpus=[1])], applied, *servers)

        told = self.told(app(1, flavor="g4"))

        self.assertEqual(["delete g-0", "create w-0", "[delete a-0]"], told)

    def test_a_group_shrinks_in_the_cell_that_is_needed(self):
        hosts = [host(4, 4, gpus=[0])]
        applied = b.manifest(a=b.group(2, "p3"))
        for number in 0, 1:
            cells = (
                {"cell": 0, "pinned": "0-2"},
                {"cell": 1, "pinned": "100-102"},
            )
            self.cloud(
                hosts,
                applied,
                (f"app/a-{number}", "h1", "p3", [cells[0]]),
                (f"app/a-{1 - number}", "h1", "p3", [cells[1]]),
            )

            told = self.told(
                b.manifest(a=b.group(1, "p3"), g=b.group(1, "g4"))
            )

            self.assertEqual([f"delete a-{number}", "create g-0"], told)

    def test_a_resize_on_its_own_host_needs_room_beside_itself(self):
        policy = {"allow_resize_to_same_host": True}
        for sizes, outcome in ((4, 4), "planned"), ((5, 3), "refused"):
            self.cloud(
                [host(*sizes)],
                app(1, flavor="p2"),
                ("app/w-0", "h1", "p2"),
                policy=policy,
            )

            self.assertEqual(outcome, self.plan(app(1, flavor="p4")).outcome)

    def test_a_live_migration_goes_only_where_it_keeps_its_page_size(self):
        specs = {"hw:mem_page_size": "large"}
        flavors = {"huge": {"vcpus": 1, "ram_mb": 1024, "extra_specs": specs}}

        def with_pages(zone, **pages):
            cell = {"ram_mb": 8192, "shared": "0-7"}
            cell["pages"] = {size[1:]: n for size, n in pages.items()}
            return b.host(zone=zone, numa={"cells": [cell]})

        hosts = [
            with_pages("z1", _2M=512),
            with_pages("z2", _1G=1, _2M=512),
            with_pages("z2", _2M=512),
        ]
        server = "app/w-0", "h1", "huge"
        self.cloud(hosts, app(1, flavor="huge"), server)
        self.snapshot["flavors"] |= flavors

        self.plan(app(1, flavor="huge", zones=["z2"]))

        self.assertEqual("h3", self.step("migrate w-0").host)

    def test_an_original_stays_a_while_to_steer_nova_s_choice(self):
        # On the empty host, a would take the cell that z needs.
        cells = [{"cell": 0, "pinned": "0-2"}]
        applied = b.manifest(old=b.group(1, "p3"))
        server = "app/old-0", "h1", "p3", cells
        self.cloud([host(4, 2)], applied, server)
        late = b.group(1, "p4", depends_on=["a"])

        self.plan(b.manifest(a=b.group(1, "p2"), z=late))

        self.assert_before("create a-0", "delete old-0", "create z-0")
        self.assertEqual({"a-0": [1], "z-0": [0]}, self.cells())
