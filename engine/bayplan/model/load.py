"""The load that hosts and servers were measured to have over a window."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


class Span(NamedTuple):
    """The least and the most that was in use during the window."""

    sustained: float
    peak: float


class Usage(NamedTuple):
    # In cores, so that it means the same on hosts of any size.
    cpu: Span
    # In MiB.
    memory: Span


class HostLoad(NamedTuple):
    # Its cores and MiB, in the order of Usage.
    size: tuple[float, float]
    usage: Usage


class RecentMove(NamedTuple):
    # Its Server.key.
    server: str
    hosts: tuple[str, ...]
    # 0 for a move that has yet to end.
    seconds_ago: float


@dataclass(frozen=True, slots=True)
class LoadPolicy:
    # The shares of a host above which it is busy.
    cpu_threshold: float = 0.75
    memory_threshold: float = 0.9
    # The share of a busy host that moves must take off it.
    least_gain: float = 0.05
    # In seconds.
    window: int = 1800
    cooldown: int = 6 * 3600

    @property
    def thresholds(self) -> tuple[float, float]:
        return self.cpu_threshold, self.memory_threshold


@dataclass(frozen=True, slots=True)
class MeasuredLoad:
    """Whatever lacks complete and current data is left out."""

    hosts: Mapping[str, HostLoad] = field(default_factory=dict)
    # By Server.key.
    servers: Mapping[str, Usage] = field(default_factory=dict)
    moves: tuple[RecentMove, ...] = ()
    policy: LoadPolicy = field(default_factory=LoadPolicy)

    def without_dedicated(
        self, host: str, cores: int, pinned: Mapping[str, int]
    ) -> HostLoad | None:
        """Return the load of the CPUs that a host's other servers share.

        It has so many dedicated `cores`, and `pinned` has each server's.
        """
        whole = self.hosts.get(host)
        if not whole or whole.size[0] <= cores:
            return None
        sustained, peak = whole.usage.cpu
        for key, own in pinned.items():
            known = self.servers.get(key)
            least, most = known.cpu if known else (0, own)
            sustained, peak = sustained - most, peak - least
        cpu = Span(max(sustained, 0), max(peak, 0))
        size = whole.size[0] - cores, whole.size[1]
        return HostLoad(size, whole.usage._replace(cpu=cpu))
