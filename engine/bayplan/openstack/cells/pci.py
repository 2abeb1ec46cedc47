"""A host's pools of PCI devices and their users, from Nova's rows.

`pci_stats` has each pool's tags and order, but only its free devices, and may
lack a pool that has none. `pci_devices` has every device, but few tags.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from bayplan.model.cloud import UNREAD
from bayplan.model.hardware.claim import Claim, Usage
from bayplan.model.hardware.host import Hardware, PciPool, Tags
from bayplan.openstack.cells import objects

_TAKEN = ("claimed", "allocated")
_GONE = ("removed", "deleted")
# These name a device. No request matches on them.
_IDENTITY = ("address", "rp_uuid")
_PLAIN = "type-PCI"


class DeviceRow(NamedTuple):
    address: str
    parent_addr: str | None
    vendor_id: str
    product_id: str
    dev_type: str
    numa_node: int | None
    status: str
    instance_uuid: str | None
    extra_info: str | None


class Key(NamedTuple):
    """What both tables tell of a pool."""

    vendor_id: str
    product_id: str
    dev_type: str
    cell: int | None
    # Its own or its parent's address; in older releases, the parent's name.
    place: str | None


class Devices(NamedTuple):
    # Each has its address in place of its provider's name.
    pools: tuple[PciPool, ...]
    # By consumer: the position of each device's pool.
    taken: Mapping[str, tuple[int, ...]]
    exact: bool
    # The tags of each pool that Nova has listed, in order, for the next read.
    seen: Mapping[Key, Tags]


def read(
    pci_stats: str | None, rows: Iterable[DeviceRow], seen: Mapping[Key, Tags]
) -> Devices:
    stats = objects.load(pci_stats)
    listed = objects.fields(stats)["objects"] if stats else ()
    records = list(map(objects.fields, listed))
    by_address = all("address" in each["tags"] for each in records)
    free: dict[Key, list[tuple[Tags, int]]] = defaultdict(list)
    for each in records:
        free[_key(each, by_address)].append((_tags(each), int(each["count"])))
    groups: dict[Key, list[DeviceRow]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.address):
        if row.status not in _GONE:
            groups[_key(_as_pool(row), by_address)].append(row)

    seen = _in_order(
        {key: tags for key, tags in seen.items() if key in groups},
        {key: each[0][0] for key, each in free.items()},
    )

    pools: list[PciPool] = []
    counts: list[int] = []
    position: dict[Key, int] = {}
    exact = True
    for key in [*seen, *(key for key in groups if key not in seen)]:
        devices, tags = groups[key], seen.get(key)
        listed = free.get(key, [])
        # Nova saves the pools first, and may then fail to save their devices.
        count = max(len(devices), sum(n for _, n in listed))
        if listed[1:]:
            # Which of these pools a used device came from is not recorded.
            pools += (
                PciPool(each, n, key.cell, None, key.place)
                for each, n in listed
            )
            counts += (n for _, n in listed)
            count = max(0, count - sum(n for _, n in listed))
            tags, listed = None, []
        if not (devices or count):
            continue
        if tags is None:
            own, related = _as_pool(devices[0]), _of_port(key, seen)
            tags = _tags(own) | (related or frozenset())
            exact &= not count or key.dev_type == _PLAIN or related is not None
        position[key] = len(pools)
        pools.append(PciPool(tags, count, key.cell, None, key.place))
        counts.append(sum(n for _, n in listed))

    pool_of = {r.address: position[k] for k in groups for r in groups[k]}
    taken: dict[str, tuple[int, ...]] = defaultdict(tuple)
    for key, at in position.items():
        address = next((row.parent_addr for row in groups[key]), None)
        parent = pool_of.get(address or "")
        if parent is not None:
            pools[at] = pools[at]._replace(parent=parent)
            exact &= pools[parent].count == 1
        for row in groups[key]:
            if row.status in _TAKEN:
                taken[row.instance_uuid or UNREAD] += (at,)
    if rest := _unexplained(tuple(pools), taken.values(), counts):
        taken[UNREAD] = tuple(sorted(taken[UNREAD] + rest))
    return Devices(tuple(pools), dict(taken), exact, seen)


def _in_order(
    seen: Mapping[Key, Tags], listed: Mapping[Key, Tags]
) -> dict[Key, Tags]:
    """A pool that Nova drops keeps its place, and so the host its layout."""
    tags, present = {**seen, **listed}, iter(listed)
    order = (next(present) if key in listed else key for key in tags)
    return {key: tags[key] for key in order}


def _unexplained(
    pools: tuple[PciPool, ...],
    taken: Iterable[tuple[int, ...]],
    counts: Sequence[int],
) -> tuple[int, ...]:
    """Return the devices that the host's row counts as used, for no server."""
    hardware = Hardware(pci=pools)
    usage = Usage.of(hardware, (Claim(pci=each) for each in taken))
    rest: list[int] = []
    # A virtual function first, since its use explains its parent's absence.
    for at in sorted(range(len(pools)), key=lambda a: pools[a].parent is None):
        more = (at,) * (usage.free_devices(hardware)[at] - counts[at])
        usage = usage.plus(hardware, Claim(pci=more))
        rest += more
    return tuple(rest)


def _as_pool(row: DeviceRow) -> dict[str, Any]:
    extra = objects.load(row.extra_info) or {}
    tags = {
        n: extra[n] for n in ("parent_ifname", "live_migratable") if n in extra
    }
    tags |= {
        "dev_type": row.dev_type,
        "address": row.parent_addr or row.address,
    }
    return row._asdict() | {"tags": tags}


def _key(pool: Mapping[str, Any], by_address: bool) -> Key:
    tags = pool["tags"]
    return Key(
        pool["vendor_id"],
        pool["product_id"],
        tags["dev_type"],
        pool["numa_node"],
        tags.get("address" if by_address else "parent_ifname"),
    )


def _tags(pool: Mapping[str, Any]) -> Tags:
    tags = pool["tags"] | {n: pool[n] for n in ("vendor_id", "product_id")}
    return frozenset(
        (name, str(value).lower())
        for name, value in tags.items()
        if value is not None and name not in _IDENTITY
    )


def _of_port(key: Key, seen: Mapping[Key, Tags]) -> Tags | None:
    """A physical function is on the same network as its virtual functions."""
    for other, tags in seen.items():
        if other != key and key.place and other.place == key.place:
            return frozenset(t for t in tags if t[0] == "physical_network")
    return None
