import dataclasses
import json

import hypothesis
import testtools
from hypothesis import strategies as st

from bayplan.formats import dumping, hold, loading, snapshot
from bayplan.model.builder import CloudBuilder
from bayplan.model.errors import InvalidInput
from bayplan.model.flavor import Flavor
from bayplan.model.fleet import HostState
from bayplan.model.server import GroupPolicy, Server, ServerGroup
from tests.unit.formats import strategies

TYPED = b"""
version: 1
flavors:
  large: {vcpus: 4, ram_mb: 8192, extra_specs: {"resources:CUSTOM_FPGA": 1}}
hosts:
  h1:
    topology: {zone: no, Rack: 010}
    capacity: {VCPU: 16, MEMORY_MB: "32768"}
  h2:
    state: Disabled
    capacity:
      VCPU: {total: 18, reserved: 2, allocation_ratio: 1.5, max_unit: 18}
      MEMORY_MB: 32768
servers:
  - {name: db-0, deployment: shop, host: h1, flavor: large}
  - {name: legacy, host: h1, flavor: large}
deployments: []
quota: {VCPU: 64, instances: -1}
"""
SHOP = {"name": "shop", "groups": {"db": {"flavor": "large"}}}


def typed(**changes):
    return loading.load_bytes(TYPED, "f") | changes


def with_host(**host):
    return typed(hosts={"h1": {"capacity": {}, **host}})


def with_server(**server):
    return typed(servers=[{"name": "a", "flavor": "large", **server}])


def facts(cloud):
    found = {f.name: getattr(cloud, f.name) for f in dataclasses.fields(cloud)}
    used = {name: list(each) for name, each in cloud.used.items() if any(each)}
    fleet = cloud.fleet.hosts, cloud.fleet.aggregates
    return found | {"used": used, "fleet": fleet}


