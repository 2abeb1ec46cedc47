"""A server's ports limit its hosts, in manifests and in moves."""

import testtools
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from bayplan.formats import plan as plan_format
from bayplan.formats import snapshot as snapshot_format
from bayplan.model.errors import InvalidInput
from bayplan.planner import verify
from bayplan.planner.capacity import counting
from tests.unit import builders as b
from tests.unit.planner import cells, nics
from tests.unit.planner.moves.story import MovesTest, drain

PREFILTER = {"query_placement_for_routed_network_aggregates": True}


def web(count, network, addresses="dynamic", *rules, flavor="c1", **more):
    networks = [{"name": network, "addresses": addresses}]
    group = b.group(count, flavor, networks=networks, **more)
    return b.manifest(*rules, web=group)


def racks(plan):
    return [server.topology["rack"] for server in plan.servers]


class SegmentsTest(testtools.TestCase):
    def test_servers_keep_to_the_segments_of_their_network(self):
        apart = b.rule("anti-affinity", "web")

        four = b.plan(nics.routed(), web(4, "routed", "dynamic", apart))
        five = b.plan(nics.routed(), web(5, "routed", "dynamic", apart))

        self.assertEqual(["r1", "r1", "r2", "r2"], sorted(racks(four)))
        self.assertEqual((), four.warnings)
        self.assertIn("web.networks", five.refusal.conflict)

    def test_an_address_ties_each_server_to_one_segment(self):
        listed = ["192.0.2.200", "192.0.2.9", "192.0.2.201"]

        plan = b.plan(nics.routed(), web(3, "routed", listed))

        self.assertEqual(["r2", "r1", "r2"], racks(plan))

    def test_a_segment_may_be_too_small_for_its_addresses(self):
        listed = ["192.0.2.10-192.0.2.12", "192.0.2.200"]

        plan = b.plan(nics.routed(), web(4, "routed", listed, flavor="c8"))

        self.assertIn("segment of its own", plan.refusal.tenant_message)
        self.assertIn("web.networks", plan.refusal.conflict)

    def test_the_project_s_only_network_counts_though_none_is_named(self):
        known = {"networks": nics.NETWORKS[-1:]}

        plan = b.plan(
            nics.routed(networking=known), b.manifest(web=b.group(5, "c8"))
        )

        self.assertIn("web.networks", plan.refusal.conflict)

    def test_a_flavor_is_counted_without_any_network(self):
        doc = nics.routed(networking={"networks": nics.NETWORKS[-1:]})

        found = counting.of_flavor(snapshot_format.read(doc), "default", "c8")

        self.assertEqual(6, found.at_least)

    def test_the_verifier_rejects_a_host_off_the_segments(self):
        cloud, deployment = b.read(nics.routed(), web(1, "routed"))

        plan = b.plan_to(cloud, deployment, {"web": ["r3-h1"]})

        (fault,) = verify.faults(cloud, deployment, plan)
        self.assertIn("r3-h1 is on no segment", fault)

    def test_a_warning_stays_only_where_segments_are_not_known(self):
        def warnings(**sections):
            doc = b.snapshot(nics.RACKS, policy=PREFILTER, **sections)
            return " ".join(b.plan(doc, web(1, "routed")).warnings)

        known = {"networking": nics.networking()}
        self.assertEqual("", warnings(aggregates=nics.SEGMENTS, **known))
        self.assertIn("segments of routed networks", warnings())
        self.assertIn("segments of routed networks", warnings(**known))
        self.assertIn("its ports need", warnings(networking={"networks": []}))

    def test_a_network_is_attached_in_place_only_on_one_of_its_segments(self):
        def update(host, **options):
            doc = nics.routed(
                servers=[b.server("app/web-0", host)],
                deployments=[web(1, "plain")],
            )
            return b.plan(doc, web(1, "routed"), **options)

        self.assertEqual(["r2"], racks(update("r2-h1")))
        self.assertIn("on no segment", update("r3-h1").refusal.tenant_message)
        anew = update("r3-h1", recreate=frozenset(["web-0"]))
        self.assertIn(racks(anew), (["r1"], ["r2"]))

    def test_a_server_that_then_moves_keeps_to_the_segment_it_joined(self):
        doc = nics.routed(
            servers=[b.server("app/web-0", "r2-h1")],
            deployments=[web(1, "plain")],
        )

        plan = b.plan(doc, web(1, "routed", flavor="c8"))

        self.assertEqual(["r2-h2"], [server.host for server in plan.servers])

    @seed(15)
    @settings(max_examples=30, deadline=None, database=None)
    @given(st.lists(st.booleans(), min_size=1, max_size=6), st.integers(3, 8))
    def test_listed_addresses_fit_just_if_each_segment_has_room(
        self, upper, size
    ):
        listed = [f"192.0.2.{128 * u + 10 + n}" for n, u in enumerate(upper)]
        wanted = ["r2" if each else "r1" for each in upper]
        manifest = web(len(listed), "routed", listed, flavor=f"c{size}")

        plan = b.plan(nics.routed(), manifest)

        if max(map(wanted.count, wanted)) <= 2 * (8 // size):
            self.assertEqual(wanted, racks(plan))
        else:
            self.assertEqual("refused", plan.outcome)


class BandwidthTest(testtools.TestCase):
    def test_one_card_gives_all_of_a_port_s_minimum(self):
        doc = nics.snapshot(nics.with_bandwidth(1000, 1000), b.host())

        two = b.plan(doc, web(2, "metered", "reserved"))
        three = b.plan(doc, web(3, "metered", "reserved"))

        self.assertEqual(
            ({"web": ["h1"] * 2}, ()), (b.layout(two), two.warnings)
        )
        self.assertEqual("refused", three.outcome)

    def test_nova_makes_no_port_that_has_a_minimum(self):
        doc = nics.snapshot(nics.with_bandwidth(1000))

        error = self.assertRaises(InvalidInput, b.plan, doc, web(1, "metered"))

        self.assertIn("use addresses: reserved", str(error))

    def test_a_minimum_that_is_added_in_place_is_not_judged(self):
        doc = nics.snapshot(
            nics.with_bandwidth(100),
            servers=[b.server("app/web-0", "h1")],
            deployments=[web(1, "plain")],
        )

        (warning,) = b.plan(doc, web(1, "metered", "reserved")).warnings

        self.assertIn("QoS minimum", warning)

    def test_minimums_count_only_if_neutron_asks_placement_for_them(self):
        known = nics.networking(guarantees=False)

        plan = b.plan(
            nics.snapshot(b.host(), networking=known), web(1, "metered")
        )

        self.assertEqual(("planned", ()), (plan.outcome, plan.warnings))

    def test_a_tenant_is_told_of_no_physical_network(self):
        for host in (
            b.host(),
            nics.with_bandwidth(100),
            nics.with_bandwidth(1000),
            nics.with_bandwidth(1000, vnic_type="DIRECT"),
        ):
            plan = b.plan(nics.snapshot(host), web(1, "metered", "reserved"))

            shown = str(plan_format.for_tenant(plan_format.write(plan)))

            self.assertNotIn("physnet", shown.lower())
            self.assertNotIn("ens0", shown)


class TiedCellsTest(testtools.TestCase):
    def cells_for(self, network, count):
        host = cells.host(4, 4)
        host["numa"]["cells"][1]["physnets"] = ["Physnet-1"]
        plan = b.plan(nics.snapshot(host), web(count, network, flavor="p2"))
        return sorted(s.claim.cells[0].cell for s in plan.servers)

    def test_a_pinned_server_takes_the_cell_that_has_its_network(self):
        self.assertEqual([1, 1], self.cells_for("fast", 2))
        self.assertEqual([], self.cells_for("fast", 3))
        self.assertEqual([0, 1], self.cells_for("plain", 2))


class MovesOfPortsTest(MovesTest):
    def cloud(self, build, ports, *hosts, home="h1", **more):
        doc = build(
            *hosts,
            servers=[b.server("vnf", home, **more)],
            networking={"servers": {"vnf": ports}},
        )
        cloud = snapshot_format.read(doc)
        again = snapshot_format.read(snapshot_format.write(cloud))
        self.assertEqual(cloud.networking, again.networking)
        self.assertEqual(cloud.hardware_claims, again.hardware_claims)
        self.assertEqual(cloud.allocations, again.allocations)
        return cloud

    def test_a_server_stays_in_the_segment_of_its_address(self):
        cloud = self.cloud(nics.routed, [{"segments": ["r2"]}], home="r2-h1")

        self.assert_moves(drain(cloud, "r2-h1"), "vnf r2-h1>r2-h2")
        self.assert_stranded(drain(cloud, "r2-h1", "r2-h2"), "no-host", "vnf")

    def test_an_sriov_port_moves_live_to_a_free_function_of_its_kind(self):
        cloud = self.cloud(
            nics.snapshot,
            [{"vnic_type": "direct", "physnet": "Physnet-1", "trusted": True}],
            nics.with_devices(nics.vfs(1, trusted="true")),
            nics.with_devices(nics.vfs(1)),
            nics.with_devices(nics.vfs(1, physnet="other", trusted="true")),
            nics.with_devices(nics.vfs(1, kind="PF", trusted="true")),
            nics.with_devices(nics.vfs(1, trusted="true")),
        )

        plan = drain(cloud, "h1")

        self.assertEqual((0,), cloud.hardware_claim("h1", "vnf").pci)
        self.assert_moves(plan, "vnf h1>h5")
        self.assertEqual((False, ()), (plan.moves[0].cold, plan.warnings))

    def test_a_guarantee_moves_to_a_card_that_has_it_free(self):
        group = {"resources": {nics.EGRESS: 600}, "traits": nics.traits()}
        cloud = self.cloud(
            nics.snapshot,
            [{"guarantees": [group]}],
            nics.with_bandwidth(600),
            nics.with_bandwidth(400, 400),
            nics.with_bandwidth(600, vnic_type="DIRECT"),
            nics.with_bandwidth(100, 600),
        )

        self.assertEqual(600, cloud.allocations["h1"]["vnf"][nics.EGRESS])
        self.assert_moves(drain(cloud, "h1"), "vnf h1>h4")

    def test_a_port_known_only_by_its_kind_is_unchecked(self):
        hosts = [nics.with_devices(nics.vfs(1))] * 2
        server = b.server("vnf", "h1", devices=["sriov-port"])
        doc = nics.snapshot(*hosts, servers=[server])

        plan = drain(snapshot_format.read(doc), "h1")

        self.assertEqual(("vnf",), plan.unchecked)
        self.assertIn("PCI devices that its ports need", plan.warnings[0])
