"""Deletes old rows that nothing needs, in transactions that are all short."""

import contextlib
import datetime
import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from oslo_utils import timeutils

from bayplan.store import tables
from bayplan.store.database import Database
from bayplan.store.tables import events, holds, plans, receipts, regions, runs

# Rows deleted per transaction. Every commit of the region waits for it.
_ROWS = 200

# How many rows were deleted, by the table's name.
Batch = Counter[str]
# Begins a transaction in which the region's row is locked.
Fence = Callable[[], contextlib.AbstractContextManager[sa.Connection]]
_Condition = sa.ColumnElement[bool]


class _Rule(NamedTuple):
    """Which rows of a table may be deleted."""

    # The rest of the primary key, after the region.
    key: Sequence[sa.Column[Any]]
    since: sa.Column[Any]
    unneeded: _Condition


def purge(database: Database, before: datetime.datetime) -> Batch:
    """Purge every region, whether or not its engine is running."""
    with database.reading() as connection:
        names = connection.scalars(sa.select(regions.c.region)).all()
    total = Batch()
    for region in names:
        fence = functools.partial(_lock_region, database, region)
        for batch in batches(database, region, before, fence):
            total += batch
    return total


def batches(
    database: Database, region: str, before: datetime.datetime, fence: Fence
) -> Iterator[Batch]:
    """Purge in batches: keys first and plans last, as each keeps the next."""
    before = timeutils.normalize_time(before)
    for rule in (_receipts(), _holds(), _runs(), _plans()):
        yield from _by_rule(database, region, before, fence, rule)
    while batch := _events(region, before, fence):
        yield batch


def _receipts() -> _Rule:
    """Keep an idempotency key while the run or hold it began is active."""
    answer = receipts.c.answer_id
    running = runs.c.id == answer, runs.c.ended == 0
    held = holds.c.plan_id == answer, holds.c.ended_at.is_(None)
    live = _any(runs, receipts, *running) | _any(holds, receipts, *held)
    key = receipts.c.project, receipts.c.idempotency_key
    return _Rule(key, receipts.c.created_at, ~live)


def _holds() -> _Rule:
    return _Rule([holds.c.id], holds.c.ended_at, ~_answers_a_key(holds))


def _runs() -> _Rule:
    """Keep a deployment's latest run, the only one that can be rolled back.

    Also keep its latest completed run, whose user owns the key pairs.
    """
    other = runs.alias()
    same = (
        other.c.project == runs.c.project,
        other.c.deployment == runs.c.deployment,
    )
    later = other.c.sequence > runs.c.sequence
    on_record = _any(
        tables.deployments,
        runs,
        tables.deployments.c.project == runs.c.project,
        tables.deployments.c.name == runs.c.deployment,
    )
    has_later = _any(other, runs, *same, later)
    # If the latest were deleted first, an older one could be rolled back.
    alone = ~_any(other, runs, *same, other.c.id != runs.c.id)
    superseded = _any(
        other, runs, *same, later, other.c.completed >= runs.c.completed
    )
    unneeded = superseded | (~on_record & (has_later | alone))
    unneeded &= ~_answers_a_key(runs)
    return _Rule([runs.c.id], runs.c.ended_at, unneeded)


def _plans() -> _Rule:
    needed = (
        _any(runs, plans, runs.c.id == plans.c.id)
        | _any(holds, plans, holds.c.plan_id == plans.c.id)
        | _answers_a_key(plans)
    )
    return _Rule([plans.c.sequence], plans.c.created_at, ~needed)


def _answers_a_key(table: sa.Table) -> _Condition:
    return _any(receipts, table, receipts.c.answer_id == table.c.id)


def _any(
    among: sa.FromClause, beside: sa.Table, *wanted: _Condition
) -> _Condition:
    return sa.exists().where(among.c.region == beside.c.region, *wanted)


def _by_rule(
    database: Database,
    region: str,
    before: datetime.datetime,
    fence: Fence,
    rule: _Rule,
) -> Iterator[Batch]:
    """Find old rows with no lock, then recheck and delete them under it."""
    table = rule.since.table
    old = table.c.region == region, rule.since < before, rule.unneeded
    search = sa.select(*rule.key).where(*old).order_by(rule.since).limit(_ROWS)
    while True:
        with database.reading() as connection:
            found = connection.execute(search).all()
        if not found:
            return
        with fence() as connection:
            recheck = sa.select(*rule.key).where(*old, _among(rule.key, found))
            keys = connection.execute(recheck).all()
            batch = Batch()
            if table is runs:
                keys, batch["steps"] = _steps(connection, region, keys)
            gone = table.delete().where(old[0], _among(rule.key, keys))
            batch[table.name] = connection.execute(gone).rowcount
        yield batch


def _among(key: Sequence[sa.Column[Any]], rows: Sequence[Any]) -> _Condition:
    if len(key) == 1:
        return key[0].in_([value for (value,) in rows])
    return sa.tuple_(*key).in_([tuple(row) for row in rows])


def _steps(
    connection: sa.Connection, region: str, keys: Sequence[Any]
) -> tuple[Sequence[Any], int]:
    """Delete runs' steps until the batch is full. Return those runs."""
    count = 0
    for done, (run_id,) in enumerate(keys, 1):
        mine = tables.steps.delete().filter_by(region=region, run=run_id)
        if (count := count + connection.execute(mine).rowcount) >= _ROWS:
            return keys[:done], count
    return keys, count


def _events(region: str, before: datetime.datetime, fence: Fence) -> Batch:
    """Delete only the oldest events, so one number tells what is purged."""
    mine = events.c.region == region
    sent = sa.select(regions.c.sent).filter_by(region=region).scalar_subquery()
    oldest = (
        sa.select(events.c.sequence, events.c.created_at)
        .where(mine, events.c.sequence <= sent)
        .order_by(events.c.sequence)
        .limit(_ROWS)
    )
    with fence() as connection:
        last = 0
        for sequence, created_at in connection.execute(oldest).all():
            if created_at >= before:
                break
            last = sequence
        gone = events.delete().where(mine, events.c.sequence <= last)
        return +Batch(events=connection.execute(gone).rowcount)


@contextlib.contextmanager
def _lock_region(database: Database, region: str) -> Iterator[sa.Connection]:
    with database.writing() as connection:
        row = regions.update().filter_by(region=region)
        connection.execute(row.values(epoch=regions.c.epoch))
        yield connection
