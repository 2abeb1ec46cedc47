"""What a server asks of one cloud, given Nova's options and its release."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from bayplan.model import features, request_groups
from bayplan.model.flavor import Demand, Flavor
from bayplan.model.fleet import Fleet, Host
from bayplan.model.hardware import constraints
from bayplan.model.hardware.guest import Guest, RequestGroup
from bayplan.model.image import Image
from bayplan.model.policy import PlacementPolicy, QuotaDriver
from bayplan.model.resources import (
    INSTANCES,
    PCPU,
    VCPU,
    VCPUS,
    Amounts,
    added,
)
from bayplan.model.server import SOFT_DELETED, Server

# Older releases ignore these features, which an image may still name. Each
# trait has the first microversion that only releases which ask for it have.
_FEATURE_TRAITS = {
    "COMPUTE_SECURITY_UEFI_SECURE_BOOT": (2, 88),
    "COMPUTE_EPHEMERAL_ENCRYPTION": (2, 91),
    "COMPUTE_EPHEMERAL_ENCRYPTION_LUKS": (2, 91),
    "COMPUTE_EPHEMERAL_ENCRYPTION_LUKSV2": (2, 91),
    "COMPUTE_EPHEMERAL_ENCRYPTION_PLAIN": (2, 91),
    "COMPUTE_ADDRESS_SPACE_EMULATED": (2, 96),
    "COMPUTE_ADDRESS_SPACE_PASSTHROUGH": (2, 96),
    "COMPUTE_NET_VIRTIO_PACKED": (2, 96),
    "COMPUTE_SECURITY_STATELESS_FIRMWARE": (2, 97),
    "COMPUTE_SOUND_MODEL_VIRTIO": (2, 101),
}
# Likewise for the traits that came after vTPMs did. A cloud of an unknown
# release asks for them only if a host has one.
_TPM_SECRETS = "COMPUTE_SECURITY_TPM_SECRET_SECURITY_"
_LATER_TRAITS = {
    ("COMPUTE_SECURITY_TPM_TIS", "COMPUTE_SECURITY_TPM_CRB"): (2, 97),
    (f"{_TPM_SECRETS}USER", f"{_TPM_SECRETS}HOST"): (2, 101),
}
_LIMITS_DEVICES = (2, 104)
_IMAGE_TYPES = "aki ami ari iso ploop qcow2 raw vdi vhd vhdx vmdk"
_BUSES = "fdc ide lxc sata scsi uml usb virtio xen"
# By property: the prefix of its traits, and the values that have one.
_DEVICE_TRAITS = {
    "hw_cdrom_bus": ("COMPUTE_STORAGE_BUS", _BUSES),
    "hw_disk_bus": ("COMPUTE_STORAGE_BUS", _BUSES),
    "hw_video_model": (
        "COMPUTE_GRAPHICS_MODEL",
        "bochs cirrus gop none qxl vga virtio vmvga xen",
    ),
    "hw_vif_model": (
        "COMPUTE_NET_VIF_MODEL",
        "e1000 e1000e igb lan9118 ne2k_pci netfront pcnet rtl8139 spapr-vlan "
        "virtio vmxnet vmxnet3",
    ),
    "hw_architecture": (
        "HW_ARCH",
        "aarch64 armv6 i686 mips mips64 mips64el mipsel ppc ppc64 ppc64le "
        "ppcle s390 s390x sparc sparc64 x86_64",
    ),
    "hw_emulation_architecture": (
        "COMPUTE_ARCH",
        "aarch64 mipsel ppc64le riscv64 s390x x86_64",
    ),
    "hw_viommu_model": ("COMPUTE_VIOMMU", ""),
}


class Scheduler(NamedTuple):
    """All that a demand depends on, beside its flavor and image."""

    policy: PlacementPolicy
    # The traits that this release does not ask for.
    unasked: frozenset[str]
    # Whether pinned CPUs are taken from VCPU on every host.
    falls_back: bool
    # As in Fleet.
    pins_both_ways: bool
    nested: frozenset[str]
    # Whether unified limits check an alias's devices, as Nova 34 does.
    limits_devices: bool

    @classmethod
    def of(
        cls,
        policy: PlacementPolicy,
        fleet: Fleet,
        microversion: tuple[int, int] | None,
    ) -> "Scheduler":
        unasked = frozenset(
            traits[0]
            for traits, since in _LATER_TRAITS.items()
            if (microversion or ()) < since and fleet.traits.isdisjoint(traits)
        )
        if "COMPUTE_SECURITY_TPM_TIS" in unasked:
            unasked |= {"COMPUTE_SECURITY_TPM_CRB"}
        unasked |= {
            trait
            for trait, since in _FEATURE_TRAITS.items()
            if (microversion or since) < since and trait not in fleet.traits
        }
        # A host with cpu_shared_set pins nothing, and no API shows that. Where
        # any host has PCPU, one whose cells are not known is taken to be such.
        pins = policy.disable_fallback_pcpu_query or PCPU in fleet.classes
        limits = (microversion or _LIMITS_DEVICES) >= _LIMITS_DEVICES
        return cls(
            policy,
            unasked,
            not pins,
            fleet.pins_both_ways,
            fleet.nested,
            limits,
        )


@functools.lru_cache(maxsize=4096)
def of(
    scheduler: Scheduler,
    flavor: Flavor,
    boot_from_volume: bool,
    image: Image | None,
) -> Demand:
    policy, plain = scheduler.policy, flavor.demand(boot_from_volume, image)
    resources, forbidden = dict(plain.resources), plain.forbidden_traits
    specs = (key.partition(":") for key in flavor.extra_specs)
    named = {name for scope, _, name in specs if scope.startswith("trait")}
    named.update(features.named_traits(image) if image else ())
    unasked = (plain.required_traits & scheduler.unasked) - named
    required = plain.required_traits - unasked
    falls_back = (
        is_pinned(flavor, image) and not policy.disable_fallback_pcpu_query
    )
    ignored = (
        frozenset({features.HYPERTHREADING} if falls_back else ()) - named
    )
    if scheduler.pins_both_ways and (cpus := resources.keys() & {VCPU, PCPU}):
        asked = sum(resources[name] for name in cpus)
        resources[VCPUS] = flavor.vcpus if falls_back else asked
    if scheduler.falls_back and falls_back:
        resources[VCPU] = flavor.vcpus
        resources.pop(PCPU, None)
        required, forbidden = required - ignored, forbidden - ignored
    if image:
        from_volume = boot_from_volume or image.volume_backed
        required = required.union(_prefiltered(policy, image, from_volume))
    if policy.counts_servers:
        resources[INSTANCES] = 1
    try:
        aliases, conflict = policy.pci_aliases, None
        guest = constraints.guest_of(flavor, image or Image(), aliases)
    except constraints.Conflict as error:
        guest, conflict = Guest(known=False), str(error)
    devices = request_groups.of_devices(policy, flavor)
    demand = replace(
        plain,
        guest=guest,
        conflict=conflict,
        falls_back=falls_back,
        fallback_ignores=ignored,
        resources=resources,
        charge=_charge(policy, plain, devices * scheduler.limits_devices),
        required_traits=required,
        forbidden_traits=forbidden,
        admitting_traits=plain.admitting_traits - unasked,
        unjudged=plain.unjudged
        + tuple(
            f"whether this release asks for {trait}"
            for trait in sorted(unasked)
            if trait in _FEATURE_TRAITS
        ),
    )
    return request_groups.with_groups(demand, devices, scheduler.nested)


def allocation_of(
    policy: PlacementPolicy, server: Server, host: Host | None
) -> Amounts:
    """Return what an existing server's flavor has it take in Placement."""
    flavor, resources = server.flavor, server.demand.resources
    if host and host.pins_from_vcpu and is_pinned(flavor, server.image):
        change = {PCPU: -resources.get(PCPU, 0), VCPU: flavor.vcpus}
        resources = added(resources, change)
    if devices := request_groups.of_devices(policy, flavor):
        return added(resources, request_groups.total(devices))
    return resources


