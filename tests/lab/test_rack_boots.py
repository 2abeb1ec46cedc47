"""A tenant's own tools, and a server group whose name asks for racks."""

import os
import shutil
import subprocess
import uuid
from collections import Counter
from pathlib import Path

from tests import support
from tests.lab.base import LabEngineTest
from tests.support import heat_lab, lab, paths
from tests.unit.service.story import eventually

ROUNDS = int(os.environ.get("BAYPLAN_LAB_ROUNDS", 1))


class RackGroupTest(LabEngineTest):
    region = f"test-{uuid.uuid4().hex[:8]}"

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cloud = cls.enterClassContext(lab.Lab())
        cls.enterClassContext(heat_lab.PlugIns(cloud, cls.region))

    def setUp(self):
        super().setUp()
        self.addCleanup(self.clear)

    def servers(self):
        project = self.lab.alpha.current_project_id
        return list(self.nova.servers(all_projects=True, project_id=project))

    def racks(self):
        active = [each for each in self.servers() if each.status == "ACTIVE"]
        return Counter(each.compute_host[:6] for each in active)

    def clear(self):
        for server in self.servers():
            self.nova.delete_server(server)
        eventually(lambda: not self.servers(), pause=0.3)
        for group in self.lab.alpha.compute.server_groups():
            self.nova.delete_server_group(group)

    def tofu(self, *words):
        if not (prefix := os.environ.get("BAYPLAN_TEST_OPENTOFU")):
            raise support.unavailable("needs OpenTofu: put micromamba on PATH")
        if words == ("init",):
            words += (f"-plugin-dir={prefix}/plugins",)
        return subprocess.run(
            [Path(prefix, "bin/tofu"), *words, "-no-color", "-input=false"],
            cwd=self.folder,
            env={
                "HOME": self.folder,
                "PATH": os.defpath,
                "OS_CLOUD": "alpha",
                "OS_CLIENT_CONFIG_FILE": os.environ["OS_CLIENT_CONFIG_FILE"],
            },
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=180,
        )

    def test_opentofu_builds_six_on_six_racks_and_fails_a_seventh(self):
        shutil.copy(paths.ROOT / "doc/examples/opentofu/racks.tf", self.folder)
        done = self.tofu("init")
        self.assertEqual(0, done.returncode, done.stdout)
        for _ in range(ROUNDS):
            self.clear()
            Path(self.folder, "terraform.tfstate").unlink(missing_ok=True)

            done = self.tofu("apply", "-auto-approve")

            self.assertEqual(0, done.returncode, done.stdout)
            self.assertEqual([1] * 6, list(self.racks().values()))

        done = self.tofu("apply", "-auto-approve", "-var=servers=7")

        self.assertEqual(1, done.returncode, done.stdout)
        (failed,) = (s for s in self.servers() if s.status == "ERROR")
        self.assertIn("No valid host", failed.fault["message"])
        self.assertEqual([1] * 6, list(self.racks().values()))
        refused = self.heard("bayplan.scheduling.refused")
        self.assertEqual("masters@rack", refused["server_group"]["name"])

    def boot(self, group, count):
        self.lab.alpha.compute.create_server(
            name="member",
            image_id=self.lab.admin.image.find_image("image-a").id,
            flavor_id="tiny",
            networks="none",
            min_count=count,
            max_count=count,
            scheduler_hints={"group": group.id},
        )
        return self.settled()

    def settled(self):
        def states():
            found = Counter(each.status for each in self.servers())
            return None if found.keys() & {"BUILD", "RESIZE"} else found

        return eventually(states, pause=0.3)

    def test_multi_creates_and_a_migration_keep_to_one_in_a_rack(self):
        group = self.lab.alpha.compute.create_server_group(
            name="db@rack", policy="anti-affinity"
        )

        self.assertEqual({"ACTIVE": 3}, self.boot(group, 3))
        self.assertEqual({"ACTIVE": 3, "ERROR": 4}, self.boot(group, 4))
        self.assertEqual({"ACTIVE": 6, "ERROR": 4}, self.boot(group, 3))
        self.assertEqual([1] * 6, list(self.racks().values()))

        server = next(s for s in self.servers() if s.status == "ACTIVE")
        source = server.compute_host
        self.nova.migrate_server(server)
        self.nova.wait_for_server(server, "VERIFY_RESIZE", interval=0.3)
        target = self.nova.get_server(server).compute_host
        self.assertNotEqual(source, target)
        self.assertEqual(source[:6], target[:6])
