"""Asks for confirmation before data is lost or servers stop."""

import argparse
import contextlib
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TextIO

from cliff import app

from bayplan.cli import base
from bayplan.formats import Doc, loading
from bayplan.formats.text import consent
from bayplan.model.errors import ConsentRequired

_QUESTION = "Go ahead? Type yes to agree: "
_LONGEST_ANSWER = 4096


def add_yes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-y",
        "--yes",
        action="store_true",
        help="at a terminal, do not ask before losing data or causing "
        "downtime",
    )


class Prompt:
    """With --yes, or with no terminal, it asks nothing and agrees to all."""

    def __init__(self, application: app.App, args: argparse.Namespace) -> None:
        self._app = application
        self._terminal = None if args.yes else _terminal(application, args)
        # The plan that was last shown.
        self.shown: Doc | None = None

    @property
    def asks(self) -> bool:
        return self._terminal is not None

    def call(self, method: Callable[..., Mapping[str, Any]]) -> Doc:
        """Call with `consent`, until the engine's plan needs no more of it.

        A call that lacks consent has no effect, and its key can be reused.
        """
        if not self.asks:
            return dict(method(consent=None))
        agreed: list[str] = []
        while True:
            try:
                return dict(method(consent=agreed))
            except ConsentRequired as needed:
                self.shown, impacts = needed.plan, needed.impacts
            if agreed:
                base.tell(self._app, "the plan has changed since it was shown")
            self.confirm(consent.question(self.shown, impacts))
            agreed = [each["id"] for each in impacts]

    def confirm(self, lines: Iterable[str]) -> None:
        """Show the lines, and raise Declined unless the answer is yes."""
        assert self._terminal is not None
        text = "\n".join([*lines, "", _QUESTION])
        print(text, end="", file=self._app.stderr, flush=True)
        if not self._app.stderr.isatty():
            # Prompt on the terminal too, or the command would seem to hang.
            with (
                contextlib.suppress(OSError),
                open(self._terminal, "w", closefd=False) as screen,
            ):
                screen.write(text)
        answer = os.read(self._terminal, _LONGEST_ANSWER)
        if not answer.endswith(b"\n"):
            print(file=self._app.stderr)
        if answer.strip().lower() not in (b"yes", b"y"):
            raise base.Declined("not agreed to, so nothing was changed")


def _terminal(application: app.App, args: argparse.Namespace) -> int | None:
    streams: list[TextIO | None] = [application.stdin]
    if loading.STDIN in (
        getattr(args, name, None) for name in ("file", "plan")
    ):
        # Standard input is a document, so look for a terminal on stderr.
        streams.append(application.stderr)
    return next((s.fileno() for s in streams if s and s.isatty()), None)
