"""`validate` and `plan`, which take a manifest or a template."""

import argparse
import functools
import pathlib
from collections.abc import Mapping
from typing import Any

from bayplan.cli import base, plan_requests, templates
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
from bayplan.formats.text import moves as moves_text
from bayplan.formats.text import plans
from bayplan.model.deployment import DEFAULT_PROJECT, Deployment, Member
from bayplan.model.errors import InvalidInput
from bayplan.model.plan_options import PlanOptions
from bayplan.model.stack import Stack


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
        base.add_project(parser, base.OFFLINE_PROJECT)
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
        plan_requests.check_one_stdin(args)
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
        cloud, project = self.offline(args)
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

        cloud, project = self.offline(args)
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
