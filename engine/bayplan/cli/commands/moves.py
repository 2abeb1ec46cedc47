"""Commands that plan moves of running servers, and `audit`."""

import abc
import argparse
import time
from typing import TYPE_CHECKING, Any

from bayplan.cli import base, consent, plan_requests, progress
from bayplan.cli.base import Exit
from bayplan.cli.commands import runs
from bayplan.formats import Doc, fields, filled, move_plan
from bayplan.formats.html import audits as audit_page
from bayplan.formats.html import plans as plan_page
from bayplan.formats.text import moves as text
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import MAX_SERVERS
from bayplan.model.errors import Forbidden, InvalidInput
from bayplan.model.fleet import HOST
from bayplan.model.move_request import MoveRequest
from bayplan.model.moves import (
    DEFAULT_MOVE_OPTIONS,
    MoveOptions,
    Purpose,
    RebalanceGoal,
)
from bayplan.model.rpc_replies import Moves

if TYPE_CHECKING:
    from bayplan.cli.remote import Engine
    from bayplan.planner.budget import Budget

# An audit plans for every host and rack.
_AUDIT_SECONDS = 60.0

_name = base.checked(fields.name)


def move_options(args: argparse.Namespace) -> MoveOptions:
    return MoveOptions(
        args.per_host or DEFAULT_MOVE_OPTIONS.per_host,
        getattr(args, "allow_downtime", False),
        args.move_protected,
    )


def budget(args: argparse.Namespace) -> "Budget":
    from bayplan.planner.budget import Budget

    return Budget(args.time_limit, time.monotonic)


def add_ways_out(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--awkward",
        metavar="[SERVER=]WAY",
        action="append",
        help="what to do about all servers that cannot simply be migrated, "
        "or about one: skip (the default), stop, cold or resume (may be "
        "repeated)",
    )
    parser.add_argument(
        "--bend",
        metavar="RULE",
        action="append",
        help="break this hard rule, as audit names it, for servers that "
        "could not move otherwise (may be repeated)",
    )


def add_hosts(parser: argparse.ArgumentParser, nargs: str = "+") -> None:
    parser.add_argument(
        "names",
        metavar="HOST",
        nargs=nargs,
        type=_name,
        help="a host or, with --level, a domain",
    )
    parser.add_argument(
        "--level",
        type=_name,
        default=HOST,
        help="what the names are, such as rack (default: host)",
    )


def _add_common(parser: argparse.ArgumentParser) -> None:
    base.add_format(parser, html=True)
    plan_requests.add_time_limit(parser)
    parser.set_defaults(project=None, snapshot=None)


class EngineMoveCommand(runs.RunCommand):
    """Has the engine plan moves, and carry them out with --apply."""

    may_shelve = True

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        plan_requests.add_move_options(parser)
        if self.may_shelve:
            parser.add_argument(
                "--allow-downtime",
                action="store_true",
                help="cold-migrate a server that cannot move live, and "
                "shelve a Nova hard-affinity group that has to move",
            )
        parser.add_argument(
            "--apply", action="store_true", help="carry the plan out"
        )
        consent.add_yes(parser)
        progress.add_waiting(parser)
        plan_requests.add_key(parser)
        _add_common(parser)

    @abc.abstractmethod
    def call_engine(
        self, args: argparse.Namespace, engine: "Engine", **more: Any
    ) -> Moves:
        """Send the request to the engine."""

    def take_action(self, args: argparse.Namespace) -> Exit:
        if args.apply and (args.snapshot is not None or args.format == "html"):
            raise InvalidInput(
                "--apply goes with neither --snapshot nor -f html"
            )
        with self.engine() as engine:
            doc = self._from_engine(args, engine)
            if args.apply:
                return self.show_and_wait(args, engine, doc, "completed")
        return self.show_plan(args, doc)

    def show_plan(self, args: argparse.Namespace, doc: Doc) -> Exit:
        self.show(
            args,
            doc,
            text.plan,
            lambda d: plan_page.write(
                d, self.cloud_to_draw(args), origin=self.origin(args)
            ),
        )
        return plan_requests.EXITS[doc["outcome"]]

    def _from_engine(self, args: argparse.Namespace, engine: "Engine") -> Doc:
        key = args.key if args.apply else None
        names = ["per_host", "move_protected", "time_limit", "apply"]
        names += ["allow_downtime"] * self.may_shelve
        with plan_requests.repeatable(key):
            more = {name: getattr(args, name) for name in names}
            return self.with_consent(
                args, self.call_engine, args, engine, key=key, **more
            )


