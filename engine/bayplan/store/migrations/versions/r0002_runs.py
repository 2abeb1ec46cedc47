"""Create the tables of runs and their steps."""

import sqlalchemy as sa

from bayplan.store.migrations.building import DOCUMENT, index, table

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    table(
        "runs",
        sa.Column("id", sa.String(36), primary_key=True),
        sa.Column("sequence", sa.BigInteger, nullable=False),
        sa.Column("project", sa.String(255), nullable=False),
        sa.Column("deployment", sa.String(255), nullable=False),
        sa.Column("ended", sa.SmallInteger, nullable=False),
        sa.Column("failed", sa.SmallInteger, nullable=False),
        sa.Column("document", DOCUMENT, nullable=False),
    )
    index("runs_by_ending", "runs", "ended")
    index("runs_by_deployment", "runs", "project", "deployment", "sequence")
    table(
        "steps",
        sa.Column("run", sa.String(36), primary_key=True),
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("document", DOCUMENT, nullable=False),
    )
    index("steps_by_revision", "steps", "run", "revision")
