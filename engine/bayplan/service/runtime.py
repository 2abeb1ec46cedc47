"""Tunes the interpreter, in a process that the engine has to itself."""

import ctypes
import gc
import sys

# A parameter of glibc's mallopt.
_M_ARENA_MAX = -8


def tune() -> None:
    # A call passes through several threads, and each waits this long for
    # Python's lock while another computes.
    sys.setswitchinterval(0.001)
    # What a request allocates is nearly all freed before it ends.
    gc.set_threshold(20_000)
    # glibc gives threads heaps of their own, and each keeps what it frees.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)


def keep_for_good() -> None:
    """Keep the garbage collector from walking the cluster model each time."""
    # What an earlier term left behind was frozen too.
    gc.unfreeze()
    gc.collect()
    gc.freeze()
