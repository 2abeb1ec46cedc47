"""What a tenant edits just before a boot is not followed as an admin."""

import json

from tests.lab.applying import ABSENT
from tests.lab.preflight import RelayedCase
from tests.lab.test_access import one
from tests.unit.service.story import eventually


class TenantImageTest(RelayedCase):
    def setUp(self):
        super().setUp()
        self.theirs = self.add_image(self.beta)

    def on_next(self, ending, edit):
        """Edit when Bayplan has had its last look, and Nova has yet to."""
        edits = [edit]

        def before(method, path):
            if method == "POST" and path.endswith(ending) and edits:
                edits.pop()()

        self.relay.before = before

    def edit(self, image, **properties):
        return lambda: self.alpha.image.update_image(image, **properties)

    def server(self):
        (server,) = self.servers().values()
        return server

    def assert_tidy(self):
        self.assertEqual([], list(self.admin.image.images(owner="bayplan")))

    def test_an_image_on_a_local_disk(self):
        first, second = (self.add_image(self.alpha) for _ in range(2))
        _, snapshot = self.disk(self.beta.block_storage)
        disk = {
            "source_type": "snapshot",
            "destination_type": "volume",
            "snapshot_id": snapshot,
            "delete_on_termination": True,
        }
        mapping = {"block_device_mapping": json.dumps([disk]), "bdm_v2": "1"}
        self.on_next("/servers", self.edit(first, **mapping))

        status = self.carry_out(self.member, one(image=first))

        server = self.server()
        self.assertEqual([], server.attached_volumes)
        self.assertEqual(
            ("completed", "ACTIVE", first),
            (status, server.status, server.image.id),
        )
        self.assert_tidy()

        self.on_next("/action", self.edit(second, kernel_id=self.theirs))
        status = self.carry_out(self.member, one(image=second))

        self.assertEqual("", self.server().kernel_id)
        self.assertNotEqual("completed", status)
        self.assertEqual(first, self.server().image.id)

    def test_an_image_on_a_volume_and_the_volume_when_it_boots_again(self):
        image = self.add_image(self.alpha, hw_disk_bus="scsi")
        wish = one(image=image, boot_from_volume=True, volume_gb=2)
        self.on_next("/servers", self.edit(image, kernel_id=self.theirs))

        self.assertEqual("completed", self.carry_out(self.member, wish))

        self.assertEqual("", self.server().kernel_id)
        (root,) = self.server().attached_volumes
        volume = self.cinder.get_volume(root.id)
        self.assertEqual(
            (2, "", image, True),
            (
                volume.size,
                volume.name,
                volume.volume_image_metadata["image_id"],
                root.delete_on_termination,
            ),
        )

        detached = json.loads(json.dumps(wish))
        detached["groups"]["db"]["state"] = "detached"
        self.assertEqual("completed", self.carry_out(self.member, detached))
        self.on_next(
            "/servers",
            lambda: self.cinder.set_volume_image_metadata(
                root.id, kernel_id=self.theirs
            ),
        )
        self.assertEqual("completed", self.carry_out(self.member, wish))

        server = self.server()
        self.assertEqual("", server.kernel_id)
        self.assertEqual([root.id], [v.id for v in server.attached_volumes])
        shown = self.nova.get(f"/servers/{server.id}").json()["server"]
        self.assertEqual("", shown["image"])
        self.assert_tidy()

    def test_a_snapshot_of_a_volume_backed_server_still_boots(self):
        source = one(boot_from_volume=True, volume_gb=3)
        self.assertEqual("completed", self.carry_out(self.member, source))
        image = self.alpha.compute.create_server_image(self.server().id, "s")
        self.addCleanup(self.alpha.image.delete_image, image)
        (disk,) = json.loads(image.properties["block_device_mapping"])
        snapshot = self.cinder.get_snapshot(disk["snapshot_id"])
        self.addCleanup(self.cinder.wait_for_delete, snapshot, interval=0.2)
        self.addCleanup(self.cinder.delete_snapshot, snapshot)
        self.cinder.wait_for_status(snapshot, "available", interval=0.2)
        wish = one(image=image.id, boot_from_volume=True) | {"name": "copy"}
        wish["groups"] = {"copy": wish["groups"]["db"]}

        self.assertEqual("completed", self.carry_out(self.member, wish))

        (root,) = self.servers()["copy-0"].attached_volumes
        self.assertEqual(snapshot.id, self.volumes()[root.id].snapshot_id)
        self.assert_tidy()
        self.carry_out(self.member, ABSENT | {"name": "copy"})
        eventually(lambda: root.id not in self.volumes())
