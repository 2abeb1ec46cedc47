"""What was attached by hand follows its server, and is never deleted."""

import itertools

from bayplan.formats.text import plans as text
from bayplan.model.errors import Unavailable
from bayplan.openstack.api import Refused
from tests.unit import builders as b
from tests.unit.executor.by_hand import ByHandCase, web
from tests.unit.executor.rig import Crash
from tests.unit.executor.with_resources import V4, V6, on
from tests.unit.service.runs.test_faults import Fault
from tests.unit.service.runs.test_runs import ABSENT

DELETE_FIRST = {"strategy": "delete-first"}
# Ways to replace a server: settings before and after.
WAYS = [
    {},
    {"update": DELETE_FIRST},
    {"networks": on("reserved"), "disk": 5},
    {"networks": on("reserved"), "disk": 5, "update": DELETE_FIRST},
]


class ReplacingTest(ByHandCase):
    def test_everything_follows_whichever_way_it_is_replaced(self):
        for way, bound in itertools.product(WAYS, (False, True)):
            self.start(web(**way))
            self.add_all()
            if bound:
                self.add_network()
            original, had = self.server("w-0").id, self.has()

            self.apply(web(user_data="new", **way))

            self.assertNotEqual(original, self.server("w-0").id)
            self.assertEqual(had, self.has(), way)

    def test_the_plan_shows_what_follows(self):
        self.start(web())
        self.add_all()

        self.rig.begin(web(user_data="new"))

        kinds = ["floating-ip", "port", "security-group", "volume", "volume"]
        self.assertEqual([(kind, "follows") for kind in kinds], self.shown())
        self.assertRegex(
            "\n".join(text.plan(self.rig.answer)),
            r"floating-ip 203\.0\.113\.\d+ +app/w-0 +follows",
        )

    def test_a_floating_ip_moves_only_to_a_healthy_replacement(self):
        self.start(web())
        self.add_floating_ip()
        had = self.has()

        self.apply(web(user_data="new", update={"max_unavailable": 0}))

        self.assertEqual(
            ["create", "check", "detach", "drain", "stop", "delete"],
            self.actions(),
        )
        self.assertEqual(had, self.has())

    def test_a_volume_is_downtime_that_the_manifest_must_allow(self):
        self.start(web())
        self.add_volume()

        said = self.refusal(web(user_data="x", update={"max_unavailable": 0}))

        self.assertIn("which takes it down", said)

    def test_a_port_that_nova_made_waits_for_a_healthy_replacement(self):
        self.start(web())
        self.add_network()
        original, had = self.server("w-0").id, self.has()

        self.apply(web(user_data="new", image="bad"), "rolled-back")

        self.assertEqual((original, had), (self.server("w-0").id, self.has()))

    def test_one_that_nova_made_and_its_owner_named_is_made_again(self):
        self.start(web())
        port = self.project_resources.ports[self.add_network()]
        port["name"] = "renamed"
        floating = self.project_resources.add_floating_ip(port)

        self.apply(web(user_data="new"))

        now = self.port(network="back")
        for key in "name", "mac_address", "fixed_ips":
            self.assertEqual(port[key], now[key])
        self.assertEqual(now["id"], floating["port_id"])

    def test_it_is_made_in_the_project_whatever_the_token_s_is(self):
        self.start(web())
        resources = self.project_resources
        port = resources.ports[self.add_network()]
        port["name"], add = "renamed", resources.add_port

        def add_as_an_admin(project, network_id, **given):
            whose = "service" if "admin_state_up" in given else project
            return add(whose, network_id, **given)

        port["admin_state_up"] = True
        self.patch(resources, "add_port", add_as_an_admin)
        self.apply(web(user_data="new"))

        now = self.port(network="back")
        self.assertNotEqual(port["id"], now["id"])
        self.assertEqual(port["project_id"], now["project_id"])

    def test_a_tenant_s_port_stands_for_the_manifest_s_network(self):
        self.start(web(security_groups=["web"]))
        self.project_resources.unplug(self.server("w-0"), self.port()["id"])
        own = self.add_port(network="net")
        self.port()["security_groups"] = ["web", "open"]

        self.apply(web(user_data="new", security_groups=["db"]))

        (port,) = self.project_resources.ports.values()
        self.assertEqual(
            (own, self.server("w-0").id, ["db", "open"]),
            (port["id"], port["device_id"], port["security_groups"]),
        )

    def test_what_is_attached_after_the_planning_follows_too(self):
        for way in WAYS:
            rig = self.start(web(**way))
            rig.begin(web(user_data="new", **way))
            self.add_all()
            self.add_network()
            had = self.has()

            self.assert_ends("completed", rig.finish())

            self.assertEqual(had, self.has(), way)

    def test_a_root_volume_that_is_to_outlive_its_server_does(self):
        for way in WAYS[:2]:
            self.start(web(boot_from_volume=True, **way))
            original = self.server("w-0")
            original.keeps_volume = True

            self.apply(web(boot_from_volume=True, user_data="new", **way))

            self.assertIn(original.volume, self.nova.volumes)
            self.assertEqual([("root-volume", "left")], self.shown())
            self.assertTrue(self.server("w-0").keeps_volume)

    def test_a_volume_s_zone_decides_where_the_replacement_goes(self):
        hosts = b.hosts(8, 8, 8)
        for host, zone in zip(hosts.values(), "abb", strict=True):
            host["topology"] = {"zone": zone}
        self.start(web(zones=["b"]), hosts, policy={"cross_az_attach": False})
        volume = self.add_volume(availability_zone="b")

        said = self.refusal(web(zones=["a"]))
        self.apply(web(user_data="new"))

        self.assertIn(f"The volume {volume} of app/w-0 ties it to b", said)
        self.assertIn(self.server("w-0").host, ("h2", "h3"))

    def test_what_cannot_follow_is_refused(self):
        self.start(web())
        port = self.project_resources.ports[self.add_port()]
        volume = self.project_resources.volumes[self.add_volume()]
        self.add_floating_ip()
        new = web(user_data="new")

        port["binding:vnic_type"] = "direct"
        self.assertIn("can bind a direct port", self.refusal(new))
        port["binding:vnic_type"], volume["status"] = "normal", "maintenance"
        self.assertIn("its status is maintenance", self.refusal(new))
        volume["status"] = "in-use"
        for manifest in (
            web(networks=["back"]),
            web(networks=["back"], user_data="x"),
        ):
            self.assertIn("that w would leave", self.refusal(manifest))


