"""Ways to configure Nova's scheduler, as sections of nova.conf."""

import fixtures

from tests.differential.cloud import HOSTS
from tests.functional.engine_process import write_conf

_USUAL = (
    "ComputeFilter",
    "ComputeCapabilitiesFilter",
    "ImagePropertiesFilter",
    "ServerGroupAntiAffinityFilter",
    "ServerGroupAffinityFilter",
)


def _filters(*names, **options):
    return {"enabled_filters": ",".join(names), **options}


CONFIGURATIONS = {
    "stock": {},
    "aggregates": {
        "DEFAULT": {"allow_resize_to_same_host": True},
        "filter_scheduler": _filters(
            *_USUAL,
            "AggregateInstanceExtraSpecsFilter",
            "AggregateMultiTenancyIsolation",
            "AggregateImagePropertiesIsolation",
            "AggregateTypeAffinityFilter",
        ),
    },
    "prefilters": {
        "DEFAULT": {"default_schedule_zone": "az1"},
        "scheduler": {
            "limit_tenants_to_placement_aggregate": True,
            "enable_isolated_aggregate_filtering": True,
            "query_placement_for_image_type_support": True,
            "image_metadata_prefilter": True,
        },
    },
    "counts": {
        # A host corrects its count of servers only at an audit.
        "DEFAULT": {"update_resources_interval": 3},
        "filter_scheduler": _filters(
            *_USUAL,
            "AggregateNumInstancesFilter",
            "SameHostFilter",
            "DifferentHostFilter",
            max_instances_per_host=3,
        ),
        "quota": {"count_usage_from_placement": True},
    },
    "unified-limits": {
        "DEFAULT": {"allow_resize_to_same_host": True},
        "filter_scheduler": _filters(
            "ComputeFilter",
            "ServerGroupAntiAffinityFilter",
            "ServerGroupAffinityFilter",
            "IsolatedHostsFilter",
            isolated_hosts="az2-r2-h1",
        ),
        "quota": {"driver": "nova.quota.UnifiedLimitsDriver"},
    },
}


class Configured(fixtures.Fixture):
    """Nova running with a configuration. `files` are what it has read."""

    def __init__(self, lab, name):
        self._lab = lab
        self.sections = dict(CONFIGURATIONS[name])
        self.unified_limits = "driver" in self.sections.get("quota", {})
        self.counts_servers = name == "counts"
        self.default_zone = "default_schedule_zone" in self.sections.get(
            "DEFAULT", {}
        )

    def _setUp(self):
        lab, sections = self._lab, self.sections
        folder = lab.home / "etc/nova.conf.d"
        self.files = [lab.home / "state/conf/nova.conf", folder]
        services = ["nova-scheduler"]
        services += ["nova-api"] if sections else []
        services += ["nova-conductor"] if "quota" in sections else []
        services += HOSTS if self.counts_servers else []
        if self.unified_limits:
            sections["oslo_limit"] = self._login_for_limits()
        # Or it would answer by where servers were two minutes ago.
        sections["filter_scheduler"] = {
            **sections.get("filter_scheduler", {}),
            "track_instance_changes": False,
        }
        self.addCleanup(lab.run, "restart", *services)
        write_conf(folder / "differential.conf", **sections)
        self.addCleanup((folder / "differential.conf").unlink)
        lab.run("restart", *services)

    def _login_for_limits(self):
        admin = self._lab.admin
        nova = next(admin.identity.services(type="compute"))
        endpoint = next(admin.identity.endpoints(service_id=nova.id))
        login = {
            key: value
            for key, value in self._lab.credentials().items()
            if not key.startswith("project")
        }
        return login | {"system_scope": "all", "endpoint_id": endpoint.id}
