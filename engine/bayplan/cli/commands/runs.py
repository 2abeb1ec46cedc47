"""Commands that start a run, and those that follow or control one."""

import abc
import argparse
import contextlib
import functools
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from bayplan.cli import base, consent, hooks, plan_requests, progress
from bayplan.cli.base import Exit
from bayplan.formats import Doc, fields, loading, manifest, saved_plan
from bayplan.formats import run as run_format
from bayplan.formats.text import moves, runs
from bayplan.model.deployment import MAX_SERVERS, OnFailure
from bayplan.model.errors import InvalidInput, NotFound

if TYPE_CHECKING:
    from bayplan.cli.remote import Engine


class RunCommand(base.Command):
    # The steps of the plan that is on the screen already.
    _shown: list[Doc] | None = None

    def with_consent(
        self,
        args: argparse.Namespace,
        method: Callable[..., Mapping[str, Any]],
        *positional: Any,
        **named: Any,
    ) -> Doc:
        """Make a call that carries a plan out, asking first if need be."""
        prompt = consent.Prompt(self.app, args)
        doc = prompt.call(functools.partial(method, *positional, **named))
        if prompt.shown and self.app.stdout.isatty():
            self._shown = prompt.shown["steps"]
        return doc

    def show_and_wait(
        self,
        args: argparse.Namespace,
        engine: "Engine",
        doc: Doc,
        expected: str,
        after: int = 0,
    ) -> Exit:
        """Show a plan, wait for its run, and show how that ended."""
        doc = progress.await_room(self.app, engine, args, doc)
        status = plan_requests.EXITS[doc["outcome"]]
        as_text = args.format == "text"
        if as_text and expected == "completed" and doc["steps"] != self._shown:
            self.say(moves.any_plan(doc))
        if doc["run"] and doc["run"]["waits_until"]:
            status = status if doc["run"]["ended"] else Exit.UNDECIDED
        elif doc["run"]:
            run, ending = progress.follow(
                self.app, engine, args, doc["run"], expected, after
            )
            # With --no-wait, a partial plan keeps its own exit status.
            status = status if args.no_wait else ending
            changed = doc["changed"] or bool(run["purpose"])
            doc = doc | {
                "run": run,
                "changed": changed and not run_format.wholly_undone(run),
            }
        lines = [
            *(runs.run(doc["run"]) if doc["run"] else ()),
            f"changed: {str(doc['changed']).lower()}",
        ]
        self.show(args, doc, lambda _: lines)
        return status


def _add_applying(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--check",
        action="store_true",
        help="say what would be done, and whether it could; do none of it",
    )
    parser.add_argument(
        "--on-failure",
        type=str.lower,
        choices=[each.value for each in OnFailure],
        help="what to do when a step fails (default: the manifest's)",
    )
    plan_requests.add_remove_storage(parser)
    consent.add_yes(parser)
    progress.add_waiting(parser)
    plan_requests.add_time_limit(parser)
    plan_requests.add_key(parser)


