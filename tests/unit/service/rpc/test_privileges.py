"""A run keeps to what its caller may do, for as long as it lasts."""

from bayplan.model.errors import InvalidInput
from bayplan.model.privilege import Privilege
from tests.support import fake_nova
from tests.unit.executor.with_resources import V4, FurnishedCase, on
from tests.unit.service.deployments.test_scaling import ScalingCase, shop
from tests.unit.service.runs.test_runs import ABSENT, app
from tests.unit.service.story import ADMIN, ALPHA, manifest

# The flavors of these stories have no disk.
ALL = frozenset(Privilege) - {Privilege.USE_ZERO_DISK_FLAVORS}
LISTED = on(["192.0.2.10-192.0.2.12"], "public")


class RunTest(FurnishedCase):
    def setUp(self):
        super().setUp()
        self.start()
        self.project_resources.add_network("public", V4, owner="cloud")

    def obstacle(self, doc, **options):
        begin = self.rig.begin
        return str(self.assertRaises(InvalidInput, begin, doc, **options))

    def test_an_address_that_it_has_may_be_kept_but_no_other_chosen(self):
        self.apply(app(1, networks=on("reserved", "public")), withheld=ALL)
        (had,) = self.addresses()["w-0"]
        self.project_resources.ports.clear()

        self.apply(app(1, networks=on([had], "public")), withheld=ALL)

        self.assertEqual({"w-0": [had]}, self.addresses())
        self.assertIn(
            "choose_addresses",
            self.obstacle(app(1, networks=LISTED), withheld=ALL),
        )

    def test_a_lock_that_an_admin_sets_meanwhile_binds_after_a_restart(self):
        self.apply(app(1, networks=["net"]))
        self.rig.begin(ABSENT, force=True, withheld=ALL)
        self.nova.lock(self.server("w-0"), "cloud")
        self.rig.restart()

        run = self.rig.finish()

        self.assertEqual("an admin has locked it", run["failure"]["message"])
        self.assertTrue(self.server("w-0").locked)

    def test_the_project_s_own_lock_gives_way_to_force(self):
        self.apply(app(1, networks=["net"]))
        self.nova.lock(self.server("w-0"), "default")
        self.apply(ABSENT, force=True, withheld=ALL)
        self.assertEqual({}, self.nova.machines)

    def with_image(self, **fields):
        usual = fake_nova._image("one")
        self.patch(fake_nova, "_image", lambda name: usual | fields)
        return app(1, networks=["net"])

    def test_an_operator_may_keep_tenants_to_public_images(self):
        doc = self.with_image(owner="default", visibility="private")
        self.assertIn("use_tenant_images", self.obstacle(doc, withheld=ALL))
        self.apply(doc, withheld=ALL - {Privilege.USE_TENANT_IMAGES})

    def test_an_image_s_disks_must_be_plainly_the_project_s(self):
        for mapping, told in (
            ("{", "not a list of disks"),
            ("[1]", "not a list of disks"),
            ('[{"image_id": "http://127.0.0.1/images/x"}]', "does not have"),
            ('[{"volume_id": ["x"]}]', "does not have"),
            ('[{"volume_type": "gold"}]', "does not have"),
        ):
            doc = self.with_image(block_device_mapping=mapping)
            self.assertIn(told, self.obstacle(doc))

    def test_an_image_is_looked_at_again_when_it_is_booted(self):
        self.rig.begin(self.with_image())
        self.with_image(block_device_mapping='[{"snapshot_id": "theirs"}]')
        self.assertIn("does not have", self.rig.finish()["failure"]["message"])
        self.assertEqual([], self.nova.calls)

    def test_so_is_the_image_that_a_rollback_returns_to(self):
        self.apply(app(1, networks=["net"]))
        bad = app(1, networks=["net"], image="bad", on_failure="pause")
        self.apply(bad, "paused")
        self.with_image(kernel_id="theirs")

        self.assertEqual("failed", self.rig.roll_back()["status"])
        self.assertEqual("bad", self.server("w-0").image)


class CallTest(ScalingCase):
    def test_no_method_lets_a_member_choose_on_another_s_network(self):
        self.nova.project_resources.add_network("public", V4, owner="cloud")
        ask, doc = self.client, shop(networks=LISTED)
        new = manifest("new", networks=LISTED)
        for count in 3, 2:
            doc["groups"]["web"]["count"] = count
            last = ask.apply(ADMIN, doc, key=str(count), project="alpha")
            self.through(last)

        for call in (
            lambda: ask.plan(ALPHA, new),
            lambda: ask.reserve(ALPHA, new, key="a"),
            lambda: ask.apply(ALPHA, new, key="b", wait_for_room=5),
            lambda: ask.scale(ALPHA, "shop", "web", by=1, key="c"),
            lambda: ask.rollback(ALPHA, last["id"], key="d"),
        ):
            error = self.assertRaises(InvalidInput, call)
            self.assertIn("bayplan:choose_addresses", str(error))
