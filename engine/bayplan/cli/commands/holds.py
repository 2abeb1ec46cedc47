"""Commands that hold room and release it."""

import argparse

from bayplan.cli import base, plan_requests, progress
from bayplan.cli.base import Exit
from bayplan.formats import manifest
from bayplan.formats.text import listings, plans, runs


class Reserve(base.Command):
    """Plan a deployment and hold its room."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        plan_requests.add_manifest(parser)
        base.add_project(parser)
        plan_requests.add_time_limit(parser)
        plan_requests.add_key(parser)
        parser.add_argument(
            "--ttl",
            metavar="S",
            type=base.checked(plan_requests.seconds),
            help="seconds until the hold expires (default: the engine's)",
        )
        plan_requests.add_wait_for_room(parser)
        progress.add_waiting(parser)

    def take_action(self, args: argparse.Namespace) -> Exit:
        file, deployment = plan_requests.read(args.file)
        with self.engine() as engine:
            with file.blamed(), plan_requests.repeatable(args.key):
                answer = engine.client.reserve(
                    engine.context,
                    manifest.write(deployment),
                    key=args.key,
                    project=base.own_project(args),
                    ttl=args.ttl,
                    time_limit=args.time_limit,
                    wait_for_room=args.wait_for_room,
                )
            doc = progress.await_room(self.app, engine, args, dict(answer))
        run = doc.get("run")
        self.show(
            args,
            doc,
            lambda _: [*plans.plan(doc), *(runs.run(run) if run else ())],
        )
        waits = run and not run["ended"]
        return Exit.UNDECIDED if waits else plan_requests.EXITS[doc["outcome"]]


class Release(base.Command):
    """Release a hold, and free its room."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        base.add_hold(parser)
        base.add_format(parser)
        base.add_project(parser)
        plan_requests.add_key(parser)

    def take_action(self, args: argparse.Namespace) -> None:
        with self.engine() as engine:
            hold = engine.find_hold(args.hold, base.own_project(args))
            with plan_requests.repeatable(args.key):
                doc = engine.client.release(
                    engine.context, hold["id"], key=args.key
                )
        self.show(args, doc, listings.ended_hold)
