"""Servers and usage, as notifications and reads arrive in awkward orders."""

import dataclasses

from bayplan.model.deployment import MEMBER_KEY, DeploymentKey, Member
from bayplan.model.errors import Unavailable
from bayplan.model.resources import added
from tests.unit.tracker import fakes
from tests.unit.tracker.fakes import LARGE, ONE_LARGE, ONE_SMALL

TWO_SMALL = added(ONE_SMALL, ONE_SMALL)


class InferenceTest(fakes.TrackerTest):
    def setUp(self):
        super().setUp()
        self.cloud.boot("a", "h1")
        self.tracker.sync()
        self.cloud.calls.clear()

    def start_live_migration(self):
        self.tell(
            "live_migration_pre.start", "a", "h1", "h2", task_state="migrating"
        )

    def test_an_ordinary_update_asks_for_no_read(self):
        before = self.model
        self.tell("update", "a", "h1", task_state="powering-off")
        self.assertIs(before, self.model)
        self.tell("update", "a", "h1", state="stopped")
        self.assertEqual("stopped", self.model.servers["a"].state)
        self.settle()
        self.assertEqual({}, self.cloud.calls)
        self.assertIs(before.fleet, self.model.fleet)

    def test_a_rebuild_asks_for_the_new_image(self):
        self.tell("rebuild.end", "a", "h1")
        self.settle()
        self.assertEqual({"server": 1}, self.cloud.calls)

    def test_a_server_booted_from_a_volume_takes_no_root_disk(self):
        self.tell("create.end", "b", "h2", image_uuid="")
        self.assert_usage(h1=ONE_SMALL, h2={"VCPU": 1, "MEMORY_MB": 2048})

    def test_servers_of_one_flavor_share_it(self):
        self.tell("create.end", "b", "h2", flavor=LARGE)
        self.tell("create.end", "c", "h3", flavor=LARGE)
        servers = self.model.servers
        self.assertIs(servers["b"].flavor, servers["c"].flavor)

    def test_a_build_that_is_retried_moves_its_claim(self):
        self.tell("create.start", "b", None, "h2", state="building")
        self.assertEqual(("h2",), self.model.servers["b"].also_on)
        self.tell("create.start", "b", None, "h3", state="building")
        self.assert_usage(h1=ONE_SMALL, h3=ONE_SMALL)
        self.tell("update", "b", None, state="error")
        self.assert_usage(h1=ONE_SMALL)

    def test_a_resize_on_one_host_takes_both_sizes_until_it_ends(self):
        for ending, flavor in ("revert", fakes.SMALL), ("confirm", LARGE):
            self.tell(
                "resize_prep.start",
                *("a", "h1", "h1"),
                task_state="resize_prep",
                new_flavor=fakes.flavor_payload(LARGE),
            )
            self.assert_usage(h1=added(ONE_SMALL, ONE_LARGE))
            self.tell("update", "a", "h1", flavor=LARGE, state="resized")
            self.assert_usage(h1=added(ONE_SMALL, ONE_LARGE))
            self.tell(f"resize_{ending}.end", "a", "h1", "h1", flavor=flavor)
            self.assert_usage(h1=flavor.demand().resources)

    def test_a_migration_that_rolls_back_frees_its_destination(self):
        self.start_live_migration()
        self.assertEqual(("h1", "h2"), self.model.servers["a"].hosts)
        self.assert_usage(h1=ONE_SMALL, h2=ONE_SMALL)
        self.tell("live_migration_rollback.end", "a", "h1", "h1")
        self.assertEqual(("h1",), self.model.servers["a"].hosts)
        self.assert_usage(h1=ONE_SMALL)

    def test_a_failed_evacuation_frees_its_destination(self):
        self.tell("rebuild.start", "a", "h1", "h2", task_state="rebuilding")
        self.assert_usage(h1=ONE_SMALL, h2=ONE_SMALL)
        self.tell("rebuild.error", "a", "h1", "h2", state="error")
        self.assert_usage(h1=ONE_SMALL)

    def test_a_soft_deleted_server_keeps_its_room(self):
        self.tell("soft_delete.end", "a", "h1", state="soft-delete")
        self.assert_usage(h1=ONE_SMALL)

    def test_room_held_under_a_migrations_id_is_counted_once(self):
        self.start_live_migration()
        self.cloud.placement.update(h1={"m": ONE_SMALL}, h2={"a": ONE_SMALL})
        self.tracker.refresh()
        self.tell("update", "a", "h2", task_state="migrating")
        self.assert_usage(h1=ONE_SMALL, h2=ONE_SMALL)
        self.tracker.refresh()
        self.assertEqual(("h2", "h1"), self.model.servers["a"].hosts)

    def test_room_freed_just_after_its_notification_is_read_again(self):
        self.start_live_migration()
        self.cloud.placement.update(h1={"m": ONE_SMALL}, h2={"a": ONE_SMALL})
        self.tell("live_migration_post_dest.end", "a", "h2", "h2")
        self.tell("live_migration_post.end", "a", "h1", "h1")
        self.tracker.refresh()
        self.assert_usage(h1=ONE_SMALL, h2=ONE_SMALL)
        self.cloud.placement["h1"] = {}
        self.assertFalse(self.tracker.wait_for_work(0))
        self.now += 1
        self.assertTrue(self.tracker.wait_for_work(0))
        self.tracker.refresh()
        self.assert_usage(h2=ONE_SMALL)
        self.assertEqual(("h2",), self.model.servers["a"].hosts)

    def test_a_thorough_refresh_does_not_wait_to_read_again(self):
        self.tell("delete.end", "a", "h1")
        self.tracker.refresh()
        self.cloud.delete("a")
        self.assertFalse(self.tracker.refresh())
        self.assert_usage(h1=ONE_SMALL)
        self.assertTrue(self.tracker.refresh(thorough=True))
        self.assert_usage()

    def test_a_deletion_that_placement_confirms_costs_one_read(self):
        self.cloud.calls.clear()
        self.tell("update", "a", "h1", state="deleted")
        self.tracker.refresh()
        self.cloud.delete("a")
        self.tell("delete.end", "a", "h1", state="deleted")
        self.settle()
        self.assertEqual({"allocations": 1}, self.cloud.calls)
        self.assert_usage()

    def test_one_that_it_does_not_is_read_until_it_does(self):
        self.tell("update", "a", "h1", state="deleted")
        self.now += 1
        self.tracker.refresh()
        self.assert_usage(h1=ONE_SMALL)
        self.cloud.delete("a")
        self.settle()
        self.assert_usage()

    def test_a_deletion_cuts_short_no_wait_for_a_move_s_room(self):
        self.cloud.placement["h1"]["migration"] = ONE_LARGE
        self.tell("resize_confirm.end", "b", "h2", "h1")
        self.cloud.delete("a")
        self.tell("delete.end", "a", "h1")
        self.tracker.refresh()
        self.assert_usage(h1=ONE_LARGE)
        self.cloud.placement["h1"] = {}
        self.settle()
        self.assert_usage()

    def test_what_a_read_put_right_stays_right(self):
        real = {"PCPU": 1, "MEMORY_MB": 2048}
        self.cloud.placement["h2"]["b"] = real
        self.tell("create.start", "b", None, "h2", state="building")
        self.tracker.refresh()
        self.tell("update", "b", "h2", state="building")
        self.tell("create.end", "b", "h2")
        self.assert_usage(h1=ONE_SMALL, h2=real)

    def test_an_allocation_read_before_its_server_is_known_stays(self):
        real = {"PCPU": 1, "MEMORY_MB": 2048}
        self.cloud.placement["h2"]["b"] = real
        self.tracker.sync()
        self.tell("create.end", "b", "h2")
        self.assert_usage(h1=ONE_SMALL, h2=real)

    def test_any_host_that_a_server_leaves_is_read_again(self):
        self.tell("update", "a", None, state="shelved_offloaded")
        self.tracker.refresh()
        self.assert_usage(h1=ONE_SMALL)
        self.cloud.placement["h1"] = {}
        self.now += 1
        self.tracker.refresh()
        self.assert_usage()

    def test_a_resize_has_its_new_size_while_nova_shows_the_old(self):
        self.tell(
            "resize_prep.start",
            *("a", "h1", "h2"),
            task_state="resize_prep",
            new_flavor=fakes.flavor_payload(LARGE),
        )
        self.tell("resize.end", "a", "h2", "h1", task_state="resize_migrated")
        self.assert_usage(h1=ONE_SMALL, h2=ONE_LARGE)

    def test_reads_of_a_host_are_coalesced(self):
        for key in "bcdef":
            self.cloud.boot(key, "h2")
            self.tell("create.end", key, "h2")
        self.assertTrue(self.tracker.refresh())
        self.assertFalse(self.tracker.refresh())
        self.assertEqual({"allocations": 1}, self.cloud.calls)

    def test_a_slow_read_loses_only_to_later_notifications(self):
        self.cloud.placement["h1"]["other"] = ONE_LARGE
        self.tell("interface_attach.end", "a", "h1")

        def meanwhile():
            self.tell("delete.end", "a", "h1")
            self.tell("create.end", "b", "h1")

        self.cloud.meanwhile["allocations"] = meanwhile
        self.tracker.refresh()
        self.assertEqual(
            {"h1": {"other": ONE_LARGE, "b": ONE_SMALL}},
            self.model.allocations,
        )

    def test_a_failed_read_stays_pending_without_spinning(self):
        self.cloud.boot("b", "h2", LARGE)
        self.cloud.boot("c", "h3", LARGE)
        self.tell("create.end", "b", "h2")
        self.tell("create.end", "c", "h3")
        self.cloud.failing = {("allocations", "h2")}
        self.tracker.refresh()
        self.assertTrue(self.tracker.has_failed_reads())
        self.assert_usage(h1=ONE_SMALL, h2=ONE_SMALL, h3=ONE_LARGE)
        self.assertEqual(["h2"], self.tracker.status()["unread_hosts"])
        self.assertFalse(self.tracker.wait_for_work(0))
        self.now += 5
        self.assertTrue(self.tracker.wait_for_work(0))
        self.cloud.failing.clear()
        self.tracker.refresh()
        self.assert_usage(h1=ONE_SMALL, h2=ONE_LARGE, h3=ONE_LARGE)
        self.assertFalse(self.tracker.has_failed_reads())

    def test_a_refresh_fails_for_a_whole_service_but_not_for_one_host(self):
        self.tell("create.end", "b", "h2")
        self.cloud.failing = {"allocations"}
        self.assertRaises(Unavailable, self.tracker.refresh)
        self.cloud.failing = {("allocations", "h2")}
        for _ in range(3):
            self.assertTrue(self.tracker.refresh(thorough=True))
        self.assertEqual(["h2"], self.tracker.status()["unread_hosts"])

    def test_a_refresh_fails_for_a_whole_service_but_not_for_one_server(self):
        self.tell("update", "odd", None, sent=self.now - 600)
        self.cloud.failing = {"server"}
        self.assertRaises(Unavailable, self.tracker.refresh)
        self.cloud.failing = {("server", "odd")}
        self.tracker.refresh()
        self.assertTrue(self.tracker.has_failed_reads())

    def test_a_late_message_does_not_bring_a_server_back(self):
        self.tell("delete.end", "a", "h1")
        self.tell("update", "a", "h1")
        self.assertEqual({}, self.model.servers)
        self.assert_usage()

    def test_a_message_from_before_the_sync_is_checked(self):
        self.tell("update", "long-gone", None, sent=self.now - 600)
        self.tracker.refresh()
        self.assertEqual({"a"}, self.model.servers.keys())

    def test_a_read_settles_what_an_older_message_disputes(self):
        self.tell("update", "a", "h1")
        self.cloud.delete("a")
        self.cloud.boot("a", "h2")
        self.tell("update", "a", "h2", sent=self.now - 30)
        self.assertEqual("h1", self.model.servers["a"].host)
        self.tracker.refresh()
        self.assertEqual("h2", self.model.servers["a"].host)
        self.assert_usage(h2=ONE_SMALL)

    def test_a_read_of_its_host_reveals_a_lost_deletion(self):
        self.cloud.delete("a")
        self.cloud.boot("b", "h1")
        self.tell("create.end", "b", "h1")
        self.settle()
        self.assertEqual({"b"}, self.model.servers.keys())

    def test_a_notification_keeps_the_pinned_zone(self):
        self.cloud.boot("b", "h2", pinned_zone="az1")
        self.tracker.sync()
        self.tell("update", "b", "h2", state="stopped")
        self.assertEqual("az1", self.model.servers["b"].pinned_zone)

    def test_metadata_makes_a_server_a_member_of_a_deployment(self):
        shop = DeploymentKey("alpha", "shop")
        member = {MEMBER_KEY: "shop/db-0"}
        self.tell("update", "a", "h1", metadata=member)
        (server,) = self.model.servers_of(shop)
        self.assertEqual(Member("shop", "db", 0), server.member)
        self.assertEqual({shop}, self.tracker.take_changed_deployments())
        self.tell("update", "a", "h1", metadata=member)
        self.assertEqual(set(), self.tracker.take_changed_deployments())
        self.tell("update", "a", "h1", metadata={MEMBER_KEY: "nonsense"})
        self.assertEqual({shop}, self.tracker.take_changed_deployments())
        self.assertEqual([], list(self.model.servers_of(shop)))

    def test_a_legacy_notification_has_the_server_and_its_hosts_read(self):
        self.cloud.delete("a")
        self.cloud.boot("b", "h2")
        self.cloud.placement["h2"]["other"] = ONE_SMALL
        for action, key, host in ("delete", "a", "h1"), ("create", "b", "h2"):
            payload = {"instance_id": key, "host": host, "node": host}
            self.send(f"compute.instance.{action}.end", payload)
        self.tracker.refresh()
        self.assertEqual({"b"}, self.model.servers.keys())
        self.assert_usage(h2=TWO_SMALL)

    def test_servers_of_a_service_with_many_nodes_are_on_their_node(self):
        self.cloud.add_host("n1", service="ironic")
        self.cloud.add_host("n2", service="ironic")
        self.restart()
        self.tell("create.end", "early", "ironic", node="n1")
        seen = self.cloud.server_records["a"]
        early = dataclasses.replace(seen.server, key="early", host="ironic")
        self.cloud.server_records["early"] = seen._replace(
            server=early, node="n1"
        )
        self.cloud.placement["n1"]["early"] = ONE_SMALL
        self.tracker.sync()
        self.tell("create.start", "b", None, "ironic", state="building")
        self.tell("create.end", "b", "ironic", node="n2")
        self.assertEqual(
            {"a": ("h1",), "early": ("n1",), "b": ("n2",)},
            {key: s.hosts for key, s in self.model.servers.items()},
        )
        self.assertEqual({"h1", "n1", "n2"}, self.model.allocations.keys())
