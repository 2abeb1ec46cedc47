"""Create the table of delegations."""

import sqlalchemy as sa

from bayplan.store.migrations.building import DOCUMENT, table

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    table(
        "delegations",
        sa.Column("project", sa.String(255), primary_key=True),
        sa.Column("name", sa.String(255), primary_key=True),
        sa.Column("document", DOCUMENT, nullable=False),
    )
