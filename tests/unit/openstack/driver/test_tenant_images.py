"""Nothing that a tenant can edit is read with an admin's token."""

import itertools
import json

from bayplan.openstack.api import Refused
from tests.unit.executor.rig import Crash
from tests.unit.openstack.driver.test_preflight import PreflightCase, rooted
from tests.unit.service.runs.test_runs import app

OWNER = "os-extended-snapshot-attributes:project_id"
SNAPSHOT = "00000000-0000-4000-8000-000000000001"


class TenantImageTest(PreflightCase):
    def setUp(self):
        super().setUp()
        self.image = self.access.add_image("own", hw_disk_bus="scsi")

    def owners_read(self):
        return {each.get("owner") for each in self.access.read_as_admin}

    def assert_safe_and_tidy(self):
        self.assertLessEqual(self.owners_read(), {"bayplan"})
        owners = [image["owner"] for image in self.access.images.values()]
        self.assertNotIn("bayplan", owners)

    def test_a_server_is_built_blank_and_rebuilt_by_a_member(self):
        self.image["cinder_encryption_key_deletion_policy"] = "on_deletion"

        self.apply(app(1, image="own", disk=1))

        self.assertEqual(self.image["id"], self.server("w-0").image)
        (placeholder,) = self.access.read_as_admin
        self.assertEqual("scsi", placeholder["hw_disk_bus"])
        self.assertNotIn("cinder_encryption_key_deletion_policy", placeholder)
        self.assertEqual(set(), self.access.trusts)
        self.assert_safe_and_tidy()

    def test_only_what_describes_a_disk_is_copied(self):
        disk = {"source_type": "blank", "destination_type": "local"}
        more = {"attachment_id": "theirs", "connection_info": "{}"}
        self.image["block_device_mapping"] = json.dumps([disk | more])
        self.rig.begin(app(1, image="own"))
        self.refusing(lambda method, path, body: path == "/servers")

        self.rig.finish()

        (placeholder,) = self.access.read_as_admin
        self.assertEqual(
            [disk], json.loads(placeholder["block_device_mapping"])
        )

    def test_a_rebuild_is_a_member_s(self):
        self.apply(app(1))
        self.apply(app(1, image="own"))
        self.assertEqual(self.image["id"], self.server("w-0").image)
        self.assertEqual([], self.access.read_as_admin)

    def test_a_root_volume_is_made_by_a_member_and_its_metadata_unread(self):
        self.apply(rooted(1, image="own"))
        volume = self.project_resources.volumes[self.server("w-0").volume]
        self.assertEqual((5, ""), (volume["size"], volume["name"]))
        self.apply(rooted(1, image="own", state="detached"))

        volume["volume_image_metadata"] = {"kernel_id": "theirs"}
        self.assertIn("does not have", self.obstacle(rooted(1, image="own")))
        volume["volume_image_metadata"] = {"hw_firmware_type": "uefi"}
        self.apply(rooted(1, image="own"))

        self.assertEqual(volume["id"], self.server("w-0").volume)
        last = self.access.read_as_admin[-1]
        self.assertEqual("uefi", last["hw_firmware_type"])
        self.assert_safe_and_tidy()

    def test_an_edit_at_any_moment_reaches_no_admin(self):
        for moment in range(1000):
            self.start_again()
            self.rig.begin(app(1, image="own"))
            calls = itertools.count()

            def watch(*call, calls=calls, moment=moment):
                if next(calls) == moment:
                    self.image["kernel_id"] = "theirs"

            self.access.watch = watch
            self.rig.finish()

            read = self.access.read_as_admin
            self.assertFalse(any("kernel_id" in each for each in read))
            self.assert_safe_and_tidy()
            if "kernel_id" not in self.image:
                break
        self.assertGreater(moment, 10)

    def start_again(self):
        self.start()
        self.access = self.nova.access
        self.image = self.access.add_image("own")

    def test_a_crash_or_a_refusal_at_any_change_leaves_nothing_over(self):
        for doc in app(1, image="own"), rooted(1, image="own"):
            for fault in Crash(), Refused("no", 400):
                moment = 0
                while self.fails_at(moment, fault, doc):
                    moment += 1
                self.assertGreater(moment, 5)

    def fails_at(self, moment, fault, doc):
        self.start_again()
        self.rig.begin(doc)
        changes = []

        def watch(service, method, path):
            if method != "GET":
                changes.append(path)
                if len(changes) == moment + 1:
                    raise fault

        self.access.watch = watch
        run = self.rig.finish()

        machines = list(self.nova.machines.values())
        built = run["status"] == "completed"
        self.assertTrue(built or not isinstance(fault, Crash), run)
        self.assertEqual(built, len(machines), changes)
        if built:
            self.assertIn(machines[0].image, ("", self.image["id"]))
        self.assertEqual(
            {m.volume for m in machines if m.volume},
            set(self.project_resources.volumes),
        )
        self.assert_safe_and_tidy()
        return len(changes) > moment

    def test_an_image_is_the_cloud_s_own_if_only_operators_can_edit_it(self):
        self.image |= {"owner": "ops", "visibility": "public"}
        held = self.access.assignments["ops"] = [
            ("root", "member"),
            ("root", "admin"),
            ("glance", "service"),
        ]
        self.apply(app(1, image="own"))
        self.assertEqual({"ops"}, self.owners_read())

        held.append(("guest", "member"))
        self.access.read_as_admin.clear()
        self.apply(app(2, image="own"))
        self.assert_safe_and_tidy()

    def test_a_snapshot_of_a_volume_needs_boot_from_volume(self):
        volume = self.project_resources.add_volume("default")
        self.access.snapshots[SNAPSHOT] = {
            OWNER: "default",
            "volume_id": volume["id"],
        }
        root = {"boot_index": 0, "snapshot_id": SNAPSHOT, "volume_size": 6}
        self.image |= {"block_device_mapping": json.dumps([root])}
        self.image["bdm_v2"] = "True"

        self.assertIn(
            "set boot_from_volume", self.obstacle(app(1, image="own"))
        )
        self.assertIn("a disk of 6 GB", self.obstacle(rooted(image="own")))

    def test_what_cannot_be_done_safely_is_refused(self):
        self.apply(app(1))
        self.nova.lock(self.server("w-0"), "default")
        self.assertIn(
            "unlock it", self.obstacle(app(1, image="own"), force=True)
        )
        self.server("w-0").locked = False

        self.image["disk_format"] = "iso"
        self.assertIn(
            "only with boot_from", self.obstacle(app(2, image="own"))
        )

        self.access.own_roles = ["admin"]
        self.assertIn("the role member", self.obstacle(rooted(image="own")))
