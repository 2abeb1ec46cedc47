"""Commands that plan moves of running servers, and `audit`."""

import argparse
import dataclasses
import time
from typing import TYPE_CHECKING

from bayplan.cli import base, requests
from bayplan.cli.base import Exit
from bayplan.formats import fields, moves, snapshot
from bayplan.formats.text import moves as text
from bayplan.model.cloud import Cloud
from bayplan.model.errors import InvalidInput, suggestion
from bayplan.model.fleet import HOST
from bayplan.model.moves import USUAL, Aim, MovePlan, Terms
from bayplan.model.policy import Fill

if TYPE_CHECKING:
    from bayplan.planner.budget import Budget

# An audit plans for every host and rack.
_AUDIT_SECONDS = 60.0

_name = base.checked(fields.name)
_count = base.checked(fields.whole(1))


def cloud_for(
    command: base.Command, args: argparse.Namespace, project: str | None = None
) -> Cloud:
    """Read --snapshot, or else ask the engine for one."""
    if args.snapshot is not None:
        return base.read_cloud(args.snapshot)
    with command.engine() as engine:
        doc = engine.client.get_snapshot(engine.context, project=project)
    return snapshot.read(doc)


def add_terms(parser: argparse.ArgumentParser, downtime: bool = False) -> None:
    parser.add_argument(
        "--per-host",
        metavar="N",
        type=_count,
        help="moves that may enter or leave a host at once (default: "
        f"{USUAL.per_host})",
    )
    parser.add_argument(
        "--move-protected",
        action="store_true",
        help="move protected servers like any other",
    )
    if downtime:
        parser.add_argument(
            "--allow-downtime",
            action="store_true",
            help="shelve a Nova hard-affinity group that has to move",
        )


def terms(args: argparse.Namespace) -> Terms:
    return Terms(
        args.per_host or USUAL.per_host,
        getattr(args, "allow_downtime", False),
        args.move_protected,
    )


def budget(args: argparse.Namespace) -> "Budget":
    from bayplan.planner.budget import Budget

    return Budget(args.time_limit, time.monotonic)


class _OverTheCloud(base.Command):
    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        base.add_format(parser)
        base.add_snapshot(parser)
        requests.add_time_limit(parser)

    def report(self, args: argparse.Namespace, plan: MovePlan) -> Exit:
        self.show(args, moves.write(plan), text.plan)
        return requests.EXITS[plan.outcome]


class Drain(_OverTheCloud):
    """Plan the moves that empty some hosts, or whole racks."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "names",
            metavar="HOST",
            nargs="+",
            type=_name,
            help="a host or, with --level, a domain",
        )
        parser.add_argument(
            "--level",
            type=_name,
            default=HOST,
            help="what the names are, such as rack (default: host)",
        )
        add_terms(parser, downtime=True)
        super().add_arguments(parser)

    def take_action(self, args: argparse.Namespace) -> Exit:
        from bayplan.planner import repair

        cloud = cloud_for(self, args)
        hosts = repair.hosts_in(cloud.fleet, args.level, args.names)
        plan = repair.drain(cloud, hosts, budget(args), terms(args))
        return self.report(args, plan)


class Repair(_OverTheCloud):
    """Plan the moves that evacuate down hosts and mend broken rules."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--host",
            type=_name,
            action="append",
            help="see only to this host and its rules (may be repeated)",
        )
        parser.add_argument(
            "--rule",
            action="append",
            help="only mend this rule, named as audit does (may be repeated)",
        )
        add_terms(parser, downtime=True)
        super().add_arguments(parser)

    def take_action(self, args: argparse.Namespace) -> Exit:
        from bayplan.planner import repair

        cloud, allowed, rules = cloud_for(self, args), terms(args), None
        if args.rule:
            broken = [each.rule for each in repair.violations(cloud)]
            names = list(map(str, broken))
            for name in sorted(set(args.rule).difference(names)):
                hint = suggestion(name, names)
                raise InvalidInput(f"no broken rule {name!r}{hint}")
            rules = [key for key in broken if str(key) in args.rule]
            allowed = dataclasses.replace(allowed, fenced=frozenset())
        plan = repair.repair(
            cloud, budget(args), allowed, hosts=args.host, rules=rules
        )
        return self.report(args, plan)


class Rebalance(_OverTheCloud):
    """Plan a few moves that free whole hosts, or even the load."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--aim",
            choices=[aim.value for aim in Aim],
            help="default: free-hosts if the cloud packs, or else even-load",
        )
        parser.add_argument(
            "--max-moves",
            metavar="N",
            type=_count,
            default=10,
            help="make no more moves than this (default: %(default)s)",
        )
        add_terms(parser)
        super().add_arguments(parser)

    def take_action(self, args: argparse.Namespace) -> Exit:
        from bayplan.planner import repair

        cloud = cloud_for(self, args)
        packs = cloud.policy.fill is Fill.PACK
        aim = Aim(args.aim or (Aim.FREE_HOSTS if packs else Aim.EVEN_LOAD))
        plan = repair.rebalance(
            cloud, aim, args.max_moves, budget(args), terms(args)
        )
        return self.report(args, plan)


class Audit(_OverTheCloud):
    """List broken rules, orphans and missing labels, and judge headroom."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--level",
            type=_name,
            action="append",
            help="judge the failure of each such domain (may be repeated; "
            "default: host and rack)",
        )
        super().add_arguments(parser)
        parser.set_defaults(time_limit=_AUDIT_SECONDS)

    def take_action(self, args: argparse.Namespace) -> Exit:
        from bayplan.planner import repair

        cloud = cloud_for(self, args)
        found = repair.audit(cloud, budget(args), levels=args.level)
        self.show(args, moves.write_audit(found), text.audit)
        return Exit.REFUSED if found.violations else Exit.OK
