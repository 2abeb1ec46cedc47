"""Unified limits, of which Nova shows 0 for any that is not registered."""

from bayplan.model.policy import LimitStrategy, PlacementPolicy, QuotaDriver
from bayplan.model.resources import UNREAD_LIMIT
from bayplan.openstack.limits import Limits
from tests.unit.openstack.base import SourceTest


class UnifiedLimitsTest(SourceTest):
    def setUp(self):
        super().setUp()
        self.cloud.newest = "2.100"
        names = "cores", "ram", "instances", "server_group_members"
        self.cloud.quota = dict.fromkeys(names, 0)

    def set(self, kind, name, figure, service="nova"):
        self.cloud.limits[kind].append(
            {"service_id": service, "region_id": None, "resource_name": name}
            | dict.fromkeys(("default_limit", "resource_limit"), figure)
        )

    def read(self, has_role=True, **options):
        policy = PlacementPolicy(quota_driver=QuotaDriver.UNIFIED, **options)
        sign_in = (lambda project: self.link) if has_role else None
        return Limits(self.link, sign_in).of("p", policy)

    def test_only_servers_need_a_limit_by_default(self):
        self.assertEqual({"instances": 0}, self.read())

        self.set("registered_limits", "servers", 5)
        self.set("registered_limits", "class:VCPU", 0)
        self.set("registered_limits", "class:VGPU", 1, "another")
        self.cloud.quota["instances"] = 7
        self.assertEqual({"instances": 7, "VCPU": 0}, self.read())

    def test_any_class_may_have_a_limit_and_a_project_its_own(self):
        self.set("registered_limits", "class:DISK_GB", 100)
        self.assertEqual(100, self.read()["DISK_GB"])
        self.assertEqual(UNREAD_LIMIT, self.read(has_role=False)["DISK_GB"])

        self.set("limits", "class:DISK_GB", 200)
        self.assertEqual(200, self.read(has_role=False)["DISK_GB"])

    def test_all_that_is_not_ignored_needs_a_limit(self):
        found = self.read(
            unified_limits_resource_strategy=LimitStrategy.IGNORE,
            unified_limits_resource_list=frozenset({"class:VGPU"}),
        )
        self.assertEqual((0, None), (found["DISK_GB"], found.get("VGPU")))

    def test_before_2025_everything_needs_a_limit(self):
        self.cloud.newest = "2.96"
        self.assertEqual(0, self.read()["VGPU"])