def is_pinned(flavor: Flavor, image: Image | None) -> bool:
    specs = features.with_image(flavor.extra_specs, image or Image())
    return specs.get("hw:cpu_policy") == "dedicated"


def charge_of(policy: PlacementPolicy, server: Server) -> Amounts:
    """Return what an existing server counts for against its quota."""
    if not policy.counts_allocations:
        return {} if server.state == SOFT_DELETED else server.demand.charge
    if not server.hosts and server.state != "building":
        return {} if server.state == SOFT_DELETED else {INSTANCES: 1}
    devices = request_groups.of_devices(policy, server.flavor)
    charge = _charge(policy, server.demand, devices)
    unified = policy.quota_driver is QuotaDriver.UNIFIED
    if unified and policy.unified_limits_count_pcpu_as_vcpu:
        # Nova adds PCPU to what is in use, but not to what is asked for.
        charge = _with_pcpu_as_vcpu(charge)
    if server.state == SOFT_DELETED:
        return added(charge, {INSTANCES: -1})
    return charge


def _charge(
    policy: PlacementPolicy, demand: Demand, devices: Sequence[RequestGroup]
) -> Amounts:
    if not policy.counts_allocations:
        return demand.charge
    charge = added(demand.resources, request_groups.total(devices))
    charge[INSTANCES] = 1
    unified = policy.quota_driver is QuotaDriver.UNIFIED
    return charge if unified else _with_pcpu_as_vcpu(charge)


def _with_pcpu_as_vcpu(charge: Amounts) -> Amounts:
    return added(charge, {VCPU: charge.get(PCPU, 0)})


def _prefiltered(
    policy: PlacementPolicy, image: Image, from_volume: bool
) -> Iterator[str]:
    settings = image.settings
    kind = settings.get("disk_format")
    by_type = policy.query_placement_for_image_type_support
    if by_type and not from_volume and kind in _IMAGE_TYPES.split():
        yield features.trait_name("COMPUTE_IMAGE_TYPE", kind)
    asked = [
        (prefix, settings[key].lower(), values.split())
        for key, (prefix, values) in _DEVICE_TRAITS.items()
        if policy.image_metadata_prefilter and key in settings
    ]
    # Nova asks for none of them if one value has no trait.
    if all(value in known for _, value, known in asked):
        yield from (features.trait_name(p, value) for p, value, _ in asked)
