"""Reads that are still to be made, and reads that are under way."""

import enum
import math
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable

# Nova frees room just after it notifies, and registers a compute node just
# after its service. So some reads are made again, this many seconds later.
REREAD_DELAYS = (1.0, 10.0)
RETRY_SECONDS = 2.0
# Beyond this many pending reads of one kind, a full sync is cheaper.
MOST_PENDING = 100_000


class Kind(enum.StrEnum):
    """What can be read, in the order in which a refresh reads it."""

    NODES = "nodes"
    AGGREGATES = "aggregates"
    SERVICES = "services"
    FLAVORS = "flavors"
    SERVER_GROUPS = "server_groups"
    SERVERS = "servers"
    USAGE = "usage"
    # Nova frees a server's pins and devices before its allocation.
    HARDWARE = "hardware"


# In place of a key: everything of a kind.
ALL = ""


class Backlog:
    """Coalesces requests to read. Used under the tracker's lock."""

    def __init__(
        self, clock: Callable[[], float], wake: Callable[[], None]
    ) -> None:
        self._clock = clock
        self._wake = wake
        self._due: dict[Kind, set[str]] = {kind: set() for kind in Kind}
        self._failed: dict[Kind, set[str]] = {kind: set() for kind in Kind}
        self._retry_at = math.inf
        # For each delay, when each read falls due; so the earliest is first.
        self._rereads: dict[float, OrderedDict[tuple[Kind, str], float]] = {
            delay: OrderedDict() for delay in REREAD_DELAYS
        }
        # By host: the consumers whose departure is all that its rereads await.
        self._leaving: dict[str, set[str]] = {}
        self._closed = False
        # Whether a read was dropped, so that a full sync is needed.
        self.overflowed = False

    def __len__(self) -> int:
        return sum(len(self._due[k] | self._failed[k]) for k in Kind)

    def has(self, kind: Kind, key: str) -> bool:
        return key in self._due[kind] or key in self._failed[kind]

    def failed(self, kind: Kind) -> frozenset[str]:
        return frozenset(self._failed[kind])

    def ask(self, kind: Kind, key: str = ALL, reread: bool = False) -> None:
        if not self._accepts(kind):
            return
        self._due[kind].add(key)
        if reread:
            if kind == Kind.USAGE:
                self._leaving.pop(key, None)
            self._schedule_reread(kind, key)
        self._wake()

    def await_leaving(self, host: str, consumer: str) -> None:
        """Reread a host's usage later, until this consumer is gone from it."""
        if not self._accepts(Kind.USAGE):
            return
        if not self._has_reread(host):
            self._leaving[host] = set()
        if host in self._leaving:
            self._leaving[host].add(consumer)
        self._schedule_reread(Kind.USAGE, host)
        self._wake()

    def note_consumers(self, host: str, consumers: Collection[str]) -> None:
        """Cancel a host's rereads if the consumers they await have left."""
        if (leaving := self._leaving.get(host)) is None:
            return
        leaving.intersection_update(consumers)
        if not (leaving and self._has_reread(host)):
            del self._leaving[host]
            for waiting in self._rereads.values():
                waiting.pop((Kind.USAGE, host), None)

    def expedite_rereads(self) -> None:
        """Make the usage reads that are scheduled for later due now too."""
        for waiting in self._rereads.values():
            self._due[Kind.USAGE].update(
                key for kind, key in waiting if kind == Kind.USAGE
            )

    def take(self, kind: Kind) -> set[str]:
        now = self._clock()
        for waiting in self._rereads.values():
            while waiting and next(iter(waiting.values())) <= now:
                (due_kind, key), _ = waiting.popitem(last=False)
                self._due[due_kind].add(key)
                if due_kind == Kind.USAGE and not self._has_reread(key):
                    self._leaving.pop(key, None)
        keys = self._due[kind] | self._failed[kind]
        self._due[kind], self._failed[kind] = set(), set()
        return keys

    def put_back(self, kind: Kind, keys: Iterable[str]) -> None:
        """Keep failed reads, to be retried after RETRY_SECONDS."""
        self._failed[kind].update(keys)
        self._retry_at = self._clock() + RETRY_SECONDS
        self._wake()

    def seconds_to_work(self) -> float:
        if any(self._due.values()):
            return 0.0
        times = [next(iter(w.values())) for w in self._rereads.values() if w]
        if any(self._failed.values()):
            times.append(self._retry_at)
        return max(0.0, min(times, default=math.inf) - self._clock())

    def close(self) -> None:
        """Forget every request, and take no more."""
        self._closed = True
        self._due = {kind: set() for kind in Kind}
        self._rereads = {}

    def _accepts(self, kind: Kind) -> bool:
        pending = len(self._due[kind]) + len(self._failed[kind])
        if kind == Kind.USAGE:
            pending += max(map(len, self._rereads.values()), default=0)
        self.overflowed |= (full := pending >= MOST_PENDING)
        return not (full or self._closed)

    def _schedule_reread(self, kind: Kind, key: str) -> None:
        for delay, waiting in self._rereads.items():
            waiting[kind, key] = self._clock() + delay
            waiting.move_to_end((kind, key))

    def _has_reread(self, host: str) -> bool:
        return any((Kind.USAGE, host) in w for w in self._rereads.values())


class Reading:
    """A read in progress, and the subjects that changed since it began."""

    def __init__(self) -> None:
        self.changed: set[tuple[str, ...]] = set()

    def outdated(self, *subject: str) -> bool:
        return subject in self.changed


class Readings:
    """Tracks reads in progress, so that none overwrites newer data."""

    def __init__(self) -> None:
        self._open: list[Reading] = []

    def begin(self) -> Reading:
        self._open.append(Reading())
        return self._open[-1]

    def end(self, reading: Reading) -> None:
        self._open.remove(reading)

    def outdate(self, *subject: str, by: Reading | None = None) -> None:
        """Mark a subject changed for all reads, or those older than `by`."""
        for reading in self._open:
            if reading is by:
                break
            reading.changed.add(subject)
