"""The settings that affect placement: Bayplan's own, and Nova's."""

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from bayplan.model.deployment import HostChoice
from bayplan.model.fleet import Aggregate
from bayplan.model.hardware.host import PciAlias
from bayplan.model.resources import (
    DISK_GB,
    MAX_AMOUNT,
    MEMORY_MB,
    PCPU,
    VCPU,
    VCPUS,
)

# Standby skips other classes: a share of one GPU or node would be all of it.
STANDBY_CLASSES = frozenset({VCPU, PCPU, VCPUS, MEMORY_MB, DISK_GB})


class Fill(enum.StrEnum):
    PACK = "pack"
    SPREAD = "spread"


class Filter(enum.StrEnum):
    """The filters that Nova ships, and Bayplan's."""

    AFFINITY = "ServerGroupAffinityFilter"
    # These three end with Ussuri. They go by an aggregate's allocation ratio.
    AGGREGATE_CORES = "AggregateCoreFilter"
    AGGREGATE_DISK = "AggregateDiskFilter"
    AGGREGATE_RAM = "AggregateRamFilter"
    AGGREGATE_IMAGES = "AggregateImagePropertiesIsolation"
    AGGREGATE_IO_OPS = "AggregateIoOpsFilter"
    AGGREGATE_NUM_INSTANCES = "AggregateNumInstancesFilter"
    ALL_HOSTS = "AllHostsFilter"
    ANTI_AFFINITY = "ServerGroupAntiAffinityFilter"
    # Up to 2023.1. A prefilter does the same.
    AVAILABILITY_ZONE = "AvailabilityZoneFilter"
    BAYPLAN = "BayplanFilter"
    CAPABILITIES = "ComputeCapabilitiesFilter"
    CIDR = "SimpleCIDRAffinityFilter"
    COMPUTE = "ComputeFilter"
    DIFFERENT_HOST = "DifferentHostFilter"
    EXTRA_SPECS = "AggregateInstanceExtraSpecsFilter"
    IMAGE_PROPERTIES = "ImagePropertiesFilter"
    IO_OPS = "IoOpsFilter"
    ISOLATED_HOSTS = "IsolatedHostsFilter"
    JSON = "JsonFilter"
    METRICS = "MetricsFilter"
    NUMA = "NUMATopologyFilter"
    NUM_INSTANCES = "NumInstancesFilter"
    PCI = "PciPassthroughFilter"
    # It ends with Ussuri, where it has no effect.
    RETRY = "RetryFilter"
    SAME_HOST = "SameHostFilter"
    TENANTS = "AggregateMultiTenancyIsolation"
    TYPE_AFFINITY = "AggregateTypeAffinityFilter"


class QuotaDriver(enum.StrEnum):
    DB = "nova.quota.DbQuotaDriver"
    NOOP = "nova.quota.NoopQuotaDriver"
    UNIFIED = "nova.quota.UnifiedLimitsDriver"


class LimitStrategy(enum.StrEnum):
    REQUIRE = "require"
    IGNORE = "ignore"


STOCK_FILTERS = frozenset(
    {
        Filter.COMPUTE.value,
        Filter.CAPABILITIES.value,
        Filter.IMAGE_PROPERTIES.value,
        Filter.ANTI_AFFINITY.value,
        Filter.AFFINITY.value,
    }
)
# Every plan names each other filter that Nova runs as not judged.
JUDGED_FILTERS = frozenset(Filter) - {
    Filter.AGGREGATE_CORES,
    Filter.AGGREGATE_DISK,
    Filter.AGGREGATE_RAM,
    Filter.METRICS,
}
ALL_WEIGHERS = "nova.scheduler.weights.all_weighers"
# By a server group's policy: whether a weigher keeps it, and which class.
_GROUP_CLASSES = {
    "affinity": (False, Filter.AFFINITY.value),
    "anti-affinity": (False, Filter.ANTI_AFFINITY.value),
    "soft-affinity": (True, "ServerGroupSoftAffinityWeigher"),
    "soft-anti-affinity": (True, "ServerGroupSoftAntiAffinityWeigher"),
}
# The filters that an option, or a snapshot's key, turns on or off.
SWITCHES = {
    "aggregate_extra_specs": Filter.EXTRA_SPECS,
    "tenant_isolation": Filter.TENANTS,
}


