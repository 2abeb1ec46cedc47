"""Commands that take a manifest, and the one that undoes `reserve`."""

import argparse
import contextlib
import functools
import time
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

from bayplan.cli import base
from bayplan.cli.base import Exit
from bayplan.formats import Doc, fields, loading, manifest, plan
from bayplan.formats.text import listings, plans
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import DEFAULT_PROJECT, Deployment
from bayplan.model.errors import InvalidInput, Unavailable

TIME_LIMIT = 10.0

_OFFLINE_PROJECT = "the snapshot's, or $OS_PROJECT_ID or $OS_PROJECT_NAME"
_EXITS = {
    "planned": Exit.OK,
    "unchanged": Exit.OK,
    "refused": Exit.REFUSED,
    "partial": Exit.REFUSED,
    "undecided": Exit.UNDECIDED,
}


def _seconds(word: object) -> float:
    if not (seconds := fields.number(below=10**9)(word)):
        raise fields.Misread("must be more than 0")
    return seconds


def _add_manifest(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", help="a manifest, or - for standard input"
    )
    base.add_format(parser)


def _add_time_limit(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--time-limit",
        metavar="S",
        type=base.checked(_seconds),
        default=TIME_LIMIT,
        help="seconds to search before giving up (default: %(default)g)",
    )


def _add_key(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--key",
        type=base.checked(fields.name),
        default=str(uuid.uuid4()),
        help="an idempotency key: a repeat with the same one takes effect "
        "once (default: a new one)",
    )


def _check_one_stdin(args: argparse.Namespace) -> None:
    if args.file == args.snapshot == loading.STDIN:
        raise InvalidInput("only one file can be standard input")


def _read(path: str) -> tuple[loading.File, Deployment]:
    file = loading.open_file(path, loading.MANIFEST_LIMITS)
    with file.blamed():
        return file, manifest.read(file.doc, DEFAULT_PROJECT, file.name)


@contextlib.contextmanager
def _repeatable(key: str) -> Iterator[None]:
    try:
        yield
    except Unavailable as error:
        raise Unavailable(
            f"{error}. The call may yet take effect; repeat it with "
            f"--key {key}"
        ) from None


class Validate(base.Command):
    """Check a manifest, with no cloud."""

    epilog = ""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_manifest(parser)

    def take_action(self, args: argparse.Namespace) -> None:
        _, deployment = _read(args.file)
        as_text = functools.partial(plans.expansion, deployment.name)
        self.show(args, manifest.expand(deployment), as_text)


class Plan(base.Command):
    """Say where a deployment would go, holding nothing."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_manifest(parser)
        base.add_snapshot(parser)
        base.add_project(parser, _OFFLINE_PROJECT)
        _add_time_limit(parser)

    def take_action(self, args: argparse.Namespace) -> Exit:
        _check_one_stdin(args)
        file, deployment = _read(args.file)
        doc: Mapping[str, Any]
        if args.snapshot is not None:
            doc = self._plan_offline(args, file)
        else:
            with self.engine() as engine, file.blamed():
                doc = engine.client.plan(
                    engine.context,
                    manifest.write(deployment),
                    project=base.own_project(args),
                    time_limit=args.time_limit,
                )
        self.show(args, doc, plans.plan)
        return _EXITS[doc["outcome"]]

    def _plan_offline(
        self, args: argparse.Namespace, file: loading.File
    ) -> Doc:
        from bayplan.planner import budget, planning

        cloud, project = _offline(self, args)
        with file.blamed():
            deployment = manifest.read(file.doc, project, file.name)
            allowed = budget.Budget(args.time_limit, time.monotonic)
            return plan.write(planning.plan(cloud, deployment, allowed))


def _offline(
    command: base.Command, args: argparse.Namespace
) -> tuple[Cloud, str]:
    """Return the snapshot, and the project that is asking."""
    cloud = command.snapshot_for(args)
    # Not the environment's: a snapshot knows no project by its name.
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
            "--boot-from-volume",
            action="store_true",
            help="with --flavor: its root disk takes no room on the host",
        )
        base.add_format(parser)
        base.add_snapshot(parser)
        base.add_project(parser, _OFFLINE_PROJECT)
        _add_time_limit(parser)

    def take_action(self, args: argparse.Namespace) -> None:
        count = self._of_flavor if args.flavor else self._of_manifest
        self.show(args, count(args), plans.capacity)

    def _of_flavor(self, args: argparse.Namespace) -> Mapping[str, Any]:
        if args.snapshot is None:
            with self.engine() as engine:
                return engine.client.capacity(
                    engine.context,
                    flavor=args.flavor,
                    zones=args.zone,
                    boot_from_volume=args.boot_from_volume,
                    project=base.own_project(args),
                )
        from bayplan.planner.capacity import counting

        cloud, project = _offline(self, args)
        return plan.write_capacity(
            counting.of_flavor(
                cloud, project, args.flavor, args.zone, args.boot_from_volume
            )
        )

    def _of_manifest(self, args: argparse.Namespace) -> Mapping[str, Any]:
        if args.zone or args.boot_from_volume:
            raise InvalidInput(
                "--zone and --boot-from-volume go with --flavor; a manifest "
                "has its own"
            )
        _check_one_stdin(args)
        file, deployment = _read(args.file)
        if args.snapshot is None:
            with self.engine() as engine, file.blamed():
                return engine.client.capacity(
                    engine.context,
                    manifest=manifest.write(deployment),
                    project=base.own_project(args),
                    time_limit=args.time_limit,
                )
        from bayplan.planner import budget
        from bayplan.planner.capacity import counting

        cloud, project = _offline(self, args)
        with file.blamed():
            deployment = manifest.read(file.doc, project, file.name)
            allowed = budget.Budget(args.time_limit, time.monotonic)
            found = counting.of_deployment(cloud, deployment, allowed)
        return plan.write_capacity(found)


class Reserve(base.Command):
    """Plan a deployment and hold its room."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_manifest(parser)
        base.add_project(parser)
        _add_time_limit(parser)
        _add_key(parser)
        parser.add_argument(
            "--ttl",
            metavar="S",
            type=base.checked(_seconds),
            help="seconds until the hold expires (default: the engine's)",
        )

    def take_action(self, args: argparse.Namespace) -> Exit:
        file, deployment = _read(args.file)
        with self.engine() as engine, file.blamed(), _repeatable(args.key):
            doc = engine.client.reserve(
                engine.context,
                manifest.write(deployment),
                key=args.key,
                project=base.own_project(args),
                ttl=args.ttl,
                time_limit=args.time_limit,
            )
        self.show(args, doc, plans.plan)
        return _EXITS[doc["outcome"]]


class Release(base.Command):
    """Give a hold's room back."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        base.add_hold(parser)
        base.add_format(parser)
        base.add_project(parser)
        _add_key(parser)

    def take_action(self, args: argparse.Namespace) -> None:
        with self.engine() as engine:
            hold = engine.find_hold(args.hold, base.own_project(args))
            with _repeatable(args.key):
                doc = engine.client.release(
                    engine.context, hold["id"], key=args.key
                )
        self.show(args, doc, listings.ended_hold)
