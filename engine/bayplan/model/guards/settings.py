"""Extra specs and image properties that Nova's API rejects together."""

import re
from collections.abc import Iterator

from oslo_utils import strutils

from bayplan.model.flavor import Flavor
from bayplan.model.image import Image

# A flavor and an image must agree on each of these that both set.
_SHARED_SETTINGS = (
    "hw:mem_encryption_model",
    "hw:pci_numa_affinity_policy",
    "hw:tpm_model",
    "hw:tpm_version",
    "os:secure_boot",
)
_SHARED_SWITCHES = (
    "hw:ephemeral_encryption",
    "hw:locked_memory",
    "hw:mem_encryption",
    "hw:pmu",
    "hw:vif_multiqueue_enabled",
    "hw:virtio_packed_ring",
)
_TOPOLOGY = ("sockets", "cores", "threads")
# An image may lower these, but not raise them.
_CEILINGS = ("hw:serial_port_count", *(f"hw:cpu_max_{n}" for n in _TOPOLOGY))
# A flavor's CPU policy, with an image's that it forbids.
_CPU_CONFLICTS = (
    ("shared", "dedicated"),
    ("shared", "mixed"),
    ("mixed", "dedicated"),
)


class Settings:
    """A flavor with an image. No fault rests on an image that is None."""

    def __init__(self, flavor: Flavor, image: Image | None) -> None:
        self._flavor, self._specs = flavor, flavor.extra_specs
        self._image, self._known = (image or Image()).properties, bool(image)

    def get(self, key: str) -> str:
        """Return what the flavor, or else the image, asks for."""
        return self._specs.get(f"hw:{key}") or self._image.get(f"hw_{key}", "")

    def is_on(self, key: str) -> bool:
        return _is_on(self.get(key))

    def numa(self) -> dict[str, str]:
        """Return the settings that make a guest's NUMA topology, if any."""
        found = {
            name: value
            for name, value in self._image.items()
            if name.startswith(("hw_numa_", "hw_mem_page_size"))
        }
        if (policy := self._cpu_policy()) not in ("", "shared"):
            found |= {"policy": policy, "ht": self.get("cpu_thread_policy")}
        if found or any(map(self._specs.get, ("hw:mem_page_size", "hw:pmem"))):
            found.setdefault("hw_numa_nodes", "1")
        return found

    def faults(self) -> Iterator[str]:
        for name, value in self._image.items():
            if self._conflicts(name.replace("_", ":", 1), value):
                yield f"{self._flavor.name} does not allow its image's {name}"
        tpm = self.get("tpm_version"), self.get("tpm_model")
        if tpm == ("1.2", "tpm-crb"):
            yield "the TPM model tpm-crb needs TPM version 2.0"
        if self._known:
            yield from self._of_topology()
            yield from self._of_memory()
            yield from self._of_pinning()

    def _conflicts(self, key: str, of_image: str) -> bool:
        of_flavor = self._specs.get(key)
        if key == "hw:mem_page_size":
            return of_flavor not in ("any", "large")
        if not of_flavor or self._is_ignored(key):
            return False
        if key in _SHARED_SWITCHES:
            return _is_on(of_flavor) != _is_on(of_image)
        if key in _SHARED_SETTINGS:
            return of_flavor != of_image
        if key in _CEILINGS:
            return 0 < _number(of_flavor) < _number(of_image)
        if key == "hw:cpu_policy":
            return (of_flavor, of_image) in _CPU_CONFLICTS
        if key == "hw:cpu_thread_policy":
            return of_flavor not in ("prefer", of_image)
        return key.startswith("hw:numa_")

    def _is_ignored(self, key: str) -> bool:
        match key:
            case "hw:mem_encryption_model":
                return not self.is_on("mem_encryption")
            case "hw:tpm_model":
                return not self.get("tpm_version")
            case "hw:vif_multiqueue_enabled":
                return self._flavor.vcpus < 2
        return False

    def _of_topology(self) -> Iterator[str]:
        flavor = self._flavor
        for name in _TOPOLOGY:
            limit = f"cpu_max_{name}"
            most = _number(self._image.get(f"hw_{limit}") or self.get(limit))
            if 0 < most < _number(self._image.get(f"hw_cpu_{name}", "")):
                yield f"its image's hw_cpu_{name} is over the limit of {most}"
        nodes = _number(self.get("numa_nodes"))
        uneven = nodes and (flavor.vcpus % nodes or flavor.ram_mb % nodes)
        if uneven and not self.get("numa_cpus.0"):
            yield (
                f"the vCPUs and memory of {flavor.name} do not divide evenly "
                f"into {nodes} NUMA nodes"
            )

    def _of_memory(self) -> Iterator[str]:
        if self.is_on("locked_memory") and not self.get("mem_page_size"):
            yield "locked memory needs hw:mem_page_size"
        if self.is_on("mem_encryption"):
            if self._image.get("hw_firmware_type") != "uefi":
                yield (
                    "encrypted memory needs an image with "
                    "hw_firmware_type=uefi"
                )
            if "q35" not in self._image.get("hw_machine_type", "q35"):
                yield "encrypted memory needs a q35 machine type"

    def _of_pinning(self) -> Iterator[str]:
        specs, policy = self._specs, self._cpu_policy()
        realtime = _is_on(specs.get("hw:cpu_realtime", ""))
        emulator = specs.get("hw:emulator_threads_policy")
        mask = bool(specs.get("hw:cpu_dedicated_mask"))
        shared, pinned = self._asked("VCPU"), self._asked("PCPU")
        if sum(map(bool, (self.get("cpu_policy"), shared, pinned))) > 1:
            yield (
                "only one of a CPU policy, resources:VCPU and resources:PCPU "
                "may be set"
            )
        needed = self._flavor.vcpus + (emulator == "isolate")
        if pinned not in (0, needed):
            yield f"resources:PCPU of {self._flavor.name} must be {needed}"
        if realtime and not (emulator or self.get("cpu_realtime_mask")):
            yield (
                "hw:cpu_realtime needs hw:cpu_realtime_mask or "
                "hw:emulator_threads_policy"
            )
        if mask and policy != "mixed":
            yield "hw:cpu_dedicated_mask needs the CPU policy mixed"
        if policy == "mixed" and mask == realtime:
            yield (
                "the CPU policy mixed needs either hw:cpu_dedicated_mask or "
                "hw:cpu_realtime"
            )
        for asked, what in (
            (self.get("cpu_thread_policy"), "a CPU thread policy"),
            (emulator == "isolate", "hw:emulator_threads_policy=isolate"),
            (realtime, "hw:cpu_realtime"),
        ):
            if asked and policy in ("", "shared"):
                yield f"{what} needs pinned CPUs"

    def _cpu_policy(self) -> str:
        return "dedicated" if self._asked("PCPU") else self.get("cpu_policy")

    def _asked(self, resource: str) -> int:
        return sum(
            _number(value)
            for key, value in self._specs.items()
            if re.fullmatch(rf"resources\d*:{resource}", key)
        )


def _is_on(value: str) -> bool:
    return bool(strutils.bool_from_string(value))


def _number(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 20 else 0
