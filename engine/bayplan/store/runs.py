"""Reads and writes runs and their journals."""

import datetime
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa
from oslo_utils import timeutils

from bayplan.model.deployment import DeploymentKey
from bayplan.model.errors import NotFound
from bayplan.model.run import JournalEntry, Run, RunStatus, Stopping
from bayplan.store import documents
from bayplan.store.database import Database
from bayplan.store.records import Doc
from bayplan.store.tables import runs, steps

# Rows per statement, well inside the databases' limits on its size.
_BATCH = 500
# Most readers of a history stop after a run or two.
_HISTORY_BATCH = 8


class RunStore:
    def __init__(self, database: Database, region: str) -> None:
        self._database, self._region = database, region

    def get(self, run_id: str) -> Run | None:
        return self._first(runs.c.id == run_id)

    def latest(self, key: DeploymentKey, failed: bool = False) -> Run | None:
        return self._first(
            runs.c.project == key.project,
            runs.c.deployment == key.name,
            runs.c.failed >= int(failed),
        )

    def history(self, key: DeploymentKey) -> Iterator[Run]:
        """Yield a deployment's runs, the newest first."""
        first = self._runs(
            runs.c.project == key.project, runs.c.deployment == key.name
        )
        first = first.order_by(runs.c.sequence.desc()).limit(_HISTORY_BATCH)
        query = first
        while True:
            with self._database.reading() as connection:
                found = connection.scalars(query).all()
            for run in map(documents.load_run, found):
                yield run
                query = first.where(runs.c.sequence < run.sequence)
            if len(found) < _HISTORY_BATCH:
                return

    def ended_since(self, project: str, since: datetime.datetime) -> list[str]:
        """Return the ids of a project's runs that have ended since then."""
        query = sa.select(runs.c.id).where(
            runs.c.region == self._region,
            runs.c.project == project,
            runs.c.ended_at >= timeutils.normalize_time(since),
        )
        with self._database.reading() as connection:
            return list(connection.scalars(query))

    def changes(
        self, run_id: str, after: int = 0, limit: int | None = None
    ) -> list[JournalEntry]:
        """Return the entries changed since a revision, the oldest first."""
        with self._database.reading() as connection:
            return self._entries(connection, run_id, after, limit)

    def unended(
        self, connection: sa.Connection
    ) -> list[tuple[Run, list[JournalEntry]]]:
        query = self._runs(runs.c.ended == 0).order_by(runs.c.sequence)
        found = list(map(documents.load_run, connection.scalars(query)))
        return [(run, self._entries(connection, run.id)) for run in found]

    def write(self, connection: sa.Connection, run: Run) -> None:
        mine: Doc = {"region": self._region, "id": run.id}
        stored = connection.execute(runs.delete().filter_by(**mine)).rowcount
        if run.stopping is Stopping.ROLLED_BACK and not stored:
            # The run had ended, and was purged after its steps were read.
            raise NotFound(f"plan {run.id} has been purged")
        row = {
            "sequence": run.sequence,
            "project": run.deployment.project,
            "deployment": run.deployment.name,
            "ended": int(run.ended),
            "failed": int(run.failure is not None),
            "completed": int(run.status is RunStatus.COMPLETED),
            "ended_at": timeutils.utcnow() if run.ended else None,
            "document": documents.dump_run(run),
        }
        connection.execute(runs.insert(), mine | row)

    def write_entries(
        self,
        connection: sa.Connection,
        run_id: str,
        entries: Sequence[JournalEntry],
    ) -> None:
        mine: Doc = {"region": self._region, "run": run_id}
        for start in range(0, len(entries), _BATCH):
            rows = [
                {
                    "id": entry.step.id,
                    "revision": entry.revision,
                    "document": documents.dump_entry(entry),
                }
                for entry in entries[start : start + _BATCH]
            ]
            older = steps.c.id.in_([row["id"] for row in rows])
            connection.execute(steps.delete().filter_by(**mine).where(older))
            connection.execute(steps.insert(), [mine | row for row in rows])

    def _runs(self, *wanted: sa.ColumnElement[bool]) -> sa.Select[Any]:
        mine = runs.c.region == self._region
        return sa.select(runs.c.document).where(mine, *wanted)

    def _first(self, *wanted: sa.ColumnElement[bool]) -> Run | None:
        query = self._runs(*wanted).order_by(runs.c.sequence.desc()).limit(1)
        with self._database.reading() as connection:
            found = connection.scalar(query)
        return documents.load_run(found) if found else None

    def _entries(
        self,
        connection: sa.Connection,
        run_id: str,
        after: int = 0,
        limit: int | None = None,
    ) -> list[JournalEntry]:
        query = (
            sa.select(steps.c.document)
            .filter_by(region=self._region, run=run_id)
            .where(steps.c.revision > after)
            .order_by(steps.c.revision)
            .limit(limit)
        )
        return list(map(documents.load_entry, connection.scalars(query)))
