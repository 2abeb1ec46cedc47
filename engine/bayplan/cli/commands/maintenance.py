"""The command that plans the maintenance of many hosts."""

import argparse

from bayplan.cli import base, plan_requests
from bayplan.cli.base import Exit
from bayplan.cli.commands import moves
from bayplan.formats import fields, move_plan
from bayplan.formats.html import plans as plan_page
from bayplan.formats.text import moves as text
from bayplan.model.campaign import Campaign
from bayplan.model.cloud import Cloud
from bayplan.model.errors import InvalidInput
from bayplan.model.fleet import HOST
from bayplan.model.move_request import MoveRequest
from bayplan.model.moves import Purpose

# A campaign plans a move for every server of its hosts.
_SECONDS = 120.0
_MOST_HOSTS = 1_000_000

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
            "--level says what the names are, and --all takes none; to limit "
            f"a wave, give --max-per {args.level}=N"
        )
    levels = [level for level, _ in args.max_per]
    for level in levels:
        if levels.count(level) > 1:
            raise InvalidInput(f"--max-per gives {level} twice")
    return Campaign(args.max_hosts, tuple(args.max_per))


class Maintain(base.Command):
    """Plan the waves in which hosts are emptied, maintained and given back."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "names",
            metavar="HOST",
            nargs="*",
            type=_name,
            help="a host or, with --level, a domain",
        )
        parser.add_argument(
            "--level",
            type=_name,
            default=HOST,
            help="what the names are, such as rack (default: host)",
        )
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
        plan_requests.add_move_options(parser)
        parser.add_argument(
            "--allow-downtime",
            action="store_true",
            help="cold-migrate a server that cannot move live, and shelve a "
            "Nova hard-affinity group that has to move",
        )
        base.add_format(parser, html=True)
        base.add_snapshot(parser)
        plan_requests.add_time_limit(parser)
        parser.set_defaults(project=None, time_limit=_SECONDS)

    def move_request(
        self, args: argparse.Namespace, cloud: Cloud
    ) -> MoveRequest:
        from bayplan.planner.moves import hosts_in

        limits, fleet = campaign(args), cloud.fleet
        hosts = hosts_in(fleet, args.level, args.names or fleet.position)
        return MoveRequest(
            Purpose.MAINTAIN,
            moves.move_options(args),
            tuple(dict.fromkeys(hosts)),
            campaign=limits,
        )

    def take_action(self, args: argparse.Namespace) -> Exit:
        from bayplan.planner.moves import move_requests

        campaign(args)
        if args.snapshot is None:
            raise InvalidInput("maintain needs --snapshot")
        cloud = self.snapshot_for(args)
        request = self.move_request(args, cloud)
        found = move_requests.plan(cloud, request, moves.budget(args))
        doc = move_plan.write(found)
        self.show(
            args,
            doc,
            text.plan,
            lambda d: plan_page.write(d, cloud, origin=self.origin(args)),
        )
        return plan_requests.EXITS[doc["outcome"]]
