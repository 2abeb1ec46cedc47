"""Hypothetical changes to a few servers, without copying the whole cloud."""

import dataclasses
from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from bayplan.model.cloud import Cloud
from bayplan.model.deployment import DeploymentKey
from bayplan.model.hardware.claim import Claim
from bayplan.model.layered_dict import overlaid
from bayplan.model.resources import Amounts, added
from bayplan.model.server import Server

_Key = TypeVar("_Key")


class Draft:
    """Collects changes to a cloud, which itself stays as it is."""

    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._servers: dict[str, Server | None] = {}
        self._allocations: dict[str, dict[str, Amounts]] = {}
        self._claims: dict[str, dict[str, Claim]] = {}
        self._residents: dict[str, set[str]] = {}
        self._members: dict[DeploymentKey, set[str]] = {}
        self._charged: dict[str, Amounts] = {}
        self._used = {name: row.copy() for name, row in cloud.used.items()}

    def put(self, server: Server) -> None:
        """Add or replace a server. Set its usage separately, by `allocate`."""
        self._index(self._server(server.key), -1)
        self._index(server, 1)
        self._servers[server.key] = server

    def remove(self, key: str) -> None:
        """Remove a server and all its allocations."""
        self.confirm(key)
        if server := self._server(key):
            for host in server.hosts:
                self.allocate(host, key, {})
            self._index(server, -1)
            self._servers[key] = None

    def confirm(self, key: str) -> None:
        """End a server's unconfirmed resize, if it has one."""
        server = self._server(key)
        if server and server.state == "resized":
            if left := self._cloud.left_behind(server):
                self.allocate(*left, {})
                self.allocate(left[0], key, {})
            self.put(dataclasses.replace(server, state="active", also_on=()))

    def allocate(
        self,
        host: str,
        consumer: str,
        amounts: Amounts,
        claim: Claim | None = None,
    ) -> None:
        """Replace all that a consumer has on a host."""
        if (
            claim
            or host in self._claims
            or host in self._cloud.hardware_claims
        ):
            known = self._cloud.hardware_claims.get(host, {})
            claims = self._claims.setdefault(host, dict(known))
            claims.pop(consumer, None)
            claims.update({consumer: claim} if claim else {})
        if host not in self._allocations:
            before = self._cloud.allocations.get(host, {})
            self._allocations[host] = dict(before)
        consumers = self._allocations[host]
        change = added(amounts, consumers.pop(consumer, {}), -1)
        if amounts:
            consumers[consumer] = amounts
        fleet = self._cloud.fleet
        for name, amount in change.items() if host in fleet else ():
            if name not in self._used:
                self._used[name] = np.zeros(len(fleet), np.int64)
            self._used[name][fleet.position[host]] += amount

    def build(self) -> Cloud:
        cloud = self._cloud
        if not self._servers and not self._allocations:
            return cloud
        return dataclasses.replace(
            cloud,
            servers=overlaid(cloud.servers, dict(self._servers)),
            allocations=overlaid(
                cloud.allocations,
                {h: dict(c) or None for h, c in self._allocations.items()},
            ),
            hardware_claims=overlaid(
                cloud.hardware_claims,
                {h: dict(c) or None for h, c in self._claims.items()},
            ),
            used={name: row.copy() for name, row in self._used.items()},
            residents=_overlay_index(cloud.residents, self._residents),
            members=_overlay_index(cloud.members, self._members),
            charged=overlaid(
                cloud.charged, {p: c or None for p, c in self._charged.items()}
            ),
        )

    def _server(self, key: str) -> Server | None:
        return self._servers.get(key, self._cloud.servers.get(key))

    def _index(self, server: Server | None, sign: int) -> None:
        if server is None:
            return
        cloud, key = self._cloud, server.key
        for host in server.hosts:
            _update_index(self._residents, cloud.residents, host, key, sign)
        if deployment := server.deployment:
            _update_index(self._members, cloud.members, deployment, key, sign)
        if project := server.project:
            before = self._charged.get(project, cloud.charged.get(project, {}))
            self._charged[project] = added(
                before, cloud.charge_of(server), sign
            )


def _update_index(
    changed: dict[_Key, set[str]],
    index: Mapping[_Key, frozenset[str]],
    under: _Key,
    key: str,
    sign: int,
) -> None:
    if under not in changed:
        changed[under] = set(index.get(under, ()))
    (changed[under].add if sign > 0 else changed[under].discard)(key)


def _overlay_index(
    index: Mapping[_Key, frozenset[str]], changed: Mapping[_Key, set[str]]
) -> Mapping[_Key, frozenset[str]]:
    return overlaid(
        index, {k: frozenset(v) or None for k, v in changed.items()}
    )
