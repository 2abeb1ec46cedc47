"""Stories of servers that were changed by hand, and of what a plan does."""

from bayplan.formats import deployment as deployment_format
from bayplan.formats import plan as plan_format
from bayplan.formats.text import plans as plan_text
from bayplan.formats.text import runs as run_text
from bayplan.model.deployment import DeploymentKey
from bayplan.planner.update.diff import drift_detection
from tests.unit import builders as b
from tests.unit.executor.with_resources import FurnishedCase
from tests.unit.service.runs.test_runs import app

KEY = DeploymentKey("default", "app")
FLAVORS = {
    "thin": {"vcpus": 2, "ram_mb": 2048, "disk_gb": 10},
    "wide": {"vcpus": 3, "ram_mb": 2048, "disk_gb": 10},
    "thick": {"vcpus": 2, "ram_mb": 2048, "disk_gb": 40},
    "thickest": {"vcpus": 2, "ram_mb": 2048, "disk_gb": 80},
}
HOSTS = {f"h{n}": b.host(8, capacity={"DISK_GB": 999}) for n in range(1, 5)}


class DriftCase(FurnishedCase):
    def given(self, manifest):
        self.manifest = manifest
        self.start(manifest, HOSTS, flavors=FLAVORS)
        return next(iter(self.nova.of("app/w-0")), None)

    def rebuild_by_hand(self, machine, image):
        machine.image = image
        machine.actions.append({"action": "rebuild", "request_id": "by-hand"})

    def drift(self, manifest=None):
        """Apply, and return the drift of the plan."""
        self.rig.apply(manifest or self.manifest)
        return [
            (d["name"], d["expected"], d["found"], d["way"], d["recreate"])
            for d in self.rig.answer["drift"]
        ]

    def shown(self):
        cloud = self.rig.planner.cloud_with_resources(KEY)
        found = drift_detection.of_deployment(
            cloud, cloud.ledger.deployments[KEY]
        )
        return [(each.member.name, each.name) for each in found]

    def assert_is_fixed(self, *expected):
        self.rig.tracker.sync()
        self.assertEqual([("w-0", each[0]) for each in expected], self.shown())
        self.assertEqual(list(expected), self.drift())
        self.assertEqual([], self.shown())
        self.assertEqual(self.before.keys(), self.everything().keys())

    def assert_stays(self, *expected):
        summary = self.nova.summary()
        self.assertEqual(list(expected), self.drift())
        self.assertEqual("unchanged", self.rig.answer["outcome"])
        self.assertFalse(self.rig.answer["changed"])
        self.assertEqual(summary, self.nova.summary())
        self.assertEqual([("w-0", each[0]) for each in expected], self.shown())

    def everything(self):
        return self.nova.summary()


