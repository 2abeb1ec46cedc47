"""Settings of the interpreter, for a process that the engine has to itself."""

import gc
import sys


def tune() -> None:
    # A call passes through several threads, and each waits this long for
    # Python's lock while another computes.
    sys.setswitchinterval(0.001)
    # What a request allocates is nearly all freed before it ends.
    gc.set_threshold(20_000)


def keep_for_good() -> None:
    """Spare the collector from walking the whole cloud again and again."""
    # What an earlier term left behind was frozen too.
    gc.unfreeze()
    gc.collect()
    gc.freeze()
