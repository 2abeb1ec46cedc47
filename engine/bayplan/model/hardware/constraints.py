"""Merges a flavor and an image into a Guest, as Nova's API does."""

import enum
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import TypeVar

from oslo_utils import strutils

from bayplan.model import features
from bayplan.model.flavor import Flavor
from bayplan.model.hardware import cpu_sets
from bayplan.model.hardware.guest import (
    Guest,
    GuestCell,
    PageSize,
    PciRequest,
    ThreadPolicy,
)
from bayplan.model.hardware.host import PciAlias, PciPolicy
from bayplan.model.image import Image

ALIAS = "pci_passthrough:alias"

_Choice = TypeVar("_Choice", bound=enum.StrEnum)


class Conflict(Exception):
    """Nova's API would reject the pair. The message is safe for a tenant."""


class _CpuPolicy(enum.StrEnum):
    # In order of how much they pin.
    SHARED = "shared"
    MIXED = "mixed"
    DEDICATED = "dedicated"


class _EmulatorPolicy(enum.StrEnum):
    SHARE = "share"
    ISOLATE = "isolate"


@functools.lru_cache(maxsize=4096)
def guest_of(
    flavor: Flavor, image: Image, aliases: tuple[PciAlias, ...] | None = None
) -> Guest | None:
    """Return None for a server that needs no cell or device.

    `aliases` is None if they are not known. Raises Conflict.
    """
    settings = _Settings(flavor, image)
    guest = settings.numa()
    if requests := list(settings.pci(aliases)):
        known = tuple(each for each in requests if each.specs)
        guest = guest._replace(pci=known, known=len(known) == len(requests))
    return None if guest == Guest() else guest


