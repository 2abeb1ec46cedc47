"""Changes to a manifest that Nova would not make in the usual way."""

import dataclasses

from bayplan.model import consent
from bayplan.model.errors import InvalidInput
from bayplan.planner import verify
from tests.unit import builders as b
from tests.unit.planner.update.story import UpdateCase, app

TPM = {"properties": {"hw_tpm_version": "2.0"}}
APART = b.rule("anti-affinity", "w")
ZONES = {"h1": b.host(zone="a"), "h2": b.host(zone="b")}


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
            self.given(app(), "h1", hard)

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

    def test_the_verifier_finds_a_step_that_nova_would_refuse(self):
        self.given(app(1), "h1", hosts=ZONES)
        for change in ({"zones": ["b"]}, {"flavor": "c3"}, {"image": "two"}):
            plan = self.plan(manifest := app(1, **change))
            now = self.snapshot | {"servers": [member(devices=["share"])]}
            cloud, deployment = b.read(now, manifest)
            cloud = dataclasses.replace(cloud, microversion=(2, 100))

            (fault,) = verify.faults(cloud, deployment, plan)

            self.assertIn("app/w-0: it has a share", fault)
