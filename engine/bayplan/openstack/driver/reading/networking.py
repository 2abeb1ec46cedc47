"""Reads what ports need of hosts: devices, bandwidth and segments.

Only an admin sees these facts, so this reads as one. It leaves out whatever
the project itself could not use.
"""

import dataclasses
import ipaddress
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from cachetools import TTLCache
from oslo_utils import strutils

from bayplan.model import networking as model
from bayplan.model.hardware.guest import RequestGroup
from bayplan.model.networking import (
    SRIOV_TYPES,
    KnownNetwork,
    KnownSubnet,
    Minimums,
    Networking,
    PortNeeds,
    PortRequest,
)
from bayplan.openstack.api import PAGE_SIZE, Json, segment
from bayplan.openstack.driver.clients import ProjectClients
from bayplan.openstack.driver.reading.details import where

VNIC_TYPE = "binding:vnic_type"
PORT_FIELDS = [
    "id",
    "name",
    "project_id",
    "device_id",
    "network_id",
    "fixed_ips",
    VNIC_TYPE,
    "binding:profile",
    "numa_affinity_policy",
    "resource_request",
]
_SEGMENTS, _GUARANTEES = "segment", "port-resource-request"
_PHYSNET = "provider:physical_network"
# The first microversion that shows a provider's aggregates.
_AGGREGATES = "1.1"
_CACHE_SECONDS, _CACHE_SIZE = 600, 10_000


class NetworkingReader:
    """`physical` says that some host ties hardware to physical networks.

    Without that, an SR-IOV port, or Neutron's extensions for segments or for
    guarantees, no network matters and none is read.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._cache = TTLCache[str, frozenset[str]](
            _CACHE_SIZE, _CACHE_SECONDS
        )

    def of_project(
        self,
        clients: ProjectClients,
        requests: Collection[PortRequest],
        ids: Collection[str],
        physical: bool,
    ) -> Networking:
        """The ports with these `ids` are read only if any port may matter."""
        with clients.neutron.parsing():
            limits = self._limits_hosts(clients, physical)
            # One whose type is not given may be an SR-IOV port.
            asked = (r.port for r in requests if limits or not r.vnic_type)
            words = {*filter(None, asked), *(ids if limits else ())}
            rows = _ports_called(clients, words)
            if limits or any(r.vnic_type in SRIOV_TYPES for r in requests):
                named = any(each.qos_policy for each in requests)
                return self._of_project(clients, rows, named, limits)
            ports = self._needs(clients, rows, limits=False)
            return Networking(ports=ports, limits_hosts=False)

    def everything(
        self,
        clients: ProjectClients,
        owners: Mapping[str, str | None],
        physical: bool,
    ) -> Networking:
        """Read a snapshot's. `owners` has each server's project."""
        with clients.neutron.parsing():
            if not self._limits_hosts(clients, physical):
                return Networking(limits_hosts=False)
            query: Json = {"limit": PAGE_SIZE, "fields": PORT_FIELDS}
            rows = list(clients.neutron.listing("/ports", "ports", **query))
            own = (r for r in rows if r["project_id"] == clients.project)
            found = self._of_project(clients, _by_word(own), True, True)
            servers = self.of_servers(clients, owners, rows, physical).servers
            return dataclasses.replace(found, servers=servers)

    def of_servers(
        self,
        clients: ProjectClients,
        owners: Mapping[str, str | None],
        rows: Iterable[Json],
        physical: bool,
    ) -> Networking:
        """Where no ordinary port matters, give only servers with others."""
        # Any project can give a port of its own a server's id.
        own = {
            row["id"]: row
            for row in sorted(rows, key=lambda row: row["id"])
            if row["device_id"] in owners
            if owners[row["device_id"]] in (None, row["project_id"])
        }
        limits = self._limits_hosts(clients, physical)
        found: dict[str, tuple[PortNeeds, ...]] = {}
        found |= dict.fromkeys(owners if limits else (), ())
        for uuid, needs in self._needs(clients, own, limits).items():
            if limits or needs != PortNeeds():
                key = own[uuid]["device_id"]
                found[key] = (*found.get(key, ()), needs)
        return Networking(servers=found, limits_hosts=limits)

    def _of_project(
        self,
        clients: ProjectClients,
        ports: Mapping[str, Json],
        policies: bool,
        limits: bool,
    ) -> Networking:
        given = _shared_with(clients)
        rows = _usable(clients, "networks", given["network"])
        networks = self._networks(clients, rows)
        found: dict[str, Minimums] = {}
        policies |= any(each.qos_policy for each in networks.values())
        guarantees = _GUARANTEES in self._extensions(clients)
        if policies and guarantees:
            # A network may have a policy that the project cannot see.
            ids = given["qos_policy"] | {
                each.qos_policy
                for each in networks.values()
                if each.qos_policy
            }
            rows = _usable(clients, "qos/policies", ids)
            found = {w: _minimums(r) for w, r in _by_word(rows).items()}
        return Networking(
            tuple(networks.values()),
            self._needs(clients, ports, True, networks),
            found,
            limits_hosts=limits,
            guarantees=guarantees,
        )

    def _needs(
        self,
        clients: ProjectClients,
        ports: Mapping[str, Json],
        limits: bool,
        known: Mapping[str, KnownNetwork] | None = None,
    ) -> dict[str, PortNeeds]:
        ids = {
            row["network_id"]
            for row in ports.values()
            if limits or row.get(VNIC_TYPE) in SRIOV_TYPES
        }
        rows = where(clients, "networks", "id", ids.difference(known or ()))
        networks = {**(known or {}), **self._networks(clients, list(rows))}
        return {
            word: _port(row, networks.get(row["network_id"]))
            for word, row in ports.items()
        }

    def _networks(
        self, clients: ProjectClients, rows: Collection[Json]
    ) -> dict[str, KnownNetwork]:
        subnets: dict[str, list[KnownSubnet]] = {row["id"]: [] for row in rows}
        for row in where(clients, "subnets", "network_id", subnets):
            uuid = row.get("segment_id")
            subnets[row["network_id"]].append(
                KnownSubnet(
                    ipaddress.ip_network(row["cidr"]),
                    row["id"],
                    row.get("name") or None,
                    self._aggregates(clients, uuid) if uuid else None,
                )
            )
        return {
            row["id"]: KnownNetwork(
                row["id"],
                row["name"],
                _physnet(row),
                row.get("provider:network_type") in model.TUNNEL_TYPES,
                row.get("qos_policy_id"),
                tuple(sorted(subnets[row["id"]], key=lambda s: s.id or "")),
            )
            for row in sorted(rows, key=lambda row: row["id"])
        }

    def _limits_hosts(self, clients: ProjectClients, physical: bool) -> bool:
        found = self._extensions(clients)
        return physical or _SEGMENTS in found or _GUARANTEES in found

    def _extensions(self, clients: ProjectClients) -> frozenset[str]:
        def read() -> frozenset[str]:
            found = clients.neutron.find("/extensions") or {"extensions": ()}
            return frozenset(each["alias"] for each in found["extensions"])

        return self._cached("", read, keep_empty=True)

    def _aggregates(
        self, clients: ProjectClients, uuid: str
    ) -> frozenset[str]:
        """Neutron makes a segment a provider, soon after its first subnet."""

        def read() -> frozenset[str]:
            path = f"/resource_providers/{segment(uuid)}/aggregates"
            found = clients.placement.find(path, _AGGREGATES)
            return frozenset(found["aggregates"] if found else ())

        return self._cached(uuid, read, keep_empty=False)

    def _cached(
        self, key: str, read: Callable[[], frozenset[str]], keep_empty: bool
    ) -> frozenset[str]:
        with self._lock:
            found = self._cache.get(key)
        if found is not None:
            return found
        if (found := read()) or keep_empty:
            with self._lock:
                self._cache[key] = found
        return found


def _shared_with(clients: ProjectClients) -> Mapping[str, set[str]]:
    """Return the ids of what is shared with this project alone, by type."""
    found: dict[str, set[str]] = {"network": set(), "qos_policy": set()}
    query = {"target_tenant": clients.project, "action": "access_as_shared"}
    listed = clients.neutron.find("/rbac-policies", None, **query)
    for row in listed["rbac_policies"] if listed else ():
        found.setdefault(row["object_type"], set()).add(row["object_id"])
    return found


def _usable(
    clients: ProjectClients, path: str, ids: Collection[str]
) -> Collection[Json]:
    """Return the project's own, the public ones, and those with these ids."""
    found, key = dict[str, Json](), path.rpartition("/")[2]
    for query in {"project_id": clients.project}, {"shared": True}:
        rows = clients.neutron.get(f"/{path}", None, **query)[key]
        found |= {row["id"]: row for row in rows}
    more = where(clients, path, "id", set(ids) - found.keys())
    return [*found.values(), *more]


