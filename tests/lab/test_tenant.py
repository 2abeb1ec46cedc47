"""A tenant with only a clouds.yaml, on `lab up --bayplan`."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import fixtures
import testtools
import yaml

from tests.support import forking, lab, paths

EXAMPLE = paths.ROOT / "doc" / "examples" / "application.yaml"
HOSTS_AND_RACKS = r"az\d-r\d"


class TenantTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.lab = self.useFixture(lab.Lab())
        variables = lab.exports(self.lab.home)
        if variables["LAB_RELEASE"] == "2024.1":
            self.skipTest("its openstack command is too old for the client")
        self.folder = Path(self.useFixture(fixtures.TempDir()).path)
        self.alpha = self.lab.alpha
        clouds = Path(variables["OS_CLIENT_CONFIG_FILE"]).read_text()
        self.clouds = json.loads(clouds)["clouds"]

        network = self.alpha.network.create_network(name="shop")
        self.addCleanup(self.remove_what_is_left, network)
        self.alpha.network.create_subnet(
            network_id=network.id, cidr="192.0.2.0/26", ip_version=4
        )
        if not variables["LAB_BAYPLAN_URL"]:
            self.addCleanup(
                self.lab.run, "up", "--no-bayplan", "--bayplan-venv="
            )
            self.lab.run("up", "--bayplan", f"--bayplan-venv={sys.prefix}")

    def remove_what_is_left(self, network):
        nova, cinder = self.alpha.compute, self.alpha.block_storage
        for server in nova.servers():
            nova.delete_server(server)
            nova.wait_for_delete(server, interval=0.2)
        for port in self.alpha.network.ports(network_id=network.id):
            self.alpha.network.delete_port(port)
        self.alpha.network.delete_network(network)
        for volume in cinder.volumes():
            cinder.wait_for_status(volume, "available", interval=0.2, wait=30)
            cinder.delete_volume(volume)
            cinder.wait_for_delete(volume, interval=0.2)

    def deployment(self, *words, tenant="alpha", status=0):
        """Run `openstack bayplan deployment`, and return its output."""
        clouds = {"clouds": {tenant: self.clouds[tenant]}}
        (self.folder / "clouds.yaml").write_text(json.dumps(clouds))
        done = subprocess.run(
            [self.lab.bin / "openstack", "bayplan", "deployment", *words],
            env={
                "HOME": self.folder,
                "OS_CLOUD": tenant,
                "PATH": os.defpath,
            },
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )
        said = done.stdout + done.stderr
        self.assertEqual(status, done.returncode, said)
        self.assertIsNone(re.search(HOSTS_AND_RACKS, said), said)
        return done.stdout

    def write(self, manifest):
        path = self.folder / "shop.yaml"
        path.write_text(yaml.safe_dump(manifest))
        return str(path)

    def servers(self):
        return sorted(server.name for server in self.alpha.compute.servers())

    def test_the_application_is_previewed_applied_scaled_and_deleted(self):
        shop = yaml.safe_load(EXAMPLE.read_text())
        # No guest runs in the lab, so there is nothing to wait for.
        shop["balancers"]["front"]["settle"] = 0
        identity = self.lab.admin.identity
        granted = identity.role_assignments(
            user_id=identity.find_user("bayplan").id,
            scope_project_id=self.alpha.current_project_id,
        )
        self.assertEqual([], list(granted))

        self.assertIn("db-2", self.deployment("plan", self.write(shop)))
        self.assertEqual([], self.servers())

        self.deployment("apply", self.write(shop))
        built = ["db-0", "db-1", "db-2", "front-0", "web-0", "web-1"]
        self.assertEqual(built, self.servers())
        self.deployment("scale", "shop", "web", "+1")
        self.assertEqual([*built, "web-2"], self.servers())

        listed = self.deployment("list", "-f", "json", tenant="beta")
        self.assertEqual([], json.loads(listed))

        # The lab has three zones.
        wide = self.write(
            {
                "name": "wide",
                "groups": {
                    "db": {"count": 4, "flavor": "tiny", "image": "image-a"}
                },
                "rules": [
                    {
                        "type": "anti-affinity",
                        "level": "zone",
                        "members": ["db"],
                    }
                ],
            }
        )
        operator = forking.run(
            "bayplan",
            *("plan", wide, "--project", "alpha"),
            *("--config-file", str(self.lab.bayplan_conf)),
        )
        self.assertEqual(1, operator.returncode, operator.stderr)
        # An operator is also told of the hosts.
        expected = [
            line
            for line in operator.stdout.splitlines()
            if line and not re.match("Hosts for| |Fix: Add", line)
        ]
        said = self.deployment("apply", wide, status=1)
        self.assertIn("needs 4 zones; 3 are open to it", said)
        lines = list(filter(None, said.splitlines()))
        self.assertEqual(expected, lines[: len(expected)])

        self.deployment("delete", "shop", "--yes", "--remove-storage")
        self.assertEqual([], self.servers())
        self.assertEqual([], list(self.alpha.block_storage.volumes()))
