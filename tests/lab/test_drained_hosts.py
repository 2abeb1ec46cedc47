"""A host may be switched off when its drain exits 0, and not before."""

from tests.lab.moving import MovingCase, shop


class DrainedHostTest(MovingCase):
    def test_a_resize_by_hand_keeps_its_old_host_until_it_is_confirmed(self):
        server = self.boot("pet")
        old = server.compute_host
        self.nova.resize_server(server, "medium")
        self.becomes(server, "VERIFY_RESIZE")

        refused = self.drain(old, status=1)

        self.assertEqual(
            [(server.id, "unconfirmed-resize")],
            [(each["uuid"], each["code"]) for each in refused["dependents"]],
        )
        self.nova.confirm_server_resize(server)
        self.becomes(server, "ACTIVE")
        self.assertEqual("completed", self.drain(old)["run"]["status"])

    def test_a_rollback_keeps_a_host_in_use_or_else_stays_away_from_it(self):
        self.apply(shop(zones=["az3"]))
        old = self.servers()["db-0"].compute_host
        never = {"probe": "tcp", "port": 9, "timeout": 1}
        paused = self.apply(
            shop(zones=["az2"], health=never), "--on-failure=pause", status=4
        )

        refused = self.drain(old, status=1)

        self.assertEqual(paused["id"], refused["dependents"][0]["plan_id"])
        self.run_command("cancel", "shop")
        self.drain(old)

        run = self.run_command("rollback", "shop")["run"]

        self.assertIn("on another host", run["not_undone"][0])
        host = self.servers()["db-0"].compute_host
        self.assertEqual(("az3", True), (host[:3], host != old))
