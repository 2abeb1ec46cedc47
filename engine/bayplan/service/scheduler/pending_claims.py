"""Keep servers that have no plan out of the room that is held."""

import dataclasses
import itertools
import threading
import time
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from bayplan.model.cloud import Cloud
from bayplan.model.ledger import Slot
from bayplan.model.sharing import UNSHARED
from bayplan.planner import hold_slots
from bayplan.planner.verify.fit import HostUsage
from bayplan.service.scheduler.request_spec import CLAIM, RequestSpec

# A boot is waiting, so the search for alternates is short.
_MOST_TRIED = 50


class _Claim(NamedTuple):
    hosts: Collection[str]
    # What it takes of any of them.
    slot: Slot
    until: float
    # Whether it has a planned host besides these.
    alternates: bool


class PendingClaims:
    def __init__(self) -> None:
        # By server: those allowed onto a host that has room held for others.
        self._claims: dict[str, _Claim] = {}
        self._lock = threading.Lock()

    def allowed_hosts(
        self, cloud: Cloud, spec: RequestSpec, offered: set[str]
    ) -> set[str]:
        """Return the hosts with nothing held, or else those with spare room.

        Nova claims room a moment after it asks, so servers that ask together
        would all be shown the same spare room. Each is therefore counted on
        every host that it was allowed, until the tracker sees it.
        """
        held = cloud.ledger.held
        pooled = (
            _pooled(cloud, n, held.get(n, ())) for n in cloud.fleet.pools
        )
        # A run that deletes before it creates holds cells, and no amounts.
        guests = cloud.ledger.held_guests
        awaited = guests if guests and spec.demand(cloud).guest else ()
        if free := offered.difference(*held.values(), *pooled, awaited):
            return free
        with self._lock:
            self._forget(cloud, spec.server)
            cloud, slot = self._expecting(cloud), spec.slot(cloud)
            spare = {h for h in offered if self._has_room(cloud, h, slot)}
            self._claim(spec.server, slot, spare, alternates=False)
            return spare

    def claim_some(
        self, cloud: Cloud, spec: RequestSpec, hosts: Iterable[str], most: int
    ) -> tuple[str, ...]:
        """Count a server on the first alternates that have spare room."""
        with self._lock:
            self._forget(cloud, spec.server)
            tried = itertools.islice(hosts, _MOST_TRIED)
            cloud, slot = self._expecting(cloud), spec.slot(cloud)
            roomy = (h for h in tried if self._has_room(cloud, h, slot))
            spare = tuple(itertools.islice(roomy, most))
            self._claim(spec.server, slot, spare, alternates=True)
            return spare

    def expected_in(self, cloud: Cloud, server: str = "") -> Cloud:
        """Return a cloud that expects the guests of all other servers."""
        with self._lock:
            self._forget(cloud, server)
            return self._expecting(cloud)

    def _expecting(self, cloud: Cloud) -> Cloud:
        expected = tuple(
            [
                dataclasses.replace(claim.slot, host=host)
                for host in claim.hosts
                if not cloud.hardware_claim(host, key)
            ]
            for key, claim in self._claims.items()
            if claim.slot.guest
        )
        if not expected:
            return cloud
        ledger = dataclasses.replace(cloud.ledger, expected=expected)
        return dataclasses.replace(cloud, ledger=ledger)

    def _claim(
        self, key: str, slot: Slot, hosts: Collection[str], alternates: bool
    ) -> None:
        if hosts:
            until = time.monotonic() + CLAIM
            self._claims[key] = _Claim(hosts, slot, until, alternates)

    def _forget(self, cloud: Cloud, server: str) -> None:
        now = time.monotonic()
        self._claims = {
            key: claim
            for key, claim in self._claims.items()
            if key != server
            and claim.until > now
            and not _is_seen(cloud, key, claim)
        }

    def _has_room(self, cloud: Cloud, name: str, slot: Slot) -> bool:
        if name not in cloud.fleet:
            return False
        usage, position = (
            HostUsage(cloud, cloud.fleet[name]),
            cloud.fleet.position,
        )
        for claim in self._claims.values():
            if name in claim.hosts:
                usage.claim(claim.slot.resources)
                continue
            for each, pools in cloud.fleet.pools.items():
                own = pools.pool_of[position[name]]
                if own != UNSHARED and any(
                    pools.pool_of[position[host]] == own
                    for host in claim.hosts
                    if host in position
                ):
                    usage.claim({each: claim.slot.resources.get(each, 0)})
        if usage.lacks(slot.resources):
            return False
        if slot.guest is None:
            return True
        state = cloud.hardware_state(name)
        if state.held and state.hardware and not slot.guest.known:
            return False
        return state.after(slot.guest) is not None


def _pooled(cloud: Cloud, name: str, hosts: Iterable[str]) -> set[str]:
    """Return the hosts that share a pool of some class with any of these."""
    fleet, pool_of = cloud.fleet, cloud.fleet.pools[name].pool_of
    own = pool_of[[fleet.position[h] for h in hosts if h in fleet]]
    others = np.flatnonzero(np.isin(pool_of, own[own != UNSHARED]))
    return {fleet.hosts[at].name for at in others.tolist()}


def _is_seen(cloud: Cloud, key: str, claim: _Claim) -> bool:
    server = cloud.servers.get(key)
    if server and claim.alternates:
        return server.state != "building"
    if server and server.host:
        slot = dataclasses.replace(claim.slot, host=server.host)
        if hold_slots.claim_is_unread(cloud, server, slot):
            return False
    return server is not None and (
        server.state == "error" or any(h in claim.hosts for h in server.hosts)
    )
