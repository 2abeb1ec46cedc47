"""Changes to a manifest that Nova would not make in the usual way."""

import dataclasses

from bayplan.formats import plan as plan_format
from bayplan.formats.text import plans
from bayplan.model import consent
from bayplan.model.errors import Conflict, InvalidInput
from bayplan.model.plan_options import PlanOptions
from bayplan.planner import saved_plans, verify
from tests.unit import builders as b
from tests.unit.planner.update.story import UpdateCase, app

TPM = {"properties": {"hw_tpm_version": "2.0"}}
APART = b.rule("anti-affinity", "w")
HAS_TPM = {"traits": ["COMPUTE_SECURITY_TPM_2_0"]}
ZONES = {"h1": b.host(zone="a", **HAS_TPM), "h2": b.host(zone="b", **HAS_TPM)}


def member(number=0, host="h1", **more):
    return b.server(f"app/w-{number}", host, "c2", **more)


def stuck(number=0):
    return member(number, devices=["accelerator-port"])


class GuardTest(UpdateCase):
    def test_what_cannot_be_changed_in_place_is_replaced_with_the_reason(self):
        for server, change, reason in [
            (member(image=TPM), {"image": "two"}, "does not rebuild"),
            (stuck(), {"flavor": "c3"}, "does not resize"),
            (stuck(), {"zones": ["b"]}, "zone"),
        ]:
            self.given(app(1), server, hosts=ZONES)

            way, *differences = self.changes(app(1, **change))["w-0"]

            self.assertEqual("replace", way)
            self.assertIn(reason, str(differences[-1]))

    def test_a_flavor_that_does_not_hold_its_image_is_an_error(self):
        self.given(app(0), images={"one": {"min_ram_mb": 4096}})

        error = self.assertRaises(InvalidInput, self.plan, app(1))

        self.assertEqual(
            "groups.w: its image needs 4096 MB of memory, and c2 has 2048 MB",
            str(error),
        )

    def test_a_cold_migration_is_downtime_like_any_restart(self):
        able = b.host(zone="b", traits=["COMPUTE_SECURITY_TPM_2_0"])
        self.given(app(1), member(image=TPM), hosts=ZONES | {"h2": able})

        plan = self.plan(app(1, zones=["b"]))
        never = app(1, zones=["b"], update={"max_unavailable": 0})

        self.assertEqual(
            ["drain", "migrate", "check"], [s.action for s in plan.steps]
        )
        self.assertEqual(
            ["downtime:app/w-0"], [i.id for i in consent.impacts(plan.steps)]
        )
        self.assertEqual("availability", self.plan(never).refusal.code)

    def test_a_new_rule_moves_the_server_that_moves_most_easily(self):
        for hard in (member(1, image=TPM), stuck(1)):
            self.given(app(), "h1", hard, hosts=ZONES)

            self.assertEqual(["migrate w-0"], self.told(app(2, APART)))

    def test_if_none_can_move_the_way_out_is_named(self):
        self.given(app(), stuck(0), stuck(1))

        self.assertIn(
            "--recreate w-0", self.plan(app(2, APART)).undecided.message
        )

    def test_a_resize_stays_in_its_cell_and_a_replacement_need_not(self):
        hosts = {
            "h1": b.host(2, topology={"cell": "one"}),
            "h2": b.host(topology={"cell": "two"}),
        }
        self.given(app(1), "h1", hosts=hosts)

        refused = self.plan(app(1, flavor="c3"))
        replaced = self.plan(app(1, flavor="c3", update={"replace": True}))

        self.assertIn("in another cell", refused.refusal.message)
        self.assertEqual("h2", replaced.servers[0].host)

    def test_a_server_migrates_by_the_extra_specs_that_it_was_built_with(self):
        specs = {"trait:CUSTOM_GPU": "required"}
        edited = b.FLAVORS["c2"] | {"name": "c2", "extra_specs": specs}
        old = b.server("app/w-0", "h1", edited)
        gpu = {"h3": b.host(zone="b", traits=["CUSTOM_GPU"])}
        new = app(2, zones=["b"])
        self.given(app(), "h1", "h1", hosts=ZONES | gpu)
        unaware = self.plan(new)

        self.given(app(), old, member(1), hosts=ZONES)
        self.assertEqual("refused", self.plan(new).outcome)
        self.given(app(), old, member(1), hosts=ZONES | gpu)
        self.assertEqual("h3", self.plan(new).servers[0].host)

        (fault,) = verify.faults(*b.read(self.snapshot, new), unaware)
        self.assertIn("CUSTOM_GPU", fault)

    def test_only_a_server_that_goes_to_an_older_hypervisor_is_stopped(self):
        hosts = {
            "h1": b.host(zone="a", hypervisor_version=9),
            "h2": b.host(2, zone="b", hypervisor_version=9),
            "h3": b.host(2, zone="b", hypervisor_version=8),
        }
        for change in ({"zones": ["b"]}, {}):
            rules, places = ([], 2) if change else ([APART], 3)
            self.given(app(places), *["h1"] * places, hosts=hosts)

            steps = self.plan(app(places, *rules, **change)).steps

            self.assertEqual(
                {"h2": False, "h3": True},
                {s.host: s.cold for s in steps if s.action == "migrate"},
            )
        never = app(3, APART, update={"max_unavailable": 0})
        fixes = [fix.message for fix in self.plan(never).refusal.fixes]
        self.assertIn("Set w.update.max_unavailable to 1.", fixes)

    def test_the_text_says_whether_a_migration_is_live_or_cold(self):
        for server, state, steps in [
            (member(), "started", "live-migrate, check"),
            (member(image=TPM), "started", "drain, cold-migrate, check"),
            (member(state="stopped"), "stopped", "cold-migrate"),
        ]:
            self.given(app(1, state=state), server, hosts=ZONES)

            plan = self.plan(app(1, state=state, zones=["b"]))

            doc = plan_format.write(plan)
            for shown in (doc, plan_format.for_tenant(doc)):
                self.assertIn(f"steps: {steps}", "\n".join(plans.plan(shown)))

    def test_a_saved_live_migration_is_stale_once_it_would_be_cold(self):
        self.given(app(1), "h1", hosts=ZONES)
        saved = self.plan(manifest := app(1, zones=["b"]), skip_drain=True)
        first, *rest = saved.steps
        steps = dataclasses.replace(first, cold=True), *rest
        fresh = dataclasses.replace(saved, steps=steps)
        given = *b.read(self.snapshot, manifest), PlanOptions(), saved

        self.assertEqual(saved, saved_plans.restore(*given, saved))
        self.assertRaises(Conflict, saved_plans.restore, *given, fresh)

    def test_a_refusal_does_not_call_a_resized_server_new(self):
        self.given(app(), "h1", "h2", hosts=b.hosts(4, 4))

        plan = self.plan(app(2, b.rule("affinity", "w"), flavor="c3"))

        self.assertIn("its 2 servers together", plan.refusal.message)

    def test_a_fix_is_given_once(self):
        self.given(
            app(3, flavor="c1"), "h1", "h2", "h3", hosts=b.hosts(4, 4, 4)
        )
        new = app(3, flavor="c3")
        new["groups"]["x"] = b.group(2, "c2")

        hosts, fix = sorted(self.plan(new).refusal.fixes, key=lambda f: f.code)

        self.assertEqual("add-hosts", hosts.code)
        self.assertIn("w.count to 2", fix.message)

    def test_the_verifier_finds_a_step_that_nova_would_refuse(self):
        self.given(app(1), "h1", hosts=ZONES)
        for change in ({"zones": ["b"]}, {"flavor": "c3"}, {"image": "two"}):
            plan = self.plan(manifest := app(1, **change))
            now = self.snapshot | {"servers": [member(devices=["share"])]}
            cloud, deployment = b.read(now, manifest)
            cloud = dataclasses.replace(cloud, microversion=(2, 100))

            (fault,) = verify.faults(cloud, deployment, plan)

            self.assertIn("app/w-0: it has a share", fault)
