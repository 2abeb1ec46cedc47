"""Servers that cannot simply be migrated off a host, and their ways out."""

import enum
from dataclasses import dataclass


class Way(enum.StrEnum):
    """What is done about such a server. Of those allowed, the first counts."""

    # A suspended server is resumed, migrated live and suspended again.
    RESUME = "resume"
    # Cold-migrated, or shelved with its Nova hard-affinity group.
    COLD = "cold"
    # It stays on its host, off, and is started once the host is back.
    STOP = "stop"
    # A rule is broken so that it can move. Only --bend chooses this.
    BEND = "bend"
    # It is left alone, so its host cannot be switched off.
    SKIP = "skip"


@dataclass(frozen=True, slots=True)
class WayOut:
    way: Way
    # What it means for this server, as a clause.
    cost: str
    # The words that choose it on the command line.
    option: str


@dataclass(frozen=True, slots=True)
class Awkward:
    id: str
    key: str
    project: str | None
    host: str
    # Stable: "suspended", "rescued", "unconfirmed-resize", "hard-affinity",
    # "no-live-migration", or else a code of Stranded.
    code: str
    # Why, as a clause.
    message: str
    ways: tuple[WayOut, ...]
    chosen: Way


@dataclass(frozen=True, slots=True)
class StoppedServer:
    """A server that Bayplan has stopped in place, and has yet to start."""

    key: str
    host: str
    # The vm_state to restore.
    state: str
