"""A campaign, which takes hosts out of service in waves to maintain them."""

import datetime
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

# In seconds.
HOOK_TIMEOUT = 3600.0
RETURN_TIMEOUT = 900.0
LONGEST_WAIT = 90 * 86400.0


@dataclass(frozen=True, slots=True)
class Campaign:
    # How many hosts may be out of service at once. None leaves it to the room.
    max_hosts: int | None = None
    # The same within each domain of some levels, such as ("rack", 1).
    max_per: tuple[tuple[str, int], ...] = ()
    # The hosts that a run has maintained so far.
    done: frozenset[str] = frozenset()
    # A level, such as rack, of which each wave has only one domain.
    within: str | None = None
    # When a wave may start, by the clocks of `time_zone`. Empty means always.
    windows: tuple[str, ...] = ()
    time_zone: str = "UTC"
    # Seconds for the operator's answer, and then for the host to report.
    hook_timeout: float = HOOK_TIMEOUT
    return_timeout: float = RETURN_TIMEOUT
    # The least seconds from a tenant's notice to its server's downtime.
    notice: float = 0.0
    # Seconds for each later plan, if more than the engine's default.
    time_limit: float = 0.0
    # The sum of `Wave.detours` over the waves that a run has begun.
    detours: int = 0


@dataclass(frozen=True, slots=True)
class Wave:
    """Hosts that are emptied and maintained at the same time.

    A last wave with no hosts mends the rules that the others left broken.
    """

    hosts: tuple[str, ...]
    moves: int
    # The id of the step that ends it. Its steps follow the last wave's.
    last_step: int
    # How many servers it sends to unfinished hosts, only to take more hosts.
    detours: int = 0


def host_waves(waves: Iterable[Wave]) -> int:
    """Count the waves, but for one that only mends rules."""
    return sum(bool(wave.hosts) for wave in waves)


@dataclass(frozen=True, slots=True)
class Skipped:
    """A host of a campaign that is in none of its waves."""

    host: str
    # Stable: "stranded", "still-needed", "down", "shared-service",
    # "unchecked" or "time-limit".
    code: str
    message: str
    # Whether it is proved that no plan maintains it.
    proved: bool = True


@dataclass(frozen=True, slots=True)
class Progress:
    """How far a run had come when it last planned."""

    waves_done: int = 0
    waves_left: int = 0
    hosts_done: int = 0
    # How many hosts are neither done nor in a wave that is left.
    left_out: int = 0
    # The wave under way; and with it, the hosts that are being given back.
    hosts: tuple[str, ...] = ()
    disabled: frozenset[str] = frozenset()
    # How long the finished waves took, and when this one began.
    seconds: float = 0.0
    began_at: datetime.datetime | None = None
    # While no wave may start: until when, and what it waits for.
    next_wave_at: datetime.datetime | None = None
    awaits: str | None = None
    # The plans since a host was finished, and those in a row with no step.
    plans: int = 0
    pauses: int = 0
    # By server: when the notice of its downtime has been long enough.
    told: Mapping[str, datetime.datetime] = field(default_factory=dict)
