"""The operator's settings that affect placement."""

import enum
import math
from dataclasses import dataclass

from bayplan.model.resources import DISK_GB, MEMORY_MB, PCPU, VCPU

# Standby skips other classes: a share of one GPU or node would be all of it.
STANDBY_CLASSES = frozenset({VCPU, PCPU, MEMORY_MB, DISK_GB})


class Fill(enum.StrEnum):
    PACK = "pack"
    SPREAD = "spread"


@dataclass(frozen=True, slots=True)
class PlacementPolicy:
    """Placement settings, kept in snapshots so that offline plans agree."""

    fill: Fill = Fill.PACK
    # The share of each host, from 0 up to but not 1, that no plan may use.
    standby: float = 0.0
    # Which of Nova's optional checks this cloud runs; no API tells.
    aggregate_extra_specs: bool = True
    tenant_isolation: bool = True
    isolated_aggregates: bool = False
    # Whether a server may have a volume of another zone.
    cross_az_attach: bool = True

    def kept_free(self, resource_class: str, capacity: int) -> int:
        if resource_class not in STANDBY_CLASSES:
            return 0
        # Rounded first, or 7% of 100 would come to 8.
        return math.ceil(round(capacity * self.standby, 6))
