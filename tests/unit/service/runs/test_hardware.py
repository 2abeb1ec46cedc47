"""Runs on cells and devices: in order, rechecked, and undone with care."""

import json
import random

import hypothesis
from hypothesis import strategies as st

from bayplan.formats import run as run_format
from bayplan.formats.hardware import claim as claim_format
from bayplan.service.scheduler.pending_claims import PendingClaims
from bayplan.service.scheduler.request_spec import RequestSpec
from tests.unit import builders as b
from tests.unit.executor.rig import Rig
from tests.unit.planner.cells import PINNED, flavor, host, snapshot
from tests.unit.planner.update import cases
from tests.unit.service.runs.test_runs import RunCase, app

WHOLE = flavor(16, **PINNED, **{"hw:numa_nodes": "2"})
FLAVORS = snapshot()["flavors"] | {"whole": WHOLE}


def stack(name="app", **groups):
    """Each group is its count and its flavor."""
    return b.manifest(
        name=name, **{n: b.group(*g, image="one") for n, g in groups.items()}
    )


TIGHT = stack(a=(2, "p4"), z=(1, "p8"))


class HardwareRunCase(RunCase):
    def start(self, *hosts, manifest=None):
        self.rig = Rig(snapshot(*hosts) | {"flavors": FLAVORS})
        self.nova = self.rig.nova
        self.nova.bad_images.add("bad")
        if manifest:
            self.assert_ends("completed", self.rig.apply(manifest))
        return self.rig

    def by_hand(self, where, flavor):
        """Boot a server, of which the engine is not told."""
        server = {"name": "pet", "flavorRef": flavor, "host": where}
        server |= {"metadata": {}, "tags": [], "networks": "none"}
        self.nova.send("other", "POST", "/servers", {"server": server})

    def assert_as_planned(self, run):
        self.assert_ends("completed", run)
        self.assertEqual((0, 0), (run["replans"], self.nova.rejections))
        machines = self.nova.machines
        self.assertEqual(
            {s["id"]: s["cells"] for s in self.rig.answer["servers"]},
            {
                machines[key].member: claim_format.summary(claim)["cells"]
                for (_, key, _), claim in self.nova.claims.items()
            },
        )

    def places(self):
        return sorted(
            (m.name, m.host, m.flavor, m.state)
            for m in self.nova.machines.values()
        )


class RunTest(HardwareRunCase):
    def test_a_tight_stack_is_built_and_replaced_as_planned(self):
        rig = self.start(host(8, 8))

        self.assert_as_planned(rig.apply(TIGHT))
        self.assert_as_planned(rig.apply(TIGHT, recreate=frozenset("az")))

    def test_a_run_holds_the_guests_that_are_yet_to_come_in_order(self):
        rig = self.start(host(8, 8))

        def held():
            (guests,) = rig.state.ledger.held_guests["h1"]
            return [guest.pinned for guest in guests]

        rig.begin(TIGHT)
        self.assertEqual([8, 4, 4], held())
        rig.finish(until=rig.done)
        self.assertEqual([4, 4], held())

    def test_another_plan_cannot_take_the_gpu_that_a_run_is_to_use(self):
        rig = self.start(host(8, 8, gpus=[0]))
        rig.begin(stack(a=(1, "g2")))

        other = rig.begin(stack("other", a=(1, "g2")))

        self.assertEqual("refused", other["outcome"])

    def test_a_host_changed_by_hand_is_left_before_any_boot(self):
        rig = self.start(host(8, 8), host(8, 8))
        planned = rig.begin(TIGHT)["servers"][0]["host"]
        # The first two would still fit there, but not the third.
        self.by_hand(planned, "p1")

        run = rig.finish()

        self.assert_ends("completed", run)
        self.assertEqual((1, 0), (run["replans"], self.nova.rejections))
        self.assertEqual(3, len(rig.done()))
        self.assertIn("would not fit the cells", rig.steps()[0].detail)
        self.assertNotIn(planned, json.dumps(run_format.for_tenant(run)))

    def test_nothing_is_deleted_for_cells_that_have_been_taken_by_hand(self):
        rig = self.start(host(8, 2), manifest=app(1, flavor="p4"))
        before = set(self.nova.machines)
        rig.begin(app(1, flavor="p6", user_data="new"))
        self.by_hand("h1", "p3")

        run = rig.finish()

        self.assert_ends("rolled-back", run)
        self.assertLess(before, set(self.nova.machines))
        self.assertEqual([], run["not_undone"])

    def test_the_filter_guards_cells_that_a_run_has_yet_to_free(self):
        rig = self.start(host(6, 2), manifest=app(1, flavor="p6"))
        rig.begin(app(1, flavor="p6", user_data="new"))
        cloud = rig.planner.cloud()

        def allowed(name):
            spec = RequestSpec("s", "b", cloud.flavor(name), False, {}, False)
            return PendingClaims().allowed_hosts(cloud, spec, {"h1"})

        self.assertEqual([set(), {"h1"}], [allowed("p1"), allowed("c1")])

    def test_a_change_by_hand_that_harms_nothing_is_passed_over(self):
        rig = self.start(host(8, 8))
        rig.begin(stack(a=(2, "p3")))
        self.by_hand("h1", "p1")

        run = rig.finish()

        self.assert_ends("completed", run)
        self.assertEqual(0, run["replans"])

    def test_the_gpu_of_an_unconfirmed_resize_is_freed_by_confirming_it(self):
        hosts = host(4, gpus=[0]), host(4, gpus=[0])
        rig = self.start(*hosts, manifest=stack(a=(1, "g2")))
        rig.begin(stack(a=(1, "g3")))
        rig.finish(until=lambda: "resize a-0" in rig.done())
        rig.run_actions.cancel(rig.keyed_call(), rig.id)
        rig.finish()

        self.assert_as_planned(rig.apply(stack(a=(2, "g3"))))

        self.assertEqual(["confirm a-0", "create a-1"], rig.done())

    def test_a_boot_that_nova_refuses_is_not_tried_on_that_host_again(self):
        rig = self.start(host(8, 8), host(8, 8))
        rig.begin(app(3, b.rule("affinity", "w"), flavor="p4"))
        rig.finish(until=lambda: len(rig.done()) == 2)
        self.nova.rejecting.update(["h1", "h2"])

        self.assert_ends("rolled-back", rig.finish())

        self.assertEqual(1, self.nova.rejections)