class AsTyped(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.cloud = snapshot.read(typed())

    def test_hosts(self):
        one, two = self.cloud.fleet.hosts
        self.assertEqual({"zone": "no", "rack": "010"}, one.topology)
        self.assertEqual(16, one.inventories["VCPU"].capacity)
        self.assertEqual(24, two.inventories["VCPU"].capacity)
        self.assertIs(HostState.DISABLED, two.state)

    def test_equal_inventories_and_flavors_are_shared(self):
        one, two = (h.inventories["MEMORY_MB"] for h in self.cloud.fleet.hosts)
        self.assertIs(one, two)
        for server in self.cloud.servers.values():
            self.assertIs(self.cloud.flavors["large"], server.flavor)

    def test_a_server_takes_what_its_flavor_demands(self):
        self.assertEqual([8, 0], list(self.cloud.used["VCPU"]))
        self.assertEqual([2, 0], list(self.cloud.used["CUSTOM_FPGA"]))

    def test_only_a_deployments_servers_belong_to_the_default_project(self):
        self.assertEqual(
            {"shop/db-0": "default", "legacy": None},
            {key: s.project for key, s in self.cloud.servers.items()},
        )
        self.assertEqual({"default": {"VCPU": 64}}, self.cloud.quotas)

    def test_the_default_project_can_be_named(self):
        cloud = snapshot.read(typed(default_project="p", deployments=[SHOP]))
        self.assertEqual({"p"}, {*cloud.quotas, *cloud.charged})
        self.assertEqual([("p", "shop")], list(cloud.ledger.deployments))

    def test_allocations_replace_a_default_or_belong_to_no_server(self):
        given = {"h1": {"legacy": {}}, "h2": {"orphan": {"VCPU": 3}}}
        cloud = snapshot.read(typed(allocations=given))
        self.assertEqual([4, 3], list(cloud.used["VCPU"]))
        self.assertEqual(given, snapshot.write(cloud)["allocations"])

    def test_images_are_checked_only_if_listed(self):
        self.assertIsNone(self.cloud.images)
        self.assertEqual({}, snapshot.read(typed(images=[])).images)

    def test_a_hundred_thousand_hosts(self):
        hosts = {f"h{n}": {"capacity": {"VCPU": 8}} for n in range(100_000)}
        doc = loading.load_bytes(json.dumps({"hosts": hosts}).encode(), "f")
        self.assertEqual(100_000, len(snapshot.read(doc).fleet))


class RoundTrip(testtools.TestCase):
    @hypothesis.given(strategies.clouds())
    def test_a_saved_cloud_is_the_same_cloud(self, cloud):
        doc = snapshot.write(cloud)
        for dump in (dumping.as_json, dumping.as_yaml):
            saved = loading.load_bytes("".join(dump(doc)).encode(), "f")
            self.assertEqual(facts(cloud), facts(snapshot.read(saved)))

    @hypothesis.given(strategies.holds())
    def test_a_written_hold_is_the_same_hold(self, held):
        text = json.dumps(hold.write(held))
        self.assertEqual(held, hold.read(json.loads(text)))

    def test_a_flavor_is_spelled_out_only_if_it_has_changed(self):
        builder = CloudBuilder()
        builder.put_flavor(Flavor("f", 2, 512, id="7"))
        builder.put_server(Server("new", "new", Flavor("f", 2, 512)))
        builder.put_server(Server("old", "old", Flavor("f", 1, 512)))
        self.assertEqual(
            ["f", {"name": "f", "vcpus": 1, "ram_mb": 512}],
            [s["flavor"] for s in snapshot.write(builder.build())["servers"]],
        )

    def test_members_that_are_gone_are_left_out_of_a_server_group(self):
        builder = CloudBuilder()
        builder.put_server(Server("here", "here", Flavor("f", 1, 512)))
        members = frozenset({"here", "gone"})
        builder.put_server_group(
            ServerGroup("g", "g", "p", GroupPolicy.AFFINITY, members=members)
        )
        cloud = snapshot.read(snapshot.write(builder.build()))
        self.assertEqual({"here"}, cloud.server_groups["g"].members)


class Refusing(testtools.TestCase):
    def check(self, *cases):
        for doc, expected in cases:
            error = self.assertRaises(InvalidInput, snapshot.read, doc)
            self.assertIn(expected, str(error))

    def test_hosts(self):
        def cpu(value):
            return with_host(capacity={"VCPU": value})

        self.check(
            (SHOP, "this is a manifest"),
            ({"version": 1}, "snapshot: hosts: is required"),
            (with_host(state="off"), "is not one of up, disabled, down"),
            (with_host(topology={"host": "a"}), "hosts.h1.topology.host: "),
            (with_host(capacity={"vcpus": 1}), "did you mean 'VCPU'?"),
            (with_host(capacity={"MEMORY_GB": 1}), "did you mean 'MEMORY_MB'"),
            (cpu(-1), "VCPU: must be from 0 to 2,147,483,647"),
            (cpu(2**31), "VCPU: must be from 0 to 2,147,483,647"),
            (cpu({"total": 1, "reserved": 2}), "reserved: is more than"),
            (cpu({"total": 1, "step_size": 0}), "step_size: must be from 1"),
            (
                cpu({"total": 1, "allocation_ratio": "NaN"}),
                "expected a number",
            ),
            (cpu({"total": 10**9, "allocation_ratio": 1e9}), "overcommits"),
        )

    def test_references_to_what_is_not_there(self):
        group = {"name": "g", "policy": "affinity", "members": ["shop/db-1"]}
        self.check(
            (
                with_server(host="h11"),
                "host: no host 'h11'; did you mean 'h1'",
            ),
            (with_server(flavor="lrage"), "servers[0].flavor: no flavor"),
            (typed(allocations={"h9": {}}), "allocations.h9: no host 'h9'"),
            (typed(aggregates=[{"name": "a", "hosts": "h9"}]), "no host 'h9'"),
            (typed(server_groups=[group]), "did you mean 'shop/db-0'?"),
        )

    def test_what_could_mean_two_things(self):
        twice = [{"name": "a", "flavor": "large"}] * 2
        held = {"id": "1", "manifest": SHOP, "slots": []}
        self.check(
            (typed(servers=twice), "servers[1]: another server is also 'a'"),
            (with_server(deployment="shop"), "'shop/a' is not DEPLOYMENT/"),
            (with_server(member="db-0"), "member: is for a server of a"),
            (typed(deployments=[SHOP, SHOP]), "deployments[1].name: "),
            (
                typed(holds=[held, held]),
                "holds[1]: its deployment has another",
            ),
            (typed(quotas={"default": {}}), "quota: quotas has the default"),
            (typed(quota={"cores": 1}), "did you mean 'VCPU'?"),
            (typed(policy={"standby": 1}), "policy.standby: must be at least"),
        )

    @hypothesis.given(strategies.clouds(), st.data())
    def test_junk_is_refused_or_makes_a_sound_cloud(self, cloud, data):
        doc = data.draw(strategies.damaged(snapshot.write(cloud)))
        try:
            written = snapshot.write(snapshot.read(doc))
        except InvalidInput as error:
            self.assertTrue(str(error).isprintable())
        else:
            self.assertEqual(written, snapshot.write(snapshot.read(written)))
