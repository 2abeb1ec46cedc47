"""What commands that change something share: consent, progress, the end."""

import argparse
import contextlib
import os
import uuid
from collections.abc import Callable, Iterable
from typing import Any

from bayplanclient import errors, files
from bayplanclient.errors import Doc
from bayplanclient.osc import base
from bayplanclient.osc.base import Exit

_QUESTION = "Go ahead? Type yes to agree: "
_LONGEST_ANSWER = 4096
# In seconds.
_POLL = 0.5


def terminal(command: base.Command, args: argparse.Namespace) -> int | None:
    """Return where to ask for consent, or None if nobody is to be asked."""
    if getattr(args, "yes", True):
        return None
    streams = [command.app.stdin]
    if files.STDIN in (getattr(args, n, None) for n in ("file", "saved")):
        # Standard input is a document, so look for a terminal on stderr.
        streams.append(command.app.stderr)
    return next((s.fileno() for s in streams if s and s.isatty()), None)


def confirm(
    command: base.Command, keyboard: int, lines: Iterable[str]
) -> None:
    """Show the lines, and raise Declined unless the answer is yes."""
    stderr = command.app.stderr
    text = "\n".join([*map(base.escaped, lines), "", _QUESTION])
    print(text, end="", file=stderr, flush=True)
    if not stderr.isatty():
        # Prompt on the terminal too, or the command would seem to hang.
        with (
            contextlib.suppress(OSError),
            open(keyboard, "w", closefd=False) as screen,
        ):
            screen.write(text)
    answer = os.read(keyboard, _LONGEST_ANSWER)
    if not answer.endswith(b"\n"):
        print(file=stderr)
    if answer.strip().lower() not in (b"yes", b"y"):
        raise base.Declined("not agreed to, so nothing was changed")


def summary(run: Doc) -> Doc:
    """Drop a run's steps, and have its advice name this client's command."""
    text = [
        line.replace("bayplan resume", "openstack bayplan run resume")
        for line in run["text"]
    ]
    dropped = "steps", "revision"
    return {k: v for k, v in run.items() if k not in dropped} | {"text": text}


def _ending(run: Doc, expected: str) -> Exit:
    failure = run["failure"]
    fell_short = (
        expected == "completed"
        and run["remaining"]
        and run["status"] in ("completed", "failed")
        and not (failure and failure["step"])
    )
    if run["status"] == "expired" or fell_short:
        return Exit.REFUSED
    return Exit.OK if run["status"] in (expected, "placed") else Exit.FAILED


class Change(base.ShowOne):
    # The steps of the plan that is on the screen already.
    _shown: list[Doc] | None = None

    def request(
        self,
        args: argparse.Namespace,
        method: Callable[..., Doc],
        *positional: Any,
        **named: Any,
    ) -> Doc:
        """Make the call, again and again until it needs no more consent."""
        keyboard = terminal(self, args)
        # A call that lacks consent has no effect, so its key can be reused.
        named = {"key": str(uuid.uuid4()), "with_text": True} | named
        if keyboard is not None:
            named["consent"] = []
        while True:
            try:
                return method(*positional, **named)
            except errors.NotPlanned as refusal:
                return refusal.plan
            except errors.ConsentRequired as needed:
                if keyboard is None:
                    raise
                if named["consent"]:
                    self.tell("the plan has changed since it was shown")
                confirm(self, keyboard, needed.document["text"])
                named["consent"] = [each["id"] for each in needed.impacts]
                if self.app.stdout.isatty():
                    plan = needed.document.get("plan")
                    self._shown = plan and plan["steps"]

    def follow(
        self,
        args: argparse.Namespace,
        plan_id: str,
        expected: str = "completed",
        after: int = 0,
    ) -> Doc:
        """Print a run's steps as they change, and return its last summary."""
        if getattr(args, "no_wait", False):
            return summary(self.client.get_run(plan_id, with_text=True))
        goes_on = (
            f"plan {plan_id} goes on; see 'openstack bayplan run wait' and "
            "'cancel'"
        )
        printed: dict[int, tuple[str, str | None]] = {}
        behind = None
        try:
            for run in self.client.follow_run(
                plan_id, _POLL, args.timeout, after, with_text=True
            ):
                if (ahead := run.get("queued_behind")) and ahead != behind:
                    self.tell(f"waiting for plan {ahead} to end")
                    behind = ahead
                for step in run["steps"]:
                    # A step also changes when it notes how far it has come.
                    state = step["status"], step.get("awaits")
                    if printed.get(step["id"]) != state and step["text"]:
                        self.note(step["text"])
                    printed[step["id"]] = state
        except KeyboardInterrupt:
            self.tell(goes_on)
            raise
        if run["at_rest"]:
            self.status = _ending(run, expected)
        else:
            self.tell(f"waited {args.timeout:g} s; {goes_on}")
            self.status = Exit.UNDECIDED
        return summary(run)

    def await_room(self, args: argparse.Namespace, plan: Doc) -> Doc:
        """Return the plan that places a waiting request, or else its own."""
        self.judged(plan)
        if not (run := plan.get("run")) or not run["waits_until"]:
            return plan
        if not args.no_wait:
            self.tell(f"no room yet; waiting until {run['waits_until']}")
        run = self.follow(args, run["id"])
        if run["placed_as"] is None:
            self.status = Exit.REFUSED if run["ended"] else Exit.UNDECIDED
            return plan | {"run": run}
        placed = self.client.get_plan(run["placed_as"], with_text=True)
        runs = placed["steps"] and not placed["hold"]
        started = self.client.get_run(placed["id"]) if runs else None
        return self.judged(placed) | {"run": started}

    def carry_out(
        self,
        args: argparse.Namespace,
        plan: Doc,
        expected: str = "completed",
        after: int = 0,
    ) -> Doc:
        """Show a plan, wait for its run, and say how that ended."""
        plan = self.await_room(args, plan)
        fresh = expected == "completed" and plan["steps"] != self._shown
        if args.as_text and fresh:
            self.say(plan["text"])
        run, changed = plan.get("run"), plan.get("changed", True)
        if run and not run["waits_until"]:
            run = self.follow(args, run["id"], expected, after)
            undone = run["status"] == "rolled-back" and not run["not_undone"]
            changed = (changed or bool(run["purpose"])) and not undone
        text = [*(run.pop("text") if run else ())]
        text.append(f"changed: {str(changed).lower()}")
        return plan | {"run": run, "changed": changed, "text": text}
