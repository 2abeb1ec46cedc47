"""The traits and resources that Nova derives from a flavor's features."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

from oslo_utils import strutils

from bayplan.model.image import Image

Specs = Mapping[str, str]

HYPERTHREADING = "HW_CPU_HYPERTHREADING"

_TRAITS = {
    ("hw:cpu_thread_policy", "require"): HYPERTHREADING,
    ("hw:maxphysaddr_mode", "emulate"): "COMPUTE_ADDRESS_SPACE_EMULATED",
    ("hw:maxphysaddr_mode", "passthrough"): (
        "COMPUTE_ADDRESS_SPACE_PASSTHROUGH"
    ),
    ("hw:pci_numa_affinity_policy", "socket"): (
        "COMPUTE_SOCKET_PCI_NUMA_AFFINITY"
    ),
    ("os:secure_boot", "required"): "COMPUTE_SECURITY_UEFI_SECURE_BOOT",
}

# Extra specs that Nova decides on facts that its APIs do not show.
_UNJUDGED = {
    "hw:numa_": "NUMA fit",
    "hw:pmem": "NUMA fit",
    "hw:mem_page_size": "huge pages",
    "pci_passthrough:": "PCI devices",
    "accel:": "accelerators",
}
# The extra specs that an image may set, with "_" in place of ":".
_OF_IMAGES = (
    "hw:cpu_policy",
    "hw:cpu_realtime_mask",
    "hw:cpu_thread_policy",
    "hw:ephemeral_encryption",
    "hw:ephemeral_encryption_format",
    "hw:maxphysaddr_mode",
    "hw:mem_encryption",
    "hw:mem_encryption_model",
    "hw:mem_page_size",
    "hw:numa_nodes",
    "hw:pci_numa_affinity_policy",
    "hw:sound_model",
    "hw:tpm_model",
    "hw:tpm_version",
    "hw:virtio_packed_ring",
    "os:secure_boot",
)


def with_image(specs: Specs, image: Image) -> Specs:
    """Add what an image asks for and a flavor leaves open."""
    settings = image.settings
    named = ((key, settings.get(key.replace(":", "_"))) for key in _OF_IMAGES)
    return {key: value for key, value in named if value} | dict(specs)


def named_traits(image: Image) -> Iterator[str]:
    for key, value in image.settings.items():
        if key.startswith("trait:") and value == "required":
            yield key.removeprefix("trait:")


def image_traits(image: Image) -> Iterator[str]:
    yield from named_traits(image)
    settings = image.settings
    uefi = settings.get("hw_firmware_type") == "uefi"
    if uefi and enabled(settings, "hw_firmware_stateless"):
        yield "COMPUTE_SECURITY_STATELESS_FIRMWARE"


def resources(specs: Specs) -> dict[str, int]:
    wanted = Counter(
        trait_name("CUSTOM_PMEM_NAMESPACE", label.strip())
        for label in specs.get("hw:pmem", "").split(",")
        if label.strip()
    )
    if enabled(specs, "hw:mem_encryption"):
        wanted["MEM_ENCRYPTION_CONTEXT"] = 1
    return dict(wanted)


def requested_traits(specs: Specs) -> Iterator[str]:
    """Yield the traits that count as if the flavor had named them."""
    yield from (_TRAITS[spec] for spec in specs.items() if spec in _TRAITS)
    if version := specs.get("hw:tpm_version"):
        yield trait_name("COMPUTE_SECURITY_TPM", version)
        yield trait_name(
            "COMPUTE_SECURITY", specs.get("hw:tpm_model", "tpm-tis")
        )
    if enabled(specs, "hw:mem_encryption"):
        model = specs.get("hw:mem_encryption_model") or "amd-sev"
        yield trait_name("HW_CPU_X86", model)


def prefiltered_traits(specs: Specs) -> Iterator[str]:
    """Yield the traits that the scheduler's prefilters add."""
    if specs.get("accel:device_profile"):
        yield "COMPUTE_ACCELERATORS"
    if enabled(specs, "hw:virtio_packed_ring"):
        yield "COMPUTE_NET_VIRTIO_PACKED"
    if specs.get("hw:sound_model") == "virtio":
        yield "COMPUTE_SOUND_MODEL_VIRTIO"
    if enabled(specs, "hw:ephemeral_encryption"):
        yield "COMPUTE_EPHEMERAL_ENCRYPTION"
        if kind := specs.get("hw:ephemeral_encryption_format"):
            yield trait_name("COMPUTE_EPHEMERAL_ENCRYPTION", kind)
    if specs.get("hw:tpm_version"):
        security = specs.get("hw:tpm_secret_security") or "user"
        yield trait_name("COMPUTE_SECURITY_TPM_SECRET_SECURITY", security)


def unjudged(specs: Specs) -> Iterator[str]:
    """Name the checks that Nova makes and Bayplan cannot, for warnings."""
    for key in specs:
        for prefix, subject in _UNJUDGED.items():
            if key.startswith(prefix):
                yield subject


def enabled(specs: Specs, key: str) -> bool:
    return bool(strutils.bool_from_string(specs.get(key, "")))


def trait_name(prefix: str, text: str) -> str:
    """Normalize a name as Placement does: "amd-sev" becomes AMD_SEV."""
    return re.sub("[^0-9A-Za-z]+", "_", f"{prefix}_{text}").upper()
