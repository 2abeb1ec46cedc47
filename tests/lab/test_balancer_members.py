"""A balancer forgets an address that its member has lost, with no apply."""

import re

from bayplan.executor.haproxy import refresh
from tests.lab import base
from tests.lab.applying import ApplyCase
from tests.unit.service.story import eventually

# Less than [tracker] service_interval, so no routine check can do it.
PROMPTLY = 40


class BalancerMembersTest(ApplyCase):
    def listed(self):
        metadata = self.nova.get_server(self.front).metadata
        text = refresh.assemble(metadata).decode()
        return set(re.findall(r"([\d.]+):80$", text, re.M)) - {"0.0.0.0"}

    def await_members(self, *names, within=PROMPTLY):
        wanted = {self.address[name] for name in names}
        eventually(lambda: self.listed() == wanted, within)

    def delete(self, server):
        self.alpha.compute.delete_server(server.id)
        self.nova.wait_for_delete(server, interval=0.2)

    def test_members_are_deleted_detached_and_copied_by_hand(self):
        network = self.network(self.alpha, "192.0.2.0/26")
        usual = {"flavor": "tiny", "image": "image-a", "networks": [network]}
        listeners = [{"port": 80, "members": ["web"]}]
        self.apply(
            {
                "name": "shop",
                "groups": {"web": usual | {"count": 4}},
                "balancers": {"front": usual | {"listeners": listeners}},
            }
        )
        servers = self.servers()
        self.front = servers["front-0"].id
        self.address = {
            name: server.addresses[self.region][0]["addr"]
            for name, server in servers.items()
        }
        self.await_members("web-0", "web-1", "web-2", "web-3")

        self.delete(servers["web-3"])
        self.await_members("web-0", "web-1", "web-2")

        copy = self.alpha.compute.create_server(
            name="copy",
            flavor_id=self.nova.find_flavor("tiny").id,
            image_id=servers["web-3"].image.id,
            networks=[{"uuid": network, "fixed_ip": self.address["web-3"]}],
            metadata=servers["web-3"].metadata,
        )
        self.nova.wait_for_server(copy, interval=0.2)
        (port,) = self.alpha.network.ports(device_id=servers["web-2"].id)
        self.alpha.compute.delete_server_interface(
            port.id, servers["web-2"].id
        )
        self.await_members("web-0", "web-1")

        (port,) = self.alpha.network.ports(device_id=servers["web-0"].id)
        self.address["web-0"] = self.address["web-2"]
        fixed = [{"ip_address": self.address["web-0"]}]
        self.alpha.network.update_port(port, fixed_ips=fixed)
        self.await_members("web-0", "web-1", within=10)

        self.engine.kill()
        self.delete(servers["web-1"])
        base.delete_queues(self.lab, self.region)
        self.engine.start()
        self.await_members("web-0")

        # Neutron lets only an admin delete a server's port.
        self.lab.admin.network.delete_port(port.id)
        self.await_members(within=10)
