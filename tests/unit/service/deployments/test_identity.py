"""Stories of servers that carry a member's id, and may not be that member."""

import copy
import dataclasses

from bayplan.model.deployment import DeploymentKey
from bayplan.model.errors import Unavailable
from bayplan.store import documents
from bayplan.store.records import Change
from bayplan.tracker.source import CellDown
from tests.support.fake_nova import Machine
from tests.unit import builders as b
from tests.unit.executor.rig import Rig
from tests.unit.planner.moves.story import repair
from tests.unit.service.runs.test_runs import ABSENT, RunCase, app

KEY = DeploymentKey("default", "app")


class IdentityCase(RunCase):
    def copied(self, name, key="copy"):
        """As a restore from a backup, which keeps metadata and tags."""
        original = self.nova.of(f"app/{name}")[0]
        self.nova.machines[key] = dataclasses.replace(
            copy.deepcopy(original), id=key, name="restored", user="a tenant"
        )
        self.rig.tracker.sync()
        self.rig.reconciler.settle()
        return original

    def upgrade(self):
        """Store the record as a release that went by metadata would have."""
        rig = self.rig
        stored = documents.dump_deployment(rig.state.deployments[KEY])
        body = documents.load(stored)
        del body["members"], body["contested"], body["adopted"]
        body["servers"] = {m.id: True for m in self.nova.machines.values()}
        record = documents.load_deployment(documents.dump(body), KEY.project)
        rig.store.commit(Change(rig.state.sequence, deployments={KEY: record}))
        rig.restart()

    def claimants(self):
        return [each["uuid"] for each in self.rig.answer["claimants"]]


class CopyTest(IdentityCase):
    def test_a_copy_is_reported_and_changes_nothing(self):
        self.start(app(2))
        self.copied("w-0")

        answer = self.rig.begin(app(2))

        self.assertFalse(answer["changed"])
        self.assertEqual(
            [("app/w-0", "restored", "copy")],
            [(c["id"], c["name"], c["uuid"]) for c in answer["claimants"]],
        )

    def test_a_stopped_original_does_not_lose_to_its_copy(self):
        self.start(app(1))
        original = self.copied("w-0")
        original.state = "stopped"

        self.rig.apply(app(1))

        self.assertEqual(["start w-0", "check w-0"], self.rig.done())
        self.assertEqual({original.id, "copy"}, set(self.nova.machines))

    def test_it_outlives_the_deployment_and_joins_no_new_one(self):
        self.start(app(1))
        self.copied("w-0")
        before = self.nova.summary()["copy"]

        for manifest in ABSENT, ABSENT, app(1, image="two"), ABSENT:
            self.rig.apply(manifest)

        self.assertEqual({"copy": before}, self.nova.summary())

    def test_and_the_rollback_of_the_plan_that_made_its_original(self):
        self.start()
        self.rig.begin(app(2, update={"max_in_flight": 1}))
        self.rig.finish(until=lambda: "create w-0" in self.rig.done())
        self.copied("w-0")

        self.assert_ends("rolled-back", self.rig.roll_back())

        self.assertEqual(["copy"], list(self.nova.machines))

    def test_it_does_not_stand_in_for_a_deleted_original_unless_adopted(self):
        self.start(app(1))
        del self.nova.machines[self.copied("w-0").id]

        self.assertEqual(["create"], self.ways(app(1)))
        self.rig.apply(app(1, servers={0: {"adopt": "copy"}}))

        self.assertEqual(["copy"], list(self.nova.machines))
        self.assertEqual([], self.ways(app(1, servers={0: {"adopt": "copy"}})))

    def test_a_member_that_loses_its_metadata_gets_it_back(self):
        self.start(app(1))
        (machine,) = self.nova.machines.values()
        machine.metadata["bayplan:server"] = "app/w-7"

        self.rig.apply(app(1))

        self.assertEqual(["update w-0"], self.rig.done())
        self.assertEqual("app/w-0", machine.member)

    def test_members_are_known_again_after_the_database_is_lost(self):
        self.start(app(2))
        self.copied("w-0")
        nova, self.rig = self.nova, Rig(b.snapshot(b.hosts(8, 8, 8, 8)))
        self.rig.nova = nova
        self.rig.restart()

        self.assertEqual([], self.rig.begin(app(2))["steps"])
        self.assertEqual(["copy"], self.claimants())

    def test_a_member_in_a_cell_that_is_down_is_not_made_again(self):
        self.start(app(1))

        def server(key):
            raise CellDown("its cell is down")

        self.patch(self.nova, "servers", list)
        self.patch(self.nova, "server", server)
        self.rig.restart()

        error = self.assertRaises(Unavailable, self.rig.begin, app(1))
        self.assertIn("a cell may be down", str(error))

    def ways(self, manifest):
        plan = self.rig.planner.answer(self.rig.request(manifest)).plan
        return [change.way for change in plan.changes]


