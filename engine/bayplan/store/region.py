"""One region's rows, which only its newest engine may write."""

import contextlib
import datetime
import itertools
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa
from oslo_utils import timeutils

from bayplan.model.errors import Unavailable
from bayplan.store import documents, findings, purging, stacks
from bayplan.store.database import Database
from bayplan.store.delegations import DelegationStore
from bayplan.store.records import (
    Change,
    Doc,
    HoldRecord,
    HoldState,
    IdempotencyRecord,
    StoredPlan,
)
from bayplan.store.runs import RunStore
from bayplan.store.tables import (
    deployments,
    events,
    holds,
    plans,
    receipts,
    regions,
    runs,
)


class RegionStore:
    """Each method is one transaction, and fails with Unavailable."""

    def __init__(self, database: Database, region: str) -> None:
        self.region = region
        self.epoch = 0
        # Set on finding that a newer engine has taken the region.
        self.deposed = threading.Event()
        self.runs = RunStore(database, region)
        self.delegations = DelegationStore(
            database, region, lambda: self._fenced(epoch=self.epoch)
        )
        self._database = database

    def take_over(
        self, seed: Change | None = None, follows: int | None = None
    ) -> None:
        """Fence off older engines by a new epoch. `seed` fills a new region.

        Given `follows`, fail unless that is still the epoch (0 if new).
        """
        with self._database.writing() as connection:
            raised = self._update(regions).values(epoch=regions.c.epoch + 1)
            if not connection.execute(raised).rowcount:
                first = {"epoch": 1, "sequence": 0, "sent": 0}
                self._insert(connection, regions, first)
                if seed:
                    self._write(connection, seed)
            found = connection.execute(self._select(regions.c.epoch))
            if follows not in (None, (epoch := found.scalar_one()) - 1):
                raise self._lost()
        self.epoch = epoch

    def check_epoch(self) -> None:
        with self._database.reading() as connection:
            if connection.scalar(self._select(regions.c.epoch)) != self.epoch:
                raise self._lost()

    def load(self) -> Change:
        """Return all that an engine keeps in memory, as one change."""
        # Take the row's lock, to wait for any commit still in progress.
        with self._fenced(epoch=self.epoch) as connection:
            last = connection.execute(self._select(regions.c.sequence))
            sequence = last.scalar_one()
            query = self._select(holds.c.document, holds.c.state)
            active = holds.c.state == HoldState.ACTIVE.value
            held = connection.execute(query.where(active)).all()
            query = self._select(deployments.c.document, deployments.c.project)
            recorded = connection.execute(query).all()
            unended = self.runs.unended(connection)
            of_heat = stacks.load(connection, self.region)
            found = findings.load(connection, self.region)
        records = itertools.starmap(documents.load_deployment, recorded)
        return Change(
            sequence,
            new_holds=list(itertools.starmap(documents.load_hold, held)),
            deployments={each.deployment.key: each for each in records},
            runs={run.id: run for run, _ in unended},
            entries={
                run.id: {entry.step.id: entry for entry in entries}
                for run, entries in unended
            },
            stacks={each.key: each for each in of_heat},
            findings=dict(found),
        )

    def commit(self, change: Change) -> None:
        with self._fenced(sequence=change.sequence) as connection:
            self._write(connection, change)

    def idempotency_record(
        self, project: str, key: str
    ) -> IdempotencyRecord | None:
        query = self._select(receipts.c.fingerprint, receipts.c.answer_id)
        query = query.where(receipts.c.project == project)
        row = self._first(query.where(receipts.c.idempotency_key == key))
        return IdempotencyRecord(project, key, *row) if row else None

    def hold(self, hold_id: str) -> HoldRecord | None:
        query = self._select(holds.c.document, holds.c.state)
        row = self._first(query.where(holds.c.id == hold_id))
        return documents.load_hold(*row) if row else None

    def plan(self, plan_id: str) -> Doc | None:
        query = self._select(plans.c.document)
        row = self._first(query.where(plans.c.id == plan_id))
        return documents.load(*row) if row else None

    def list_plans(
        self,
        project: str | None,
        deployment: str | None,
        before: int | None,
        limit: int,
    ) -> Iterator[StoredPlan]:
        """Yield plans, newest first. Only one is unpacked at a time."""
        query = self._select(
            plans.c.sequence, plans.c.document, runs.c.document
        )
        own = (runs.c.region == plans.c.region) & (runs.c.id == plans.c.id)
        query = query.select_from(plans.outerjoin(runs, own))
        if project is not None:
            query = query.where(plans.c.project == project)
        if deployment is not None:
            query = query.where(plans.c.deployment == deployment)
        if before is not None:
            query = query.where(plans.c.sequence < before)
        query = query.order_by(plans.c.sequence.desc()).limit(limit)
        with self._database.reading() as connection:
            rows: Sequence[Sequence[Any]] = connection.execute(query).all()
        for sequence, plan, run in rows:
            status = documents.load(run)["status"] if run else None
            yield StoredPlan(sequence, documents.load(plan), status)

    def events(
        self, after: int, project: str | None, limit: int, max_bytes: int
    ) -> tuple[list[Doc], bool]:
        """Return the next events (at least one), and whether more follow."""
        wanted = [events.c.sequence > after]
        if project is not None:
            wanted.append(events.c.project == project)

        def first(count: int, column: sa.Column[Any]) -> sa.Select[Any]:
            query = self._select(column).where(*wanted)
            return query.order_by(events.c.sequence).limit(count)

        with self._database.reading() as connection:
            sizes = connection.scalars(first(limit + 1, events.c.size)).all()
            if not sizes:
                return [], False
            totals = itertools.accumulate(sizes[:limit])
            count = max(1, sum(total <= max_bytes for total in totals))
            found = connection.scalars(first(count, events.c.document)).all()
        return [documents.load(data) for data in found], count < len(sizes)

    def last_purged(self) -> int:
        """Return the number of the last event that is gone, or else 0."""
        first = self._select(events.c.sequence).order_by(events.c.sequence)
        with self._database.reading() as connection:
            # In this order, so that an event added between is not "purged".
            last = connection.scalar(self._select(regions.c.sequence))
            oldest = connection.scalar(first.limit(1))
        return int(last if oldest is None else oldest - 1)

    def purge(self, before: datetime.datetime) -> Iterator[purging.Batch]:
        """Delete what is older and no longer needed, a batch at a time."""

        def fenced() -> contextlib.AbstractContextManager[sa.Connection]:
            return self._fenced(epoch=self.epoch)

        return purging.batches(self._database, self.region, before, fenced)

    def last_sent(self) -> int:
        with self._database.reading() as connection:
            sent = connection.execute(self._select(regions.c.sent))
            return int(sent.scalar_one())

    def mark_sent(self, sequence: int) -> None:
        with self._database.writing() as connection:
            self._fence(connection, sent=sequence)

    def _write(self, connection: sa.Connection, change: Change) -> None:
        rows = itertools.starmap(_plan_row, change.plans.items())
        self._insert(connection, plans, *rows)
        self._insert(connection, holds, *map(_hold_row, change.new_holds))
        for record in change.changed_holds:
            update = self._update(holds).where(holds.c.id == record.hold.id)
            connection.execute(update, _hold_row(record))
        for key, deployment in change.deployments.items():
            row: Doc = {"project": key.project, "name": key.name}
            delete = deployments.delete().filter_by(region=self.region, **row)
            connection.execute(delete)
            if deployment:
                row["document"] = documents.dump_deployment(deployment)
                self._insert(connection, deployments, row)
        for run in change.runs.values():
            self.runs.write(connection, run)
        for run_id, entries in change.entries.items():
            self.runs.write_entries(connection, run_id, list(entries.values()))
        stacks.write(connection, self.region, change)
        findings.write(connection, self.region, change)
        if change.idempotency_record:
            self._insert(
                connection,
                receipts,
                _idempotency_row(change.idempotency_record),
            )
        rows = itertools.starmap(_event_row, change.events)
        self._insert(connection, events, *rows)

    @contextlib.contextmanager
    def _fenced(self, **values: int) -> Iterator[sa.Connection]:
        with self._database.writing() as connection:
            self._fence(connection, **values)
            yield connection

    def _fence(self, connection: sa.Connection, **values: int) -> None:
        """Update the region's row, which keeps it locked until the commit."""
        mine = self._update(regions).where(regions.c.epoch == self.epoch)
        if not connection.execute(mine.values(values)).rowcount:
            raise self._lost()

    def _lost(self) -> Unavailable:
        self.deposed.set()
        return Unavailable(f"a newer engine has taken over {self.region}")

    def _select(self, *columns: Any) -> sa.Select[Any]:
        table = columns[0].table
        return sa.select(*columns).where(table.c.region == self.region)

    def _update(self, table: sa.Table) -> sa.Update:
        return table.update().where(table.c.region == self.region)

    def _insert(
        self, connection: sa.Connection, table: sa.Table, *rows: Doc
    ) -> None:
        if rows:
            scoped = [{"region": self.region, **row} for row in rows]
            connection.execute(table.insert(), scoped)

    def _first(self, query: sa.Select[Any]) -> Sequence[Any] | None:
        with self._database.reading() as connection:
            return connection.execute(query).first()


def _plan_row(sequence: int, doc: Doc) -> Doc:
    created_at = datetime.datetime.fromisoformat(doc["created_at"])
    return {
        "sequence": sequence,
        "id": doc["id"],
        "project": doc["project"] or "",
        "deployment": doc["deployment"] or "",
        "outcome": doc["outcome"],
        "created_at": timeutils.normalize_time(created_at),
        "document": documents.dump(doc),
    }


def _hold_row(record: HoldRecord) -> Doc:
    active = record.state is HoldState.ACTIVE
    return {
        "id": record.hold.id,
        "state": record.state.value,
        "plan_id": record.hold.plan_id,
        "ended_at": None if active else timeutils.utcnow(),
        "document": documents.dump_hold(record),
    }


def _idempotency_row(record: IdempotencyRecord) -> Doc:
    return {
        "project": record.project,
        "idempotency_key": record.key,
        "fingerprint": record.fingerprint,
        "answer_id": record.answer_id,
        "created_at": timeutils.utcnow(),
    }


def _event_row(sequence: int, project: str, doc: Doc) -> Doc:
    document, size = documents.dump_with_size(doc)
    return {
        "sequence": sequence,
        "project": project,
        "size": size,
        "created_at": timeutils.utcnow(),
        "document": document,
    }
