"""Reads Placement's provider trees, and merges each into one host."""

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from bayplan.model.errors import Unavailable
from bayplan.model.fleet import Host
from bayplan.model.resources import (
    MAX_AMOUNT,
    MEMORY_MB,
    Amounts,
    Inventory,
    added,
)
from bayplan.openstack.api import Api, Json, Missing
from bayplan.tracker.source import read_each, shared_amounts

SHARES = "MISC_SHARES_VIA_AGGREGATE"
# Mirrors the service's status, which notifications keep fresher.
_DISABLED = "COMPUTE_STATUS_DISABLED"


class Provider(NamedTuple):
    uuid: str
    name: str
    root: str
    # The generation at which its inventories were read.
    generation: int
    inventories: Mapping[str, Inventory]
    traits: frozenset[str]
    # None if it could not be read this time.
    used: Amounts | None


class Providers:
    """Caches providers between reads. It is not thread-safe."""

    def __init__(self, placement: Api) -> None:
        self._api = placement
        self.by_uuid: dict[str, Provider] = {}
        # By root, with the root first.
        self.trees: dict[str, list[Provider]] = {}
        # For each root, the sharing providers that it can draw on.
        self.shared: dict[str, list[Provider]] = {}

    def read(self) -> list[str]:
        """Refresh every provider, and return the errors."""
        with self._api.parsing():
            listed = self._list()
            # The only bulk read. It leaves out trees with no memory free.
            summaries = self._api.get(
                "/allocation_candidates", resources=f"{MEMORY_MB}:1"
            )["provider_summaries"]
            found: dict[str, Provider] = {}
            one_by_one = []
            for uuid, row in listed.items():
                if uuid in summaries and self._is_cached(row):
                    found[uuid] = self._provider(row, summaries[uuid])
                else:
                    one_by_one.append(uuid)

        def read_one(uuid: str) -> Provider | None:
            return self._read_one(uuid, listed.get(uuid), summaries.get(uuid))

        problems, unread = [], set()
        one_by_one += self.by_uuid.keys() - listed.keys()
        for uuid, result in read_each(read_one, one_by_one):
            if isinstance(result, Provider):
                found[uuid] = result
            elif result:
                problems.append(f"provider {uuid}: {result}")
                if known := self.by_uuid.get(uuid):
                    found[uuid] = known._replace(used=None)
                else:
                    unread.add(listed[uuid]["root_provider_uuid"])
        # Skip a new host until its whole tree is read, or it would look small.
        unread -= self.trees.keys()
        trees = _trees(p for p in found.values() if p.root not in unread)
        if problems and not trees:
            raise Unavailable(problems[0])
        self.shared = self._sharing(found.values())
        self.by_uuid, self.trees = found, trees
        return problems

    def allocations(self, root: str) -> Mapping[str, Amounts] | None:
        """Read a tree's allocations. Any thread may call this."""
        consumers: dict[str, Amounts] = {}
        tree = self.trees.get(root, [])
        for uuid in [root, *(p.uuid for p in tree[1:] if p.inventories)]:
            body = self._api.find(f"/resource_providers/{uuid}/allocations")
            if body is None:
                if uuid == root:
                    return None
                continue
            with self._api.parsing():
                for key, row in body["allocations"].items():
                    amounts = added(consumers.get(key, {}), row["resources"])
                    consumers[key] = shared_amounts(frozenset(amounts.items()))
        return consumers

    def _list(self, **query: str) -> dict[str, Json]:
        body = self._api.get("/resource_providers", None, **query)
        keys = "uuid", "name", "root_provider_uuid", "generation"
        return {
            row["uuid"]: {key: row[key] for key in keys}
            for row in body["resource_providers"]
        }

    def _is_cached(self, row: Json) -> bool:
        known = self.by_uuid.get(row["uuid"])
        return known is not None and known.generation == row["generation"]

    def _read_one(
        self, uuid: str, row: Json | None, summary: Json | None
    ) -> Provider | None:
        try:
            with self._api.parsing():
                row = row or self._api.get(f"/resource_providers/{uuid}")
                return self._provider(row, summary)
        except Missing:
            return None

    def _provider(self, row: Json, summary: Json | None) -> Provider:
        """Build a provider, reading only what its summary and cache lack."""
        uuid = row["uuid"]
        path = f"/resource_providers/{uuid}"
        known = self.by_uuid[uuid] if self._is_cached(row) else None
        inventories: Mapping[str, Inventory] = {}
        if known:
            inventories = known.inventories
        elif summary is None or summary["resources"]:
            records = self._api.get(f"{path}/inventories")["inventories"]
            inventories = {n: _inventory(r) for n, r in records.items()}

        if summary is not None:
            traits = summary["traits"]
            used = {n: r["used"] for n, r in summary["resources"].items()}
        else:
            if known:
                traits = known.traits
            else:
                traits = self._api.get(f"{path}/traits")["traits"]
            used = {}
            if inventories:
                used = self._api.get(f"{path}/usages")["usages"]
        return Provider(
            uuid,
            row["name"],
            row["root_provider_uuid"],
            row["generation"],
            inventories,
            _shared_traits(frozenset(traits)),
            {name: amount for name, amount in used.items() if amount},
        )

    def _sharing(
        self, providers: Collection[Provider]
    ) -> dict[str, list[Provider]]:
        shared: dict[str, list[Provider]] = {}
        for provider in providers:
            if SHARES not in provider.traits:
                continue
            path = f"/resource_providers/{provider.uuid}/aggregates"
            with self._api.parsing():
                if uuids := self._api.get(path)["aggregates"]:
                    rows = self._list(member_of=f"in:{','.join(uuids)}")
                    roots = {r["root_provider_uuid"] for r in rows.values()}
                    for root in roots - {provider.root}:
                        shared.setdefault(root, []).append(provider)
        return shared


