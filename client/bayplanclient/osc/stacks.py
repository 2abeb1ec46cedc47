"""`openstack bayplan stack plan`."""

import argparse

from openstack import exceptions
from openstack.orchestration.util import template_utils

from bayplanclient import errors
from bayplanclient.errors import Doc
from bayplanclient.osc import base, options


class Plan(base.ShowOne):
    """Show where a Heat template's servers would go, and change nothing."""

    takes = "name", "project", "time_limit"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("file", metavar="TEMPLATE", help="its file")
        parser.add_argument(
            "-e",
            "--environment",
            metavar="ENV",
            action="append",
            default=[],
            help="an environment file (may be repeated; the last wins)",
        )
        parser.add_argument(
            "-P",
            "--parameter",
            metavar="KEY=VALUE",
            type=options.pair,
            action="append",
            default=[],
            help="a parameter (may be repeated)",
        )

    def fetch(self, args: argparse.Namespace) -> Doc:
        plan = self.client.plan_stack(
            _bundle(args), with_text=True, **self.sent(args)
        )
        return self.judged(plan)


def _bundle(args: argparse.Namespace) -> Doc:
    """Gather what `openstack stack create` would send."""
    try:
        files, template = template_utils.get_template_contents(args.file)
        mapped, environment = (
            template_utils.process_multiple_environments_and_files(
                args.environment
            )
        )
    except (exceptions.SDKException, OSError, ValueError) as error:
        cause = " ".join(str(getattr(error, "reason", error)).split())
        raise errors.InvalidInput(f"{args.file}: {cause}") from None
    return {
        "template": template,
        "files": {
            name: text.decode() if isinstance(text, bytes) else text
            for name, text in (files | mapped).items()
        },
        "environment": environment,
        "parameters": dict(args.parameter),
        "validate": True,
    }
