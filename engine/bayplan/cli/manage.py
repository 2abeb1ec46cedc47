"""bayplan-manage: upkeep of the database."""

import contextlib
import sys
from collections.abc import Sequence
from typing import Any

from oslo_config import cfg

from bayplan.model.errors import BayplanError, InvalidInput
from bayplan.service import options
from bayplan.store import database


def _add_commands(commands: Any) -> None:
    db = commands.add_parser("db", help="the database's schema")
    actions = db.add_subparsers(dest="action", required=True)
    actions.add_parser("sync", help="bring it up to date; safe to repeat")
    actions.add_parser("version", help="print its version")


def main(argv: Sequence[str] | None = None) -> int:
    conf = options.new_conf()
    database.register_options(conf)
    conf.register_cli_opt(cfg.SubCommandOpt("command", handler=_add_commands))
    try:
        options.parse(conf, sys.argv[1:] if argv is None else argv)
        with options.reading():
            db = database.Database(conf)
        with contextlib.closing(db):
            if conf.command.action == "sync":
                db.sync()
            print(db.version() or "none")
    except BayplanError as error:
        print(f"bayplan-manage: {error}", file=sys.stderr)
        return 2 if isinstance(error, InvalidInput) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
