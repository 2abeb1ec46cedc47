"""How many devices a server would leave with no CPUs or memory to go with."""

import dataclasses
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from bayplan.model.cloud import Cloud
from bayplan.model.flavor import Demand
from bayplan.model.hardware.guest import Guest
from bayplan.model.hardware.state import HardwareState
from bayplan.model.resources import MEMORY_MB, PCPU, VCPU, Amounts
from bayplan.planner.fit import measures
from bayplan.planner.fit.columns import Ints, Mask
from bayplan.planner.fit.host_usage import HostUsage
from bayplan.planner.fit.measures import UNLIMITED

_DEVICE_CLASSES = frozenset({"VGPU", "PGPU", "FPGA"})
# Each costs a pass over the hosts for every group.
_MOST_FLAVORS = 8


def devices_of(demand: Demand) -> dict[Hashable, int]:
    """Return how many devices of each kind a server takes."""
    found: dict[Hashable, int] = {
        name: n
        for name, n in demand.resources.items()
        if name in _DEVICE_CLASSES
    }
    for request in demand.guest.pci if demand.guest else ():
        found[request.specs] = found.get(request.specs, 0) + request.count
    return {kind: n for kind, n in found.items() if n}


@dataclass(frozen=True, eq=False)
class FreeDevices:
    """A device is stranded once the smallest flavor for it no longer fits."""

    # The hosts that have any.
    hosts: Mask
    flavors: tuple[Demand, ...]
    # By flavor, then host: its places, by the classes that the request lacks,
    # and by cells and PCI devices.
    by_sums: Ints
    by_hardware: Ints
    # For each group: whether it takes devices, and how many of each flavor's
    # places those are worth.
    takes: tuple[bool, ...]
    worth: tuple[tuple[int, ...], ...]

    @classmethod
    def of(
        cls, cloud: Cloud, classes: Sequence[str], groups: Iterable[Demand]
    ) -> Self | None:
        """Return None if no host has a free device."""
        present = _DEVICE_CLASSES & cloud.fleet.classes
        if not (present or cloud.fleet.knows_hardware):
            return None
        usage, hosts = HostUsage.of(cloud), np.zeros(len(cloud.fleet), bool)
        for name in present:
            hosts |= usage.free(name) > 0
        if usage.knows_hardware:
            free = usage.table(measures.Measure(measures.Kind.DEVICES))[0]
            hosts |= (free > 0) & (free < UNLIMITED)
        if not hosts.any():
            return None
        flavors = _smallest(cloud)
        by_sums = np.zeros((len(flavors), len(hosts)), np.int64)
        by_hardware = np.full_like(by_sums, UNLIMITED)
        for at, each in enumerate(flavors):
            rest = {
                c: n for c, n in each.resources.items() if c not in classes
            }
            by_sums[at] = usage.places(rest, hosts * np.int64(UNLIMITED))
            if each.guest and usage.knows_hardware:
                by_hardware[at] = usage.guest_places(each.guest)
        own, theirs = map(devices_of, groups), list(map(devices_of, flavors))
        takes, worth = [], []
        for devices in own:
            takes.append(bool(devices))
            worth.append(tuple(_worth(devices, each) for each in theirs))
        arrays = np.maximum(by_sums, 0), by_hardware
        return cls(hosts, flavors, *arrays, tuple(takes), tuple(worth))

    def on(self, hosts: Sequence[int] | Ints) -> Self:
        return dataclasses.replace(
            self,
            hosts=self.hosts[hosts],
            by_sums=self.by_sums[:, hosts],
            by_hardware=self.by_hardware[:, hosts],
        )


class Stranding:
    """Follows a `usage` from which servers are claimed."""

    def __init__(
        self, devices: FreeDevices, classes: Sequence[str], usage: HostUsage
    ) -> None:
        self._devices, self._by_hardware = devices, devices.by_hardware.copy()
        self._sums = [
            [(c, usage.free(c), n) for c in classes if (n := asked.get(c))]
            for asked in (flavor.resources for flavor in devices.flavors)
        ]

    def estimate(self, group: int, amounts: Amounts) -> Ints:
        """Return what a server strands on each host, by the hosts' sums."""
        devices = self._devices
        lost = np.zeros(len(devices.hosts), np.int64)
        for at, worth in enumerate(devices.worth[group]):
            before = np.minimum(devices.by_sums[at], self._by_hardware[at])
            after = before.copy()
            for name, free, n in self._sums[at]:
                np.minimum(before, free // n, out=before)
                np.minimum(after, (free - amounts[name]) // n, out=after)
            lost += np.maximum(before - after - worth, 0)
        return lost

    def on_host(
        self,
        group: int,
        amounts: Amounts,
        host: int,
        state: HardwareState | None,
    ) -> tuple[int, list[int]]:
        """Return what it strands on one host, if Nova leaves that in `state`.

        The second result is for `update`, if the server is put there.
        """
        devices, lost = self._devices, 0
        places = self._by_hardware[:, host].tolist()
        for at, worth in enumerate(devices.worth[group]):
            before = after = min(int(devices.by_sums[at, host]), places[at])
            for name, free, n in self._sums[at]:
                before = min(before, int(free[host]) // n)
                after = min(after, (int(free[host]) - amounts[name]) // n)
            if before <= worth:
                places[at] = 0 if worth else places[at]
                continue
            if state and (guest := devices.flavors[at].guest):
                places[at] = min(places[at], _places(state, guest))
            lost += max(0, before - min(after, places[at]) - worth)
        return lost, places

    def update(self, host: int, places: list[int]) -> None:
        self._by_hardware[:, host] = places


def _places(state: HardwareState, guest: Guest) -> int:
    """Count much as `cell_columns.places` does, but quickly for one host."""
    totals, in_cells = [UNLIMITED], []
    for measure in measures.of(guest):
        free, asked = (
            measures.free(state, measure),
            measures.asked(guest, measure),
        )
        totals.append(free.total // asked.total)
        if state.hardware and (least := min(asked.cells, default=0)):
            in_cells.append([each // least for each in free.cells])
    if in_cells:
        fits = map(min, zip(*in_cells, strict=True))
        totals.append(sum(fits) // len(guest.cells))
    return min(totals)


def _smallest(cloud: Cloud) -> tuple[Demand, ...]:
    """Return the flavor that needs least for each kind of device and CPU."""

    def size(demand: Demand) -> tuple[float, ...]:
        asked, count = demand.resources, sum(devices_of(demand).values())
        cpus = asked.get(VCPU, 0) + asked.get(PCPU, 0)
        return count, cpus, asked.get(MEMORY_MB, 0)

    demands = (
        cloud.demand(flavor, False, None)
        for _, flavor in sorted(cloud.flavors.items())
        if flavor.extra_specs and not flavor.disabled
    )
    found: dict[Hashable, Demand] = {}
    for demand in sorted(filter(devices_of, demands), key=size):
        kind = frozenset(devices_of(demand)), PCPU in demand.resources
        found.setdefault(kind, demand)
    return tuple(found.values())[:_MOST_FLAVORS]


def _worth(own: dict[Hashable, int], flavor: dict[Hashable, int]) -> int:
    return max(-(-own.get(kind, 0) // n) for kind, n in flavor.items())
