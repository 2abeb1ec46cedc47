"""Nothing passes from a server whose host is silent but not forced down."""

from bayplan.formats import plan as plan_format
from bayplan.formats import snapshot
from bayplan.model.errors import InvalidInput
from tests.unit import builders as b
from tests.unit.executor.by_hand import ByHandCase, web
from tests.unit.executor.with_resources import on
from tests.unit.service.runs.test_runs import ABSENT

SILENT = "is silent but not forced down"


class FencingCase(ByHandCase):
    def fall_silent(self, sync=True):
        self.host = self.server("w-0").host
        self.nova.set_service(self.host, alive=False)
        if sync:
            self.rig.tracker.sync()

    def force_down(self):
        self.nova.set_service(self.host, forced_down=True)
        self.rig.tracker.sync()


class PlanningTest(FencingCase):
    def test_a_disk_passes_only_once_the_host_is_forced_down(self):
        self.start(web(disk=5))
        disks = self.disks()
        self.fall_silent()

        said = self.refusal(web(disk=5, user_data="new"))
        told = plan_format.for_tenant(self.rig.answer)["refusal"]
        self.force_down()
        self.apply(web(disk=5, user_data="new"))

        self.assertIn(f"set --down {self.host} nova-compute", said)
        self.assertEqual("fencing", told["code"])
        self.assertNotIn(self.host, told["message"])
        self.assertEqual(disks, self.disks())

    def test_it_is_refused_even_before_the_tracker_knows(self):
        self.start(web(disk=5))
        self.fall_silent(sync=False)

        self.assertIn(SILENT, self.refusal(web(disk=5, user_data="new")))

    def test_no_route_and_no_force_gets_round_it(self):
        for settings, add in (
            ({"disk": 5}, None),
            ({"networks": on("reserved")}, None),
            ({}, self.add_volume),
            ({}, self.add_port),
            ({}, self.add_network),
            ({}, self.add_floating_ip),
        ):
            self.start(web(**settings))
            if add:
                add()
            self.fall_silent()
            same = web(**settings)
            self.assertIn(
                SILENT,
                self.refusal(same, recreate=frozenset(["w-0"]), force=True),
            )
            for manifest in web(0, **settings), ABSENT:
                self.assertIn(SILENT, self.refusal(manifest, force=True))

    def test_a_server_with_nothing_to_pass_on_is_replaced(self):
        self.start(web())
        self.add_group()
        had = self.has()
        self.fall_silent()

        self.apply(web(user_data="new"))

        self.assertEqual(had, self.has())

    def test_all_that_was_attached_follows_from_a_host_that_is_fenced(self):
        self.start(web())
        self.add_all()
        self.add_network()
        had = self.has()
        self.fall_silent()
        self.force_down()

        self.apply(web(user_data="new"))

        self.assertEqual(had, self.has())

    def test_nor_does_it_pass_from_a_server_that_its_owner_deleted(self):
        self.start(web(disk=5))
        disks = self.disks()
        self.fall_silent()
        self.nova.send(
            "default", "DELETE", f"/servers/{self.server('w-0').id}", None
        )
        self.rig.tracker.sync()

        error = self.assertRaises(InvalidInput, self.rig.begin, web(disk=5))
        self.assertIn("was deleted while its host was silent", str(error))
        self.apply(ABSENT)
        heir = b.group(
            1,
            "c2",
            image="one",
            networks=["net"],
            disk=5,
            servers={0: {"volume": disks["w-0"][0]}},
        )
        self.assertRaises(InvalidInput, self.rig.begin, b.manifest(z=heir))
        self.force_down()
        self.apply(web(disk=5))

        self.assertEqual(disks, self.disks())

    def test_whatever_that_server_was_called(self):
        self.start(web(disk=5))
        self.fall_silent()
        machine = self.server("w-0")
        machine.name = "ledger"
        self.nova.send("default", "DELETE", f"/servers/{machine.id}", None)
        self.rig.tracker.sync()

        error = self.assertRaises(InvalidInput, self.rig.begin, web(disk=5))
        self.assertIn("was deleted while its host was silent", str(error))

    def test_a_snapshot_tells_a_silent_host_from_a_fenced_one(self):
        self.start(web())
        self.fall_silent()

        def silent():
            doc = snapshot.write(self.rig.tracker.snapshot())
            return snapshot.read(doc).fleet[self.host].silent

        self.assertTrue(silent())
        self.force_down()
        self.assertFalse(silent())


class StepTest(FencingCase):
    def test_a_host_that_falls_silent_after_the_planning_stops_the_step(self):
        for update in {}, {"strategy": "delete-first"}:
            rig = self.start(web(disk=5, state="stopped", update=update))
            self.add_all()
            had = self.has()
            rig.begin(
                web(disk=5, state="stopped", update=update, user_data="x"),
                force=True,
            )
            self.fall_silent(sync=False)

            run = rig.finish()

            self.assertIn(SILENT, run["failure"]["message"])
            self.assertNotIn(self.host, run["failure"]["message"])
            self.assertEqual(([], had), (self.nova.abandoned, self.has()))

    def test_a_rollback_takes_nothing_back_from_a_silent_host(self):
        rig = self.start(web(disk=5), b.hosts(2, 2))
        original = self.server("w-0")
        rig.begin(web(disk=5, user_data="new"), skip_drain=True)
        rig.finish(until=lambda: "create w-0" in rig.done())
        (new,) = (m for m in self.nova.of("app/w-0") if m is not original)
        self.host = new.host
        self.nova.set_service(new.host, alive=False)

        run = rig.roll_back()

        self.assertIn(SILENT, " ".join(run["not_undone"]))
        self.assertEqual([], self.project_resources.volumes_of(original.id))
        self.force_down()
        self.assert_ends("rolled-back", rig.roll_back())
        self.assertEqual(
            1, len(self.project_resources.volumes_of(original.id))
        )


class StuckTest(FencingCase):
    def stick(self):
        """Its host never got the request."""
        self.server("w-0").task = "deleting"
        self.host = self.server("w-0").host

    def test_it_is_deleted_again_once_its_host_is_down(self):
        rig = self.start(web())
        self.stick()
        rig.begin(ABSENT)
        rig.on_pause = lambda: self.nova.set_service(self.host, alive=False)

        self.assert_ends("completed", rig.finish())

        self.assertEqual({}, self.nova.machines)

    def test_with_a_disk_it_waits_for_the_host_to_be_forced_down(self):
        rig = self.start(web(disk=5))
        self.add_volume(doomed=True)
        self.stick()
        rig.begin(ABSENT)
        rig.on_pause = lambda: self.nova.set_service(self.host, alive=False)

        run = rig.finish()
        rig.on_pause = lambda: None
        self.force_down()
        self.apply(ABSENT)

        self.assertEqual("failed", run["status"])
        self.assertIn(SILENT, run["failure"]["message"])
        self.assertEqual(
            ({}, []), (self.nova.machines, self.project_resources.erased)
        )

    def test_on_a_host_that_is_up_force_clears_its_task(self):
        self.start(web())
        self.stick()

        run = self.apply(ABSENT, "failed")
        self.apply(ABSENT, force=True)

        self.assertIn("for it to be deleted", run["failure"]["message"])
        self.assertEqual({}, self.nova.machines)
