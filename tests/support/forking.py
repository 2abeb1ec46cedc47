"""Runs a program in a fork of a process that has imported Bayplan already.

Importing takes most of a command's time, and the tests run hundreds.
"""

import importlib.metadata
import multiprocessing.connection
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__, "tests.support.preloaded"])
# Starting one process polls the others, and a status can be read only once.
_STATUSES = threading.Lock()


def _python_options(environment):
    return {k: v for k, v in environment.items() if k.startswith("PYTHON")}


_USUAL_OPTIONS = _python_options(os.environ)


class _Fork:
    """As much of subprocess.Popen as the tests need."""

    def __init__(self, *arguments):
        self.args = arguments[0]
        self._child = _CONTEXT.Process(target=_main, args=arguments)
        with _STATUSES:
            self._child.start()
        self.pid = self._child.pid

    def poll(self):
        with _STATUSES:
            return self._child.exitcode

    def wait(self, timeout=None):
        multiprocessing.connection.wait([self._child.sentinel], timeout)
        if (status := self.poll()) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return status

    def send_signal(self, number):
        if self.poll() is None:
            try:
                os.kill(self.pid, number)
            except ProcessLookupError:
                self.wait()

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def start(argv, out, err, stdin=os.devnull, cwd=None, env=None, fork=True):
    """Start a console script or `python -m`. The streams are files' paths."""
    argv, env = list(map(str, argv)), dict(env or os.environ)
    # Only a new interpreter would heed other options.
    if fork and _python_options(env) == _USUAL_OPTIONS:
        return _Fork(argv, (stdin, out, err), cwd, env)
    argv[0] = Path(sys.executable).parent / argv[0]
    with open(stdin) as i, open(out, "a") as o, open(err, "a") as e:
        return subprocess.Popen(
            argv, stdin=i, stdout=o, stderr=e, cwd=cwd, env=env
        )


def run(*argv, stdin="", timeout=120, **how):
    with tempfile.TemporaryDirectory() as folder:
        given, out, err = (Path(folder, name) for name in ("in", "out", "err"))
        given.write_text(stdin)
        child = start(argv, out, err, given, **how)
        try:
            status = child.wait(timeout)
        finally:
            child.kill()
            child.wait()
        return subprocess.CompletedProcess(
            argv, status, out.read_text(), err.read_text()
        )


def _main(argv, streams, cwd, environment):
    appending = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    for number, path in enumerate(streams):
        os.dup2(os.open(path, appending if number else os.O_RDONLY), number)
    sys.stdin = os.fdopen(0)
    os.chdir(cwd or os.curdir)
    os.environ.clear()
    os.environ.update(environment)
    if argv[:2] == [sys.executable, "-m"]:
        sys.argv = argv[2:]
        runpy.run_module(argv[2], run_name="__main__")
    else:
        sys.argv = argv
        scripts = importlib.metadata.distribution("bayplan").entry_points
        sys.exit(scripts[Path(argv[0]).name].load()())
