"""The commands' options, each under the name that the API has for it."""

import argparse
import math
from typing import Any

Option = tuple[tuple[str, ...], dict[str, Any]]


def seconds(word: str) -> float:
    try:
        number = float(word)
    except ValueError:
        number = math.nan
    if not 0 < number < 10**9:
        raise argparse.ArgumentTypeError("expected seconds above 0")
    return number


def pair(word: str) -> tuple[str, str]:
    key, equals, value = word.partition("=")
    if not (key and equals):
        raise argparse.ArgumentTypeError("expected a name, = and a value")
    return key, value


def limit(word: str) -> tuple[str, int]:
    level, most = pair(word)
    return level, int(most)


def _flag(flags: str, meaning: str) -> Option:
    more = {"action": "store_true", "default": None, "help": meaning}
    return tuple(flags.split()), more


def _value(usage: str, meaning: str, **more: Any) -> Option:
    flag, metavar = usage.split(" ", 1)
    return (flag,), {"metavar": metavar, "help": meaning, **more}


def _values(usage: str, meaning: str, **more: Any) -> Option:
    meaning += " (may be repeated)"
    return _value(usage, meaning, action="append", **more)


# These are sent to the API.
SENT: dict[str, Option] = {
    "project": _value(
        "--project PROJECT", "for an admin: another project's name or id"
    ),
    "deployment": _value("--deployment NAME", "only this deployment's"),
    "after": _value("--after N", "only past this sequence number", type=int),
    "time_limit": _value(
        "--time-limit S", "seconds to search before giving up", type=seconds
    ),
    "key": _value(
        "--key KEY",
        "an idempotency key: a repeat with the same one takes effect once",
    ),
    "delegate_credential": _flag(
        "--delegate-credential",
        "if Bayplan needs it to act in the project, hand it the application "
        "credential that this command signs in with, and its secret",
    ),
    "check": _flag(
        "--check", "say what would be done, and whether it could; do nothing"
    ),
    "force": _flag(
        "--force", "change protected and locked servers; delete despite errors"
    ),
    "skip_drain": _flag("--skip-drain", "stop servers without giving notice"),
    "restart": _values("--restart NAME", "restart a group or a server"),
    "recreate": _values("--recreate NAME", "recreate a group or a server"),
    "remove_storage": _flag(
        "--remove-storage",
        "delete the persistent disks that are no longer wanted, and their "
        "data (default: keep them as orphans)",
    ),
    "on_failure": _value(
        "--on-failure rollback|pause",
        "what to do when a step fails (default: the manifest's)",
        choices=("rollback", "pause"),
        type=str.lower,
    ),
    "wait_for_room": _value(
        "--wait-for-room S",
        "if it does not fit now, place it when it does, within this time",
        type=seconds,
    ),
    "ttl": _value("--ttl S", "seconds until the hold expires", type=seconds),
    "name": _value("--name STACK", "plan an update of this existing stack"),
    "error": _value(
        "--error TEXT", "say that the maintenance failed, and why"
    ),
    "without": _values("--without HOST", "take this host out of the campaign"),
    "make_room": _flag(
        "--make-room", "for an admin: first migrate servers so that it fits"
    ),
    "per_host": _value(
        "--per-host N",
        "moves that may enter or leave a host at once",
        type=int,
    ),
    "move_protected": _flag(
        "--move-protected", "move protected servers like any other"
    ),
    "allow_downtime": _flag(
        "--allow-downtime", "move a server that cannot move live"
    ),
    "apply": _flag("--apply", "carry the plan out"),
    "level": _value("--level LEVEL", "what the names are, such as rack"),
    "levels": _values("--level LEVEL", "simulate each such domain's failure"),
    "awkward": _values(
        "--awkward WAY",
        "for servers that cannot simply be migrated: skip, stop, cold or "
        "resume; SERVER=WAY is for one",
    ),
    "bend": _values("--bend RULE", "break this hard rule if need be"),
    "hosts": _values("--host HOST", "repair only this host and its rules"),
    "rules": _values("--rule RULE", "repair only this rule"),
    "aim": _value("--aim AIM", "what to rebalance for, such as free-hosts"),
    "max_moves": _value("--max-moves N", "the most moves to make", type=int),
    "flavor": _value("--flavor FLAVOR", "a flavor's name or id"),
    "image": _value(
        "--image IMAGE", "with --flavor: count its properties too"
    ),
    "zones": _values("--zone ZONE", "with --flavor: count only in this zone"),
    "boot_from_volume": _flag(
        "--boot-from-volume", "with --flavor: its root disk is a volume"
    ),
    "want": _value(
        "--want N", "also say which hosts to add, so that N fit", type=int
    ),
    "all_hosts": _flag("--all", "maintain every host"),
    "max_hosts": _value("--max-hosts N", "the most hosts in a wave", type=int),
    "max_per": _values(
        "--max-per LEVEL=N",
        "the most hosts of one domain in a wave",
        type=limit,
    ),
    "within": _value("--within LEVEL", "keep each wave within one domain"),
    "windows": _values(
        "--window TIMES",
        "start waves only then, such as 'mon-fri 22:00-05:00'",
    ),
    "time_zone": _value("--time-zone ZONE", "that of the windows"),
    "hook_timeout": _value(
        "--hook-timeout S", "seconds for a host's maintenance", type=int
    ),
    "return_timeout": _value(
        "--return-timeout S", "seconds for the host to report then", type=int
    ),
    "notice": _value(
        "--notice S",
        "seconds from a tenant's notice to its downtime",
        type=int,
    ),
}
# These only steer the command.
LOCAL: dict[str, Option] = {
    "yes": _flag(
        "-y --yes",
        "at a terminal, do not ask before losing data or causing downtime",
    ),
    "timeout": _value(
        "--timeout S",
        "stop waiting after this long; the plan goes on",
        type=seconds,
    ),
    "no_wait": _flag("--no-wait", "return as soon as the request is taken"),
}

WAITING = "timeout", "no_wait"
CHANGING = "key", "delegate_credential", "yes", *WAITING
MOVING = "per_host", "move_protected"


def add_manifest(parser: argparse.ArgumentParser, **more: Any) -> None:
    parser.add_argument(
        "file",
        metavar="FILE",
        help="a manifest, or - for standard input",
        **more,
    )
