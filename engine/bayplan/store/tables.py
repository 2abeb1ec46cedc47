"""The schema as the newest migration leaves it. Times are in UTC."""

import sqlalchemy as sa
from sqlalchemy.dialects import mysql
from sqlalchemy.schema import SchemaItem

from bayplan.store.encryption import Secret

METADATA = sa.MetaData()

_DOCUMENT = sa.LargeBinary().with_variant(mysql.LONGBLOB(), "mysql", "mariadb")


def _table(name: str, *items: SchemaItem) -> sa.Table:
    region = sa.Column("region", sa.String(64), primary_key=True)
    return sa.Table(name, METADATA, region, *items)


regions = _table(
    "regions",
    # Raised by each engine that starts. Only the newest may write.
    sa.Column("epoch", sa.BigInteger, nullable=False),
    # Sequence numbers: the last event, and the last that the broker confirmed.
    sa.Column("sequence", sa.BigInteger, nullable=False),
    sa.Column("sent", sa.BigInteger, nullable=False),
)

plans = _table(
    "plans",
    # The sequence number of the event that announced the plan.
    sa.Column("sequence", sa.BigInteger, primary_key=True),
    sa.Column("id", sa.String(36), nullable=False),
    sa.Column("project", sa.String(255), nullable=False),
    sa.Column("deployment", sa.String(255), nullable=False),
    sa.Column("outcome", sa.String(32), nullable=False),
    sa.Column("created_at", sa.DateTime, nullable=False),
    sa.Column("document", _DOCUMENT, nullable=False),
    sa.Index("plans_by_id", "region", "id", unique=True),
    sa.Index("plans_by_project", "region", "project", "sequence"),
    sa.Index("plans_by_age", "region", "created_at"),
)

holds = _table(
    "holds",
    sa.Column("id", sa.String(255), primary_key=True),
    sa.Column("state", sa.String(32), nullable=False),
    sa.Column("document", _DOCUMENT, nullable=False),
    sa.Column("plan_id", sa.String(255)),
    sa.Column("ended_at", sa.DateTime),
    sa.Index("holds_by_state", "region", "state"),
    sa.Index("holds_by_plan", "region", "plan_id"),
    sa.Index("holds_by_age", "region", "ended_at"),
)

deployments = _table(
    "deployments",
    sa.Column("project", sa.String(255), primary_key=True),
    sa.Column("name", sa.String(255), primary_key=True),
    sa.Column("document", Secret(_DOCUMENT), nullable=False),
)

delegations = _table(
    "delegations",
    # The deployment's, which may have no row of its own yet.
    sa.Column("project", sa.String(255), primary_key=True),
    sa.Column("name", sa.String(255), primary_key=True),
    sa.Column("document", Secret(_DOCUMENT), nullable=False),
)

receipts = _table(
    "receipts",
    sa.Column("project", sa.String(255), primary_key=True),
    sa.Column("idempotency_key", sa.String(255), primary_key=True),
    sa.Column("fingerprint", sa.String(64), nullable=False),
    sa.Column("answer_id", sa.String(255), nullable=False),
    sa.Column("created_at", sa.DateTime, nullable=False),
    sa.Index("receipts_by_answer", "region", "answer_id"),
    sa.Index("receipts_by_age", "region", "created_at"),
)

events = _table(
    "events",
    sa.Column("sequence", sa.BigInteger, primary_key=True),
    sa.Column("project", sa.String(255), nullable=False),
    # The JSON's length, so that a page can be cut without reading it.
    sa.Column("size", sa.Integer, nullable=False),
    sa.Column("document", _DOCUMENT, nullable=False),
    sa.Column("created_at", sa.DateTime),
    sa.Index("events_by_project", "region", "project", "sequence"),
)

runs = _table(
    "runs",
    # The id and sequence number of the run's plan.
    sa.Column("id", sa.String(36), primary_key=True),
    sa.Column("sequence", sa.BigInteger, nullable=False),
    sa.Column("project", sa.String(255), nullable=False),
    sa.Column("deployment", sa.String(255), nullable=False),
    # Each is 0 or 1.
    sa.Column("ended", sa.SmallInteger, nullable=False),
    sa.Column("failed", sa.SmallInteger, nullable=False),
    sa.Column("document", Secret(_DOCUMENT), nullable=False),
    sa.Column("completed", sa.SmallInteger),
    sa.Column("ended_at", sa.DateTime),
    sa.Index("runs_by_ending", "region", "ended"),
    sa.Index("runs_by_age", "region", "ended_at"),
    sa.Index(
        "runs_by_deployment", "region", "project", "deployment", "sequence"
    ),
)

steps = _table(
    "steps",
    sa.Column("run", sa.String(36), primary_key=True),
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("revision", sa.Integer, nullable=False),
    sa.Column("document", _DOCUMENT, nullable=False),
    sa.Index("steps_by_revision", "region", "run", "revision"),
)

stacks = _table(
    "stacks",
    sa.Column("project", sa.String(255), primary_key=True),
    sa.Column("name", sa.String(255), primary_key=True),
    # Two columns, since the state changes with each boot and is far smaller.
    sa.Column("templates", Secret(_DOCUMENT), nullable=False),
    sa.Column("state", _DOCUMENT, nullable=False),
)

findings = _table(
    "findings",
    # A digest of its kind and name, which together may be too long for a key.
    sa.Column("id", sa.String(64), primary_key=True),
    sa.Column("document", _DOCUMENT, nullable=False),
)

engines = _table(
    "engines",
    # One row for each region that an engine offers to lead.
    sa.Column("name", sa.String(255), primary_key=True),
    sa.Column("epoch", sa.BigInteger, nullable=False),
    # By the database's clock, which is the only one that engines share.
    sa.Column("seen_at", sa.DateTime, nullable=False),
)
