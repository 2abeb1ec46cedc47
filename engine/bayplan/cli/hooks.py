"""Runs the operator's command for each host that awaits its maintenance."""

import argparse
import fcntl
import hashlib
import os
import pathlib
import subprocess
import sys
import time
import uuid
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from cliff import app

from bayplan.cli import base
from bayplan.formats import Doc, fields
from bayplan.model.errors import Conflict, InvalidInput, Unavailable

if TYPE_CHECKING:
    from bayplan.cli.remote import Engine

_POLL = 0.1
# Each command keeps a file open here, and the usual limit is 1,024.
_MOST_AT_ONCE = 900
# With this revision, `get_run` returns no steps.
_LAST_REVISION = 2**31 - 1


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--run",
        metavar="COMMAND",
        type=base.checked(_command),
        help="maintain each empty host with this shell command, which gets "
        "the host as $BAYPLAN_HOST, and acknowledge its exit status",
    )


def require_waiting(args: argparse.Namespace) -> None:
    if args.run and args.no_wait:
        raise InvalidInput("--run has to wait, so it cannot have --no-wait")
    # Find out now, and not once a host has been emptied.
    if args.run and (lock := _lock("")):
        lock.close()


def _command(text: object) -> str:
    # It would succeed, and every host would count as maintained.
    if not str(text).strip():
        raise fields.FieldError("expected a command")
    return str(text)


class _Hook(NamedTuple):
    step: Doc
    process: "subprocess.Popen[bytes]"
    key: str
    lock: BinaryIO


def _lock(host: str) -> BinaryIO | None:
    """Take this user's lock on a host, unless another command has it."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = pathlib.Path(cache, "bayplan", "hosts")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / hashlib.sha256(host.encode()).hexdigest()).open("ab")
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.close()
            return None
    except OSError as error:
        raise InvalidInput(
            f"--run cannot keep its locks in {folder} ({error.strerror}): set "
            "XDG_CACHE_HOME to a directory that you can write"
        ) from None
    return lock


def _notices(run: Mapping[str, Any]) -> list[Doc]:
    steps = run["waiting_steps"]
    return [s for s in steps if s["action"] == "maintain" and "deadline" in s]


class Hooks:
    """Each notice gets one process. None is killed: it may be flashing."""

    def __init__(
        self,
        application: app.App,
        engine: "Engine",
        plan_id: str,
        command: str | None,
    ) -> None:
        self._app, self._engine = application, engine
        self._plan_id, self._command = plan_id, command
        # The steps whose commands were started, and were found locked.
        self._seen: set[int] = set()
        self._locked: set[int] = set()
        self._running: dict[str, _Hook] = {}

    def serve(self, run: Doc) -> None:
        """Answer for the commands that have ended, and start those due."""
        self._answer()
        due: list[tuple[Doc, BinaryIO]] = []
        for step in _notices(run) if self._command else ():
            number, host = step["id"], step["host"]
            if number in self._seen or host in self._running:
                continue
            if len(self._running) + len(due) >= _MOST_AT_ONCE:
                break
            if lock := _lock(host):
                due.append((step, lock))
            elif number not in self._locked:
                self._locked.add(number)
                base.tell(self._app, f"{host}: waiting for an earlier command")
        # The lock's last owner may have answered since the run was read.
        waiting = self._still_waiting() if due else set()
        for step, lock in due:
            if step["id"] in waiting:
                self._seen.add(step["id"])
                self._running[step["host"]] = self._start(step, lock)
            else:
                lock.close()

    def _still_waiting(self) -> set[int]:
        try:
            now = self._engine.client.get_run(
                self._engine.context, self._plan_id, after=_LAST_REVISION
            )
        except Unavailable:
            return set()
        return {step["id"] for step in _notices(now)}

    def finish(self) -> None:
        """Wait for the commands that are running, and answer once more."""
        if self._running:
            names = ", ".join(sorted(self._running))
            base.tell(self._app, f"waiting for the command to end on {names}")
        while any(h.process.poll() is None for h in self._running.values()):
            time.sleep(_POLL)
            self._answer()
        self._answer()
        for host, hook in self._running.items():
            base.tell(
                self._app,
                f"{host}: the command ended with status "
                f"{hook.process.returncode}, but the engine was not told",
            )

    def _start(self, step: Doc, lock: BinaryIO) -> _Hook:
        assert self._command
        names = {"BAYPLAN_HOST": step["host"], "BAYPLAN_PLAN": self._plan_id}
        process = subprocess.Popen(
            ["/bin/sh", "-c", self._command, "bayplan", step["host"]],
            env=os.environ | names,
            stdin=subprocess.DEVNULL,
            # Standard output is for the result, which may be JSON.
            stdout=sys.__stderr__,
            # The host stays locked even if this process is killed.
            pass_fds=[lock.fileno()],
        )
        return _Hook(step, process, str(uuid.uuid4()), lock)

    def _answer(self) -> None:
        for host, (step, process, key, lock) in list(self._running.items()):
            if (status := process.poll()) is None:
                continue
            error = f"the command exited with status {status}"
            if status < 0:
                error = f"the command was killed by signal {-status}"
            try:
                self._engine.client.acknowledge_drain(
                    self._engine.context,
                    self._plan_id,
                    step["id"],
                    key=key,
                    error=error if status else None,
                )
            except Unavailable:
                return
            except Conflict as late:
                base.tell(self._app, f"{host}: {late}")
            del self._running[host]
            # A daemon that the command left behind still has the file open.
            fcntl.flock(lock, fcntl.LOCK_UN)
            lock.close()