def _ports_called(clients: ProjectClients, words: set[str]) -> dict[str, Json]:
    found: dict[str, Json] = {}
    query = {"project_id": clients.project, "fields": PORT_FIELDS}
    for key in "id", "name":
        rows = where(clients, "ports", key, words - found.keys(), **query)
        found |= {w: r for w, r in _by_word(rows).items() if w in words}
    return found


def _by_word(rows: Iterable[Json]) -> dict[str, Json]:
    """Index rows by id, and by name where that is unique."""
    found: dict[str, list[Json]] = {}
    for row in rows:
        for word in filter(None, {row["id"], row["name"]}):
            found.setdefault(word, []).append(row)
    return {word: same[0] for word, same in found.items() if len(same) == 1}


def _physnet(network: Json) -> str | None:
    """Of several segments, Nova takes the first with a physical network."""
    parts = network.get("segments") or [network]
    return next((p[_PHYSNET] for p in parts if p.get(_PHYSNET)), None)


def _minimums(policy: Json) -> Minimums:
    found = {
        name: amount
        for rule in policy["rules"]
        if (
            name := model.MINIMUM_CLASSES.get(
                (rule["type"], rule.get("direction"))
            )
        )
        if (amount := rule.get("min_kbps") or rule.get("min_kpps"))
    }
    return tuple(sorted(found.items()))


def _port(row: Json, network: KnownNetwork | None) -> PortNeeds:
    kind = row.get(VNIC_TYPE, model.NORMAL)
    sriov = kind in SRIOV_TYPES
    trusted = (row.get("binding:profile") or {}).get("trusted")
    address = next((each["ip_address"] for each in row["fixed_ips"]), None)
    return PortNeeds(
        kind if sriov or kind in model.ACCELERATOR_TYPES else model.NORMAL,
        network.physnet if network else None,
        bool(network and network.tunneled),
        row.get("numa_affinity_policy") if sriov else None,
        strutils.bool_from_string(trusted)
        if sriov and trusted is not None
        else None,
        tuple(_guarantees(row.get("resource_request"))),
        network.segments(address=address) if network else None,
        unread=sriov and not network,
        network=row["network_id"],
    )


def _guarantees(request: Json | None) -> Iterator[RequestGroup]:
    """Before the extension for groups, a request was a single group."""
    for group in request.get("request_groups", [request]) if request else ():
        if any(group["resources"].values()):
            yield RequestGroup.of(group["resources"], group["required"])
