"""`openstack bayplan run ...`."""

import abc
import argparse
import contextlib

from bayplanclient import errors
from bayplanclient.errors import Doc
from bayplanclient.osc import base, changes, options


class _OfRun(changes.Change):
    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "plan",
            metavar="PLAN",
            help="a plan's id, or its deployment's name",
        )

    def find_run(self, args: argparse.Namespace) -> Doc:
        client, word = self.client, args.plan
        if base.is_id(word):
            return client.get_run(word, with_text=True)
        try:
            found = client.get_deployment(
                word, project=args.project, outputs=False
            )
        except errors.NotFound:
            # A deployment that has been removed is known by its plans alone.
            # An admin's list would otherwise cover every project.
            project = args.project or client.get_project_id()
            for plan in client.list_plans(project=project, deployment=word):
                with contextlib.suppress(errors.NotFound):
                    return client.get_run(plan["id"], with_text=True)
            raise
        if found["run"] is None:
            raise errors.NotFound(f"no plan for {word!r} has been carried out")
        return client.get_run(found["run"]["id"], with_text=True)


class Show(_OfRun):
    """Show how far a plan has come."""

    takes = ("project",)

    def fetch(self, args: argparse.Namespace) -> Doc:
        run = self.find_run(args)
        lines = [step.pop("text") for step in run["steps"]]
        text = [*filter(None, lines), *changes.summary(run)["text"]]
        return run | {"text": text}


class Wait(_OfRun):
    """Follow a plan that is being carried out, until it ends or pauses."""

    takes = "project", "timeout"

    def fetch(self, args: argparse.Namespace) -> Doc:
        run = self.follow(args, self.find_run(args)["id"])
        if run["placed_as"]:
            # A reservation is placed with no run of its own.
            with contextlib.suppress(errors.NotFound):
                return self.follow(args, run["placed_as"])
        return run


class _Steer(_OfRun):
    expected = "completed"

    @abc.abstractmethod
    def steer(self, plan_id: str, **sent: object) -> Doc: ...

    def fetch(self, args: argparse.Namespace) -> Doc:
        before = self.find_run(args)
        sent = self.sent(args, "project")
        run = self.request(args, self.steer, before["id"], **sent)
        if run["ended"] and run["status"] != self.expected:
            self.tell(f"plan {run['id']} had already ended")
        return self.follow(args, run["id"], self.expected, before["revision"])


class Cancel(_Steer):
    """Stop a plan within seconds, even in a wait. Nothing is undone."""

    takes = "project", "key", *options.WAITING
    expected = "cancelled"

    def steer(self, plan_id: str, **sent: object) -> Doc:
        return self.client.cancel(plan_id, **sent)


class Pause(_Steer):
    """Let a plan's steps under way end, and start no more until a resume."""

    takes = "project", "key", *options.WAITING
    expected = "paused"

    def steer(self, plan_id: str, **sent: object) -> Doc:
        return self.client.pause(plan_id, **sent)


class Resume(_Steer):
    """Resume a paused plan, and retry the steps that failed."""

    takes = "project", "without", *options.CHANGING

    def steer(self, plan_id: str, **sent: object) -> Doc:
        return self.client.resume(plan_id, **sent)


class Rollback(_OfRun):
    """Undo a deployment's latest plan, whether or not it has ended."""

    takes = "project", "time_limit", "force", "skip_drain", *options.CHANGING

    def fetch(self, args: argparse.Namespace) -> Doc:
        run = self.find_run(args)
        sent = self.sent(args, "project")
        plan = self.request(args, self.client.rollback, run["id"], **sent)
        if plan.get("id") == run["id"]:
            return self.carry_out(args, plan, "rolled-back", run["revision"])
        self.tell(
            f"plan {run['id']} is past undoing step by step, so the manifest "
            "before it is applied as a new plan"
        )
        return self.carry_out(args, plan)


class Acknowledge(_OfRun):
    """Answer a drain notice, or say how a host's maintenance has ended."""

    takes = "project", "error", "key"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument(
            "step",
            metavar="STEP",
            type=int,
            help="the step's id, as 'run wait' shows it",
        )

    def fetch(self, args: argparse.Namespace) -> Doc:
        plan_id, sent = self.find_run(args)["id"], self.sent(args, "project")
        answer = self.client.acknowledge_drain
        return changes.summary(
            self.request(args, answer, plan_id, args.step, **sent)
        )
