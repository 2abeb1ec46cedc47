"""The command that prints events as they arrive."""

import argparse
import contextlib
import itertools
import json

from bayplan.cli import base
from bayplan.formats import fields
from bayplan.formats.text import listings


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
        with contextlib.ExitStack() as stack:
            with self.engine() as engine:
                events = stack.enter_context(engine.events())
            base.tell(self.app, f"watching region {engine.conf.region}")
            for event in itertools.islice(events, args.count):
                self.say([line(event)])