class _Settings:
    def __init__(self, flavor: Flavor, image: Image) -> None:
        self._flavor, self._specs = flavor, flavor.extra_specs
        self._image = image
        # No cell has more CPUs, and the set could be huge.
        self._all = frozenset(range(min(flavor.vcpus, cpu_sets.MAX_CPUS)))

    def numa(self) -> Guest:
        policy, threads = self._cpu_policy(), self._thread_policy()
        emulator = self._emulator_policy() is _EmulatorPolicy.ISOLATE
        pinned = self._pinned(policy)
        for asked, what in (
            (threads, "a CPU thread policy"),
            (emulator, "hw:emulator_threads_policy=isolate"),
            (self._realtime(), "hw:cpu_realtime"),
        ):
            if asked and not pinned:
                raise Conflict(f"{what} needs pinned CPUs")
        nodes, page = self._nodes(), self._page()
        if not (nodes or page or pinned or self._specs.get("hw:pmem")):
            return Guest()
        cells = tuple(
            GuestCell(len(cpus - pinned), len(cpus & pinned), ram_mb)
            for cpus, ram_mb in self._layout(nodes or 1)
        )
        return Guest(cells, threads or ThreadPolicy.PREFER, emulator, page)

    def pci(self, aliases: Sequence[PciAlias] | None) -> Iterator[PciRequest]:
        """Yield requests, with no specs if the aliases are not known."""
        own, of_image = self._choices("pci_numa_affinity_policy", PciPolicy)
        if own and of_image and own is not of_image:
            raise self._forbidden("pci_numa_affinity_policy")
        by_name = {alias.name: alias for alias in aliases or ()}
        asked = self._specs[ALIAS].split(",") if ALIAS in self._specs else ()
        for part in asked:
            name, _, count = map(str.strip, part.partition(":"))
            if (number := _whole(count)) is None:
                raise self._invalid(ALIAS, "a list of NAME:COUNT")
            if aliases is not None and name not in by_name:
                raise Conflict(
                    f"{self._flavor.name} asks for the PCI alias {name!r}, "
                    "which is not defined"
                )
            alias = by_name.get(name, PciAlias(name, ()))
            policy = own or of_image or alias.policy
            yield PciRequest(name, number, alias.specs, policy)

    def _cpu_policy(self) -> _CpuPolicy | None:
        own, of_image = self._choices("cpu_policy", _CpuPolicy)
        rank = list(_CpuPolicy).index
        if own and of_image and rank(of_image) > rank(own):
            raise self._forbidden("cpu_policy")
        shared, pinned = self._asked("VCPU"), self._asked("PCPU")
        if sum(map(bool, (own or of_image, shared, pinned))) > 1:
            raise Conflict(
                "only one of a CPU policy, resources:VCPU and resources:PCPU "
                "may be set"
            )
        emulator = self._emulator_policy() is _EmulatorPolicy.ISOLATE
        if pinned not in (0, needed := self._flavor.vcpus + emulator):
            name = self._flavor.name
            raise Conflict(f"resources:PCPU of {name} must be {needed}")
        return _CpuPolicy.DEDICATED if pinned else own or of_image

    def _thread_policy(self) -> ThreadPolicy | None:
        own, of_image = self._choices("cpu_thread_policy", ThreadPolicy)
        if of_image and own not in (None, ThreadPolicy.PREFER, of_image):
            raise self._forbidden("cpu_thread_policy")
        name = features.HYPERTHREADING
        traits = self._numbered("trait", name)
        if name in features.named_traits(self._image):
            traits.append("required")
        if (own or of_image) and any(traits[:1]):
            raise Conflict(
                f"only one of a CPU thread policy and trait:{name} may be set"
            )
        by_trait = {
            "required": ThreadPolicy.REQUIRE,
            "forbidden": ThreadPolicy.ISOLATE,
        }
        return own or of_image or by_trait.get("".join(traits[:1]))

    def _emulator_policy(self) -> _EmulatorPolicy | None:
        key = "hw:emulator_threads_policy"
        return self._choice(key, self._specs.get(key), _EmulatorPolicy)

    def _pinned(self, policy: _CpuPolicy | None) -> frozenset[int]:
        key = "hw:cpu_dedicated_mask"
        mask = self._specs.get(key)
        if policy is not _CpuPolicy.MIXED:
            if mask:
                raise Conflict(f"{key} needs the CPU policy mixed")
            return self._all if policy is _CpuPolicy.DEDICATED else frozenset()
        if bool(mask) == bool(realtime := self._realtime()):
            raise Conflict(
                f"the CPU policy mixed needs either {key} or hw:cpu_realtime"
            )
        if mask and self._mask(key, mask) == self._all:
            raise Conflict(f"{key} must leave a CPU shared")
        return self._mask(key, mask) if mask else realtime

    def _realtime(self) -> frozenset[int]:
        if not features.enabled(self._specs, "hw:cpu_realtime"):
            return frozenset()
        own, of_image = self._both("cpu_realtime_mask")
        cpus = self._all
        if mask := of_image or own:
            cpus = self._mask("hw:cpu_realtime_mask", mask)
        if cpus == self._all and not self._emulator_policy():
            raise Conflict(
                "hw:cpu_realtime needs hw:cpu_realtime_mask or "
                "hw:emulator_threads_policy, to leave the emulator a CPU"
            )
        return cpus

    def _mask(self, key: str, mask: str) -> frozenset[int]:
        if mask.strip().startswith("^"):
            mask = f"{cpu_sets.write(self._all)},{mask}"
        cpus = _cpus(key, mask)
        if not cpus or not cpus <= self._all:
            name = self._flavor.name
            raise Conflict(f"{key} must name some of the vCPUs of {name}")
        return cpus

    def _nodes(self) -> int | None:
        own, of_image = self._both("numa_nodes")
        if own and of_image:
            raise self._forbidden("numa_nodes")
        if not (text := own or of_image):
            return None
        if not (nodes := _whole(text)):
            raise Conflict("hw:numa_nodes must be a whole number above 0")
        return nodes

    def _page(self) -> int | PageSize | None:
        own, of_image = self._both("mem_page_size")
        if of_image and own not in (PageSize.ANY, PageSize.LARGE):
            raise self._forbidden("mem_page_size")
        if not (text := of_image or own):
            return None
        if text in list(PageSize):
            return PageSize(text)
        if text.isdecimal():
            return _whole(text) or None
        try:
            return int(strutils.string_to_bytes(text)) // 1024 or None
        except (ValueError, OverflowError):
            raise Conflict(
                "hw:mem_page_size must be small, large, any or a size such "
                "as 2MB"
            ) from None

    def _layout(self, nodes: int) -> list[tuple[frozenset[int], int]]:
        """Return each cell's vCPUs and memory."""
        flavor = self._flavor
        masks, sizes = self._by_node("numa_cpus"), self._by_node("numa_mem")
        if not (masks or sizes):
            each, rest = divmod(len(self._all), nodes)
            if rest or flavor.ram_mb % nodes or not each:
                raise Conflict(
                    f"the vCPUs and memory of {flavor.name} do not divide "
                    f"evenly into {nodes} NUMA nodes"
                )
            spans = (range(n * each, n * each + each) for n in range(nodes))
            return [(frozenset(s), flavor.ram_mb // nodes) for s in spans]
        if not len(masks) == len(sizes) == nodes:
            raise Conflict(
                "hw:numa_cpus and hw:numa_mem must both be set for each of "
                f"the {nodes} NUMA nodes"
            )
        cpus = [_cpus("hw:numa_cpus", mask) for mask in masks]
        if sorted(itertools.chain(*cpus)) != sorted(self._all):
            raise Conflict(
                f"hw:numa_cpus must name each vCPU of {flavor.name} once"
            )
        ram_mb = [mb for mb in map(_whole, sizes) if mb is not None]
        if len(ram_mb) < nodes or sum(ram_mb) != flavor.ram_mb:
            raise Conflict(
                f"hw:numa_mem must add up to the memory of {flavor.name}"
            )
        return list(zip(cpus, ram_mb, strict=True))

    def _by_node(self, name: str) -> list[str]:
        pairs = (self._both(f"{name}.{n}") for n in itertools.count())
        given = list(itertools.takewhile(any, pairs))
        if given and all(given[0]):
            raise self._forbidden(name)
        side = 0 if given and given[0][0] else 1
        return list(itertools.takewhile(bool, (each[side] for each in given)))

    def _asked(self, resource: str) -> int:
        amounts = self._numbered("resources", resource)
        return sum(filter(None, map(_whole, amounts)))

    def _numbered(self, scope: str, name: str) -> list[str]:
        """Return the values under a key, of any group that has a number."""
        key = re.compile(rf"{scope}([1-9][0-9]*)?:{name}")
        return [value for k, value in self._specs.items() if key.match(k)]

    def _both(self, name: str) -> tuple[str, str]:
        """Return the flavor's value and the image's."""
        of_image = self._image.properties.get(f"hw_{name}", "")
        return self._specs.get(f"hw:{name}", ""), of_image

    def _choices(
        self, name: str, kind: type[_Choice]
    ) -> tuple[_Choice | None, _Choice | None]:
        own, of_image = self._both(name)
        return (
            self._choice(f"hw:{name}", own, kind),
            self._choice(f"hw_{name}", of_image, kind),
        )

    def _choice(
        self, key: str, text: str | None, kind: type[_Choice]
    ) -> _Choice | None:
        if text and text not in list(kind):
            raise self._invalid(key, f"one of {', '.join(kind)}")
        return kind(text) if text else None

    def _invalid(self, key: str, wanted: str) -> Conflict:
        owner = "its image" if key.startswith("hw_") else self._flavor.name
        return Conflict(f"{key} of {owner} must be {wanted}")

    def _forbidden(self, name: str) -> Conflict:
        flavor = self._flavor.name
        return Conflict(f"{flavor} does not allow its image's hw_{name}")


def _cpus(key: str, text: str) -> frozenset[int]:
    try:
        return cpu_sets.parse(text)
    except ValueError as error:
        raise Conflict(f"{key}: {error}") from None


def _whole(text: str) -> int | None:
    text = text.strip()
    return int(text) if text.isdecimal() and len(text) < 20 else None
