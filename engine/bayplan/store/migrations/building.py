"""Helpers that all migrations share, so a change here affects them all."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

DOCUMENT = sa.LargeBinary().with_variant(mysql.LONGBLOB(), "mysql", "mariadb")


def table(name: str, *columns: sa.Column[Any]) -> None:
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


def index(name: str, table: str, *columns: str, unique: bool = False) -> None:
    indexes = sa.inspect(op.get_bind()).get_indexes(table)
    if name not in {index["name"] for index in indexes}:
        op.create_index(name, table, ["region", *columns], unique=unique)


def column(table: str, new: sa.Column[Any]) -> None:
    columns = sa.inspect(op.get_bind()).get_columns(table)
    if new.name not in {column["name"] for column in columns}:
        op.add_column(table, new)