class UndoingTest(ByHandCase):
    def test_a_failed_replacement_gives_everything_back(self):
        for way in WAYS:
            self.start(web(**way))
            self.add_all()
            self.add_network()
            had = self.has()

            self.apply(web(user_data="x", image="bad", **way), "rolled-back")

            self.assertEqual(had, self.has(), way)

    def stopped_at_each_step(self, way, bound):
        for count in itertools.count(1):
            rig = self.start(web(**way))
            self.add_all()
            if bound:
                self.add_network()
            self.had = self.has()
            rig.begin(web(user_data="new", **way))
            rig.finish(until=lambda n=count, r=rig: len(r.done()) >= n)
            rig.run_actions.cancel(rig.keyed_call(), rig.id)
            if rig.finish()["status"] != "cancelled":
                self.assertGreater(count, 2)
                return
            yield rig

    def test_so_does_a_rollback_from_any_step(self):
        for way, bound in itertools.product(WAYS[:3], (False, True)):
            for rig in self.stopped_at_each_step(way, bound):
                self.assertIsNone(rig.roll_back()["failure"])
                self.assertEqual(self.had, self.has(), rig.done())

    def test_after_a_cancel_either_manifest_puts_everything_back(self):
        for way, more in itertools.product(
            WAYS[:2], ({}, {"user_data": "new"})
        ):
            for rig in self.stopped_at_each_step(way, True):
                rig.restart()
                if run := rig.apply(web(**way, **more)):
                    self.assert_ends("completed", run)
                self.assertEqual(self.had, self.has(), rig.done())

    def test_an_original_is_made_again_from_its_surviving_root_volume(self):
        self.start(web(boot_from_volume=True, update=DELETE_FIRST))
        machine = self.server("w-0")
        machine.volume, machine.keeps_volume = self.add_volume(), True
        self.refusing(lambda m, p, body: "user_data" in body.get("server", {}))

        run = self.apply(
            web(boot_from_volume=True, update=DELETE_FIRST, user_data="x"),
            "rolled-back",
        )

        self.assertEqual(machine.volume, self.server("w-0").volume)
        self.assertTrue(run["not_undone"][0].endswith("with its volumes"))

    def with_a_fault_at_each_call(self, way, error, after):
        for nth in itertools.count(1):
            rig = self.start(web(**way))
            self.add_all()
            self.add_network()
            self.had = self.has()
            rig.begin(web(user_data="new", **way))
            self.nova.intercept = fault = Fault(nth, error, after)
            run = rig.finish()
            if not fault.struck:
                self.assertGreater(nth, 8)
                return
            yield run

    def test_nothing_is_forgotten_in_a_crash_or_with_a_lost_answer(self):
        errors = Crash(), Unavailable("timed out")
        for way, error in zip(WAYS, itertools.cycle(errors), strict=False):
            for run in self.with_a_fault_at_each_call(way, error, True):
                self.assert_ends("completed", run)
                self.assertEqual(self.had, self.has())

    def test_nor_when_any_one_call_is_refused(self):
        for way in WAYS[:2]:
            error = Refused("", 403, "Policy forbids it")
            for run in self.with_a_fault_at_each_call(way, error, False):
                if run["status"] != "rolled-back" or run["not_undone"]:
                    self.apply(web(user_data="new", **way))
                self.assertEqual(self.had, self.has(), run["failure"])


