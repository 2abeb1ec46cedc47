"""The guards of Nova's compute API, conductor and virt drivers.

A reason is formatted with its Case. The first guard that refuses gives it.

Nova has no guard against moving a server with SR-IOV ports, persistent memory,
pinned CPUs, huge pages or encrypted disks, or against a resize that changes
its NUMA topology or encryption, so these have no row.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

from bayplan.model.fleet import CELL, Host
from bayplan.model.guards.case import Case, Operation
from bayplan.model.policy import PlacementPolicy
from bayplan.model.server import Device

BUILD = Operation.BUILD
LIVE = Operation.LIVE_MIGRATION
COLD = Operation.COLD_MIGRATION
EVACUATE = Operation.EVACUATION
RESIZE = Operation.RESIZE
REBUILD = Operation.REBUILD
SHELVE = Operation.SHELVING
MOVES = (LIVE, COLD, EVACUATE, RESIZE, SHELVE)

# The vm_states in which Nova does each.
STATES = {
    LIVE: ("active", "paused"),
    COLD: ("active", "stopped"),
    EVACUATE: ("active", "stopped", "error"),
    RESIZE: ("active", "stopped"),
    REBUILD: ("active", "stopped", "error"),
    SHELVE: ("active", "stopped", "paused", "suspended"),
}

# The last microversion of some releases, and the first of a feature.
_ZED, _CARACAL, _FLAMINGO = 93, 96, 100
_UNSHELVE_TO_HOST = 91
_QEMU_8_1 = 8_001_000


class Guard(NamedTuple):
    code: str
    operations: Collection[Operation]
    refuses: Callable[[Case], object]
    reason: str


class HostGuard(NamedTuple):
    code: str
    operations: Collection[Operation]
    # Given the source and the target.
    refuses: Callable[[Host, Host, PlacementPolicy], object]
    reason: str


def _having(what: str) -> str:
    return f"it has {what}, and Nova does not {{0.operation}} such a server"


OF_SERVERS = (
    # By state.
    Guard(
        "state",
        STATES,
        lambda c: c.state not in (None, *STATES[c.operation]),
        "its state is {0.state}",
    ),
    Guard(
        "locked",
        (LIVE, COLD, RESIZE, REBUILD, SHELVE),
        lambda c: c.locked and c.as_tenant,
        "it is locked",
    ),
    # By its host.
    Guard(
        "bare-metal",
        MOVES,
        lambda c: c.bare_metal,
        "it is a bare-metal server, which Nova does not move or resize",
    ),
    Guard(
        "hypervisor",
        (LIVE, COLD, EVACUATE, RESIZE),
        lambda c: c.hypervisor == "zvm",
        "Nova does not {0.operation} a server on z/VM",
    ),
    Guard(
        "hypervisor",
        (EVACUATE,),
        lambda c: (c.hypervisor or "").startswith("VMware"),
        "Nova does not evacuate a server on VMware",
    ),
    # By what its flavor or image gives it.
    Guard(
        "vtpm",
        (EVACUATE, REBUILD, SHELVE),
        lambda c: c.vtpm,
        _having("a vTPM"),
    ),
    Guard(
        "vtpm",
        (LIVE,),
        lambda c: c.vtpm and c.older_than(_FLAMINGO + 1),
        "it has a vTPM, and this Nova does not live-migrate such a server",
    ),
    Guard(
        "vtpm",
        (LIVE,),
        lambda c: c.vtpm and c.tpm_secret != "host",
        _having("a vTPM without hw:tpm_secret_security=host"),
    ),
    Guard(
        "vtpm",
        (RESIZE,),
        lambda c: c.changes_deployment_secret,
        "Nova does not resize a vTPM to or from "
        "hw:tpm_secret_security=deployment",
    ),
    Guard(
        "encrypted-memory",
        (LIVE,),
        lambda c: c.encrypted_memory,
        _having("encrypted memory"),
    ),
    Guard(
        "accelerator",
        (LIVE, COLD),
        lambda c: c.accelerators,
        _having("an accelerator"),
    ),
    Guard(
        "accelerator",
        (RESIZE,),
        lambda c: c.accelerators,
        "Nova does not resize to or from a flavor with an accelerator",
    ),
    Guard(
        "pci",
        (LIVE,),
        lambda c: c.pci_aliases - c.live_migratable_aliases,
        _having("a PCI alias or device that is not live_migratable"),
    ),
    Guard(
        "vgpu",
        (LIVE,),
        lambda c: c.vgpu and c.older_than(_CARACAL),
        "it has a vGPU, and Nova live-migrates none before 2024.1",
    ),
    Guard(
        "vgpu",
        (LIVE,),
        lambda c: (
            c.vgpu
            and c.hypervisor == "QEMU"
            and (c.hypervisor_version or _QEMU_8_1) < _QEMU_8_1
        ),
        "it has a vGPU, and QEMU live-migrates none before 8.1",
    ),
    # By what is attached to it.
    Guard(
        "share",
        (LIVE, EVACUATE, REBUILD, SHELVE),
        lambda c: Device.SHARE in c.devices,
        _having("a share"),
    ),
    Guard(
        "share",
        (COLD, RESIZE),
        lambda c: Device.SHARE in c.devices and c.older_than(104),
        "it has a share, and this Nova does not {0.operation} such a server",
    ),
    Guard(
        "accelerator",
        MOVES,
        lambda c: Device.ACCELERATOR_PORT in c.devices,
        _having("a port on an accelerator"),
    ),
    Guard(
        "vdpa",
        (LIVE,),
        lambda c: Device.VDPA_PORT in c.devices and c.older_than(_ZED),
        "it has a vDPA port, and Nova live-migrates none before Zed",
    ),
    # By the flavor and image that it is to have.
    Guard(
        "disk-shrinks",
        (RESIZE,),
        lambda c: (
            not c.boot_from_volume and c.new_flavor.disk_gb < c.flavor.disk_gb
        ),
        "Nova does not shrink a root disk, from {0.flavor.disk_gb} GB to "
        "{0.new_flavor.disk_gb} GB",
    ),
    Guard(
        "disk-shrinks",
        (RESIZE,),
        lambda c: c.new_flavor.ephemeral_gb < c.flavor.ephemeral_gb,
        "Nova does not shrink an ephemeral disk, from {0.flavor.ephemeral_gb} "
        "GB to {0.new_flavor.ephemeral_gb} GB",
    ),
    Guard(
        "zero-disk",
        (BUILD, RESIZE, REBUILD),
        lambda c: (
            c.as_tenant and not (c.boot_from_volume or c.new_flavor.disk_gb)
        ),
        "{0.new_flavor.name} has no root disk, so Nova lets a tenant use it "
        "only for a server that boots from a volume",
    ),
    Guard(
        "min-ram",
        (BUILD, RESIZE, REBUILD),
        lambda c: c.new_flavor.ram_mb < c.needs.min_ram_mb,
        "its image needs {0.needs.min_ram_mb} MB of memory, and "
        "{0.new_flavor.name} has {0.new_flavor.ram_mb} MB",
    ),
    Guard(
        "min-disk",
        (BUILD, RESIZE, REBUILD),
        lambda c: (
            not c.boot_from_volume
            and 0 < c.new_flavor.disk_gb < c.needs.min_disk_gb
        ),
        "its image needs a disk of {0.needs.min_disk_gb} GB, and "
        "{0.new_flavor.name} has {0.new_flavor.disk_gb} GB",
    ),
    Guard(
        "image-conflict",
        (BUILD, RESIZE, REBUILD),
        lambda c: c.conflict,
        "{0.conflict}",
    ),
    Guard(
        "numa",
        (REBUILD,),
        lambda c: c.changes_numa,
        "Nova does not rebuild a server from an image that changes its NUMA "
        "topology",
    ),
    # By the cloud's release.
    Guard(
        "microversion",
        (SHELVE,),
        lambda c: c.older_than(_UNSHELVE_TO_HOST),
        "unshelving on a chosen host needs compute API 2.91 (Zed), and this "
        "cloud ends at 2.{0.microversion[1]}",
    ),
)

# A reason describes the target. Hosts with no cell label are one more cell.
BETWEEN_HOSTS = (
    HostGuard(
        "cell",
        MOVES,
        lambda source, target, _: source.domain(CELL) != target.domain(CELL),
        "in another cell",
    ),
    HostGuard(
        "hypervisor",
        # Nova would begin a cold one, but no driver reads another's disks.
        (LIVE, COLD, RESIZE),
        lambda source, target, _: (
            source.hypervisor
            and target.hypervisor not in (None, source.hypervisor)
        ),
        "on another type of hypervisor",
    ),
    HostGuard(
        "hypervisor",
        (LIVE,),
        lambda source, target, policy: (
            not policy.skip_hypervisor_version_check_on_lm
            and target.hypervisor_version is not None
            and target.hypervisor_version < (source.hypervisor_version or 0)
        ),
        "on an older hypervisor",
    ),
)
