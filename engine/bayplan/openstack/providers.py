"""Reads Placement's provider trees, and makes a host of each."""

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from bayplan.model.errors import Unavailable
from bayplan.model.fleet import Host
from bayplan.model.hardware.tree import Share, totals
from bayplan.model.provider import ROOT, Provider
from bayplan.model.resources import (
    MEMORY_MB,
    Amounts,
    Inventory,
    added,
)
from bayplan.openstack.api import Api, Json, Missing
from bayplan.tracker.source import Usage, read_each, shared_amounts

SHARES = "MISC_SHARES_VIA_AGGREGATE"
# Mirrors the service's status, which notifications keep fresher.
_DISABLED = "COMPUTE_STATUS_DISABLED"
_LISTED = (
    "uuid",
    "name",
    "generation",
    "root_provider_uuid",
    "parent_provider_uuid",
)


class Record(NamedTuple):
    """A provider, as Placement has it."""

    uuid: str
    name: str
    root: str
    parent: str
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
        self.by_uuid: dict[str, Record] = {}
        # By root, with the root first.
        self.trees: dict[str, list[Record]] = {}
        # For each root, the sharing providers that it can draw on.
        self.shared: dict[str, list[Record]] = {}
        # By root, then consumer and its generation: its part of those.
        self._consumers: dict[str, dict[tuple[str, object], Amounts]] = {}

    def read(self) -> list[str]:
        """Refresh every provider, and return the errors."""
        with self._api.parsing():
            listed = self._list()
            # The only bulk read. It leaves out trees with no memory free.
            summaries = self._api.get(
                "/allocation_candidates", resources=f"{MEMORY_MB}:1"
            )["provider_summaries"]
            found: dict[str, Record] = {}
            one_by_one = []
            for uuid, row in listed.items():
                if uuid in summaries and self._is_cached(row):
                    found[uuid] = self._provider(row, summaries[uuid])
                else:
                    one_by_one.append(uuid)

        def read_one(uuid: str) -> Record | None:
            return self._read_one(uuid, listed.get(uuid), summaries.get(uuid))

        problems, unread = [], set()
        one_by_one += self.by_uuid.keys() - listed.keys()
        for uuid, result in read_each(read_one, one_by_one):
            if isinstance(result, Record):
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
        for root in self._consumers.keys() - self.shared.keys():
            del self._consumers[root]
        return problems

    def allocations(self, host: Host) -> Usage | None:
        """Read a tree's allocations. Any thread may call this."""
        root = host.uuid or host.name
        consumers: dict[str, Amounts] = {}
        parts: dict[str, list[Share]] = {}
        versions: dict[str, object] = {}
        tree = self.trees.get(root, [])
        names = {root: ROOT} | {
            p.uuid: _short_name(p, tree[0]) for p in tree[1:] if p.inventories
        }
        nested = {name for p in tree[1:] for name in p.inventories}
        for uuid, name in names.items():
            body = self._api.find(f"/resource_providers/{uuid}/allocations")
            if body is None:
                if uuid == root:
                    return None
                continue
            with self._api.parsing():
                for key, row in body["allocations"].items():
                    own = row["resources"]
                    consumers[key] = added(consumers.get(key, {}), own)
                    versions[key] = row.get("consumer_generation")
                    for each in own.keys() & nested:
                        share = Share(name, each, own[each])
                        parts.setdefault(key, []).append(share)
        shared = self.shared.get(root, ())
        if host.only_shared:
            for key, amounts in self._borrowed(host, versions).items():
                consumers[key] = added(consumers[key], amounts)
        return Usage(
            {
                k: shared_amounts(frozenset(a.items()))
                for k, a in consumers.items()
            },
            {key: totals(each) for key, each in parts.items()},
            {p.name: u for p in shared if (u := self._usage(p)) is not None},
        )

    def _borrowed(
        self, host: Host, versions: Mapping[str, object]
    ) -> dict[str, Amounts]:
        """Read what each consumer has of the classes that its host lacks.

        A sharing provider's own list has every server of all its hosts.
        """
        root = host.uuid or host.name
        sharing = {provider.uuid for provider in self.shared.get(root, ())}
        known, found = self._consumers.get(root, {}), {}
        for key, version in versions.items():
            amounts = (
                known.get((key, version)) if version is not None else None
            )
            if amounts is None:
                amounts = {}
                with self._api.parsing():
                    rows = self._api.get(f"/allocations/{key}")["allocations"]
                    for uuid in sharing & rows.keys():
                        amounts = added(amounts, rows[uuid]["resources"])
            found[key, version] = amounts
        self._consumers[root], lacking = found, host.only_shared
        return {
            key: {name: n for name, n in amounts.items() if name in lacking}
            for (key, _), amounts in found.items()
        }

    def _usage(self, provider: Record) -> Amounts | None:
        body = self._api.find(f"/resource_providers/{provider.uuid}/usages")
        with self._api.parsing():
            return None if body is None else added({}, body["usages"])

    def _list(self, **query: str) -> dict[str, Json]:
        body = self._api.get("/resource_providers", None, **query)
        return {
            row["uuid"]: {key: row[key] for key in _LISTED}
            for row in body["resource_providers"]
        }

    def _is_cached(self, row: Json) -> bool:
        known = self.by_uuid.get(row["uuid"])
        return known is not None and known.generation == row["generation"]

    def _read_one(
        self, uuid: str, row: Json | None, summary: Json | None
    ) -> Record | None:
        try:
            with self._api.parsing():
                row = row or self._api.get(f"/resource_providers/{uuid}")
                return self._provider(row, summary)
        except Missing:
            return None

    def _provider(self, row: Json, summary: Json | None) -> Record:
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
        return Record(
            uuid,
            row["name"],
            row["root_provider_uuid"],
            row["parent_provider_uuid"] or "",
            row["generation"],
            inventories,
            _shared_traits(frozenset(traits)),
            {name: amount for name, amount in used.items() if amount},
        )

    def _sharing(
        self, providers: Collection[Record]
    ) -> dict[str, list[Record]]:
        shared: dict[str, list[Record]] = {}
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
    tree: Sequence[Record], shared: Sequence[Record], name: str, service: str
) -> Host:
    """Make one host of a tree and the sharing providers that it can use."""
    root = tree[0]
    host = Host(
        name=name,
        inventories=root.inventories,
        traits=root.traits,
        uuid=root.uuid,
        service=None if service == name else service,
        node=None if root.name == name else root.name,
    )
    if len(tree) == 1 and not shared:
        return host
    names = {p.uuid: _short_name(p, root) for p in tree}
    own = (
        Provider(
            names[p.uuid], p.inventories, p.traits, names.get(p.parent, ROOT)
        )
        for p in sorted(tree, key=lambda p: names[p.uuid])
    )
    others = (
        Provider(p.name, p.inventories, p.traits - {SHARES}, sharing=True)
        for p in sorted(shared, key=lambda p: p.name)
    )
    used = {names[p.uuid]: p.used or {} for p in tree}
    return host.with_providers(_shared_tree((*own, *others)), used)


def _short_name(provider: Record, root: Record) -> str:
    if provider.uuid == root.uuid:
        return ROOT
    return provider.name.removeprefix(f"{root.name}_") or provider.name


def shares(tree: Sequence[Record]) -> tuple[Share, ...]:
    """Return each provider's usage of the classes that children have."""
    nested = {name for child in tree[1:] for name in child.inventories}
    return totals(
        Share(_short_name(provider, tree[0]), name, amount)
        for provider in tree
        for name, amount in (provider.used or {}).items()
        if name in nested
    )


def usage(tree: Sequence[Record]) -> Amounts | None:
    total: Amounts = {}
    for provider in tree:
        if provider.used is None:
            return None
        total = added(total, provider.used) if total else provider.used
    return total


def _trees(providers: Iterable[Record]) -> dict[str, list[Record]]:
    trees: dict[str, list[Record]] = {}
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
def _shared_tree(providers: tuple[Provider, ...]) -> tuple[Provider, ...]:
    return providers


@functools.lru_cache(maxsize=1024)
def _shared_traits(names: frozenset[str]) -> frozenset[str]:
    return names - {_DISABLED}
