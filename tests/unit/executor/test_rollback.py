"""A rollback destroys nothing more, and says just what was lost."""

import uuid

from bayplan.model.errors import Conflict
from tests.support.fake_nova import USER
from tests.unit import builders as b
from tests.unit.service.runs.test_runs import ABSENT, RunCase, app

ERASED = "app/w-0: the rebuild erased its root disk"


def then_failing(manifest):
    """Add a group that fails to build, once all else is done."""
    last = b.group(image="bad", depends_on=["w"])
    return manifest | {"groups": manifest["groups"] | {"x": last}}


class RebuildTest(RunCase):
    def rebuilds(self):
        bodies = (body or {} for _, _, body in self.nova.calls)
        return [b["rebuild"]["imageRef"] for b in bodies if "rebuild" in b]

    def test_one_that_ends_in_error_has_erased_the_disk_all_the_same(self):
        run = self.start(app(1)).apply(app(1, image="bad"))

        self.assert_ends("rolled-back", run)
        self.assertEqual([ERASED], run["not_undone"])

    def test_the_very_image_returns_though_its_name_has_passed_on(self):
        rig = self.start(app(1))
        (machine,) = self.nova.machines.values()
        original = machine.image = str(uuid.uuid4())

        rig.apply(app(1, image="bad"))

        self.assertEqual(["bad", original], self.rebuilds())

    def test_one_that_nova_refused_is_not_undone_by_another(self):
        rig = self.start(app(1))
        self.nova.images["one"] = "newer"
        self.refusing(lambda m, p, body: "two" in str(body))

        run = rig.apply(app(1, image="two"))

        self.assertEqual(([], []), (run["not_undone"], self.rebuilds()))

    def test_one_that_the_scheduler_turned_down_needs_only_a_reboot(self):
        rig = self.start(app(1))
        self.nova.unschedulable_images.add("two")

        run = rig.apply(app(1, image="two"))

        self.assertEqual(([], ["two"]), (run["not_undone"], self.rebuilds()))
        self.assertEqual(self.before, self.nova.summary())

    def test_a_resumed_one_still_knows_the_first_image(self):
        rig = self.start(app(1))
        rig.apply(app(1, image="bad", on_failure="pause"))
        rig.run_actions.resume(rig.keyed_call(), rig.id)
        rig.finish()

        self.assertEqual([ERASED], rig.roll_back()["not_undone"])
        self.assertEqual(self.before, self.nova.summary())


