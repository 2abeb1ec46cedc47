"""Commands that carry a plan out, and those that steer it."""

import abc
import argparse
from typing import TYPE_CHECKING

from bayplan.cli import base, following, requests
from bayplan.cli.base import Exit
from bayplan.formats import Doc, fields, loading, manifest, saved
from bayplan.formats.text import plans, runs
from bayplan.model.deployment import OnFailure
from bayplan.model.errors import InvalidInput

if TYPE_CHECKING:
    from bayplan.cli.remote import Engine


class _Following(base.Command):
    def see_through(
        self, args: argparse.Namespace, engine: "Engine", doc: Doc, aim: str
    ) -> Exit:
        """Show a plan, wait for its run, and show how that ended."""
        status = requests.EXITS[doc["outcome"]]
        as_text = args.format == "text"
        if as_text and aim == "completed":
            self.say(plans.plan(doc))
        if doc["run"]:
            run, status = following.follow(
                self.app, engine, args, doc["run"], aim
            )
            doc = doc | {"run": run}
        lines = [
            *(runs.run(doc["run"]) if doc["run"] else ()),
            f"changed: {str(doc['changed']).lower()}",
        ]
        self.show(args, doc, lambda _: lines)
        return status


class Apply(_Following):
    """Bring a deployment to its manifest, or back to where it was."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        requests.add_manifest(parser)
        base.add_project(parser)
        parser.add_argument(
            "--check",
            action="store_true",
            help="say what would be done, and whether it could; do none of it",
        )
        parser.add_argument(
            "--plan",
            metavar="SAVED",
            help="do just what 'bayplan plan -f json' wrote, if not stale",
        )
        parser.add_argument(
            "--on-failure",
            type=str.lower,
            choices=[each.value for each in OnFailure],
            help="what to do when a step fails (default: the manifest's)",
        )
        requests.add_intent(parser)
        following.add_waiting(parser)
        requests.add_time_limit(parser)
        requests.add_key(parser)

    def take_action(self, args: argparse.Namespace) -> Exit:
        if args.file == args.plan == loading.STDIN:
            raise InvalidInput("only one file can be standard input")
        file, deployment = requests.read(args.file)
        plan = None if args.plan is None else _saved_plan(args.plan)
        with self.engine() as engine:
            with (
                file.blamed(),
                requests.repeatable(None if args.check else args.key),
            ):
                doc = engine.client.apply(
                    engine.context,
                    manifest.write_to_apply(deployment),
                    key=args.key,
                    project=base.own_project(args),
                    time_limit=args.time_limit,
                    plan=plan,
                    check=args.check,
                    on_failure=args.on_failure,
                    **requests.intent(args),
                )
            return self.see_through(args, engine, dict(doc), "completed")


def _saved_plan(path: str) -> Doc:
    file = loading.open_file(path, loading.SNAPSHOT_LIMITS)
    with file.blamed():
        saved.read(file.doc, file.name)
    assert isinstance(file.doc, dict)
    return file.doc


def _add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "plan", metavar="PLAN", help="a plan's id, or its deployment's name"
    )
    base.add_format(parser)
    base.add_project(parser)


class Rollback(_Following):
    """Undo a deployment's latest plan, whether or not it has ended."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_run(parser)
        requests.add_intent(parser, requests=False)
        following.add_waiting(parser)
        requests.add_time_limit(parser)
        requests.add_key(parser)

    def take_action(self, args: argparse.Namespace) -> Exit:
        with self.engine() as engine:
            plan_id = engine.find_run(args.plan, base.own_project(args))
            with requests.repeatable(args.key):
                doc = engine.client.rollback(
                    engine.context,
                    plan_id,
                    key=args.key,
                    time_limit=args.time_limit,
                    force=args.force,
                    skip_drain=args.skip_drain,
                )
            # A plan that had completed is undone by a new one.
            aim = "rolled-back" if doc["id"] == plan_id else "completed"
            return self.see_through(args, engine, dict(doc), aim)


class _Steering(base.Command):
    aim = "completed"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_run(parser)
        following.add_waiting(parser)
        requests.add_key(parser)

    def take_action(self, args: argparse.Namespace) -> Exit:
        with self.engine() as engine:
            plan_id = engine.find_run(args.plan, base.own_project(args))
            run = self.steer(engine, plan_id, args)
            run, status = following.follow(
                self.app, engine, args, run, self.aim
            )
        self.show(args, run, runs.run)
        return status

    @abc.abstractmethod
    def steer(
        self, engine: "Engine", plan_id: str, args: argparse.Namespace
    ) -> Doc:
        """Make the call, and return the run's summary."""


class Wait(_Steering):
    """Follow a plan that is being carried out, until it ends or pauses."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_run(parser)
        following.add_waiting(parser, optional=False)

    def steer(
        self, engine: "Engine", plan_id: str, args: argparse.Namespace
    ) -> Doc:
        return dict(engine.client.get_run(engine.context, plan_id))


class Cancel(_Steering):
    """Stop a plan once the steps under way have ended. Nothing is undone."""

    aim = "cancelled"

    def steer(
        self, engine: "Engine", plan_id: str, args: argparse.Namespace
    ) -> Doc:
        with requests.repeatable(args.key):
            return dict(
                engine.client.cancel(engine.context, plan_id, key=args.key)
            )


class Resume(_Steering):
    """Go on with a paused plan, from the steps that failed."""

    def steer(
        self, engine: "Engine", plan_id: str, args: argparse.Namespace
    ) -> Doc:
        with requests.repeatable(args.key):
            return dict(
                engine.client.resume(engine.context, plan_id, key=args.key)
            )


class Acknowledge(base.Command):
    """Answer a drain notice: its server may now be stopped."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_run(parser)
        parser.add_argument(
            "step",
            metavar="STEP",
            type=base.checked(fields.whole(1)),
            help="the id of the drain step",
        )
        requests.add_key(parser)

    def take_action(self, args: argparse.Namespace) -> None:
        with self.engine() as engine, requests.repeatable(args.key):
            plan_id = engine.find_run(args.plan, base.own_project(args))
            run = engine.client.acknowledge_drain(
                engine.context, plan_id, args.step, key=args.key
            )
        self.show(args, run, runs.run)
