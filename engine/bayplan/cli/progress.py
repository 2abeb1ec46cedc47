"""Waits for a run, and prints its steps as they change."""

import argparse
from typing import TYPE_CHECKING

from cliff import app

from bayplan.cli import base, hooks, plan_requests
from bayplan.cli.base import Exit
from bayplan.formats import Doc
from bayplan.formats import run as run_format
from bayplan.formats.text import runs
from bayplan.model.errors import Unavailable

if TYPE_CHECKING:
    from bayplan.cli.remote import Engine

# In seconds.
_POLL = 0.5


def add_waiting(
    parser: argparse.ArgumentParser, optional: bool = True
) -> None:
    how = parser.add_mutually_exclusive_group()
    how.add_argument(
        "--timeout",
        metavar="S",
        type=base.checked(plan_requests.seconds),
        help="stop waiting after this long; the plan goes on (default: wait)",
    )
    parser.set_defaults(no_wait=False)
    if optional:
        how.add_argument(
            "--no-wait",
            action="store_true",
            help="return as soon as the engine has taken the request",
        )


def await_room(
    application: app.App, engine: "Engine", args: argparse.Namespace, doc: Doc
) -> Doc:
    """Return the plan that places a waiting request, or else its own."""
    if not (run := doc.get("run")) or not run["waits_until"] or args.no_wait:
        return doc
    base.tell(application, f"no room yet; waiting until {run['waits_until']}")
    run, _ = follow(application, engine, args, run)
    if run["placed_as"] is None:
        return doc | {"run": run}
    placed = dict(engine.client.get_plan(engine.context, run["placed_as"]))
    if placed["hold"] or not placed["steps"]:
        return placed | {"run": None}
    return placed | {
        "run": engine.client.get_run(engine.context, run["placed_as"])
    }


def follow(
    application: app.App,
    engine: "Engine",
    args: argparse.Namespace,
    run: Doc,
    expected: str = "completed",
    after: int = 0,
) -> tuple[Doc, Exit]:
    """Return the run's last summary, and OK if it has the expected status.

    Steps that have not changed since the revision `after` are not printed.
    """
    if args.no_wait:
        return run, Exit.OK
    goes_on = f"plan {run['id']} goes on; see 'bayplan wait' and 'cancel'"
    printed: dict[int, tuple[str, str | None]] = {}
    behind = wave = None
    command = getattr(args, "run", None)
    running = hooks.Hooks(application, engine, run["id"], command)
    try:
        for update in engine.follow(run["id"], _POLL, args.timeout, after):
            if isinstance(update, Unavailable):
                base.tell(application, f"{update}; trying again")
                continue
            run = update
            if (ahead := run.get("queued_behind")) and ahead != behind:
                base.tell(application, f"waiting for plan {ahead} to end")
                behind = ahead
            if (now := runs.campaign(run)) != wave and not run["ended"]:
                print(wave := now, file=application.stderr, flush=True)
            for step in run.pop("steps"):
                # A step also changes when it notes how far it has come.
                state = step["status"], step.get("awaits")
                new = printed.get(step["id"]) != state
                printed[step["id"]] = state
                if new and (line := runs.step(step, run["progress"])):
                    print(line, file=application.stderr, flush=True)
            running.serve(run)
        running.finish()
    except KeyboardInterrupt:
        base.tell(application, goes_on)
        raise
    if not run_format.at_rest(run):
        base.tell(application, f"waited {args.timeout:g} s; {goes_on}")
        return run, Exit.UNDECIDED
    partial = expected == "completed" and _fell_short(run)
    if run["status"] == "expired" or partial:
        return run, Exit.REFUSED
    if run["status"] == "placed":
        return run, Exit.OK
    return run, Exit.OK if run["status"] == expected else Exit.FAILED


def _fell_short(run: Doc) -> bool:
    """Say whether a run left work undone, though no step failed."""
    failure = run["failure"]
    return bool(
        run["remaining"]
        and run["status"] in ("completed", "failed")
        and not (failure and failure["step"])
    )
