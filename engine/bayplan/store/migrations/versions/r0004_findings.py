"""Create the table of findings."""

import sqlalchemy as sa

from bayplan.store.migrations.building import DOCUMENT, table

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    table(
        "findings",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("document", DOCUMENT, nullable=False),
    )
