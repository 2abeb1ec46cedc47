"""Stories that tests/functional tells again on MariaDB."""

import dataclasses
import datetime
import random
from unittest import mock

import fixtures
import sqlalchemy as sa
import testtools
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from oslo_config import cfg
from oslo_db import options as db_options

from bayplan.model.deployment import Deployment, Group
from bayplan.model.errors import Unavailable
from bayplan.model.ledger import Hold, Slot
from bayplan.store import documents, tables
from bayplan.store.database import Database
from bayplan.store.records import (
    Change,
    DeploymentRecord,
    Event,
    HoldRecord,
    HoldState,
    IdempotencyRecord,
)
from bayplan.store.region import RegionStore


def decision(number, key="k", name="shop", project="p", padding=""):
    """All that one reservation writes."""
    deployment = Deployment(name, project, {"db": Group("db", "large")})
    slot = Slot("db", "h1", "large", {"VCPU": 1}, {"instances": 1})
    expiry = datetime.datetime(2040, 1, 1, tzinfo=datetime.UTC)
    hold = Hold(f"hold-{number}", deployment, (slot,), expiry, f"{number}")
    plan = {
        "id": f"{number}",
        "project": project,
        "deployment": name,
        "outcome": "planned",
        "created_at": "2026-01-31T12:00:00Z",
        "padding": padding,
    }
    return Change(
        sequence=number,
        plans={number: plan},
        new_holds=[HoldRecord(hold, "req-1", frozenset({"old"}))],
        deployments={
            deployment.key: DeploymentRecord(deployment, {"a": True})
        },
        idempotency_record=IdempotencyRecord(
            project, key, "f" * 64, plan["id"]
        ),
        events=[Event(number, project, {"sequence": number})],
    )


class StoreTest(testtools.TestCase):
    def url(self):
        return f"sqlite:///{self.useFixture(fixtures.TempDir()).path}/db"

    def setUp(self):
        super().setUp()
        conf = cfg.ConfigOpts()
        conf.register_opts(db_options.database_opts, "database")
        conf.set_override("connection", self.url(), "database")
        self.database = Database(conf)
        self.addCleanup(self.database.close)

    def take(self, region="One"):
        self.database.sync()
        store = RegionStore(self.database, region)
        store.take_over()
        return store

    def execute(self, statement):
        with self.database.writing() as connection:
            connection.execute(sa.text(statement))

    def test_the_migrations_make_the_tables_that_the_code_expects(self):
        self.database.sync()
        with self.database.reading() as connection:
            context = MigrationContext.configure(connection)
            self.assertEqual([], compare_metadata(context, tables.METADATA))
            inspector = sa.inspect(connection)
            for name, table in tables.METADATA.tables.items():
                found = inspector.get_pk_constraint(name)[
                    "constrained_columns"
                ]
                self.assertEqual(table.primary_key.columns.keys(), found)

    def test_sync_can_be_repeated_even_after_an_interruption(self):
        self.take().commit(decision(1))
        self.database.sync()
        self.execute("DROP TABLE receipts")
        self.execute("DELETE FROM alembic_version")
        store = self.take()
        self.assertEqual(1, store.load().sequence)
        self.assertIsNone(store.idempotency_record("p", "k"))

    def test_a_schema_that_is_missing_or_newer_is_refused(self):
        check = self.database.require_current_schema
        error = self.assertRaises(Unavailable, check)
        self.assertIn("run 'bayplan-manage db sync'", str(error))
        self.database.sync()
        check()
        self.execute("UPDATE alembic_version SET version_num = '9999'")
        for refusing in check, self.database.sync:
            error = self.assertRaises(Unavailable, refusing)
            self.assertIn("newer release", str(error))

    def test_a_document_from_a_newer_release_is_refused(self):
        store = self.take()
        with mock.patch.object(documents, "VERSION", 2):
            store.commit(decision(1))
        self.assertIn(
            "version 2", str(self.assertRaises(Unavailable, store.load))
        )

    def test_the_next_engine_reads_what_was_committed(self):
        store, first, second = self.take(), decision(1), decision(2, "l", "b")
        store.commit(first)
        store.commit(second)
        ended = dataclasses.replace(
            second.new_holds[0], state=HoldState.FILLED
        )
        forgotten = dict.fromkeys(second.deployments)
        store.commit(Change(2, changed_holds=[ended], deployments=forgotten))
        store = self.take()
        kept = list(first.deployments.values())
        self.assertEqual(
            Change(
                2,
                new_holds=first.new_holds,
                deployments={each.deployment.key: each for each in kept},
            ),
            store.load(),
        )
        self.assertEqual(ended, store.hold("hold-2"))
        self.assertEqual(
            first.idempotency_record, store.idempotency_record("p", "k")
        )

    def test_a_failed_transaction_leaves_nothing(self):
        store = self.take()
        self.execute("DROP TABLE events")
        change = decision(1, padding="private")
        error = self.assertRaises(Unavailable, store.commit, change)
        self.assertNotIn("INSERT", str(error))
        self.assertEqual(Change(0), store.load())
        self.assertIsNone(store.plan("1"))
        self.assertIsNone(store.idempotency_record("p", "k"))

    def test_an_engine_that_lost_the_epoch_writes_nothing(self):
        old, new = self.take(), self.take()
        self.assertRaises(Unavailable, old.commit, decision(1))
        self.assertTrue(old.deposed.is_set())
        self.assertRaises(Unavailable, old.mark_sent, 7)
        self.assertRaises(Unavailable, old.check_epoch)
        new.check_epoch()
        self.assertEqual((Change(0), 0), (new.load(), new.last_sent()))

    def test_regions_share_nothing(self):
        upper, lower = self.take("One"), self.take("one")
        upper.commit(decision(1))
        self.assertEqual(Change(0), lower.load())
        self.assertEqual(([], False), lower.events(0, None, 9, 999))
        self.assertEqual([], [*lower.list_plans(None, None, None, 9)])
        self.assertIsNone(lower.hold("hold-1"))
        lower.commit(decision(1))

    def test_names_and_keys_are_kept_exactly(self):
        store = self.take()
        texts = [
            "e",
            "E",
            "é",
            "🚢",
            "🚀",
            "'; DROP TABLE plans; --",
            "🚢" * 255,
        ]
        for number, text in enumerate(texts, 1):
            store.commit(decision(number, key=text, project=text))
        for number, text in enumerate(texts, 1):
            self.assertEqual(
                str(number), store.idempotency_record(text, text).answer_id
            )
            (plan,) = store.list_plans(text, "shop", None, 9)
            self.assertEqual(text, plan.doc["project"])

    def test_a_document_may_have_many_megabytes(self):
        noise = random.Random(1).randbytes(4 * 2**20).hex()
        store, change = self.take(), decision(1, padding=noise)
        store.commit(change)
        self.assertTrue(change.plans[1] == store.plan("1"))
