"""The command that prints events as they arrive."""

import argparse
import contextlib
import itertools
import json
import time
from collections.abc import Generator

from bayplan.cli import base
from bayplan.formats import Doc, fields
from bayplan.formats.text import listings
from bayplan.model.errors import Unavailable

_RETRY_SECONDS = 2


class Watch(base.Command):
    """Print the engine's events as they arrive, one to a line."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        base.add_format(parser)
        parser.add_argument(
            "--count",
            metavar="N",
            type=base.checked(fields.whole(1)),
            help="stop after this many (default: at Ctrl-C)",
        )

    def take_action(self, args: argparse.Namespace) -> None:
        line = json.dumps if args.format == "json" else listings.event
        self._last: int | None = None
        with contextlib.closing(self._events_with_reconnect()) as events:
            for event in itertools.islice(events, args.count):
                self.say([line(event)])

    def _events_with_reconnect(self) -> Generator[Doc, None, None]:
        while True:
            self._connected = False
            try:
                yield from self._events()
            except Unavailable as error:
                if self._last is None:
                    raise
                if self._connected:
                    base.tell(self.app, f"{error}; trying again")
            time.sleep(_RETRY_SECONDS)

    def _events(self) -> Generator[Doc, None, None]:
        """Yield what was missed since the last event, then what arrives."""
        with contextlib.ExitStack() as stack:
            with self.engine() as engine:
                # Bind the queue first, so that no event is missed in between.
                arrivals = stack.enter_context(engine.events())
                missed = {}
                if self._last is None:
                    self._last = engine.status["last_sequence"]
                else:
                    missed = engine.events_after(self._last)
            self._connected = True
            base.tell(self.app, f"watching region {engine.conf.region}")
            new = (e for e in arrivals if e["message_id"] not in missed)
            for event in itertools.chain(missed.values(), new):
                self._last = max(self._last, event["sequence"])
                yield event
