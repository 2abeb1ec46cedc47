"""One request to Nova, with the facts that its guards read."""

import enum
from typing import NamedTuple

from bayplan.model.flavor import Flavor
from bayplan.model.guards.settings import Settings
from bayplan.model.image import Image
from bayplan.model.resources import MEMORY_MB, PCPU, VCPU
from bayplan.model.server import Device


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
    # Whether it has NUMA cells, which tells of an image that is not known.
    has_cells: bool | None = None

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
        return bool(Settings(self.flavor, self.image).get("tpm_version"))

    @property
    def tpm_secret(self) -> str:
        return _tpm_secret(self.flavor)

    @property
    def changes_deployment_secret(self) -> bool:
        both = {self.tpm_secret, _tpm_secret(self.new_flavor)}
        stays = Settings(self.new_flavor, self.image).get("tpm_version")
        return bool(self.vtpm and stays and both > {"deployment"})

    @property
    def encrypted_memory(self) -> bool:
        return Settings(self.flavor, self.image).is_on("mem_encryption")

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
        """What is wrong with the new flavor's and image's settings."""
        return next(Settings(self.new_flavor, self.new_image).faults(), None)

    @property
    def changes_numa(self) -> bool:
        if self.new_image is None:
            return False
        new = Settings(self.new_flavor, self.new_image)
        if self.image is None:
            return {self.has_cells, new.has_cells()} == {False, True}
        return Settings(self.new_flavor, self.image).numa() != new.numa()


def _tpm_secret(flavor: Flavor) -> str:
    return flavor.extra_specs.get("hw:tpm_secret_security") or "user"