def fold(
    tree: Sequence[Provider],
    shared: Sequence[Provider],
    name: str,
    service: str,
) -> Host:
    """Make one host of a tree and the sharing providers that it can use.

    Pools are added up without their limits on units. That may overstate what
    fits, which plans warn of, but never understates it.
    """
    root, others = tree[0], [*tree[1:], *shared]
    nested = frozenset(n for other in others for n in other.inventories)
    inventories = dict(root.inventories) if nested else {}
    for resource in nested:
        total = sum(_pool_size(provider, resource) for provider in tree)
        pools = (provider.inventories.get(resource) for provider in shared)
        total += sum(pool.capacity for pool in pools if pool)
        inventories[resource] = Inventory(min(total, MAX_AMOUNT))
    return Host(
        name=name,
        inventories=inventories or root.inventories,
        traits=root.traits,
        nested_classes=_shared_traits(nested),
        nested_traits=_shared_traits(
            frozenset().union(*(other.traits for other in others)) - {SHARES}
        ),
        uuid=root.uuid,
        service=None if service == name else service,
        node=None if root.name == name else root.name,
    )


def usage(tree: Sequence[Provider]) -> Amounts | None:
    total: Amounts = {}
    for provider in tree:
        if provider.used is None:
            return None
        total = added(total, provider.used) if total else provider.used
    return total


def _pool_size(provider: Provider, resource: str) -> int:
    """Return capacity, or usage if higher, so that other pools lose none."""
    if resource not in provider.inventories:
        return 0
    used = (provider.used or {}).get(resource, 0)
    return max(provider.inventories[resource].capacity, used)


def _trees(providers: Iterable[Provider]) -> dict[str, list[Provider]]:
    trees: dict[str, list[Provider]] = {}
    for provider in sorted(providers, key=lambda p: p.uuid != p.root):
        if provider.uuid == provider.root:
            trees[provider.root] = [provider]
        elif provider.root in trees:
            trees[provider.root].append(provider)
    return trees


def _inventory(record: Json) -> Inventory:
    return _shared_inventory(
        int(record["total"]),
        int(record["reserved"]),
        float(record["allocation_ratio"]),
        int(record["min_unit"]),
        int(record["max_unit"]),
        int(record["step_size"]),
    )


_shared_inventory = functools.lru_cache(maxsize=4096)(Inventory)


@functools.lru_cache(maxsize=1024)
def _shared_traits(names: frozenset[str]) -> frozenset[str]:
    return names - {_DISABLED}
