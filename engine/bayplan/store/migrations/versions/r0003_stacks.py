"""Create the table of Heat's stacks."""

import sqlalchemy as sa

from bayplan.store.migrations.building import DOCUMENT, table

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    table(
        "stacks",
        sa.Column("project", sa.String(255), primary_key=True),
        sa.Column("name", sa.String(255), primary_key=True),
        sa.Column("templates", DOCUMENT, nullable=False),
        sa.Column("state", DOCUMENT, nullable=False),
    )
