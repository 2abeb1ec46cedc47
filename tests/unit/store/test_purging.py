"""What a purge deletes and keeps. tests/functional does it on MariaDB."""

import dataclasses
import datetime
from collections import Counter

import alembic.command
import fixtures
import sqlalchemy as sa
import testtools
from oslo_config import cfg
from oslo_db import options as db_options
from oslo_utils import fixture as utils_fixture

from bayplan.formats import manifest as manifest_format
from bayplan.model.deployment import OnFailure
from bayplan.model.errors import NotFound, Unavailable
from bayplan.model.plan_options import DEFAULT_OPTIONS
from bayplan.model.run import JournalEntry, Run, RunStatus, Stopping
from bayplan.model.step import Action, Step
from bayplan.store import database, documents, purging, tables
from bayplan.store.records import (
    Change,
    DeploymentRecord,
    Event,
    HoldState,
    IdempotencyRecord,
)
from bayplan.store.region import RegionStore
from tests.unit.store.test_store import decision

# When `decision` says that its plan was made.
START = datetime.datetime(2026, 1, 31, 12, tzinfo=datetime.UTC)
DAY = datetime.timedelta(days=1)
SHOP = manifest_format.read(
    {"version": 1, "name": "shop", "groups": {"db": {"flavor": "large"}}}, "p"
)


def a_run(number, status):
    return Run(
        *(f"{number}", number, "req-1", None, SHOP, None, DEFAULT_OPTIONS),
        *(OnFailure.PAUSE, RunStatus(status), START, START),
    )


