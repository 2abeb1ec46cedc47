"""What the engine reads of ports, and what that costs."""

from bayplan.formats import networking
from bayplan.model.networking import PortRequest
from bayplan.openstack.api import Refused
from bayplan.planner import moves
from tests.unit import builders as b
from tests.unit.executor.with_resources import on
from tests.unit.planner import nics
from tests.unit.service.maintenance.story import DayTwoCase

LOWER, UPPER = "192.0.2.0/28", "192.0.2.128/28"


def app(networks=("net",), **more):
    return b.manifest(w=b.group(image="one", networks=list(networks), **more))


class NetworkingCase(DayTwoCase):
    def start_with(self, *extensions):
        aggregates = [
            each | {"uuid": each["name"] * 2} for each in nics.SEGMENTS
        ]
        self.start(hosts=nics.RACKS, aggregates=aggregates)
        self.neutron = neutron = self.nova.project_resources
        neutron.extensions += extensions
        neutron.add_network("net", UPPER)
        self.reads, self.broken, get = [], None, self.nova.get

        def watched(project, path, query):
            self.reads.append(path)
            if path == self.broken:
                raise Refused("Neutron is in trouble", 503)
            return get(project, path, query)

        self.nova.get = watched

    def route(self):
        """The network's only subnet is in the rack r2."""
        self.neutron.subnets[0]["segment_id"] = "segment"
        self.neutron.segments["segment"] = ["r2r2"]

    def plan(self, manifest):
        return self.rig.planner.answer(self.rig.request(manifest)).plan

    def hosts(self):
        return [machine.host for machine in self.nova.machines.values()]

    def read(self, *requests, project="default"):
        known = self.rig.driver.networking(project, requests, (), False)
        self.assertEqual(known, networking.parse(networking.write(known)))
        return known.needs(requests)


class PlansTest(NetworkingCase):
    def test_a_cloud_without_the_extensions_is_asked_only_once(self):
        self.start_with()
        self.plan(app())
        first, self.reads[:] = self.reads[:], []

        self.plan(app())

        first.remove("/extensions")
        self.assertEqual(first, self.reads)
        self.assertEqual(2, self.reads.count("/networks"))
        self.assertNotIn("/rbac-policies", self.reads)

    def test_a_server_is_built_and_drained_within_its_segment(self):
        self.start_with("segment")
        self.route()
        self.assert_ends("completed", self.rig.apply(app()))
        self.assertEqual(["r2-h1"], self.hosts())
        self.rig.restart()

        self.assertEqual([], self.rig.begin_drain("r2-h1")["warnings"])
        self.rig.settle()

        self.assertEqual(["r2-h2"], self.hosts())

    def test_headroom_counts_no_host_outside_a_server_s_segment(self):
        self.start_with("segment")
        self.route()
        self.rig.apply(app())
        planner = self.rig.planner

        cloud = planner.ports.everything_in(planner.cloud())

        found = moves.audit(cloud, b.endless()).headroom
        answers = {each.domain: each.answer for each in found}
        self.assertEqual({"r2-h1": "yes", "r2": "no"}, answers)

    def test_a_port_that_has_been_detached_strands_no_server(self):
        self.start_with("segment")
        self.route()
        self.rig.apply(app())
        self.rig.begin_drain("r2-h1", act=False)
        rack = "r2-h1", "r2-h2"
        self.assertTrue(self.rig.begin_drain(*rack, act=False)["stranded"])

        self.neutron.ports.clear()

        self.assertFalse(self.rig.begin_drain(*rack, act=False)["stranded"])

    def test_a_detached_member_returns_to_the_segment_of_its_kept_port(self):
        self.start_with("segment")
        self.route()
        self.rig.apply(app())
        self.assert_ends("completed", self.rig.apply(app(state="detached")))
        self.neutron.add_network("net", LOWER)
        self.neutron.subnets[1]["segment_id"] = "other"
        self.neutron.segments["other"] = ["r1r1"]

        self.assert_ends("completed", self.rig.apply(app()))

        self.assertEqual(["r2-h1"], self.hosts())

    def test_a_reserved_port_may_have_no_address_until_it_has_a_host(self):
        self.start_with("segment")
        self.route()
        add_port = self.neutron.add_port

        def deferred(*arguments, **given):
            port = add_port(*arguments, **given, ip_allocation="deferred")
            port["fixed_ips"] = []
            return port

        self.neutron.add_port = deferred

        self.assert_ends("completed", self.rig.apply(app(on("reserved"))))

        (port,) = self.neutron.ports.values()
        self.assertEqual("reserved by Bayplan", port["description"])

    def test_a_plan_warns_of_what_could_not_be_read(self):
        self.start_with("segment")
        self.route()
        self.broken = "/rbac-policies"
        self.assertIn("what its ports need", self.plan(app()).warnings[0])

        self.broken = None
        self.neutron.segments.clear()
        self.assertIn("segments of routed", self.plan(app()).warnings[0])

        self.route()
        self.assertEqual((), self.plan(app()).warnings)


