"""The manual's page on NUMA cells and PCI devices, on the lab it names."""

import re
import shlex
import subprocess
import textwrap

import sqlalchemy as sa

from tests.hardware.base import HardwareCase
from tests.support import paths
from tests.unit.service.story import eventually

PAGE = (paths.ROOT / "doc/source/admin/hardware.rst").read_text()


class ManualTest(HardwareCase):
    def sections(self):
        """The engine has the account that the page makes, and no more."""
        url = sa.make_url(self.lab.cell_database)
        user, server = self.region, sa.make_url(self.lab.database_url)
        root = sa.create_engine(server, poolclass=sa.NullPool).connect()
        self.addCleanup(root.close)
        self.addCleanup(root.exec_driver_sql, f"DROP USER '{user}'")
        (script,) = re.findall(r"(?s):: mysql\n\n(.*?);\n\n", PAGE)
        script = script.replace("bayplan_reader", f"'{user}'")
        for statement in script.replace("nova_cell1", url.database).split(";"):
            root.exec_driver_sql(statement)
        sections, url = (
            super().sections(),
            url.set(username=user, password="PASSWORD"),
        )
        sections["tracker"]["cell_database"] = url.render_as_string(False)
        return sections

    def test_the_walk_through_prints_what_the_page_shows(self):
        (_, flavor, _), *commands = re.findall(
            r"(?m)^   \$ (\S+) (.*)\n((?:\n*   (?!\$).*\n)*)", PAGE
        )
        subprocess.run(
            [self.lab.bin / "openstack", *shlex.split(flavor)],
            check=True,
            capture_output=True,
        )
        self.addCleanup(self.nova.delete_flavor, self.nova.find_flavor("dpdk"))
        eventually(
            lambda: "extra_specs" in self.snapshot()["flavors"].get("dpdk", ())
        )

        found = []
        for _, line, shown in commands:
            words = line.replace("doc/", f"{paths.ROOT}/doc/").split()
            done = self.bayplan(*words, "--config-file", self.engine.config)
            found.append((done.returncode, shown and done.stdout))

        plan, _, refusal = (textwrap.dedent(shown) for *_, shown in commands)
        self.assertEqual([(0, plan), (0, ""), (1, refusal)], found)
        self.assertEqual([], self.failed_boots())
        self.assertEqual(
            {
                "decoder-0": [(0, [*range(8, 12)])],
                "probe-0": [(0, [*range(12, 16)])],
                "router-0": [(1, [*range(24, 32)])],
            },
            {name: self.cells_of(s) for name, s in self.servers().items()},
        )
