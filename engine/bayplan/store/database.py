"""Connections, transactions and the schema's version."""

import contextlib
import functools
import pathlib
import threading
import types
from collections.abc import Iterator
from typing import Any

import alembic.command
import alembic.config
import sqlalchemy as sa
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from oslo_config import cfg
from oslo_db import exception as db_exception
from oslo_db import options as db_options
from oslo_db.sqlalchemy import enginefacade

from bayplan.model.errors import InvalidInput, Unavailable
from bayplan.store import encryption

_MARIADB = ("mysql", "mariadb")


def register_options(conf: cfg.ConfigOpts) -> None:
    db_options.set_defaults(conf, connection="sqlite:///bayplan.sqlite")


class Database:
    """The database of the [database] section. It connects on first use.

    An engine passes its `lease`, which bounds how long a query may block.
    """

    def __init__(self, conf: cfg.ConfigOpts, lease: int | None = None) -> None:
        url = _url(conf.database.connection)
        settings = dict(conf.database)
        if lease and url.get_backend_name() in _MARIADB:
            url = url.update_query_dict({**_timeouts(lease), **url.query})
            settings["max_retries"] = 0
        settings["connection"] = url.render_as_string(hide_password=False)
        self._file = _sqlite_file(url)
        self._keys = encryption.Keys(conf)
        self.encrypts = bool(self._keys)
        self._facade = enginefacade.transaction_context()
        self._facade.configure(**settings)
        self._name = url.set(query={}).render_as_string(hide_password=True)
        # Take our own lock: SQLite's waiters poll, and some would starve.
        self._lock: contextlib.AbstractContextManager[Any] = (
            threading.RLock()
            if url.get_backend_name() == "sqlite"
            else contextlib.nullcontext()
        )

    def reading(self) -> contextlib.AbstractContextManager[sa.Connection]:
        # Reads go to the primary too, since a replica may be behind.
        return self._transaction(self._facade.reader)

    def writing(self) -> contextlib.AbstractContextManager[sa.Connection]:
        return self._transaction(self._facade.writer)

    def close(self) -> None:
        self._facade.dispose_pool()

    def version(self) -> str | None:
        with self.reading() as connection:
            migration = MigrationContext.configure(connection)
            return migration.get_current_revision()

    def sync(self) -> None:
        """Bring the schema up to date."""
        if self._file:
            # Create it privately: it will hold user data, and SQLite would let
            # all read it. If this fails, SQLite fails too, and says why.
            with contextlib.suppress(OSError):
                self._file.touch(0o600, exist_ok=False)
        self._refuse_newer(self.version())
        with self.writing() as connection:
            config = _alembic_config()
            config.attributes["connection"] = connection
            alembic.command.upgrade(config, "head")

    def require_current_schema(self) -> None:
        found, wanted = self.version(), _revisions()[0]
        self._refuse_newer(found)
        if found != wanted:
            has = f"has schema {found}" if found else "has no schema"
            raise Unavailable(
                f"the database {self._name} {has} and this release needs "
                f"{wanted}: run 'bayplan-manage db sync'"
            )

    def _refuse_newer(self, found: str | None) -> None:
        if found is not None and found not in _revisions():
            raise Unavailable(
                f"the database {self._name} has schema {found}, from a newer "
                "release of Bayplan or from another program"
            )

    @contextlib.contextmanager
    def _transaction(self, mode: Any) -> Iterator[sa.Connection]:
        scope = types.SimpleNamespace()
        try:
            with self._lock, mode.connection.using(scope) as connection:
                self._keys.use_on(connection)
                yield connection
        except (db_exception.DBError, sa.exc.SQLAlchemyError) as error:
            raise Unavailable(
                f"the database {self._name} failed: {_cause(error)}"
            ) from None


def _url(connection: str | None) -> sa.URL:
    try:
        url = sa.make_url(connection or "")
        url.get_dialect().import_dbapi()
    except (sa.exc.ArgumentError, ValueError):
        raise InvalidInput(
            "[database] connection is not a database URL, such as "
            "mysql+pymysql://USER:PASSWORD@HOST/bayplan"
        ) from None
    except ImportError as error:
        raise InvalidInput(
            f"[database] connection needs a driver: {error}"
        ) from None
    if url.get_backend_name() in _MARIADB:
        # The customary charset=utf8 has only a part of Unicode.
        return url.update_query_dict({"charset": "utf8mb4"})
    return url


def _sqlite_file(url: sa.URL) -> pathlib.Path | None:
    named = url.database not in (None, "", ":memory:") and not url.query
    if url.get_backend_name() == "sqlite" and named:
        return pathlib.Path(url.database or "")
    return None


def _timeouts(lease: int) -> dict[str, str]:
    # Without the last, a leader that froze in a transaction would keep the
    # region's row locked. MySQL has no such setting, and skips the comment.
    timeout = str(4 * lease)
    return {
        "read_timeout": timeout,
        "write_timeout": timeout,
        "init_command": f"SET @bayplan = 1 "
        f"/*M! , SESSION idle_transaction_timeout = {lease} */",
    }


def _cause(error: Exception) -> object:
    """Return the driver's error, without the statement and its values."""
    inner = getattr(error, "inner_exception", None) or error
    return getattr(inner, "orig", None) or inner


def _alembic_config() -> alembic.config.Config:
    config = alembic.config.Config()
    config.set_main_option("script_location", "bayplan.store:migrations")
    return config


@functools.cache
def _revisions() -> list[str]:
    """Return the schema's revisions, newest first."""
    scripts = ScriptDirectory.from_config(_alembic_config())
    return [script.revision for script in scripts.walk_revisions()]
