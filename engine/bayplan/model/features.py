"""The traits and resources that Nova derives from a flavor's features."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

from oslo_utils import strutils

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
    "hw:maxphysaddr_bits": "host capabilities",
    "capabilities:": "host capabilities",
    "pci_passthrough:": "PCI devices",
    "accel:": "accelerators",
}
# ComputeCapabilitiesFilter reads these with no "capabilities:" before them.
_BARE_CAPABILITIES = frozenset(
    {
        "cpu_arch",
        "free_disk_mb",
        "free_ram_mb",
        "host",
        "hypervisor_hostname",
        "hypervisor_type",
        "hypervisor_version",
        "num_instances",
        "num_io_ops",
        "total_usable_disk_gb",
        "total_usable_ram_mb",
        "vcpus_total",
        "vcpus_used",
    }
)


def resources(specs: Specs) -> dict[str, int]:
    wanted = Counter(
        _name("CUSTOM_PMEM_NAMESPACE", label.strip())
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
        yield _name("COMPUTE_SECURITY_TPM", version)
        yield _name("COMPUTE_SECURITY", specs.get("hw:tpm_model", "tpm-tis"))
    if enabled(specs, "hw:mem_encryption"):
        model = specs.get("hw:mem_encryption_model") or "amd-sev"
        yield _name("HW_CPU_X86", model)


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
            yield _name("COMPUTE_EPHEMERAL_ENCRYPTION", kind)
    security = specs.get("hw:tpm_secret_security")
    if security and specs.get("hw:tpm_version"):
        yield _name("COMPUTE_SECURITY_TPM_SECRET_SECURITY", security)


def unjudged(specs: Specs) -> Iterator[str]:
    """Name the checks that Nova makes and Bayplan cannot, for warnings."""
    for key in specs:
        if key in _BARE_CAPABILITIES:
            yield "host capabilities"
        for prefix, subject in _UNJUDGED.items():
            if key.startswith(prefix):
                yield subject
    # Newer releases ask for a trait by default that older hosts never have.
    if specs.get("hw:tpm_version") and not specs.get("hw:tpm_secret_security"):
        yield "vTPM secret security"


def enabled(specs: Specs, key: str) -> bool:
    return bool(strutils.bool_from_string(specs.get(key, "")))


def _name(prefix: str, text: str) -> str:
    """Normalize a name as Placement does: "amd-sev" becomes AMD_SEV."""
    return re.sub("[^0-9A-Za-z]+", "_", f"{prefix}_{text}").upper()
