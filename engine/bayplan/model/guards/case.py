"""One request to Nova, with the facts that its guards read."""

import enum
from typing import NamedTuple

from oslo_utils import strutils

from bayplan.model.flavor import Flavor
from bayplan.model.image import Image
from bayplan.model.resources import MEMORY_MB, PCPU, VCPU
from bayplan.model.server import Device

# A flavor and an image must agree on each of these that both set.
_SHARED_SETTINGS = ("tpm_version", "tpm_model", "mem_encryption_model")
_SHARED_SWITCHES = (
    "mem_encryption",
    "ephemeral_encryption",
    "pmu",
    "vif_multiqueue_enabled",
    "virtio_packed_ring",
)
# A flavor's CPU policy, with an image's that it forbids.
_CPU_CONFLICTS = (
    ("shared", "dedicated"),
    ("shared", "mixed"),
    ("mixed", "dedicated"),
)


class Operation(enum.StrEnum):
    """Each value is the verb in a reason."""

    BUILD = "build"
    LIVE_MIGRATION = "live-migrate"
    COLD_MIGRATION = "cold-migrate"
    EVACUATION = "evacuate"
    RESIZE = "resize"
    REBUILD = "rebuild"
    # With the offload, and the unshelve on a named host, that make it a move.
    SHELVING = "shelve"


class Case(NamedTuple):
    """A fact of None is not known, and no guard refuses because of it."""

    operation: Operation
    flavor: Flavor
    image: Image | None
    # What it has afterwards. Only a resize or a rebuild changes one.
    new_flavor: Flavor
    new_image: Image | None
    boot_from_volume: bool
    as_tenant: bool
    state: str | None = None
    locked: bool = False
    devices: frozenset[Device] = frozenset()
    # Of the host that it is on.
    hypervisor: str | None = None
    hypervisor_version: int | None = None
    microversion: tuple[int, int] | None = None
    live_migratable_aliases: frozenset[str] = frozenset()

    def older_than(self, minor: int) -> bool:
        """Say whether the compute API is known to end before 2.`minor`."""
        return self.microversion is not None and self.microversion < (2, minor)

    @property
    def bare_metal(self) -> bool:
        if self.hypervisor:
            return self.hypervisor == "ironic"
        # Such a flavor asks for a whole node, in place of CPUs and memory.
        asked = self.flavor.demand().resources
        return any(name.startswith("CUSTOM_") for name in asked) and not (
            asked.keys() & {VCPU, PCPU, MEMORY_MB}
        )

    @property
    def vtpm(self) -> bool:
        return bool(_setting(self.flavor, self.image, "tpm_version"))

    @property
    def tpm_secret(self) -> str:
        return _tpm_secret(self.flavor)

    @property
    def changes_deployment_secret(self) -> bool:
        both = {self.tpm_secret, _tpm_secret(self.new_flavor)}
        stays = _setting(self.new_flavor, self.image, "tpm_version")
        return bool(self.vtpm and stays and both > {"deployment"})

    @property
    def encrypted_memory(self) -> bool:
        return _is_on(_setting(self.flavor, self.image, "mem_encryption"))

    @property
    def encrypts_without_uefi(self) -> bool:
        flavor, image = self.new_flavor, self.new_image
        return (
            image is not None
            and _is_on(_setting(flavor, image, "mem_encryption"))
            and image.properties.get("hw_firmware_type") != "uefi"
        )

    @property
    def accelerators(self) -> bool:
        flavors = self.flavor, self.new_flavor
        return any(f.extra_specs.get("accel:device_profile") for f in flavors)

    @property
    def pci_aliases(self) -> set[str]:
        asked = self.flavor.extra_specs.get("pci_passthrough:alias", "")
        names = (each.partition(":")[0].strip() for each in asked.split(","))
        return set(filter(None, names))

    @property
    def vgpu(self) -> bool:
        return "VGPU" in self.flavor.demand().resources

    @property
    def needs(self) -> Image:
        """The image whose minimums the new flavor has to meet."""
        return self.new_image or Image()

    @property
    def conflict(self) -> str | None:
        """The property on which the new flavor and image disagree."""
        for name in self.needs.properties:
            key = name.removeprefix("hw_")
            if key == "vif_multiqueue_enabled" and self.new_flavor.vcpus < 2:
                continue
            ours = self.new_flavor.extra_specs.get(f"hw:{key}")
            if _conflicts(key, ours, self.needs.properties[name]):
                return name
        return None

    @property
    def changes_numa(self) -> bool:
        if self.image is None or self.new_image is None:
            return False
        flavor = self.new_flavor
        return _numa(flavor, self.image) != _numa(flavor, self.new_image)


def _setting(flavor: Flavor, image: Image | None, key: str) -> str | None:
    """Return what the flavor, or else the image, asks for."""
    asked = image.properties.get(f"hw_{key}") if image else None
    return flavor.extra_specs.get(f"hw:{key}") or asked


def _is_on(value: str | None) -> bool:
    return bool(strutils.bool_from_string(value))


def _tpm_secret(flavor: Flavor) -> str:
    return flavor.extra_specs.get("hw:tpm_secret_security") or "user"


def _conflicts(key: str, of_flavor: str | None, of_image: str) -> bool:
    if key == "mem_page_size":
        return of_flavor not in ("any", "large")
    if not of_flavor:
        return False
    if key in _SHARED_SWITCHES:
        return _is_on(of_flavor) != _is_on(of_image)
    if key == "cpu_policy":
        return (of_flavor, of_image) in _CPU_CONFLICTS
    if key == "cpu_thread_policy":
        return of_flavor not in ("prefer", of_image)
    if key in _SHARED_SETTINGS:
        return of_flavor != of_image
    return key.startswith("numa_")


def _numa(flavor: Flavor, image: Image) -> dict[str, str | None]:
    """Return the settings that make a guest's NUMA topology, if it has one."""
    found: dict[str, str | None] = {
        name: value
        for name, value in image.properties.items()
        if name.startswith(("hw_numa_", "hw_mem_page_size"))
    }
    policy = _setting(flavor, image, "cpu_policy")
    if policy not in (None, "shared"):
        found["policy"] = policy
        found["threads"] = _setting(flavor, image, "cpu_thread_policy")
    implied = ("hw:mem_page_size", "hw:pmem")
    if found or any(map(flavor.extra_specs.get, implied)):
        found.setdefault("hw_numa_nodes", "1")
    return found
