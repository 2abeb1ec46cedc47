"""Commands that take a manifest or a template, and `release`."""

import argparse
import functools
import pathlib
from collections.abc import Mapping
from typing import Any

from bayplan.cli import base, plan_requests, progress, templates
from bayplan.cli.base import Exit
from bayplan.cli.commands import moves as move_commands
from bayplan.cli.commands import snapshots
from bayplan.formats import (
    Doc,
    fields,
    loading,
    manifest,
    move_plan,
    plan,
    snapshot,
)
from bayplan.formats.heat import summary
from bayplan.formats.html import plans as plan_page
from bayplan.formats.text import listings, plans, runs
from bayplan.formats.text import moves as moves_text
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import (
    DEFAULT_PROJECT,
    MAX_SERVERS,
    Deployment,
    Member,
)
from bayplan.model.errors import InvalidInput
from bayplan.model.plan_options import PlanOptions
from bayplan.model.stack import Stack

_OFFLINE_PROJECT = "the snapshot's, or $OS_PROJECT_ID or $OS_PROJECT_NAME"


def _check_one_stdin(args: argparse.Namespace) -> None:
    if args.file == args.snapshot == loading.STDIN:
        raise InvalidInput("only one file can be standard input")


def _add_file(parser: argparse.ArgumentParser, html: bool = False) -> None:
    parser.add_argument(
        "file",
        metavar="FILE",
        help="a manifest or a Heat template, or - for standard input",
    )
    base.add_format(parser, html)
    templates.add_inputs(parser)


def _refuse_options(args: argparse.Namespace, what: str, *names: str) -> None:
    for name in names:
        if getattr(args, name, None):
            option = name.replace("_", "-")
            raise InvalidInput(f"--{option} goes with {what}")


def _manifest_in(file: loading.File, args: argparse.Namespace) -> Deployment:
    with file.blamed():
        deployment = manifest.read(file.doc, DEFAULT_PROJECT, file.name)
    for_templates = "environment", "parameter", "previous", "stack"
    _refuse_options(args, "a Heat template", *for_templates)
    return deployment


class Validate(base.Command):
    """Check a manifest or a Heat template, with no cloud."""

    epilog = ""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_file(parser)

    def take_action(self, args: argparse.Namespace) -> None:
        file = templates.open_file(args.file)
        if templates.is_template(file):
            bundle = templates.bundle(file, args.environment, args.parameter)
            doc = summary.write(templates.read(file, bundle))
            self.show(args, doc, functools.partial(summary.as_text, file.name))
        else:
            deployment = _manifest_in(file, args)
            as_text = functools.partial(plans.expansion, deployment.name)
            self.show(args, manifest.expand(deployment), as_text)


