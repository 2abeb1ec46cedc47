"""Keep servers that have no plan out of the room that is held."""

import threading
import time
from collections.abc import Collection
from typing import NamedTuple

from bayplan.model.cloud import Cloud
from bayplan.model.resources import Amounts
from bayplan.planner.verify.fit import HostUsage
from bayplan.service.scheduler.request_spec import CLAIM, RequestSpec


class _Claim(NamedTuple):
    hosts: Collection[str]
    resources: Amounts
    until: float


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
            now = time.monotonic()
            self._claims = {
                key: claim
                for key, claim in self._claims.items()
                if key != spec.server
                and claim.until > now
                and not _is_seen(cloud, key, claim)
            }
            spare = {
                name for name in offered if self._has_room(cloud, name, spec)
            }
            if spare:
                self._claims[spec.server] = _Claim(
                    spare, spec.resources(cloud), now + CLAIM
                )
            return spare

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
    return server is not None and (
        server.state == "error" or any(h in claim.hosts for h in server.hosts)
    )
