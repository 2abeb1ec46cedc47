"""`openstack bayplan hold ...`."""

import argparse
import contextlib
from collections.abc import Iterable

from bayplanclient import errors, files
from bayplanclient.errors import Doc
from bayplanclient.osc import base, changes, options


class Create(changes.Change):
    """Plan a deployment and hold its room."""

    takes = (
        *("project", "time_limit", "ttl", "wait_for_room", "key"),
        *options.WAITING,
    )

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        options.add_manifest(parser)

    def fetch(self, args: argparse.Namespace) -> Doc:
        sent = files.manifest(args.file) | self.sent(args)
        plan = self.request(args, self.client.reserve, **sent)
        plan = self.await_room(args, plan)
        waiting = (plan.get("run") or {}).pop("text", ())
        return plan | {"text": [*plan["text"], *waiting]}


class List(base.Lister):
    """List the active holds."""

    takes = "project", "deployment"
    columns = (
        ("ID", "id"),
        ("Deployment", "deployment"),
        ("Project", base.project_of),
        ("Slots", lambda doc: len(doc["slots"])),
        ("Expires At", "expires_at"),
    )

    def find(self, args: argparse.Namespace) -> Iterable[Doc]:
        return self.client.list_holds(**self.sent(args))


class _OfHold(base.ShowOne):
    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "hold",
            metavar="HOLD",
            help="a hold's id, or its deployment's name",
        )

    def hold_id(self, args: argparse.Namespace) -> str:
        if base.is_id(args.hold):
            with contextlib.suppress(errors.NotFound):
                return str(self.client.get_hold(args.hold)["id"])
        # An admin's list would otherwise cover every project.
        project = args.project or self.client.get_project_id()
        found = self.client.list_holds(project=project, deployment=args.hold)
        for hold in found:
            return str(hold["id"])
        raise errors.NotFound(f"no hold {args.hold!r}")


class Show(_OfHold):
    """Show a hold."""

    takes = ("project",)

    def fetch(self, args: argparse.Namespace) -> Doc:
        return self.client.get_hold(self.hold_id(args), with_text=True)


class Delete(_OfHold):
    """Release a hold, and free its room."""

    takes = "project", "key"

    def fetch(self, args: argparse.Namespace) -> Doc:
        hold = self.client.release(self.hold_id(args), key=args.key)
        line = f"{hold['deployment']}: hold {hold['id']} {hold['state']}"
        return hold | {"text": [line]}
