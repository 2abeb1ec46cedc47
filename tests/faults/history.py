"""What happened in a trial: one JSON object a line, in order of time.

Each has its ``kind``, and the time ``at`` which it was written.

=========== ==================================================================
``setup``   The seed, the kind of queue, and the cloud's hosts and flavors
``fault``   One that ``began`` and is over, and how long ``recovery`` took
``call``    One try of a call with a key, and its ``answer`` or ``error``
``boot``    A caller is about to boot a server in a slot of its hold
``told``    A caller has been told that a run has ended
``stall``   Somebody has waited in vain
``exit``    An engine has ended unasked
``heard``   An event came over the bus
``look``    The ``cloud`` as it was at some instant since the look ``began``;
            null if it is as at the last look
``stored``  At the end: an event that the engine has on record
``final``   At the end: the holds and the held room that the engine admits to
=========== ==================================================================
"""

import contextlib
import json
import threading
import time

from tests.faults.waiting import Stalled


class History:
    """Each line is written at once, so a trial that dies leaves its story."""

    def __init__(self, path):
        self._file = path.open("w", buffering=1)
        self._lock = threading.Lock()

    def add(self, kind, **facts):
        with self._lock:
            if not self._file.closed:
                record = {"kind": kind, "at": time.time(), **facts}
                self._file.write(json.dumps(record) + "\n")

    @contextlib.contextmanager
    def noting_stalls(self):
        try:
            yield
        except Stalled as stall:
            self.add("stall", what=str(stall))

    def close(self):
        with self._lock:
            self._file.close()


def read(path):
    with open(path) as lines:
        return [json.loads(line) for line in lines]
