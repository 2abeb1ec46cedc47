"""SR-IOV ports, bandwidth and routed segments, with the real Neutron."""

import json
import uuid
from pathlib import Path

from tests.hardware.base import HOSTS, HardwareCase, HardwareLab
from tests.support import heat_lab
from tests.unit.formats.heat.stacks import group, hot
from tests.unit.service.story import eventually

EGRESS = "NET_BW_EGR_KILOBIT_PER_SEC"
# The hosts of the rack az1-r2.
FIRST, SECOND = HOSTS[2:]


def shop(count, *networks, flavor="tiny"):
    web = {"count": count, "flavor": flavor, "image": "image-a"}
    return {"name": "shop", "groups": {"web": web | {"networks": [*networks]}}}


class PortsCase(HardwareCase):
    def setUp(self):
        super().setUp()
        self.neutron = self.lab.admin.network

    def provider_network(self, physnet, **more):
        network = self.neutron.create_network(
            name=self.region,
            project_id=self.project,
            provider_network_type="vlan",
            provider_physical_network=physnet,
            **more,
        )
        self.addCleanup(self.remove_network, self.neutron, network)
        self.addCleanup(self.remove_servers)
        return network

    def subnet(self, network, cidr, **more):
        return self.neutron.create_subnet(
            network_id=network.id,
            project_id=self.project,
            cidr=cidr,
            ip_version=4,
            is_dhcp_enabled=False,
            **more,
        )

    def hosts(self):
        return {name: s.compute_host for name, s in self.servers().items()}

    def plan_drain(self, host, *words, status=0):
        words += "--config-file", self.engine.config, "-f", "json"
        done = self.bayplan("drain", host, *words)
        self.assertEqual(status, done.returncode, done.stdout + done.stderr)
        return json.loads(done.stdout)

    def drain(self, host):
        (service,) = self.nova.services(host=host, binary="nova-compute")
        self.addCleanup(self.nova.enable_service, service)
        return self.plan_drain(host, "--apply")

    def offline(self, document):
        """Plan it on a snapshot of the project."""
        Path(self.files[1]).write_text(
            json.dumps(self.run_command("snapshot"))
        )
        words = self.write(document), "--snapshot", self.files[1], "-f", "json"
        return json.loads(self.bayplan("plan", *words).stdout)


class SegmentsTest(PortsCase):
    def test_servers_keep_to_their_segments_without_the_prefilter(self):
        self.addCleanup(self.remove_segments)
        network = self.provider_network("az1-r2")
        (segment,) = self.neutron.segments(network_id=network.id)
        self.subnet(network, "192.0.2.0/25", segment_id=segment.id)
        eventually(lambda: self.segments() == [[FIRST, SECOND]], 30)
        reserved = {"name": network.name, "addresses": "reserved"}
        apart = {"type": "anti-affinity", "members": ["web"]}
        one = shop(1, reserved)
        three = shop(3, reserved) | {"rules": [apart]}

        online = self.run_command("plan", self.write(three), status=1)
        self.assertEqual(online["refusal"], self.offline(three)["refusal"])
        self.assertIn("web.networks", online["refusal"]["conflict"])

        self.assertEqual([], self.apply(one)["warnings"])
        (host,) = self.hosts().values()
        (neighbor,) = {FIRST, SECOND} - {host}

        # Now the network reaches every host, but each address only one rack.
        other = self.neutron.create_segment(
            network_id=network.id,
            network_type="vlan",
            physical_network="az1-r1",
        )
        self.subnet(network, "192.0.2.128/25", segment_id=other.id)
        eventually(lambda: sum(map(len, self.segments())) == 4, 30)
        self.assertEqual([], self.drain(host)["warnings"])
        self.assertEqual({neighbor}, set(self.hosts().values()))

        had = self.addresses()
        self.apply(one, "--recreate", "web-0", "--yes")
        self.assertEqual({neighbor}, set(self.hosts().values()))
        self.assertEqual(had, self.addresses())
        self.assertEqual("unchanged", self.apply(one)["outcome"])

    def aggregates(self):
        found = self.nova.aggregates()
        return [a for a in found if a.name.startswith("Neutron segment")]

    def segments(self):
        """The hosts of each segment, once Neutron has told Nova."""
        return [sorted(each.hosts) for each in self.aggregates()]

    def remove_segments(self):
        """Neutron gives up on this if its count of addresses is off."""
        for each in self.aggregates():
            path = f"/os-aggregates/{each.id}"
            for host in each.hosts:
                body = {"remove_host": {"host": host}}
                self.nova.post(f"{path}/action", json=body)
            self.nova.delete(path)
            self.lab.admin.placement.delete_resource_provider(
                each.name.split()[-1]
            )
        self.assertEqual([], self.aggregates())


