"""What a load balancer listens for, and whom it passes that to."""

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
    """How the balancer itself tells that a member is well."""

    # HTTP listeners ask for this. Otherwise it is enough to connect.
    path: str | None = None
    # In seconds.
    interval: int = 2
    timeout: int = 2
    # How many checks in a row change its mind.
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