class KeepingTest(RunCase):
    def test_a_replacement_stays_if_its_original_cannot_be_made_again(self):
        # Only the digest of its user data is on record.
        rig = self.start(
            hosts=b.hosts(2, 1),
            servers=[b.server("app/w-0", "h1", "c2")],
            deployments=[app(1, user_data_sha256="0" * 64)],
        )

        run = rig.apply(then_failing(app(1, user_data="2")))

        (heir,) = self.nova.machines.values()
        self.assertIn(f"{heir.id} stays in its place", run["not_undone"][0])

    def test_a_kept_volume_outlives_a_return_that_fails_at_the_last(self):
        rig = self.start(app(1, boot_from_volume=True))
        volumes = set(self.nova.volumes)
        rig.apply(app(1, boot_from_volume=True, state="detached"))
        self.refusing(lambda m, p, body: "os-stop" in body and self.once())

        run = rig.apply(app(1, boot_from_volume=True, state="stopped"))

        self.assert_ends("rolled-back", run)
        self.assertEqual(
            ({}, volumes), (self.nova.machines, self.nova.volumes)
        )

    def test_a_create_that_fails_once_its_server_is_built_removes_it(self):
        rig = self.start()
        self.refusing(lambda m, p, body: "os-stop" in body)

        rig.apply(app(1, state="stopped", on_failure="pause"))

        self.assertEqual({}, self.nova.machines)

    def test_a_second_rollback_removes_what_the_first_had_half_made(self):
        rig = self.start(app(1, state="stopped"))
        first = self.nova.of("app/w-0")[0].id
        self.refusing(
            lambda method, path, body: (
                "os-stop" in body
                or body.get("server", {}).get("user_data")
                or (method == "DELETE" and first not in path)
            )
        )
        abrupt = {"strategy": "delete-first"}
        run = rig.apply(app(1, user_data="2", update=abrupt))
        self.assert_ends("failed", run)
        self.relent()

        self.assert_ends("rolled-back", rig.roll_back())

        self.assertEqual([("w-0", "stopped")], self.states())

    def test_a_cold_migration_that_was_never_confirmed_is_reverted(self):
        hosts = {zone: b.host(zone=zone) for zone in "ab"}
        rig = self.start(app(1, state="stopped", zones=["a"]), hosts)
        self.refusing(lambda m, p, body: "confirmResize" in body)

        run = rig.apply(app(1, state="stopped", zones=["b"]))

        self.assert_ends("rolled-back", run)
        self.assertEqual(self.before, self.nova.summary())

    def test_a_second_rollback_takes_a_resized_server_the_rest_of_the_way(
        self,
    ):
        rig = self.start(app(1))
        self.refusing(
            lambda m, p, body: (
                "os-migrateLive" in body
                or body.get("rebuild", {}).get("imageRef") == "two"
            )
        )
        # So that Nova's own choice, on the way back, is another host.
        self.nova.rejecting.add(self.nova.of("app/w-0")[0].host)
        self.assert_ends("failed", rig.apply(app(1, flavor="c3", image="two")))
        self.relent()
        self.nova.rejecting.clear()

        self.assert_ends("rolled-back", rig.roll_back())

        self.assertEqual(self.before, self.nova.summary())

    def test_a_delete_that_nova_took_and_never_finished_is_told_of(self):
        rig = self.start(app(1), b.hosts(2))
        (server,) = self.nova.machines.values()
        self.nova.watch = lambda: vars(server).update(
            task=None, finish=None, state="error"
        )

        run = rig.apply(app(1, user_data="2"))

        self.assertEqual(
            [f"app/w-0: the delete of {server.id} failed partway"],
            run["not_undone"],
        )

    def test_metadata_tags_and_a_pause_that_were_not_ours_return(self):
        rig = self.start(app(1))
        (server,) = self.nova.machines.values()
        server.metadata["a"], server.tags = "theirs", ["t"]
        before = dict(server.metadata), ["t"], "paused"
        rig.apply(then_failing(app(1, metadata={"a": "ours"}, tags=["t"])))
        server.state = "paused"

        self.assert_ends("rolled-back", rig.apply(then_failing(app(1))))

        self.assertEqual(before, (server.metadata, server.tags, server.state))

    def once(self):
        self.relent()
        return True


class AfterwardsTest(RunCase):
    def test_a_completed_adoption_is_not_undone_by_deleting_the_server(self):
        rig = self.start(servers=[b.server("pet", "h2", "c2")])
        rig.apply(app(1, servers={0: {"adopt": "pet"}}))

        self.assertRaises(Conflict, rig.roll_back)

    def test_nor_is_a_first_manifest_for_servers_that_were_there(self):
        rig = self.start(servers=[b.server("app/w-0", "h2", "c2")])
        (machine,) = self.nova.machines.values()
        machine.user, machine.tags = USER, ["bayplan:forgotten.1"]
        rig.apply(app(2))

        self.assertRaises(Conflict, rig.roll_back)

    def test_but_a_first_manifest_that_built_them_all_is(self):
        rig = self.start(app(2))

        self.assert_ends("completed", rig.roll_back())

        self.assertEqual({}, self.nova.machines)

    def test_a_protection_added_since_is_not_rolled_back_unseen(self):
        rig = self.start(app(1))
        rig.apply(app(1, user_data="2"))
        replacing = rig.id
        rig.apply(app(1, user_data="2", protected=True))
        rig.id = replacing

        self.assertRaises(Conflict, rig.roll_back)

    def test_a_protected_server_that_a_cancelled_plan_built_needs_force(self):
        rig = self.start()
        rig.apply(then_failing(app(1, protected=True, on_failure="pause")))
        rig.run_actions.cancel(rig.keyed_call(), rig.id)

        self.assertRaises(Conflict, rig.roll_back)
        self.assert_ends("rolled-back", rig.roll_back(force=True))

    def test_a_kept_volume_returns_though_its_image_is_gone(self):
        rig = self.start(app(1, boot_from_volume=True))
        rig.apply(app(1, boot_from_volume=True, state="detached"))
        del self.nova.images["one"]

        self.assert_ends("completed", rig.apply(app(1, boot_from_volume=True)))

    def test_user_data_outlives_the_rollback_of_a_plan_that_never_began(self):
        rig = self.start()
        rig.begin(app(1, user_data="1"))
        rig.begin(ABSENT)
        rig.run_actions.cancel(rig.keyed_call(), rig.id)
        rig.finish()

        rig.roll_back()

        (record,) = rig.state.deployments.values()
        self.assertEqual(["1"], list(record.deployment.user_data.values()))