class PurgingTest(testtools.TestCase):
    def url(self):
        return f"sqlite:///{self.useFixture(fixtures.TempDir()).path}/db"

    def setUp(self):
        super().setUp()
        self.useFixture(fixtures.FakeLogger())
        conf = cfg.ConfigOpts()
        conf.register_opts(db_options.database_opts, "database")
        conf.set_override("connection", self.url(), "database")
        self.database = database.Database(conf)
        self.addCleanup(self.database.close)
        self.clock = self.useFixture(
            utils_fixture.TimeFixture(START.replace(tzinfo=None))
        )

    def take(self, region="One"):
        self.database.sync()
        self.store = RegionStore(self.database, region)
        self.store.take_over()
        return self.store

    def purge(self, days=1):
        """Purge what is from before this many days after the start."""
        return sum(self.store.purge(START + days * DAY), Counter())

    def reserve(self, number):
        change = decision(number, f"k{number}", f"d{number}")
        self.store.commit(change)
        return change.new_holds[0]

    def release(self, hold, key=None):
        ended = dataclasses.replace(hold, state=HoldState.RELEASED)
        change = Change(self.store.load().sequence, changed_holds=[ended])
        change.idempotency_record = key and IdempotencyRecord(
            "p", key, "f", hold.hold.id
        )
        self.store.commit(change)

    def carry_out(self, *statuses, steps=2, on_record=True):
        for number, status in enumerate(statuses, 1):
            change = decision(number, f"k{number}")
            change.new_holds, change.runs = [], {"": a_run(number, status)}
            change.entries[f"{number}"] = {
                n: JournalEntry(Step(n, Action.WAIT, None, None, (), ""))
                for n in range(1, steps + 1)
            }
            record = DeploymentRecord(SHOP, {}) if on_record else None
            change.deployments = {SHOP.key: record}
            self.store.commit(change)

    def left(self, column):
        with self.database.reading() as connection:
            return sorted(set(connection.scalars(sa.select(column))))

    def test_an_ended_reservation_goes_and_an_active_one_stays(self):
        self.take()
        self.release(self.reserve(1))
        self.reserve(2)
        self.store.mark_sent(2)

        self.assertEqual({}, self.purge(0))
        self.assertEqual(
            {"receipts": 1, "holds": 1, "plans": 1, "events": 2}, self.purge()
        )
        self.assertEqual(["2"], self.left(tables.plans.c.id))
        self.assertEqual(["hold-2"], self.left(tables.holds.c.id))
        self.assertEqual(
            "2", self.store.idempotency_record("p", "k2").answer_id
        )

    def test_a_hold_ages_from_its_end_and_keeps_its_plan(self):
        self.take()
        hold = self.reserve(1)
        self.clock.advance_time_delta(2 * DAY)
        self.release(hold)

        self.assertEqual({"receipts": 1}, self.purge(1))
        self.assertEqual({"holds": 1, "plans": 1}, self.purge(3))

    def test_a_key_that_is_remembered_keeps_its_answer(self):
        self.take()
        self.release(hold := self.reserve(1))
        self.clock.advance_time_delta(2 * DAY)
        self.store.commit(
            Change(
                1,
                idempotency_record=IdempotencyRecord("p", "x", "f", "hold-1"),
            )
        )

        self.purge()

        self.assertEqual(hold.hold, self.store.hold("hold-1").hold)

    def test_events_go_from_the_start_and_only_once_they_are_sent(self):
        self.take()
        self.assertEqual(0, self.store.last_purged())
        # The clock was set back after the third.
        for number, days in enumerate([0, 0, 2, -2, 0], 1):
            self.clock.advance_time_delta(days * DAY)
            self.store.commit(Change(number, events=[Event(number, "p", {})]))

        found = []
        for sent, days in (0, 9), (1, 9), (5, 1), (5, 9):
            self.store.mark_sent(sent)
            self.purge(days)
            found.append(self.store.last_purged())

        self.assertEqual([0, 1, 2, 5], found)

    def test_a_deployment_keeps_its_latest_run_and_its_latest_success(self):
        self.take()
        self.carry_out("completed", "completed", "failed", "cancelled")

        self.assertEqual(4, self.purge()["steps"])

        for column in tables.runs.c.id, tables.steps.c.run, tables.plans.c.id:
            self.assertEqual(["2", "4"], self.left(column))

    def test_a_deployment_that_is_gone_keeps_nothing(self):
        self.take()
        self.carry_out("completed", "failed", "completed", on_record=False)

        self.purge()

        for column in tables.runs.c.id, tables.steps.c.run, tables.plans.c.id:
            self.assertEqual([], self.left(column))

    def test_a_live_run_keeps_its_key_and_never_becomes_the_latest(self):
        self.take()
        self.carry_out("paused", "cancelled", on_record=False)

        self.assertEqual({"receipts": 1}, self.purge())

        self.assertEqual(
            "1", self.store.idempotency_record("p", "k1").answer_id
        )

    def test_a_run_that_was_purged_cannot_be_taken_up_again(self):
        self.take()
        self.carry_out("failed", on_record=False)
        again = dataclasses.replace(
            a_run(1, "running"), stopping=Stopping.ROLLED_BACK
        )

        self.purge()

        change = Change(1, runs={"1": again})
        self.assertRaises(NotFound, self.store.commit, change)
        self.assertEqual([], self.left(tables.runs.c.id))

    def test_batches_are_small(self):
        self.patch(purging, "_ROWS", 3)
        self.take()
        self.carry_out(*["failed"] * 7, on_record=False)
        self.store.mark_sent(7)

        batches = list(self.store.purge(START + DAY))

        # A run's steps go with it.
        self.assertEqual(4, max(max(batch.values()) for batch in batches))
        self.assertEqual(
            {"receipts": 7, "runs": 7, "steps": 14, "plans": 7, "events": 7},
            sum(batches, Counter()),
        )

    def test_an_engine_purges_only_its_region_and_only_while_it_leads(self):
        for region in "Two", "One":
            deposed = self.take(region)
            self.release(self.reserve(1))
        self.take("One")

        self.assertRaises(Unavailable, list, deposed.purge(START + DAY))
        self.assertEqual(["One", "Two"], self.left(tables.plans.c.region))
        self.purge()
        self.assertEqual(["Two"], self.left(tables.plans.c.region))

    def test_an_operator_purges_every_region_and_deposes_nobody(self):
        for region in "Two", "One":
            self.take(region)
            self.release(self.reserve(1))

        self.assertEqual(2, purging.purge(self.database, START + DAY)["plans"])

        self.reserve(2)

    def test_rows_from_before_there_was_a_purge_are_dated_and_linked(self):
        with self.database.writing() as connection:
            config = database._alembic_config()
            config.attributes["connection"] = connection
            alembic.command.upgrade(config, "0005")
            for number, state in enumerate(["active", "expired"]):
                hold = documents.dump_hold(decision(number).new_holds[0])
                row = {"id": f"{number}", "state": state, "document": hold}
                connection.execute(tables.holds.insert(), row | {"region": ""})
            for number, status in enumerate(["completed", "failed", "paused"]):
                run = a_run(number, status)
                row = dict.fromkeys(["region", "project", "deployment"], "")
                row |= {"id": run.id, "sequence": number, "failed": 0}
                row |= {
                    "ended": run.ended,
                    "document": documents.dump_run(run),
                }
                connection.execute(tables.runs.insert(), row)

        self.database.sync()

        def rows(table, name):
            query = sa.select(table.c[name], table.c.ended_at.is_not(None))
            with self.database.reading() as connection:
                return connection.execute(query.order_by(table.c.id)).all()

        self.assertEqual([("0", 0), ("1", 1)], rows(tables.holds, "plan_id"))
        self.assertEqual(
            [(1, 1), (0, 1), (0, 0)], rows(tables.runs, "completed")
        )