class MoveCommand(EngineMoveCommand):
    """Can also plan locally, with --snapshot."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        base.add_snapshot(parser)

    @abc.abstractmethod
    def move_request(
        self, args: argparse.Namespace, cloud: Cloud
    ) -> MoveRequest:
        """Build the request for planning over a snapshot."""

    def take_action(self, args: argparse.Namespace) -> Exit:
        if args.snapshot is None or args.apply:
            return super().take_action(args)
        from bayplan.planner.moves import move_requests

        cloud = self.snapshot_for(args)
        request = self.move_request(args, cloud)
        found = move_requests.plan(cloud, request, budget(args))
        return self.show_plan(args, move_plan.write(found))


class Drain(MoveCommand):
    """Plan the moves that empty some hosts, or whole racks."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_hosts(parser)
        add_ways_out(parser)
        super().add_arguments(parser)

    def move_request(
        self, args: argparse.Namespace, cloud: Cloud
    ) -> MoveRequest:
        from bayplan.planner import moves
        from bayplan.planner.moves import move_requests

        hosts = moves.hosts_in(cloud.fleet, args.level, args.names)
        request = MoveRequest(Purpose.DRAIN, move_options(args), tuple(hosts))
        return move_requests.with_ways_out(
            cloud, request, args.awkward or (), args.bend or ()
        )

    def call_engine(
        self, args: argparse.Namespace, engine: "Engine", **more: Any
    ) -> Moves:
        # An engine of an earlier release knows neither.
        more |= filled({"awkward": args.awkward, "bend": args.bend})
        return engine.client.drain(
            engine.context, args.names, level=args.level, **more
        )


# Only the engine knows what a drain has stopped and bent.
class Undrain(EngineMoveCommand):
    """Give drained hosts back, start their servers and mend bent rules."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_hosts(parser)
        super().add_arguments(parser)

    def call_engine(
        self, args: argparse.Namespace, engine: "Engine", **more: Any
    ) -> Moves:
        return engine.client.undrain(
            engine.context, args.names, level=args.level, **more
        )


class Repair(MoveCommand):
    """Plan the moves that evacuate down hosts and fix broken rules."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--host",
            type=_name,
            action="append",
            help="repair only this host and its rules (may be repeated)",
        )
        parser.add_argument(
            "--rule",
            action="append",
            help="repair only this rule, as audit names it (may be repeated)",
        )
        super().add_arguments(parser)

    def move_request(
        self, args: argparse.Namespace, cloud: Cloud
    ) -> MoveRequest:
        from bayplan.planner.moves import move_requests

        request = MoveRequest(
            Purpose.REPAIR, move_options(args), args.host and tuple(args.host)
        )
        if args.rule:
            return move_requests.limited_to_rules(cloud, request, args.rule)
        return request

    def call_engine(
        self, args: argparse.Namespace, engine: "Engine", **more: Any
    ) -> Moves:
        return engine.client.repair(
            engine.context, hosts=args.host, rules=args.rule, **more
        )


class Rebalance(MoveCommand):
    """Plan moves that free whole hosts, make room, or even the load."""

    may_shelve = False

    def take_action(self, args: argparse.Namespace) -> Exit:
        if args.project and not args.flavor:
            raise InvalidInput("--project goes with --aim room and --flavor")
        return super().take_action(args)

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--aim",
            choices=[goal.value for goal in RebalanceGoal],
            help="default: free-hosts if the cloud packs, or else even-load",
        )
        parser.add_argument(
            "--flavor",
            type=_name,
            help="with --aim room, the flavor to make room for",
        )
        base.add_project(parser)
        parser.add_argument(
            "--max-moves",
            metavar="N",
            type=base.checked(fields.whole(1, MAX_SERVERS)),
            default=10,
            help="make no more moves than this (default: %(default)s)",
        )
        super().add_arguments(parser)

    def move_request(
        self, args: argparse.Namespace, cloud: Cloud
    ) -> MoveRequest:
        from bayplan.planner.moves import move_requests

        goal = RebalanceGoal(
            args.aim or move_requests.default_goal(cloud.policy)
        )
        options = move_options(args)
        room_for = move_requests.room_for(
            goal, args.flavor, lambda: args.project or cloud.default_project
        )
        return MoveRequest(
            Purpose.REBALANCE,
            options,
            goal=goal,
            max_moves=args.max_moves,
            room_for=room_for,
        )

    def call_engine(
        self, args: argparse.Namespace, engine: "Engine", **more: Any
    ) -> Moves:
        if args.flavor:
            more |= {"flavor": args.flavor, "project": base.own_project(args)}
        return engine.client.rebalance(
            engine.context, aim=args.aim, max_moves=args.max_moves, **more
        )


class Audit(base.Command):
    """List broken rules, orphans and missing labels, and check headroom."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--level",
            type=_name,
            action="append",
            help="simulate each such domain's failure (may be repeated; "
            "default: host and rack)",
        )
        _add_common(parser)
        base.add_snapshot(parser)
        parser.set_defaults(time_limit=_AUDIT_SECONDS)

    def take_action(self, args: argparse.Namespace) -> Exit:
        if args.snapshot is not None:
            from bayplan.planner import moves

            found = moves.audit(
                self.snapshot_for(args), budget(args), levels=args.level
            )
            doc = move_plan.write_audit(found)
        else:
            with self.engine() as engine:
                doc = dict(
                    engine.client.audit(
                        engine.context,
                        levels=args.level or (),
                        time_limit=args.time_limit,
                    )
                )
        self.show(args, doc, text.audit, lambda d: self._page(args, d))
        return Exit.REFUSED if doc["violations"] else Exit.OK

    def _page(self, args: argparse.Namespace, doc: Doc) -> str:
        if (cloud := self.cloud_to_draw(args)) is None:
            raise Forbidden("policy does not allow bayplan:get_snapshot")
        return audit_page.write(doc, cloud, self.origin(args))
