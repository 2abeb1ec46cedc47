"""Waiting for a run, and telling of its steps as they go."""

import argparse
import math
import time
from typing import TYPE_CHECKING

from cliff import app

from bayplan.cli import base, requests
from bayplan.cli.base import Exit
from bayplan.formats import Doc
from bayplan.formats.text import runs
from bayplan.model.errors import Unavailable

if TYPE_CHECKING:
    from bayplan.cli.remote import Engine

# In seconds.
_POLL = 0.5
# How long an engine may be away, as when it restarts, before we give up.
_PATIENCE = 300.0


def add_waiting(
    parser: argparse.ArgumentParser, optional: bool = True
) -> None:
    how = parser.add_mutually_exclusive_group()
    how.add_argument(
        "--timeout",
        metavar="S",
        type=base.checked(requests.seconds),
        help="stop waiting after this long; the plan goes on (default: wait)",
    )
    parser.set_defaults(no_wait=False)
    if optional:
        how.add_argument(
            "--no-wait",
            action="store_true",
            help="return as soon as the engine has taken the request",
        )


def follow(
    application: app.App,
    engine: "Engine",
    args: argparse.Namespace,
    run: Doc,
    aim: str = "completed",
) -> tuple[Doc, Exit]:
    """Return the run's last summary, and OK if it has the status aimed at."""
    if args.no_wait:
        return run, Exit.OK
    deadline = time.monotonic() + (args.timeout or math.inf)
    goes_on = f"plan {run['id']} goes on; see 'bayplan wait' and 'cancel'"
    revision, heard = 0, time.monotonic()
    told: dict[int, str] = {}
    try:
        while True:
            try:
                news = engine.client.get_run(
                    engine.context, run["id"], after=revision
                )
            except Unavailable as error:
                if time.monotonic() - heard > _PATIENCE:
                    raise Unavailable(f"{error}; {goes_on}") from None
                base.tell(application, f"{error}; trying again")
            else:
                run, heard = dict(news), time.monotonic()
                revision = run.pop("revision")
                for step in run.pop("steps"):
                    # A step also changes when it notes how far it has come.
                    new = told.get(step["id"]) != step["status"]
                    told[step["id"]] = step["status"]
                    if new and (line := runs.step(step, run["progress"])):
                        print(line, file=application.stderr, flush=True)
                if run["ended"] or run["status"] == "paused":
                    reached = run["status"] == aim
                    return run, Exit.OK if reached else Exit.FAILED
            if time.monotonic() >= deadline:
                base.tell(application, f"waited {args.timeout:g} s; {goes_on}")
                return run, Exit.UNDECIDED
            time.sleep(_POLL)
    except KeyboardInterrupt:
        base.tell(application, goes_on)
        raise
