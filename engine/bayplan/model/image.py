"""Images, as far as they decide what Nova does with a server."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

# The properties that are kept start with one of these.
_FEATURES = (
    "hw_cpu_policy",
    "hw_cpu_thread_policy",
    "hw_ephemeral_encryption",
    "hw_firmware_type",
    "hw_mem_",
    "hw_numa_",
    "hw_pmu",
    "hw_tpm_",
    "hw_vif_multiqueue_enabled",
    "hw_virtio_packed_ring",
)


@dataclass(frozen=True)
class Image:
    # Named as in Glance, such as hw_tpm_version.
    properties: Mapping[str, str] = field(default_factory=dict, hash=False)
    min_ram_mb: int = 0
    # The smallest root disk that holds it.
    min_disk_gb: int = 0


def image_of(
    properties: Mapping[str, object], min_ram_mb: int = 0, min_disk_gb: int = 0
) -> Image:
    """Keep what matters of an API's record. Equal images share one object."""
    kept = frozenset(
        (key, str(value))
        for key, value in properties.items()
        if key.startswith(_FEATURES) and value is not None
    )
    return _shared(kept, min_ram_mb, min_disk_gb)


@functools.lru_cache(maxsize=4096)
def _shared(
    properties: frozenset[tuple[str, str]], ram_mb: int, disk_gb: int
) -> Image:
    return Image(dict(sorted(properties)), ram_mb, disk_gb)
