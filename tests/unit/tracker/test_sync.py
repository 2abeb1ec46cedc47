"""The full sync: what it reads, and what it must never lose."""

import dataclasses
import json
import threading
from unittest import mock

from bayplan.model.builder import CloudBuilder
from bayplan.model.deployment import Group, Member
from bayplan.model.errors import Unavailable
from bayplan.model.fleet import Aggregate, Fleet, Host, HostState
from bayplan.model.server import GroupPolicy, Server, ServerGroup
from bayplan.tracker.source import Service
from bayplan.tracker.static import StaticSource
from tests.unit.tracker import fakes
from tests.unit.tracker.fakes import ONE_LARGE, ONE_SMALL, SMALL

GROUP = ServerGroup("g", "apart", "alpha", GroupPolicy.ANTI_AFFINITY)


class SyncTest(fakes.TrackerTest):
    def setUp(self):
        super().setUp()
        self.cloud.boot("a", "h1")
        self.cloud.boot("b", "h2")
        self.cloud.groups["g"] = GROUP
        self.restart()

    def test_there_is_no_cluster_model_before_the_first_sync(self):
        self.cloud.failing = {"servers"}
        self.assertRaises(Unavailable, self.tracker.sync)
        with self.assertRaisesRegex(Unavailable, "not been read.*no servers"):
            self.tracker.snapshot()

    def test_a_host_is_read_only_if_its_servers_do_not_explain_it(self):
        self.cloud.placement["h3"]["orphan"] = ONE_LARGE
        self.tracker.sync()
        self.assertEqual(1, self.cloud.calls["allocations"])
        self.assertEqual(self.cloud.placement, self.model.allocations)

    def test_a_long_sync_lets_others_in_but_shows_its_changes_at_once(self):
        for number in range(1200):
            self.cloud.boot(f"idle{number}", "h3")
        self.tracker.sync()
        self.cloud.delete("a")
        self.cloud.delete("b")
        self.cloud.boot("b", "h1")
        before, between = self.model, []

        def look(seconds):
            between.append(self.model)

        with mock.patch("time.sleep", look):
            self.tracker.sync()
        self.assertEqual([before] * 3, between)
        self.assertEqual({"b"}, self.model.residents["h1"])

    def test_a_sync_of_a_quiet_cloud_reads_no_host_and_changes_nothing(self):
        self.cloud.placement["h3"]["orphan"] = ONE_LARGE
        self.tracker.sync()
        before = self.model
        self.cloud.calls.clear()
        self.tracker.sync()
        self.assertIs(before, self.model)
        self.assertNotIn("allocations", self.cloud.calls)

    def test_a_new_generation_reveals_a_swap_that_totals_hide(self):
        self.cloud.placement["h3"] = {"one": ONE_LARGE}
        self.tracker.sync()
        self.cloud.placement["h3"] = {"other": ONE_LARGE}
        self.cloud.generations["h3"] += 1
        self.tracker.sync()
        self.assertEqual({"other"}, self.model.occupants("h3"))

    def test_drift_is_repaired_and_counted(self):
        self.tracker.sync()
        self.cloud.delete("a")
        self.cloud.placement["h3"]["orphan"] = ONE_LARGE
        self.tracker.sync()
        self.assert_usage(h2=ONE_SMALL, h3=ONE_LARGE)
        status = json.loads(json.dumps(self.tracker.status()))
        self.assertEqual({"servers": 1, "hosts": 1}, status["drift"])

    def test_a_nova_that_does_not_notify_is_reported(self):
        with self.assertNoLogs("bayplan.tracker"):
            self.tracker.sync()
            self.tracker.sync()
        self.cloud.delete("a")
        with self.assertLogs("bayplan.tracker") as logged:
            self.tracker.sync()
        self.assertIn("no notification has come", logged.output[0])

        self.tell("update", "b", "h2")
        self.cloud.delete("b")
        with self.assertNoLogs("bayplan.tracker"):
            self.tracker.sync()

    def test_a_failure_of_any_list_keeps_the_cluster_model(self):
        self.tracker.sync()
        before = self.model
        self.cloud.delete("a")
        self.cloud.groups.clear()
        reads = "flavors server_groups servers aggregates services nodes"
        for read in reads.split():
            self.cloud.failing = {read}
            self.assertRaises(Unavailable, self.tracker.sync)
            self.assertIs(before, self.model)
        self.assertEqual(6, self.tracker.status()["failed_syncs"])

    def test_what_a_list_leaves_out_is_kept_unless_it_is_gone(self):
        self.tracker.sync()
        before = self.model
        self.cloud.unlisted = {"a", "g"}
        self.tracker.sync()
        self.cloud.failing = {"server", "server_group"}
        self.tracker.sync()
        self.assertIs(before, self.model)
        self.cloud.failing.clear()
        self.cloud.delete("a")
        self.cloud.groups.clear()
        self.tracker.sync()
        self.assertEqual({"b"}, self.model.servers.keys())
        self.assertEqual({}, self.model.server_groups)

    def test_a_down_cell_keeps_its_hosts_and_servers_but_takes_no_more(self):
        self.tracker.sync()
        up = self.cloud.service_records["h1"]
        self.cloud.service_records["h1"] = Service("h1", reachable=False)
        del self.cloud.service_records["h2"]
        self.cloud.in_down_cell = {"a", "b"}
        self.tracker.sync()
        self.assert_usage(h1=ONE_SMALL, h2=ONE_SMALL)
        self.assertEqual({"a", "b"}, self.model.servers.keys())
        self.assertEqual(
            [("down", "nova"), ("down", "nova"), ("up", "nova")],
            [(h.state, h.topology["zone"]) for h in self.model.fleet.hosts],
        )
        status = self.tracker.status()
        self.assertEqual(["h1", "h2"], status["unreachable_hosts"])
        self.assertEqual(2, status["unconfirmed_servers"])
        self.cloud.service_records["h1"] = up
        self.tracker.check_services()
        self.assertEqual(HostState.UP, self.model.fleet["h1"].state)

    def test_a_host_whose_consumers_cannot_be_read_has_its_totals(self):
        self.cloud.placement["h3"]["orphan"] = ONE_LARGE
        self.cloud.failing = {("allocations", "h3")}
        self.tracker.sync()
        self.assert_usage(h1=ONE_SMALL, h2=ONE_SMALL, h3=ONE_LARGE)
        self.cloud.failing.clear()
        self.tracker.refresh()
        self.assertEqual({"orphan"}, self.model.occupants("h3"))

    def test_a_new_host_of_which_nothing_can_be_read_is_full(self):
        self.cloud.failing = {("allocations", "h1"), ("totals", "h1")}
        self.tracker.sync()
        self.assert_usage(h1=fakes.CAPACITY, h2=ONE_SMALL)

    def test_a_known_host_of_which_nothing_can_be_read_stays_as_it_was(self):
        self.tracker.sync()
        self.cloud.failing = {("allocations", "h1"), ("totals", "h1")}
        self.tracker.sync()
        self.assert_usage(h1=ONE_SMALL, h2=ONE_SMALL)

    def test_a_sync_does_not_undo_what_was_notified_while_it_ran(self):
        self.cloud.flavor_records = [SMALL]
        self.tracker.sync()

        def meanwhile():
            self.tell("delete.end", "a", "h1")
            self.tell("update", "b", "h3")
            self.tell("create.end", "c", "h2", flavor=fakes.LARGE)
            self.send("flavor.delete", fakes.flavor_payload(SMALL))
            self.send(
                "server_group.delete",
                fakes.versioned(uuid="g", project_id="p", policy="affinity"),
            )
            self.send(
                "service.update",
                fakes.versioned(
                    host="h1",
                    binary="nova-compute",
                    disabled=True,
                    forced_down=False,
                ),
            )
            self.cloud.failing = {"allocations"}

        self.cloud.meanwhile["nodes"] = meanwhile
        self.tracker.sync()
        cloud = self.model
        self.assert_usage(h2=ONE_LARGE, h3=ONE_SMALL)
        self.assertEqual({"b", "c"}, cloud.servers.keys())
        self.assertEqual(({}, {}), (cloud.flavors, cloud.server_groups))
        self.assertEqual(HostState.DISABLED, cloud.fleet["h1"].state)

    def test_a_late_message_during_a_sync_does_not_beat_it(self):
        self.cloud.boot("c", "h3", updated=self.now)
        self.cloud.meanwhile["nodes"] = lambda: self.tell(
            "update", "c", "h1", sent=self.now - 60
        )
        self.tracker.sync()
        self.assertEqual(("h3",), self.model.servers["c"].hosts)

    def test_a_sync_does_not_undo_a_later_check_of_the_services(self):
        self.tracker.sync()

        def meanwhile():
            self.cloud.service_records["h1"] = Service("h1", alive=False)
            self.tracker.check_services()

        self.cloud.meanwhile["nodes"] = meanwhile
        self.tracker.sync()
        self.assertEqual(HostState.DOWN, self.model.fleet["h1"].state)

    def test_a_sync_finds_where_else_a_server_takes_room(self):
        self.cloud.placement["h3"]["a"] = ONE_SMALL
        self.tracker.sync()
        self.assertEqual(("h1", "h3"), self.model.servers["a"].hosts)
        del self.cloud.placement["h3"]["a"]
        self.tracker.sync()
        self.assertEqual(("h1",), self.model.servers["a"].hosts)

    def test_a_resize_from_before_the_first_sync_can_be_reverted(self):
        self.cloud.delete("b")
        self.cloud.boot(
            "b", "h2", fakes.LARGE, state="resized", also_on=("h3",)
        )
        self.cloud.placement["h3"]["migration"] = ONE_SMALL
        self.tracker.sync()
        self.assertEqual(("h2", "h3"), self.model.servers["b"].hosts)
        self.assert_usage(h1=ONE_SMALL, h2=ONE_LARGE, h3=ONE_SMALL)
        self.cloud.placement.update(h2={}, h3={"b": ONE_SMALL})
        self.tell("resize_revert.end", "b", "h3", "h3")
        self.tracker.refresh()
        self.assertEqual(("h3",), self.model.servers["b"].hosts)
        self.assert_usage(h1=ONE_SMALL, h3=ONE_SMALL)

    def test_a_host_that_is_removed_takes_its_usage_along(self):
        self.cloud.placement["h3"]["orphan"] = ONE_LARGE
        self.tracker.sync()
        del self.cloud.hosts["h3"]
        self.tracker.sync()
        self.assertNotIn("h3", self.model.fleet)
        self.assertNotIn("h3", self.model.allocations)

    def test_a_host_that_a_read_finds_gone_never_looks_empty(self):
        self.tracker.sync()
        del self.cloud.hosts["h1"]
        self.tell("interface_detach.end", "a", "h1")
        self.tracker.refresh()
        self.assert_usage(h1=ONE_SMALL, h2=ONE_SMALL)
        self.tracker.refresh()
        self.assertNotIn("h1", self.model.fleet)

    def test_refresh_waits_for_a_read_that_is_under_way(self):
        self.tracker.sync()
        self.cloud.boot("c", "h3", fakes.LARGE)
        self.tell("create.end", "c", "h3")
        seen = []

        def refresh_and_look():
            self.tracker.refresh()
            seen.append(fakes.usage(self.model)["h3"])

        second = threading.Thread(target=refresh_and_look)

        def meanwhile():
            second.start()
            second.join(0.05)

        self.cloud.meanwhile["allocations"] = meanwhile
        self.tracker.refresh()
        second.join()
        self.assertEqual([ONE_LARGE], seen)

    def test_a_notification_wakes_the_thread_that_waits_for_work(self):
        self.tracker.sync()
        sender = threading.Timer(0.01, self.tell, ["create.end", "c", "h3"])
        sender.start()
        self.assertTrue(self.tracker.wait_for_work(60))
        sender.join()


