"""`openstack bayplan orphan ...`, for persistent disks that were kept."""

import argparse
from collections.abc import Iterable, Iterator

from bayplanclient import errors
from bayplanclient.errors import Doc
from bayplanclient.osc import base, changes


class List(base.Lister):
    """List a project's persistent disks that no server wants any more."""

    takes = "project", "deployment"
    columns = (
        ("ID", "id"),
        ("Server", "server"),
        ("Size", "size_gb"),
        ("Type", "type"),
        ("Zone", "zone"),
    )

    def find(self, args: argparse.Namespace) -> Iterable[Doc]:
        return self.client.list_orphans(**self.sent(args))


class Delete(base.Command):
    """Delete orphaned disks, and their data, for good."""

    takes = "project", "key", "yes"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "volumes",
            metavar="ID",
            nargs="+",
            help="as 'orphan list' gives it",
        )

    def take_action(self, args: argparse.Namespace) -> None:
        volumes = list(dict.fromkeys(args.volumes))
        if (keyboard := changes.terminal(self, args)) is not None:
            changes.confirm(self, keyboard, self._losses(args, volumes))
        for volume in volumes:
            try:
                gone = self.client.purge_orphan(
                    volume,
                    key=args.key and f"{args.key}/{volume}",
                    **self.sent(args, "key"),
                )
            except (errors.NotFound, errors.Conflict) as error:
                # As rm does, go on with the others.
                self.tell(str(error))
                self.status = base.Exit.BAD_INPUT
            except errors.Unavailable as error:
                # A volume is deleted only once, whatever the key.
                error.key = None
                raise
            else:
                line = f"{gone['server']}: volume {gone['id']} purged"
                print(base.escaped(line), file=self.app.stdout)

    def _losses(
        self, args: argparse.Namespace, volumes: list[str]
    ) -> Iterator[str]:
        known = {
            each["id"]: f"{each['size_gb']:,} GB, of {each['server']}"
            for each in self.client.list_orphans(project=args.project)
        }
        yield "! The volume is deleted, with its data:"
        for volume in volumes:
            yield f"    {volume}  {known.get(volume, 'not an orphan now')}"
