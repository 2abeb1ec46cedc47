"""Searches for a worker to run, in a module that is quick to import."""

import os
import signal
import time


def whereabouts(problem, budget):
    return problem, os.getpid(), os.nice(0), budget.left


def endless(problem, budget):
    while True:
        budget.check()
        time.sleep(0.01)


def until_removed(path, budget):
    """Write the process's id to a file, and ignore the budget."""
    path.with_suffix(".new").write_text(str(os.getpid()))
    path.with_suffix(".new").rename(path)
    while path.exists():
        time.sleep(0.01)


def crash(problem, budget):
    os.kill(os.getpid(), signal.SIGKILL)


def mistake(problem, budget):
    raise KeyError("no such domain")
