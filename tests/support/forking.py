"""Runs a console script in a fork of a process that has imported it already.

Importing takes most of a command's time, and the lab's tests run hundreds.
"""

import importlib.metadata
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [__name__, "bayplan.cli.app", "bayplan.cli.remote", "bayplan.cmd.manage"]
)


def run(program, *words, timeout=120):
    argv = [program, *map(str, words)]
    with tempfile.TemporaryDirectory() as folder:
        streams = Path(folder, "out"), Path(folder, "err")
        child = _CONTEXT.Process(
            target=_main, args=(argv, dict(os.environ), streams)
        )
        child.start()
        child.join(timeout)
        if child.is_alive():
            child.kill()
            raise subprocess.TimeoutExpired(argv, timeout)
        return subprocess.CompletedProcess(
            argv, child.exitcode, *(path.read_text() for path in streams)
        )


def _main(argv, environment, streams):
    for number, path in enumerate(streams, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), number)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = argv
    scripts = importlib.metadata.distribution("bayplan").entry_points
    sys.exit(scripts[argv[0]].load()())
