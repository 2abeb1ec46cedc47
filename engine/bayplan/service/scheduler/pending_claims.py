"""Keep servers that have no plan out of the room that is held."""

import itertools
import threading
import time
from collections.abc import Collection, Iterable
from typing import NamedTuple

from bayplan.model.cloud import Cloud
from bayplan.model.resources import Amounts
from bayplan.planner.verify.fit import HostUsage
from bayplan.service.scheduler.request_spec import CLAIM, RequestSpec

# A boot is waiting, so the search for alternates is short.
_MOST_TRIED = 50


class _Claim(NamedTuple):
    hosts: Collection[str]
    resources: Amounts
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
        if free := offered.difference(*cloud.ledger.held.values()):
            return free
        with self._lock:
            self._forget(cloud, spec.server)
            spare = {
                name for name in offered if self._has_room(cloud, name, spec)
            }
            self._claim(cloud, spec, spare, alternates=False)
            return spare

    def claim_some(
        self, cloud: Cloud, spec: RequestSpec, hosts: Iterable[str], most: int
    ) -> tuple[str, ...]:
        """Count a server on the first alternates that have spare room."""
        with self._lock:
            self._forget(cloud, spec.server)
            tried = itertools.islice(hosts, _MOST_TRIED)
            roomy = (h for h in tried if self._has_room(cloud, h, spec))
            spare = tuple(itertools.islice(roomy, most))
            self._claim(cloud, spec, spare, alternates=True)
            return spare

    def _claim(
        self,
        cloud: Cloud,
        spec: RequestSpec,
        hosts: Collection[str],
        alternates: bool,
    ) -> None:
        if hosts:
            until = time.monotonic() + CLAIM
            claim = _Claim(hosts, spec.resources(cloud), until, alternates)
            self._claims[spec.server] = claim

    def _forget(self, cloud: Cloud, server: str) -> None:
        now = time.monotonic()
        self._claims = {
            key: claim
            for key, claim in self._claims.items()
            if key != server
            and claim.until > now
            and not _is_seen(cloud, key, claim)
        }

    def _has_room(self, cloud: Cloud, name: str, spec: RequestSpec) -> bool:
        if name not in cloud.fleet:
            return False
        usage = HostUsage(cloud, cloud.fleet[name])
        for claim in self._claims.values():
            if name in claim.hosts:
                usage.claim(claim.resources)
        return not usage.lacks(spec.resources(cloud))


def _is_seen(cloud: Cloud, key: str, claim: _Claim) -> bool:
    server = cloud.servers.get(key)
    if server and claim.alternates:
        return server.state != "building"
    return server is not None and (
        server.state == "error" or any(h in claim.hosts for h in server.hosts)
    )
