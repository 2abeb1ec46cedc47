"""`bayplan apply` in the project alpha, and what Nova then has."""

import json
from pathlib import Path

from tests.lab.base import LabEngineTest
from tests.unit.service.story import eventually

ABSENT = {"name": "shop", "state": "absent"}


class ApplyCase(LabEngineTest):
    def setUp(self):
        super().setUp()
        self.alpha = self.lab.alpha
        self.project = self.alpha.current_project_id
        self.addCleanup(self.remove_servers)

    def words(self, *words):
        where = "--config-file", self.engine.config, "--project", "alpha"
        return *words, *where, "-f", "json"

    def run_command(self, *words, status=0):
        done = self.bayplan(*self.words(*words))
        self.assertEqual(status, done.returncode, done.stdout + done.stderr)
        return json.loads(done.stdout) if done.stdout else done.stderr

    def write(self, manifest):
        Path(self.files[0]).write_text(json.dumps(manifest))
        return self.files[0]

    def apply(self, manifest, *words, status=0):
        return self.run_command(
            "apply", self.write(manifest), *words, status=status
        )

    def servers(self):
        """By name, as Nova has them. No name may be there twice."""
        found = list(
            self.nova.servers(all_projects=True, project_id=self.project)
        )
        by_name = {server.name: server for server in found}
        self.assertEqual(len(found), len(by_name))
        return dict(sorted(by_name.items()))

    def facts(self, *names):
        return [
            tuple(s[name] for name in names) for s in self.servers().values()
        ]

    def remove_servers(self):
        self.engine.kill()
        servers = list(self.alpha.compute.servers())
        for server in servers:
            self.nova.delete_server(server.id)
        for server in servers:
            self.wait_until_gone(server)

    def wait_until_gone(self, server):
        """Nova frees a server's room only after its API has forgotten it."""
        self.nova.wait_for_delete(server, interval=0.2)
        placement, path = self.lab.admin.placement, f"/allocations/{server.id}"
        eventually(lambda: not placement.get(path).json()["allocations"], 30)

    def assert_nothing_is_left(self):
        self.assertEqual({}, self.servers())
        ports = self.alpha.network.ports(project_id=self.project)
        self.assertEqual([], [port.id for port in ports])
        usages = self.lab.admin.placement.get(
            f"/usages?project_id={self.project}", microversion="1.9"
        )
        self.assertEqual({}, usages.json()["usages"])
        self.assertEqual([], self.call("list_deployments")["items"])
        self.assertEqual(
            {0}, {h["held"]["VCPU"] for h in self.call("list_hosts")["items"]}
        )

    def addresses(self):
        servers = self.servers().values()
        return {
            a["addr"]
            for s in servers
            for each in s.addresses.values()
            for a in each
        }

    def network(self, cloud, cidr, name=None):
        network = cloud.network.create_network(name=name or self.region)
        self.addCleanup(self.remove_network, cloud.network, network)
        self.addCleanup(self.remove_servers)
        cloud.network.create_subnet(
            network_id=network.id,
            cidr=cidr,
            ip_version=4,
            is_dhcp_enabled=False,
        )
        return network.id

    def remove_network(self, neutron, network):
        for port in neutron.ports(network_id=network.id):
            neutron.delete_port(port)
        neutron.delete_network(network)
