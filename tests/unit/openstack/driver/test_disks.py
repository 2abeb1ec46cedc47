"""Stories of persistent disks, in none of which data is lost unasked."""

import copy
import itertools

from bayplan.model.errors import Conflict, InvalidInput, NotFound, Unavailable
from bayplan.openstack.api import Refused
from tests.support.fake_neutron_cinder import OWNER
from tests.unit import builders as b
from tests.unit.executor.rig import Crash
from tests.unit.executor.with_resources import FurnishedCase, on
from tests.unit.service.runs.test_faults import Fault
from tests.unit.service.runs.test_runs import ABSENT, app


class DiskTest(FurnishedCase):
    def test_it_is_detached_before_the_replacement_takes_it(self):
        self.start(app(1, disk={"size_gb": 5, "type": "ssd"}))

        self.apply(app(1, disk=5, user_data="new"))

        self.assertEqual(
            ["drain", "stop", "detach", "create", "check", "delete"],
            [line.split()[0] for line in self.rig.done()],
        )
        self.assertEqual(self.before[2], self.disks())
        (volume,) = self.project_resources.volumes.values()
        self.assertEqual((5, "ssd"), (volume["size"], volume["volume_type"]))

    def test_it_grows_in_place_and_never_shrinks(self):
        self.start(app(2, disk=5))

        self.apply(app(2, disk=8))

        self.assertEqual(self.before, self.everything())
        self.assertEqual(
            {8}, {v["size"] for v in self.project_resources.volumes.values()}
        )
        self.assertIn("never shrinks", self.refusal(app(2, disk=7)))
        self.assertIn(
            "Retype", self.refusal(app(2, disk={"size_gb": 8, "type": "ssd"}))
        )

    def test_a_rollback_leaves_it_grown_and_the_old_manifest_still_holds(self):
        self.start(app(1, disk=5))

        run = self.apply(
            app(1, disk=8, user_data="x", image="bad"), "rolled-back"
        )

        self.assertEqual(
            ["app/w-0: its disk has grown to 8 GB"], run["not_undone"]
        )
        self.assertEqual(self.before, self.everything())
        self.assertFalse(self.rig.begin(app(1, disk=5))["changed"])

    def test_scaling_in_keeps_it_and_scaling_out_takes_it_back(self):
        self.start(app(2, disk=5))

        self.apply(app(1, disk=5))
        self.assertEqual(["w-1"], self.orphans())
        self.apply(app(2, disk=5))

        self.assertEqual((self.before[2], []), (self.disks(), self.orphans()))
        self.assertIn(
            "takes back the orphaned", self.rig.answer["warnings"][-1]
        )

    def test_another_server_can_be_given_an_orphan(self):
        self.start(app(1, disk=5))
        self.apply(ABSENT)
        (uuid,) = self.project_resources.volumes

        def heir(volume, image="one"):
            servers = {3: {"volume": volume}}
            return b.manifest(
                z=b.group(1, "c2", image=image, disk=5, servers=servers)
            )

        self.assertRaises(InvalidInput, self.rig.begin, heir("another"))
        self.apply(heir(uuid, "bad"), "rolled-back")
        self.assertEqual(["w-0"], self.orphans())
        self.apply(heir(uuid))

        self.assertEqual({"z-3": [uuid]}, self.disks())

    def test_only_removing_storage_deletes_it(self):
        self.start(app(3, disk=5))
        self.server("w-2").doomed.update(self.disks()["w-2"])

        self.apply(app(2, disk=5))
        self.assertEqual([], self.project_resources.erased)
        self.apply(app(1, disk=5), remove_storage=True)
        self.assertEqual(self.before[2]["w-1"], self.project_resources.erased)
        self.apply(ABSENT, remove_storage=True)

        self.assertEqual({}, self.project_resources.volumes)
        self.assertEqual({}, self.rig.state.deployments)

    def test_a_protected_group_s_storage_needs_force_too(self):
        self.start(app(1, disk=5, protected=True))

        said = self.refusal(app(1, protected=True), remove_storage=True)

        self.assertIn("w is protected", said)

    def test_a_disk_is_added_hot_and_taken_away_cold(self):
        self.start(app(1))

        self.apply(app(1, disk=5))
        self.assertEqual(["provide-volume w-0", "attach w-0"], self.rig.done())
        self.apply(app(1))

        self.assertEqual(
            ["drain", "stop", "detach", "start", "check", "keep-volume"],
            [line.split()[0] for line in self.rig.done()],
        )
        self.assertEqual(
            (self.before, ["w-0"]), (self.everything(), self.orphans())
        )

    def test_a_rollback_pulls_no_disk_from_under_a_running_guest(self):
        self.start(app(1))
        more = app(1, disk=5)
        more["groups"]["z"] = b.group(1, "c2", image="bad", depends_on="w")

        run = self.apply(more, "rolled-back")

        self.assertEqual(
            ["app/w-0: it keeps its new disk, which its guest may be using"],
            run["not_undone"],
        )
        self.assertEqual((1, []), (len(self.disks()["w-0"]), self.orphans()))
        self.apply(app(1))
        self.assertEqual(["w-0"], self.orphans())

    def test_a_server_is_shut_down_before_it_is_deleted_with_a_disk_on(self):
        self.start(app(1, disk=5))
        machine = self.server("w-0")

        self.apply(ABSENT)

        self.assertEqual("stopped", machine.state)

    def test_a_delete_is_resumed_as_its_server_disappears(self):
        rig = self.start(app(1, disk=5, state="stopped"))
        rig.begin(ABSENT)
        self.nova.intercept = Fault(1, Crash(), after=True)

        self.assert_ends("completed", rig.finish())

        self.assertEqual(["w-0"], self.orphans())

    def test_one_that_was_given_away_is_left_alone(self):
        for erasing in (True, False):
            self.start(app(1, disk=5))
            self.apply(app(1, disk=5, state="detached"))
            (volume,) = self.project_resources.volumes.values()
            volume[OWNER] = "another"
            before = copy.deepcopy(self.project_resources.volumes)

            self.apply(ABSENT, remove_storage=erasing)

            self.assertEqual(before, self.project_resources.volumes)

    def test_one_that_is_detached_and_unmarked_is_known_by_its_uuid(self):
        self.start(app(1, disk=5))
        (volume,) = self.project_resources.volumes.values()
        self.project_resources.detach(volume["id"])
        volume["metadata"] = {}

        self.apply(app(1, disk=6))
        self.assertEqual({"w-0": [volume["id"]]}, self.disks())
        self.apply(ABSENT)

        self.assertEqual(["w-0"], self.orphans())

    def test_a_detached_server_takes_back_nothing_of_another_project_s(self):
        self.start(app(1))
        volume = self.project_resources.add_volume("default", metadata={})
        self.project_resources.attach(self.server("w-0"), volume["id"])
        self.apply(app(1, state="detached"))
        volume[OWNER] = "another"

        run = self.apply(app(1), "rolled-back")

        self.assertIn("has been given away", run["failure"]["message"])
        self.assertEqual([], volume["attachments"])

    def test_a_restored_backup_is_not_taken_for_the_disk_itself(self):
        self.start(app(1, disk=5))
        self.apply(app(1, disk=5, state="detached"))
        marks = {"bayplan:server": "app/w-0"}
        self.project_resources.add_volume("default", size=5, metadata=marks)

        self.apply(app(1, disk=5))

        self.assertEqual(self.before[2], self.disks())

    def test_an_orphan_that_another_plan_has_taken_is_not_taken_too(self):
        self.start(app(1, disk=5))
        self.apply(ABSENT)
        (volume,) = self.project_resources.volumes.values()
        self.rig.begin(app(1, disk=5))
        volume["metadata"] = {"bayplan:server": "rival/db-0"}

        self.assert_ends("rolled-back", self.rig.finish())

        self.assertEqual({"bayplan:server": "rival/db-0"}, volume["metadata"])

    def test_storage_that_another_server_has_is_not_removed(self):
        self.start(app(1, disk=5), servers=[b.server("reader", "h1")])
        self.apply(ABSENT)
        (uuid,) = self.project_resources.volumes
        self.project_resources.attach(self.nova.machines["reader"], uuid)

        said = self.refusal(ABSENT, remove_storage=True)

        self.assertIn("is attached to the server reader", said)

    def test_a_rollback_keeps_even_a_new_one(self):
        self.start()

        run = self.apply(app(1, disk=5, image="bad"), "rolled-back")

        self.assertEqual(
            ["app/w-0: its new volume is kept, as an orphan"],
            run["not_undone"],
        )
        (uuid,) = self.project_resources.volumes
        self.rig.driver.purge("default", uuid)
        self.assertEqual([uuid], self.project_resources.erased)

    def test_one_that_is_in_use_cannot_be_purged(self):
        self.start(app(1, disk=5))
        (uuid,) = self.project_resources.volumes

        self.assertRaises(NotFound, self.rig.driver.purge, "default", uuid)

    def test_cinder_s_reason_for_keeping_an_orphan_is_passed_on(self):
        self.start(app(1, disk=5))
        self.apply(ABSENT)
        self.refusing(lambda method, *_: method == "DELETE", 400)

        error = self.assertRaises(
            Conflict,
            self.rig.driver.purge,
            "default",
            *self.project_resources.volumes,
        )

        self.assertIn("Not allowed", str(error))

    def test_one_that_was_deleted_by_hand_is_made_anew_with_a_warning(self):
        self.start(app(1, disk=5))
        self.project_resources.volumes.clear()

        self.apply(app(1, disk=5))

        self.assertIn("has been deleted", self.rig.answer["warnings"][-1])
        self.assertEqual(1, len(self.disks()["w-0"]))

    def test_a_quota_that_is_too_small_stops_it_before_anything_is_made(self):
        self.start()
        self.project_resources.volume_quota = 1

        error = self.assertRaises(InvalidInput, self.rig.begin, app(2, disk=5))

        self.assertIn(
            "2 more volumes, and the project's quota has 1", str(error)
        )

    def test_where_the_cloud_requires_it_a_disk_ties_its_server_to_a_zone(
        self,
    ):
        hosts = b.hosts(8, 8, 8)
        for host, zone in zip(hosts.values(), "abb", strict=True):
            host["topology"] = {"zone": zone}
        self.start(
            app(1, disk=5, zones=["b"]),
            hosts,
            policy={"cross_az_attach": False},
        )
        (volume,) = self.project_resources.volumes.values()
        self.assertEqual("b", volume["availability_zone"])

        self.assertIn(
            "ties it to b", self.refusal(app(1, disk=5, zones=["a"]))
        )
        for change in (
            {"user_data": "new"},
            {"user_data": "new", "flavor": "c3"},
        ):
            self.apply(app(1, disk=5, **change))
            self.assertEqual(
                "b", hosts[self.server("w-0").host]["topology"]["zone"]
            )


