"""`openstack bayplan deployment ...`."""

import argparse
import json
import re
from collections.abc import Iterable

from bayplanclient import errors, files
from bayplanclient.errors import Doc
from bayplanclient.osc import base, changes, options

_PLANNING = "project", "time_limit", "force", "skip_drain", "remove_storage"
_OF_MANIFESTS = "restart", "recreate", "make_room", *options.MOVING
_APPLYING = *_PLANNING, "check", "on_failure", *options.CHANGING


def _add_name(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="DEPLOYMENT", help="its name")


class Plan(base.ShowOne):
    """Show what applying a manifest would change, and change nothing."""

    takes = *_PLANNING, *_OF_MANIFESTS

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        options.add_manifest(parser)

    def fetch(self, args: argparse.Namespace) -> Doc:
        sent = files.manifest(args.file) | self.sent(args)
        return self.judged(self.client.plan(with_text=True, **sent))


class Apply(changes.Change):
    """Apply a manifest to a deployment, or roll back if that fails."""

    takes = *_APPLYING, *_OF_MANIFESTS, "wait_for_room"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        options.add_manifest(parser)
        parser.add_argument(
            "--plan",
            dest="saved",
            metavar="SAVED",
            help="apply a plan saved by 'deployment plan -f json', unless "
            "it is stale",
        )

    def fetch(self, args: argparse.Namespace) -> Doc:
        if args.file == args.saved == files.STDIN:
            raise errors.InvalidInput("only one file can be standard input")
        sent = files.manifest(args.file) | self.sent(args)
        if args.saved is not None:
            sent["plan"] = _saved_plan(args.saved)
        plan = self.request(args, self.client.apply, **sent)
        return self.carry_out(args, plan)


def _saved_plan(path: str) -> object:
    try:
        doc = json.loads(files.read_text(path))
    except (ValueError, RecursionError):
        doc = None
    if not isinstance(doc, dict):
        raise errors.InvalidInput(
            f"{files.name_of(path)}: not a plan saved with -f json"
        )
    return doc


def _count_or_change(word: str) -> dict[str, int]:
    if not (match := re.fullmatch("([-+]?)[0-9]{1,9}", word)):
        raise argparse.ArgumentTypeError(
            "expected a number such as 5, +2 or -1"
        )
    return {"by" if match[1] else "count": int(word)}


class Scale(changes.Change):
    """Change how many servers a group has, within its min and max."""

    takes = _APPLYING

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_name(parser)
        parser.add_argument("group", metavar="GROUP", help="one of its groups")
        parser.add_argument(
            "number",
            metavar="N|+N|-N",
            type=_count_or_change,
            help="how many servers; or how many more, or fewer",
        )

    def fetch(self, args: argparse.Namespace) -> Doc:
        sent = args.number | self.sent(args)
        plan = self.request(
            args, self.client.scale, args.name, args.group, **sent
        )
        return self.carry_out(args, plan)


class Delete(changes.Change):
    """Delete a deployment and its servers."""

    takes = _APPLYING

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_name(parser)

    def fetch(self, args: argparse.Namespace) -> Doc:
        plan = self.request(
            args, self.client.delete_deployment, args.name, **self.sent(args)
        )
        return self.carry_out(args, plan)


class List(base.Lister):
    """List the deployments."""

    takes = ("project",)
    columns = (
        ("Name", "name"),
        ("Project", base.project_of),
        ("Status", "status"),
        ("Health", "health"),
        ("Servers", lambda doc: len(doc["servers"])),
        ("Hold", lambda doc: doc["hold"] and doc["hold"]["id"]),
    )

    def find(self, args: argparse.Namespace) -> Iterable[Doc]:
        return self.client.list_deployments(**self.sent(args))


class Show(base.ShowOne):
    """Show a deployment's status, health, servers and addresses."""

    takes = ("project",)

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_name(parser)

    def fetch(self, args: argparse.Namespace) -> Doc:
        return self.client.get_deployment(
            args.name, with_text=True, **self.sent(args)
        )
