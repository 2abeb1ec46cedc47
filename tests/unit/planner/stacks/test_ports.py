"""What a template's ports need of its servers' hosts."""

from bayplan.formats import plan as plan_format
from bayplan.formats import snapshot
from bayplan.formats.heat import stored
from bayplan.model.errors import InvalidInput
from bayplan.model.privilege import Privilege
from bayplan.planner.stacks import preview
from bayplan.planner.stacks.grouping import StackSettings
from tests.unit import builders as b
from tests.unit.formats.heat import stacks
from tests.unit.formats.heat.stacks import attr, group, hot, of_type, ref
from tests.unit.planner import cells, nics
from tests.unit.planner.stacks.previews import PreviewTest, hosts_in, plan

DIRECT = {"binding:vnic_type": "direct"}


def port(network="fast", **more):
    return of_type("OS::Neutron::Port", network=network, **more)


def server(*nics, flavor="c1"):
    disks = [{"boot_index": 0, "volume_id": "root"}]
    return stacks.server(
        flavor, block_device_mapping_v2=disks, networks=list(nics)
    )


def one(flavor="c1", more=(), **properties):
    """The server s, with the port p."""
    s = server({"port": ref("p")}, flavor=flavor)
    return hot(p=port(**properties), s=s, **dict(more))


def many(count, network="fast", **extra):
    nic = {"network": network, "port_extra_properties": extra}
    return hot(vnf=group(count, server(nic)))


class PortsTest(PreviewTest):
    def given(self, *hosts, build=nics.snapshot, **sections):
        self.cloud = snapshot.read(build(*hosts, **sections))

    def hosts(self, template, **bundle):
        """None if it is refused."""
        found = plan(self.cloud, template, **bundle)
        shown = str(plan_format.for_tenant(plan_format.write(found)))
        self.assertNotIn("physnet", shown.lower())
        if found.outcome == "refused":
            return None
        self.assert_fits(found)
        self.assertEqual(((), ()), (found.warnings, found.unchecked))
        return sorted(hosts_in(found).values())


class SriovTest(PortsTest):
    def test_each_port_takes_a_function_on_its_physical_network(self):
        self.given(
            nics.with_devices(nics.vfs(4, physnet="other")),
            nics.with_devices(nics.vfs(2)),
            nics.with_devices(nics.vfs(1)),
        )

        self.assertEqual(["h2", "h2", "h3"], self.hosts(many(3, **DIRECT)))
        self.assertIsNone(self.hosts(many(4, **DIRECT)))
        self.assertEqual(4, len(self.hosts(many(4))))

    def test_each_type_of_port_has_its_type_of_device(self):
        self.given(
            nics.with_devices(nics.vfs(1, kind="PF")),
            nics.with_devices(nics.vfs(1, kind="vdpa")),
            nics.with_devices(nics.vfs(1, physnet=None)),
            nics.with_devices(nics.vfs(1)),
        )

        for kind, network, host in (
            ("direct-physical", "fast", "h1"),
            ("vdpa", "fast", "h2"),
            ("direct", "plain", "h3"),
            ("macvtap", "fast", "h4"),
        ):
            specs = {"binding:vnic_type": kind}
            template = one(network=network, value_specs=specs)
            self.assertEqual([host], self.hosts(template), kind)

    def test_a_port_s_numa_policy_overrides_the_flavor_s(self):
        doc = nics.snapshot(cells.host(4, 1) | {"pci": [nics.vfs(1, cell=1)]})
        lax = {"hw:pci_numa_affinity_policy": "preferred"} | cells.PINNED
        doc["flavors"]["lax"] = cells.flavor(4, **lax)
        self.cloud = snapshot.read(doc)

        for flavor, policy, hosts in (
            ("p4", None, None),
            ("p4", "preferred", ["h1"]),
            ("lax", None, ["h1"]),
            ("lax", "required", None),
        ):
            specs = {"numa_affinity_policy": policy} if policy else {}
            template = one(flavor, value_specs=specs, **DIRECT)
            self.assertEqual(hosts, self.hosts(template), (flavor, policy))

    def test_a_port_that_exists_is_taken_as_neutron_has_it(self):
        ports = {"uplink": {"vnic_type": "direct", "physnet": "physnet-1"}}
        self.given(
            nics.with_devices(),
            nics.with_devices(nics.vfs(1)),
            networking=nics.networking(ports=ports),
        )

        self.assertEqual(["h2"], self.hosts(hot(s=server({"port": "uplink"}))))
        unknown = plan(self.cloud, hot(s=server({"port": "other"})))
        self.assert_warns(unknown, "what its ports need")

    def test_a_port_on_a_network_that_is_not_known_is_unchecked(self):
        self.given(nics.with_devices(nics.vfs(1)))
        value = {"v": of_type("OS::Heat::RandomString")}

        for network in ("other", attr("v", "value")):
            found = plan(
                self.cloud, one(more=value, network=network, **DIRECT)
            )

            self.assert_warns(found, "the PCI devices that its ports need")
            self.assertEqual(("s",), found.unchecked)

    def test_only_an_admin_s_template_can_name_a_physical_network(self):
        self.given(nics.with_devices(), nics.with_devices(nics.vfs(1)))
        tenant = StackSettings(withheld=frozenset(Privilege))

        def template(name):
            made = of_type(
                "OS::Neutron::ProviderNet",
                network_type="vlan",
                physical_network=name,
            )
            return one(more={"n": made}, network=ref("n"), **DIRECT)

        def guess(name):
            stack, budget = stacks.read(template(name)), b.endless()
            found = preview.plan(
                self.cloud, "p", "s", stack, None, budget, tenant
            )
            return found.outcome, found.warnings, found.unchecked

        self.assertEqual(["h2"], self.hosts(template("physnet-1")))
        self.assertIsNone(self.hosts(template("other")))
        self.assertEqual(guess("other"), guess("physnet-1"))


