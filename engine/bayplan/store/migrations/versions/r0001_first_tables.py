"""Create the first tables."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "0001"
down_revision = None

_DOCUMENT = sa.LargeBinary().with_variant(mysql.LONGBLOB(), "mysql", "mariadb")


def _table(name: str, *columns: sa.Column[Any]) -> None:
    # MariaDB cannot roll a schema change back, so a second attempt must be
    # able to go on from wherever the first one stopped.
    op.create_table(
        name,
        sa.Column("region", sa.String(64), primary_key=True),
        *columns,
        if_not_exists=True,
        mysql_engine="InnoDB",
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
        mariadb_engine="InnoDB",
        mariadb_charset="utf8mb4",
        mariadb_collate="utf8mb4_bin",
    )


def _index(name: str, table: str, *columns: str, unique: bool = False) -> None:
    indexes = sa.inspect(op.get_bind()).get_indexes(table)
    if name not in {index["name"] for index in indexes}:
        op.create_index(name, table, ["region", *columns], unique=unique)


def upgrade() -> None:
    _table(
        "regions",
        sa.Column("epoch", sa.BigInteger, nullable=False),
        sa.Column("sequence", sa.BigInteger, nullable=False),
        sa.Column("sent", sa.BigInteger, nullable=False),
    )
    _table(
        "plans",
        sa.Column("sequence", sa.BigInteger, primary_key=True),
        sa.Column("id", sa.String(36), nullable=False),
        sa.Column("project", sa.String(255), nullable=False),
        sa.Column("deployment", sa.String(255), nullable=False),
        sa.Column("outcome", sa.String(32), nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("document", _DOCUMENT, nullable=False),
    )
    _index("plans_by_id", "plans", "id", unique=True)
    _index("plans_by_project", "plans", "project", "sequence")
    _table(
        "holds",
        sa.Column("id", sa.String(255), primary_key=True),
        sa.Column("state", sa.String(32), nullable=False),
        sa.Column("document", _DOCUMENT, nullable=False),
    )
    _index("holds_by_state", "holds", "state")
    _table(
        "deployments",
        sa.Column("project", sa.String(255), primary_key=True),
        sa.Column("name", sa.String(255), primary_key=True),
        sa.Column("document", _DOCUMENT, nullable=False),
    )
    _table(
        "receipts",
        sa.Column("project", sa.String(255), primary_key=True),
        sa.Column("idempotency_key", sa.String(255), primary_key=True),
        sa.Column("fingerprint", sa.String(64), nullable=False),
        sa.Column("answer_id", sa.String(255), nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
    )
    _table(
        "events",
        sa.Column("sequence", sa.BigInteger, primary_key=True),
        sa.Column("project", sa.String(255), nullable=False),
        sa.Column("size", sa.Integer, nullable=False),
        sa.Column("document", _DOCUMENT, nullable=False),
    )
    _index("events_by_project", "events", "project", "sequence")
