"""The engine and the command read the scheduler's options from nova.conf."""

from pathlib import Path

import fixtures
import testtools

from bayplan.conf import opts
from bayplan.model.errors import InvalidInput
from bayplan.model.hardware.host import PciAlias, PciPolicy
from bayplan.model.policy import STOCK_FILTERS, PlacementPolicy, QuotaDriver

TENANTS = "AggregateMultiTenancyIsolation"


def tags(**given):
    return frozenset(given.items())


class NovaConfigTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = Path(self.useFixture(fixtures.TempDir()).path)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        return path

    def policy(self, *paths, more=""):
        named = ",".join(map(str, paths))
        text = f"[planning]\nnova_config = {named}\n{more}"
        return opts.placement_policy(opts.load([self.write("b.conf", text)]))

    def test_a_file_that_sets_none_of_them_means_stock_nova(self):
        path = self.write(
            "nova.conf", "[database]\nconnection = a://b:$c@d\n[pci]\nalias ="
        )
        self.assertEqual(PlacementPolicy(), self.policy(path))
        self.assertEqual(STOCK_FILTERS, self.policy().filters)

    def test_later_files_override_and_the_engines_own_options_win(self):
        first = self.write(
            "nova.conf",
            "[DEFAULT]\ndefault_schedule_zone = az1\n"
            "[filter_scheduler]\nenabled_filters = ComputeFilter\n"
            "[quota]\ndriver = nova.quota.UnifiedLimitsDriver\n"
            "[cinder]\ncross_az_attach = False\n",
        )
        later = self.write(
            "nova.conf.d/10.conf",
            f"[filter_scheduler]\nenabled_filters = Ours,\n  {TENANTS},\n",
        )
        self.assertEqual(
            PlacementPolicy(
                filters=frozenset({"Ours", TENANTS}),
                quota_driver=QuotaDriver.UNIFIED,
                default_schedule_zone="az1",
                cross_az_attach=False,
            ),
            self.policy(first, later.parent),
        )
        own = "tenant_isolation = false\ncross_az_attach = true"
        found = self.policy(first, later.parent, more=own)
        self.assertEqual(
            ({"Ours"}, True), (found.filters, found.cross_az_attach)
        )

    def test_a_file_as_deployment_tools_and_windows_write_it(self):
        self.useFixture(fixtures.FakeLogger())
        path = self.write(
            "nova.conf",
            "[DEFAULT]\r\ndefault_availability_zone=az1\r\n"
            "default_schedule_zone=$default_availability_zone\r\n"
            "scheduler_default_filters=RamFilter\r\n"
            'pci_alias={"name": "gpu", "live_migratable": "yes"}\r\n'
            "[filter_scheduler]\r\n; ours\r\nmax_instances_per_host=\r\n"
            "[DEFAULT]\r\nallow_resize_to_same_host: True\r\n"
            '[filter_scheduler]\r\nenabled_filters="A, B"\r\n',
        )
        self.assertEqual(
            PlacementPolicy(
                filters=frozenset("AB"),
                default_schedule_zone="az1",
                allow_resize_to_same_host=True,
                live_migratable_aliases=frozenset({"gpu"}),
                pci_aliases=(
                    PciAlias("gpu", (tags(live_migratable="true"),)),
                ),
            ),
            self.policy(path),
        )

    def test_aliases_of_one_name_are_alternatives(self):
        rest = '"name": "nic", "numa_policy": "socket"}\n'
        path = self.write(
            "nova.conf",
            f'[pci]\nalias = {{"product_id": "154C", {rest}'
            f'alias = {{"vendor_id": "15b3", "device_type": "type-VF", {rest}'
            "[compute]\npacking_host_numa_cells_allocation_strategy = true\n"
            "[filter_scheduler]\npci_in_placement = true\n",
        )
        specs = (
            tags(product_id="154c"),
            tags(vendor_id="15b3", dev_type="type-vf"),
        )
        self.assertEqual(
            PlacementPolicy(
                pci_aliases=(PciAlias("nic", specs, PciPolicy.SOCKET),),
                pci_in_placement=True,
                pack_numa_cells=True,
            ),
            self.policy(path),
        )

    def test_the_mirror_implies_its_filter_unless_nova_says_otherwise(self):
        mirror = "[aggregates]\nmirror = true"
        self.assertIn(TENANTS, self.policy(more=mirror).filters)
        stock = self.write("nova.conf", "")
        self.assertNotIn(TENANTS, self.policy(stock, more=mirror).filters)

    def test_a_mistake_is_named_and_no_secret_is_quoted(self):
        for text, words in {
            "[cinder]\ncross_az_attach = no\n password = s3cret": (
                "[cinder] cross_az_attach must be true or false"
            ),
            "[filter_scheduler]\nenabled_filters = A\n password = s3cret": (
                "enabled_filters must be a list"
            ),
            "[DEFAULT]\ndefault_schedule_zone = a\n password = s3cret": (
                "default_schedule_zone must be one line"
            ),
            "[DEFAULT]\ndefault_schedule_zone = $s3cret": "must be",
            "[DEFAULT]\nscheduler_default_filters = A": (
                "write it as [filter_scheduler] enabled_filters"
            ),
            "[DEFAULT]\nconfig_source = v\n[v]\ndriver = vault": (
                "cannot read the source [v]"
            ),
            '[pci]\nalias = {"name": "a", "numa_policy": "s3cret"}': "alias",
            '[pci]\nalias = {"name": "a", "numa_policy": "socket"}\n'
            'alias = {"name": "a"}': "one valid numa_policy for each name",
            "[quota]\ndriver = Db": "nova.quota.DbQuotaDriver or",
            "[nova]\npassword s3cret": "nova.conf:2",
            "password = s3cret": "nova.conf:1",
        }.items():
            path = self.write("nova.conf", text)
            said = str(self.assertRaises(InvalidInput, self.policy, path))
            self.assertIn(words, said)
            self.assertNotIn("s3cret", said)

    def test_a_variable_can_name_the_cells_databases(self):
        name = "OS_TRACKER__CELL_DATABASE"
        self.useFixture(fixtures.EnvironmentVariable(name, "a://b c://d"))
        found = opts.load([self.write("b.conf", "")]).tracker.cell_database
        self.assertEqual(["a://b", "c://d"], found)

    def test_a_file_that_is_absent_is_not_taken_for_stock_nova(self):
        error = self.assertRaises(InvalidInput, self.policy, "/no/nova.conf")
        self.assertIn("/no/nova.conf is absent", str(error))
