"""The command that plans the maintenance of many hosts, and carries it out."""

import argparse
from typing import TYPE_CHECKING, Any

from bayplan.cli import base, hooks
from bayplan.cli.base import Exit
from bayplan.cli.commands import moves
from bayplan.formats import fields
from bayplan.model.campaign import (
    HOOK_TIMEOUT,
    LONGEST_WAIT,
    RETURN_TIMEOUT,
    Campaign,
)
from bayplan.model.cloud import Cloud
from bayplan.model.errors import InvalidInput
from bayplan.model.fleet import HOST
from bayplan.model.move_request import MoveRequest
from bayplan.model.moves import Purpose
from bayplan.model.rpc_replies import Moves

if TYPE_CHECKING:
    from bayplan.cli.remote import Engine

# A campaign plans a move for every server of its hosts.
_SECONDS = 120.0
_MOST_HOSTS = 1_000_000
# The options that mean nothing to a plan.
_RUNNING = (
    "run",
    "window",
    "time_zone",
    "hook_timeout",
    "return_timeout",
    "notice",
)

_name = base.checked(fields.name)
_count = base.checked(fields.whole(1, _MOST_HOSTS))


def _limit(word: str) -> tuple[str, int]:
    level, equals, most = word.partition("=")
    if not (level and equals):
        raise argparse.ArgumentTypeError(
            f"expected LEVEL=N, such as rack=1, not {word!r}"
        )
    return _name(level), _count(most)


def campaign(args: argparse.Namespace) -> Campaign:
    """Check the arguments that say which hosts, and how many at once."""
    if args.all == bool(args.names):
        raise InvalidInput("name some hosts, or else give --all")
    if args.all and args.level != HOST:
        raise InvalidInput(
            "--level says what the names are, and --all takes none; give "
            f"--within {args.level} or --max-per {args.level}=N"
        )
    levels = [level for level, _ in args.max_per]
    for level in levels:
        if levels.count(level) > 1:
            raise InvalidInput(f"--max-per gives {level} twice")
    return Campaign(args.max_hosts, tuple(args.max_per), within=args.within)


def _add_running(parser: argparse.ArgumentParser) -> None:
    hooks.add_run(parser)
    parser.add_argument(
        "--window",
        metavar="'[DAYS] HH:MM-HH:MM'",
        action="append",
        help="start waves only then, such as 'mon-fri 22:00-05:00' (may be "
        "repeated)",
    )
    parser.add_argument(
        "--time-zone",
        metavar="ZONE",
        help="that of the windows, such as Europe/Paris (default: UTC)",
    )
    for option, what, default in (
        ("--hook-timeout", "for a host's maintenance", HOOK_TIMEOUT),
        ("--return-timeout", "for the host to report then", RETURN_TIMEOUT),
        ("--notice", "from a tenant's notice to its downtime", 0),
    ):
        parser.add_argument(
            option,
            metavar="S",
            type=base.checked(
                fields.whole(min(1, int(default)), int(LONGEST_WAIT))
            ),
            help=f"seconds {what} (default: {default:g})",
        )


class Maintain(moves.MoveCommand):
    """Plan the waves in which hosts are emptied, maintained and given back."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        moves.add_hosts(parser, nargs="*")
        parser.add_argument(
            "--all", action="store_true", help="maintain every host"
        )
        parser.add_argument(
            "--max-hosts",
            metavar="N",
            type=_count,
            help="the most hosts in a wave (default: as the room allows)",
        )
        parser.add_argument(
            "--max-per",
            metavar="LEVEL=N",
            type=_limit,
            action="append",
            default=[],
            help="the most hosts of one domain in a wave, such as rack=1 "
            "(may be repeated)",
        )
        parser.add_argument(
            "--within",
            metavar="LEVEL",
            type=_name,
            help="keep each wave within one domain, such as a rack",
        )
        moves.add_ways_out(parser)
        _add_running(parser)
        super().add_arguments(parser)
        parser.set_defaults(time_limit=_SECONDS)

    def move_request(
        self, args: argparse.Namespace, cloud: Cloud
    ) -> MoveRequest:
        from bayplan.planner.moves import hosts_in, move_requests

        limits, fleet = campaign(args), cloud.fleet
        hosts = hosts_in(fleet, args.level, args.names or fleet.position)
        request = MoveRequest(
            Purpose.MAINTAIN,
            moves.move_options(args),
            tuple(dict.fromkeys(hosts)),
            campaign=limits,
        )
        return move_requests.with_ways_out(
            cloud, request, args.awkward or (), args.bend or ()
        )

    def call_engine(
        self, args: argparse.Namespace, engine: "Engine", **more: Any
    ) -> Moves:
        return engine.client.maintain(
            engine.context,
            hosts=args.names,
            level=args.level,
            all_hosts=args.all,
            max_hosts=args.max_hosts,
            max_per=dict(args.max_per),
            within=args.within,
            windows=args.window,
            time_zone=args.time_zone,
            hook_timeout=args.hook_timeout,
            return_timeout=args.return_timeout,
            notice=args.notice,
            awkward=args.awkward,
            bend=args.bend,
            **more,
        )

    def take_action(self, args: argparse.Namespace) -> Exit:
        campaign(args)
        for name in _RUNNING:
            if getattr(args, name) and not args.apply:
                raise InvalidInput(f"--{name.replace('_', '-')} needs --apply")
        hooks.require_waiting(args)
        return super().take_action(args)
