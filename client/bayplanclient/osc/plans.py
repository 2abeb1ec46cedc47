"""`openstack bayplan plan ...`, for stored plans."""

import argparse
from collections.abc import Iterable

from bayplanclient.errors import Doc
from bayplanclient.osc import base, changes, options


class List(base.Lister):
    """List the stored plans and proposals, newest first."""

    takes = "project", "deployment"
    columns = (
        ("ID", "id"),
        ("Purpose", "purpose"),
        ("Deployment", "deployment"),
        ("Project", base.project_of),
        ("Outcome", "outcome"),
        ("Status", "status"),
        ("Created At", "created_at"),
    )

    def find(self, args: argparse.Namespace) -> Iterable[Doc]:
        return self.client.list_plans(**self.sent(args))


class Show(base.ShowOne):
    """Show a stored plan."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("plan", metavar="PLAN", help="its id")

    def fetch(self, args: argparse.Namespace) -> Doc:
        return self.client.get_plan(args.plan, with_text=True)


class Apply(changes.Change):
    """Carry out a plan that was proposed, unless it has gone stale."""

    takes = "key", "yes", *options.WAITING

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("plan", metavar="PLAN", help="its id")

    def fetch(self, args: argparse.Namespace) -> Doc:
        sent = self.sent(args)
        plan = self.request(args, self.client.apply_plan, args.plan, **sent)
        return self.carry_out(args, plan)
