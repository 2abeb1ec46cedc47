"""Runs long searches in processes, where they do not hold the engine's GIL."""

import contextlib
import os
import pickle
import queue
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent import futures
from typing import Any, TypeVar

from oslo_log import log

from bayplan.model.move_request import NO_PROJECT
from bayplan.model.plan import UndecidedReason
from bayplan.planner.budget import Budget, OutOfTime
from bayplan.service.workers import worker
from bayplan.service.workers.fair_share import FairShare, Grant

LOG = log.getLogger(__name__)

_Input = TypeVar("_Input")
_Result = TypeVar("_Result")

_BUSY = UndecidedReason(
    "busy",
    "This request needs a long search, and too many others are waiting for "
    "one. Try again later.",
)
_FAILED = UndecidedReason(
    "search-failed",
    "The search ended early, perhaps for lack of memory. The engine's log "
    "has the cause.",
)


class CutShort(OutOfTime):
    """A search was given up with time to spare."""

    def __init__(self, undecided: UndecidedReason) -> None:
        super().__init__(undecided.message)
        self.undecided = undecided


class Workers:
    """Up to `size` processes, each started when it is first needed.

    No more than `most_callers` threads are ever kept waiting here. A process
    that runs `grace` seconds past its time limit is replaced. Projects share
    them by `FairShare`, which `lead` is for.
    """

    def __init__(
        self,
        size: int,
        most_callers: int,
        grace: float = 2.0,
        lead: float = 5.0,
    ) -> None:
        self._grace = grace
        self._places = threading.Semaphore(most_callers)
        self._fair_share = FairShare(size, lead)
        self._supervisors = futures.ThreadPoolExecutor(size, "bayplan-search")
        self._all = [_Worker() for _ in range(size)]
        # The most recently used comes first, so that few are ever started.
        self._idle: queue.LifoQueue[_Worker] = queue.LifoQueue()
        for each in self._all:
            self._idle.put(each)

    def run(
        self,
        search: Callable[[_Input, Budget], _Result],
        problem: _Input,
        budget: Budget,
        project: str = NO_PROJECT,
    ) -> _Result:
        """Return a search's result, or raise OutOfTime."""
        budget.check()
        deadline = time.monotonic() + budget.left
        job = pickle.dumps((search, problem, deadline))
        if not self._places.acquire(blocking=False):
            raise CutShort(_BUSY)
        try:
            if (grant := self._fair_share.take(project, deadline)) is None:
                raise CutShort(_BUSY)
            future = self._supervisors.submit(
                self._supervise, grant, job, deadline
            )
            result: _Result = future.result(deadline - time.monotonic())
            return result
        except TimeoutError:
            raise OutOfTime from None
        finally:
            self._places.release()

    def close(self) -> None:
        self._supervisors.shutdown(wait=False)
        for each in self._all:
            each.retire()

    def _supervise(self, grant: Grant, job: bytes, deadline: float) -> Any:
        chosen = self._idle.get()
        grant.stop = chosen.interrupt
        try:
            result, error = chosen.ask(job, deadline + self._grace)
        except (OSError, EOFError, pickle.UnpicklingError) as fault:
            status = chosen.end()
            if grant.cut:
                LOG.info("A search of %s has given way", grant.project)
                raise CutShort(_BUSY) from None
            LOG.warning(
                "Replacing a search's process (exit status %s): %r",
                status,
                fault,
            )
            raise CutShort(_FAILED) from None
        finally:
            # In this order, or it could be interrupted during the next search.
            self._fair_share.give_back(grant)
            self._idle.put(chosen)
        if error:
            raise error
        return result


class Offload:
    """Runs one budget's searches, and notes why one was cut short."""

    def __init__(self, workers: Workers, project: str) -> None:
        self.undecided: UndecidedReason | None = None
        self._workers, self._project = workers, project

    def __call__(
        self,
        search: Callable[[_Input, Budget], _Result],
        problem: _Input,
        budget: Budget,
    ) -> _Result:
        try:
            return self._workers.run(search, problem, budget, self._project)
        except CutShort as cut:
            self.undecided = cut.undecided
            raise


class _Worker:
    """One worker process. Any thread may retire it; only one may use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._retired = False
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None
        self._running = None

    def ask(self, job: bytes, until: float) -> Any:
        channel = self._channel()
        channel.settimeout(max(until - time.monotonic(), 0.001))
        channel.sendall(job)
        channel.settimeout(max(until - time.monotonic(), 0.001))
        with channel.makefile("rb") as answer:
            return pickle.load(answer)

    def end(self) -> int | None:
        """End the process, if there is one, and return its exit status."""
        with self._lock:
            running, self._running = self._running, None
        if running is None:
            return None
        process, channel = running
        with process, channel:
            process.kill()
        return process.returncode

    def interrupt(self) -> None:
        """Make `ask` fail, if it is under way."""
        with self._lock:
            if self._running:
                self._running[0].kill()

    def retire(self) -> None:
        with self._lock:
            self._retired = True
        self.end()

    def _channel(self) -> socket.socket:
        if (running := self._running) and running[0].poll() is not None:
            self.end()
        with self._lock:
            if self._retired:
                raise ConnectionError("the engine is stopping")
            self._running = self._running or _start()
            return self._running[1]


def _start() -> tuple[subprocess.Popen[bytes], socket.socket]:
    # A new interpreter: a fork would inherit locks that other threads hold.
    ours, theirs = socket.socketpair()
    with theirs, contextlib.ExitStack() as undo:
        undo.enter_context(ours)
        process = subprocess.Popen(
            [sys.executable, "-Pm", worker.__name__, str(theirs.fileno())],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            stdin=subprocess.PIPE,
            pass_fds=[theirs.fileno()],
        )
        undo.pop_all()
    return process, ours
