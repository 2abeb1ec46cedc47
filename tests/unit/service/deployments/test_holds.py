import collections

import testtools
from hypothesis import given
from hypothesis import strategies as st

from bayplan.model import errors
from bayplan.model.deployment import Member
from bayplan.model.flavor import Flavor
from bayplan.model.ledger import Slot
from bayplan.model.server import Server
from bayplan.service.state import hold_expiry
from bayplan.tracker.static import StaticSource
from tests.unit.service import story
from tests.unit.service.story import (
    ADMIN,
    ALPHA,
    BETA,
    cloud_doc,
    hosts_of,
    manifest,
)


def written(number, host, key):
    """A server of alpha's shop, as a snapshot lists it."""
    return {
        "name": f"db-{number}",
        "deployment": "shop",
        "project": "alpha",
        "host": host,
        "flavor": "large",
        "uuid": key,
    }


class ExpiryTest(story.EngineTest):
    def test_a_hold_expires_by_itself_and_says_whose_it_was(self):
        self.start()
        decision = self.reserve(ttl=60)
        self.assertEqual(
            "2026-01-31T12:01:00Z", decision["hold"]["expires_at"]
        )
        self.wait(59)
        self.engine.reconciler.settle()
        self.assertEqual("active", self.hold(decision)["state"])
        self.wait(1)
        *_, (kind, data) = (self.heard() for _ in range(3))
        self.assertEqual("bayplan.hold.expired", kind)
        self.assertEqual(decision["request_id"], data["request_id"])

    def test_an_expired_hold_is_in_nobodys_way(self):
        self.start()
        for name in "first", "first", "second":
            decision = self.reserve(manifest(name, 8), ttl=1)
            self.assertEqual("planned", decision["outcome"])
            self.wait(1)

    def test_the_default_and_the_longest_life_are_options(self):
        self.start(holds={"ttl": 5, "max_ttl": 10})
        error = self.assertRaises(errors.InvalidInput, self.reserve, ttl=11)
        self.assertEqual("ttl: at most 10 seconds are allowed", str(error))
        expires_at = self.reserve()["hold"]["expires_at"]
        self.assertEqual("2026-01-31T12:00:05Z", expires_at)

    def test_a_hold_survives_a_restart(self):
        self.start()
        before = self.hold(self.reserve(manifest(count=8)))
        self.start()
        self.assertEqual([before], list(self.client.list_holds(ADMIN)))
        self.assertEqual("refused", self.reserve(context=BETA)["outcome"])

    def test_a_snapshots_holds_are_taken_over_once(self):
        self.start()
        decision = self.reserve(manifest(count=8))
        doc = self.client.get_snapshot(ADMIN)
        self.region += "-copy"
        self.start(doc)
        self.assertEqual("refused", self.reserve(context=BETA)["outcome"])
        self.client.release(ADMIN, decision["hold"]["id"], key="back")
        self.start(doc)
        self.assertEqual("planned", self.reserve(context=BETA)["outcome"])


