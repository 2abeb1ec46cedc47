"""Flavors, and what a server of one asks of its host."""

import functools
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from bayplan.model import features
from bayplan.model.hardware.guest import Guest, RequestGroup
from bayplan.model.image import Image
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
_CLASS_NAME = re.compile("[A-Z0-9_]+")


@dataclass(frozen=True, slots=True)
class Demand:
    """What Nova asks Placement for on behalf of one server."""

    resources: Amounts
    # What the server counts for against its project's quota.
    charge: Amounts
    required_traits: frozenset[str]
    forbidden_traits: frozenset[str]
    # The required traits that admit the server to an isolated aggregate.
    admitting_traits: frozenset[str]
    # The checks that Nova makes and Bayplan cannot, worded for warnings.
    unjudged: tuple[str, ...]
    # Its cells and devices, if it needs any. Only `Cloud.demand` gives these.
    guest: Guest | None = None
    # Why Nova's API would reject them, if it would.
    conflict: str | None = None
    # Whether a host that pins from VCPU may give its PCPU. Nova's second query
    # finds such hosts, and leaves these traits out.
    falls_back: bool = False
    fallback_ignores: frozenset[str] = frozenset()
    # Its numbered request groups, whose amounts and required traits are also
    # in those above; and the required traits that are outside them.
    groups: tuple[RequestGroup, ...] = ()
    unnumbered_traits: frozenset[str] = frozenset()
    # Whether its flavor has group_policy=isolate.
    isolate: bool = False
    # What is wrong with its groups, if Placement would reject them.
    malformed: str | None = None
    # For each routed port: the names of aggregates, one of which has its host.
    segments: frozenset[frozenset[str]] = frozenset()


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

    @property
    def size(self) -> tuple[int, ...]:
        disks = self.disk_gb, self.ephemeral_gb, self.swap_mb
        return self.vcpus, self.ram_mb, *disks

    def open_to(self, project: str) -> bool:
        return self.projects is None or project in self.projects

    def demand(
        self, boot_from_volume: bool = False, image: Image | None = None
    ) -> Demand:
        """Return what it asks of any cloud. See also `Cloud.demand`."""
        if image:
            return _with_image(self, boot_from_volume, image)
        return self._from_volume if boot_from_volume else self._from_image

    @functools.cached_property
    def _from_image(self) -> Demand:
        return _demand(self, self.disk_gb)

    @functools.cached_property
    def _from_volume(self) -> Demand:
        return _demand(self, 0)


@functools.lru_cache(maxsize=4096)
def _with_image(flavor: Flavor, from_volume: bool, image: Image) -> Demand:
    specs = features.with_image(flavor.extra_specs, image)
    root_gb = 0 if from_volume or image.volume_backed else flavor.disk_gb
    both = replace(flavor, extra_specs=specs)
    return _demand(both, root_gb, features.image_traits(image))


def _demand(flavor: Flavor, root_gb: int, more: Iterable[str] = ()) -> Demand:
    specs = flavor.extra_specs
    plain: dict[str, int] = {}
    named: Counter[str] = Counter()
    traits: dict[str, set[str]] = {"required": set(more), "forbidden": set()}
    # By suffix: amounts, and traits by whether they are required.
    numbered: dict[str, tuple[dict[str, int], dict[str, set[str]]]] = {}
    unjudged = set(features.unjudged(specs))
    for match in filter(None, map(_REQUEST_KEY.fullmatch, specs)):
        (kind, suffix, name), value = match.groups(), specs[match[0]]
        amounts, wishes = plain, traits
        if suffix:
            empty = {each: set[str]() for each in traits}
            amounts, wishes = numbered.setdefault(suffix, ({}, empty))
        # Nova logs and skips what it cannot read; so do we.
        if kind == "trait":
            wishes.get(value, set()).add(name)
        elif _CLASS_NAME.fullmatch(name) and (amount := _amount(value)) >= 0:
            amounts[name] = amount
    groups = []
    for _, (amounts, wishes) in sorted(numbered.items()):
        named.update(amounts)
        if any(amounts.values()) or any(wishes.values()):
            groups.append(RequestGroup.of(amounts, **wishes))
    traits["required"].update(features.requested_traits(specs))
    if specs.get("hw:cpu_thread_policy") == "isolate":
        traits["forbidden"].add(features.HYPERTHREADING)

    # A feature overrides a named amount, which overrides the flavor's own.
    named.update(plain | _pinned_cpus(flavor) | features.resources(specs))
    disk_gb = root_gb + flavor.ephemeral_gb + math.ceil(flavor.swap_mb / 1024)
    own = {
        VCPU: 0 if PCPU in named else flavor.vcpus,
        MEMORY_MB: flavor.ram_mb,
        DISK_GB: disk_gb,
    }
    resources = {name: n for name, n in {**own, **named}.items() if n}
    if PCPU in resources:
        unjudged.add("NUMA fit")
    # Nova's cores and ram quotas count the flavor's own figures.
    counted = {VCPU: flavor.vcpus, MEMORY_MB: flavor.ram_mb, INSTANCES: 1}
    required = frozenset(traits["required"]).union(
        *(wishes["required"] for _, wishes in numbered.values())
    )
    policy, malformed = specs.get("group_policy"), None
    if len(groups) > 1 and policy not in ("isolate", "none"):
        malformed = "several numbered groups and no group_policy"
    if not all(group.resources for group in groups):
        malformed = "a numbered group with no resources"
    return Demand(
        resources=resources,
        charge=resources | counted,
        required_traits=required.union(features.prefiltered_traits(specs)),
        forbidden_traits=frozenset(traits["forbidden"]),
        admitting_traits=required,
        unjudged=tuple(sorted(unjudged)),
        groups=tuple(groups),
        unnumbered_traits=frozenset(traits["required"]),
        isolate=policy == "isolate",
        malformed=malformed,
    )


def _amount(text: str) -> int:
    """Read a whole number; negative if the text is not one."""
    try:
        # Any amount above Placement's maximum fits nowhere, so cap it.
        return min(int(text), MAX_AMOUNT + 1)
    except ValueError:
        return -1


def _pinned_cpus(flavor: Flavor) -> dict[str, int]:
    specs = flavor.extra_specs
    policy = specs.get("hw:cpu_policy")
    emulator = int(specs.get("hw:emulator_threads_policy") == "isolate")
    if policy == "dedicated":
        return {PCPU: flavor.vcpus + emulator}
    if policy != "mixed":
        return {}
    mask = specs.get("hw:cpu_dedicated_mask", "")
    if not mask and features.enabled(specs, "hw:cpu_realtime"):
        mask = specs.get("hw:cpu_realtime_mask") or f"0-{flavor.vcpus - 1}"
    pinned = _count_cpus(mask, flavor.vcpus)
    return {VCPU: flavor.vcpus - pinned, PCPU: pinned + emulator}


def _count_cpus(mask: str, vcpus: int) -> int:
    """Count the CPUs in a mask such as "0-3,^1", or "^0" (all but one)."""
    chosen: set[int] = set()
    excluded: set[int] = set()
    for negated, first, last in _CPU_RANGE.findall(mask):
        cpus = range(int(first), min(int(last or first) + 1, vcpus))
        (excluded if negated else chosen).update(cpus)
    if mask.strip().startswith("^"):
        return vcpus - len(excluded)
    return len(chosen - excluded)