class FixedTest(DriftCase):
    def test_metadata_and_tags_that_the_manifest_names(self):
        machine = self.given(app(1, metadata={"role": "db"}, tags=["prod"]))
        machine.metadata |= {"role": "web", "owner": "finance"}
        machine.tags = ["backup"]

        self.assert_is_fixed(
            ("metadata", {"role": "db"}, {"role": "web"}, "in-place", None),
            ("tags", ["prod"], [], "in-place", None),
        )
        self.assertEqual("finance", machine.metadata["owner"])
        self.assertEqual(["backup", "prod"], machine.tags)

    def test_an_interface_that_was_taken_away(self):
        machine = self.given(app(1, networks=["net"]))
        (port,) = self.project_resources.ports_of(machine.id)
        self.project_resources.unplug(machine, port["id"])

        self.assert_is_fixed(("networks", ["net"], [], "in-place", None))

    def test_a_persistent_disk_that_was_detached(self):
        machine = self.given(app(1, disk=1))
        (volume,) = self.project_resources.volumes
        self.project_resources.detach(volume)

        self.assert_is_fixed(("volumes", [volume], [], "in-place", None))
        self.assertEqual(1, len(self.project_resources.volumes_of(machine.id)))

    def test_error_gets_a_reboot(self):
        self.given(app(1)).state = "error"

        self.assert_is_fixed(("state", "started", "error", "restart", None))

    def test_a_flavor_is_resized_back_though_its_group_would_replace(self):
        policy = {"replace": True}
        self.given(app(1, flavor="thin", update=policy)).flavor = "wide"

        self.assert_is_fixed(("flavor", "thin", "wide", "resize", None))

    def test_so_a_rule_that_was_broken_by_hand_is_fixed_by_a_move(self):
        apart = b.rule("anti-affinity", "w")
        machine = self.given(app(2, apart, update={"replace": True}))
        machine.host = self.server("w-1").host

        self.apply(self.manifest)

        self.assertEqual(self.before.keys(), self.nova.machines.keys())

    def test_a_security_group_comes_back_beside_the_one_added_by_hand(self):
        machine = self.given(
            app(1, networks=["net"], security_groups=["open"])
        )
        (port,) = self.project_resources.ports_of(machine.id)
        port["security_groups"] = ["default"]

        self.assertEqual(
            [("security_groups", ["open"], ["default"], "in-place", None)],
            self.drift(),
        )
        self.assert_stays(
            ("security_groups", ["open"], ["default", "open"], "nothing", None)
        )