class FillingTest(story.EngineTest):
    def free_slots(self, decision):
        return [slot["host"] for slot in self.hold(decision)["slots"]]

    def recorded(self):
        deployments = self.client.list_deployments(ADMIN)
        return [d["name"] for d in deployments if d["manifest"]]

    def test_servers_fill_their_slots_and_the_last_ends_the_hold(self):
        self.start()
        decision = self.reserve(manifest(count=2, rule="anti-affinity"))
        first, second = hosts_of(decision)
        self.boot(second, "shop/db-0")
        self.assertEqual([first], self.free_slots(decision))
        host = self.client.get_host(ADMIN, second)
        self.assertEqual((4, 0), (host["used"]["VCPU"], host["held"]["VCPU"]))
        self.boot(first, "shop/db-1")
        self.assertEqual("filled", self.hold(decision)["state"])
        self.assertEqual("hold.filled", self.history()[-1])
        shop = self.client.get_deployment(ALPHA, "shop")
        self.assertEqual((2, None), (len(shop["servers"]), shop["hold"]))

    def test_a_server_that_is_seen_before_it_has_a_host_fills_its_slot(self):
        # On a live cloud, metadata makes a server only a claimant.
        self.patch(StaticSource, "live", True)
        self.start()
        decision = self.reserve()
        key = self.boot(None, "shop/db-0", state="building")
        self.assertEqual(hosts_of(decision), self.free_slots(decision))
        self.boot(*hosts_of(decision), "shop/db-0", key=key)
        self.assertEqual("filled", self.hold(decision)["state"])

    def test_non_members_and_servers_without_room_fill_nothing(self):
        self.start(cloud_doc(room=8))
        decision = self.reserve()
        (host,) = hosts_of(decision)
        self.boot(host)
        self.boot(host, "shop/db-0", project="beta")
        self.boot(host, "shop/web-0")
        self.boot(host, "other/db-0")
        self.boot(None, "shop/db-0", state="error")
        self.assertEqual([host], self.free_slots(decision))
        self.assertEqual([], self.recorded())

    def test_a_server_fills_one_slot_even_across_restarts(self):
        old, new = written(0, "node0", "old"), written(1, "node1", "new")
        self.start(cloud_doc(servers=[old]))
        decision = self.reserve(manifest(count=4))
        self.assertEqual(3, len(self.free_slots(decision)))
        for _ in range(2):
            self.boot("node1", "shop/db-1", key="new")
        self.start(cloud_doc(servers=[old, new]))
        self.engine.reconciler.settle_all()
        self.assertEqual(2, len(self.free_slots(decision)))

    def test_what_was_built_during_an_outage_fills_rather_than_expires(self):
        self.start()
        decision = self.reserve(ttl=1)
        self.stop()
        self.wait(60)
        self.start(cloud_doc(servers=[written(0, "node2", "new")]))
        self.engine.reconciler.settle()
        self.assertEqual("filled", self.hold(decision)["state"])

    def test_exclusive_rules_last_as_long_as_the_servers(self):
        self.start(cloud_doc(hosts=1))
        self.reserve(manifest(rule="exclusive"))
        server = self.boot("node0", "shop/db-0")
        self.start(cloud_doc(hosts=1, servers=[written(0, "node0", server)]))
        self.assertEqual("refused", self.reserve(context=BETA)["outcome"])
        self.delete("node0", "shop/db-0", server)
        self.assertEqual([], self.recorded())
        self.assertEqual("planned", self.reserve(context=BETA)["outcome"])

    def test_a_deployment_with_a_hold_is_not_forgotten(self):
        self.start()
        decision = self.reserve(manifest(count=2))
        self.delete("node0", "shop/db-0", self.boot("node0", "shop/db-0"))
        self.assertEqual(["shop"], self.recorded())
        self.client.release(ALPHA, decision["hold"]["id"], key="back")
        self.assertEqual([], self.recorded())

    def test_a_server_that_nova_omits_and_placement_knows_is_not_gone(self):
        self.start()
        self.reserve()
        server = self.boot("node0", "shop/db-0")
        self.start(cloud_doc(allocations={"node0": {server: {"VCPU": 4}}}))
        self.engine.reconciler.settle_all()
        self.assertEqual(["shop"], self.recorded())
        self.start()
        self.engine.reconciler.settle_all()
        self.assertEqual([], self.recorded())

    def test_a_deleted_server_is_gone_before_placement_frees_its_room(self):
        self.start()
        self.reserve()
        server = self.boot("node0", "shop/db-0")
        self.start(cloud_doc(allocations={"node1": {server: {"VCPU": 4}}}))
        self.delete("node0", "shop/db-0", server)
        self.engine.reconciler.settle_all()
        self.assertEqual([], self.recorded())

    def test_a_shelved_server_that_nova_omits_is_not_gone(self):
        self.start()
        self.reserve()
        server = self.boot("node0", "shop/db-0")
        shelved = written(0, None, server) | {"state": "shelved_offloaded"}
        for servers in [shelved], []:
            self.start(cloud_doc(servers=servers))
            self.engine.reconciler.settle_all()
            self.assertEqual(["shop"], self.recorded())


PLACES = st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from("xyz")))


class FillTest(testtools.TestCase):
    @given(PLACES, PLACES)
    def test_each_server_takes_one_slot_and_its_hosts_first(self, held, built):
        slots = [Slot(group, host, "f", {}, {}) for group, host in held]
        servers = [
            Server(
                str(n), "", Flavor("f", 1, 1), host, member=Member("d", g, n)
            )
            for n, (g, host) in enumerate(built)
        ]
        left, arrived = hold_expiry._fill(slots, servers)
        count = collections.Counter
        self.assertEqual(len(slots), len(left) + len(arrived))
        self.assertEqual(
            count(g for g, _ in held) - count(g for g, _ in built),
            count(slot.group for slot in left),
        )
        places = count((slot.group, slot.host) for slot in left)
        self.assertTrue(places <= count(held) - count(built))