class Apply(RunCommand):
    """Apply a manifest to a deployment, or roll back if that fails."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        plan_requests.add_manifest(parser)
        base.add_project(parser)
        parser.add_argument(
            "--plan",
            metavar="SAVED",
            help="apply a plan saved by 'bayplan plan -f json', unless stale",
        )
        plan_requests.add_options(parser)
        plan_requests.add_make_room(parser)
        plan_requests.add_wait_for_room(parser)
        _add_applying(parser)

    def take_action(self, args: argparse.Namespace) -> Exit:
        if args.file == args.plan == loading.STDIN:
            raise InvalidInput("only one file can be standard input")
        file, deployment = plan_requests.read(args.file)
        plan = None if args.plan is None else _saved_plan(args.plan)
        key = None if args.check else args.key
        with self.engine() as engine:
            with file.blamed(), plan_requests.repeatable(key):
                doc = self.with_consent(
                    args,
                    engine.client.apply,
                    engine.context,
                    manifest.write_to_apply(deployment),
                    key=args.key,
                    project=base.own_project(args),
                    time_limit=args.time_limit,
                    plan=plan,
                    check=args.check,
                    on_failure=args.on_failure,
                    remove_storage=args.remove_storage,
                    wait_for_room=args.wait_for_room,
                    **plan_requests.room(args),
                    **plan_requests.options(args),
                )
            return self.show_and_wait(args, engine, doc, "completed")


def _saved_plan(path: str) -> Doc:
    file = loading.open_file(path, loading.SNAPSHOT_LIMITS)
    with file.blamed():
        saved_plan.read(file.doc, file.name)
    assert isinstance(file.doc, dict)
    return file.doc


class ApplyPlan(RunCommand):
    """Carry out a plan that was proposed, unless it has gone stale."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("plan", metavar="PLAN", help="its id")
        base.add_format(parser)
        consent.add_yes(parser)
        progress.add_waiting(parser)
        plan_requests.add_key(parser)

    def take_action(self, args: argparse.Namespace) -> Exit:
        with self.engine() as engine:
            with plan_requests.repeatable(args.key):
                doc = self.with_consent(
                    args,
                    engine.client.apply_plan,
                    engine.context,
                    args.plan,
                    key=args.key,
                )
            return self.show_and_wait(args, engine, doc, "completed")


class Scale(RunCommand):
    """Change how many servers a group has, within its min and max."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("deployment", metavar="DEPLOYMENT")
        parser.add_argument("group", metavar="GROUP")
        parser.add_argument(
            "number",
            metavar="N|+N|-N",
            type=base.checked(_count_or_change),
            help="how many servers; or how many more, or fewer",
        )
        base.add_format(parser)
        base.add_project(parser)
        plan_requests.add_options(parser, requests=False)
        _add_applying(parser)

    def take_action(self, args: argparse.Namespace) -> Exit:
        with self.engine() as engine:
            with plan_requests.repeatable(None if args.check else args.key):
                doc = self.with_consent(
                    args,
                    engine.client.scale,
                    engine.context,
                    args.deployment,
                    args.group,
                    **args.number,
                    key=args.key,
                    project=base.own_project(args),
                    time_limit=args.time_limit,
                    check=args.check,
                    force=args.force,
                    skip_drain=args.skip_drain,
                    remove_storage=args.remove_storage,
                    on_failure=args.on_failure,
                )
            return self.show_and_wait(args, engine, doc, "completed")


def _count_or_change(word: object) -> dict[str, int]:
    if not (match := re.fullmatch("([-+]?)([0-9]+)", str(word))):
        raise fields.FieldError("expected a number such as 5, +2 or -1")
    sign, number = match[1], fields.whole(0, MAX_SERVERS)(match[2])
    return {"by" if sign else "count": -number if sign == "-" else number}


def _add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "plan", metavar="PLAN", help="a plan's id, or its deployment's name"
    )
    base.add_format(parser)
    base.add_project(parser)


class Rollback(RunCommand):
    """Undo a deployment's latest plan, whether or not it has ended."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_run(parser)
        plan_requests.add_options(parser, requests=False)
        consent.add_yes(parser)
        progress.add_waiting(parser)
        plan_requests.add_time_limit(parser)
        plan_requests.add_key(parser)

    def take_action(self, args: argparse.Namespace) -> Exit:
        with self.engine() as engine:
            plan_id = engine.find_run(args.plan, base.own_project(args))
            before = engine.client.get_run(engine.context, plan_id)
            with plan_requests.repeatable(args.key, plan_id):
                doc = self.with_consent(
                    args,
                    engine.client.rollback,
                    engine.context,
                    plan_id,
                    key=args.key,
                    time_limit=args.time_limit,
                    force=args.force,
                    skip_drain=args.skip_drain,
                )
            if doc["id"] == plan_id:
                return self.show_and_wait(
                    args, engine, doc, "rolled-back", before["revision"]
                )
            base.tell(
                self.app,
                f"plan {plan_id} is past undoing step by step, so the "
                "manifest before it is applied as a new plan",
            )
            return self.show_and_wait(args, engine, doc, "completed")