class DetachingTest(ByHandCase):
    def test_everything_comes_back_with_the_server(self):
        self.start(web())
        self.add_all()
        self.add_network()
        had = self.has()

        self.apply(web(state="detached"))
        self.assertEqual({"kept"}, {status for _, status in self.shown()})
        self.apply(web(image="bad"), "rolled-back")
        self.apply(web())

        self.assertEqual(had, self.has())

    def test_a_root_volume_s_flag_comes_back_as_its_owner_set_it(self):
        for outlives in True, False:
            self.start(web(boot_from_volume=True))
            machine = self.server("w-0")
            machine.volume, machine.keeps_volume = self.add_volume(), outlives

            self.apply(web(boot_from_volume=True, state="detached"))
            self.apply(web(boot_from_volume=True))
            self.assertEqual(outlives, self.server("w-0").keeps_volume)
            self.apply(web(boot_from_volume=True, state="detached"))
            self.apply(ABSENT)

            self.assertEqual(
                outlives, machine.volume in self.project_resources.volumes
            )

    def test_a_volume_that_is_in_other_use_stops_the_return_once(self):
        self.start(web(2))
        volume = self.add_volume()
        self.apply(web(2, servers={0: {"state": "detached"}}))
        self.project_resources.attach(self.server("w-1"), volume)

        run = self.apply(web(2), "rolled-back")
        self.apply(web(2))

        self.assertIn("is attached elsewhere", run["failure"]["message"])
        self.assertEqual({"w-0": [], "w-1": [volume]}, self.disks())

    def test_a_floating_ip_that_its_owner_has_moved_stays_there(self):
        self.start(web(2))
        floating = self.project_resources.floating_ips[self.add_floating_ip()]
        self.apply(web(2, servers={0: {"state": "detached"}}))
        floating["port_id"] = other = self.port("w-1")["id"]

        self.apply(web(2))

        self.assertEqual(other, floating["port_id"])


