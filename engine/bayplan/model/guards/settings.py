"""Extra specs and image properties that Nova's API rejects together."""

from collections.abc import Iterator

from oslo_utils import strutils

from bayplan.model.flavor import Flavor
from bayplan.model.hardware.constraints import Conflict, guest_of
from bayplan.model.hardware.guest import Guest
from bayplan.model.image import Image

# A flavor and an image must agree on each of these that both set.
_SHARED_SETTINGS = (
    "hw:mem_encryption_model",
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


class Settings:
    """A flavor with an image. No fault rests on an image that is None."""

    def __init__(self, flavor: Flavor, image: Image | None) -> None:
        self._flavor, self._specs = flavor, flavor.extra_specs
        self._whole, self._known = image or Image(), bool(image)
        self._image = self._whole.properties

    def get(self, key: str) -> str:
        """Return what the flavor, or else the image, asks for."""
        return self._specs.get(f"hw:{key}") or self._image.get(f"hw_{key}", "")

    def is_on(self, key: str) -> bool:
        return _is_on(self.get(key))

    def numa(self) -> object:
        """Return what a rebuild may not change of a guest's NUMA topology."""
        try:
            guest = guest_of(self._flavor, self._whole) or Guest()
        except Conflict as error:
            return str(error)
        policy = guest.pinned and self.get("cpu_thread_policy")
        return guest.cells, guest.page, policy

    def has_cells(self) -> bool | None:
        try:
            guest = guest_of(self._flavor, self._whole)
        except Conflict:
            return None
        return bool(guest and guest.cells)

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
            try:
                guest_of(self._flavor, self._whole)
            except Conflict as error:
                yield str(error)

    def _conflicts(self, key: str, of_image: str) -> bool:
        of_flavor = self._specs.get(key)
        if not of_flavor or self._is_ignored(key):
            return False
        if key in _SHARED_SWITCHES:
            return _is_on(of_flavor) != _is_on(of_image)
        if key in _SHARED_SETTINGS:
            return of_flavor != of_image
        return key in _CEILINGS and 0 < _number(of_flavor) < _number(of_image)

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
        for name in _TOPOLOGY:
            limit = f"cpu_max_{name}"
            most = _number(self._image.get(f"hw_{limit}") or self.get(limit))
            if 0 < most < _number(self._image.get(f"hw_cpu_{name}", "")):
                yield f"its image's hw_cpu_{name} is over the limit of {most}"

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


def _is_on(value: str) -> bool:
    return bool(strutils.bool_from_string(value))


def _number(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 20 else 0
