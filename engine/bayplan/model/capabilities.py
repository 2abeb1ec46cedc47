"""What ComputeCapabilitiesFilter and ImagePropertiesFilter read of a host.

Each answer is None where no API has shown the fact.
"""

from collections.abc import Iterator, Mapping

from oslo_utils import versionutils

from bayplan.model import extra_specs
from bayplan.model.fleet import Host
from bayplan.model.image import Image
from bayplan.model.policy import Filter, PlacementPolicy
from bayplan.model.resources import DISK_GB, MEMORY_MB, PCPU, VCPU

_SCOPE = "capabilities:"
_TOTALS = {
    "total_usable_disk_gb": (DISK_GB,),
    "total_usable_ram_mb": (MEMORY_MB,),
    "vcpus_total": (VCPU, PCPU),
}
# The filter reads these with no scope too.
_BARE = frozenset(
    {
        *_TOTALS,
        "cpu_arch",
        "cpu_info",
        "free_disk_mb",
        "free_ram_mb",
        "host",
        "host_ip",
        "hypervisor_hostname",
        "hypervisor_type",
        "hypervisor_version",
        "num_instances",
        "num_io_ops",
        "vcpus_used",
    }
)
_IMAGE_KEYS = ("hw_architecture", "img_hv_type", "hw_vm_mode")
# By hypervisor_type: the values of img_hv_type that its driver reports.
_GUEST_TYPES = {
    "QEMU": ("qemu", "kvm"),
    "LXC": ("lxc",),
    "VMware vCenter Server": ("vmware",),
    "fake": ("fake",),
    "ironic": ("baremetal",),
    "zvm": ("zvm",),
}
_NARROWER = {"x86_64": "i686", "aarch64": "armv7l", "ppc64": "ppc"}
_ARCH_TRAIT = "HW_ARCH_"


def asked(specs: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield each capability that a flavor asks for, with its requirement."""
    for key, requirement in specs.items():
        if key == "hw:maxphysaddr_bits":
            yield "cpu_info:maxphysaddr:bits", f">= {requirement}"
        elif key.startswith(_SCOPE) or key in _BARE:
            yield key.removeprefix(_SCOPE), requirement


def meets(host: Host, key: str, requirement: str) -> bool | None:
    value = _capability(host, key)
    if value is not None:
        return extra_specs.matches(str(value), requirement)
    return False if host.cpu_info and key.startswith("cpu_info:") else None


def asked_by(
    policy: PlacementPolicy, image: Image | None
) -> Mapping[str, str]:
    """Return the properties that ImagePropertiesFilter goes by, if any."""
    if not policy.runs(Filter.IMAGE_PROPERTIES):
        return {}
    settings = dict(image.settings if image else {})
    if image and (default := policy.image_properties_default_architecture):
        settings.setdefault("hw_architecture", default)
    if not any(map(settings.get, _IMAGE_KEYS)):
        return {}
    keys = *_IMAGE_KEYS, "img_hv_requested_version", "hw_maxphysaddr_bits"
    return {key: settings[key] for key in keys if settings.get(key)}


def supports(host: Host, key: str, value: str) -> bool | None:
    """Say whether a host can run an image that has this property."""
    match key:
        case "hw_architecture" if own := architecture(host):
            return value in (own, _NARROWER.get(own))
        case "img_hv_type" if host.hypervisor in _GUEST_TYPES:
            return value in _GUEST_TYPES[host.hypervisor or ""]
        case "hw_vm_mode" if host.hypervisor in _GUEST_TYPES:
            mode = "exe" if host.hypervisor == "LXC" else "hvm"
            same = {"hv": "hvm", "baremetal": "hvm"}
            return same.get(value.lower(), value.lower()) == mode
        case "img_hv_requested_version" if host.hypervisor_version:
            version = versionutils.convert_version_to_str(
                host.hypervisor_version
            )
            try:
                wanted = versionutils.VersionPredicate(value)
            except ValueError:
                return False
            return bool(wanted.satisfied_by(version))
    return None


def architecture(host: Host) -> str | None:
    traits = (t for t in host.traits if t.startswith(_ARCH_TRAIT))
    named = min(traits, default="").removeprefix(_ARCH_TRAIT).lower()
    return host.cpu_info.get("arch") or named or None


def _capability(host: Host, key: str) -> object:
    match key.split(":", 1):
        case ["host"]:
            return host.service or host.name
        case ["hypervisor_hostname"]:
            return host.node or host.name
        case ["hypervisor_type"]:
            return host.hypervisor
        case ["hypervisor_version"]:
            return host.hypervisor_version
        case ["cpu_info", "arch"]:
            return architecture(host)
        case ["cpu_info", name]:
            return host.cpu_info.get(name)
        case [name] if name in _TOTALS:
            own = set(_TOTALS[name]) - host.nested_classes
            found = filter(None, map(host.inventories.get, own))
            return sum(inventory.total for inventory in found) or None
    return None
