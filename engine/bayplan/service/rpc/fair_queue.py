"""A bounded queue of calls that serves its projects in rotation."""

import enum
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent import futures
from typing import NamedTuple

from oslo_log import log

LOG = log.getLogger(__name__)

# Seconds between calls of `FairQueue.sweep`.
SWEEP = 0.25


class Full(enum.Enum):
    """Why a call was refused."""

    PROJECT = enum.auto()
    QUEUE = enum.auto()
    OVERDUE = enum.auto()


class QueuedCall(NamedTuple):
    run: Callable[[], object]
    # Is called in place of `run`, and must not wait for anything.
    refuse: Callable[[Full], object]
    # The memory that it keeps while it waits, in bytes.
    size: int = 0


class Bounds(NamedTuple):
    # Per project: calls that may be running, and calls and bytes waiting.
    running: int
    waiting: int
    size: int
    # For all projects together.
    all_waiting: int
    all_size: int
    # How long a call may wait.
    seconds: float
    # Seconds for which a project that overflows runs only one call per sweep,
    # so that the thread which reads calls gets its share of the GIL.
    penalty: float = 0


class _Queued(NamedTuple):
    job: QueuedCall
    until: float


class FairQueue:
    """Runs up to `threads` jobs at once. It makes them as it needs them."""

    def __init__(
        self,
        name: str,
        threads: int,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.threads, self._clock = threads, clock
        self._pool = futures.ThreadPoolExecutor(threads, name)
        self._idle = threading.Condition()
        # In the order of service. A project with no waiting call has no entry.
        self._queues: dict[str, deque[_Queued]] = {}
        self._running: Counter[str] = Counter()
        self._most_running = threads
        # When each project's penalty ends.
        self._penalised: dict[str, float] = {}
        self._waiting = self._size = 0

    def __len__(self) -> int:
        return self._waiting

    def add(self, project: str, job: QueuedCall, bounds: Bounds) -> None:
        with self._idle:
            self._most_running = bounds.running
            if not (full := self._full(project, job, bounds)):
                queue = self._queues.setdefault(project, deque())
                queue.append(_Queued(job, self._clock() + bounds.seconds))
                self._count(job, 1)
                self._start()
                return
            if full is Full.PROJECT and bounds.penalty:
                self._penalised[project] = self._clock() + bounds.penalty
        job.refuse(full)

    def sweep(self) -> None:
        """Refuse the calls that have waited too long, and expire penalties."""
        late = []
        with self._idle:
            now = self._clock()
            for project in list(self._queues):
                while (queue := self._queues.get(project)) and queue[
                    0
                ].until < now:
                    late.append(self._take(project))
            self._penalised = {
                project: end
                for project, end in self._penalised.items()
                if end > now
            }
            self._start(sweeping=True)
        for job in late:
            job.refuse(Full.OVERDUE)

    def close(self) -> None:
        """Return once every job has ended, or been refused as overdue."""
        while True:
            with self._idle:
                if self._idle.wait_for(
                    lambda: not (self._running or self._queues), SWEEP
                ):
                    break
            self.sweep()
        self._pool.shutdown()

    def _full(
        self, project: str, job: QueuedCall, bounds: Bounds
    ) -> Full | None:
        queue = self._queues.get(project, ())
        size = sum(queued.job.size for queued in queue) + job.size
        if len(queue) >= bounds.waiting or size > bounds.size:
            return Full.PROJECT
        if (
            self._waiting >= bounds.all_waiting
            or self._size + job.size > bounds.all_size
        ):
            return Full.QUEUE
        return None

    def _start(self, sweeping: bool = False) -> None:
        def may_start(project: str) -> bool:
            if project in self._penalised:
                return sweeping and not self._running[project]
            return self._running[project] < self._most_running

        while self._running.total() < self.threads:
            if not (ready := list(filter(may_start, self._queues))):
                return
            project = min(ready, key=self._running.__getitem__)
            self._running[project] += 1
            self._pool.submit(self._run, project, self._take(project))

    def _take(self, project: str) -> QueuedCall:
        queue = self._queues.pop(project)
        job = queue.popleft().job
        if queue:
            self._queues[project] = queue
        self._count(job, -1)
        return job

    def _count(self, job: QueuedCall, sign: int) -> None:
        self._waiting += sign
        self._size += sign * job.size

    def _run(self, project: str, job: QueuedCall) -> None:
        try:
            job.run()
        except Exception:
            LOG.exception("A call was left unanswered")
        finally:
            with self._idle:
                self._running -= Counter([project])
                self._start()
                self._idle.notify_all()
