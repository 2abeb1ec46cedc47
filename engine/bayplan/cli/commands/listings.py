"""Commands that only read: hosts, holds, plans, deployments and status."""

import argparse
from collections.abc import Mapping, Sequence
from typing import Any

from bayplan.cli import base
from bayplan.formats import Doc, deployment, hold, host
from bayplan.formats.html import plans as plan_page
from bayplan.formats.text import listings, moves, runs
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import DeploymentKey
from bayplan.model.errors import Conflict, NotFound, suggestion

_Rows = Sequence[Mapping[str, Any]]
_EVERY_PROJECT = "all"


def _holds(cloud: Cloud, project: str | None) -> list[Doc]:
    return [
        hold.write(held) | {"state": "active"}
        for key, held in sorted(cloud.ledger.holds.items())
        if project in (None, key.project)
    ]


class ListHosts(base.Command):
    """List the hosts, with their load as used+held/capacity."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        base.add_format(parser)
        base.add_snapshot(parser)

    def take_action(self, args: argparse.Namespace) -> None:
        rows: _Rows
        if args.snapshot is not None:
            cloud = base.read_cloud(args)
            rows = [host.write(cloud, each) for each in cloud.fleet.hosts]
        else:
            with self.engine() as engine:
                rows = list(engine.client.list_hosts(engine.context))
        self.show(args, rows, listings.hosts)


class ShowHost(base.Command):
    """Show a host, and what uses its capacity."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("name", metavar="HOST")
        base.add_format(parser)
        base.add_snapshot(parser)

    def take_action(self, args: argparse.Namespace) -> None:
        doc: Mapping[str, Any]
        if args.snapshot is not None:
            cloud = base.read_cloud(args)
            if args.name not in cloud.fleet:
                advice = suggestion(args.name, cloud.fleet.position)
                raise NotFound(f"no host {args.name!r}{advice}")
            doc = host.write_in_full(cloud, cloud.fleet[args.name])
        else:
            with self.engine() as engine:
                doc = engine.client.get_host(engine.context, args.name)
        self.show(args, doc, listings.host)


class ListHolds(base.Command):
    """List the active holds."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        base.add_format(parser)
        base.add_snapshot(parser)
        base.add_project(parser, _EVERY_PROJECT)

    def take_action(self, args: argparse.Namespace) -> None:
        rows: _Rows
        if args.snapshot is not None:
            rows = _holds(self.snapshot_for(args), args.project)
        else:
            with self.engine() as engine:
                client, context = engine.client, engine.context
                rows = list(client.list_holds(context, project=args.project))
        self.show(args, rows, listings.holds)


class ShowHold(base.Command):
    """Show a hold, and where its room is."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        base.add_hold(parser)
        base.add_format(parser)
        base.add_snapshot(parser)
        base.add_project(parser)

    def take_action(self, args: argparse.Namespace) -> None:
        doc: Mapping[str, Any]
        if args.snapshot is not None:
            holds = _holds(self.snapshot_for(args), args.project)
            doc = _only_hold(holds, args.hold)
        else:
            with self.engine() as engine:
                doc = engine.find_hold(args.hold, base.own_project(args))
        self.show(args, doc, listings.hold)


def _only_hold(holds: Sequence[Doc], word: str) -> Doc:
    found = [h for h in holds if word in (h["id"], h["deployment"])]
    if len(found) > 1:
        raise Conflict(f"several holds are {word!r}; give --project, or an id")
    if not found:
        raise NotFound(f"no hold {word!r}")
    return found[0]


class ListPlans(base.Command):
    """List the stored plans and proposals, newest first."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        base.add_format(parser)
        base.add_project(parser, _EVERY_PROJECT)
        parser.add_argument(
            "--deployment", metavar="NAME", help="only this deployment's"
        )

    def take_action(self, args: argparse.Namespace) -> None:
        with self.engine() as engine:
            found = engine.client.list_plans(
                engine.context,
                project=args.project,
                deployment=args.deployment,
            )
            rows = list(found)
        self.show(args, rows, listings.plans)


class ShowPlan(base.Command):
    """Show a stored plan."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("id", metavar="ID")
        base.add_format(parser, html=True)

    def take_action(self, args: argparse.Namespace) -> None:
        with self.engine() as engine:
            doc = engine.client.get_plan(engine.context, args.id)
        self.show(
            args,
            doc,
            moves.any_plan,
            lambda d: plan_page.write(d, origin=self.origin(args)),
        )


class ListDeployments(base.Command):
    """List the deployments."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        base.add_format(parser)
        base.add_snapshot(parser)
        base.add_project(parser, _EVERY_PROJECT)

    def take_action(self, args: argparse.Namespace) -> None:
        rows: _Rows
        if args.snapshot is not None:
            cloud = self.snapshot_for(args)
            rows = [
                deployment.write(cloud, key)
                for key in sorted(deployment.keys(cloud))
                if args.project in (None, key.project)
            ]
        else:
            with self.engine() as engine:
                found = engine.client.list_deployments(
                    engine.context, project=args.project
                )
                rows = list(found)
        self.show(args, rows, listings.deployments)


class ShowDeployment(base.Command):
    """Show a deployment's status, health, servers and last failure."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("name", metavar="DEPLOYMENT")
        base.add_format(parser)
        base.add_snapshot(parser)
        base.add_project(parser)

    def take_action(self, args: argparse.Namespace) -> None:
        doc: Mapping[str, Any]
        if args.snapshot is not None:
            cloud = self.snapshot_for(args)
            project = args.project or cloud.default_project
            known = [
                k.name for k in deployment.keys(cloud) if k.project == project
            ]
            if args.name not in known:
                advice = suggestion(args.name, known)
                raise NotFound(f"no deployment {args.name!r}{advice}")
            doc = deployment.write(cloud, DeploymentKey(project, args.name))
        else:
            with self.engine() as engine:
                doc = engine.client.get_deployment(
                    engine.context, args.name, project=base.own_project(args)
                )
        self.show(args, doc, runs.deployment)


class ShowStatus(base.Command):
    """Show the state of the engine and of its cluster model."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        base.add_format(parser)

    def take_action(self, args: argparse.Namespace) -> None:
        with self.engine() as engine:
            self.show(args, engine.status, listings.status)
