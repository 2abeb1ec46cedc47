"""Stories of load balancers that follow their members."""

import base64
import re

from bayplan.executor.haproxy import refresh
from bayplan.model.deployment import DeploymentKey
from bayplan.service.deployments import outputs
from tests.unit import builders as b
from tests.unit.executor.with_resources import FurnishedCase, on
from tests.unit.service.runs.test_runs import ABSENT, app


def site(count=2, *rules, front=None, **web):
    listener = {"port": 80, "protocol": "http", "members": ["w"]}
    usual = {
        "flavor": "c2",
        "image": "one",
        "networks": "net",
        "listeners": [listener],
    }
    balancers = {"front": usual | (front or {})}
    web.setdefault("networks", ["net"])
    return app(count, *rules, **web) | {"balancers": balancers}


class BalancingTest(FurnishedCase):
    def configuration(self, machine=None):
        machine = machine or self.server("front-0")
        return refresh.assemble(machine.metadata).decode()

    def served(self, machine=None):
        return set(re.findall(r"192\.0\.2\.\d+", self.configuration(machine)))

    def members(self, *states):
        return {
            address
            for m in self.nova.machines.values()
            if m.name.startswith("w-")
            and m.state in states
            and m.task in (None, "confirmResize")
            for address in self.project_resources.addresses(m.id)
        }

    def watch_requests(self):
        """At every moment, requests go somewhere, and only to who runs."""

        def watch():
            for machine in self.nova.of("app/front-0"):
                self.assertNotEqual(set(), self.served(machine))
                self.assertLessEqual(
                    self.served(machine), self.members("active", "resized")
                )

        self.nova.watch = watch

    def test_it_is_placed_under_rules_built_last_and_knows_its_members(self):
        self.start(site(2, b.rule("anti-affinity", "front", "w")))

        self.assertEqual("create front-0", self.rig.done()[-1])
        self.assertEqual(3, len({m.host for m in self.nova.machines.values()}))
        self.assertEqual(self.members("active"), self.served())
        user_data = base64.b64decode(self.server("front-0").user_data)
        self.assertTrue(user_data.startswith(b"#cloud-config"))

    def test_no_request_goes_to_a_member_that_is_being_changed(self):
        self.start(site(2))
        front = self.server("front-0").id
        self.watch_requests()

        for manifest in (
            site(3),
            site(3, image="two"),
            site(3, image="two", flavor="c3"),
            site(3, user_data="new"),
            site(3, user_data="new", servers={1: {"state": "stopped"}}),
            site(2, user_data="new"),
        ):
            self.apply(manifest)
            self.assertEqual(self.members("active"), self.served())
        self.assertEqual(front, self.server("front-0").id)

    def test_a_member_stops_only_once_the_balancer_has_had_time(self):
        self.start(site(2, front={"settle": 45}))
        began = self.rig.time

        self.apply(site(1, front={"settle": 45}))

        self.assertEqual(
            ["leave w-1", "drain w-1", "delete w-1"], self.rig.done()
        )
        self.assertGreaterEqual((self.rig.time - began).total_seconds(), 45)

    def test_a_rollback_takes_new_members_out_and_puts_the_old_back(self):
        self.start(site(2))
        served = self.served()
        self.watch_requests()
        self.refuse_to_create("w-1")

        self.apply(site(2, user_data="new"), "rolled-back")

        self.assertIn("leave w-0", self.rig.done()[-4:])
        self.assertEqual(
            (self.before, served), (self.everything(), self.served())
        )

    def test_a_member_that_a_cancelled_plan_left_out_is_put_back(self):
        rig = self.start(site(2))
        rig.begin(site(2, image="two"))
        rig.finish(until=lambda: "leave w-0" in rig.done())
        rig.run_actions.cancel(rig.keyed_call(), rig.id)
        rig.finish()
        self.assertEqual(1, len(self.served()))

        self.apply(site(2))

        self.assertEqual(["check w-0", "join w-0"], rig.done())
        self.assertEqual(2, len(self.served()))

    def test_listeners_change_in_place_and_a_new_image_keeps_its_address(self):
        self.start(site(2))
        more = {
            "listeners": [{"port": 8443, "protocol": "tcp", "members": "w"}]
        }

        self.apply(site(2, front=more))
        self.assertEqual(self.before, self.everything())
        self.assertIn(":8443", self.configuration())
        self.apply(site(2, front=more | {"image": "two"}))

        self.assertEqual(self.before[1], self.addresses())
        self.assertEqual(self.members("active"), self.served())

    def test_a_member_with_no_address_is_left_out_and_reported(self):
        self.start(site(2))
        (port,) = self.project_resources.ports_of(self.server("w-1").id)
        del self.project_resources.ports[port["id"]]

        # Unlike an apply, a scale does not give it a new port.
        self.rig.apply(site(3), scope="w")

        self.assertEqual(2, len(self.served()))
        cloud = self.rig.planner.view("default", None).cloud
        told = outputs.of(
            self.rig.driver, cloud, DeploymentKey("default", "app")
        )
        self.assertEqual(
            {
                "addresses": self.addresses()["front-0"],
                "left_out": ["app/w-1"],
            },
            told["balancers"]["front"],
        )

    def test_members_that_change_address_count_as_unavailable(self):
        eager = {"canaries": 0, "max_in_flight": 2}
        self.start(site(2, networks=on("192.0.2.8/31")))
        self.watch_requests()
        moved = on("192.0.2.12/31")

        self.apply(site(2, networks=moved, update=eager))

        self.assertEqual({"192.0.2.12", "192.0.2.13"}, self.served())
        self.assertIn(
            "a change of address behind a load balancer",
            self.refusal(site(2, update={"max_unavailable": 0})),
        )

    def test_to_pin_its_address_takes_no_member_out(self):
        self.start(site(1))
        self.watch_requests()

        self.apply(site(1, networks=on("reserved")))

        self.assertNotIn("leave w-0", self.rig.done())

    def test_a_member_that_was_down_or_gone_is_forgotten_when_dropped(self):
        self.start(site(3))
        self.server("w-2").state = "error"
        self.apply(site(2))
        self.assertEqual(self.members("active"), self.served())

        gone = self.nova.machines.pop(self.server("w-1").id)
        self.project_resources.unplug(gone, *gone.own_ports)
        self.apply(site(1))

        self.assertEqual(["join front-0"], self.rig.done())
        self.assertEqual(self.members("active"), self.served())

    def test_a_stopped_member_gets_no_requests_while_it_is_resized(self):
        off = {0: {"state": "stopped"}}
        self.start(site(2, servers=off))

        self.apply(site(2, servers=off, flavor="c3"))

        self.assertEqual(self.members("active"), self.served())

    def test_a_member_waits_for_a_balancer_that_is_being_moved(self):
        rig = self.start(site(2))
        front = self.server("front-0")
        self.watch_requests()
        rig.begin(site(1))
        front.state = "resized"
        rig.on_pause = lambda: setattr(front, "state", "active")

        self.assert_ends("completed", rig.finish())

        self.assertEqual(1, len(self.served()))

    def test_it_is_deleted_with_its_parent_and_before_its_members(self):
        self.start(site(2))

        self.apply(ABSENT)

        deleted = [
            line for line in self.rig.done() if line.startswith("delete")
        ]
        self.assertEqual("delete front-0", deleted[0])
        self.assertEqual(
            ({}, {}), (self.nova.machines, self.project_resources.ports)
        )
