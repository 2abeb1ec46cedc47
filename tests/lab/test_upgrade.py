"""What the last release deployed is left as it is by this one."""

import io
import subprocess
import sys
import tarfile

import fixtures
import sqlalchemy as sa

from tests.lab.applying import ABSENT
from tests.lab.test_touched_servers import TouchedCase
from tests.support import paths

RELEASE = "aead3d9"


class UpgradeTest(TouchedCase):
    def start_released_engine(self):
        command = ["git", "-C", paths.ROOT, "archive", RELEASE, "engine"]
        archive = subprocess.run(command, capture_output=True)
        if archive.returncode:
            self.skipTest(f"needs a clone that has the commit {RELEASE}")
        folder = self.useFixture(fixtures.TempDir()).path
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(folder)
        program = [sys.executable, "-m", "bayplan.cli.engine"]
        program += ["--config-file", self.engine.config]
        with (
            fixtures.EnvironmentVariable("PYTHONPATH", f"{folder}/engine"),
            fixtures.MockPatchObject(
                self.engine, "command", lambda _: program
            ),
        ):
            self.drop_tables()
            manage = [sys.executable, "-m", "bayplan.cli.manage", *program[3:]]
            subprocess.run([*manage, "db", "sync"], check=True)
            self.engine.start()

    def drop_tables(self):
        """The last release does not run on a newer schema."""
        url = self.engine.sections["database"]["connection"]
        server = sa.create_engine(url, poolclass=sa.NullPool)
        tables = sa.MetaData()
        tables.reflect(server)
        tables.drop_all(server)

    def test_its_deployment_is_unchanged_and_a_copy_is_no_member(self):
        old = self.boot("old-db")
        manifest = self.shop(servers={0: {"adopt": old.id}})
        usual = self.shop()["groups"]["db"]
        reserved = [{"name": "front", "addresses": "192.0.2.40"}]
        manifest["groups"] |= {
            "log": usual | {"boot_from_volume": True, "tags": ["prod"]},
            "web": usual | {"disk": 1, "networks": reserved},
        }
        self.engine.kill()
        self.start_released_engine()
        self.assertNotIn("drift", self.apply(manifest))
        web = self.servers()["web-0"]
        copy = self.boot("copy", metadata=web.metadata, tags=web.tags)
        self.engine.terminate()
        before = self.facts("id", "status")
        self.engine.run("bayplan-manage", "db", "sync").check_returncode()
        self.engine.start()

        plan = self.apply(manifest)

        self.assertEqual((False, []), (plan["changed"], plan["drift"]))
        self.assertEqual([copy.id], [c["uuid"] for c in plan["claimants"]])
        self.assertEqual(before, self.facts("id", "status"))
        refusal = self.apply(ABSENT, status=1)["refusal"]
        self.assertEqual("protected", refusal["code"])
