"""A host may be switched off when its drain exits 0, and not before."""

import itertools

from tests.lab.moving import MovingCase, shop

TPM = {
    f"COMPUTE_SECURITY_TPM_{name}"
    for name in ("2_0", "TIS", "SECRET_SECURITY_USER")
}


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

    def image_with_a_vtpm(self):
        image = self.alpha.image.create_image(
            self.region,
            data=bytes(512),
            disk_format="raw",
            container_format="bare",
            hw_tpm_version="2.0",
        )
        self.addCleanup(self.alpha.image.delete_image, image)
        self.addCleanup(self.remove_servers)
        for rack, number in itertools.product((1, 2), repeat=2):
            host = f"az3-r{rack}-h{number}"
            self.toggle_tpm(host)
            self.addCleanup(self.toggle_tpm, host)
        return image

    def test_a_server_whose_image_has_a_vtpm_moves_only_cold(self):
        desk = self.boot("desk", image_id=self.image_with_a_vtpm().id)
        self.assert_moves_only_cold(desk)

    def test_so_does_one_whose_root_volume_was_made_of_that_image(self):
        root = {
            "boot_index": 0,
            "uuid": self.image_with_a_vtpm().id,
            "source_type": "image",
            "destination_type": "volume",
            "volume_size": 1,
            "delete_on_termination": True,
        }
        desk = self.boot("desk", image_id="", block_device_mapping=[root])
        self.assert_moves_only_cold(desk)

    def assert_moves_only_cold(self, desk):
        self.configure()
        old = desk.compute_host
        live = {"os-migrateLive": {"host": None, "block_migration": "auto"}}
        asked = self.nova.post(
            f"/servers/{desk.id}/action", json=live, microversion="2.68"
        )
        self.assertIn("vTPM", asked.text)

        refused = self.drain(old, status=1)
        done = self.drain(old, "--allow-downtime")

        self.assertEqual("needs-downtime", refused["stranded"][0]["code"])
        self.assertEqual([desk.id], done["downtime"][0]["uuids"])
        self.assertNotEqual(old, self.becomes(desk, "ACTIVE").compute_host)

    def toggle_tpm(self, host):
        placement, version = self.lab.admin.placement, {"microversion": "1.6"}
        (provider,) = placement.resource_providers(name=host)
        path = f"/resource_providers/{provider.id}/traits"
        body = placement.get(path, **version).json()
        # Older releases lack some of them, and their Nova asks for none.
        known = TPM & {*placement.get("/traits", **version).json()["traits"]}
        body["traits"] = sorted(known.symmetric_difference(body["traits"]))
        placement.put(path, json=body, **version).raise_for_status()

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