class LeakTest(HardwareRunCase):
    def replace(self, audit_after):
        rig = self.start(host(8, gpus=[0]), manifest=app(1, flavor="g2"))
        self.nova.leaks, began = True, rig.time

        def audit():
            if (rig.time - began).total_seconds() > audit_after:
                self.nova.audit()

        rig.on_pause = audit
        rig.begin(app(1, flavor="g2", user_data="new"))

    def test_a_gpu_that_is_not_yet_free_is_waited_for(self):
        self.replace(audit_after=40)

        self.assert_as_planned(self.rig.finish())

    def test_one_that_no_read_shows_costs_one_boot(self):
        self.replace(audit_after=40)
        self.nova.shows_leaks = False

        run = self.rig.finish()

        self.assert_ends("completed", run)
        self.assertEqual((0, 1), (run["replans"], self.nova.rejections))

    def test_the_wait_ends_and_the_run_says_what_is_lost(self):
        self.replace(audit_after=10**6)

        run = self.rig.finish()

        self.assert_ends("rolled-back", run)
        self.assertEqual(0, self.nova.rejections)
        self.assertRegex(run["not_undone"][0], "for lack of NUMA cells or dev")


class RollbackTest(HardwareRunCase):
    def roll_back_before(self, name, manifest, meanwhile=lambda: None):
        """Fail the create of one server, which comes last."""
        self.rig.begin(manifest)
        self.refuse_to_create(name)
        self.rig.finish(until=lambda: self.rig.region.run(self.rig.id).failure)
        meanwhile()
        run = self.rig.finish()
        self.assert_ends("rolled-back", run)
        self.assertEqual(0, self.nova.rejections)
        return run

    def update(self, flavor):
        last = b.group(1, "c1", image="one", depends_on=["w"])
        new = b.group(1, flavor, image="one", user_data="new")
        return b.manifest(w=new, last=last)

    def test_servers_come_back_in_an_order_that_fits(self):
        self.start(host(8, 8), manifest=TIGHT)
        before = self.places()

        self.roll_back_before("w-0", stack(w=(1, "whole")))

        self.assertEqual(before, self.places())

    def test_a_replacement_stays_if_its_original_s_cell_is_taken(self):
        self.start(host(6, 2), manifest=app(1, flavor="p6"))

        run = self.roll_back_before(
            "last-0", self.update("p3"), lambda: self.by_hand("h1", "p1")
        )

        self.assertIn(("w-0", "h1", "p3", "active"), self.places())
        self.assertRegex(
            run["not_undone"][0],
            "cannot be made again for lack of NUMA cells or devices, so .* "
            "stays in its place",
        )

    def test_or_the_original_is_made_on_another_host(self):
        rig = self.start(host(6, 2), host(6))
        self.nova.set_service("h2", disabled=True)
        rig.tracker.sync()
        rig.apply(app(1, flavor="p6"))

        def meanwhile():
            self.by_hand("h1", "p1")
            self.nova.set_service("h2", disabled=False)
            rig.tracker.check_services()

        run = self.roll_back_before("last-0", self.update("p3"), meanwhile)

        self.assertIn(("w-0", "h2", "p6", "active"), self.places())
        self.assertIn(
            "app/w-0: it is on another host, since its own cannot take it",
            run["not_undone"],
        )

    def test_a_resize_is_reverted_to_the_pins_that_it_had(self):
        self.start(host(4, 4), host(4, 4), manifest=app(1, flavor="p2"))
        before = dict(self.nova.claims)
        manifest = self.update("p4")
        del manifest["groups"]["w"]["user_data"]

        self.roll_back_before("last-0", manifest)

        self.assertEqual(before, self.nova.claims)


class RandomRollbackTest(HardwareRunCase):
    def check(self, seed):
        """Roll a random update back just before its end."""
        case = cases.pinned_update(random.Random(seed), most=3)
        groups = case.manifest["groups"]
        groups["last"] = b.group(image="bad", depends_on=list(groups))
        self.rig = rig = Rig(case.snapshot, seed)
        self.nova = rig.nova
        self.nova.bad_images.add("bad")
        before = {m.member: m.flavor for m in self.nova.machines.values()}
        if (run := rig.apply(case.manifest)) is None:
            return None

        self.assertNotIn("Traceback", self.log.output)
        self.assertEqual(0, self.nova.rejections)
        after = {m.member: m.flavor for m in self.nova.machines.values()}
        told = " ".join(run["not_undone"])
        for member in before.keys() - after.keys():
            self.assertRegex(told, f"{member}: [^:]* cannot be made again")
        for member, name in before.items():
            self.assertTrue(after.get(member) == name or member in told)
        return run

    @hypothesis.settings(max_examples=10)
    @hypothesis.given(st.integers(0, 2**32))
    def test_no_boot_fails_and_each_server_is_back_or_told_of(self, seed):
        self.check(seed)