class DeletingTest(ByHandCase):
    def test_only_what_bayplan_made_goes_with_a_server(self):
        for ending in (
            [web(0)],
            [ABSENT],
            [web(state="detached"), ABSENT],
            [web(state="detached"), web(), ABSENT],
            [web(user_data="new"), web(state="detached"), web(0)],
        ):
            self.start(web())
            self.add_volume(doomed=True)
            theirs = [self.add_port(), self.add_network(network="net")]

            for manifest in ending:
                self.apply(manifest, remove_storage=True)

            self.assertEqual([], self.project_resources.erased)
            self.assertEqual(
                theirs, list(self.project_resources.ports), ending
            )

    def test_the_plan_says_what_is_left(self):
        self.start(web())
        self.add_volume(doomed=True)
        machine = self.server("w-0")

        self.apply(web(0))

        self.assertEqual([("volume", "left")], self.shown())
        self.assertEqual("stopped", machine.state)

    def test_a_member_that_was_dropped_comes_back_bare(self):
        self.start(web())
        self.add_volume()

        self.apply(web(0))
        self.apply(web())

        self.assertEqual({"w-0": []}, self.disks())

    def test_a_rollback_spares_what_a_new_server_was_given(self):
        rig = self.start()
        rig.begin(web(2, update={"max_in_flight": 1}))
        rig.finish(until=rig.done)
        (machine,) = self.nova.machines.values()
        self.add_volume(machine.name, doomed=True)
        port = self.add_network(machine.name)

        self.assert_ends("rolled-back", rig.roll_back())

        self.assertEqual({}, self.nova.machines)
        self.assertEqual(
            ([], [port]),
            (self.project_resources.erased, [*self.project_resources.ports]),
        )

    def test_so_does_the_removal_of_a_late_duplicate(self):
        self.start(web())
        self.add_volume(doomed=True)
        port = self.add_network()

        self.rig.driver.discard("default", self.server("w-0").id)
        self.nova.get("default", f"/servers/{self.server('w-0').id}", {})

        self.assertEqual([], self.project_resources.erased)
        self.assertIn(port, self.project_resources.ports)

    def test_a_server_that_will_not_go_keeps_all_that_it_had(self):
        self.start(web())
        self.add_all()
        self.add_network()
        had = self.has()
        self.refusing(lambda method, path, _: method == "DELETE")

        self.apply(ABSENT, "failed")

        self.assertEqual(had, self.has())


class ChangingTest(ByHandCase):
    def test_new_security_groups_leave_those_added_by_hand(self):
        self.start(web(security_groups=["web"]))
        self.add_group()
        extra = self.project_resources.ports[self.add_port()]

        self.apply(web(security_groups=["db"]))
        self.assertEqual(["db", "open"], self.port()["security_groups"])
        self.apply(web())

        self.assertEqual(["default", "open"], self.port()["security_groups"])
        self.assertEqual(["default"], extra["security_groups"])

    def test_new_networks_leave_the_interfaces_added_by_hand(self):
        self.start(web())
        theirs = [
            self.add_network(network="net"),
            self.add_port(network="net"),
        ]
        self.add_group()

        self.apply(web(networks=["back"]))

        ports = self.project_resources.ports_of(self.server("w-0").id)
        self.assertEqual(theirs, [port["id"] for port in ports[:2]])
        self.assertEqual(
            [("back", ["default", "open"])],
            [(p["network_id"], p["security_groups"]) for p in ports[2:]],
        )

    def test_so_does_naming_a_network_for_the_first_time(self):
        self.start()
        del self.project_resources.networks["back"]
        self.apply(web(networks=[]))
        self.project_resources.add_network("back")
        self.project_resources.add_network("new", "203.0.113.0/28")
        theirs = self.add_network()

        self.apply(web(networks=["new"]))

        self.assertEqual(theirs, self.port(network="back")["id"])
        self.assertEqual(2, len(self.project_resources.ports))

    def test_a_floating_ip_and_a_group_go_to_a_new_address(self):
        self.start(web())
        self.add_floating_ip()
        self.add_group()
        had = self.has()

        for networks in on(["192.0.2.10"]), on(["192.0.2.11"]), ["net"]:
            self.apply(web(networks=networks))
            self.assertEqual(had, self.has(), networks)

    def test_a_floating_ip_stays_with_a_port_whose_address_changes(self):
        self.start(
            web(networks=on(["192.0.2.10", "2001:db8::a"])), cidrs=(V4, V6)
        )
        floating = self.project_resources.floating_ips[self.add_floating_ip()]
        port = self.port()["id"]

        self.apply(web(networks=on(["192.0.2.11", "2001:db8::a"])))

        self.assertEqual(
            (port, "192.0.2.11"),
            (floating["port_id"], floating["fixed_ip_address"]),
        )

    def test_a_rollback_keeps_what_was_added_while_the_plan_ran(self):
        rig = self.start(web(security_groups=["web"]))
        change = web(networks=["net", "back"], security_groups=["db"])
        change["groups"]["z"] = b.group(
            1, "c2", image="bad", networks=["net"], depends_on="w"
        )
        rig.begin(change)
        rig.finish(until=rig.done)
        self.add_group()
        theirs = self.add_port()

        self.assert_ends("rolled-back", rig.finish())

        self.assertEqual(["open", "web"], self.port()["security_groups"])
        self.assertEqual(
            [self.port()["id"], theirs], list(self.project_resources.ports)
        )
