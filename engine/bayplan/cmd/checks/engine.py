"""Checks of what the engine itself needs."""

import contextlib
import os

import sqlalchemy as sa

from bayplan.cmd.checks.installation import Installation
from bayplan.cmd.checks.results import Findings, failure
from bayplan.model.errors import Unavailable
from bayplan.store.database import Database


def schema(installation: Installation) -> Findings:
    conf = installation.engine
    # oslo.db would wait for a dead server for 100 seconds.
    conf.set_override("max_retries", 0, "database")
    with contextlib.closing(Database(conf)) as database:
        url = sa.make_url(conf.database.connection)
        # Connecting would make the file.
        if url.get_backend_name() == "sqlite" and not os.path.exists(
            url.database or ""
        ):
            yield failure(
                f"There is no database at {url}: run 'bayplan-manage db sync'"
            )
            return
        try:
            database.require_current_schema()
        except Unavailable as error:
            yield failure(f"The engine cannot start: {error}")
