"""What the tracker reads of real rows, and of the topology API."""

import testtools

from bayplan.conf import nova
from bayplan.formats.snapshot import reader as snapshot_reader
from bayplan.model.fleet import Host
from bayplan.model.policy import PlacementPolicy
from bayplan.openstack.cells.database import CellDatabases
from bayplan.openstack.reader import OpenStackSource
from bayplan.tracker.topology import TopologyRules
from bayplan.tracker.tracker import Tracker
from tests.hardware.base import (
    GPU,
    HOSTS,
    PINNED,
    TOPOLOGY_FILE,
    HardwareCase,
    HardwareLab,
)
from tests.unit.service.story import eventually

FIRST, SECOND = HOSTS[:2]


class SourcesTest(HardwareCase):
    def read(self, file=None):
        cells = CellDatabases([] if file else [self.lab.cell_database])
        self.addCleanup(cells.close)
        source = OpenStackSource(self.lab.admin)
        tracker = Tracker(source, TopologyRules(file=file), cells=cells)
        tracker.set_policy(nova.read([self.lab.nova_conf], PlacementPolicy()))
        tracker.sync()
        return tracker.snapshot()

    def test_both_sources_agree_and_a_resize_has_both_hosts(self):
        specs = PINNED | GPU | {"hw:emulator_threads_policy": "isolate"}
        specs |= {"hw:mem_page_size": "large"}
        vnf = self.boot_by_hand("vnf", self.flavor("vnf", 3, specs), FIRST)
        self.boot_by_hand("pages", "pages-2m", FIRST)

        exact, inferred = self.read(), self.read(str(TOPOLOGY_FILE))

        self.assertEqual(2, len(exact.hardware_claims[FIRST]))
        self.assertEqual(exact.hardware_claims, inferred.hardware_claims)
        self.assertEqual(
            exact.fleet[FIRST].hardware._replace(exact=False),
            inferred.fleet[FIRST].hardware,
        )

        self.nova.migrate_server(vnf, host=SECOND)
        self.nova.wait_for_server(vnf, "VERIFY_RESIZE", interval=0.2)
        moving = self.read()

        claim = exact.hardware_claim(FIRST, vnf.id)
        self.assertEqual(
            exact.hardware_claims[FIRST], moving.hardware_claims[FIRST]
        )
        self.assertEqual({vnf.id: claim}, moving.hardware_claims[SECOND])

        self.nova.confirm_server_resize(vnf)
        self.nova.wait_for_server(vnf, interval=0.2)

        def followed():
            written = snapshot_reader.read(self.snapshot())
            return written.hardware_claims == self.read().hardware_claims

        eventually(followed, 30)
        self.assertIsNone(self.read().hardware_claim(FIRST, vnf.id))


class PortsTest(testtools.TestCase):
    def test_a_bound_port_tells_its_device(self):
        admin = self.useFixture(HardwareLab()).admin
        network = admin.network.find_network("shared")
        # Only a service may write a port's profile.
        as_nova = admin.connect_as(username="nova", project_name="service")
        self.addCleanup(as_nova.close)
        profile = {"pci_vendor_info": "8086:154c", "physical_network": "Fast"}
        for host, given in (FIRST, profile), (FIRST, {}), (SECOND, profile):
            port = as_nova.network.create_port(
                network_id=network.id,
                device_id="vnf",
                binding_host_id=host,
                binding_vnic_type="direct" if given else "normal",
                binding_profile=given,
            )
            self.addCleanup(admin.network.delete_port, port)

        found = OpenStackSource(admin).port_devices(Host(FIRST, {}))

        tags = {"vendor_id": "8086", "product_id": "154c"}
        tags |= {"dev_type": "type-vf", "physical_network": "fast"}
        self.assertEqual({"vnf": [frozenset(tags.items())]}, found)