class StayingTest(DriftCase):
    def test_a_larger_disk_stays_until_its_server_is_recreated(self):
        self.given(app(1, flavor="thin")).flavor = "thick"

        self.assert_stays(("flavor", "thin", "thick", "nothing", "w-0"))
        text = "\n".join(plan_text.plan(self.rig.answer))
        self.assertIn("app: unchanged, with drift", text)
        self.assertIn("--recreate w-0", text)

        self.apply(self.manifest, recreate={"w-0"})
        self.assertEqual("thin", self.server("w-0").flavor)

    def test_also_through_other_changes_and_a_plan_that_was_cancelled(self):
        machine = self.given(app(2, flavor="thin"))
        machine.flavor = "thickest"
        self.rig.begin(app(2, flavor="thin", tags=["new"]))
        self.rig.finish(until=lambda: "update w-0" in self.rig.done())
        self.rig.run_actions.cancel(self.rig.keyed_call(), self.rig.id)
        self.rig.finish()

        self.apply(app(2, flavor="thin"))
        self.apply(app(2, flavor="thick"))

        self.assertIs(machine, self.server("w-0"))
        self.assertEqual("thick", self.server("w-1").flavor)

    def test_but_a_manifest_that_asks_for_a_smaller_disk_gets_it(self):
        self.given(app(1, flavor="thick")).flavor = "thickest"

        self.apply(app(1, flavor="thin"))

        self.assertEqual("thin", self.server("w-0").flavor)

    def resize_by_hand(self, flavor):
        machine = self.given(app(1, flavor="thin"))
        self.nova.move_by_hand(machine, flavorRef=flavor)
        self.rig.tracker.sync()
        return machine

    def test_a_resize_by_hand_is_left_for_its_owner_to_confirm(self):
        for flavor in "wide", "thick":
            machine = self.resize_by_hand(flavor)

            self.assert_stays(
                ("flavor", "thin", flavor, "nothing", None),
                ("state", "started", "resized", "nothing", None),
            )
            self.apply(app(2, flavor="thin"))
            self.assertEqual("resized", machine.state)

    def test_and_holds_up_any_change_to_that_server(self):
        self.resize_by_hand("wide")

        for change in {"tags": ["new"]}, {"state": "stopped"}:
            plan = self.rig.begin(app(1, flavor="thin", **change))

            self.assertIn("confirm or revert", plan["undecided"]["message"])

    def test_it_is_left_even_if_the_manifest_follows_it(self):
        machine = self.resize_by_hand("thick")

        self.rig.apply(app(1, flavor="thick"))

        self.assertEqual(("thick", "resized"), (machine.flavor, machine.state))

    def test_a_disk_whose_metadata_was_wiped_is_not_made_again(self):
        self.given(app(1, disk=1))
        (volume,) = self.project_resources.volumes.values()
        volume["metadata"] = {}

        self.assert_stays()
        self.apply(app(1, disk=1, user_data="new"))

        (attached,) = self.project_resources.volumes_of(self.server("w-0").id)
        self.assertEqual(
            [attached], list(self.project_resources.volumes.values())
        )
        self.assertEqual([], self.drift(app(1, disk=1, user_data="new")))

    def test_a_detached_root_volume_outlasts_a_name_written_as_a_uuid(self):
        rooted = {"flavor": "thin", "boot_from_volume": True}
        machine = self.given(app(1, **rooted))
        source = {"image_id": "its-uuid", "image_name": "one"}
        root = self.project_resources.add_volume(
            "default", volume_image_metadata=source
        )
        machine.volume = root["id"]
        self.project_resources.attach(machine, root["id"])
        self.apply(app(1, state="detached", **rooted))

        self.nova.images["its-uuid"] = "its-uuid"
        self.apply(app(1, image="its-uuid", **rooted))

        self.assertEqual(root["id"], self.server("w-0").volume)

    def test_another_image_stays(self):
        self.rebuild_by_hand(self.given(app(1)), "two")

        self.assert_stays(("image", "one", "two", "nothing", "w-0"))

    def test_and_a_manifest_that_follows_it_rebuilds_nothing(self):
        self.rebuild_by_hand(self.given(app(1)), "two")

        self.assertEqual([], self.drift(app(1, image="two")))
        self.assertEqual([], self.rig.answer["steps"])

    def test_an_image_that_was_only_renamed_is_no_drift(self):
        self.given(app(1)).image = "one-of-last-year"

        self.assert_stays()

    def test_what_was_attached_by_hand_is_listed(self):
        machine = self.given(app(1, networks=["net"]))
        volume = self.project_resources.add_volume("default")["id"]
        self.project_resources.attach(machine, volume)
        self.project_resources.plug(machine, network="net")

        self.assert_stays(
            ("networks", ["net"], ["net", "net"], "nothing", None),
            ("volumes", [], [volume], "nothing", None),
        )

    def test_a_root_volume_whose_size_is_now_written_out(self):
        rooted = {"flavor": "thin", "boot_from_volume": True}
        self.given(app(1, **rooted))

        self.assertEqual([], self.drift(app(1, volume_gb=10, **rooted)))
        self.assertEqual([], self.rig.answer["steps"])


class ShowTest(DriftCase):
    def test_the_text_lists_drift_and_is_not_healthy(self):
        self.rebuild_by_hand(self.given(app(1)), "two")
        cloud = self.rig.planner.cloud_with_resources(KEY)
        found = drift_detection.of_deployment(
            cloud, cloud.ledger.deployments[KEY]
        )

        doc = deployment_format.write(cloud, KEY, drift=list(found))
        text = "\n".join(run_text.deployment(doc))

        self.assertRegex(text, "health +drifted")
        self.assertRegex(text, "app/w-0 +image +one +two +stays; --recreate")


class VictimsTest(DriftCase):
    def test_each_is_named_with_its_uuid_and_for_operators_its_host(self):
        self.given(app(2))
        machine = self.server("w-1")
        machine.name = "the-ledger"

        answer = self.rig.begin(app(2), recreate={"w-1"})

        def row(doc):
            (line,) = (x for x in plan_text.plan(doc) if machine.id in x)
            return line.split()

        named = ["replace", "app/w-1", "the-ledger", machine.id]
        self.assertEqual([*named, machine.host], row(answer))
        self.assertEqual([*named, "-"], row(plan_format.for_tenant(answer)))