class LookUpTest(fakes.TrackerTest):
    def test_a_quota_is_cached_briefly(self):
        for limit, fresh, wait, expected in (
            (1, False, 0, 1),
            (2, False, 0, 1),
            (3, True, 0, 3),
            (4, False, 60, 4),
        ):
            self.cloud.quotas["p"] = {"VCPU": limit}
            self.now += wait
            self.assertEqual(
                {"VCPU": expected}, self.tracker.quota("p", fresh)
            )

    def test_a_quota_that_cannot_be_read_is_none(self):
        self.cloud.failing = {"quota"}
        with self.assertLogs("bayplan.tracker"):
            self.assertIsNone(self.tracker.quota("p"))

    def test_a_known_project_outlasts_an_outage_of_keystone(self):
        self.tracker.project("alpha")
        self.tracker.project("alpha")
        self.assertEqual(1, self.cloud.calls["project"])
        self.now += 3600
        self.cloud.failing = {"project"}
        self.assertEqual("id-of-alpha", self.tracker.project("alpha"))
        self.assertRaises(Unavailable, self.tracker.project, "beta")


class StaticSourceTest(fakes.TrackerTest):
    def setUp(self):
        super().setUp()
        pools = fakes.INVENTORIES
        hosts = [
            Host("h1", pools, {"zone": "az1", "row": "a"}),
            Host("h2", pools, state=HostState.DOWN),
            Host("h3", pools, state=HostState.DISABLED, service="ironic"),
        ]
        aggregate = Aggregate("fast", frozenset(["h3"]), {"disks": "nvme"})
        builder = CloudBuilder(Fleet(hosts, [aggregate]))
        builder.put_flavor(SMALL)
        builder.put_server_group(GROUP)
        builder.put_server(
            Server(
                *("shop/db-0", "db-0", SMALL, "h1", ("h2",), "alpha"),
                member=Member("shop", "db", 0),
                pinned_zone="az1",
                applied=Group("db", "small"),
            )
        )
        builder.allocate("h1", "shop/db-0", {"VCPU": 3})
        builder.allocate("h2", "migration", ONE_SMALL)
        self.written = dataclasses.replace(
            builder.build(), quotas={"alpha": {"VCPU": 8}}
        )
        self.cloud = StaticSource(self.written)
        self.restart()
        self.tracker.sync()

    def test_the_cluster_model_is_the_snapshot(self):
        for part in "flavors", "servers", "server_groups", "allocations":
            self.assertEqual(
                getattr(self.written, part), getattr(self.model, part)
            )
        fleet = self.model.fleet
        self.assertEqual(self.written.fleet.hosts, fleet.hosts)
        self.assertEqual(self.written.fleet.aggregates, fleet.aggregates)
        self.assertEqual({"VCPU": 8}, self.tracker.quota("alpha"))
        self.assertEqual({}, self.tracker.quota("beta"))

    def test_no_read_undoes_a_notification(self):
        self.tell("create.end", "new", "h3")
        self.tell("delete.end", "shop/db-0", "h1")
        self.settle()
        self.tracker.sync()
        self.assert_usage(h2=ONE_SMALL, h3=ONE_SMALL)
        self.assertFalse(self.tracker.wait_for_work(0))
