"""From Placement's providers to hosts."""

from bayplan.model.errors import Unavailable
from bayplan.model.resources import Inventory
from bayplan.tracker.source import FAILURES_IN_A_ROW, PARALLEL_READS
from tests.unit.openstack import base
from tests.unit.tracker.fakes import usage

BARE_METAL = {"CUSTOM_GOLD": 1}


class NamingTest(base.SourceTest):
    def names(self):
        hosts = self.sync().fleet.hosts
        return {host.name: (host.service, host.node) for host in hosts}

    def test_plain_and_qualified_names_need_no_hypervisor_call(self):
        self.cloud.add_node("c1")
        self.cloud.add_node("c2.example.org", "c2")
        self.cloud.add_node("C3", "c3.example.org")
        self.cloud.add_node("c4.east")
        self.cloud.add_node("c4.west")
        self.assertEqual(
            {
                "c1": (None, None),
                "c2": (None, "c2.example.org"),
                "c3.example.org": (None, "C3"),
                "c4.east": (None, None),
                "c4.west": (None, None),
            },
            self.names(),
        )
        self.assertEqual([], self.cloud.asked("hypervisor_hostname"))

    def test_a_hypervisor_is_read_again_when_its_service_comes_back(self):
        node = self.cloud.add_node("c1")
        self.assertEqual("QEMU", self.sync().fleet["c1"].hypervisor)
        self.cloud.services["c1"]["state"] = "down"
        self.sync()
        self.cloud.hypervisors[node["uuid"]]["hypervisor_version"] = 9000000
        self.cloud.services["c1"]["state"] = "up"

        self.assertEqual(9000000, self.sync().fleet["c1"].hypervisor_version)

    def test_nova_is_asked_once_where_names_cannot_tell(self):
        self.cloud.add_node("kvm-17", "compute-a")
        self.assertEqual({"compute-a": (None, "kvm-17")}, self.names())
        (request,) = self.cloud.asked("hypervisor_hostname")
        self.assertIn("pattern=kvm-17 compute 2.53", request)
        self.sync()
        self.assertEqual([], self.cloud.asked("hypervisors"))

    def test_a_provider_left_by_a_renamed_node_is_no_host(self):
        del self.cloud.hypervisors[self.cloud.add_node("c1")["uuid"]]
        self.cloud.add_node("c1.example.org", "c1")
        self.assertEqual({"c1": (None, "c1.example.org")}, self.names())
        self.assertEqual(
            ["no service has the node 'c1'"], self.tracker.status()["problems"]
        )

    def test_other_providers_are_no_hosts(self):
        self.cloud.add_node("c1")
        self.cloud.add_provider("c1.segment", {"IPV4_ADDRESS": 250})
        self.assertEqual(["c1"], list(self.names()))
        self.assertEqual([], self.cloud.asked("hypervisor_hostname"))

    def test_bare_metal_nodes_follow_their_service(self):
        self.cloud.max_limit = 7
        nodes = [
            self.cloud.add_node(f"n{i}", f"ironic-{i % 2}", BARE_METAL)
            for i in range(25)
        ]
        self.cloud.allocate(nodes[3], "tenant", **BARE_METAL)
        self.assertEqual(
            {f"n{i}": (f"ironic-{i % 2}", None) for i in range(25)},
            self.names(),
        )
        self.assertEqual({"n3": BARE_METAL}, usage(self.tracker.snapshot()))
        self.cloud.services["ironic-1"]["state"] = "down"
        for row in self.cloud.hypervisors.values():
            row["service"]["host"] = "ironic-0"
        self.assertEqual({("ironic-0", None)}, set(self.names().values()))

    def test_nodes_stay_when_nova_cannot_say_whose_they_are(self):
        self.cloud.add_node("n1", "ironic", BARE_METAL)
        self.cloud.add_node("n2", "ironic", BARE_METAL)
        before = self.names()
        self.cloud.services["ironic"] = {"host": "ironic", "status": "UNKNOWN"}
        self.cloud.hypervisors.clear()
        self.assertEqual(before, self.names())
        self.cloud.faults["hypervisors"] = 500, {}
        self.assertEqual(before, self.names())


