"""An engine beside a lab whose hosts have NUMA cells and GPUs."""

import json
import os
from datetime import UTC, datetime

import sqlalchemy as sa

from tests import support
from tests.functional.engine_process import write_conf
from tests.lab.applying import ApplyCase
from tests.support import lab, paths
from tests.unit.service.story import eventually

HOSTS = "az1-r1-h1", "az1-r1-h2", "az1-r2-h1", "az1-r2-h2"
PINNED = {"hw:cpu_policy": "dedicated"}
GPU = {"pci_passthrough:alias": "gpu:1"}
TOPOLOGY_FILE = paths.ROOT / "doc/examples/hardware/topology.yaml"
DATA = "nova_object.data"


class HardwareLab(lab.Lab):
    """`lab up --hardware --zones 1`, with no pin, page or device taken."""

    def setUp(self):
        if not os.environ.get("LAB_CELL_DATABASES"):
            raise support.unavailable("needs a lab: run tools/test hardware")
        super().setUp()

    def _setUp(self):
        super()._setUp()
        self.cell_database = lab.exports(self.home)["LAB_CELL_DATABASES"]
        self.nova_conf = self.bayplan_conf.with_name("nova.conf")
        # A drain that was cut short leaves its host disabled.
        for service in self.admin.compute.services(binary="nova-compute"):
            if service.status == "disabled":
                self.admin.compute.enable_service(service)
        # An evacuation leaves pins taken until the host's next audit.
        if hosts := self.hosts_in_use():
            self.restart(*hosts)
            eventually(lambda: not self.hosts_in_use(), 30)

    def rows(self, query):
        """Read the cell's database, with the engine's account."""
        engine = sa.create_engine(self.cell_database, poolclass=sa.NullPool)
        with engine.connect() as connection:
            return connection.exec_driver_sql(query).all()

    def hosts_in_use(self):
        nodes = self.rows(
            "SELECT host, numa_topology, id IN (SELECT compute_node_id FROM "
            "pci_devices WHERE deleted = 0 AND status = 'allocated') "
            "FROM compute_nodes WHERE deleted = 0"
        )
        return [
            host
            for host, topology, devices in nodes
            if devices
            or any(
                cell[DATA]["memory_usage"]
                for cell in json.loads(topology)[DATA]["cells"]
            )
        ]


class HardwareCase(ApplyCase):
    """The engine reads Nova's options and the cell's database."""

    cloud = HardwareLab

    def setUp(self):
        super().setUp()
        self.began = datetime.now(UTC).isoformat()

    def sections(self):
        sections = super().sections()
        sections["tracker"]["cell_database"] = self.lab.cell_database
        return sections | {"planning": {"nova_config": self.lab.nova_conf}}

    def restart_engine(self):
        """With whatever has changed in `self.engine.sections`."""
        self.engine.kill()
        write_conf(self.engine.config, **self.engine.sections)
        self.engine.start()

    def flavor(self, name, vcpus, specs, ram=2048):
        """Make a flavor, and wait until the engine knows it."""
        flavor = self.nova.create_flavor(
            id=name, name=name, vcpus=vcpus, ram=ram, disk=1
        )
        self.addCleanup(self.nova.delete_flavor, flavor)
        self.nova.create_flavor_extra_specs(flavor, specs)

        def known():
            found = self.snapshot()["flavors"].get(name)
            return found and found.get("extra_specs", {}) == specs

        eventually(known, 30)
        return name

    def snapshot(self):
        done = self.bayplan(
            "snapshot", "--config-file", self.engine.config, "-f", "json"
        )
        self.assertEqual(0, done.returncode, done.stderr)
        return json.loads(done.stdout)

    def boot_by_hand(self, name, flavor, host):
        """As the admin, on that host."""
        server = self.nova.create_server(
            name=name,
            image_id=self.lab.admin.image.find_image("image-a").id,
            flavor_id=flavor,
            networks="none",
            host=host,
        )
        self.addCleanup(self.wait_until_gone, server)
        self.addCleanup(self.nova.delete_server, server.id)
        return self.nova.wait_for_server(server, interval=0.2)

    def failed_boots(self):
        """The names of this test's servers that never ran, even if deleted."""
        changed = self.nova.servers(
            all_projects=True, changes_since=self.began
        )
        return [server.name for server in changed if not server.launched_at]

    def cells_of(self, server):
        """Each guest cell's host cell and pinned CPUs, as Nova has them."""
        topology = self.nova.get(
            f"/servers/{server.id}/topology", microversion="2.78"
        ).json()
        return [
            (node["host_node"], sorted((node["cpu_pinning"] or {}).values()))
            for node in topology["nodes"]
        ]