class ReadingTest(NetworkingCase):
    def test_only_what_the_project_may_use_is_read(self):
        self.start_with("segment")
        self.neutron.networks["net"]["provider:physical_network"] = "physnet1"
        port = self.neutron.add_port("default", "net")
        asked = PortRequest(network="net"), PortRequest(port["id"])

        def physnets():
            return [p.physnet for p in self.read(*asked, project="beta")]

        self.assertEqual([None, None], physnets())
        self.neutron.rbac_policies.append(
            {
                "target_tenant": "beta",
                "object_type": "network",
                "object_id": "net",
            }
        )
        self.assertEqual(["physnet1", None], physnets())

    def test_an_sriov_port_is_read_on_any_cloud(self):
        self.start_with()
        self.neutron.networks["net"]["segments"] = [
            {"provider:physical_network": name} for name in (None, "a", "b")
        ]
        given = {
            "name": "uplink",
            "binding:vnic_type": "direct",
            "binding:profile": {"trusted": "yes"},
            "numa_affinity_policy": "socket",
        }
        self.neutron.add_port("default", "net", **given)

        (port,) = self.read(PortRequest("uplink"))

        self.assertEqual(
            ("direct", "a", True, "socket"),
            (port.vnic_type, port.physnet, port.trusted, port.numa_policy),
        )

    def test_a_new_port_asks_what_either_form_of_resource_request_says(self):
        self.start_with("port-resource-request")
        rule = {
            "type": "minimum_bandwidth",
            "direction": "egress",
            "min_kbps": 9,
        }
        limit = {
            "type": "bandwidth_limit",
            "direction": "egress",
            "max_kbps": 20,
        }
        self.neutron.qos_policies.append(
            {"id": "q", "name": "", "project_id": "admin", "shared": False}
            | {"rules": [rule, limit]}
        )
        self.neutron.networks["net"] |= {
            "provider:physical_network": "Physnet-1",
            "qos_policy_id": "q",
        }
        group = {"resources": {nics.EGRESS: 9}, "required": nics.traits()}

        for request in group, {"request_groups": [group]}:
            port = self.neutron.add_port(
                "default", "net", resource_request=request
            )
            old, new = self.read(
                PortRequest(port["id"]), PortRequest(network="net")
            )

            self.assertEqual(old, new)
            self.assertEqual(((nics.EGRESS, 9),), new.guarantees[0].resources)

    def test_another_project_s_port_cannot_tie_a_server_down(self):
        self.start_with("segment")
        self.route()
        self.neutron.add_port("beta", "net", device_id="server")
        owners = {"server": "default"}

        _, known = self.rig.driver.devices(owners, (), False)
        whole = self.rig.driver.whole_networking("default", owners, False)

        self.assertEqual([{"server": ()}] * 2, [known.servers, whole.servers])