class _ControlCommand(RunCommand):
    expected = "completed"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_run(parser)
        progress.add_waiting(parser)
        plan_requests.add_key(parser)

    def take_action(self, args: argparse.Namespace) -> Exit:
        with self.engine() as engine:
            plan_id = engine.find_run(args.plan, base.own_project(args))
            before = engine.client.get_run(engine.context, plan_id)
            with plan_requests.repeatable(args.key, plan_id):
                run = self.call_engine(args, engine, plan_id)
            if run["ended"] and run["status"] != self.expected:
                base.tell(self.app, f"plan {plan_id} had already ended")
            run, status = progress.follow(
                self.app, engine, args, run, self.expected, before["revision"]
            )
        self.show(args, run, runs.run)
        return status

    @abc.abstractmethod
    def call_engine(
        self, args: argparse.Namespace, engine: "Engine", plan_id: str
    ) -> Doc:
        """Send the request to the engine."""


class Wait(base.Command):
    """Follow a plan that is being carried out, until it ends or pauses."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_run(parser)
        progress.add_waiting(parser, optional=False)
        hooks.add_run(parser)

    def take_action(self, args: argparse.Namespace) -> Exit:
        with self.engine() as engine:
            plan_id = engine.find_run(args.plan, base.own_project(args))
            run = dict(engine.client.get_run(engine.context, plan_id))
            run, status = progress.follow(self.app, engine, args, run)
            if placed_as := run["placed_as"]:
                # A reservation is placed with no run of its own.
                with contextlib.suppress(NotFound):
                    placed = engine.client.get_run(
                        engine.context, str(placed_as)
                    )
                    run, status = progress.follow(
                        self.app, engine, args, dict(placed)
                    )
        self.show(args, run, runs.run)
        return status


class Cancel(_ControlCommand):
    """Stop a plan within seconds, even in a wait. Nothing is undone."""

    expected = "cancelled"

    def call_engine(
        self, args: argparse.Namespace, engine: "Engine", plan_id: str
    ) -> Doc:
        return dict(
            engine.client.cancel(engine.context, plan_id, key=args.key)
        )


class Pause(_ControlCommand):
    """Let a plan's steps under way end, and start no more until a resume."""

    expected = "paused"

    def call_engine(
        self, args: argparse.Namespace, engine: "Engine", plan_id: str
    ) -> Doc:
        return dict(engine.client.pause(engine.context, plan_id, key=args.key))


class Resume(_ControlCommand):
    """Resume a paused plan, and retry the steps that failed."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        consent.add_yes(parser)
        hooks.add_run(parser)
        parser.add_argument(
            "--without",
            metavar="HOST",
            type=base.checked(fields.name),
            action="append",
            help="take this host out of the campaign, and go on with the "
            "others (may be repeated)",
        )

    def call_engine(
        self, args: argparse.Namespace, engine: "Engine", plan_id: str
    ) -> Doc:
        hooks.require_waiting(args)
        return self.with_consent(
            args,
            engine.client.resume,
            engine.context,
            plan_id,
            key=args.key,
            without=args.without,
        )


class Acknowledge(base.Command):
    """Answer a drain notice, or say how a host's maintenance has ended."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_run(parser)
        parser.add_argument(
            "step",
            metavar="STEP",
            type=base.checked(fields.whole(1)),
            help="the step's id, as 'bayplan wait' shows it",
        )
        parser.add_argument(
            "--error",
            metavar="TEXT",
            help="say that the maintenance failed, and why",
        )
        plan_requests.add_key(parser)

    def take_action(self, args: argparse.Namespace) -> None:
        with self.engine() as engine:
            plan_id = engine.find_run(args.plan, base.own_project(args))
            with plan_requests.repeatable(args.key, plan_id):
                run = engine.client.acknowledge_drain(
                    engine.context,
                    plan_id,
                    args.step,
                    key=args.key,
                    error=args.error,
                )
        self.show(args, run, runs.run)
