"""The room that a server takes as it is built, moved and resized.

Notifications show no allocation, so this follows what Nova does in Placement.
"""

from typing import NamedTuple

from bayplan.model.resources import Amounts, added
from bayplan.model.server import Server

RESIZED = "resized"
BUILDING = "building"
ERROR = "error"


class Claim(NamedTuple):
    host: str
    amounts: Amounts


class ServerAllocations(NamedTuple):
    # On the host that Nova says it is on.
    own: Claim | None = None
    # On the host that it is going to, and the one that it has come from.
    inbound: Claim | None = None
    left: Claim | None = None
    evacuating: bool = False

    @classmethod
    def at_rest(cls, server: Server | None) -> "ServerAllocations":
        if server is None or server.host is None:
            return cls()
        return cls(Claim(server.host, server.demand.resources))

    @property
    def moving(self) -> bool:
        return bool(self.inbound or self.left)

    def by_host(self) -> dict[str, Amounts]:
        room: dict[str, Amounts] = {}
        for claim in (self.own, self.inbound, self.left):
            if claim and claim.host in room:
                room[claim.host] = added(room[claim.host], claim.amounts)
            elif claim:
                room[claim.host] = claim.amounts
        return room

    def follow(
        self, before: Server | None, now: Server, task: str | None
    ) -> "ServerAllocations":
        """Return the allocations once the server is as `now` describes it."""
        own, inbound, left, evacuating = self
        settled = ServerAllocations.at_rest(now).own
        if own is None or settled is None:
            own, left = settled, None
            if settled and inbound and inbound.host == settled.host:
                inbound = None
        elif own.host != settled.host or (
            before and before.demand.resources != settled.amounts
        ):
            if left and left.host == settled.host:
                # A resize is reverted.
                own, left = settled, None
            elif inbound and inbound.host == settled.host:
                # A resize changes host first, and flavor some time later.
                own, inbound, left = inbound, None, own
            elif own.host != settled.host:
                own, inbound, left = settled, None, own
            else:
                own = settled

        # An evacuation looks finished just before the host changes.
        evacuating = evacuating and bool(inbound) and now.state != ERROR
        if task or evacuating or now.state in (RESIZED, BUILDING):
            return ServerAllocations(own, inbound, left, evacuating)
        return ServerAllocations(settled)
