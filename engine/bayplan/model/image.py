"""Images, as far as they decide what Nova does with a server."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

# The properties that are kept start with one of these.
_FEATURES = (
    "hw_",
    "img_config_drive",
    "img_hv_",
    "img_owner_id",
    "os_admin_user",
    "os_distro",
    "os_require_quiesce",
    "os_secure_boot",
    "os_type",
    "trait:",
)
# Older names that Nova still reads.
_FORMER = {
    "architecture": "hw_architecture",
    "hypervisor_type": "img_hv_type",
    "hypervisor_version_requires": "img_hv_requested_version",
    "owner_id": "img_owner_id",
    "vm_mode": "hw_vm_mode",
}
_KEPT = frozenset({"id", "disk_format", *_FORMER})
_ARCHITECTURES = {"amd64": "x86_64"} | dict.fromkeys(
    ("i386", "i486", "i586", "x86_32", "x86_32p"), "i686"
)


@dataclass(frozen=True)
class Image:
    # Named as in Glance, such as hw_tpm_version.
    properties: Mapping[str, str] = field(default_factory=dict)
    min_ram_mb: int = 0
    # The smallest root disk that holds it.
    min_disk_gb: int = 0
    # Whether it maps a root volume, as a volume-backed server's snapshot does.
    volume_backed: bool = False

    def __hash__(self) -> int:
        # Images key several caches, and many differ only in these.
        return hash(frozenset(self.properties.items()))

    @functools.cached_property
    def settings(self) -> Mapping[str, str]:
        """Its properties, under Nova's present names."""
        own = self.properties
        found = {new: own[old] for old, new in _FORMER.items() if old in own}
        found |= own
        for key in found.keys() & {
            "hw_architecture",
            "img_hv_type",
            "os_type",
        }:
            text = found[key].lower()
            found[key] = _ARCHITECTURES.get(text, text)
        return found

    def shown(self, key: str) -> str | None:
        """Return a property as Nova compares it with aggregates' metadata."""
        text = self.settings.get(key, "") if key not in _KEPT else ""
        if key.startswith("trait:") or text.lower() in (
            "",
            "0",
            "false",
            "no",
        ):
            return None
        return "True" if text.lower() in ("true", "yes") else text


def image_of(
    properties: Mapping[str, object], min_ram_mb: int = 0, min_disk_gb: int = 0
) -> Image:
    """Keep what matters of an API's record. Equal images share one object."""
    kept = frozenset(
        (key, str(value))
        for key, value in properties.items()
        if (key.startswith(_FEATURES) or key in _KEPT) and value is not None
    )
    return _shared(kept, min_ram_mb, min_disk_gb)


@functools.lru_cache(maxsize=4096)
def _shared(
    properties: frozenset[tuple[str, str]], ram_mb: int, disk_gb: int
) -> Image:
    return Image(dict(sorted(properties)), ram_mb, disk_gb)