class HeldTest(IdentityCase):
    def setUp(self):
        super().setUp()
        rig = self.start()
        rig.holds.reserve(rig.keyed_call(), rig.request(app(2)), 60)

    def boot(self, name):
        metadata = {"bayplan:server": f"app/{name}"}
        self.nova.machines[name] = Machine(
            name, name, "default", "c2", "one", "h1", metadata=metadata
        )
        self.rig.tracker.sync()
        self.rig.reconciler.settle()

    def test_a_server_that_fills_a_slot_is_a_protected_member(self):
        self.boot("w-0")
        self.boot("w-1")
        self.rig.restart()

        self.assertEqual([], self.rig.begin(app(2))["steps"])
        for manifest in ABSENT, app(1), app(2, image="two"):
            refusal = self.rig.begin(manifest)["refusal"]
            self.assertEqual("protected", refusal["code"])
        self.rig.apply(app(1, protected=False))
        self.assertEqual(1, len(self.nova.machines))

    def test_one_with_no_slot_to_fill_is_a_claimant(self):
        self.boot("other-0")
        self.boot("w-0")
        self.rig.wait(61)
        self.rig.reconciler.settle()
        self.boot("w-1")

        self.rig.apply(ABSENT, force=True)

        self.assertEqual({"other-0", "w-1"}, set(self.nova.machines))

    def test_one_that_an_earlier_release_admitted_is_protected(self):
        self.boot("w-0")
        self.boot("w-1")
        self.upgrade()

        refusal = self.rig.begin(ABSENT)["refusal"]

        self.assertEqual("protected", refusal["code"])


class UpgradeTest(IdentityCase):
    def test_its_servers_get_their_uuids_and_nothing_changes(self):
        self.start(app(2))
        self.upgrade()

        self.assertFalse(self.rig.begin(app(2))["changed"])

        self.assertEqual(
            {m.id: m.member for m in self.nova.machines.values()},
            {
                key: str(member)
                for key, member in self.rig.state.deployments[
                    KEY
                ].members.items()
            },
        )

    def test_of_two_the_one_that_bayplan_booted_is_the_member(self):
        self.start(app(1))
        self.copied("w-0").state = "stopped"
        self.upgrade()

        self.rig.apply(ABSENT)

        self.assertEqual(["copy"], list(self.nova.machines))

    def test_so_is_the_one_that_a_plan_adopted_which_is_protected(self):
        self.start(servers=[b.server("pet", "h2", "c2")])
        self.rig.apply(app(1, servers={0: {"adopt": "pet"}}))
        self.rig.apply(app(1))
        self.copied("w-0")
        self.upgrade()

        answer = self.rig.begin(ABSENT)

        self.assertEqual("protected", answer["refusal"]["code"])
        self.assertEqual(["copy"], self.claimants())

    def test_one_that_bayplan_did_not_boot_is_protected(self):
        self.start(app(1))
        del self.nova.machines[self.copied("w-0").id]
        self.upgrade()

        self.assertFalse(self.rig.begin(app(1))["changed"])
        answer = self.rig.begin(app(1, user_data="2"))

        self.assertEqual("protected", answer["refusal"]["code"])

    def contested(self):
        self.start(app(1))
        original = self.copied("w-0")
        original.tags = []
        self.upgrade()
        return original

    def test_where_nothing_shows_which_neither_is_deleted(self):
        original = self.contested()

        undecided = self.rig.begin(app(1))["undecided"]
        self.rig.apply(ABSENT, force=True)

        self.assertIn("2 servers claim to be app/w-0", undecided["message"])
        self.assertEqual({original.id, "copy"}, set(self.nova.machines))

    def test_until_the_owner_takes_the_id_from_one(self):
        self.contested()
        self.rig.begin(app(1))

        self.nova.machines["copy"].metadata.clear()
        self.rig.tracker.sync()

        self.assertEqual("unchanged", self.rig.begin(app(1))["outcome"])


class AdoptedTest(RunCase):
    def adopt(self, **more):
        self.start(servers=[b.server("pet", "h2", "c2")])
        self.rig.apply(app(2, servers={1: {"adopt": "pet"}}, **more))

    def test_it_is_protected_even_once_the_manifest_stops_naming_it(self):
        self.adopt()
        self.rig.apply(app(2))

        for manifest in ABSENT, app(2, image="two"), app(0):
            refusal = self.rig.begin(manifest)["refusal"]
            self.assertEqual("protected", refusal["code"])
        self.assertIn("adopted", refusal["message"])

    def test_nor_does_a_repair_rebuild_its_disk_on_another_host(self):
        for settings, stays in ({}, True), ({"protected": False}, False):
            self.adopt(**settings)
            self.nova.set_service("h2", alive=False, forced_down=True)
            self.rig.tracker.sync()

            cloud = self.rig.planner.cloud_with_resources(KEY)
            stranded = {s.key: s.code for s in repair(cloud).stranded}

            self.assertEqual({"pet": "protected"} if stays else {}, stranded)

    def test_a_group_that_shrinks_drops_another(self):
        self.adopt()

        self.assert_ends("completed", self.rig.apply(app(1)))

        self.assertEqual(["pet"], list(self.nova.machines))

    def test_unless_the_manifest_says_otherwise(self):
        self.adopt(protected=False)
        self.rig.restart()

        self.assert_ends("completed", self.rig.apply(ABSENT))

        self.assertEqual({}, self.nova.machines)
