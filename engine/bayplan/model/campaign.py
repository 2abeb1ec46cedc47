"""A campaign, which takes hosts out of service in waves to maintain them."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Campaign:
    # How many hosts may be out of service at once. None leaves it to the room.
    max_hosts: int | None = None
    # The same within each domain of some levels, such as ("rack", 1).
    max_per: tuple[tuple[str, int], ...] = ()
    # The hosts that a run has maintained so far.
    done: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class Wave:
    """Hosts that are emptied and maintained at the same time.

    A last wave with no hosts mends the rules that the others left broken.
    """

    hosts: tuple[str, ...]
    moves: int
    # The id of the step that ends it. Its steps follow the last wave's.
    last_step: int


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
