"""A balancer lists an address only while a member has it, with no apply."""

import dataclasses
import re
from unittest import mock

from bayplan.executor.haproxy import refresh
from bayplan.service.deployments.balancer_monitor import BalancerMonitor
from tests.unit.executor.test_balancing import site
from tests.unit.executor.with_resources import FurnishedCase, on
from tests.unit.service.deployments.test_applying import ApplyingCase
from tests.unit.service.story import ALPHA, eventually, instance

INTERVAL = 60


def listed(machine):
    text = refresh.assemble(machine.metadata).decode()
    return set(re.findall(r"192\.0\.2\.\d+", text))


def delete_by_hand(nova, machine):
    for port in nova.project_resources.ports_of(machine.id):
        nova.project_resources.unplug(machine, port["id"])
    del nova.machines[machine.id]


class WatchTest(FurnishedCase):
    def start(self, manifest=None, **more):
        rig = super().start(manifest or site(3), **more)
        self.address = {name: own[0] for name, own in self.addresses().items()}
        self.start_watching()
        return rig

    def start_watching(self):
        rig = self.rig
        self.watch = BalancerMonitor(
            rig.region,
            rig.planner,
            rig.tracker,
            rig.driver,
            INTERVAL,
            lambda: rig.time.timestamp(),
        )
        self.watch.check()

    def notice(self, seconds=0):
        self.rig.wait(seconds)
        self.rig.tracker.sync()
        self.rig.reconciler.settle()
        self.watch.check()

    def delete(self, name):
        delete_by_hand(self.nova, self.server(name))

    def assert_lists(self, *names, balancer="front-0"):
        self.assertEqual(
            {self.address[name] for name in names},
            listed(self.server(balancer)),
        )
        self.assertNotIn("Traceback", self.log.output)

    def test_a_deletion_that_only_a_sync_finds_takes_the_member_out(self):
        self.start()
        self.delete("w-1")

        self.notice()

        self.assert_lists("w-0", "w-2")

    def test_so_does_one_while_no_engine_ran(self):
        rig = self.start()
        self.delete("w-1")

        rig.restart()
        self.start_watching()

        self.assert_lists("w-0", "w-2")

    def test_and_one_whose_address_is_reserved(self):
        self.start(site(2, networks=on("reserved")))
        self.delete("w-0")

        self.notice()

        self.assert_lists("w-1")

    def test_a_running_plan_delays_nothing_and_keeps_its_own_member_out(self):
        rig = self.start()
        rig.begin(site(3, image="two"))
        rig.finish(until=lambda: "leave w-0" in rig.done())
        self.delete("w-2")

        self.notice()

        self.assert_lists("w-1")

    def test_nor_does_a_paused_one_and_its_new_server_stays_out(self):
        never = {"probe": "tcp", "port": 9, "timeout": 1}
        self.start()
        manifest = site(4, health=never) | {"on_failure": "pause"}
        self.apply(manifest, "paused")
        self.delete("w-2")

        self.notice()

        self.assert_lists("w-0", "w-1")

    def test_trouble_in_nova_is_outlasted(self):
        self.start()
        self.delete("w-1")
        self.refusing(lambda *call: True, 503)
        for _ in range(5):
            self.notice(10)
        self.assert_lists("w-0", "w-1", "w-2")
        self.relent()

        self.notice(10)

        self.assert_lists("w-0", "w-2")
        self.assertEqual(1, self.log.output.count("Cannot refresh"))

    def test_a_balancer_that_is_busy_or_failing_holds_no_other_up(self):
        self.start(site(2, front={"count": 3}))
        self.server("front-0").state = "resized"
        failing = self.server("front-1").id
        self.refusing(lambda method, path, body: failing in path, 409)
        self.delete("w-1")

        self.notice()
        self.assert_lists("w-0", balancer="front-2")

        self.server("front-0").state = "active"
        self.relent()
        self.notice(1)
        self.assert_lists("w-0", balancer="front-0")
        self.assert_lists("w-0", balancer="front-1")

    def test_a_detached_port_goes_at_once_and_returns_with_the_port(self):
        self.start(site(2, networks=on("reserved")))
        member = self.server("w-1")
        (port,) = self.project_resources.ports_of(member.id)

        self.project_resources.unplug(member, port["id"])
        self.watch.on_server_action(member.id)
        self.watch.check()
        self.assert_lists("w-0")

        self.project_resources.plug(member, port["id"])
        self.watch.on_server_action(member.id)
        self.watch.check()
        self.assert_lists("w-0", "w-1")

    def test_a_port_deleted_or_changed_in_neutron_is_found_in_seconds(self):
        self.start()
        self.notice(2)
        deleted, changed = (
            self.project_resources.ports_of(self.server(name).id)[0]
            for name in ("w-1", "w-2")
        )
        del self.project_resources.ports[deleted["id"]]
        self.address["w-2"] = "192.0.2.14"
        changed["fixed_ips"] = [{"ip_address": "192.0.2.14"}]

        self.notice(2)
        self.watch.check()

        self.assert_lists("w-0", "w-2")

    def test_a_copy_is_never_listed_even_at_the_address_of_its_original(self):
        self.start()
        original = self.server("w-1")
        (port,) = self.project_resources.ports_of(original.id)
        self.nova.machines["copy"] = dataclasses.replace(original, id="copy")
        self.project_resources.plug(self.nova.machines["copy"], network="net")
        self.notice(INTERVAL)
        self.assert_lists("w-0", "w-1", "w-2")

        port["device_id"] = "copy"
        del self.nova.machines[original.id]
        self.notice()

        self.assert_lists("w-0", "w-2")

    def test_a_member_in_error_is_left_to_the_balancer_s_own_check(self):
        self.start()
        self.server("w-0").state = "error"
        self.delete("w-1")

        self.notice()

        self.assert_lists("w-0", "w-2")

    def test_so_is_one_that_nova_does_not_list_as_in_a_down_cell(self):
        rig = self.start()
        hidden, servers = self.server("w-0").id, self.nova.servers
        self.nova.servers = lambda: [
            each for each in servers() if each.server.key != hidden
        ]
        self.delete("w-1")

        rig.restart()
        self.start_watching()

        self.assert_lists("w-0", "w-2")

    def test_a_member_that_the_manifest_stops_stays_out(self):
        self.start(site(2))
        self.apply(site(2, servers={0: {"state": "stopped"}}))

        self.notice(INTERVAL)

        self.assert_lists("w-1")

    def test_spoilt_metadata_is_written_again(self):
        self.start()
        self.server("front-0").metadata[refresh.HEAD] = "nonsense"

        self.notice(INTERVAL)

        self.assert_lists("w-0", "w-1", "w-2")

    def test_a_quiet_cloud_gets_no_write_and_one_read_at_a_time(self):
        self.start()
        calls = len(self.nova.calls)
        self.notice(INTERVAL)
        self.assertEqual(calls, len(self.nova.calls))
        self.nova.get = mock.Mock(wraps=self.nova.get)

        for _ in range(4):
            self.notice(1)

        asked = [c for c in self.nova.get.mock_calls if "marker" not in str(c)]
        self.assertEqual(2, len(asked), asked)


class NotificationTest(ApplyingCase):
    def setUp(self):
        super().setUp()
        self.start_acting()
        self.nova.project_resources.add_network(
            "net", "192.0.2.0/28", owner="alpha"
        )
        manifest = site(2, flavor="large", front={"flavor": "large"})
        self.ended(self.client.apply(ALPHA, manifest, key="k"))
        (self.member,) = self.nova.of("app/w-1")
        (self.front,) = self.nova.of("app/front-0")
        self.rest = listed(self.front) - {
            *self.nova.project_resources.addresses(self.member.id)
        }

    def notify(self, event_type, **more):
        member = self.member
        payload = instance(member.host, "app/w-1", key=member.id, **more)
        self.embedded.notify(event_type, payload)

    def test_a_deleted_member_is_taken_out(self):
        delete_by_hand(self.nova, self.member)

        self.notify("instance.delete.end", state="deleted")

        eventually(lambda: listed(self.front) == self.rest, 30)

    def test_so_is_one_whose_interface_is_detached(self):
        self.nova.project_resources.unplug(self.member, *self.member.own_ports)

        self.notify("instance.interface_detach.end")

        eventually(lambda: listed(self.front) == self.rest, 30)
