"""The program that runs an engine's hard searches, one at a time."""

import contextlib
import os
import pickle
import signal
import socket
import sys
import threading
import time
import traceback
from typing import BinaryIO

from bayplan.planner.budget import Budget, OutOfTime

NICENESS = 10


def main(descriptor: int) -> None:
    # Before any thread starts, since each has a priority of its own.
    os.nice(NICENESS)
    # A stopping engine first answers the calls that are under way.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with_the_engine, daemon=True).start()
    channel = socket.socket(fileno=descriptor)
    with channel.makefile("rb") as jobs, contextlib.suppress(OSError):
        while jobs.peek(1):
            channel.sendall(_answer(jobs))


def _answer(jobs: BinaryIO) -> bytes:
    """Do the next job, and give its result or its error."""
    search, problem, deadline = pickle.load(jobs)
    try:
        budget = Budget(deadline - time.monotonic(), time.monotonic)
        return pickle.dumps((search(problem, budget), None))
    except OutOfTime:
        return pickle.dumps((None, OutOfTime()))
    except MemoryError:
        raise
    except Exception:
        return pickle.dumps((None, RuntimeError(traceback.format_exc())))


def _end_with_the_engine() -> None:
    """Exit when the engine dies, which closes our standard input."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    main(int(sys.argv[1]))