@dataclass(frozen=True, slots=True)
class PlacementPolicy:
    """Placement settings, kept in snapshots so that offline plans agree."""

    fill: Fill = Fill.PACK
    # The share of each host, from 0 up to but not 1, that no plan may use.
    standby: float = 0.0
    # Whether an extra spec with no scope counts only if an aggregate has it.
    ignore_unknown_extra_specs: bool = False
    # The level, if any, over which anti-affinity server groups are spread.
    spread_server_groups: str = ""

    # The rest are Nova's options, with its defaults; no API shows them.
    filters: frozenset[str] = STOCK_FILTERS
    weight_classes: frozenset[str] = frozenset({ALL_WEIGHERS})
    max_instances_per_host: int = 50
    max_io_ops_per_host: int = 8
    isolated_hosts: frozenset[str] = frozenset()
    isolated_images: frozenset[str] = frozenset()
    restrict_isolated_hosts_to_isolated_images: bool = True
    aggregate_image_properties_isolation_namespace: str = ""
    aggregate_image_properties_isolation_separator: str = "."
    image_properties_default_architecture: str = ""

    isolated_aggregates: bool = False
    limit_tenants_to_placement_aggregate: bool = False
    placement_aggregate_required_for_tenants: bool = False
    query_placement_for_image_type_support: bool = False
    query_placement_for_routed_network_aggregates: bool = False
    image_metadata_prefilter: bool = False
    disable_fallback_pcpu_query: bool = False

    quota_driver: QuotaDriver = QuotaDriver.DB
    count_usage_from_placement: bool = False
    unified_limits_resource_strategy: LimitStrategy = LimitStrategy.REQUIRE
    unified_limits_resource_list: frozenset[str] = frozenset({"servers"})
    unified_limits_count_pcpu_as_vcpu: bool = False

    allow_resize_to_same_host: bool = False
    default_schedule_zone: str = ""
    # Whether a server may have a volume of another zone.
    cross_az_attach: bool = True
    skip_hypervisor_version_check_on_lm: bool = False
    # The names of the PCI aliases that say live_migratable.
    live_migratable_aliases: frozenset[str] = frozenset()
    pci_in_placement: bool = False
    # Nova's packing_host_numa_cells_allocation_strategy, for the hosts of a
    # live cloud. A snapshot gives each host's.
    pack_numa_cells: bool = False
    # None if they are not known.
    pci_aliases: tuple[PciAlias, ...] | None = None

    def runs(self, *filters: str) -> bool:
        """Say whether Nova has any of these filters enabled."""
        return not self.filters.isdisjoint(filters)

    @property
    def counts_servers(self) -> bool:
        """Whether a host takes only so many: its INSTANCES."""
        return self.runs(Filter.NUM_INSTANCES, Filter.AGGREGATE_NUM_INSTANCES)

    @property
    def counts_allocations(self) -> bool:
        """Whether quotas count Placement's usage, and not flavors."""
        unified = self.quota_driver is QuotaDriver.UNIFIED
        return unified or self.count_usage_from_placement

    def most_servers(self, aggregates: Sequence[Aggregate]) -> int:
        """Return how many servers a host in these aggregates may have."""
        filters = Filter.NUM_INSTANCES, Filter.AGGREGATE_NUM_INSTANCES
        return self._most("max_instances_per_host", aggregates, *filters)

    def most_operations(self, aggregates: Sequence[Aggregate]) -> int:
        """Return how many builds and the like it may have at once."""
        filters = Filter.IO_OPS, Filter.AGGREGATE_IO_OPS
        return self._most("max_io_ops_per_host", aggregates, *filters)

    def _most(
        self,
        key: str,
        aggregates: Sequence[Aggregate],
        plain: Filter,
        by_aggregate: Filter,
    ) -> int:
        default: int = getattr(self, key)
        most = min(default, MAX_AMOUNT) if self.runs(plain) else MAX_AMOUNT
        if not self.runs(by_aggregate):
            return most
        try:
            own = [
                int(a.metadata[key]) for a in aggregates if key in a.metadata
            ]
        except ValueError:
            own = []
        return max(0, min(most, *own or [default]))

    def lacks_for(self, group_policy: str) -> str | None:
        """Name the class without which Nova schedules no such server group."""
        soft, name = _GROUP_CLASSES[group_policy]
        if not soft:
            return None if self.runs(name) else name
        paths = ALL_WEIGHERS, f"nova.scheduler.weights.affinity.{name}"
        return name if self.weight_classes.isdisjoint(paths) else None

    def isolates_by(self, key: str) -> bool:
        """Say whether aggregates' metadata under a key restricts images."""
        scope = self.aggregate_image_properties_isolation_namespace
        scope += scope and self.aggregate_image_properties_isolation_separator
        return self.runs(Filter.AGGREGATE_IMAGES) and key.startswith(scope)

    def for_choice(self, choice: HostChoice | None) -> "PlacementPolicy":
        """Nova runs no filter for a server that names its host."""
        policy = self
        if choice and choice.forced:
            policy = replace(policy, filters=frozenset())
        if choice and choice.any_flavor:
            policy = policy.with_filter(Filter.TYPE_AFFINITY, False)
            policy = replace(policy, isolated_aggregates=False)
        return policy

    def with_filter(self, name: str, on: bool) -> "PlacementPolicy":
        change = self.filters.union if on else self.filters.difference
        return replace(self, filters=change([str(name)]))

    def kept_free(self, resource_class: str, capacity: int) -> int:
        if resource_class not in STANDBY_CLASSES:
            return 0
        # Rounded first, or 7% of 100 would come to 8.
        return math.ceil(round(capacity * self.standby, 6))
