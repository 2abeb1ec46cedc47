"""Flavors, and what a server of one asks of its host."""

import functools
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from bayplan.model.resources import (
    DISK_GB,
    INSTANCES,
    MAX_AMOUNT,
    MEMORY_MB,
    PCPU,
    VCPU,
    Amounts,
)

_REQUEST_KEY = re.compile(r"(resources|trait)([\w-]{1,64})?:(.+)", re.ASCII)
_CPU_RANGE = re.compile(r"(\^?)\s*(\d{1,4})(?:\s*-\s*(\d{1,4}))?", re.ASCII)
_HYPERTHREADING = "HW_CPU_HYPERTHREADING"

# Extra specs that Nova decides on facts that its APIs do not show.
_UNJUDGED = {
    "hw:numa_": "NUMA fit",
    "hw:mem_page_size": "huge pages",
    "hw:pmem": "persistent memory",
    "hw:tpm_": "vTPM support",
    "hw:mem_encryption": "memory encryption",
    "hw:ephemeral_encryption": "disk encryption",
    "pci_passthrough:": "PCI devices",
    "accel:": "accelerators",
    "capabilities:": "host capabilities",
}


@dataclass(frozen=True, slots=True)
class Demand:
    """What Nova asks Placement for on behalf of one server."""

    resources: Amounts
    # What the server counts for against its project's quota.
    charge: Amounts
    required_traits: frozenset[str]
    forbidden_traits: frozenset[str]
    # What Nova checks as well and we cannot, in an operator's words.
    unjudged: tuple[str, ...]


@dataclass(frozen=True)
class Flavor:
    name: str
    vcpus: int
    ram_mb: int
    disk_gb: int = 0
    ephemeral_gb: int = 0
    swap_mb: int = 0
    extra_specs: Mapping[str, str] = field(default_factory=dict, hash=False)
    id: str | None = None
    # Who may use it; None for a public flavor.
    projects: frozenset[str] | None = None
    disabled: bool = False

    def open_to(self, project: str) -> bool:
        return self.projects is None or project in self.projects

    def demand(self, boot_from_volume: bool = False) -> Demand:
        return self._from_volume if boot_from_volume else self._from_image

    @functools.cached_property
    def _from_image(self) -> Demand:
        return _demand(self, self.disk_gb)

    @functools.cached_property
    def _from_volume(self) -> Demand:
        return _demand(self, 0)


def _demand(flavor: Flavor, root_gb: int) -> Demand:
    named: Counter[str] = Counter()
    traits: dict[str, set[str]] = {"required": set(), "forbidden": set()}
    for key, value in flavor.extra_specs.items():
        # Nova logs and skips a value that it cannot read; so do we.
        if match := _REQUEST_KEY.fullmatch(key):
            if match[1] == "trait" and value in traits:
                traits[value].add(match[3])
            elif match[1] == "resources" and (n := _amount(value)) >= 0:
                named[match[3]] += n

    threads = flavor.extra_specs.get("hw:cpu_thread_policy")
    if threads == "isolate":
        traits["forbidden"].add(_HYPERTHREADING)
    elif threads == "require":
        traits["required"].add(_HYPERTHREADING)

    wanted = {} if VCPU in named or PCPU in named else _cpus(flavor)
    wanted[MEMORY_MB] = flavor.ram_mb
    wanted[DISK_GB] = (
        root_gb + flavor.ephemeral_gb + math.ceil(flavor.swap_mb / 1024)
    )
    resources = {name: n for name, n in {**wanted, **named}.items() if n}
    # Nova's cores and ram quotas count the flavor's own figures.
    counted = {VCPU: flavor.vcpus, MEMORY_MB: flavor.ram_mb, INSTANCES: 1}
    return Demand(
        resources=resources,
        charge=resources | counted,
        required_traits=frozenset(traits["required"]),
        forbidden_traits=frozenset(traits["forbidden"]),
        unjudged=tuple(sorted(set(_unjudged(flavor, resources)))),
    )


def _amount(text: str) -> int:
    """Read a whole number; negative if the text is not one."""
    try:
        # Anything past Placement's ceiling fits nowhere, however far past.
        return min(int(text), MAX_AMOUNT + 1)
    except ValueError:
        return -1


def _cpus(flavor: Flavor) -> dict[str, int]:
    specs = flavor.extra_specs
    policy = specs.get("hw:cpu_policy")
    if policy not in ("dedicated", "mixed"):
        return {VCPU: flavor.vcpus}
    pinned = flavor.vcpus
    if policy == "mixed":
        mask = specs.get("hw:cpu_dedicated_mask") or specs.get(
            "hw:cpu_realtime_mask", ""
        )
        pinned = _count_cpus(mask, flavor.vcpus)
    emulator = specs.get("hw:emulator_threads_policy") == "isolate"
    return {VCPU: flavor.vcpus - pinned, PCPU: pinned + emulator}


def _count_cpus(mask: str, vcpus: int) -> int:
    """Count the CPUs in a mask such as "0-3,^1" or, of all, "^0"."""
    chosen: set[int] = set()
    excluded: set[int] = set()
    for negated, first, last in _CPU_RANGE.findall(mask):
        cpus = range(int(first), min(int(last or first) + 1, vcpus))
        (excluded if negated else chosen).update(cpus)
    if mask.strip().startswith("^"):
        return vcpus - len(excluded)
    return len(chosen - excluded)


def _unjudged(flavor: Flavor, resources: Amounts) -> Iterator[str]:
    if PCPU in resources:
        yield "NUMA fit"
    for key in flavor.extra_specs:
        if (match := _REQUEST_KEY.fullmatch(key)) and match[2]:
            yield "numbered resource groups"
        for prefix, subject in _UNJUDGED.items():
            if key.startswith(prefix):
                yield subject
