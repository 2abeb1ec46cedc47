"""Options and helpers shared by the commands that request a plan."""

import argparse
import contextlib
import uuid
from collections.abc import Iterator
from typing import Any

from bayplan.cli import base
from bayplan.cli.base import Exit
from bayplan.formats import fields, loading, manifest
from bayplan.model.deployment import DEFAULT_PROJECT, MAX_SERVERS, Deployment
from bayplan.model.errors import Busy, InvalidInput, Stale, Unavailable
from bayplan.model.moves import DEFAULT_MOVE_OPTIONS

TIME_LIMIT = 10.0

EXITS = {
    "planned": Exit.OK,
    "unchanged": Exit.OK,
    "refused": Exit.REFUSED,
    "partial": Exit.REFUSED,
    "undecided": Exit.UNDECIDED,
}


def seconds(word: object) -> float:
    if not (seconds := fields.number(below=10**9)(word)):
        raise fields.FieldError("must be more than 0")
    return seconds


def add_manifest(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", help="a manifest, or - for standard input"
    )
    base.add_format(parser)


def add_time_limit(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--time-limit",
        metavar="S",
        type=base.checked(seconds),
        default=TIME_LIMIT,
        help="seconds to search before giving up (default: %(default)g)",
    )


def add_key(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--key",
        type=base.checked(fields.name),
        default=str(uuid.uuid4()),
        help="an idempotency key: a repeat with the same one takes effect "
        "once (default: a new one)",
    )


def check_one_stdin(args: argparse.Namespace) -> None:
    if args.file == args.snapshot == loading.STDIN:
        raise InvalidInput("only one file can be standard input")


def read(path: str) -> tuple[loading.File, Deployment]:
    file = loading.open_file(path, loading.MANIFEST_LIMITS)
    with file.blamed():
        return file, manifest.read(file.doc, DEFAULT_PROJECT, file.name)


@contextlib.contextmanager
def repeatable(key: str | None, plan_id: str | None = None) -> Iterator[None]:
    try:
        yield
    except (Busy, Stale):
        # The engine has answered, and has done nothing.
        raise
    except Unavailable as error:
        if key is None:
            raise
        # By then a deployment's name may stand for a newer plan.
        which = f"for the plan {plan_id} " if plan_id else ""
        raise Unavailable(
            f"{error}. The call may yet take effect; repeat it {which}with "
            f"--key {key}"
        ) from None


def add_options(
    parser: argparse.ArgumentParser, requests: bool = True
) -> None:
    parser.add_argument(
        "--force",
        action="store_true",
        help="change protected and locked servers; delete despite errors",
    )
    parser.add_argument(
        "--skip-drain",
        action="store_true",
        help="stop servers without giving notice",
    )
    for what in ("restart", "recreate") if requests else ():
        parser.add_argument(
            f"--{what}",
            metavar="NAME",
            type=base.checked(fields.name),
            action="append",
            default=[],
            help=f"{what} a group, or a server such as db-0 (may be repeated)",
        )


def add_wait_for_room(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--wait-for-room",
        metavar="S",
        type=base.checked(seconds),
        help="if it does not fit now, place it when it does, within this time",
    )


def add_remove_storage(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--remove-storage",
        action="store_true",
        help="delete the persistent disks that are no longer wanted, and "
        "their data (default: keep them as orphans)",
    )


def options(args: argparse.Namespace) -> dict[str, Any]:
    names = "force", "restart", "recreate", "skip_drain"
    return {name: getattr(args, name) for name in names}


def add_move_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--per-host",
        metavar="N",
        type=base.checked(fields.whole(1, MAX_SERVERS)),
        help="moves that may enter or leave a host at once (default: "
        f"{DEFAULT_MOVE_OPTIONS.per_host})",
    )
    parser.add_argument(
        "--move-protected",
        action="store_true",
        help="move protected servers like any other",
    )


def add_make_room(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--make-room",
        action="store_true",
        help="first migrate the fewest other servers that let it fit",
    )
    add_move_options(parser)


def room(args: argparse.Namespace) -> dict[str, Any]:
    names = "make_room", "per_host", "move_protected"
    return {name: getattr(args, name) for name in names}
