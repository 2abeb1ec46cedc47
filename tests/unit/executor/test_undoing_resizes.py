"""A rollback of a confirmed resize wipes no disk unless it is forced."""

from bayplan.model.errors import Conflict
from tests.unit.executor.test_runs import RunCase, app

HOST = {"capacity": {"VCPU": 8, "MEMORY_MB": 8192, "DISK_GB": 100}}
FLAVORS = {
    "small": {"vcpus": 1, "ram_mb": 1024, "disk_gb": 10},
    "fast": {"vcpus": 2, "ram_mb": 1024, "disk_gb": 10},
    "roomy": {"vcpus": 1, "ram_mb": 1024, "disk_gb": 20},
}


class ConfirmedResizeTest(RunCase):
    def resize_to(self, flavor):
        hosts = {"h1": HOST, "h2": HOST}
        rig = self.start(app(1, flavor="small"), hosts, flavors=FLAVORS)
        self.assert_ends("completed", rig.apply(app(1, flavor=flavor)))
        return rig

    def test_one_that_kept_the_disk_s_size_is_resized_back(self):
        self.assert_ends("completed", self.resize_to("fast").roll_back())

        self.assertEqual(self.before.keys(), self.nova.machines.keys())

    def test_one_that_grew_the_disk_is_undone_only_by_force(self):
        rig = self.resize_to("roomy")

        self.assertRaisesRegex(Conflict, "replace it: force it", rig.roll_back)

        self.assertEqual(self.before.keys(), self.nova.machines.keys())
        self.assert_ends("completed", rig.roll_back(force=True))
