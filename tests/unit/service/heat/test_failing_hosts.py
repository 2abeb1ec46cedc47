"""Alternates for Nova, and hosts that have failed a build."""

import itertools
import uuid

from bayplan.service.state.snapshot import RegionState
from tests.unit.service import story
from tests.unit.service.heat.test_stacks import (
    RACKS,
    StackCase,
    rule,
    server,
    template,
)
from tests.unit.service.story import ADMIN, cloud_doc, instance

HOSTS = template(a=server(), b=server(), r=rule("anti-affinity", "a", "b"))


class AlternatesTest(StackCase):
    def test_a_server_with_no_rules_gets_two_after_its_planned_host(self):
        self.start()
        self.begin(template(a=server()))

        allowed = self.ask("a")

        self.assertEqual((3, self.planned["a"]), (len(allowed), allowed[0]))

    def test_none_is_a_host_that_a_campaign_has_yet_to_empty(self):
        later = frozenset(["node0", "node1"])
        self.patch(RegionState, "unfinished_hosts", later)
        self.start()
        self.begin(template(a=server()))

        self.assertEqual(["node2", "node3"], sorted(self.ask("a")))

    def test_none_takes_room_that_is_held_or_is_anothers_alternate(self):
        self.start(cloud_doc(room=1))
        self.begin(template(a=server(), b=server(), c=server()))

        allowed = [host for path in "abc" for host in self.ask(path)]

        self.assertEqual(sorted(self.cloud["hosts"]), sorted(allowed))

    def test_under_a_rule_for_racks_they_are_in_its_rack(self):
        self.start()
        self.begin(RACKS)

        self.assertEqual(
            [["node0", "node1"], ["node2", "node3"]],
            sorted(sorted(self.ask(path)) for path in "ab"),
        )

    def test_anti_affine_servers_share_none_and_leave_a_host_for_retries(self):
        self.start(cloud_doc(hosts=5))
        self.begin(HOSTS)

        one, other = (self.ask(path) for path in "ab")

        self.assertEqual((2, 2), (len(one), len(other)))
        (left,) = self.cloud["hosts"].keys() - {*one, *other}
        self.assertEqual([left], self.ask("b", without=other))

    def test_they_stay_its_own_while_it_builds_and_over_a_restart(self):
        self.start()
        self.begin(HOSTS)
        first, alternate = self.ask("a", key=(key := str(uuid.uuid4())))
        self.boot(first, key=key, state="building")
        self.engine.stacks.settle()
        others = self.cloud["hosts"].keys() - {alternate}
        self.assertEqual([], self.ask("b", without=others))
        (stored,) = self.engine.store.load().stacks.values()
        self.assertEqual((alternate,), stored.building["a"].alternates)

        self.boot(first, key=key)
        self.engine.stacks.settle()

        self.assertEqual([alternate], self.ask("b", without=others))

    def test_none_is_anothers_exclusive_host(self):
        self.start(cloud_doc(hosts=2))
        self.create(template(a=server(), r=rule("exclusive", "a")), "alone")
        self.begin(template(a=server()))

        self.assertEqual([self.planned["a"]], self.ask("a"))


class FailingHostTest(StackCase):
    def built_on(self, host, phase="error", exception="RuntimeError"):
        payload = instance(host, state="building")
        fault = {"nova_object.data": {"exception": exception}}
        payload["nova_object.data"]["fault"] = fault
        priority = "error" if phase == "error" else "info"
        sender = f"nova-compute:{host}"
        event = f"instance.create.{phase}"
        self.embedded.notify(event, payload, sender, priority)
        self.delete(host, None, payload["nova_object.data"]["uuid"])

    def hosts_for(self, count, **more):
        manifest = story.manifest(count=count, rule="anti-affinity")
        manifest["rules"][0] |= more
        plan = self.client.plan(ADMIN, manifest, project="alpha")
        return sorted(story.hosts_of(plan))

    def test_a_manifest_avoids_it_until_a_build_succeeds_there(self):
        self.start()
        self.built_on("node0", exception="ImageUnacceptable")
        self.assertEqual(["node0"], self.hosts_for(1))

        self.built_on("node0")
        self.assertEqual(["node1", "node2", "node3"], self.hosts_for(3))

        self.built_on("node0", "end")
        self.assertEqual(["node0"], self.hosts_for(1))

    def test_it_costs_no_refusal_or_soft_rule_and_the_latest_counts_most(self):
        self.start()
        self.built_on("node1")
        self.built_on("node0")

        self.assertEqual(["node1", "node2", "node3"], self.hosts_for(3))
        for soft in (False, True):
            self.assertEqual(4, len(set(self.hosts_for(4, soft=soft))))

    def test_a_stack_leaves_it_though_it_was_planned_before(self):
        self.start()
        self.begin(HOSTS)
        self.ask("a")
        self.built_on(bad := self.planned["b"])

        allowed = [self.ask(path) for path in "ab"]

        self.assertTrue(all(allowed))
        self.assertNotIn(bad, list(itertools.chain(*allowed)))

    def test_a_stack_that_needs_it_still_gets_it(self):
        self.start(cloud_doc(hosts=2))
        self.built_on("node0")

        self.assertEqual({"node0", "node1"}, {*self.create(HOSTS).values()})

    def test_a_soft_rule_never_sends_heats_retry_back_to_it(self):
        self.start(cloud_doc(hosts=2))
        soft = rule("anti-affinity", "a", "b", soft=True)
        self.begin(template(a=server(), b=server(), r=soft))
        sound = self.build("a")
        (bad,) = self.ask("b")

        self.built_on(bad)

        self.assertEqual([sound], self.ask("b"))

    def test_servers_that_must_be_together_leave_it_together(self):
        self.start()
        near = rule("affinity", "a", "b")
        self.begin(template(a=server(), b=server(), r=near))
        (bad,) = self.ask("a")

        self.built_on(bad)

        (host,) = {self.build(path) for path in "ab"}
        self.assertNotEqual(bad, host)

    def test_no_other_server_loses_its_room_so_that_one_can_leave_it(self):
        self.start(cloud_doc(hosts=2, room=1))
        self.begin(template(a=server(), b=server()))

        self.built_on(self.planned["a"])

        hosts = {self.build(path) for path in "ab"}
        self.assertEqual({"node0", "node1"}, hosts)
