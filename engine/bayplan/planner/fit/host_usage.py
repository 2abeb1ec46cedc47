"""The free capacity of every host, as a search adds and removes servers.

A layout claims demands, which only have to fit together. An order of steps
claims and releases allocations, which are what Nova would make of a demand.
Cells and devices do not add up, so only `set_hardware` changes them.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from bayplan.model.cloud import Cloud
from bayplan.model.hardware.guest import Guest
from bayplan.model.hardware.state import HardwareState
from bayplan.model.resources import Amounts
from bayplan.model.sharing import UNSHARED, SharedRoom
from bayplan.planner.fit import cell_columns
from bayplan.planner.fit.columns import Columns, Ints, Mask
from bayplan.planner.fit.measures import Measure

# The host of a server that has none.
NOWHERE = -1
# Demands, each with the host of every server that has it.
Servers = Iterable[tuple[Amounts, Sequence[int]]]


class HostUsage:
    """Hosts are positions in the fleet.

    `initial` returns what each host has free of a resource class. It is
    called when the class is first needed, and its result is copied.
    `hardware` likewise returns one host's cells and devices, and `tables`
    those of all hosts. There are no `tables` if no host's are known.
    """

    def __init__(
        self,
        hosts: int,
        initial: Callable[[str], Ints],
        hardware: Callable[[int], HardwareState],
        tables: cell_columns.Tables | None = None,
    ) -> None:
        self._hosts, self._initial = hosts, initial
        # By class. A claim of one of these lowers other hosts' sums too.
        self.shared: dict[str, SharedRoom] = {}
        self._free: dict[str, Ints] = {}
        self._initial_hardware = hardware
        self._hardware: dict[int, HardwareState] = {}
        self._initial_tables = tables
        self._tables: dict[Measure, Ints] = {}
        # What each table has yet to take in.
        self._changes: dict[Measure, dict[int, HardwareState]] = {}
        self._places: dict[Guest, Ints] = {}

    @classmethod
    def of(cls, cloud: Cloud) -> "HostUsage":
        """Start from what is neither allocated nor held in a cloud."""
        tables = functools.partial(cell_columns.of_cloud, cloud)
        return cls(
            len(cloud.fleet),
            functools.partial(_unused, cloud),
            functools.partial(_hardware, cloud),
            tables if cloud.fleet.has_claims else None,
        )._sharing(cloud.shared_room)

    def _sharing(self, rooms: Mapping[str, SharedRoom]) -> "HostUsage":
        for name, room in rooms.items():
            self.shared[name], self._free[name] = room.copy(), room.free()
        return self

    def fork(self) -> "HostUsage":
        """Return a copy to change. The original must not change afterwards."""
        tables = self.table if self.knows_hardware else None
        fork = HostUsage(self._hosts, self.free, self.hardware, tables)
        return fork._sharing(self.shared)

    def select(
        self, names: Sequence[str], hosts: Sequence[int] | Ints | None = None
    ) -> "HostUsage":
        """Copy some classes and hosts, with no amount below 0.

        An overused class does not keep out a server that asks for none of it.
        """
        at = slice(None) if hosts is None else hosts
        rows = {name: np.maximum(self.free(name)[at], 0) for name in names}
        kept = range(self._hosts) if hosts is None else hosts
        hardware = functools.partial(_renumbered, self.hardware, kept)
        rooms = {n: r.on(at) for n, r in self.shared.items() if n in names}
        tables = functools.partial(_table_on, self.table, at)
        return HostUsage(
            len(kept),
            rows.__getitem__,
            hardware,
            tables if self.knows_hardware else None,
        )._sharing(rooms)

    def detached(self, names: Sequence[str], hardware: bool) -> "HostUsage":
        """Return a copy for another process, which refers to no cloud."""
        copy = self.select(names)
        states = [HardwareState.of(None)] * self._hosts
        copy._initial_tables = None
        if hardware and self.knows_hardware:
            states = list(map(self.hardware, range(self._hosts)))
            tables = functools.partial(cell_columns.of_states, states)
            copy._initial_tables = tables
        copy._initial_hardware = states.__getitem__
        return copy

    def in_whole_servers(self, demands: Sequence[Amounts]) -> "HostUsage":
        """Drop the own room that these cannot use, beside a pool's.

        One provider gives all that a server has of a class.
        """
        for name, room in self.shared.items():
            unit = math.gcd(*(d.get(name, 0) for d in demands)) or 1
            room.own[:] -= room.own % unit * (room.pool_of != UNSHARED)
        return self._sharing(self.shared)

    def with_free(self, rows: Mapping[str, Ints]) -> "HostUsage":
        """Return a fork that has these amounts free, of any classes."""
        fork = self.fork()
        for name, row in rows.items():
            fork._free[name] = np.maximum(row, 0)
            fork.shared.pop(name, None)
        return fork

    def free(self, name: str) -> Ints:
        """Return each host's sum, to rank or bound by. It may be negative."""
        if name not in self._free:
            self._free[name] = self._initial(name).copy()
        return self._free[name]

    def hardware(self, host: int) -> HardwareState:
        return self._hardware.get(host) or self._initial_hardware(host)

    def set_hardware(self, host: int, state: HardwareState) -> None:
        self._hardware[host] = state
        self._places = {}
        for changes in self._changes.values():
            changes[host] = state

    @property
    def knows_hardware(self) -> bool:
        return self._initial_tables is not None

    def table(self, measure: Measure) -> Ints:
        """Return each host's total and cells, if `knows_hardware`."""
        if measure not in self._tables:
            assert self._initial_tables
            self._tables[measure] = self._initial_tables(measure)
            self._changes[measure] = dict(self._hardware)
        if changes := self._changes[measure]:
            table = cell_columns.updated(
                self._tables[measure], changes, measure
            )
            self._tables[measure], self._changes[measure] = table, {}
        return self._tables[measure]

    def guest_places(self, guest: Guest) -> Ints:
        """Return how many of a guest each host's `hardware` takes at most."""
        if guest not in self._places:
            self._places[guest] = cell_columns.places(self.table, guest)
        return self._places[guest]

    def total(self, name: str, hosts: Mask) -> int:
        """Return what some hosts have free together, with each pool once."""
        if name in self.shared:
            return self.shared[name].total(hosts)
        return int(np.maximum(self.free(name)[hosts], 0).sum())

    def features(self, most: Amounts) -> list[Ints]:
        """Return all that tells hosts apart, if no more is asked of them."""
        found = [np.minimum(self.free(name), n) for name, n in most.items()]
        for name, room in self.shared.items():
            found += room.pool_of, np.minimum(room.own, most.get(name, 0))
        return found

    def places(self, demand: Amounts, most: Ints) -> Ints:
        """Lower `most` to the number of such servers that each host fits."""
        for name, amount in demand.items():
            if amount:
                np.minimum(most, self.free(name) // amount, out=most)
        return most

    def servers(self, demand: Amounts, places: Ints) -> dict[str, int]:
        """Return how many of the `places` each shared class has room for."""
        return {
            name: room.servers(demand[name], places)
            for name, room in self.shared.items()
            if demand.get(name)
        }

    def fits(self, demand: Amounts) -> Mask:
        """Return the hosts that have room for one server."""
        fits = np.ones(self._hosts, np.bool_)
        for name, amount in demand.items():
            fits &= self.free(name) >= amount
        return fits

    def allocation(self, demand: Amounts, host: int) -> Amounts | None:
        """Return what a server would be given now, if it fits on a host."""
        for name, amount in demand.items():
            if self.free(name)[host] < amount:
                return None
        return demand

    def fits_on(self, demand: Amounts, host: int) -> bool:
        return self.allocation(demand, host) is not None

    def repeats(self, servers: Servers) -> int:
        """Return how many times all these servers fit on their hosts."""
        load: dict[tuple[str, int], int] = defaultdict(int)
        for demand, hosts in servers:
            for key in itertools.product(filter(demand.get, demand), hosts):
                load[key] += demand[key[0]]
        times = (self.free(c)[host] // n for (c, host), n in load.items())
        most = int(min(times, default=1))
        for name, room in self.shared.items():
            row = np.zeros(self._hosts, np.int64)
            for (c, host), n in load.items():
                row[host] += n * (c == name)
            most = room.repeats(row, most)
        return most

    def fits_in_any_order(self, servers: Servers) -> bool:
        return self.repeats(servers) > 0

    def fits_together(
        self, servers: Iterable[tuple[Amounts, int]]
    ) -> tuple[Mask, dict[str, Ints]]:
        """Return the hosts with room for all, and what each would have left.

        Each server is its demand and the host that it is on, or NOWHERE.
        """
        left: dict[str, Ints] = {}
        for demand, host in servers:
            for name, amount in demand.items():
                left[name] = left.get(name, self.free(name)) - amount
                if host != NOWHERE:
                    left[name][host] += amount
        fits = np.ones(self._hosts, np.bool_)
        for amounts in left.values():
            fits &= amounts >= 0
        return fits, left

    def claim(self, room: Amounts, host: int, count: int = 1) -> None:
        """Take a demand or an allocation or, if `count` < 0, release it."""
        for name, amount in room.items():
            if name in self.shared:
                shared = self.shared[name]
                shared.take(host, amount * count)
                self._free[name][:] = shared.free()
            else:
                self.free(name)[host] -= amount * count


def _hardware(cloud: Cloud, host: int) -> HardwareState:
    return cloud.hardware_state(cloud.fleet.hosts[host].name)


def _renumbered(
    hardware: Callable[[int], HardwareState],
    hosts: Sequence[int] | Ints,
    at: int,
) -> HardwareState:
    return hardware(int(hosts[at]))


def _table_on(
    tables: cell_columns.Tables,
    hosts: slice | Sequence[int] | Ints,
    measure: Measure,
) -> Ints:
    return tables(measure)[:, hosts]


def _unused(cloud: Cloud, name: str) -> Ints:
    usable = Columns(cloud.fleet).usable(name, cloud.policy)
    free: Ints = usable - cloud.used.get(name, 0)
    position, held = cloud.fleet.position, cloud.ledger.held_of(name)
    if known := [host for host in held if host in position]:
        free[[position[h] for h in known]] -= [held[h] for h in known]
    return free
