"""`bayplan capacity`."""

import argparse
from collections.abc import Mapping
from typing import Any

from bayplan.cli import base, plan_requests
from bayplan.cli.commands import moves as move_commands
from bayplan.formats import fields, manifest, plan
from bayplan.formats.text import plans
from bayplan.model.deployment import MAX_SERVERS
from bayplan.model.errors import InvalidInput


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
        base.add_project(parser, base.OFFLINE_PROJECT)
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

        cloud, project = self.offline(args)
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
        plan_requests.check_one_stdin(args)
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

        cloud, project = self.offline(args)
        with file.blamed():
            deployment = manifest.read(file.doc, project, file.name)
            budget = move_commands.budget(args)
            found = counting.of_deployment(
                cloud, deployment, budget, args.want
            )
        return plan.write_capacity(found)
