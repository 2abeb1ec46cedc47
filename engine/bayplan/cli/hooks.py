"""Runs the operator's command for each host that awaits its maintenance."""

import argparse
import os
import subprocess
import sys
import time
import uuid
from typing import TYPE_CHECKING, NamedTuple

from cliff import app

from bayplan.cli import base
from bayplan.formats import Doc, fields
from bayplan.model.errors import Conflict, InvalidInput, Unavailable

if TYPE_CHECKING:
    from bayplan.cli.remote import Engine

_POLL = 0.1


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


def _command(text: object) -> str:
    # It would succeed, and every host would count as maintained.
    if not str(text).strip():
        raise fields.FieldError("expected a command")
    return str(text)


class _Hook(NamedTuple):
    step: Doc
    process: "subprocess.Popen[bytes]"
    key: str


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
        # By step and deadline, since a resumed step gives a new notice.
        self._seen: set[tuple[int, str]] = set()
        self._running: dict[str, _Hook] = {}

    def serve(self, run: Doc) -> None:
        """Answer for the commands that have ended, and start those due."""
        self._answer()
        for step in run["waiting_steps"] if self._command else ():
            notice = step["id"], step.get("deadline")
            new = notice[1] and notice not in self._seen
            if new and step["host"] not in self._running:
                self._seen.add(notice)
                self._running[step["host"]] = self._start(step)

    def finish(self) -> None:
        """Wait for the commands that are running, and answer once more."""
        if self._running:
            names = ", ".join(sorted(self._running))
            base.tell(self._app, f"waiting for the command to end on {names}")
        while any(h.process.poll() is None for h in self._running.values()):
            time.sleep(_POLL)
            self._answer()
        self._answer()

    def _start(self, step: Doc) -> _Hook:
        assert self._command
        names = {"BAYPLAN_HOST": step["host"], "BAYPLAN_PLAN": self._plan_id}
        process = subprocess.Popen(
            ["/bin/sh", "-c", self._command, "bayplan", step["host"]],
            env=os.environ | names,
            stdin=subprocess.DEVNULL,
            # Standard output is for the result, which may be JSON.
            stdout=sys.__stderr__,
        )
        return _Hook(step, process, str(uuid.uuid4()))

    def _answer(self) -> None:
        for host, (step, process, key) in list(self._running.items()):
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