class Plan(base.Command):
    """Say what a manifest or template would change. Nothing is held."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_file(parser, html=True)
        parser.add_argument(
            "--stack",
            metavar="NAME",
            type=base.checked(fields.name),
            help="a template's stack (default: the file's name)",
        )
        parser.add_argument(
            "--previous",
            metavar="OLD",
            help="preview an update of the stack from this template",
        )
        templates.add_inputs(parser, previous=True)
        base.add_snapshot(parser)
        base.add_project(parser, _OFFLINE_PROJECT)
        plan_requests.add_time_limit(parser)
        plan_requests.add_options(parser)
        parser.add_argument(
            "--save-snapshot",
            metavar="FILE",
            help="with --snapshot: write the cloud as the plan would leave it",
        )
        plan_requests.add_remove_storage(parser)
        plan_requests.add_make_room(parser)

    def take_action(self, args: argparse.Namespace) -> Exit:
        _check_one_stdin(args)
        if args.save_snapshot is not None and args.snapshot is None:
            raise InvalidInput(
                "--save-snapshot goes with --snapshot; 'bayplan snapshot' "
                "saves a live cloud"
            )
        if args.save_snapshot == loading.STDIN:
            raise InvalidInput("--save-snapshot needs a file's name")
        if args.previous is None:
            inputs = "previous_environment", "previous_parameter"
            _refuse_options(args, "--previous", *inputs)
        if not args.make_room:
            _refuse_options(args, "--make-room", "per_host", "move_protected")
        file = templates.open_file(args.file)
        if templates.is_template(file):
            doc, stack = self._plan_stack(args, file)
        else:
            doc, stack = self._plan_manifest(args, file), None
        self.show(
            args,
            doc,
            moves_text.any_plan,
            lambda d: self._page(args, file, stack, d),
        )
        return plan_requests.EXITS[doc["outcome"]]

    def _page(
        self,
        args: argparse.Namespace,
        file: loading.File,
        stack: Stack | None,
        doc: Doc,
    ) -> str:
        if stack:
            on_volumes = {s.path for s in stack.servers if s.boot_from_volume}
        else:
            groups = _manifest_in(file, args).groups
            members = (Member.parse(server["id"]) for server in doc["servers"])
            on_volumes = {
                str(member)
                for member in members
                if member
                and member.group in groups
                and groups[member.group].boot_from_volume
            }
        cloud = self.cloud_to_draw(args)
        doc = doc | {"project_name": args.project}
        return plan_page.write(doc, cloud, on_volumes, self.origin(args))

    def _plan_stack(
        self, args: argparse.Namespace, file: loading.File
    ) -> tuple[Mapping[str, Any], Stack]:
        for_manifests = (
            *plan_requests.options(args),
            "save_snapshot",
            "make_room",
            "remove_storage",
        )
        _refuse_options(args, "a manifest", *for_manifests)
        name = args.stack or pathlib.PurePath(file.name).stem
        previous = before = None
        if args.previous is not None:
            old = templates.open_file(args.previous)
            previous = templates.bundle(
                old, args.previous_environment, args.previous_parameter
            ) | {"name": name}
            before = templates.read(old, previous)
        bundle = templates.bundle(file, args.environment, args.parameter)
        bundle["name"] = name
        # Parse it even when the engine plans: only here do errors get a line.
        stack = templates.read(file, bundle)
        if args.snapshot is None:
            with self.engine() as engine:
                doc = engine.client.plan_stack(
                    engine.context,
                    bundle,
                    previous=previous,
                    name=name,
                    project=base.own_project(args),
                    time_limit=args.time_limit,
                )
            return doc, stack
        from bayplan.planner.stacks import changes, preview

        if before:
            stack = changes.after_creation(
                before,
                lambda existing, removed: templates.read(
                    file, bundle | {"removed": removed}, existing
                ),
            )
        cloud, project = _offline(self, args)
        budget = move_commands.budget(args)
        found = preview.plan(cloud, project, name, stack, before, budget)
        return plan.write(found), stack

    def _plan_manifest(
        self, args: argparse.Namespace, file: loading.File
    ) -> Mapping[str, Any]:
        deployment = _manifest_in(file, args)
        if args.snapshot is not None:
            return self._plan_local(args, file)
        with self.engine() as engine, file.blamed():
            return engine.client.plan(
                engine.context,
                manifest.write(deployment),
                project=base.own_project(args),
                time_limit=args.time_limit,
                remove_storage=args.remove_storage,
                **plan_requests.room(args),
                **plan_requests.options(args),
            )

    def _plan_local(self, args: argparse.Namespace, file: loading.File) -> Doc:
        from bayplan.planner import moves, planning, simulation

        cloud, project = _offline(self, args)
        with file.blamed():
            deployment = manifest.read(file.doc, project, file.name)
            budget = move_commands.budget(args)
            names = frozenset(args.restart), frozenset(args.recreate)
            options = PlanOptions(
                args.force,
                *names,
                args.skip_drain,
                remove_storage=args.remove_storage,
            )
            if args.make_room:
                room = move_commands.move_options(args)
                found = moves.make_room(
                    cloud, deployment, budget, room, options
                )
                doc, own = move_plan.write(found), found.own or found
                cloud = moves.after(cloud, found.moves)
            else:
                own = planning.plan(cloud, deployment, budget, options)
                doc = plan.write(own)
        if args.save_snapshot and (own.refusal or own.undecided):
            base.tell(
                self.app, f"no plan, so {args.save_snapshot} is not written"
            )
        elif args.save_snapshot is not None:
            left = snapshot.write(simulation.of(cloud, deployment, own))
            snapshots.save_snapshot(self.app, left, args.save_snapshot)
        return doc


def _offline(
    command: base.Command, args: argparse.Namespace
) -> tuple[Cloud, str]:
    """Return the snapshot, and the project that is asking."""
    cloud = command.snapshot_for(args)
    # Ignore $OS_PROJECT_NAME and the like: a snapshot has no project names.
    return cloud, args.project or cloud.default_project


class Capacity(base.Command):
    """Count the servers of a flavor, or copies of a manifest, that fit."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        subject = parser.add_mutually_exclusive_group(required=True)
        subject.add_argument(
            "file",
            metavar="FILE",
            nargs="?",
            help="a manifest, or - for standard input",
        )
        name = base.checked(fields.name)
        subject.add_argument(
            "--flavor", type=name, help="a flavor's name or id"
        )
        parser.add_argument(
            "--zone",
            type=name,
            action="append",
            default=[],
            help="with --flavor: count only in this zone (may be repeated)",
        )
        parser.add_argument(
            "--image",
            type=name,
            help="with --flavor: an image, whose properties count too",
        )
        parser.add_argument(
            "--boot-from-volume",
            action="store_true",
            help="with --flavor: its root disk takes no room on the host",
        )
        parser.add_argument(
            "--want",
            metavar="N",
            type=base.checked(fields.whole(1, MAX_SERVERS)),
            help="also say which hosts to add, so that N would fit",
        )
        base.add_format(parser)
        base.add_snapshot(parser)
        base.add_project(parser, _OFFLINE_PROJECT)
        plan_requests.add_time_limit(parser)

    def take_action(self, args: argparse.Namespace) -> None:
        count = self._of_flavor if args.flavor else self._of_manifest
        self.show(args, count(args), plans.capacity)

    def _of_flavor(self, args: argparse.Namespace) -> Mapping[str, Any]:
        if args.snapshot is None:
            with self.engine() as engine:
                return engine.client.capacity(
                    engine.context,
                    flavor=args.flavor,
                    image=args.image,
                    zones=args.zone,
                    boot_from_volume=args.boot_from_volume,
                    project=base.own_project(args),
                    time_limit=args.time_limit,
                    want=args.want,
                )
        from bayplan.planner.capacity import counting

        cloud, project = _offline(self, args)
        return plan.write_capacity(
            counting.of_flavor(
                cloud,
                project,
                args.flavor,
                args.zone,
                args.boot_from_volume,
                args.image,
                (args.want, move_commands.budget(args)) if args.want else None,
            )
        )

    def _of_manifest(self, args: argparse.Namespace) -> Mapping[str, Any]:
        if args.zone or args.boot_from_volume or args.image:
            raise InvalidInput(
                "--zone, --image and --boot-from-volume go with --flavor; a "
                "manifest has its own"
            )
        _check_one_stdin(args)
        file, deployment = plan_requests.read(args.file)
        if args.snapshot is None:
            with self.engine() as engine, file.blamed():
                return engine.client.capacity(
                    engine.context,
                    manifest=manifest.write(deployment),
                    project=base.own_project(args),
                    time_limit=args.time_limit,
                    want=args.want,
                )
        from bayplan.planner.capacity import counting

        cloud, project = _offline(self, args)
        with file.blamed():
            deployment = manifest.read(file.doc, project, file.name)
            budget = move_commands.budget(args)
            found = counting.of_deployment(
                cloud, deployment, budget, args.want
            )
        return plan.write_capacity(found)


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