class FaultTest(FurnishedCase):
    """One update that does everything, with a fault at each call in turn."""

    def update(self, count, **more):
        listed = on("192.0.2.10-192.0.2.12")
        front = {
            "flavor": "c2",
            "image": "one",
            "networks": ["net"],
            "listeners": [{"port": 80, "protocol": "tcp", "members": ["w"]}],
        }
        return app(count, networks=listed, **more) | {
            "balancers": {"front": front}
        }

    def runs(self, error, after):
        for nth in itertools.count(1):
            self.start(self.update(1, disk=5))
            self.rig.begin(self.update(2, disk=6, user_data="new"))
            self.nova.intercept = fault = Fault(nth, error, after)
            run = self.rig.finish()
            if not fault.struck:
                self.assertGreater(nth, 10)
                return
            self.assertEqual([], self.project_resources.erased)
            yield run

    def test_after_a_crash_or_a_lost_answer_nothing_is_made_twice(self):
        for error, after in (
            (Crash(), True),
            (Unavailable("timed out"), True),
        ):
            for run in self.runs(error, after):
                self.assert_ends("completed", run)
                self.assertEqual(self.before[2]["w-0"], self.disks()["w-0"])
                self.assertEqual(
                    (["192.0.2.10"], 3, 2),
                    (
                        self.addresses()["w-0"],
                        len(self.project_resources.ports),
                        len(self.project_resources.volumes),
                    ),
                )

    def test_after_a_failure_the_original_has_its_disk_and_address_back(self):
        for run in self.runs(Refused("", 403, "Policy forbids it"), False):
            if run["status"] == "failed":
                self.assertEqual("delete", run["failure"]["action"])
                continue
            self.assert_ends("rolled-back", run)
            self.assertEqual(self.before, self.everything())
            self.assertEqual(2, len(self.project_resources.ports))
