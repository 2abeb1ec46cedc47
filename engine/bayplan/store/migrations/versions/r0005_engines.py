"""Create the table of the engines that offer to lead each region."""

import sqlalchemy as sa

from bayplan.store.migrations.building import table

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    table(
        "engines",
        sa.Column("name", sa.String(255), primary_key=True),
        sa.Column("epoch", sa.BigInteger, nullable=False),
        sa.Column("seen_at", sa.DateTime, nullable=False),
    )
