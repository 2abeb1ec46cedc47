"""The `bayplan` application: its commands and shared options."""

import argparse
import importlib.metadata
import logging
from typing import Any

from cliff import app, command, commandmanager

from bayplan.cli import base, demo
from bayplan.cli.commands import (
    capacity,
    holds,
    listings,
    maintenance,
    moves,
    orphans,
    plans,
    runs,
    snapshots,
    watch,
)
from bayplan.model.errors import suggestion

COMMANDS: dict[str, type[base.Command]] = {
    "plan": plans.Plan,
    "validate": plans.Validate,
    "capacity": capacity.Capacity,
    "apply": runs.Apply,
    "scale": runs.Scale,
    "show": listings.ShowDeployment,
    "wait": runs.Wait,
    "rollback": runs.Rollback,
    "cancel": runs.Cancel,
    "pause": runs.Pause,
    "resume": runs.Resume,
    "acknowledge": runs.Acknowledge,
    "drain": moves.Drain,
    "maintain": maintenance.Maintain,
    "undrain": moves.Undrain,
    "repair": moves.Repair,
    "rebalance": moves.Rebalance,
    "audit": moves.Audit,
    "reserve": holds.Reserve,
    "release": holds.Release,
    "snapshot": snapshots.Snapshot,
    "host list": listings.ListHosts,
    "host show": listings.ShowHost,
    "hold list": listings.ListHolds,
    "hold show": listings.ShowHold,
    "plan list": listings.ListPlans,
    "plan show": listings.ShowPlan,
    "plan apply": runs.ApplyPlan,
    "deployment list": listings.ListDeployments,
    "orphan list": orphans.ListOrphans,
    "orphan purge": orphans.PurgeOrphans,
    "status": listings.ShowStatus,
    "watch": watch.Watch,
    "demo": demo.Demo,
}


class _Commands(commandmanager.CommandManager):
    def find_command(
        self, argv: list[str]
    ) -> tuple[type[command.Command], str, list[str]]:
        # No abbreviations: `plan li` plans the file called li.
        for words in (2, 1):
            if (name := " ".join(argv[:words])) in self.commands:
                return self.commands[name].load(), name, argv[words:]
        name = " ".join(argv[:2])
        verbs = [each for each in COMMANDS if each.startswith(f"{argv[0]} ")]
        advice = (
            f"; try {' or '.join(map(repr, verbs))}"
            if verbs and argv[0] not in COMMANDS
            else suggestion(argv[0], COMMANDS) or suggestion(name, COMMANDS)
        )
        raise ValueError(
            f"no command {name!r}{advice or '; see bayplan --help'}"
        )


class Bayplan(app.App):
    NAME = "bayplan"

    def __init__(self) -> None:
        commands = _Commands()
        for name, command_class in COMMANDS.items():
            commands.add_command(name, command_class)
        super().__init__(
            description="Place and update whole deployments on OpenStack.",
            version=importlib.metadata.version("bayplan"),
            command_manager=commands,
            deferred_help=True,
        )

    def build_option_parser(
        self,
        description: str | None,
        version: str | None,
        argparse_kwargs: dict[str, Any] | None = None,
    ) -> argparse.ArgumentParser:
        parser = argparse.ArgumentParser(
            prog=self.NAME,
            usage="%(prog)s COMMAND [OPTION]...",
            description=description,
            add_help=False,
            allow_abbrev=False,
        )
        option = parser.add_argument
        option(
            "-h",
            "--help",
            dest="deferred_help",
            action="store_true",
            help="show this, or a command's options",
        )
        option("--version", action="version", version=f"%(prog)s {version}")
        option(
            "--config-file",
            action="append",
            metavar="FILE",
            help="where transport_url is set (default: bayplan.conf in "
            "~/.bayplan or /etc/bayplan)",
        )
        option(
            "--config-dir",
            action="append",
            metavar="DIR",
            help="a directory of *.conf files",
        )
        option(
            "--region", help="whose engine to call (default: as configured)"
        )
        option(
            "--debug",
            action="store_true",
            help="show libraries' warnings, and where a fault arose",
        )
        return parser

    def configure_logging(self) -> None:
        # Libraries log each retry, often with a traceback. We report it once.
        logging.captureWarnings(True)
        if self.options.debug:
            logging.basicConfig(stream=self.stderr, level=logging.INFO)
        else:
            logging.basicConfig(handlers=[logging.NullHandler()])

    def initialize_app(self, argv: list[str]) -> None:
        if not argv:
            # In place of cliff's interactive shell.
            argv.append("help")
            self.options.deferred_help = self.interactive_mode = False

    def run_subcommand(self, argv: list[str]) -> int:
        try:
            topic = argv[1:] if argv[0] == "help" else argv
            self.command_manager.find_command(topic or argv)
        except ValueError as error:
            base.tell(self, str(error))
            return base.Exit.BAD_INPUT
        if argv[0] == "help":
            # `plan FILE -f json --help` asks about `plan`.
            argv = argv[:1] + [word for word in topic[:2] if word.isalpha()]
        return super().run_subcommand(argv)