class ProviderTest(base.SourceTest):
    def setUp(self):
        super().setUp()
        self.c1, self.c2 = self.cloud.add_node("c1"), self.cloud.add_node("c2")
        self.cloud.add_server("a", self.c1)

    def single_reads(self):
        lines = self.cloud.asked("resource_providers/")
        return sorted(
            (self.cloud.providers[key]["name"], part)
            for key, part in (line.split()[0].split("/")[3:] for line in lines)
        )

    def test_a_host_is_read_once_and_then_only_when_it_changes(self):
        self.sync()
        self.assertEqual(
            [("c1", "inventories"), ("c2", "inventories")], self.single_reads()
        )
        self.sync()
        self.assertEqual([], self.single_reads())
        self.c2["inventories"]["VCPU"].update(reserved=2, allocation_ratio=4.0)
        self.c2["generation"] += 1
        self.assertEqual(
            Inventory(16, 2, 4.0, max_unit=16),
            self.sync().fleet["c2"].inventories["VCPU"],
        )
        self.assertEqual({"c2"}, {name for name, _ in self.single_reads()})

    def test_a_full_host_is_found_though_the_bulk_read_omits_it(self):
        self.cloud.allocate(self.c2, "big", MEMORY_MB=32768)
        self.c2["traits"] += ["CUSTOM_FAST", "COMPUTE_STATUS_DISABLED"]
        cloud = self.sync()
        self.assertEqual({"MEMORY_MB": 32768}, usage(cloud)["c2"])
        self.assertEqual(
            {"COMPUTE_NODE", "CUSTOM_FAST"}, cloud.fleet["c2"].traits
        )

    def test_children_are_folded_in_without_hiding_free_room(self):
        spent = self.cloud.add_provider("gpu0", {"VGPU": 4}, self.c2)
        self.cloud.add_provider("gpu1", {"VGPU": 2}, self.c2, ["CUSTOM_T4"])
        self.cloud.allocate(spent, "b", VGPU=3)
        self.cloud.allocate(self.c2, "b", VCPU=1)
        spent["inventories"]["VGPU"]["reserved"] = 4
        cloud = self.sync()
        host = cloud.fleet["c2"]
        self.assertEqual(2, len(cloud.fleet))
        self.assertEqual(Inventory(3 + 2), host.inventories["VGPU"])
        self.assertEqual(16, host.inventories["VCPU"].max_unit)
        self.assertEqual({"VGPU"}, host.nested_classes)
        self.assertEqual({"CUSTOM_T4"}, host.nested_traits)
        self.assertEqual(
            {"b": {"VCPU": 1, "VGPU": 3}}, cloud.allocations["c2"]
        )

    def test_a_sharing_provider_lends_its_capacity_to_its_hosts(self):
        self.cloud.add_node("c3", totals={"MEMORY_MB": 1024}, shares=["pool"])
        self.cloud.add_provider(
            "ceph",
            {"DISK_GB": 9000},
            traits=["MISC_SHARES_VIA_AGGREGATE"],
            shares=["pool"],
        )
        self.assertEqual(
            [
                ("c1", 500, set()),
                ("c2", 500, set()),
                ("c3", 9000, {"DISK_GB"}),
            ],
            [
                (h.name, h.inventories["DISK_GB"].capacity, h.nested_classes)
                for h in self.sync().fleet.hosts
            ],
        )

    def test_a_sharing_provider_s_usage_is_counted_once(self):
        ceph = self.cloud.add_provider(
            "ceph",
            {"DISK_GB": 100},
            traits=["MISC_SHARES_VIA_AGGREGATE"],
            shares=["pool"],
        )
        for name in ("c3", "c4"):
            totals = {"MEMORY_MB": 1024}
            node = self.cloud.add_node(name, totals=totals, shares=["pool"])
            self.cloud.allocate(node, f"on-{name}", MEMORY_MB=1)
            self.cloud.allocate(ceph, f"on-{name}", DISK_GB=20)
        self.cloud.allocate(ceph, "volume", DISK_GB=7)

        cloud = self.sync()

        free = cloud.shared_room["DISK_GB"].free().tolist()
        self.assertEqual([53, 53], free[2:])
        self.assertEqual(20, cloud.allocations["c3"]["on-c3"]["DISK_GB"])
        self.cloud.requests.clear()
        self.assertIs(cloud, self.sync())
        self.assertEqual([], self.cloud.asked("/allocations"))

    def test_each_consumer_s_card_is_read_and_follows_a_change(self):
        cards = [
            self.cloud.add_provider(f"c2_card{n}", {"VGPU": 2}, self.c2)
            for n in (0, 1)
        ]

        def shares():
            return self.sync().hardware_claim("c2", "b").providers

        self.cloud.allocate(cards[0], "b", VGPU=1)
        self.assertEqual((("card0", "VGPU", 1),), shares())
        cards[1]["allocations"], cards[0]["allocations"] = (
            card["allocations"] for card in cards
        )
        self.assertEqual((("card1", "VGPU", 1),), shares())

    def test_a_host_that_cannot_be_read_stays_as_it_was(self):
        before = self.sync()
        self.c1["generation"] += 1
        for answer in (500, {}), (404, "<h1>Not Found</h1>"), (200, {}):
            self.cloud.faults[self.c1["uuid"]] = answer
            self.assertIs(before, self.sync())
            self.assertEqual(["c1"], self.tracker.status()["unread_hosts"])

    def test_a_new_host_waits_until_it_can_be_read(self):
        self.cloud.faults[self.c1["uuid"]] = 503, {}
        self.assertNotIn("c1", self.sync().fleet)
        self.assertIn("HTTP 503", self.tracker.status()["problems"][0])
        self.cloud.faults.clear()
        self.assertEqual(1, usage(self.sync())["c1"]["VCPU"])

    def test_a_host_goes_only_when_placement_confirms_it(self):
        self.sync()
        empty = {"resource_providers": []}
        self.cloud.faults["/resource_providers "] = 200, empty
        self.assertEqual(2, len(self.sync().fleet))
        del self.cloud.providers[self.c2["uuid"]]
        self.assertEqual(["c1"], list(self.sync().fleet.position))

    def test_a_failing_placement_is_not_asked_about_every_host(self):
        for number in range(100):
            self.cloud.add_node(f"more-{number}")
        self.cloud.faults["inventories"] = 503, {}
        self.assertRaises(Unavailable, self.sync)
        self.assertLessEqual(
            len(self.cloud.asked("inventories")),
            FAILURES_IN_A_ROW + PARALLEL_READS,
        )