class DevicesTest(PortsCase):
    """FIRST has two VFs in cell 1, and SECOND has one in cell 0."""

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        lab = cls.enterClassContext(HardwareLab())
        cls.addClassCleanup(lab.run, "restart", FIRST, SECOND)
        for host, cells in (FIRST, "1,1"), (SECOND, "0"):
            path = lab.home / f"etc/compute-{host}.conf.d/vfs.conf"
            path.write_text(f"[lab_host]\nvf_cells = {cells}\n")
            cls.addClassCleanup(path.unlink)
        lab.run("restart", FIRST, SECOND)

    def bandwidth(self, host, kbps):
        """Report a device, as the host's SR-IOV agent would."""
        placement, own = self.lab.admin.placement, str(uuid.uuid4())

        def send(method, path, body=None):
            reply = placement.request(
                path, method, json=body, microversion="1.20"
            )
            self.assertTrue(reply.ok, reply.text)

        (root,) = placement.resource_providers(name=host)
        path, device = f"/resource_providers/{own}", int(host == FIRST)
        name = f"{host}:NIC Switch agent:ens{device}"
        body = {"name": name, "uuid": own, "parent_provider_uuid": root.id}
        send("POST", "/resource_providers", body)
        self.addCleanup(send, "DELETE", path)
        self.addCleanup(self.remove_servers)
        traits = ["CUSTOM_PHYSNET_AZ1", "CUSTOM_VNIC_TYPE_DIRECT"]
        for trait in traits:
            send("PUT", f"/traits/{trait}")
        body = {"inventories": {EGRESS: {"total": kbps}}}
        body["resource_provider_generation"] = 0
        send("PUT", f"{path}/inventories", body)
        body = {"traits": traits, "resource_provider_generation": 1}
        send("PUT", f"{path}/traits", body)

    def policy(self, kbps):
        policy = self.neutron.create_qos_policy(name="gold", is_shared=True)
        self.addCleanup(self.neutron.delete_qos_policy, policy)
        self.neutron.create_qos_minimum_bandwidth_rule(
            policy, min_kbps=kbps, direction="egress"
        )
        return policy

    def vnfs(self, count, **port):
        extra = {"binding:vnic_type": "direct"} | port
        nic = {"network": self.region, "port_extra_properties": extra}
        return hot(vnf=group(count, heat_lab.server(networks=[nic])))

    def plan(self, document, status=0):
        return self.run_command("plan", self.write(document), status=status)

    def boot(self, name, port, host, flavor="tiny"):
        admin = self.lab.admin.connect_as_project("alpha")
        server = admin.compute.create_server(
            name=name,
            image_id=self.alpha.image.find_image("image-a").id,
            flavor_id=flavor,
            networks=[{"port": port.id}],
            host=host,
        )
        return self.nova.wait_for_server(server, interval=0.2)

    def test_plans_count_the_functions_and_bandwidth_that_nova_does(self):
        policy = self.policy(600)
        network = self.provider_network("az1")
        self.subnet(network, "192.0.2.0/24")
        for host in FIRST, SECOND:
            self.bandwidth(host, 1000)
        self.restart_engine()

        def hosts(document):
            plan = self.plan(document)
            self.assertEqual([], plan["warnings"])
            self.assertEqual(
                plan["servers"], self.offline(document)["servers"]
            )
            return sorted(each["host"] for each in plan["servers"])

        self.assertEqual([FIRST, FIRST, SECOND], hosts(self.vnfs(3)))
        self.plan(self.vnfs(4), status=1)
        self.assertEqual(
            [FIRST, SECOND], hosts(self.vnfs(2, qos_policy="gold"))
        )
        self.plan(self.vnfs(3, qos_policy="gold"), status=1)

        port = self.alpha.network.create_port(
            network_id=network.id,
            binding_vnic_type="direct",
            qos_policy_id=policy.id,
        )
        given = hot(s=heat_lab.server(networks=[{"port": port.id}]))
        (host,) = hosts(given)
        self.boot("vnf", port, host)
        (other,) = {FIRST, SECOND} - {host}
        one = self.vnfs(1, qos_policy="gold")
        eventually(lambda: hosts(one) == [other], 20)

        self.assertEqual([], self.drain(host)["warnings"])
        self.assertEqual({"vnf": other}, self.hosts())
