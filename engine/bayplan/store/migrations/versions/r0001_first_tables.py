"""Create the first tables."""

import sqlalchemy as sa

from bayplan.store.migrations.building import DOCUMENT, index, table

revision = "0001"
down_revision = None


def upgrade() -> None:
    table(
        "regions",
        sa.Column("epoch", sa.BigInteger, nullable=False),
        sa.Column("sequence", sa.BigInteger, nullable=False),
        sa.Column("sent", sa.BigInteger, nullable=False),
    )
    table(
        "plans",
        sa.Column("sequence", sa.BigInteger, primary_key=True),
        sa.Column("id", sa.String(36), nullable=False),
        sa.Column("project", sa.String(255), nullable=False),
        sa.Column("deployment", sa.String(255), nullable=False),
        sa.Column("outcome", sa.String(32), nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("document", DOCUMENT, nullable=False),
    )
    index("plans_by_id", "plans", "id", unique=True)
    index("plans_by_project", "plans", "project", "sequence")
    table(
        "holds",
        sa.Column("id", sa.String(255), primary_key=True),
        sa.Column("state", sa.String(32), nullable=False),
        sa.Column("document", DOCUMENT, nullable=False),
    )
    index("holds_by_state", "holds", "state")
    table(
        "deployments",
        sa.Column("project", sa.String(255), primary_key=True),
        sa.Column("name", sa.String(255), primary_key=True),
        sa.Column("document", DOCUMENT, nullable=False),
    )
    table(
        "receipts",
        sa.Column("project", sa.String(255), primary_key=True),
        sa.Column("idempotency_key", sa.String(255), primary_key=True),
        sa.Column("fingerprint", sa.String(64), nullable=False),
        sa.Column("answer_id", sa.String(255), nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
    )
    table(
        "events",
        sa.Column("sequence", sa.BigInteger, primary_key=True),
        sa.Column("project", sa.String(255), nullable=False),
        sa.Column("size", sa.Integer, nullable=False),
        sa.Column("document", DOCUMENT, nullable=False),
    )
    index("events_by_project", "events", "project", "sequence")
