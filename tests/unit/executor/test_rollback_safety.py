"""Unless it is forced, a rollback wipes no disk older than its plan."""

from bayplan.model.errors import Conflict
from tests.unit.executor.by_hand import ByHandCase, web
from tests.unit.service.runs.test_runs import RunCase, app

HOST = {"capacity": {"VCPU": 8, "MEMORY_MB": 8192, "DISK_GB": 100}}
FLAVORS = {
    "small": {"vcpus": 1, "ram_mb": 1024, "disk_gb": 10},
    "fast": {"vcpus": 2, "ram_mb": 1024, "disk_gb": 10},
    "roomy": {"vcpus": 1, "ram_mb": 1024, "disk_gb": 20},
}


class ConfirmedResizeTest(RunCase):
    def resize_to(self, flavor):
        hosts = {"h1": HOST, "h2": HOST}
        rig = self.start(app(1, flavor="small"), hosts, flavors=FLAVORS)
        self.assert_ends("completed", rig.apply(app(1, flavor=flavor)))
        return rig

    def test_one_that_kept_the_disk_s_size_is_resized_back(self):
        self.assert_ends("completed", self.resize_to("fast").roll_back())

        self.assertEqual(self.before.keys(), self.nova.machines.keys())

    def test_one_that_grew_the_disk_is_undone_only_by_force(self):
        rig = self.resize_to("roomy")

        self.assertRaisesRegex(
            Conflict, "delete app/w-0.*force it", rig.roll_back
        )

        self.assertEqual(self.before.keys(), self.nova.machines.keys())
        self.assert_ends("completed", rig.roll_back(force=True))


class CompletedPlanTest(ByHandCase):
    def test_a_manifest_that_only_followed_a_resize_by_hand(self):
        rig = self.start(web(flavor="small"), {"h1": HOST}, flavors=FLAVORS)
        self.server("w-0").flavor = "roomy"
        rig.tracker.sync()
        rig.apply(web(flavor="roomy", tags=["new"]))

        self.assertRaisesRegex(Conflict, "force it", rig.roll_back)

    def test_or_a_rebuild_by_hand(self):
        rig = self.start(web())
        machine = self.server("w-0")
        machine.image = "two"
        machine.actions.append({"action": "rebuild", "request_id": "theirs"})
        rig.apply(web(image="two", tags=["new"]))

        self.assertRaisesRegex(Conflict, "rebuild app/w-0", rig.roll_back)

    def test_a_group_that_grew_loses_the_very_servers_that_it_gained(self):
        for scope in "w", None:
            rig = self.start(web(3, max=6))
            self.server("w-0").state = "error"
            rig.tracker.sync()
            rig.apply(web(2, max=6), scope="w")
            older = set(self.nova.machines)
            rig.apply(web(3, max=6), scope=scope)
            self.server("w-1").state = "error"
            rig.tracker.sync()

            self.assert_ends("completed", rig.roll_back())

            self.assertEqual(older, set(self.nova.machines))


class CancelledPlanTest(ByHandCase):
    def cancel(self, manifest, after, **options):
        self.original = self.server("w-0")
        self.rig.begin(manifest, **options)
        self.rig.finish(until=lambda: after in self.rig.done())
        self.rig.run_actions.cancel(self.rig.keyed_call(), self.rig.id)
        self.assert_ends("cancelled", self.rig.finish())
        (self.replacement,) = self.nova.machines.keys() - {self.original.id}

    def test_a_replacement_stays_if_its_original_cannot_take_over(self):
        def lose_its_host():
            self.original.host = "h4"
            self.nova.set_service("h4", alive=False, forced_down=True)

        for why, harm in {
            "has been deleted": lambda: self.nova._delete(self.original),
            "is in ERROR": lambda: setattr(self.original, "state", "error"),
            "is on a host that is down": lose_its_host,
        }.items():
            rig = self.start(web())
            self.cancel(web(user_data="2"), "check w-0")
            harm()
            rig.tracker.sync()

            run = rig.roll_back()

            self.assert_ends("failed", run)
            self.assertIn(why, run["not_undone"][0])
            self.assertIn(self.replacement, self.nova.machines)
            rig.roll_back(force=True)
            self.assertNotIn(self.replacement, self.nova.machines)

    def test_the_old_manifest_keeps_the_original_though_it_is_stopped(self):
        hosts = {"h1": HOST, "h2": HOST}
        self.start(web(flavor="roomy"), hosts, flavors=FLAVORS)
        volume = self.add_volume()
        self.cancel(web(flavor="small"), "create w-0")

        self.assert_ends("completed", self.rig.apply(web(flavor="roomy")))

        self.assertEqual([self.original.id], list(self.nova.machines))
        self.assertEqual([volume], list(self.has()["volumes"]))

    def test_so_does_an_apply_after_a_cancelled_recreation(self):
        for _ in range(6):
            self.start(web())
            self.cancel(web(), "create w-0", recreate=frozenset(["w-0"]))

            self.assert_ends("completed", self.rig.apply(web()))

            self.assertEqual([self.original.id], list(self.nova.machines))

    def test_if_the_replacement_has_the_disk_only_a_rollback_returns_it(self):
        rig = self.start(web(disk=1))
        self.cancel(web(disk=1, user_data="2"), "create w-0")
        cancelled = rig.id

        refusal = rig.begin(web(disk=1))["refusal"]

        self.assertIn("roll that plan back", refusal["message"])
        rig.id = cancelled
        self.assert_ends("rolled-back", rig.roll_back())
        self.assertEqual([self.original.id], list(self.nova.machines))
