"""Persistent disks that are kept, listed and purged."""

from bayplan.model import errors
from bayplan.openstack.driver.dispatch import OpenStackDriver
from bayplan.service.deployments import outputs
from bayplan.service.notifications.events import DATA
from bayplan.service.runs.conductor import Conductor
from tests.unit.cli.test_run_actions import CommandCase
from tests.unit.service.deployments.test_applying import READER
from tests.unit.service.deployments.test_scaling import ScalingCase, shop
from tests.unit.service.story import ALPHA, BETA

GONE = {"name": "shop", "state": "absent"}


class OrphanTest(ScalingCase):
    def orphans(self, context=ALPHA, **which):
        found = self.client.list_orphans(context, **which)
        return {each["server"]: each["id"] for each in found}

    def purge(self, volume, key=None, context=ALPHA):
        key = key or next(self.keys)
        return self.client.purge_orphan(context, volume, key=key)

    def purges(self):
        return [
            event["payload"][DATA]["volume_id"]
            for event in self.client.list_events(ALPHA)
            if event["event_type"] == "bayplan.orphan.purged"
        ]

    def test_disks_outlive_their_deployment_unless_removal_is_asked(self):
        self.deploy(shop(disk=1, count=3))
        removing = self.scale(by=-1, remove_storage=True)
        self.deploy(GONE)

        stored = self.engine.store.runs.get(removing["id"])
        self.assertTrue(stored.options.remove_storage)
        self.assertEqual(
            ["shop/web-0", "shop/web-1"], list(self.orphans(READER))
        )
        self.assertEqual({}, self.orphans(BETA) | self.orphans(deployment="x"))
        first = self.client._call(ALPHA, "list_orphans", limit=1)
        rest = self.client._call(ALPHA, "list_orphans", marker=first["next"])
        self.assertEqual(["shop/web-1"], [o["server"] for o in rest["items"]])

    def test_only_its_project_s_members_purge_it_and_only_once(self):
        self.deploy(shop(disk=1, count=3))
        self.scale(by=-1)
        orphan = self.orphans()["shop/web-2"]
        shown = self.client.get_deployment(ALPHA, "shop")["outputs"]
        in_use = shown["servers"]["shop/web-0"]["volume"]

        self.assertRaises(errors.NotFound, self.purge, in_use)
        self.assertRaises(errors.NotFound, self.purge, orphan, context=BETA)
        self.assertRaises(errors.Forbidden, self.purge, orphan, context=READER)
        self.assertEqual(self.purge(orphan, "k"), self.purge(orphan, "k"))

        self.assertEqual(({}, [orphan]), (self.orphans(), self.purges()))
        self.assertRaises(errors.NotFound, self.purge, orphan)

    def test_a_purge_that_was_cut_short_is_announced_by_its_repeat(self):
        self.deploy(shop(disk=1))
        self.deploy(GONE)
        orphan, purge = self.orphans()["shop/web-0"], OpenStackDriver.purge

        def unanswered(*given):
            purge(*given)
            raise errors.Unavailable("Cinder did not answer")

        self.patch(OpenStackDriver, "purge", unanswered)
        self.assertRaises(errors.Unavailable, self.purge, orphan, "k")

        self.assertEqual("shop/web-0", self.purge(orphan, "k")["server"])
        self.assertEqual([orphan], self.purges())

    def test_one_that_a_plan_is_about_to_take_back_is_not_purged(self):
        self.deploy(shop(disk=1, count=3))
        self.scale(by=-1)
        orphan = self.orphans()["shop/web-2"]
        self.patch(Conductor, "advance", lambda _: False)
        growing = self.begin_scale(by=1)

        error = self.assertRaises(errors.Conflict, self.purge, orphan)

        self.assertIn(growing["id"], str(error))
        self.assertEqual({"shop/web-2": orphan}, self.orphans())

    def test_a_rollback_leaves_disks_as_large_as_they_have_grown(self):
        self.deploy(shop(disk=1))
        grown = self.deploy(shop(disk=5, count=3))

        self.through(self.client.rollback(ALPHA, grown["id"], key="back"))

        self.assert_count(2)
        recorded = self.client.get_deployment(ALPHA, "shop")["manifest"]
        self.assertEqual({"size_gb": 5}, recorded["groups"]["web"]["disk"])

    def test_a_deployment_is_shown_even_if_its_outputs_cannot_be_read(self):
        self.deploy(shop())

        def down(*_):
            raise errors.Unavailable("Neutron is down")

        self.patch(outputs, "of", down)
        shown = self.client.get_deployment(ALPHA, "shop")

        self.assertEqual(
            ("healthy", None), (shown["health"], shown["outputs"])
        )


class OrphanCommandTest(CommandCase):
    def test_from_a_server_s_volume_to_its_purge(self):
        self.bayplan("apply", self.shop(disk=1, count=3))
        self.bayplan("scale", "shop", "web", "2", "--remove-storage")
        shown = self.bayplan("show", "shop")
        self.bayplan("apply", self.shop("absent"))

        rows = self.bayplan("orphan", "list", "shop").splitlines()[1:]
        first, second = (row.split()[0] for row in rows)
        said = self.bayplan("orphan", "purge", "nothing", first, status=2)

        self.assertRegex(shown, f"shop/web-0 .* {first}")
        self.assertIn("no orphan 'nothing'", said)
        self.assertIn(f"shop/web-0: volume {first} purged", said)
        left = self.client.list_orphans(ALPHA)
        self.assertEqual([second], [each["id"] for each in left])
