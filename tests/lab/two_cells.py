"""Moves on a lab with two cells, which the usual labs do not have.

doc/source/contributor/lab.rst says how to run these.
"""

from tests.functional.engine_process import write_conf
from tests.lab.moving import MovingCase
from tests.unit.service.story import eventually

HOME, MATE, ELSEWHERE = "az1-r1-h1", "az1-r1-h2", "az1-r2-h1"


class CellsTest(MovingCase):
    def setUp(self):
        super().setUp()
        # A cloud that packs would choose this host, in the other cell.
        self.boot_on("bait", ELSEWHERE)

    def boot_on(self, name, host, **more):
        server = self.nova.create_server(
            name=name,
            image_id=self.lab.admin.image.find_image("image-a").id,
            flavor_id="small",
            networks="none",
            host=host,
            **more,
        )
        self.addCleanup(self.nova.wait_for_delete, server, interval=0.2)
        self.addCleanup(self.nova.delete_server, server.id)
        return self.becomes(server, "ACTIVE")

    def without_labels(self):
        self.engine.kill()
        self.engine.sections["topology"] = {"aggregate_keys": "rack:rack"}
        write_conf(self.engine.config, **self.engine.sections)
        self.engine.start()

    def host_of(self, server):
        return self.becomes(server, "ACTIVE").compute_host

    def test_with_labels_a_drain_plans_no_move_out_of_the_cell(self):
        web = self.boot_on("web", HOME)

        done = self.drain(HOME)

        self.assertEqual([MATE], [step["host"] for step in done["steps"]])
        self.assertEqual(
            (0, MATE), (done["run"]["replans"], self.host_of(web))
        )

    def test_without_them_live_and_cold_moves_find_the_cell(self):
        web, idle = self.boot_on("web", HOME), self.boot_on("idle", HOME)
        self.nova.stop_server(idle)
        self.becomes(idle, "SHUTOFF")
        self.without_labels()

        done = self.drain(HOME)

        self.assertEqual({ELSEWHERE}, {step["host"] for step in done["steps"]})
        self.assertEqual(MATE, self.host_of(web))
        self.assertEqual(MATE, self.becomes(idle, "SHUTOFF").compute_host)

    def test_without_them_an_evacuation_finds_the_cell(self):
        web = self.boot_on("web", HOME)
        self.addCleanup(
            eventually, lambda: self.set_service(HOME, forced_down=False)
        )
        self.addCleanup(self.lab.start, HOME)
        self.lab.stop(HOME, kill=True)
        self.set_service(HOME, forced_down=True)
        self.without_labels()

        done = self.bayplan(
            "repair", "--apply", "--config-file", self.engine.config
        )

        self.assertEqual(0, done.returncode, done.stdout + done.stderr)
        self.assertIn(ELSEWHERE, done.stdout)
        self.assertEqual(MATE, self.host_of(web))

    def test_without_them_a_shelved_group_comes_back(self):
        group = self.nova.create_server_group(name="pair", policy="affinity")
        self.addCleanup(self.nova.delete_server_group, group)
        hints = {"scheduler_hints": {"group": group.id}}
        pair = [self.boot_on(name, HOME, **hints) for name in ("a", "b")]
        self.addCleanup(self.set_service, MATE, status="enabled")
        self.set_service(MATE, status="disabled")
        self.without_labels()

        done = self.drain(HOME, "--allow-downtime", status=1)

        self.assertIn("in another cell", done["run"]["remaining"][0])
        self.assertEqual([HOME, HOME], list(map(self.host_of, pair)))
        self.assertIn("Bayplan", self.service(HOME).disabled_reason)
