"""Add the columns that a purge needs: end times and references.

Rows that had no time are given the present one.
"""

import datetime
import json
import zlib
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from alembic import op

from bayplan.store.migrations.building import column, index

revision = "0006"
down_revision = "0005"

_BATCH = 200


def upgrade() -> None:
    column("events", sa.Column("created_at", sa.DateTime))
    column("holds", sa.Column("plan_id", sa.String(255)))
    column("holds", sa.Column("ended_at", sa.DateTime))
    column("runs", sa.Column("completed", sa.SmallInteger))
    column("runs", sa.Column("ended_at", sa.DateTime))

    _date("events", "created_at", sa.true())
    _date("holds", "ended_at", sa.column("state") != "active")
    _date("runs", "ended_at", sa.column("ended") == 1)
    _copy("holds", "plan_id", lambda body: body["hold"].get("plan_id"))
    _copy("runs", "completed", lambda body: int(body["status"] == "completed"))

    index("plans_by_age", "plans", "created_at")
    index("holds_by_plan", "holds", "plan_id")
    index("holds_by_age", "holds", "ended_at")
    index("receipts_by_answer", "receipts", "answer_id")
    index("receipts_by_age", "receipts", "created_at")
    index("runs_by_age", "runs", "ended_at")


def _date(name: str, field: str, wanted: sa.ColumnElement[bool]) -> None:
    now = datetime.datetime.now(datetime.UTC).replace(tzinfo=None)
    table = sa.table(name, sa.column(field, sa.DateTime))
    op.execute(table.update().where(wanted).values({field: now}))


def _copy(name: str, field: str, read: Callable[[Any], object]) -> None:
    """Fill a column in from each row's document."""
    table = sa.table(
        name, *map(sa.column, ("region", "id", "document", field))
    )
    connection, key = op.get_bind(), table.c["region", "id"]
    query = first = sa.select(*key, table.c.document).order_by(*key)
    while rows := connection.execute(query.limit(_BATCH)).all():
        for row in rows:
            body = json.loads(zlib.decompress(row.document))["body"]
            mine = table.update().filter_by(region=row.region, id=row.id)
            connection.execute(mine.values({field: read(body)}))
        same = (table.c.region == row.region) & (table.c.id > row.id)
        query = first.where((table.c.region > row.region) | same)
