"""A load balancer's listeners, members and health monitor."""

import enum
from dataclasses import dataclass


class Protocol(enum.StrEnum):
    TCP = "tcp"
    HTTP = "http"


@dataclass(frozen=True, slots=True)
class Listener:
    port: int
    protocol: Protocol
    # Names of the deployment's groups.
    members: tuple[str, ...]
    member_port: int


@dataclass(frozen=True, slots=True)
class Monitor:
    """The balancer's own health check of its members."""

    # The path that HTTP listeners request. Otherwise a TCP connect is used.
    path: str | None = None
    # In seconds.
    interval: int = 2
    timeout: int = 2
    # How many checks in a row change a member's status.
    healthy_threshold: int = 2
    unhealthy_threshold: int = 3


@dataclass(frozen=True, slots=True)
class Balancer:
    listeners: tuple[Listener, ...]
    monitor: Monitor = Monitor()
    # CIDRs. Empty allows every source.
    allowed_sources: tuple[str, ...] = ()
    # Seconds for a change to reach the guests, and for requests to end.
    settle: int = 30

    @property
    def members(self) -> tuple[str, ...]:
        named = (name for each in self.listeners for name in each.members)
        return tuple(dict.fromkeys(named))