class QosTest(PortsTest):
    def test_a_port_has_its_own_policy_or_else_its_network_s(self):
        self.given(nics.with_bandwidth(1000), nics.with_bandwidth(1000))
        up = {"admin_state_up": True}

        self.assertEqual(["h1", "h2"], self.hosts(many(2, qos_policy="gold")))
        self.assertIsNone(self.hosts(many(3, qos_policy="gold")))
        self.assertIsNone(self.hosts(many(3, "metered", **up)))
        self.assertIsNotNone(self.hosts(many(3, "metered", qos_policy="none")))

    def test_two_ports_may_use_two_cards(self):
        self.given(nics.with_bandwidth(1000), nics.with_bandwidth(600, 600))
        ports = {name: port(qos_policy="gold") for name in "pq"}

        template = hot(
            s=server({"port": ref("p")}, {"port": ref("q")}), **ports
        )

        self.assertEqual(["h2"], self.hosts(template))

    def test_one_agent_serves_the_rules_of_a_policy_that_the_stack_makes(self):
        def host(parent):
            agent = {
                "capacity": {nics.PACKETS: 50},
                "traits": nics.traits()[1:],
            }
            card = {"capacity": {nics.EGRESS: 900}, "traits": nics.traits()}
            return b.host(providers={"ovs": agent, "br": card | parent})

        self.given(host({}), host({"parent": "ovs"}))
        made = {
            "gold": of_type("OS::Neutron::QoSPolicy"),
            "bits": of_type(
                "OS::Neutron::QoSMinimumBandwidthRule",
                policy=ref("gold"),
                min_kbps=900,
            ),
            "packets": of_type(
                "OS::Neutron::QoSMinimumPacketRateRule",
                policy=ref("gold"),
                min_kpps=50,
                direction="any",
            ),
        }

        template = one(more=made, qos_policy=ref("gold"))

        self.assertEqual(["h2"], self.hosts(template))
        stack = stacks.read(template)
        self.assertEqual(stack, stored.load(stored.dump(stack)))

    def test_a_network_with_a_minimum_needs_a_port(self):
        self.given(nics.with_bandwidth(1000))
        template = hot(s=server({"network": "metered"}))

        error = self.assertRaises(InvalidInput, plan, self.cloud, template)

        self.assertIn("OS::Neutron::Port", str(error))


class SegmentsTest(PortsTest):
    def racks(self, template, **bundle):
        return [host[:2] for host in self.hosts(template, **bundle)]

    def test_a_subnet_or_an_address_picks_one_segment(self):
        self.given(build=nics.routed)

        for template in (
            hot(s=server({"subnet": "two"})),
            hot(s=server({"network": "routed", "fixed_ip": "192.0.2.130"})),
            one(network="routed", fixed_ips=[{"subnet": "two"}]),
            one(network="routed", fixed_ips=[{"ip_address": "192.0.2.130"}]),
        ):
            self.assertEqual(["r2"], self.racks(template))

    def test_members_of_one_group_may_be_tied_to_different_segments(self):
        self.given(build=nics.routed)
        nic = {"network": "routed", "fixed_ip": "192.0.2.%index%99"}

        self.assertEqual(
            ["r1", "r2"], self.racks(hot(g=group(2, server(nic))))
        )

    def test_the_stack_s_own_port_keeps_the_address_that_it_has(self):
        ports = {"id": {"network": "routed", "segments": ["r2"]}}
        self.given(build=nics.routed, networking=nics.networking(ports=ports))

        found = self.racks(one(network="routed"), ids={"p": "id"})

        self.assertEqual(["r2"], found)

    def test_a_network_that_the_stack_makes_limits_nothing(self):
        self.given(build=nics.routed)
        made = {
            "n": of_type("OS::Neutron::Net"),
            "sub": of_type("OS::Neutron::Subnet", network=ref("n")),
        }
        member = server({"subnet": ref("sub")}, flavor="c8")

        self.assertEqual(6, len(self.hosts(hot(g=group(6, member), **made))))
