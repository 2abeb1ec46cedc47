"""Commands on orphans: persistent disks that were kept."""

import argparse
from collections.abc import Iterator
from typing import TYPE_CHECKING

from bayplan.cli import base, consent, plan_requests
from bayplan.cli.base import Exit
from bayplan.formats import fields
from bayplan.formats.text import listings
from bayplan.formats.text.layout import ALARM, table
from bayplan.model.errors import Conflict, NotFound

if TYPE_CHECKING:
    from bayplan.cli.remote import Engine


class ListOrphans(base.Command):
    """List a project's persistent disks that no server wants any more."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "deployment",
            metavar="DEPLOYMENT",
            nargs="?",
            help="only those that this one left",
        )
        base.add_format(parser)
        base.add_project(parser)

    def take_action(self, args: argparse.Namespace) -> None:
        with self.engine() as engine:
            found = engine.client.list_orphans(
                engine.context,
                project=base.own_project(args),
                deployment=args.deployment,
            )
            rows = list(found)
        self.show(args, rows, listings.orphans)


class PurgeOrphans(base.Command):
    """Delete orphaned disks, and their data, for good."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "volumes",
            metavar="UUID",
            nargs="+",
            type=base.checked(fields.name),
            help="as 'bayplan orphan list' gives it",
        )
        base.add_format(parser)
        base.add_project(parser)
        consent.add_yes(parser)
        plan_requests.add_key(parser)

    def take_action(self, args: argparse.Namespace) -> Exit:
        purged, status = [], Exit.OK
        with self.engine() as engine:
            if (prompt := consent.Prompt(self.app, args)).asks:
                prompt.confirm(_to_purge(engine, args))
            for volume in dict.fromkeys(args.volumes):
                try:
                    with plan_requests.repeatable(args.key):
                        gone = engine.client.purge_orphan(
                            engine.context,
                            volume,
                            key=f"{args.key}/{volume}",
                            project=base.own_project(args),
                        )
                except (NotFound, Conflict) as error:
                    # As rm does, go on with the others.
                    base.tell(self.app, str(error))
                    status = Exit.BAD_INPUT
                else:
                    purged.append(gone)
        self.show(args, purged, listings.purged)
        return status


def _to_purge(engine: "Engine", args: argparse.Namespace) -> Iterator[str]:
    project = base.own_project(args)
    known = {
        each["id"]: f"{each['size_gb']:,} GB, of {each['server']}"
        for each in engine.client.list_orphans(engine.context, project=project)
    }
    rows = (
        [uuid, known.get(uuid, "not an orphan now")]
        for uuid in dict.fromkeys(args.volumes)
    )
    yield f"{ALARM} The volume is deleted, with its data:"
    yield from (f"    {row}" for row in table((), rows))
