"""bayplan-manage: maintains the database, and lists the engines."""

import contextlib
import datetime
import sys
from collections.abc import Sequence
from typing import Any

from oslo_config import cfg

from bayplan.conf import opts, sources
from bayplan.formats.text import layout
from bayplan.model.errors import BayplanError, InvalidInput
from bayplan.store import database, purging
from bayplan.store.database import Database
from bayplan.store.service_records import (
    ServiceList,
    ServiceRecord,
    ServiceRecords,
)

_MOST_DAYS = 36_500


def main(argv: Sequence[str] | None = None) -> int:
    conf = opts.new_conf()
    database.register_options(conf)
    conf.register_cli_opt(cfg.SubCommandOpt("command", handler=_add_commands))
    try:
        opts.parse(conf, sys.argv[1:] if argv is None else argv)
        with sources.reading():
            db = Database(conf)
        with contextlib.closing(db):
            print(conf.command.run(conf, db))
    except BayplanError as error:
        print(f"bayplan-manage: {error}", file=sys.stderr)
        return 2 if isinstance(error, InvalidInput) else 1
    return 0


def _add_commands(commands: Any) -> None:
    def actions(noun: str, text: str) -> Any:
        parser = commands.add_parser(noun, help=text)
        return parser.add_subparsers(dest="action", required=True)

    def add(group: Any, verb: str, run: Any) -> Any:
        parser = group.add_parser(verb, help=run.__doc__)
        parser.set_defaults(run=run)
        return parser

    db = actions("db", "the database")
    add(db, "sync", _sync)
    add(db, "version", _version)
    add(db, "purge", _purge).add_argument(
        "--days", type=int, help="how many to keep ([limits] history_days)"
    )
    add(actions("engine", "the engines that share it"), "list", _engines)


def _sync(conf: cfg.ConfigOpts, db: Database) -> str:
    """Bring the schema up to date. It is safe to repeat."""
    db.sync()
    return _version(conf, db)


def _version(conf: cfg.ConfigOpts, db: Database) -> str:
    """Print the schema's version."""
    return db.version() or "none"


def _purge(conf: cfg.ConfigOpts, db: Database) -> str:
    """Delete every region's old history, as running engines do."""
    days = conf.command.days
    days = conf.limits.history_days if days is None else days
    if not 1 <= days <= _MOST_DAYS:
        raise InvalidInput(f"give --days, from 1 to {_MOST_DAYS}")
    db.require_current_schema()
    now = datetime.datetime.now(datetime.UTC)
    counts = purging.purge(db, now - datetime.timedelta(days=days))
    rows = [[table, str(count)] for table, count in sorted(counts.items())]
    return _table(["Table", "Purged"], rows, "Nothing is old enough.")


def _engines(conf: cfg.ConfigOpts, db: Database) -> str:
    """List each region's leader and standbys."""
    db.require_current_schema()
    services = ServiceRecords(db).list_all()
    rows = [
        [
            row.region,
            row.engine,
            _role(services, row, conf.coordination.lease),
            f"{row.silence:.0f} s ago",
        ]
        for row in services.records
    ]
    headers = ["Region", "Engine", "Role", "Heard"]
    return _table(headers, rows, "No engine is running.")


def _role(services: ServiceList, row: ServiceRecord, lease: int) -> str:
    if row.silence >= lease:
        return "silent"
    return f"leader, epoch {row.epoch}" if services.leads(row) else "standby"


def _table(headers: list[str], rows: list[list[str]], empty: str) -> str:
    return "\n".join(layout.table(headers, rows)) if rows else empty


if __name__ == "__main__":
    sys.exit(main())
